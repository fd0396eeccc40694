"""Each suite, from its upstream layout to its page, against figures worked out on paper."""

import json

import pytest
from pytest import approx

from sics.eval.bench.cases import count_subjects, group_cases, read_cases
from sics.eval.bench.suites import SUITES, dsh
from sics.eval.bench.suites.base import SuiteFiles
from sics.rubric import load_rubric
from tests.endpoint import says
from tests.eval.bench.runs import (
    SHARED,
    bench,
    by,
    coloured,
    parts,
    refusal,
    save,
    score_by_colour,
    scores_in,
    text_of,
)
from tests.helpers import picture, read_lines, sics, write_rows

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


@needs_shared
def test_the_real_manifest_has_the_papers_counts(tmp_path):
    cases = read_cases(dsh.SUITE, SuiteFiles(SHARED / "dsh-bench", tmp_path))
    groups = group_cases(dsh.SUITE, cases)
    assert (count_subjects(cases), len(cases)) == (459, 5508)
    tiers = {"easy": 89, "mid": 197, "hard": 173}
    assert {tier: len(members) / 12 for tier, members in groups["difficulty"].items()} == tiers
    assert list(map(len, groups["scenario"].values())) == [918] * 6
    assert list(map(len, groups["difficulty × scenario"].values())) == [
        2 * count for count in tiers.values() for _ in range(6)
    ]
    assert [len(groups[f]) for f in ("cate1", "cate2", "cate3", "cate1 × cate3")] == [2, 3, 29, 58]
    assert {sum(map(len, values.values())) for values in groups.values()} == {5508}


@pytest.mark.parametrize(
    "row",
    [
        (0.424, 0.319, 0.288, 0.256),
        (0.409, 0.323, 0.278, 0.252),
        (0.258, 0.334, 0.290, 0.218),
        (0.158, 0.321, 0.245, 0.164),
        (0.062, 0.323, 0.240, 0.091),
        (0, 0.3, 0.3, 0),
        (0.3, -0.1, 0.3, 0),
    ],
)
def test_s_h_gives_the_papers_rows(row):
    assert dsh.s_h(*row[:3]) == approx(row[3], abs=0.005)


def test_dsh_reports_the_expected_score_and_the_level(dsh_data, mock, tmp_path):
    def answer(body):
        level = scores_in(body)[0]
        odds = [{"token": str(level), "logprob": -0.2876821}, {"token": "0", "logprob": -1.3862944}]
        tokens = [{"token": '{"score": ', "logprob": 0}, odds[0] | {"top_logprobs": odds}]
        return says(f'{{"score": {level}}}', tokens)

    mock.answer = answer
    for name, level in {"cat/0_0": 4, "cat/1_0": 2, "mug/0_0": 5, "mug/1_0": 1}.items():
        coloured(tmp_path / f"m/{name}.png", level)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--metrics=sp"]
    board = bench("dsh", dsh_data, tmp_path / "out", *flags)
    standing = board["models"]["m"]
    assert (standing["sp_level"], standing["sp"], standing["pf"]) == (
        approx(0.6),
        approx(0.45),
        None,
    )
    assert by(board, "scenario", "sp_level") == approx({"imagination": 0.9, "style_changes": 0.3})
    assert by(board, "difficulty × scenario", "sp_level")["hard × imagination"] == approx(1)


def test_dreambench_plus_divides_by_4_and_has_a_rubric_for_styles(mock, tmp_path):
    given = {
        ("live_subject/animal", "Kitten", "live_subject_animal_00_kitten"): [(4, 2), (2, 2)],
        ("style", "pop art", "style_00_pop_art"): [(1, 4), (1, 4)],
    }
    for seed, ((folder, subject, collection), of_cases) in enumerate(given.items()):
        save(tmp_path / f"data/images/{folder}/00.jpg", picture(seed))
        (tmp_path / f"data/captions/{folder}").mkdir(parents=True)
        (tmp_path / f"data/captions/{folder}/00.txt").write_text(f"{subject}\nA one\nA two\n")
        for index, scores in enumerate(of_cases):
            coloured(tmp_path / f"m/tgt_image/{collection}/{index}_0.jpg", *scores)
            save(tmp_path / f"m/src_image/{collection}/{index}_0.jpg", picture(seed))
    requests = score_by_colour(mock, second_for="Prompt:")
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}"]
    board = bench("dreambench-plus", tmp_path, tmp_path / "out", *flags)
    standing = board["models"]["m"]
    assert [standing[name] for name in ("cp", "pf", "cp_pf", "strays")] == [0.5, 0.75, 0.375, 0]
    assert by(board, "category", "cp") == {"animal": 0.75, "style": 0.25}
    style = load_rubric("dreambench-plus-style").text
    assert {scores_in(body)[0] for body in requests if style in text_of(body)} == {1}


def test_osbench_takes_the_geometric_mean_of_each_case_then_of_each_task(mock, tmp_path):
    import datasets

    given = {
        ("single_subject_generation", "a"): (9, 4),
        ("single_subject_generation", "b"): (2, 8),
        ("multi_subject_manipulation", "c"): (10, 10),
    }
    rows = [
        {
            "key": key,
            "task_type": task,
            "instruction": f"Do {key}",
            "instruction_language": "en",
            "input_images": [picture(n) for n in range(3 if "multi" in task else 1)],
            "output_image": picture(9),
        }
        for task, key in given
    ]
    datasets.Dataset.from_list(rows).save_to_disk(tmp_path / "data")
    for (task, key), scores in given.items():
        coloured(tmp_path / f"m/fullset/{task}/{key}.png", *scores)
    requests = score_by_colour(mock, second_for=load_rubric("osbench-identity").text)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}"]
    board = bench("osbench", tmp_path / "data", tmp_path / "out", *flags)
    standing = board["models"]["m"]
    # The cases have 6, 4 and 10, so the tasks have 5 and 10.
    assert (standing["overall"], standing["adherence"], standing["identity"]) == approx(
        (7.5, 5.5, 6)
    )
    assert by(board, "task", "overall") == approx({"generation": 5, "manipulation": 10})
    assert {len(parts(body, "image_url")) for body in requests if "Do c" in text_of(body)} == {4}


def test_prism_weighs_its_tracks_the_same_in_either_language(mock, tmp_path):
    given = {"entity": [(10, 6), (8, 4)], "long_text": [(3, 1)]}
    for track, of_cases in given.items():
        for language, prompt in {"en": "a tower", "zh": "一座塔"}.items():
            (folder := tmp_path / "captions" / language).mkdir(parents=True, exist_ok=True)
            write_rows(folder / f"{track}.jsonl", [{"prompt": prompt}] * len(of_cases))
        for index, scores in enumerate(of_cases):
            coloured(tmp_path / f"m/{track}/{index}.png", *scores)
    requests = score_by_colour(mock, second_for=load_rubric("prism-aesthetic").text)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--language=zh"]
    board = bench("prism", tmp_path, tmp_path / "out", *flags)
    standing = board["models"]["m"]
    assert (standing["alignment"], standing["aesthetic"], standing["overall"]) == approx(
        (60, 30, 45)
    )
    assert by(board, "track", "overall") == approx({"entity": 70, "long_text": 20})
    assert sum("一座塔" in text_of(body) for body in requests) == 3


def lithe_row(concept, **fields):
    return {"benchmark": "b", "concept_id": concept, "prompt_idx": 0, "prompt": "a dog"} | fields


def test_lithe_aggregates_released_rows_with_no_judge(tmp_path):
    def judged(*scores, names=("SI", "PF", "VQ", "SBD", "CN")):
        return {"scores": dict(zip(names, scores, strict=True)), "reason": "", "raw_response": None}

    panel = {"gpt51": judged(5, 5, 5, 5, 5), "claude": judged(1, 2, 3, 4, 5), "gemini": None}
    alone = {"claude": judged(1, 1, 4, names=("TF", "PF", "VQ"))}
    rows = [
        lithe_row("dog", rubric="identity", method="m", seed=7, judges=panel),
        lithe_row("coat", rubric="sc40", group="outfit", method="m", seed=7, judges=alone),
    ]
    board = bench("lithe", write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out")
    standing = board["models"]["m"]
    assert [standing[name] for name in ("llm_avg", "si", "tf", "pf")] == approx([3, 3, 1, 2.25])
    assert by(board, "rubric", "llm_avg") == approx({"identity": 4, "sc40": 2})
    write_rows(tmp_path / "rows.jsonl", [*rows, rows[0]])
    assert "rows.jsonl:3: the same" in refusal("lithe", f"--data={tmp_path}", f"--out={tmp_path}")


def test_lithe_asks_a_panel_and_follows_up_on_a_missing_score(mock, tmp_path):
    def answer(body):
        if len(body["messages"]) > 1:
            assert '{"VQ": integer}' in body["messages"][-1]["content"][0]["text"]
            return says('{"VQ": 5}')
        references.add(len(parts(body, "image_url")) - 1)
        scores = {"TF": 2, "PF": 2} if body["model"] == "terse" else {"TF": 5, "PF": 5, "VQ": 5}
        return says(f"```json\n{json.dumps(scores)}\n```")

    mock.answer, mock.models, references = answer, ["terse", "full"], set()
    write_rows(tmp_path / "rows.jsonl", [lithe_row("coat", rubric="sc40")])
    for n in range(3):
        save(tmp_path / f"references/coat/{n}.png", picture(n))
    coloured(tmp_path / "m/b/coat/0_0.png", 1)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--model=terse", "--model=full"]
    board = bench("lithe", tmp_path / "rows.jsonl", tmp_path / "out", *flags)
    assert (board["models"]["m"]["llm_avg"], references) == (approx(4), {2})
    (row,) = read_lines(tmp_path / "out/scores/m.jsonl")
    assert [verdict.get("followup_fields") for verdict in row["verdicts"]] == [["VQ"], None]


def test_custom_reads_a_spreadsheet_and_breaks_down_by_its_columns(mock, tmp_path):
    for seed, name in enumerate(("refs/Café.png", "refs/mug.png")):
        save(tmp_path / name, picture(seed))
    table = "Reference;Prompt;Light\r\nrefs\\Café.png;a;dim\r\nrefs/Café.png;b;bright\r\n"
    (tmp_path / "cases.csv").write_text(f"\ufeff{table}refs/mug.png;c;dim\r\n", newline="")
    result = sics("bench", "custom", f"--data={tmp_path}", f"--cases={tmp_path}/todo.jsonl")
    assert result.returncode == 0, result.stderr
    for row, score in zip(read_lines(tmp_path / "todo.jsonl"), (5, 3, 1), strict=True):
        coloured(tmp_path / "m" / row["output"], score)
    score_by_colour(mock)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--by=light+subject"]
    board = bench("custom", tmp_path, tmp_path / "out", *flags)
    assert by(board, "subject", "sp") == approx({"Café": 0.8, "mug": 0.2})
    assert by(board, "light × subject", "sp")["dim × Café"] == approx(1)


@needs_shared
def test_dreambench_has_25_prompts_for_each_of_30_subjects(tmp_path):
    cases = read_cases(SUITES["dreambench"], SuiteFiles(SHARED / "dreambooth", tmp_path))
    assert (count_subjects(cases), len(cases)) == (30, 750)
    assert sum(len(case.references) for case in cases) == 158 * 25
    assert sum(case.groups["kind"] == "live" for case in cases) == 9 * 25
    assert cases[0].prompt == "a backpack in the jungle"
