"""Pairs files that mix rubrics, and the dimensions of a rubric."""

import json
import zlib

import numpy as np
import pytest
from scipy import stats

from sics import Judge, Verdict, load_rubric
from sics.eval.alignment.run import align
from sics.eval.alignment.summary import summary
from sics.rubric import Prompting, Rubric
from tests.helpers import pair_rows, rating, read_lines, sics, write_rows
from tests.pages import MARKUP, gallery_page, offline_page

SUBJECT, PROMPT = "dreambench-plus-subject", "prism-entity"
NEW = {"j": "none"}
RANDOM = np.random.default_rng(0)
TRUTH = dict(zip(["SI", "PF", "VQ"], RANDOM.integers(1, 6, (3, 60)).tolist(), strict=True))
GUESS = {"SI": TRUTH["SI"] + RANDOM.normal(0, 0.2, 60), "PF": RANDOM.uniform(1, 5, 60)}
GUESS["VQ"] = TRUTH["VQ"] + RANDOM.normal(0, 1.4, 60)


def with_dimensions(columns, index):
    scores = {name: column[index] for name, column in columns.items() if column[index] is not None}
    return {"score": np.mean(list(scores.values())), "dimensions": scores}


def dimension_files(folder, truth=TRUTH, guess=GUESS, count=60, rubric="lithe-legacy"):
    rated = [rating(0) | with_dimensions(truth, i) | {"rubric": rubric} for i in range(count)]
    rows = [{"id": i, "subject": i // 5, "ratings": [r]} for i, r in enumerate(rated)]
    scores = [{"id": i} | with_dimensions(guess, i) for i in range(count)]
    return write_rows(folder / "pairs.jsonl", rows), write_rows(folder / "s.jsonl", scores)


def dimensions_in(folder, **options):
    pairs, scores = dimension_files(folder, **options)
    return (
        align(pairs, folder / "out", scores={"s": scores}, trained={"s": "none"})
        .judges["s"]
        .dimensions
    )


def test_each_dimension_has_scipys_figures_and_a_verdict_from_its_interval(tmp_path):
    pairs, scores = dimension_files(tmp_path)
    words = ["align", pairs, "--scores", scores, "--out", tmp_path, "--trained=s=none"]
    result = sics(*words)
    judge = json.loads((tmp_path / "alignment.json").read_text())["judges"]["s"]
    for name, figures in judge["dimensions"].items():
        assert figures.keys() == judge.keys() - {"dimensions"}
        assert figures["kendall"] == pytest.approx(stats.kendalltau(GUESS[name], TRUTH[name])[0])
        assert figures["pearson"] == pytest.approx(stats.pearsonr(GUESS[name], TRUTH[name])[0])
        assert figures["kendall_ci"][0] < figures["kendall"] < figures["kendall_ci"][1]
    for text in result.stdout, (tmp_path / "report.html").read_text():
        assert "s can be trusted on SI." in text and "s cannot be trusted on PF" in text
        assert "not known whether s can be trusted on VQ" in text and "whole 95% interval" in text
    assert "SI" in (tmp_path / "tables/dimensions.csv").read_text()
    lenient = sics(*words, "--trust-kendall=0.2")
    assert "s can be trusted on SI, VQ" in lenient.stdout


@pytest.mark.parametrize(
    ("options", "n", "trust", "note"),
    [
        ({"guess": GUESS | {"SI": [3] * 60}}, 60, "not trusted", "the same score"),
        ({"truth": TRUTH | {"SI": [3] * 60}}, 60, "cannot be told", "the same rating"),
        ({"guess": GUESS | {"SI": [None] * 60}}, 0, "cannot be told", "only 0 of 60"),
        ({"truth": TRUTH | {"SI": [None] * 60}}, 0, "cannot be told", "no rating"),
        ({"guess": GUESS | {"SI": TRUTH["SI"][:30] + [None] * 30}}, 30, "cannot be told", "only"),
        ({"truth": TRUTH | {"SI": TRUTH["SI"][:30] + [None] * 30}}, 30, "trusted", ""),
        ({"guess": TRUTH, "count": 15}, 15, "cannot be told", "at least 20"),
        ({"guess": {name.lower(): column for name, column in GUESS.items()}}, 60, "trusted", ""),
    ],
)
def test_a_missing_or_constant_dimension_is_not_trusted_by_accident(
    options, n, trust, note, tmp_path
):
    result = dimensions_in(tmp_path, **options)["SI"]
    assert (result.n, result.trust) == (n, trust) and note in (result.trust_note or "")


@pytest.mark.parametrize("header", ["id,SI,PF,VQ", "id,s si,s pf,s vq"])
def test_a_table_gives_the_same_dimensions_as_json_lines(header, tmp_path):
    expected = dimensions_in(tmp_path)
    lines = [",".join(map(str, [i, *(column[i] for column in GUESS.values())])) for i in range(60)]
    (table := tmp_path / "s.csv").write_text("\n".join([header, *lines]))
    options = {"scores": {"s": table}, "trained": {"s": "none"}}
    judge = align(tmp_path / "pairs.jsonl", tmp_path / "out", **options).judges["s"]
    assert judge.dimensions == expected and judge.n == 60


def test_a_rater_is_compared_on_each_dimension(tmp_path):
    pairs, _ = dimension_files(tmp_path)
    rows = read_lines(pairs)
    for row in rows:
        scores = row["ratings"][0]["dimensions"]
        turned = {"rater": "b", "dimensions": scores | {"PF": 6 - scores["PF"]}}
        row["ratings"].append(row["ratings"][0] | turned)
    judge = align(write_rows(pairs, rows), tmp_path, as_judges=["b"]).judges["b"]
    assert [d.kendall for d in judge.dimensions.values()] == pytest.approx([1, -1, 1])
    assert judge.dimensions["SI"].closeness.mae == 0


class Student(Judge):
    """Reads the score that the prompt spells, and guesses under a rubric that shows none."""

    follows_rubrics = True

    def __init__(self, *learned):
        self.trained_for = learned[0] if learned else None
        self.prompting = Prompting(rubric=self.trained_for or load_rubric(), learned=learned)

    def judge_pair(self, pair, explain):
        level = int(pair.prompt[0]) if pair.prompt else zlib.crc32(pair.generated.tobytes()) % 5
        return Verdict(score=level, level=level, explanation=f"by {self.rubric.name}")


def mixed_rows(folder, second=PROMPT):
    rows = []
    for index, row in enumerate(pair_rows(folder, subjects=8)):
        rows.append(row | {"ratings": [rating(index % 5) | {"rubric": SUBJECT}]})
        asked = {"id": f"{row['id']}/p", "reference": [], "prompt": f"{index % 4 + 6} {MARKUP}"}
        rows.append(row | asked | {"ratings": [rating(index % 4 + 6) | {"rubric": second}]})
    return rows


@pytest.mark.parametrize("learned", [(), (SUBJECT, PROMPT)])
def test_each_pair_is_scored_under_its_rubric_and_other_scales_are_not_pooled(learned, tmp_path):
    pairs, out = write_rows(tmp_path / "p.jsonl", rows := mixed_rows(tmp_path)), tmp_path / "out"
    report = align(pairs, out, judges={"j": Student(*map(load_rubric, learned))}, trained=NEW)
    scores = read_lines(out / "scores/j.jsonl")
    assert [(row["id"], row["explanation"]) for row in scores] == [
        (row["id"], f"by {row['ratings'][0]['rubric']}") for row in rows
    ]
    saved = json.loads((out / "alignment.json").read_text())
    assert (saved["judges"]["j"]["n"], saved["judges"]["j"]["kendall"]) == (48, None)
    assert saved["rubrics"][PROMPT]["judges"]["j"]["kendall"] == pytest.approx(1)
    assert saved["rubrics"][PROMPT]["labels"]["scale"] == [1, 10]
    assert f"j can be trusted on {PROMPT}." in summary(report)
    assert f"j cannot be trusted on {SUBJECT}." in summary(report)
    again = align(
        pairs, tmp_path / "again", scores={"j": out / "scores/j.jsonl"}, by=["prompt"], trained=NEW
    )
    assert [list(part.breakdowns) for part in again.rubrics.values()] == [[], ["prompt"]]
    assert all(again.rubrics[name].judges == part.judges for name, part in report.rubrics.items())


def test_one_rubric_is_selected_gated_and_replaces_the_earlier_report(tmp_path):
    pairs, out = write_rows(tmp_path / "p.jsonl", mixed_rows(tmp_path)), tmp_path / "out"
    align(pairs, out, judges={"j": Student()})
    words = ["align", pairs, f"--scores={out}/scores/j.jsonl", f"--out={out}", "--min-kendall=.9"]
    result = sics(*words)
    assert result.returncode == 4 and f"j on {SUBJECT} has a τ" in result.stderr
    result = sics(*words, f"--rubric={PROMPT}", "--trained=j=none")
    assert result.returncode == 0 and f"j can be trusted on {PROMPT}." in result.stdout
    judge = json.loads((out / "alignment.json").read_text())["judges"]["j"]
    assert (judge["n"], judge["unmatched"]) == (24, 0)
    assert not [path for path in out.glob("rubric-*/**/*") if path.is_file()]
    assert "no rating has the rubric sics" in sics(*words, "--rubric=sics").stderr


@pytest.mark.slow
def test_a_rubric_that_is_not_shipped_is_found_in_the_judge(tmp_path):
    own = Rubric(**load_rubric(PROMPT).model_dump() | {"name": f"../{MARKUP}"})
    pairs = write_rows(tmp_path / "p.jsonl", mixed_rows(tmp_path, own.name))
    report = align(pairs, tmp_path / "out", judges={"j": Student(load_rubric(), own)}, trained=NEW)
    assert report.rubrics[own.name].judges["j"].trust == "trusted"
    assert f"j did not learn {SUBJECT}" in summary(report)
    assert report.rubrics[SUBJECT].judges["j"].closeness is None
    with offline_page(tmp_path / "out/report.html", 390) as page:
        link = page.get_by_role("link", name=own.name).evaluate("link => link.href")
    (folder,) = (tmp_path / "out").glob("rubric-..*")
    assert link == (folder / "report.html").as_uri()
    with gallery_page(folder) as page:
        assert "24 " in page.get_by_role("status").inner_text()


@pytest.mark.slow
def test_probes_and_the_leakage_check_accept_a_rubric_with_no_reference(judge, data, tmp_path):
    rows = [row for row in mixed_rows(tmp_path) if "prompt" in row]
    seen = data / read_lines(data / "train.jsonl")[0]["images"][1]
    rows = [row | {"subject": f"new {row['subject']}"} for row in rows]
    rows[0]["generated"] = str(seen)
    pairs = write_rows(tmp_path / "p.jsonl", rows)
    report = align(pairs, tmp_path, judges={"j": Student()}, trained={"j": judge}, probes=True)
    assert rows[0]["id"] in report.overlap["j"].pairs and report.overlap["j"].unchecked == 0
    assert "was trained on some" in report.judges["j"].trust_note
    assert "No probes were run" in summary(report)


def test_a_pair_that_was_rated_under_two_rubrics_is_scored_under_each(tmp_path):
    rows = [row for row in mixed_rows(tmp_path) if "prompt" in row]
    for row in rows:
        turned = 11 - row["ratings"][0]["score"]
        row["ratings"].append(rating(turned, rater="b") | {"rubric": "prism-style"})
    pairs = write_rows(tmp_path / "p.jsonl", rows)
    report = align(pairs, tmp_path, judges={"j": Student()})
    taus = {name: part.judges["j"].kendall for name, part in report.rubrics.items()}
    assert taus == pytest.approx({PROMPT: 1, "prism-style": -1})
    scores = read_lines(tmp_path / "scores/j.jsonl")
    assert [row["id"] for row in scores[:2]] == ["s0-1/p", "s0-1/p/prism-style"]
    # These two share a scale, so the fixed fields cover all the pairs.
    given = [entry["score"] for row in rows for entry in row["ratings"]]
    pooled = stats.kendalltau([row["score"] for row in scores], given)[0]
    assert (report.judges["j"].n, report.judges["j"].kendall) == (48, pytest.approx(pooled))
    chosen = align(pairs, tmp_path, judges={"j": Student()}, rubric="prism-style")
    assert chosen.judges["j"].kendall == pytest.approx(-1)


def test_ratings_that_an_early_import_mapped_keep_the_default_rubric(tmp_path):
    original = {"rubric": PROMPT, "original": {"score": 1, "scale": [1, 10]}}
    rows = [{"id": i, "ratings": [rating(i) | original]} for i in range(6)]
    scores = write_rows(tmp_path / "s.jsonl", [{"id": i, "score": i} for i in range(6)])
    report = align(write_rows(tmp_path / "p.jsonl", rows), tmp_path, scores={"s": scores})
    assert report.labels.scale == (0, 5) and report.judges["s"].kendall == pytest.approx(1)
