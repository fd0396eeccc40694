"""Whose labels count, when pairs count as held out, and how judges are ranked."""

import json

import numpy as np
import pytest
from scipy import stats

from sics import InputError, Judge, Verdict, align
from sics.eval.alignment.summary import summary
from tests.helpers import pair_rows, rating, read_lines, sics, write_rows

PEOPLE, TEACHER, OTHER = np.random.default_rng(0).integers(6, size=(3, 60)).tolist()


def report(folder, raters, scores, fields=lambda index: {}, **options):
    """`raters` has each rater's source and scores. A score of None is no rating."""
    rows = [{"id": i, "subject": i // 5, "ratings": []} | fields(i) for i in range(60)]
    for name, (source, given) in raters.items():
        for row, score in zip(rows, given, strict=True):
            row["ratings"] += [] if score is None else [rating(score, rater=name, source=source)]
    files = {
        name: write_rows(
            folder / f"{name}.jsonl", [{"id": i, "score": s} for i, s in enumerate(own)]
        )
        for name, own in scores.items()
    }
    return align(write_rows(folder / "pairs.jsonl", rows), folder / "out", scores=files, **options)


def tau(first, second):
    return pytest.approx(stats.kendalltau(first, second).statistic)


def test_people_alone_are_the_truth_even_if_they_rated_only_some_pairs(tmp_path):
    raters = {"a": ("human", PEOPLE[:30] + [None] * 30), "teacher": ("model", TEACHER)}
    vote = {"rater": "teacher", "source": "model", "against": "0", "result": "win"}
    scores = {"student": np.add(TEACHER, 0.5).tolist()}
    result = report(tmp_path, raters, scores, lambda i: {"preferences": [vote] if i else []})
    assert result.judges["student"].kendall == tau(TEACHER[:30], PEOPLE[:30])
    assert (result.labels.sources, result.preferences) == (["human"], None)
    assert "Other labels, left out: 119." in summary(result)


@pytest.mark.parametrize(("name", "noise"), [("teacher", 0.5), ("renamed", 0)])
def test_a_judge_is_taken_out_of_the_panel_that_it_is_measured_against(name, noise, tmp_path):
    raters = {"teacher": ("model", TEACHER), "other": ("model", OTHER)}
    result = report(tmp_path, raters, {name: np.add(TEACHER, noise).tolist()})
    assert result.judges[name].kendall == tau(TEACHER, OTHER)


def test_a_judge_has_no_figure_on_pairs_that_only_it_has_rated(tmp_path):
    result = report(tmp_path, {"teacher": ("model", TEACHER)}, {"teacher": TEACHER, "new": OTHER})
    assert [(j.n, j.kendall) for j in result.judges.values()] == [
        (0, None),
        (60, tau(OTHER, TEACHER)),
    ]


def test_a_teacher_that_runs_under_another_name_is_known_by_its_probabilities(tmp_path):
    class Teacher(Judge):
        def judge_pair(self, pair, explain):
            return Verdict(score=pair.generated.width, probabilities=[0.4, 0.6])

    given = rating(1, source="model") | {"probabilities": [0.4, 0.6]}
    pairs = write_rows(
        tmp_path / "p.jsonl", [r | {"ratings": [given]} for r in pair_rows(tmp_path)]
    )
    result = align(pairs, tmp_path / "out", judges={"j": Teacher()})
    assert result.judges["j"].n == 0 and "j is the rater a" in summary(result)


def test_doubtful_pairs_are_in_no_figure(tmp_path):
    files, mark = ({"a": ("human", PEOPLE)}, {"j": OTHER}), {"selected_for": {"doubt": 1}}
    with pytest.raises(InputError, match="Rate a random or stratified sample"):
        report(tmp_path, *files, lambda i: mark)
    result = report(tmp_path, *files, lambda i: mark if i < 20 else {})
    assert result.judges["j"].kendall == tau(OTHER[20:], PEOPLE[20:])


@pytest.mark.parametrize(
    ("trained", "trust", "note"),
    [
        ({}, "cannot be told", "--trained"),
        ({"j": "lite"}, "cannot be told", "only in part"),  # the pairs have no images
        ({"j": "none"}, "trusted", ""),
    ],
)
def test_a_judge_is_trusted_only_if_the_pairs_are_known_to_be_held_out(
    trained, trust, note, tmp_path
):
    judge = report(tmp_path, {"a": ("human", PEOPLE)}, {"j": PEOPLE}, trained=trained).judges["j"]
    assert judge.trust == trust and note in (judge.trust_note or "")


@pytest.mark.slow
def test_validation_pairs_are_not_held_out_and_pass_no_gate(judge, data, pairs_file, tmp_path):
    rows = read_lines(pairs_file)
    scores = [{"id": row["id"], "score": row["ratings"][0]["score"]} for row in rows]
    words = ["align", pairs_file, f"--scores=j={write_rows(tmp_path / 's.jsonl', scores)}"]
    words += ["--min-kendall=0.5", f"--out={tmp_path / 'out'}"]

    def overlap(folder):
        result = sics(*words, f"--trained=j={folder}")
        return result, json.loads((tmp_path / "out/alignment.json").read_text())["overlap"]["j"]

    result, found = overlap(judge)
    validation = {row["id"] for row in read_lines(data / "validation.jsonl")}
    assert validation and validation < set(found["pairs"]) and result.returncode == 4

    # A folder of format 1 has no record of them.
    info = json.loads((judge / "judge.json").read_text())
    del info["fingerprints"]["validation"]
    first = info["training"]["validations"][0]
    for count in 1, 2:
        info["training"]["validations"] = [first] * count
        (tmp_path / "old").mkdir(exist_ok=True)
        (tmp_path / "old/judge.json").write_text(json.dumps(info))
        result, found = overlap(tmp_path / "old")
        assert found.get("incomplete", False) == ("does not record" in result.stdout) == (count > 1)


def test_a_judge_gains_no_rank_by_leaving_out_hard_pairs(tmp_path):
    easy = np.add(PEOPLE, np.multiply(OTHER, 0.3)).tolist()[:40]
    scores = {"picky": easy + [None] * 20, "honest": PEOPLE[:40] + OTHER[40:]}
    result = report(tmp_path, {"a": ("human", PEOPLE)}, scores)
    assert result.judges["picky"].kendall > result.judges["honest"].kendall
    assert result.ranking == ["honest", "picky"]


def test_the_interval_of_a_lead_widens_with_the_number_of_comparisons(tmp_path):
    def fields(i):
        result = "win" if PEOPLE[i] > PEOPLE[i - 1] else "loss"
        vote = {"rater": "a", "source": "human", "against": i - 1, "result": result}
        return {"preferences": [vote] if i % 5 else []}

    def widths(count):
        scores = {"best": np.add(PEOPLE, OTHER).tolist()} | dict.fromkeys("xyz"[:count], TEACHER)
        result = report(tmp_path, {"a": ("human", PEOPLE)}, scores, fields)
        leads = result.comparisons[0], result.preferences.comparisons[0]
        return np.array([np.ptp(lead.difference_ci) for lead in leads])

    ratio = stats.t.ppf(1 - 0.025 / 6, 11) / stats.t.ppf(0.975, 11)
    assert widths(3) == pytest.approx(ratio * widths(1))
