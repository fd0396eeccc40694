"""Judges that each lack a few scores are compared as if the missing pairs were removed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics import Pair, Score, load_rubric
from sics.eval.alignment.agreement import Estimator
from sics.eval.alignment.inputs import JudgeScores, RatedPairs
from sics.eval.bootstrap import Bootstrap
from tests.helpers import rating


@pytest.mark.slow
@given(st.integers(0, 999), st.sampled_from([2, 6, 1000]), st.sampled_from([2, 11, 1000]))
def test_subtracting_a_gap_gives_the_resamples_of_the_remaining_pairs(seed, scores, levels):
    random, subjects = np.random.default_rng(seed), np.arange(40) // 8
    x, y = (random.integers(top, size=40).astype(float) for top in (scores, levels))
    missing, *gaps = np.split(random.permutation(40)[:7], [2, 2, 6])
    x[missing] = np.nan
    for gap, taus in zip(gaps, Bootstrap(subjects).kendalls_without(x, y, gaps), strict=True):
        rest = np.setdiff1d(np.arange(40), [*missing, *gap])
        expected = Bootstrap(subjects[rest]).correlations(x[rest], y[rest])[0]
        np.testing.assert_allclose(taus, expected, atol=1e-9)


@pytest.mark.parametrize(("per_subject", "tolerance"), [(10, 1e-9), (1, 0.01)])
def test_a_comparison_is_that_of_a_file_with_only_the_shared_pairs(per_subject, tolerance):
    random = np.random.default_rng(0)
    truth = random.integers(6, size=200)
    pairs = [
        Pair(id=i, subject=str(i // per_subject), ratings=[rating(int(score))])
        for i, score in enumerate(truth)
    ]
    scores = {name: truth + random.normal(size=200) for name in "abc"}
    missing = {"a": {3, 50}, "b": {50, 77, 140}, "c": {9}}

    def compare(pairs):
        rated = RatedPairs(pairs, load_rubric())
        judges = {
            name: JudgeScores(
                rated, [Score(id=i, score=s) for i, s in enumerate(row) if i not in missing[name]]
            )
            for name, row in scores.items()
        }
        return Estimator(rated, 0).compare(judges, "a", "b")

    whole = compare(pairs)
    shared = compare([pair for pair in pairs if int(pair.id) not in missing["a"] | missing["b"]])
    assert (whole.n, whole.difference) == (196, shared.difference)
    assert whole.difference_ci == pytest.approx(shared.difference_ci, abs=tolerance)
