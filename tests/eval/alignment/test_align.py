import json
import os
import re

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from sics import InputError
from sics.eval.alignment.run import align
from sics.judges.specs import JudgeSpec, name_judges
from tests.helpers import pair_rows, rating, read_lines, sics, sics_process, write_rows
from tests.images.profiles import DISPLAY_P3

RANDOM = np.random.default_rng(0)
RATINGS = RANDOM.integers(6, size=(40, 2))
MEANS = RATINGS.mean(axis=1)
SCORES = MEANS + RANDOM.normal(size=40)


def pairs_in(folder, source="human"):
    rows = [
        {
            "id": i,
            "subject": i // 4,
            "ratings": [rating(a, source=source), rating(b, rater="b", source=source)],
        }
        for i, (a, b) in enumerate(RATINGS.tolist())
    ]
    return write_rows(folder / "pairs.jsonl", rows)


def scores_in(folder, scores):
    rows = [{"id": i, "score": score} for i, score in enumerate(scores)]
    return write_rows(folder / "mine.jsonl", rows[::-1])


def report(folder, scores, source="human", name="mine"):
    pairs, file = pairs_in(folder, source), scores_in(folder, scores)
    align(pairs, folder / "out", scores={name: file})
    figures = json.loads((folder / "out/alignment.json").read_text())["judges"][name]
    return figures, (folder / "out/report.html").read_text()


def test_the_figures_are_scipys_against_the_raters_mean(tmp_path):
    figures, page = report(tmp_path, SCORES)
    assert figures["n"] == 40
    assert figures["kendall"] == pytest.approx(stats.kendalltau(SCORES, MEANS, variant="b")[0])
    assert figures["spearman"] == pytest.approx(stats.spearmanr(SCORES, MEANS)[0])
    assert figures["pearson"] == pytest.approx(stats.pearsonr(SCORES, MEANS)[0])
    assert figures["kendall_ci"][0] < figures["kendall"] < figures["kendall_ci"][1]
    assert f"{figures['kendall']:.3f}" in page and "human ratings" in page


def test_unscored_pairs_are_left_out_and_counted(tmp_path):
    scores = scores_in(tmp_path, [None, *SCORES[1:38]])
    result = sics("align", pairs_in(tmp_path), "--scores", scores, "--out", tmp_path)
    figures = json.loads((tmp_path / "alignment.json").read_text())["judges"]["mine"]
    assert (result.returncode, figures["n"], figures["coverage"]) == (3, 37, 37 / 40)
    assert figures["pearson"] == pytest.approx(stats.pearsonr(SCORES[1:38], MEANS[1:38])[0])
    assert "scored 37 of 40" in result.stdout


@pytest.mark.parametrize(
    ("scores", "note"), [([3] * 40, "every pair the same score"), ([None] * 40, "fewer than 3")]
)
def test_an_undefined_figure_is_null_with_its_reason(scores, note, tmp_path):
    figures, page = report(tmp_path, scores)
    assert [figures[name] for name in ("kendall", "spearman", "pearson", "kendall_ci")] == [
        None
    ] * 4
    assert note in page


def test_a_models_labels_are_never_called_human(tmp_path):
    _, page = report(tmp_path, SCORES, source="model")
    assert "Agreement with model labels" in page
    assert "human" not in re.sub(r'"data:[^"]*"', "", page).lower()


def test_the_page_needs_no_other_file_and_names_stay_text(tmp_path):
    _, page = report(tmp_path, SCORES, name='"><script>x()</script>')
    assert "<script" not in page and "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data", "gallery"}


@pytest.mark.slow
def test_a_judges_scores_are_kept_and_give_the_same_report(pairs_file, dinov2, tmp_path):
    live = align(pairs_file, tmp_path, judges={"../base": JudgeSpec("dinov2")})
    (kept,) = (tmp_path / "scores").iterdir()
    assert len(read_lines(kept)) == live.judges["../base"].n == 15
    assert align(pairs_file, tmp_path, scores={"../base": kept}).judges == live.judges


@pytest.mark.slow
def test_the_table_is_printed_in_any_locale(tmp_path):
    words = ["align", pairs_in(tmp_path), f"--scores=é={scores_in(tmp_path, SCORES)}", "--out=."]
    result = sics_process(*words, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert re.search(r"é +40 ", result.stdout)


def test_ratings_on_two_scales_are_refused(tmp_path):
    rows = read_lines(pairs_in(tmp_path))
    rows[6]["ratings"][0]["scale"] = [0, 100]
    pairs = write_rows(tmp_path / "pairs.jsonl", rows)
    with pytest.raises(InputError, match=r"pairs\.jsonl:7: .*another scale"):
        align(pairs, tmp_path, scores={"mine": scores_in(tmp_path, SCORES)})


@pytest.mark.parametrize(
    ("words", "models", "expected"),
    [
        (["a=http://x", "dinov2", "b=http://x"], ["1", "2"], {"a": "1", "dinov2": None, "b": "2"}),
        (["a=http://x", "b=http://y"], ["1"], {"a": "1", "b": "1"}),
        (["http://x/v1"], ["1", "2"], {"1": "1", "2": "2"}),
        (["http://x/v1", "http://y:81/v1"], [], {"x": None, "y:81": None}),
    ],
)
def test_each_endpoint_gets_its_own_model(words, models, expected):
    assert {name: spec.model for name, spec in name_judges(words, models).items()} == expected


def test_training_examples_are_told_from_pairs(data, tmp_path):
    with pytest.raises(InputError, match="this is a training example"):
        align(data / "validation.jsonl", tmp_path, scores={"a": scores_in(tmp_path, SCORES)})


@pytest.mark.parametrize(
    ("gate", "status", "said"),
    [
        ("mine=0.2", 0, ""),
        ("mine=0.99", 4, "mine has a τ of"),
        ("0.2", 4, "flat has no τ"),
        ("nan", 2, "from -1 to 1"),
        ("other=0.2", 2, "no judge is named"),
    ],
)
def test_the_gate_holds_every_judge_or_the_named_one(gate, status, said, tmp_path):
    flat = scores_in(tmp_path, [3] * 40).rename(tmp_path / "flat.jsonl")
    files = [f"--scores={flat}", f"--scores={scores_in(tmp_path, SCORES)}"]
    result = sics("align", pairs_in(tmp_path), *files, "--out", tmp_path, f"--min-kendall={gate}")
    assert (result.returncode, said in result.stderr) == (status, True)


@pytest.mark.slow
def test_the_tables_go_to_wandb(tmp_path):
    words = [pairs_in(tmp_path), f"--scores={scores_in(tmp_path, SCORES)}", "--by=subject"]
    env = os.environ | {"WANDB_DIR": str(tmp_path)}
    assert sics_process("align", *words, "--out", tmp_path, "--wandb", env=env).returncode == 0
    (sent,) = tmp_path.glob("wandb/offline-run-*/files/media/table/agreement*.json")
    table = json.loads(sent.read_text())
    row = dict(zip(table["columns"], table["data"][0], strict=True))
    assert row["Kendall"] == pytest.approx(stats.kendalltau(SCORES, MEANS)[0])


def test_a_later_report_leaves_no_table_of_an_earlier_one(tmp_path):
    pairs, scores = pairs_in(tmp_path), {"mine": scores_in(tmp_path, SCORES)}
    align(pairs, tmp_path, scores=scores, by=["Subject"])
    assert (tmp_path / "tables/by-subject.tex").exists()
    (tmp_path / "tables/notes.md").write_text("mine")
    align(pairs, tmp_path, scores=scores)
    assert {path.stem for path in tmp_path.glob("tables/*")} == {"agreement", "ceiling", "notes"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"by": ["tier"]}, "no rated pair has it. Their fields: subject"),
        ({"scales": {"mine": (0, 1)}}, "mine is off the --scale"),
        ({"scales": {"other": (0, 1)}}, "no judge is named 'other'"),
        ({"as_judges": ["c"]}, "The raters are: a, b"),
        ({"as_judges": ["a", "b"]}, "only rater left"),
        ({"probes": True}, "needs a --judge"),
        ({"trained": {"mine": "/"}}, "has no judge.json"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(options, said, tmp_path):
    scores = {"mine": scores_in(tmp_path, SCORES)}
    with pytest.raises(InputError, match=said):
        align(pairs_in(tmp_path), tmp_path / "out", scores=scores, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_image_that_the_first_release_fingerprinted_unconverted_overlaps(judge, data, tmp_path):
    rows = pair_rows(tmp_path, subjects=3, first=20)
    seen = Image.open(data / read_lines(data / "train.jsonl")[0]["images"][1])
    seen.save(tmp_path / rows[4]["generated"], icc_profile=DISPLAY_P3)
    scores = write_rows(tmp_path / "s.jsonl", [{"id": r["id"], "score": len(r)} for r in rows])
    pairs = write_rows(tmp_path / "p.jsonl", rows)
    overlap = align(pairs, tmp_path, scores={"j": scores}, trained={"j": str(judge)}).overlap["j"]
    assert (overlap.images, overlap.pairs) == (1, [rows[4]["id"]])


@pytest.mark.slow
def test_overlap_with_training_heads_the_report(judge, pairs_file, data, tmp_path):
    rows = pair_rows(tmp_path, subjects=3, first=20)
    seen = read_lines(data / "train.jsonl")[0]
    rows[0]["subject"] = seen["subject"].upper()
    Image.open(data / seen["images"][1]).save(tmp_path / "copy.bmp")
    rows[4]["generated"] = "copy.bmp"
    alignment = align(
        write_rows(tmp_path / "p.jsonl", rows), tmp_path, judges={"j": JudgeSpec(str(judge))}
    )
    overlap = alignment.overlap["j"]
    assert (overlap.subjects, overlap.images, overlap.rest.n) == ([rows[0]["subject"]], 1, 7)
    assert overlap.pairs == [rows[0]["id"], rows[4]["id"]]
    page = (tmp_path / "report.html").read_text()
    assert page.index("Not held out: j") < page.index('class="verdict"')

    clean = write_rows(tmp_path / "p.jsonl", rows[5:])
    scores = {"j": tmp_path / "scores/j.jsonl"}
    assert align(clean, tmp_path, scores=scores, trained={"j": str(judge)}).overlap["j"].pairs == []
    assert "Not held out" not in (tmp_path / "report.html").read_text()
