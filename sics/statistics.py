"""Agreement statistics, and the mapping between scales."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import scipy  # SciPy loads `stats` on first use, which saves most commands a second
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

MIN_PAIRS = 3
FEW_SUBJECTS = 10  # Statistics from fewer subjects get a warning

Values = NDArray[np.float64]
Scale = tuple[float, float]
Scores = TypeVar("Scores", float, Values)


class Correlations(BaseModel):
    """An undefined figure is None, and `note` says why."""

    n: int
    kendall: float | None = None
    spearman: float | None = None
    pearson: float | None = None
    note: str | None = None


def correlate(scores: ArrayLike, targets: ArrayLike) -> Correlations:
    """Kendall's τ-b, Spearman and Pearson."""
    x, y = np.asarray(scores, dtype=float), np.asarray(targets, dtype=float)
    if reason := why_undefined(x, y):
        return Correlations(n=len(x), note=reason)
    return Correlations(
        n=len(x),
        kendall=scipy.stats.kendalltau(x, y).statistic,
        spearman=scipy.stats.spearmanr(x, y).statistic,
        pearson=scipy.stats.pearsonr(x / np.abs(x).max(), y).statistic,
    )


def kendall(scores: Values, targets: Values) -> float | None:
    if why_undefined(scores, targets):
        return None
    return float(scipy.stats.kendalltau(scores, targets).statistic)


def preference_hits(leads: ArrayLike, shares: ArrayLike) -> Values:
    """1 where the image with the higher score was preferred, 0.5 for equal scores, NaN for a tie.

    `leads` is the first image's score minus the second's, and `shares` is its share of the votes.
    """
    chosen = np.sign(np.asarray(shares, float) - 0.5)
    return np.where(chosen == 0, np.nan, (1 + chosen * np.sign(np.asarray(leads, float))) / 2)


def preference_accuracy(leads: ArrayLike, shares: ArrayLike) -> float | None:
    hits = preference_hits(leads, shares)
    return None if np.isnan(hits).all() else float(np.nanmean(hits))


def rescale(scores: Scores, old: Scale, new: Scale) -> Scores:
    """Map scores linearly from one scale onto another."""
    return new[0] + (scores - old[0]) * (new[1] - new[0]) / (old[1] - old[0])


def nearest_whole(values: Scores) -> Scores:
    """The one rounding rule for scores. A half goes down, as in released training targets."""
    return -((0.5 - values) // 1) + 0.0


def with_ties(means: ArrayLike) -> Values:
    """Make means equal if they differ only by rounding error, because ties affect τ."""
    distinct, inverse = np.unique(np.asarray(means, dtype=float), return_inverse=True)
    starts_group = np.diff(distinct, prepend=-np.inf) > 1e-8
    return distinct[starts_group][np.cumsum(starts_group) - 1][inverse]


def why_undefined(scores: Values, targets: Values) -> str | None:
    if len(scores) < MIN_PAIRS:
        return f"fewer than {MIN_PAIRS} rated pairs have a score"
    if scores.min() == scores.max():
        return "the judge gave every pair the same score"
    if targets.min() == targets.max():
        return "every pair has the same rating"
    return None


def krippendorff_alpha(units: Iterable[Sequence[float]]) -> float | None:
    """Krippendorff's interval α, from each unit's ratings. None if no two ratings differ."""
    paired = [unit for unit in units if len(unit) > 1]
    values = np.array([value for unit in paired for value in unit], dtype=float)
    if not len(values) or values.min() == values.max():
        return None
    sizes = np.array(list(map(len, paired)))
    unit_of = np.repeat(np.arange(len(paired)), sizes)
    squares = (values - (np.bincount(unit_of, values) / sizes)[unit_of]) ** 2
    within = (squares * (sizes / (sizes - 1))[unit_of]).mean()
    return float(1 - within / values.var(ddof=1))


def weighted_kappa(first: Values, second: Values) -> float | None:
    """Cohen's κ with quadratic weights. None if both raters always give the same one level."""
    by_chance = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(1 - ((first - second) ** 2).mean() / by_chance) if by_chance else None
