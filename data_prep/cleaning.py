"""Decides once for each pair whether `sics data check` would remove it, and makes the rest."""

from collections.abc import Iterable, Mapping, Sequence

from sics.preferences import choices_in, preferences_of, set_preferences
from sics.records import Pair, Rating


def clean(
    pairs: Sequence[Pair], problems: Mapping[str, str], duplicates: Iterable[Sequence[Pair]]
) -> tuple[list[Pair], dict[str, str]]:
    """The pairs to keep, and by id the reason for removing each other one.

    `problems` has the reasons of the pairs that must go. Of duplicates, the first that has no
    problem stays, and gets the ratings of the others' raters.
    """
    reasons, kept = dict(problems), {pair.id: pair.model_copy(deep=True) for pair in pairs}
    compared = {name for choice in choices_in(pairs) for name in choice.key}
    for group in duplicates:
        firsts: dict[str | None, Pair] = {}
        for pair in (kept[pair.id] for pair in group if pair.id not in problems):
            # A rating under another prompt, or a preference, cannot be moved.
            first = firsts.setdefault(pair.prompt, pair)
            if first is not pair and pair.id not in compared:
                reasons[pair.id] = f"duplicate of {first.id}"
                given = set(map(_question, first.ratings))
                first.ratings += [r for r in pair.ratings if _question(r) not in given]
    for pair in kept.values():
        set_preferences(pair, [p for p in preferences_of(pair) if p.against not in reasons])
    removed = {name: reasons[name] for name in kept if name in reasons}
    return [pair for name, pair in kept.items() if name not in removed], removed


def _question(rating: Rating) -> tuple[str, str | None]:
    return rating.rater, rating.rubric
