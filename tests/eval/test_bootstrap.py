import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics.eval.bootstrap import Bootstrap, WeightedCorrelations, codes, pairwise_accuracy
from sics.statistics import correlate

ROWS = st.lists(
    st.tuples(st.integers(-9, 9), st.integers(0, 20), st.integers(0, 3)), min_size=3, max_size=40
)


@given(ROWS, st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_a_weight_counts_as_copies_do_in_scipy(rows, draws):
    x, y, groups = np.array(rows).T
    groups = codes(groups)
    draws = np.array(draws[: groups.max() + 1]) + 3 * (np.arange(groups.max() + 1) == 0)
    weighted = WeightedCorrelations(x**3 / 7, y / 4, groups).correlations(draws[:, None] * 1.0)[
        :, 0
    ]
    plain = correlate(*(np.repeat(side, draws[groups]) for side in (x**3 / 7, y / 4)))
    expected = np.array([plain.kendall, plain.spearman, plain.pearson], float)
    assert weighted == pytest.approx(expected, nan_ok=True, abs=1e-9)


@given(ROWS)
def test_pairwise_accuracy_is_that_of_a_loop_over_every_two(rows):
    hits = [
        (1 + np.sign((a[0] - b[0]) * (a[1] - b[1]))) / 2
        for a, b in combinations(rows, 2)
        if a[2] == b[2] and a[1] != b[1]
    ]
    expected = pytest.approx(np.mean(hits)) if hits else None
    assert pairwise_accuracy(*np.array(rows).T) == (expected, len(hits))


def test_copies_of_a_subjects_pairs_do_not_narrow_the_interval_and_a_seed_fixes_it():
    def interval(copies, seed):
        x, y = np.tile(np.random.default_rng(0).normal(size=(2, 40)), copies)
        bootstrap = Bootstrap(np.tile(np.arange(40) // 4, copies), seed)
        return bootstrap.interval(0, bootstrap.correlations(x, y)[0])

    assert interval(5, seed=0) == pytest.approx(interval(1, seed=0)) != interval(1, seed=1)


@pytest.mark.slow
def test_the_intervals_cover_the_truth_and_seldom_part_equal_judges():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/simulate_intervals.py")
    shares = script["simulate"](subjects=12, uneven=False, trials=200)
    # 200 trials leave a standard error of 1.5 points.
    assert 0.01 <= shares.pop("called different") <= 0.09
    assert all(0.90 <= share <= 0.99 for share in shares.values()), shares
