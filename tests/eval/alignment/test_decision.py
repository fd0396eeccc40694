"""The sentence that a report ends with."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from sics import Pair
from sics.eval.alignment.decision import decide
from sics.eval.alignment.inputs import JudgeScores, RatedPairs
from sics.eval.alignment.preferences import PreferenceTest
from sics.eval.alignment.results import measure
from sics.eval.alignment.summary import summary
from sics.judge_folder import TrainedOn
from sics.records import Score
from sics.rubric import load_rubric
from sics.subjects import independent_groups, subject_fingerprint
from tests.helpers import rating, sics, write_rows


def rows(subjects=12, count=60, **fields):
    return [
        {"id": f"p{n}", "subject": f"s{n * subjects // count}", "ratings": [rating(n % 6)]}
        | {name: make(n) for name, make in fields.items()}
        for n in range(count)
    ]


def noisy(size, seed=0, count=60):
    return np.arange(count) % 6 + np.random.default_rng(seed).normal(0, size, count)


def report(pairs, trained=(), raters=(), **judges):
    pairs = [Pair(**row) for row in pairs]
    rated = RatedPairs(pairs, load_rubric())
    scores = {
        name: JudgeScores(rated, [Score(id=f"p{n}", score=x) for n, x in enumerate(values)])
        for name, values in judges.items()
    }
    alignment = measure(rated, scores, trained=dict(trained), test=PreferenceTest(pairs, (), 0))
    alignment.decision = decide(alignment, raters)
    return alignment


@pytest.mark.parametrize(
    ("mine", "outcome", "judge", "start"),
    [
        (noisy(0.2), "use", "mine", "Use this judge: mine."),
        (noisy(9), "keep the default", "lite", "Keep the default, lite:"),
        (noisy(1.5, seed=1) + 1, "keep the default", "lite", "Keep the default, lite:"),
        (noisy(1.4), "too close to call", None, "Too close to call: it would take about"),
    ],
    ids=["better", "worse", "the same order", "as good"],
)
def test_the_summary_ends_with_the_decision(mine, outcome, judge, start):
    alignment = report(rows(), mine=mine, lite=noisy(1.5, seed=1))
    assert (alignment.decision.outcome, alignment.decision.judge) == (outcome, judge)
    assert summary(alignment).splitlines()[-1].startswith(start)
    assert ("agrees best" in summary(alignment)) == (alignment.comparisons[0].outcome == "ahead")
    if not judge:
        assert alignment.decision.more_pairs == pytest.approx(
            5 * alignment.decision.more_subjects, 0.1
        )


def test_no_judge_is_recommended_for_pairs_that_it_saw_or_skipped_or_if_it_is_a_rater():
    judges = {"mine": noisy(0.2), "lite": noisy(2, seed=1)}
    seen = {"mine": TrainedOn(subjects=[subject_fingerprint("s3")], images=[])}
    assert "but it was trained on" in report(rows(), seen, **judges).decision.sentence
    assert report(rows(), seen, **judges, fair=noisy(0.4)).decision.judge == "fair"
    assert report(rows(), raters=["mine"], **judges).decision.judge == "lite"
    skipping = judges | {"mine": judges["mine"][:45]}
    assert "scored only 75%" in report(rows(), **skipping).decision.sentence


def test_without_the_default_the_two_best_are_compared():
    assert report(rows(), a=noisy(3), b=noisy(0.2, seed=1)).decision.judge == "b"
    assert "--judge lite" in report(rows(), a=noisy(0.2)).decision.sentence


@pytest.mark.parametrize(("subjects", "outcome"), [(3, "too close to call"), (6, "use")])
def test_equal_differences_count_only_if_they_pass_a_sign_test(subjects, outcome):
    right = np.arange(6 * subjects) % 6
    alignment = report(rows(subjects, 6 * subjects), mine=right, lite=-right)
    assert alignment.decision.outcome == outcome
    assert (alignment.comparisons[0].outcome == "ahead") == (outcome == "use")
    assert alignment.decision.more_subjects == (3 if subjects == 3 else None)


@pytest.mark.parametrize(("prompts", "unit"), [(10, "prompt"), (2, "output")])
def test_one_subject_is_resampled_by_prompt_or_output_and_the_decision_says_so(prompts, unit):
    pairs = rows(subjects=1, prompt=lambda n: f"scene {n % prompts}")
    alignment = report(pairs, mine=noisy(0.2), lite=noisy(2, seed=1))
    assert (alignment.labels.unit, alignment.decision.judge) == (unit, "mine")
    assert alignment.decision.sentence.endswith("This holds for this subject only.")
    assert alignment.judges["mine"].trust == "cannot be told"


def test_preferences_decide_and_compared_outputs_stay_in_one_group():
    def beats_the_last(n):
        preference = {"rater": "a", "source": "human", "against": f"p{n - 1}", "result": "win"}
        return [preference] if n % 2 else []

    pairs = rows(subjects=1, ratings=lambda n: [], preferences=beats_the_last)
    assert independent_groups([Pair(**row) for row in pairs])[1][:4] == ["p0", "p0", "p2", "p2"]
    decision = report(pairs, mine=noisy(0.1), lite=noisy(9)).decision
    assert decision.judge == "mine" and "in accuracy" in decision.sentence


def test_the_command_knows_the_default_by_its_scores_and_shows_the_decision(tmp_path):
    write_rows(tmp_path / "pairs.jsonl", rows())
    for name, judge, values in ("old", "lite@3", noisy(0.2)), ("new", "mine", noisy(3)):
        scores = [{"id": f"p{n}", "score": x, "judge": judge} for n, x in enumerate(values)]
        write_rows(tmp_path / f"{name}.jsonl", scores)
    flags = "--scores=old=old.jsonl", "--scores=new=new.jsonl", "--out=out"
    last = sics("align", "pairs.jsonl", *flags, cwd=tmp_path).stdout.splitlines()[-1]
    assert last.startswith("Keep the default, old:")
    assert all(
        last[:60] in (tmp_path / "out" / n).read_text() for n in ("report.html", "alignment.json")
    )


@pytest.mark.slow
def test_as_many_more_subjects_as_it_asks_for_settle_most_close_calls():
    script = runpy.run_path(Path(__file__).parents[3] / "scripts/simulate_intervals.py")
    figures = script["simulate_decisions"](subjects=12, edge=0.2, trials=30)
    assert 0.6 <= figures["then settled"] <= 0.97 and figures["wrong"] <= 0.1, figures


def test_a_lead_over_a_reversed_judge_does_not_recommend_a_random_one():
    decision = report(rows(), random=noisy(99), reversed=-noisy(0.2)).decision
    assert decision.outcome == "none" and "not clearly better than chance" in decision.sentence


def test_the_sentence_names_the_judges_that_it_does_not_compare():
    decision = report(rows(), tuned=noisy(4), best=noisy(0.2), lite=noisy(2, seed=1)).decision
    assert decision.sentence.endswith("Ranked below best: tuned.")
