"""95% intervals that resample whole subjects, since one subject's pairs are not independent."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import stats

from sics.statistics import Values
from sics.weighted import Codes, Crossed, codes

SUBJECTS_TO_TELL_APART = 3
RESAMPLES = 1000
_CELLS_AT_ONCE = 2**17  # stays in the processor's cache

Interval = tuple[float, float]


class Bootstrap:
    """The same subjects and seed give the same resamples, so two judges' figures are paired."""

    def __init__(self, subjects: Codes, seed: int = 0) -> None:
        self._subject_of = codes(subjects)
        self._sizes = np.bincount(self._subject_of)
        self.subjects = len(self._sizes)
        self._seed = seed

    def correlations(self, scores: Values, targets: Values) -> Values:
        """Rows of τ-b, Spearman and Pearson, with a column a resample."""
        crossed = Crossed(scores, targets, self._subject_of)
        return np.concatenate(list(map(crossed.correlations, self._draws(crossed.size))), axis=1)

    def sums(self, rows: Iterable[Values]) -> Values:
        """For each row of a value an item: its sum as it is, then its sum in each resample."""
        table = np.array([np.bincount(self._subject_of, row, self.subjects) for row in rows])
        return np.column_stack([table.sum(1), *(table @ draws for draws in self._draws(0))])

    def _draws(self, cells: int) -> Iterator[Values]:
        """How often each subject is drawn, with a column a resample, a few at a time."""
        count, random = self.subjects, np.random.default_rng(self._seed)
        step = max(16, _CELLS_AT_ONCE // max(cells, count))
        for start in range(0, RESAMPLES, step):
            width = min(step, RESAMPLES - start)
            picks = (random.random((width, count)) * count).astype(int)
            places = picks * width + np.arange(width)[:, None]
            draws = np.bincount(places.ravel(), minlength=count * width).reshape(count, width)
            yield draws.astype(float)

    def interval(self, estimate: float, resampled: Values, limit: float = 1) -> Interval | None:
        """The estimate, give or take Student's t times its spread over the resamples.

        Percentiles of the resamples would be too narrow with few subjects, or a few large ones.
        """
        resampled = resampled[~np.isnan(resampled)]
        if self.subjects < 2 or len(resampled) < 2:
            return None
        effective = max(2, self._sizes.sum() ** 2 / (self._sizes**2).sum())
        error = resampled.std(ddof=1) * math.sqrt(effective / (effective - 1))
        reach = float(stats.t.ppf(0.975, effective - 1) * error)
        return max(-limit, estimate - reach), min(limit, estimate + reach)
