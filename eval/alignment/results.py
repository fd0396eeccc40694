"""`alignment.json`: every result of a report."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from pydantic import BaseModel

from sics.judge_folder import TrainedOn, Versioned
from sics.pairs import is_drawn
from sics.preferences import Preference
from sics.records import Rating, Source
from sics.subjects import subject_of

from .agreement import Agreement, Comparison, Estimator
from .breakdown import Breakdown, break_down
from .calibration import Calibration, calibrate
from .inputs import JudgeScores, RatedPairs, Scale
from .inter_rater import Ceiling, find_ceiling
from .leakage import Overlap, find_overlaps
from .preferences import PreferenceResults, PreferenceTest
from .probes import Probe


class Labels(BaseModel):
    pairs: int
    unrated: int
    subjects: int
    raters: int
    sources: list[Source]
    scale: Scale
    toy: bool
    compared: int = 0
    """The number of further pairs, which have preferences and no rating."""


class Alignment(Versioned):
    labels: Labels
    judges: dict[str, Agreement]
    ranking: list[str]
    """The judges by τ. A judge that scored less than half as many pairs as another comes last."""
    comparisons: list[Comparison]
    ceiling: Ceiling
    breakdowns: dict[str, Breakdown]
    overlap: dict[str, Overlap]
    calibration: dict[str, Calibration]
    probes: dict[str, dict[str, Probe]] = {}
    origins: dict[str, str] = {}
    """Where each judge's scores came from."""
    made_from: dict[str, str] = {}
    preferences: PreferenceResults | None = None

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
) -> Alignment:
    choices = test.choices if test else []
    given: list[Rating | Preference] = [*rated.ratings, *(c.preference for c in choices)]
    labels = Labels(
        pairs=len(rated.pairs),
        unrated=len(rated.ids) - len(rated.labelled),
        subjects=len(set(map(subject_of, rated.pairs or rated.labelled))),
        raters=len({label.rater for label in given}),
        sources=sorted({label.source for label in given}),
        scale=rated.scale,
        toy=any(map(is_drawn, rated.labelled)),
        compared=len(rated.labelled) - len(rated.pairs),
    )
    estimator = Estimator(rated, seed)
    results = {name: estimator.agreement(judged) for name, judged in judges.items()}
    preferences = None
    if test and choices:
        hits = {name: test.hits(list(judged.by_id.values())) for name, judged in judges.items()}
        results = {n: results[n].model_copy(update=vars(test.accuracy(hits[n]))) for n in results}
        preferences = test.results(hits)
    taus = {name: result.kendall for name, result in results.items() if result.kendall is not None}
    most = max(result.n for result in results.values())
    ranking = sorted(taus, key=lambda name: (2 * results[name].n < most, -taus[name]))
    calibrations = {name: calibrate(rated, judged, seed) for name, judged in judges.items()}
    return Alignment(
        labels=labels,
        judges=results,
        ranking=ranking,
        comparisons=[estimator.compare(judges, *two) for two in combinations(ranking, 2)],
        ceiling=find_ceiling(rated, judges),
        breakdowns={field: break_down(estimator, judges, groups[field]) for field in groups},
        overlap=find_overlaps(rated, judges, trained),
        calibration={name: result for name, result in calibrations.items() if result},
        preferences=preferences,
    )
