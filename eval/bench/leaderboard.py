"""`leaderboard.json`: each model's standing, overall, on common cases and in each group."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, pairwise, product
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sics.judge_folder import Versioned
from sics.output_folders import step_of
from sics.records import IF_GIVEN, IF_SET, ExtensibleRecord

from ..bootstrap import SUBJECTS_TO_TELL_APART, Codes, Interval
from .aggregation import PerImageMetrics, Resampled, SubjectScore, subject_scores
from .cases import Groups, count_subjects
from .outputs import ModelOutputs
from .suites import dsh
from .suites.base import ORIGINAL, Case, Suite

OTHER_WEIGHTS = (0.5, 1.0, 1.5, 3.0)
_ROUNDING = 1e-9
MAX_CHECKPOINTS_COMPARED = 12
"""With more, each is compared only with the best model and with its neighbours."""


class Standing(ExtensibleRecord):
    """The extra fields are the suite's metrics. A metric that was not computed is null."""

    n: int
    """The number of images that have every score."""
    intervals: dict[str, Interval | None]
    rank: int | None = None
    """1 plus the number of models that are clearly ahead.

    Among many checkpoints, it is the place in the order once any model is clearly ahead.
    """
    tied_with: list[str] = []

    def value(self, metric: str | None) -> float | None:
        return self.others.get(metric or "")


class ModelResult(Standing):
    expected: int
    samples: int
    missing: int
    broken: int
    unscored: int
    copies: int
    strays: int
    """The number of unmatched files: they belong to no case, or repeat another file."""
    counts: dict[str, int]
    """The number of images used for each metric."""
    series: Annotated[str | None, IF_GIVEN] = None
    step: Annotated[int | None, IF_GIVEN] = None
    """If the model's name has a training step: the rest of the name, and that step."""
    by_subject: Annotated[dict[str, SubjectScore], IF_SET] = {}
    """If any case names its subjects: the result of each subject."""


class HeadToHead(BaseModel):
    """Two models on the ranking metric, on the cases that all have. The first ranks higher."""

    first: str
    second: str
    difference: float
    difference_ci: Interval | None
    is_clear: bool
    win_rate: float | None
    """How often the first model's image of a case scores higher. A tie counts as half."""
    win_metric: str | None
    """The ranking metric, or its first part if single images do not have it."""
    cases: int
    """The number of those cases."""


class CaseGroup(BaseModel):
    cases: int
    subjects: int
    models: dict[str, Standing]


class CommonCases(CaseGroup):
    of_any_model: int = 0
    """The number of cases in which some model has a scored, held-out image."""
    of_each_model: dict[str, int] = {}


class Weighting(BaseModel):
    weights: tuple[float, float, float]
    s_h: dict[str, float]

    @property
    def order(self) -> list[str]:
        return sorted(self.s_h, key=lambda name: -self.s_h[name])


class TrainingOverlap(BaseModel):
    """What a judge was trained on, of all that it scored."""

    subjects: list[str]
    """The subjects whose name, reference or generated image was in the training data."""
    references: int
    images: dict[str, int]
    """The number of generated images, by model."""


class PairsFile(BaseModel):
    count: int
    digest: str
    """It tells a later run whether the file was edited."""


class Leaderboard(Versioned):
    suite: str
    cases: int
    subjects: int
    recommendation: Annotated[str | None, IF_GIVEN] = None
    """From `sics compare`: which model to use, why, and whether its lead is sure."""
    ranked_by: str | None
    models: dict[str, ModelResult]
    """The best first."""
    common: CommonCases | None
    """If the models' coverage differs: the cases that all models have, weighted equally."""
    breakdowns: dict[str, dict[str, CaseGroup]]
    pareto: list[str] | None
    """The models that no other beats on both SP and PF."""
    weightings: list[Weighting]
    judges: dict[str, str] = {}
    rubrics: list[str] = []
    notes: list[str] = []
    comparisons: list[HeadToHead] = []
    resampled: Literal["subjects", "images"] = "subjects"
    overlap: dict[str, TrainingOverlap] = {}
    """By judge."""
    pairs: PairsFile | None = None

    @property
    def compares_all(self) -> bool:
        ranked = sum(model.rank is not None for model in self.models.values())
        return len(self.comparisons) == math.comb(ranked, 2)

    @property
    def comparable(self) -> Mapping[str, Standing]:
        """The results that the ranks come from."""
        return self.common.models if self.common else self.models


def measure(
    suite: Suite,
    cases: Sequence[Case],
    groups: Groups,
    entries: Sequence[ModelOutputs],
    sheets: Mapping[str, PerImageMetrics],
    seen: Mapping[str, NDArray[np.bool_]],
) -> Leaderboard:
    """`seen` is true for the images that a judge was trained on. They help no model."""

    def group(indices: Sequence[int], by_model: Mapping[str, PerImageMetrics]) -> CaseGroup:
        models = {name: _standing(suite, by_model[name].of_cases(indices)) for name in by_model}
        subjects = count_subjects([cases[index] for index in indices])
        return CaseGroup(cases=len(indices), subjects=subjects, models=models)

    results = {e.name: _result(suite, cases, e, sheets[e.name]) for e in entries}
    known = [m for m in suite.ranked_by if any(r.value(m) is not None for r in results.values())]
    metric = next(iter(known), None)
    fair = {name: replace(s, whole=s.whole & ~seen[name]) for name, s in sheets.items()}
    order, comparisons = _rank(suite, metric, results, fair)
    common = None
    if (contests := _common_contests(list(fair.values()))) is not None:
        shared = {name: fair[name].on_common(contests) for name in order}
        results_on_common = group(sorted({int(i) for m in shared.values() for i in m.case}), shared)
        own = {name: set(fair[name].contest[fair[name].whole]) for name in order}
        common = CommonCases(
            cases=len(contests),
            subjects=results_on_common.subjects,
            models=results_on_common.models,
            of_any_model=len(set().union(*own.values())),
            of_each_model={name: len(own[name]) for name in order},
        )
        for name, standing in common.models.items():
            standing.rank, standing.tied_with = results[name].rank, results[name].tied_with
    comparable = common.models if common else {name: results[name] for name in order}
    sp = "sp" + ORIGINAL if "sp" + ORIGINAL in suite.metrics else "sp"
    results, sheets = {n: results[n] for n in order}, {n: sheets[n] for n in order}
    breakdowns = {
        field: {value: group(indices, sheets) for value, indices in values.items()}
        for field, values in groups.items()
    }
    for value, indices in groups.get(within := suite.ranked_within or "", {}).items():
        members = {name: fair[name].of_cases(indices) for name in order}
        _rank(suite, metric, breakdowns[within][value].models, members)
    return Leaderboard(
        suite=suite.name,
        cases=len(cases),
        subjects=count_subjects(cases),
        ranked_by=metric,
        models=results,
        common=common,
        breakdowns=breakdowns,
        pareto=_pareto(comparable, sp),
        weightings=_weightings(comparable, sp),
        comparisons=comparisons,
        resampled="images" if count_subjects(cases) < suite.min_subjects else "subjects",
    )


def _standing(suite: Suite, per_image: PerImageMetrics) -> Standing:
    resampled = Resampled(suite, [per_image])
    (means,) = resampled.means
    intervals = {}
    for name, figures in means.items():
        bounds = resampled.interval(figures, suite.metrics[name].top)
        # A cosine may be below 0, and no other metric can.
        intervals[name] = bounds and (max(bounds[0], min(0, np.nanmin(figures))), bounds[1])
    values = {name: float(means[name][0]) if name in means else None for name in suite.metrics}
    return Standing.model_validate({"n": per_image.whole.sum(), "intervals": intervals, **values})


def _result(
    suite: Suite, cases: Sequence[Case], entry: ModelOutputs, images: PerImageMetrics
) -> ModelResult:
    standing, counts = _standing(suite, images), entry.counts(len(cases))
    series, step = step_of(entry.name) or (None, None)
    return ModelResult(
        series=series,
        step=step,
        by_subject=subject_scores(suite, cases, entry.outputs),
        **standing.model_dump(),
        **counts,
        unscored=len(entry.outputs) - counts["broken"] - standing.n,
        counts={name: int((~np.isnan(values)).sum()) for name, values in images.values.items()},
    )


def _rank(
    suite: Suite,
    metric: str | None,
    models: Mapping[str, Standing],
    per_image: Mapping[str, PerImageMetrics],
) -> tuple[list[str], list[HeadToHead]]:
    """Set each model's rank, on the cases that all have, so that skipping hard cases gains nothing.

    Return the names with the best first, and every comparison.
    """
    own = {name: value for name in models if (value := models[name].value(metric)) is not None}
    scored = {name: per_image[name] for name in own}
    scored = {name: model for name, model in scored.items() if model.whole.any()} or scored
    values: dict[str, float | None] = {name: own[name] for name in scored}
    if (common := _common_contests(list(scored.values()))) is not None:
        scored = {name: model.on_common(common) for name, model in scored.items()}
        values = {name: _standing(suite, model).value(metric) for name, model in scored.items()}
    ranked = {name: value for name, value in values.items() if value is not None}
    order = sorted(ranked, key=lambda name: -ranked[name])
    steps = sorted((step, name) for name in order if (step := step_of(name)))
    rivals, comparisons = list(combinations(order, 2)), []
    if are_many := len(steps) > MAX_CHECKPOINTS_COMPARED:
        near = {frozenset((a[1], b[1])) for a, b in pairwise(steps) if a[0][0] == b[0][0]}
        rivals = [both for both in rivals if both[0] == order[0] or frozenset(both) in near]
    ranks = dict.fromkeys(order, 1)
    for ahead, behind in rivals:
        both = [scored[ahead], scored[behind]]
        comparisons.append(lead := _compare(suite, str(metric), ahead, behind, both, len(rivals)))
        if lead.is_clear and lead.difference > 0:
            ranks[behind] = order.index(behind) + 1 if are_many else ranks[behind] + 1
        else:
            models[ahead].tied_with.append(behind)
            models[behind].tied_with.append(ahead)
    for name, rank in ranks.items():
        models[name].rank = rank
    unranked = [name for name in models if name not in ranked]
    return [*order, *sorted(unranked, key=lambda name: -own.get(name, -np.inf))], comparisons


def _compare(
    suite: Suite, metric: str, first: str, second: str, both: Sequence[PerImageMetrics], among: int
) -> HeadToHead:
    paired = Resampled(suite, both)
    figures = paired.means[0][metric] - paired.means[1][metric]
    bounds = paired.interval(figures, suite.metrics[metric].top, among)
    enough = min(model.scored_subjects for model in both) >= SUBJECTS_TO_TELL_APART
    part = next((name for name in [metric, *suite.ranked_by] if name in both[0].values), None)
    rate, cases = both[0].win_rate(both[1], part) if part else (None, 0)
    return HeadToHead(
        first=first,
        second=second,
        difference=figures[0],
        difference_ci=bounds,
        is_clear=bool(enough and bounds and (bounds[0] > _ROUNDING or bounds[1] < -_ROUNDING)),
        win_rate=rate,
        win_metric=part,
        cases=cases,
    )


def _common_contests(per_image: Sequence[PerImageMetrics]) -> Codes | None:
    """The cases that all models have, or None if all models cover the cases in the same way."""
    size = 1 + max((model.contest.max(initial=0) for model in per_image), default=0)
    counts = [np.bincount(s.contest[s.whole], minlength=size) for s in per_image if s.whole.any()]
    if all(np.array_equal(row * counts[0].sum(), counts[0] * row.sum()) for row in counts):
        return None
    return np.flatnonzero(np.all(counts, axis=0))


def _metric_values(models: Mapping[str, Standing], *metrics: str) -> dict[str, np.ndarray]:
    rows = {name: np.array(list(map(models[name].value, metrics)), float) for name in models}
    return {name: row for name, row in rows.items() if not np.isnan(row).any()}


def _pareto(models: Mapping[str, Standing], sp: str) -> list[str] | None:
    points = _metric_values(models, sp, "pf")
    return [
        name
        for name, point in points.items()
        if not any((other >= point).all() and (other > point).any() for other in points.values())
    ] or None


def _weightings(models: Mapping[str, Standing], sp: str) -> list[Weighting]:
    if len(parts := _metric_values(models, sp, "pf", "iq")) < 2:
        return []
    return [
        Weighting(
            weights=weights,
            s_h={name: float(dsh.s_h(a, b, c, weights)) for name, (a, b, c) in parts.items()},
        )
        for weights in product(OTHER_WEIGHTS, OTHER_WEIGHTS, OTHER_WEIGHTS)
    ]
