"""The sentence that a report ends with: which judge to use, or what it would take to know."""

import math
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import stats

from sics.lite.config import LITE, SHIPPED
from sics.runtime.logs import counted
from sics.subjects import Unit

from ..bootstrap import SUBJECTS_TO_TELL_APART, Interval
from .results import Alignment, Decision
from .trust import MIN_COVERAGE

NEGLIGIBLE = 0.05
"""A gain in τ that is not worth another judge. For an accuracy, it is half as large."""
CHANCE_TO_SETTLE = 0.8

_MOST_GROWTH = 1000


def groups_to_settle(
    lead: float, interval: Interval, groups: int, among: int = 1, negligible: float = NEGLIGIBLE
) -> int:
    """With how many groups in all the interval will probably be above 0, or below `negligible`.

    The interval narrows with the root of their number. The lead moves too, as far as its present
    error allows.
    """
    level = 1 - 0.025 / among
    error = max(lead - interval[0], interval[1] - lead) / stats.t.ppf(level, groups - 1)
    totals = np.unique(np.geomspace(groups + 1, _MOST_GROWTH * groups, 400).round())
    margins = stats.t.ppf(level, totals - 1) * error * np.sqrt(groups / totals)
    future = stats.t(groups - 1, lead, error * np.sqrt(1 - groups / totals) + 1e-9)
    still_open = future.cdf(margins) - future.cdf(negligible - margins)
    return int(totals[np.r_[still_open[:-1] <= 1 - CHANCE_TO_SETTLE, True].argmax()])


class _Lead(NamedTuple):
    """Of one judge over another."""

    value: float
    interval: Interval | None
    labels: int
    groups: int


class _Evidence:
    """The ratings or the preferences, whichever there are more of."""

    def __init__(self, alignment: Alignment) -> None:
        self._alignment, chosen = alignment, alignment.preferences
        chosen = chosen if chosen and chosen.n > alignment.labels.pairs else None
        self.ranking, self.comparisons = (
            (chosen or alignment).ranking,
            (chosen or alignment).comparisons,
        )
        self.unit: Unit = (chosen or alignment.labels).unit
        self.figure, self.label = ("accuracy", "preference") if chosen else ("τ", "rated pair")
        self.negligible = NEGLIGIBLE / 2 if chosen else NEGLIGIBLE

    def lead(self, judge: str, other: str) -> _Lead | None:
        for each in self.comparisons:
            if {each.first, each.second} == {judge, other} and each.difference is not None:
                sign, interval = 1 if each.first == judge else -1, each.difference_ci
                if interval and sign < 0:
                    interval = -interval[1], -interval[0]
                return _Lead(sign * each.difference, interval, each.n, each.groups)
        return None

    def describe(self, judge: str, other: str, lead: _Lead) -> str:
        text = f"The lead of {judge} over {other} is {lead.value:+z.3f} in {self.figure}"
        if lead.interval:
            text += f" (95% interval {lead.interval[0]:z.3f} to {lead.interval[1]:z.3f})"
        text += f", on {counted(lead.labels, self.label)}"
        first, second = (self._alignment.judges[name].closeness for name in (judge, other))
        if first and second:
            text += f", with a mean error of {first.mae:.2f} against {second.mae:.2f}"
        return text

    def has_seen(self, judge: str) -> bool:
        """Training on the one subject is no flaw in a result that is only about that subject."""
        if not (overlap := self._alignment.overlap.get(judge)):
            return False
        if self.unit != "subject" and not overlap.unchecked:
            return bool(overlap.outputs)
        return bool(overlap.pairs)

    def flaw(self, judge: str) -> str | None:
        """Why its figures cannot recommend it."""
        if self.has_seen(judge):
            return "it was trained on some of these pairs. Rate pairs that it has not seen"
        own = self._alignment.judges[judge]
        if own.coverage < MIN_COVERAGE:
            return f"it scored only {own.coverage:.0%} of the pairs"
        by_ratings = self.figure == "τ"
        interval, chance = (own.kendall_ci, 0) if by_ratings else (own.preference_accuracy_ci, 0.5)
        if interval and interval[0] <= chance:
            return "its agreement is not clearly better than chance"
        return None


def decide(alignment: Alignment, raters: Collection[str] = ()) -> Decision:
    """The best other judge against the default, or else against the second best.

    `raters` were measured as judges, but cannot be used as one.
    """
    evidence, judges = _Evidence(alignment), alignment.judges
    default = next((name for name in judges if judges[name].versions == [SHIPPED[LITE]]), None)
    default = default or (LITE if LITE in judges and not judges[LITE].versions else None)
    others = [name for name in evidence.ranking if name != default and name not in raters]
    if default and not others:
        text = f"Keep the default, {default}: no other judge's agreement was measured."
        return Decision(outcome="keep the default", judge=default, sentence=text)
    if len(others) + bool(default) < 2:
        text = "No decision: that takes two judges. To compare with the default, add --judge lite."
        return Decision(outcome="none", sentence=text)
    rivals = [(name, default) for name in others] if default else pairwise(others)
    first, *rest = (_between(evidence, *two, is_default=bool(default)) for two in rivals)
    # A judge that saw the pairs, or skipped many, must not hide one that won fairly.
    winners = (each for each in rest if each.outcome == "use" and evidence.flaw(others[0]))
    decision = next(winners, first)
    if decision is first and (behind := others[1 if default else 2 :]):
        decision.sentence += f" Ranked below {others[0]}: {', '.join(behind):.200}."
    if evidence.unit != "subject" and decision.outcome != "none":
        decision.sentence += " This holds for this subject only."
    return decision


def _between(evidence: _Evidence, best: str, rival: str, is_default: bool) -> Decision:
    if not (lead := evidence.lead(best, rival)):
        text = f"No decision: {best} and {rival} cannot be compared on these labels."
        return Decision(outcome="none", sentence=text)
    decision = _by_lead(evidence, best, rival, lead, is_default)
    if decision.outcome == "use" and (flaw := evidence.flaw(str(decision.judge))):
        text = f"No decision: the figures favour {decision.judge}, but {flaw}."
        return Decision(outcome="none", sentence=text)
    if decision.outcome != "use" and (seen := [*filter(evidence.has_seen, [best, rival])]):
        decision.sentence += f" Some of these pairs were in the training of {' and '.join(seen)}."
    return decision


def _by_lead(evidence: _Evidence, best: str, rival: str, lead: _Lead, is_default: bool) -> Decision:
    figures = evidence.describe(best, rival, lead)
    if not lead.interval or lead.groups < SUBJECTS_TO_TELL_APART:
        # Equal differences have no spread, and count once they pass a sign test.
        signs = math.ceil(math.log2(len(evidence.comparisons) / 0.025))
        fewest = SUBJECTS_TO_TELL_APART if lead.interval else signs
        return _too_close(evidence, figures, lead, max(fewest, lead.groups + 1), "at least")
    if lead.interval[0] > 0:
        return Decision(outcome="use", judge=best, sentence=f"Use this judge: {best}. {figures}.")
    if lead.interval[1] < evidence.negligible:
        if is_default:
            text = f"Keep the default, {rival}: {best} is not worth a change. {figures}."
            return Decision(outcome="keep the default", judge=rival, sentence=text)
        judge = best if lead.value >= 0 else rival
        text = f"Use this judge: {judge}. The other is no better. {figures}."
        return Decision(outcome="use", judge=judge, sentence=text)
    among = len(evidence.comparisons)
    total = groups_to_settle(lead.value, lead.interval, lead.groups, among, evidence.negligible)
    return _too_close(evidence, figures, lead, total, "about")


def _too_close(evidence: _Evidence, figures: str, lead: _Lead, total: int, about: str) -> Decision:
    groups = _rounded(total - lead.groups)
    labels = _rounded(groups * lead.labels / lead.groups)
    more = counted(labels, f"more {evidence.label}")
    if evidence.unit != "output":
        more += f", of {counted(groups, f'new {evidence.unit}')},"
    return Decision(
        outcome="too close to call",
        more_pairs=labels,
        more_subjects=groups if evidence.unit == "subject" else None,
        sentence=f"Too close to call: it would take {about} {more} to settle it. {figures}.",
    )


def _rounded(count: float) -> int:
    """To two digits."""
    return max(1, round(float(f"{count:.2g}")))
