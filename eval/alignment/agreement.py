"""How well judges agree with the raters and raters with each other, and judges' calibration."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from statistics import fmean
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from sics.lite.config import SHIPPED
from sics.records import IF_SET
from sics.statistics import (
    Correlations,
    Values,
    correlate,
    kendall,
    krippendorff_alpha,
    nearest_whole,
    weighted_kappa,
    why_undefined,
    with_ties,
)

from ..bootstrap import SUBJECTS_TO_TELL_APART, Bootstrap, Codes, Interval, pairwise_accuracy
from .inputs import JudgeScores, RatedPairs
from .trust import Trust

MAX_LEVELS = 11
_FEW = 0.2
_CORRELATIONS = ("kendall", "spearman", "pearson")
_BINS = 10
_SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
_RANDOM_CHOICES = 5


class Estimates(Correlations):
    kendall_ci: Interval | None = None
    spearman_ci: Interval | None = None
    pearson_ci: Interval | None = None


class Closeness(BaseModel):
    """The metrics that need the judge and the raters to share a scale."""

    mae: float
    exact: float
    within_one: float
    kappa: float | None
    alpha: float | None


class PreferenceAccuracy(BaseModel):
    preference_accuracy: float | None = None
    """How often the preferred image has the higher score. Equal scores count as half."""
    preference_accuracy_ci: Interval | None = None
    preference_n: int = 0


class Agreement(PreferenceAccuracy, Estimates):
    coverage: float
    unmatched: int
    unmatched_ids: list[str]
    integer: Correlations | None
    continuous: bool
    pairwise_accuracy: float | None
    pairwise_n: int
    closeness: Closeness | None
    versions: list[str] = []
    """The versioned names of the built-in judges that gave the scores."""
    trust: Trust = "cannot be told"
    trust_note: str | None = None
    """The reason, unless the interval is clearly on one side of the threshold."""
    dimensions: Annotated[dict[str, "Agreement"], IF_SET] = {}


def outcome_of(lead: Interval) -> Literal["ahead", "behind", "inside the noise"]:
    low, high = lead
    return "ahead" if low > 0 else "behind" if high < 0 else "inside the noise"


def rank(
    scored: Mapping[str, NDArray[np.bool_]],
    figure: Callable[[str, NDArray[np.bool_]], float | None],
) -> list[str]:
    """The judges by their figure on the rows that all scored, so that skipping hard rows gains
    nothing. A judge that scored less than half as many rows as another comes last."""
    own = {name: value for name in scored if (value := figure(name, scored[name])) is not None}
    most = max((scored[name].sum() for name in own), default=0)
    main = [name for name in own if 2 * scored[name].sum() >= most]
    common = np.asarray(np.all([scored[name] for name in main], axis=0))
    shared = {name: figure(name, common) for name in main}
    return sorted(own, key=lambda name: (name not in main, -(shared.get(name) or 0), -own[name]))


class Comparison(BaseModel):
    first: str
    second: str
    n: int
    groups: int = 0
    """The number of subjects, or of one subject's prompts or outputs, that were resampled."""
    difference: float | None = None
    """The first judge's τ minus the second's, on the pairs that both scored."""
    difference_ci: Interval | None = None
    outcome: Literal["ahead", "behind", "inside the noise", "cannot be told"] = "cannot be told"
    note: str | None = None


class Estimator:
    """Caches each judge's resamples of a set of pairs, to reuse them in comparisons."""

    def __init__(self, rated: RatedPairs, seed: int) -> None:
        self.rated = rated
        self._seed = seed
        self._resampled: dict[tuple[JudgeScores, bytes], Values] = {}
        self._beside = cache(self._resample_beside)

    def _resample(self, judged: JudgeScores, rows: Codes) -> tuple[Bootstrap, Values]:
        bootstrap = Bootstrap(self.rated.groups[rows], self._seed)
        if (key := (judged, rows.tobytes())) not in self._resampled:
            scores, means = judged.scores[rows], self.rated.means[rows]
            self._resampled[key] = bootstrap.correlations(scores, means)
        return bootstrap, self._resampled[key]

    def estimate(self, judged: JudgeScores, among: NDArray[np.bool_] | bool = True) -> Estimates:
        rows = np.flatnonzero(judged.scored & among)
        fields = vars(correlate(judged.scores[rows], self.rated.means[rows]))
        if not fields["note"]:
            bootstrap, resampled = self._resample(judged, rows)
            for name, values in zip(_CORRELATIONS, resampled, strict=True):
                fields[f"{name}_ci"] = bootstrap.interval(fields[name], values)
            if bootstrap.subjects < 2:
                fields["note"] = f"an interval needs two {self.rated.unit}s or more"
        return Estimates(**fields)

    def agreement(self, judged: JudgeScores) -> Agreement:
        rated, scored = self.rated, judged.scored
        means = rated.means[scored]
        accuracy, count = pairwise_accuracy(judged.scores[scored], means, rated.references[scored])
        return Agreement(
            **vars(self.estimate(judged)),
            coverage=judged.coverage,
            unmatched=len(judged.unmatched),
            unmatched_ids=judged.unmatched,
            integer=None if judged.whole is None else correlate(judged.whole[scored], means),
            continuous=len(np.unique(judged.scores[scored])) > MAX_LEVELS,
            pairwise_accuracy=accuracy,
            pairwise_n=count,
            closeness=_closeness(rated, judged),
            versions=sorted({row.judge or "" for row in judged.rows} & {*SHIPPED.values()}),
        )

    def compare(
        self, judges: dict[str, JudgeScores], first: str, second: str, among: int = 1
    ) -> Comparison:
        both = judges[first], judges[second]
        rows = np.flatnonzero(both[0].scored & both[1].scored)
        result, means = Comparison(first=first, second=second, n=len(rows)), self.rated.means[rows]
        taus = [kendall(judged.scores[rows], means) for judged in both]
        if taus[0] is None or taus[1] is None:
            reasons = (why_undefined(judged.scores[rows], means) for judged in both)
            result.note = f"of the pairs that both scored, {next(filter(None, reasons))}"
            return result
        bootstrap = Bootstrap(self.rated.groups[rows], self._seed)
        if self._share_most_pairs(*both):
            everyone = tuple(judges.values())
            firsts, seconds = (self._beside(a, everyone)[b] for a, b in (both, both[::-1]))
        else:
            firsts, seconds = (self._resample(judged, rows)[1][0] for judged in both)
        unit, result.groups = self.rated.unit, bootstrap.subjects
        result.difference = taus[0] - taus[1]
        result.difference_ci = bootstrap.interval(result.difference, firsts - seconds, 2, among)
        if bootstrap.subjects < SUBJECTS_TO_TELL_APART:
            result.note = f"it takes {SUBJECTS_TO_TELL_APART} {unit}s to tell two judges apart"
        elif not result.difference_ci:
            result.note = (
                f"the difference is the same for each of only {bootstrap.subjects} {unit}s"
            )
        else:
            result.outcome = outcome_of(result.difference_ci)
        return result

    def _share_most_pairs(self, first: JudgeScores, second: JudgeScores) -> bool:
        """Whether they differ in a few of the pairs that they scored, and lack few subjects."""
        shared, subjects = first.scored & second.scored, self.rated.groups
        differing = (first.scored != second.scored).sum()
        lost_subjects = subjects.max() + 1 - len(np.unique(subjects[shared]))
        return bool(0 < differing <= _FEW * shared.sum() and lost_subjects <= _FEW * subjects.max())

    def _resample_beside(
        self, judged: JudgeScores, judges: Iterable[JudgeScores]
    ) -> dict[JudgeScores, Values]:
        """Its resampled τ on the pairs that it shares with each other judge, from one pass."""
        others = [other for other in judges if self._share_most_pairs(judged, other)]
        gaps = [np.flatnonzero(judged.scored & ~other.scored) for other in others]
        bootstrap = Bootstrap(self.rated.groups, self._seed)
        taus = bootstrap.kendalls_without(judged.scores, self.rated.means, gaps)
        return dict(zip(others, taus, strict=True))


def scored_ratings(rated: RatedPairs, judged: JudgeScores) -> tuple[Codes, Values]:
    """The pair index and the value of every rating whose pair has a score."""
    has_score = judged.scored[rated.owners]
    return rated.owners[has_score], rated.values[has_score]


def _closeness(rated: RatedPairs, judged: JudgeScores) -> Closeness | None:
    if judged.on_scale is None or judged.levels is None:
        return None
    scores, means = judged.on_scale[judged.scored], rated.means[judged.scored]
    owners, values = scored_ratings(rated, judged)
    if rated.given_on == rated.scale:
        judge_levels, rater_levels = judged.levels[owners], nearest_whole(values)
    else:
        judge_levels, rater_levels = rated.as_given(judged.on_scale[owners]), rated.as_given(values)
    return Closeness(
        mae=np.abs(scores - means).mean(),
        exact=(judge_levels == rater_levels).mean(),
        within_one=(np.abs(judge_levels - rater_levels) <= 1).mean(),
        kappa=weighted_kappa(judge_levels, rater_levels),
        alpha=krippendorff_alpha(np.column_stack([scores, means]).tolist()),
    )


class Rater(Correlations):
    judges: dict[str, Correlations]


class Ceiling(BaseModel):
    alpha: float | None
    raters: dict[str, Rater]
    note: str | None = None


def find_ceiling(rated: RatedPairs, judges: Mapping[str, JudgeScores]) -> Ceiling:
    shared: dict[str, list[tuple[int, float, float]]] = {}
    for index, pair in enumerate(rated.pairs):
        for rating in pair.ratings:
            if others := [other.score for other in pair.ratings if other.rater != rating.rater]:
                row = index, rating.score, fmean(others)
                shared.setdefault(rating.rater, []).append(row)
    if not shared:
        return Ceiling(alpha=None, raters={}, note="no pair's mean is of two raters")
    raters = {}
    for name, rows in sorted(shared.items()):
        indices, scores, rest = map(np.array, zip(*rows, strict=True))
        rest, by_judge = with_ties(rest), {}
        for judge, judged in judges.items():
            scored = judged.scored[indices]
            by_judge[judge] = correlate(judged.scores[indices[scored]], rest[scored])
        result = correlate(scores, rest)
        result.note = result.note and result.note.replace("the judge", "the rater")
        raters[name] = Rater(**vars(result), judges=by_judge)
    alpha = krippendorff_alpha([rating.score for rating in p.ratings] for p in rated.pairs)
    note = "the ratings never differ" if alpha is None else None
    return Ceiling(alpha=alpha, raters=raters, note=note)


class Bin(BaseModel):
    n: int
    confidence: float
    right: float


class TriageStep(BaseModel):
    share: float
    kept: float | None
    """τ on the pairs that stay with the judge."""
    together: float | None
    """τ on all pairs, with the raters' mean as the score of the pairs sent to them."""
    at_random: float | None
    """The same τ if those pairs were chosen at random."""


class Calibration(BaseModel):
    levels: list[int]
    confusion: list[list[int]]
    """Counts of ratings: a row for the rater's level, and a column for the judge's."""
    reliability: list[Bin] = []
    error: float | None = None
    """The mean gap between confidence and accuracy, over the bins."""
    triage: list[TriageStep] = []
    note: str | None = None


def calibrate(rated: RatedPairs, judged: JudgeScores, seed: int) -> Calibration | None:
    low, high = map(int, nearest_whole(np.array(rated.scale)))
    if judged.on_scale is None or judged.levels is None or high - low >= MAX_LEVELS:
        return None
    levels = np.arange(low, high + 1)
    owners, values = scored_ratings(rated, judged)
    judge_levels, rater_levels = judged.levels[owners], nearest_whole(values)
    counts = np.histogram2d(rater_levels, judge_levels, np.append(levels, high + 1))[0]
    result = Calibration(levels=levels.tolist(), confusion=counts.astype(int).tolist())
    rows = [row.probabilities or [] for row in judged.rows if row.score is not None]
    probs = np.array(rows) if all(len(row) == len(levels) for row in rows) else None
    if probs is None or not ((probs >= 0).all() and np.allclose(probs.sum(1), 1, atol=0.02)):
        result.note = "reliability and triage need each level's probability, for every score"
        return result
    per_rating = probs[np.cumsum(judged.scored)[owners] - 1]
    bins = _bins(per_rating.max(1), levels[per_rating.argmax(1)] == rater_levels)
    result.reliability = bins
    result.error = sum(b.n * abs(b.confidence - b.right) for b in bins) / len(rater_levels)
    doubt = probs @ levels**2 - (probs @ levels) ** 2
    result.triage = _triage(judged.on_scale[judged.scored], rated.means[judged.scored], doubt, seed)
    return result


def _bins(confidence: Values, right: Values) -> list[Bin]:
    indices = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return [
        Bin(n=inside.sum(), confidence=confidence[inside].mean(), right=right[inside].mean())
        for inside in (indices == index for index in np.unique(indices))
    ]


def _triage(scores: Values, means: Values, doubt: Values, seed: int) -> list[TriageStep]:
    random, steps = np.random.default_rng(seed), []
    order = np.argsort(np.argsort(-doubt, kind="stable"))
    shuffles = [random.permutation(len(scores)) for _ in range(_RANDOM_CHOICES)]
    for share in _SHARES:
        count = round(share * len(scores))
        together, *others = (
            kendall(np.where(ranks < count, means, scores), means) for ranks in [order, *shuffles]
        )
        defined = [tau for tau in others if tau is not None]
        rest = kendall(scores[order >= count], means[order >= count])
        at_random = np.mean(defined) if defined else None
        steps.append(TriageStep(share=share, kept=rest, together=together, at_random=at_random))
    return steps
