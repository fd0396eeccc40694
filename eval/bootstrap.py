"""95% intervals that resample whole subjects, since one subject's pairs are not independent."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from sics.statistics import Values

Codes = NDArray[np.intp]

SUBJECTS_TO_TELL_APART = 3
RESAMPLES = 1000
_ROUNDING = 1e-9
_CELLS_PER_BATCH = 2**17  # stays in the processor's cache

Interval = tuple[float, float]


def codes(values: object) -> Codes:
    """Each value's index among the sorted distinct values."""
    return np.unique(np.asarray(values), return_inverse=True)[1]


def _tally(rows: Codes, columns: Codes) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)))


def _dot(first: Values, second: Values) -> Values:
    return np.asarray(np.einsum("ij,ij->j", first, second))


def _distinct(values: Values | Codes) -> Values:
    """The distinct values, scaled so that no square overflows."""
    return np.asarray(np.unique(values) / (np.abs(values).max() or 1), np.float64)


def _ranks(counts: Values) -> Values:
    """The mid-rank of each value, from how often each occurs."""
    return np.asarray(counts.cumsum(0) - counts / 2, np.float64)


class WeightedCorrelations:
    """The distinct `(x, y)`, sorted, and how often each occurs in each group.

    `draws` has one row per group and one column per weighting. A weight is a number of copies.
    """

    def __init__(self, x: Values | Codes, y: Values | Codes, groups: Codes) -> None:
        x_codes, y_codes = codes(x), codes(y)
        cells = x_codes * len(y) + y_codes
        _, first, self._cell_of = np.unique(cells, return_index=True, return_inverse=True)
        self.size = len(first)
        self._x, self._y = x_codes[first], y_codes[first]
        self._values = [_distinct(side) for side in (x, y)]
        self._cell_counts = _tally(self._cell_of, groups)
        self._margins = _tally(x_codes, groups), _tally(y_codes, groups)
        self._splits = [self._split(bit) for bit in range(int(y_codes.max()).bit_length())]

    def _split(self, bit: int) -> tuple[Codes, Codes, Codes, Codes]:
        """Two cells are out of order at the highest bit in which their `y` differ.

        For each cell with that bit clear, this finds the run of earlier cells that have it set.
        """
        higher = self._y >> (bit + 1)
        order = np.argsort(higher, kind="stable")
        high = (self._y[order] >> bit) & 1 == 1
        before = np.cumsum(high) - high
        start = before[np.searchsorted(higher[order], higher[order])]
        return order[high], order[~high], start[~high], before[~high]

    def discordant(self, weights: Values) -> Values:
        total = np.zeros(weights.shape[1])
        for low, earlier in self._out_of_order(weights):
            total += _dot(weights[low], earlier)
        return total

    def _out_of_order(self, weights: Values) -> Iterator[tuple[Codes, Values]]:
        """For each bit: some cells, and the weight of the cells before and above each."""
        for high, low, start, end in self._splits:
            sums = np.zeros((len(high) + 1, weights.shape[1]))
            np.cumsum(weights[high], axis=0, out=sums[1:])
            yield low, sums[end] - sums[start]

    def row_terms(self, draws: Values) -> Values:
        """What one copy of each row adds to the three sums of τ-b.

        They are the concordant minus the discordant weight, and the weight with another `x` and
        with another `y`.
        """
        weights, cells = self._cell_counts @ draws, self._cell_of
        discordant = np.zeros_like(weights)
        # The mirror image has the same cells in reverse, and finds those after and below each.
        for table, step in (self, 1), (self._mirror, -1):
            for low, earlier in table._out_of_order(weights[::step]):
                discordant[::step][low] += earlier
        total = weights.sum(0)
        same_x, same_y = (
            (margin @ draws)[side[cells]]
            for margin, side in zip(self._margins, (self._x, self._y), strict=True)
        )
        untied = total - same_x - same_y + weights[cells]
        return np.stack([untied - 2 * discordant[cells], total - same_x, total - same_y])

    @cached_property
    def _mirror(self) -> "WeightedCorrelations":
        return WeightedCorrelations(-self._x, -self._y, np.zeros_like(self._x))

    def correlations(self, draws: Values) -> Values:
        """Rows of τ-b, Spearman and Pearson. They are NaN where a side has one value only."""
        weights = self._cell_counts @ draws
        margins: list[Values] = [margin @ draws for margin in self._margins]
        total = margins[1].sum(0)
        apart_x, apart_y = ((total**2 - _dot(margin, margin)) / 2 for margin in margins)
        apart_both = apart_x + apart_y - (total**2 - _dot(weights, weights)) / 2

        def pearson(x: Values, y: Values) -> Values:
            x, y = x - _dot(margins[0], x) / total, y - _dot(margins[1], y) / total
            spread = _dot(margins[0], x * x) * _dot(margins[1], y * y)
            return np.asarray(_dot(weights, x[self._x] * y[self._y]) / np.sqrt(spread))

        with np.errstate(divide="ignore", invalid="ignore"):
            rows = [
                (apart_both - 2 * self.discordant(weights)) / np.sqrt(apart_x * apart_y),
                pearson(*map(_ranks, margins)),
                pearson(*(values[:, None] for values in self._values)),
            ]
        return np.where(apart_x * apart_y > 0, rows, np.nan)


def pairwise_accuracy(scores: Values, targets: Values, groups: Codes) -> tuple[float | None, int]:
    """How often the scores order two items of a group as their targets do, and the number of such
    comparisons. Items with equal targets are skipped, and tied scores count as half."""
    if not len(scores):
        return None, 0
    # With these offsets, items of different groups are never tied or out of order.
    x, y = (codes(groups * len(side) + codes(side)) for side in (scores, targets))
    both = codes(x * len(y) + y)
    together, same_x, same_y, same = (
        int((np.bincount(side) ** 2).sum()) for side in (groups, x, y, both)
    )
    weights = np.bincount(both)[:, None].astype(float)
    (wrong,) = WeightedCorrelations(x, y, np.zeros_like(x)).discordant(weights)
    count = (together - same_y) // 2
    return (float(1 - (wrong + (same_x - same) / 4) / count) if count else None), count


class Bootstrap:
    """The same subjects and seed give the same resamples, so two judges' figures are paired."""

    def __init__(self, subjects: Codes, seed: int = 0) -> None:
        self._subject_of = codes(subjects)
        self._sizes = np.bincount(self._subject_of)
        self.subjects = len(self._sizes)
        self._seed = seed

    def correlations(self, scores: Values, targets: Values) -> Values:
        """Rows of τ-b, Spearman and Pearson, with one column per resample."""
        crossed = WeightedCorrelations(scores, targets, self._subject_of)
        return np.concatenate(list(map(crossed.correlations, self._draws(crossed.size))), axis=1)

    def kendalls_without(self, scores: Values, targets: Values, gaps: Sequence[Codes]) -> Values:
        """τ-b in each resample, with one row for each set of left-out items in `gaps`.

        Items whose score is NaN are always left out, and are in no gap. The terms of a gap's items
        are subtracted from those of all items, so a small gap costs little.
        """

        def terms_of(items: Codes) -> Callable[[Values], Values]:
            table = WeightedCorrelations(scores[items], targets[items], np.arange(len(items)))
            return lambda draws: (w := draws[self._subject_of[items]]) * table.row_terms(w)

        items = np.flatnonzero(~np.isnan(scores))
        members = sparse.csr_array([np.isin(items, group) for group in [items, *gaps]], dtype=float)
        batches = list(self._draws(len(items)))
        terms = ([members @ term for term in batch] for batch in map(terms_of(items), batches))
        sums, draws = np.concatenate(list(terms), axis=-1), np.concatenate(batches, axis=1)
        remaining = sums[:, :1] - 2 * sums[:, 1:]
        for place, gap in enumerate(gaps):
            if len(gap):  # two items of one gap were subtracted twice
                remaining[:, place] += terms_of(gap)(draws).sum(1)
        concordance, apart_x, apart_y = remaining
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(apart_x * apart_y > 0, concordance / np.sqrt(apart_x * apart_y), np.nan)

    def sums(self, rows: Iterable[Values]) -> Values:
        """For each row of per-item values: its sum, then its sum in each resample."""
        table = np.array([np.bincount(self._subject_of, row, self.subjects) for row in rows])
        return np.column_stack([table.sum(1), *(table @ draws for draws in self._draws(0))])

    def _draws(self, cells: int) -> Iterator[Values]:
        """How often each subject is drawn, with one column per resample, in batches."""
        count, random = self.subjects, np.random.default_rng(self._seed)
        step = max(16, _CELLS_PER_BATCH // max(cells, count))
        for start in range(0, RESAMPLES, step):
            width = min(step, RESAMPLES - start)
            picks = (random.random((width, count)) * count).astype(int)
            indices = picks * width + np.arange(width)[:, None]
            draws = np.bincount(indices.ravel(), minlength=count * width).reshape(count, width)
            yield draws.astype(float)

    def interval(
        self, estimate: float, resampled: Values, limit: float = 1, among: int = 1
    ) -> Interval | None:
        """The estimate, plus or minus Student's t times its standard deviation over the resamples.

        Percentiles of the resamples would be too narrow with few subjects, or a few large ones.
        If it is one `among` several comparisons, Bonferroni's correction makes all of them hold
        together with a probability of 95%.

        If all subjects have the same figure, their spread says nothing. Then there is an interval
        only if they are so many that a sign test would tell the figure from 0.
        """
        resampled = resampled[~np.isnan(resampled)]
        if self.subjects < 2 or len(resampled) < 2:
            return None
        if np.ptp(resampled) < _ROUNDING and 0.5**self.subjects > 0.025 / among:
            return None
        effective = max(2, self._sizes.sum() ** 2 / (self._sizes**2).sum())
        error = resampled.std(ddof=1) * math.sqrt(effective / (effective - 1))
        margin = float(special.stdtrit(effective - 1, 1 - 0.025 / among) * error)
        return max(-limit, estimate - margin), min(limit, estimate + margin)
