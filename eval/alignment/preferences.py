"""How often a judge prefers the same image as the raters."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from sics.preferences import choices_in, raters_agreement
from sics.records import Pair, Score, Source
from sics.statistics import Values, preference_hits
from sics.subjects import Unit, independent_groups, subject_of

from ..bootstrap import SUBJECTS_TO_TELL_APART, Bootstrap, Interval, codes
from .agreement import PreferenceAccuracy, outcome_of, rank
from .breakdown import group_pairs


class PreferenceComparison(BaseModel):
    first: str
    second: str
    n: int
    groups: int = 0
    difference: float | None
    """The first judge's accuracy minus the second's, on the preferences that both scored."""
    difference_ci: Interval | None
    outcome: str


class PreferenceResults(BaseModel):
    n: int
    ties: int
    """The preferences in which the rater saw no difference. No accuracy counts them."""
    subjects: int
    unit: Unit = "subject"
    raters: int
    sources: list[Source]
    raters_agreement: float | None
    """How often two raters who compared the same images chose the same one."""
    raters_agreement_n: int
    ranking: list[str]
    comparisons: list[PreferenceComparison]
    breakdowns: dict[str, dict[str, dict[str, PreferenceAccuracy]]]
    """By field, value and judge."""


class PreferenceTest:
    """The preferences of a pairs file, joined with each judge's scores."""

    def __init__(self, pairs: Sequence[Pair], by: Sequence[str], seed: int) -> None:
        self.choices, self._seed = choices_in(pairs), seed
        compared = {
            pair.id: pair for choice in self.choices for pair in (choice.first, choice.second)
        }
        self.unit, names = independent_groups(list(compared.values()))
        group_of = dict(zip(compared, names, strict=True))
        self._subjects = codes([group_of[choice.first.id] for choice in self.choices])
        firsts = [choice.first for choice in self.choices]
        groups = group_pairs(firsts, by) if firsts else {}
        # The two images of a preference usually have different generators.
        self._groups = {field: groups[field] for field in groups if field != "generator"}

    def hits(self, rows: Sequence[Score]) -> Values:
        """For each preference, whether the judge agrees. NaN for a tie or a missing score."""
        scores = {row.id: row.score for row in rows}
        both = np.array([list(map(scores.get, choice.key)) for choice in self.choices], float)
        return preference_hits(both @ [1, -1], [choice.share for choice in self.choices])

    def accuracy(self, hits: Values) -> PreferenceAccuracy:
        mean, interval, count, _ = self._mean(hits)
        return PreferenceAccuracy(
            preference_accuracy=mean,
            preference_accuracy_ci=interval and (max(0, interval[0]), interval[1]),
            preference_n=count,
        )

    def results(self, hits: Mapping[str, Values]) -> PreferenceResults:
        known = {name: ~np.isnan(values) for name, values in hits.items()}
        ranking = rank(known, lambda name, rows: hits[name][rows].mean() if rows.any() else None)
        rivals = list(combinations(ranking, 2))
        agreement, tests = raters_agreement(self.choices)
        return PreferenceResults(
            n=len(self.choices),
            ties=sum(choice.preference.result == "tie" for choice in self.choices),
            subjects=len({subject_of(choice.first) for choice in self.choices}),
            unit=self.unit,
            raters=len({choice.preference.rater for choice in self.choices}),
            sources=sorted({choice.preference.source for choice in self.choices}),
            raters_agreement=agreement,
            raters_agreement_n=tests,
            ranking=ranking,
            comparisons=[self._compare(hits, *two, len(rivals)) for two in rivals],
            breakdowns={field: self._break_down(hits, v) for field, v in self._groups.items()},
        )

    def _break_down(
        self, hits: Mapping[str, Values], values: Sequence[str]
    ) -> dict[str, dict[str, PreferenceAccuracy]]:
        masks = {value: np.array(values) == value for value in sorted(set(values))}
        return {
            value: {name: self.accuracy(np.where(mask, hits[name], np.nan)) for name in hits}
            for value, mask in masks.items()
        }

    def _compare(
        self, hits: Mapping[str, Values], first: str, second: str, among: int
    ) -> PreferenceComparison:
        mean, interval, count, subjects = self._mean(hits[first] - hits[second], among)
        outcome = "cannot be told"
        if interval and subjects >= SUBJECTS_TO_TELL_APART:
            outcome = outcome_of(interval)
        figures = {"n": count, "difference": mean, "difference_ci": interval, "outcome": outcome}
        return PreferenceComparison.model_validate(
            {"first": first, "second": second, "groups": subjects, **figures}
        )

    def _mean(
        self, values: Values, among: int = 1
    ) -> tuple[float | None, Interval | None, int, int]:
        """The mean of the known values, its interval, their number and that of their subjects."""
        if not (known := ~np.isnan(values)).any():
            return None, None, 0, 0
        bootstrap = Bootstrap(self._subjects[known], self._seed)
        means = np.divide(*bootstrap.sums([values[known], np.ones(known.sum())]))
        interval = bootstrap.interval(float(means[0]), means[1:], among=among)
        return float(means[0]), interval, int(known.sum()), bootstrap.subjects
