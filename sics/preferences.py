"""Preferences: a rater's choice between two pairs that have the same references."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, ValidationError

from sics.errors import describe
from sics.records import ExtensibleRecord, Name, Pair, Source, ground_truth, lower_case

FIELD = "preferences"
SHARES = {"win": 1.0, "tie": 0.5, "loss": 0.0}
"""The share of one vote that each result gives to the pair that holds the preference."""
STEEPNESS = 10
"""In training, a lead of a whole score range has these log-odds of being preferred."""


class Preference(ExtensibleRecord):
    """One item of a pair's `preferences`. Only one of the two pairs holds it."""

    rater: Name
    source: Annotated[Source, BeforeValidator(lower_case)]
    against: Name
    """The other pair's id."""
    result: Annotated[Literal["win", "loss", "tie"], BeforeValidator(lower_case)]


class PairChoice(NamedTuple):
    """A preference with both its pairs, in the order of their ids."""

    first: Pair
    second: Pair
    preference: Preference
    share: float
    """1 if the first pair is better, 0 if the second is, and 0.5 for a tie."""

    @property
    def key(self) -> tuple[str, str]:
        return self.first.id, self.second.id

    @property
    def id(self) -> str:
        """That of the comparison's training example."""
        return f"{self.first.id} vs {self.second.id}"

    @property
    def source(self) -> Source:
        return self.preference.source


def _entries(pair: Pair) -> list[Any]:
    """Files of the first release may have a field of this name that means something else."""
    entries = pair.others.get(FIELD)
    entries = entries if isinstance(entries, list) else [entries]
    return entries if any(isinstance(e, dict) and "against" in e for e in entries) else []


def preferences_of(pair: Pair) -> list[Preference]:
    return list(map(Preference.model_validate, _entries(pair)))


def set_preferences(pair: Pair, preferences: Sequence[Preference]) -> None:
    if preferences:
        pair.others[FIELD] = [preference.model_dump() for preference in preferences]
    elif _entries(pair):
        del pair.others[FIELD]


def choices_in(pairs: Sequence[Pair]) -> list[PairChoice]:
    """The preferences whose two pairs are both in `pairs`."""
    by_id, choices = {pair.id: pair for pair in pairs}, []
    for pair in pairs:
        for preference in preferences_of(pair):
            if other := by_id.get(preference.against):
                share = SHARES[preference.result]
                ordered = PairChoice(pair, other, preference, share)
                turned = PairChoice(other, pair, preference, 1 - share)
                choices.append(ordered if pair.id < other.id else turned)
    return choices


def by_comparison(choices: Sequence[PairChoice]) -> list[list[PairChoice]]:
    """The choices that count, for each two pairs that were compared."""
    groups: dict[tuple[str, str], list[PairChoice]] = {}
    for choice in choices:
        groups.setdefault(choice.key, []).append(choice)
    return list(map(ground_truth, groups.values()))


def raters_agreement(choices: Sequence[PairChoice]) -> tuple[float | None, int]:
    """How often two raters prefer the same image, and the number of such tests. Not for ties."""
    agreeing = total = 0
    for votes in by_comparison([choice for choice in choices if choice.share != SHARES["tie"]]):
        wins = round(sum(choice.share for choice in votes))
        total += (count := len(votes) * (len(votes) - 1) // 2)
        agreeing += count - wins * (len(votes) - wins)
    return (agreeing / total if total else None), total


def labelled(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that have a rating, or are part of a preference."""
    compared = {name for choice in choices_in(pairs) for name in choice.key}
    return [pair for pair in pairs if pair.ratings or pair.id in compared]


def bad_preferences(pairs: Sequence[Pair]) -> Iterator[str]:
    """A message for each preference that is malformed, or compares different references."""
    by_id = {pair.id: pair for pair in pairs}
    for pair in pairs:
        try:
            preferences = preferences_of(pair)
        except ValidationError as error:
            yield f"{pair.origin}: {FIELD}: {describe(error)}"
            continue
        for preference in preferences:
            other = by_id.get(preference.against)
            if other is pair or (other and other.marked_references != pair.marked_references):
                yield (
                    f"{pair.origin}: a preference against {preference.against!r}. "
                    "It must name another pair that has the same reference."
                )
