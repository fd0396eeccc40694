"""What is told before any scoring, and which case a file is taken for."""

import pytest

from sics.eval.bench.outputs import find_models
from sics.eval.bench.suites import SUITES
from sics.eval.bench.suites.base import Case
from tests.eval.bench.runs import (
    bench,
    coloured,
    custom_suite,
    outputs,
    refusal,
    save,
    score_by_colour,
)
from tests.helpers import picture, read_lines, sics, write_rows


@pytest.mark.parametrize(
    "files",
    [
        {"mug": (0, "0"), "mug_1": (1, "0")},
        {"mug_0": (0, "0"), "mug_1": (0, "1")},
        {"mug_1": (0, "1"), "mug_1_0": (1, "0"), "mug_1_1": (1, "1")},
        {"mug_00001_": (0, "1"), "mug_00002_": (0, "2"), "mug_1_00001_": (1, "1")},
        {"mug_0_00007_": (0, "0"), "mug_1_3_00001_": (1, "3")},
    ],
)
def test_a_case_whose_name_ends_in_a_number_is_told_from_a_sample(files, tmp_path):
    for name in files:
        coloured(tmp_path / f"{name}.png", 0)
    cases = [Case(name, name, (), None, {}) for name in ("mug", "mug_1")]
    matched = find_models("m", tmp_path, SUITES["custom"], cases, (), None)[0].outputs
    assert {output.path.stem: (output.case, output.sample) for output in matched} == files


def test_a_run_that_stopped_after_its_first_sample_is_not_whole(tmp_path):
    data, folder = custom_suite(tmp_path / "data"), outputs(tmp_path / "m", [[1, 1]] * 4)
    result = sics("bench", "custom", "--check", "--samples=3", "--data", data, "--outputs", folder)
    assert result.returncode == 3
    assert f"16 images missing. The first: {folder}/s0/0_1.png" in result.stderr


def test_the_list_to_generate_warns_of_absent_references_and_prompts(tmp_path):
    write_rows(tmp_path / "cases.jsonl", [{"reference": "gone.png", "prompts": "a mug"}])
    said = sics("bench", "custom", "--data=.", "--cases=todo.jsonl", cwd=tmp_path).stderr
    assert "1 reference cannot be read" in said and '1 case without a "prompt"' in said
    (tmp_path / "cases.csv").write_text("image,prompt\nmug.png,a mug\n")
    assert 'no row has a "reference". It has: image' in refusal(
        "custom", "--check", "--data", tmp_path
    )


def test_lithe_needs_prompts_and_does_not_read_its_own_list_as_rows(tmp_path):
    save(tmp_path / "references/mug/00.jpg", picture(0))
    write_rows(tmp_path / "rows.jsonl", [{"concept_id": "mug", "prompt_idx": 0.0}])
    sics("bench", "lithe", "--data=.", "--cases=todo.jsonl", cwd=tmp_path)
    assert [row["output"] for row in read_lines(tmp_path / "todo.jsonl")] == ["mug/0_0.png"]
    result = sics("bench", "lithe", "--data=.", "--check", cwd=tmp_path)
    assert result.returncode == 3 and 'without a "prompt"' in result.stderr


def test_spellings_of_a_value_are_one_group_and_a_rerun_leaves_no_stale_scores(mock, tmp_path):
    score_by_colour(mock)
    data = custom_suite(tmp_path / "data")
    rows = read_lines(data / "cases.jsonl")
    write_rows(data / "cases.jsonl", [*rows[:-1], rows[-1] | {"scene": "N1"}])
    for name in "ab":
        flags = [f"--judge={mock.url}", f"--outputs={outputs(tmp_path / name, [[1, 2]] * 4)}"]
        board = bench("custom", data, tmp_path / "out", *flags, "--overwrite")
    assert list(board["breakdowns"]["scene"]) == ["n0", "n1"]
    assert [path.name for path in (tmp_path / "out/scores").iterdir()] == ["b.jsonl"]


def test_a_model_that_lacks_a_whole_track_is_flagged(mock, tmp_path):
    score_by_colour(mock)
    for track in ("entity", "style"):
        write_rows(tmp_path / f"{track}.jsonl", [{"prompt": "a mug"}])
    coloured(tmp_path / "m/entity/0.png", 9)
    flags = [f"--judge={mock.url}", f"--outputs={tmp_path}/m"]
    notes = bench("prism", tmp_path, tmp_path / "out", *flags, status=3)["notes"]
    assert any("m has no score in the track style" in note for note in notes)


def test_a_check_reports_every_folder(tmp_path):
    data, good = custom_suite(tmp_path / "data", 1), outputs(tmp_path / "good", [[1, 1]])
    wrong = [coloured(tmp_path / f"{name}/image.png", 1).parent for name in "ab"]
    result = sics(
        "bench", "custom", "--check", "--data", data, "--outputs", wrong[0], good, wrong[1]
    )
    assert result.returncode == 2 and "good" in result.stdout
    assert all(f"{folder} is not in the layout" in result.stderr for folder in wrong)


def test_a_broken_reference_is_not_blamed_on_the_judge(mock, tmp_path):
    score_by_colour(mock)
    data, folder = custom_suite(tmp_path / "data", 2), outputs(tmp_path / "m", [[1, 2]] * 2)
    (data / "s1.png").write_text("cut")
    flags = [f"--outputs={folder}", f"--judge={mock.url}"]
    board = bench("custom", data, tmp_path / "out", *flags, status=3)
    notes = "\n".join(board["notes"])
    assert "2 images not fully scored, because a reference cannot be read" in notes
    assert "s1.png" in notes and "gave no score" not in notes
    assert [board["models"]["m"][name] for name in ("n", "unscored", "broken")] == [2, 2, 0]
    assert "s1.png" in read_lines(tmp_path / "out/scores/m.jsonl")[-1]["error"]


def test_a_column_with_a_taken_name_is_kept_under_another(tmp_path):
    data = custom_suite(tmp_path / "data", 1, 1, output="print", sample="A", case_sample="B")
    said = sics("bench", "custom", "--data", data, "--cases", tmp_path / "todo.jsonl").stderr
    (row,) = read_lines(tmp_path / "todo.jsonl")
    assert (row["output"], row["sample"], row["case_output"]) == ("s0/0_0.png", 0, "print")
    assert (row["case_case_sample"], row["case_sample"]) == ("A", "B")
    assert '"output" is written as "case_output"' in said
