"""`alignment.json`: every result of a report."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated, Literal

from pydantic import BaseModel

from sics.judge_folder import TrainedOn, Versioned
from sics.pairs import is_drawn
from sics.preferences import PairChoice, Preference, choices_in
from sics.records import IF_SET, Rating, Score, Source
from sics.statistics import kendall
from sics.subjects import Unit, subject_of

from .agreement import (
    Agreement,
    Calibration,
    Ceiling,
    Comparison,
    Estimates,
    Estimator,
    calibrate,
    find_ceiling,
    rank,
)
from .breakdown import Breakdown, break_down
from .explanations import ExplanationProbe
from .inputs import JudgeScores, RatedPairs, Scale, dimensions_of, ratings_on, scores_on
from .leakage import Overlap, find_overlaps, held_out
from .preferences import PreferenceResults, PreferenceTest
from .probes import Probe
from .trust import DEFAULT_TRUST_KENDALL, assess_trust

_NOT_POOLED = "the pairs have several rubrics. Each has its own figures, under `rubrics`"
_NO_SCALE = "the rubrics have different scales. Each has its own figures, under `rubrics`"


class Labels(BaseModel):
    pairs: int
    unrated: int
    subjects: int
    raters: int
    sources: list[Source]
    scale: Scale | None
    """None if the pairs have rubrics of different scales."""
    toy: bool
    compared: int = 0
    """The number of further pairs, which have preferences and no rating."""
    unit: Unit = "subject"
    """What the intervals resample. With one subject, it is the prompt or the output."""


class Decision(BaseModel):
    outcome: Literal["use", "keep the default", "too close to call", "none"]
    judge: str | None = None
    """The judge to use, or to keep."""
    more_pairs: int | None = None
    """About how many more rated pairs, or preferences, would settle a close call."""
    more_subjects: int | None = None
    sentence: str


class Alignment(Versioned):
    labels: Labels
    judges: dict[str, Agreement]
    ranking: list[str]
    """The judges by their τ on the pairs that all have scored."""
    comparisons: list[Comparison]
    ceiling: Ceiling
    breakdowns: dict[str, Breakdown]
    overlap: dict[str, Overlap]
    calibration: dict[str, Calibration]
    probes: dict[str, dict[str, Probe]] = {}
    explanations: dict[str, dict[str, ExplanationProbe]] = {}
    origins: dict[str, str] = {}
    """Where each judge's scores came from."""
    made_from: dict[str, str] = {}
    preferences: PreferenceResults | None = None
    trust_kendall: float = DEFAULT_TRUST_KENDALL
    decision: Decision | None = None
    """None if the pairs have several rubrics. Each then has its own."""
    remarks: Annotated[list[str], IF_SET] = []
    """What the run left out, or did in another way than asked."""
    rubrics: Annotated[dict[str, "Alignment"], IF_SET] = {}
    """Each rubric's results, if the pairs have several."""

    def held_out_kendall(self, name: str) -> float | None:
        """A judge's τ without the pairs that it is known to have seen."""
        overlap = self.overlap.get(name)
        return (overlap.rest if overlap else self.judges[name]).kendall

    @property
    def best_first(self) -> list[str]:
        return list(
            dict.fromkeys(
                [
                    *self.ranking,
                    *(self.preferences.ranking if self.preferences else ()),
                    *self.judges,
                ]
            )
        )


def measure(
    rated: RatedPairs,
    judges: dict[str, JudgeScores],
    groups: Mapping[str, Sequence[str]] = {},
    trained: Mapping[str, TrainedOn] = {},
    seed: int = 0,
    test: PreferenceTest | None = None,
    trust_kendall: float = DEFAULT_TRUST_KENDALL,
) -> Alignment:
    choices = test.choices if test else []
    overlap = find_overlaps(rated, judges, trained)

    def agreement(estimator: Estimator, name: str, judged: JudgeScores) -> Agreement:
        result, pairs = estimator.agreement(judged), estimator.rated
        result.trust, result.trust_note = assess_trust(
            result.n,
            result.kendall,
            result.kendall_ci,
            threshold=trust_kendall,
            rated=len(pairs.pairs),
            subjects=len(set(pairs.subjects[judged.scored])),
            ratings_differ=len(set(pairs.means[judged.scored])) > 1,
            held_out=held_out(overlap.get(name)),
        )
        return result

    estimator = Estimator(rated, seed)
    results = {name: agreement(estimator, name, judged) for name, judged in judges.items()}
    for dimension in dimensions_of(rated.pairs, [rated.rubric]) if rated.pairs else ():
        narrowed = Estimator(ratings_on(rated, dimension), seed)
        for name, judged in judges.items():
            scores = scores_on(narrowed.rated, judged, dimension)
            results[name].dimensions[dimension] = agreement(narrowed, name, scores)
    preferences = None
    if test and choices:
        hits = {name: test.hits(list(judged.by_id.values())) for name, judged in judges.items()}
        results = {n: results[n].model_copy(update=vars(test.accuracy(hits[n]))) for n in results}
        preferences = test.results(hits)
    scored = {name: judged.scored for name, judged in judges.items()}
    ranking = rank(scored, lambda name, rows: kendall(judges[name].scores[rows], rated.means[rows]))
    rivals = list(combinations(ranking, 2))
    calibrations = {name: calibrate(rated, judged, seed) for name, judged in judges.items()}
    return Alignment(
        labels=_labels(rated, choices),
        judges=results,
        ranking=ranking,
        comparisons=[estimator.compare(judges, *two, len(rivals)) for two in rivals],
        ceiling=find_ceiling(rated, judges),
        breakdowns={field: break_down(estimator, judges, groups[field]) for field in groups},
        overlap=overlap,
        calibration={name: result for name, result in calibrations.items() if result},
        preferences=preferences,
        trust_kendall=trust_kendall,
    )


def side_by_side(
    rated: RatedPairs, rubrics: dict[str, Alignment], rows: Mapping[str, Sequence[Score]], seed: int
) -> Alignment:
    """The results of several rubrics. Their pairs are pooled only if they share a scale."""
    parts, judges, estimator = list(rubrics.values()), {}, Estimator(rated, seed)
    scale = rated.scale if len({part.labels.scale for part in parts}) == 1 else None
    for name, first in parts[0].judges.items():
        judged = JudgeScores(rated, rows[name])
        count = int(judged.scored.sum())
        estimates = estimator.estimate(judged) if scale else Estimates(n=count, note=_NO_SCALE)
        judges[name] = Agreement(
            **vars(estimates),
            coverage=judged.coverage,
            trust_note=_NOT_POOLED,
            unmatched=first.unmatched,
            unmatched_ids=first.unmatched_ids,
            integer=None,
            continuous=all(part.judges[name].continuous for part in parts),
            pairwise_accuracy=None,
            pairwise_n=0,
            closeness=None,
        )
    return Alignment(
        labels=_labels(rated, choices_in(rated.labelled)).model_copy(update={"scale": scale}),
        judges=judges,
        ranking=[],
        comparisons=[],
        ceiling=Ceiling(alpha=None, raters={}, note=_NOT_POOLED),
        breakdowns={},
        overlap={},
        calibration={},
        made_from={"rubric": ", ".join(rubrics)},
        trust_kendall=parts[0].trust_kendall,
        rubrics=rubrics,
    )


def _labels(rated: RatedPairs, choices: Sequence[PairChoice]) -> Labels:
    given: list[Rating | Preference] = [*rated.ratings, *(c.preference for c in choices)]
    return Labels(
        pairs=len(rated.pairs),
        unrated=len(rated.ids) - len(rated.labelled),
        subjects=len(set(map(subject_of, rated.pairs or rated.labelled))),
        raters=len({label.rater for label in given}),
        sources=sorted({label.source for label in given}),
        scale=rated.scale,
        toy=any(map(is_drawn, rated.labelled)),
        unit=rated.unit,
        compared=len(rated.labelled) - len(rated.pairs),
    )
