"""Turns ranks, of which a choice between two images is the smallest case, into preferences."""

from collections.abc import Hashable
from itertools import count

from sics.errors import PairError
from sics.io.spreadsheets import as_text, is_blank, plain_name
from sics.preferences import Preference, preferences_of, set_preferences
from sics.records import Pair

from ..formats.base import Rank

MAX_RANKED = 50


class Rankings:
    def __init__(self) -> None:
        self._groups: dict[Hashable, list[tuple[Pair, float]]] = {}
        self._raters: dict[frozenset[str], set[str]] = {}
        self._spellings: dict[str, str] = {}

    def add(self, pair: Pair, rank: Rank, source: str, file: object) -> None:
        """Compare the pair with each pair that this rater has ranked beside it so far."""
        details = {name: value for name, value in rank.details.items() if not is_blank(value)}
        if rater := as_text(details.get("rater")):
            rater = self._spellings.setdefault(plain_name(rater) or rater, rater)
        key = file, rank.group, rater, pair.prompt, tuple(pair.marked_references) or pair.subject
        if len(ranked := self._groups.setdefault(key, [])) >= MAX_RANKED:
            raise PairError(f"over {MAX_RANKED} images are ranked together. Add a `group` column.")
        raters = [self._raters.setdefault(frozenset([pair.id, p.id]), set()) for p, _ in ranked]
        if any(other is pair for other, _ in ranked):
            raise PairError(f"{pair.id!r} is ranked twice. Add a `rater` or `group` column.")
        for (other, _), earlier in zip(ranked, raters, strict=True):
            if rater in earlier:
                raise PairError(f"{rater!r} has already compared {pair.id!r} with {other.id!r}.")
        for (other, place), earlier in zip(ranked, raters, strict=True):
            name = rater or next(n for i in count(1) if (n := f"rater{i}") not in earlier)
            earlier.add(name)
            result = "tie" if place == rank.place else "win" if place < rank.place else "loss"
            fields = {"rater": name, "source": source, "against": pair.id, "result": result}
            new = Preference.model_validate(details | fields)
            set_preferences(other, [*preferences_of(other), new])
        ranked.append((pair, rank.place))
