"""Computes each image's metrics from its verdicts, and their means: overall and by subject."""

import math
import warnings
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sics.records import Verdict
from sics.references import Reference
from sics.statistics import Values
from sics.subjects import SubjectSpellings

from ..bootstrap import Bootstrap, Codes, Interval, codes
from .cases import count_subjects
from .outputs import Output
from .suites.base import Case, DerivedMetric, MeasuredMetric, Suite, VerdictMetric

_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")  # a tie counts as half


@dataclass(frozen=True)
class PerImageMetrics:
    """Arrays with one element per image of a model. A missing value is NaN."""

    case: Codes
    contest: Codes
    """What models are compared on: the case, or one number for all the wordings of a case."""
    subject: Codes
    """What is resampled: the subject, or the image if the suite has too few subjects."""
    stratum: Codes
    whole: NDArray[np.bool_]
    """Whether all of an image's tasks have a score."""
    weight: Values
    values: dict[str, Values]

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Whether an image has any value."""
        return np.asarray(~np.isnan(list(self.values.values())).all(0))

    @property
    def scored_subjects(self) -> int:
        return len(np.unique(self.subject[self.scored]))

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        arrays = {name: value[chosen] for name, value in vars(self).items() if name != "values"}
        return replace(self, **arrays, values={n: v[chosen] for n, v in self.values.items()})

    def of_cases(self, places: Collection[int]) -> Self:
        return self.where(np.isin(self.case, list(places)))

    def win_rate(self, other: Self, metric: str) -> tuple[float | None, int]:
        """How often its image of a case beats the other model's, and the number of such cases."""
        own, others = (model._values_by_case(metric) for model in (self, other))
        rates = []
        for case in own.keys() & others.keys():
            rivals = np.sort(others[case])
            beaten = sum(rivals.searchsorted(own[case], side) for side in _SIDES) / 2
            rates.append(np.mean(beaten) / len(rivals))
        return (fmean(rates) if rates else None), len(rates)

    def _values_by_case(self, metric: str) -> dict[int, list[float]]:
        groups = defaultdict(list)
        for case, value in zip(self.contest.tolist(), self.values[metric].tolist(), strict=True):
            if not math.isnan(value):
                groups[case].append(value)
        return groups

    def on_common(self, contests: Codes) -> Self:
        """The fully scored images of these contests, weighted so that each counts equally."""
        complete = self.where(self.whole & np.isin(self.contest, contests))
        return replace(complete, weight=1 / np.bincount(complete.contest)[complete.contest])


def per_image_metrics(
    suite: Suite, cases: Sequence[Case], outputs: Sequence[Output], asks: Collection[str]
) -> PerImageMetrics:
    metrics = {n: m for n, m in suite.metrics.items() if isinstance(m, VerdictMetric)}
    read = {name: metric for name, metric in metrics.items() if metric.ask in asks}
    values = {name: np.full(len(outputs), np.nan) for name in read}
    complete = np.zeros(len(outputs), bool)
    for index, output in enumerate(outputs):
        scored = [(ask, v) for ask, _, v in output.verdicts() if v.score is not None]
        complete[index] = cases[output.case].asks.keys() & asks <= {ask for ask, _ in scored}
        for name, metric in read.items():
            readings = [metric.read(verdict) for ask, verdict in scored if ask == metric.ask]
            if numbers := [reading for reading in readings if reading is not None]:
                is_failure = output.is_copy and not cases[output.case].edits_reference
                penalty = metric.for_copies if is_failure else None
                values[name][index] = fmean(numbers) if penalty is None else penalty
    for name, kind in suite.metrics.items():
        if isinstance(kind, MeasuredMetric):
            values[name] = np.array([output.measures.get(name, np.nan) for output in outputs])
    for name, parts, derived in _ready_derived_metrics(suite, values, per_image=True):
        values[name] = derived.formula(*parts)
    case = np.array([output.case for output in outputs])
    subject = codes([c.subject for c in cases])[case]
    if count_subjects(cases) < suite.min_subjects:  # images of one case and sample go together
        subject = (case << 32) + [zlib.crc32(output.sample.encode()) for output in outputs]
    stratum = codes([c.group(suite.mean_of or "") or "" for c in cases])[case]
    contest = codes([c.wording_of or index for index, c in enumerate(cases)])[case]
    return PerImageMetrics(case, contest, subject, stratum, complete, np.ones(len(case)), values)


def _ready_derived_metrics(
    suite: Suite, values: dict[str, Values], per_image: bool
) -> Iterator[tuple[str, list[Values], DerivedMetric]]:
    for name, metric in suite.metrics.items():
        ready = isinstance(metric, DerivedMetric) and values.keys() >= set(metric.parts)
        if isinstance(metric, DerivedMetric) and ready and metric.per_image == per_image:
            yield name, [values[part] for part in metric.parts], metric


class Resampled:
    """Several models' means under the same resamples of their subjects.

    `means` has a dict per model. For each metric, it has the mean, then each resample's mean.
    """

    def __init__(self, suite: Suite, sheets: Sequence[PerImageMetrics]) -> None:
        sheets = [model.where(model.scored) for model in sheets]
        self.means: list[dict[str, Values]] = [{} for _ in sheets]
        if len(subjects := np.concatenate([model.subject for model in sheets])):
            self._bootstrap = Bootstrap(subjects)
            ends = np.cumsum([len(model.case) for model in sheets])
            for model, end, means in zip(sheets, ends, self.means, strict=True):
                padding = end - len(model.case), len(subjects) - end
                means |= self._means(model, padding) if len(model.case) else {}
                for name, parts, derived in _ready_derived_metrics(suite, means, per_image=False):
                    means[name] = derived.formula(*parts)

    def _means(self, model: PerImageMetrics, padding: tuple[int, int]) -> dict[str, Values]:
        """The mean of each stratum's mean."""
        strata = np.unique(model.stratum)
        weighted = (
            np.where(np.isnan(values), 0, part * model.weight * (model.stratum == stratum))
            for values in model.values.values()
            for part in (values, 1)
            for stratum in strata
        )
        rows = (np.pad(row, padding) for row in weighted)
        sums = self._bootstrap.sums(rows).reshape(len(model.values), 2, len(strata), -1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty mean
            means = np.nanmean(sums[:, 0] / sums[:, 1], axis=1)
        return {n: row for n, row in zip(model.values, means, strict=True) if not np.isnan(row[0])}

    def interval(self, figures: Values, top: float = np.inf, among: int = 1) -> Interval | None:
        return self._bootstrap.interval(float(figures[0]), figures[1:], top, among)


class SubjectScore(BaseModel):
    sp: float
    n: int
    """The number of images in which it has a score."""


def subject_scores(
    suite: Suite, cases: Sequence[Case], outputs: Sequence[Output]
) -> dict[str, SubjectScore]:
    """It is empty unless some case names its subjects. The judges of an image are averaged."""
    metric = suite.metrics.get("sp")
    references = (r for case in cases for task in case.asks.values() for r in task.references)
    has_names = any(isinstance(r, Reference) and r.name for r in references)
    if not (has_names and isinstance(metric, VerdictMetric)):
        return {}
    spelling, by_subject = SubjectSpellings(), defaultdict(list)
    for output in outputs:
        by_judges = defaultdict(list)
        for verdict in (verdict for ask, _, verdict in output.verdicts() if ask == metric.ask):
            scores = verdict.subjects or {cases[output.case].subject: verdict.score}
            for name, score in scores.items():
                if (value := metric.read(Verdict(score=score))) is not None:
                    by_judges[spelling(name)].append(value)
        for name, values in by_judges.items():
            by_subject[name].append(fmean(values))
    return {name: SubjectScore(sp=fmean(v), n=len(v)) for name, v in sorted(by_subject.items())}
