"""Merges rows into pairs, and ranks into preferences. Several rows may rate one pair."""

from collections.abc import Hashable, Iterator
from itertools import count

from sics.errors import PairError
from sics.io.spreadsheets import as_text, is_blank, plain_name
from sics.preferences import Preference, preferences_of, set_preferences
from sics.records import Pair
from sics.subjects import subject_key

from .columns import Rank

_SAME_IN_ALL_ROWS = ("marked_references", "generated", "subject", "generator", "prompt")
UNNAMED = "?"
"""The placeholder for a missing rater name or pair id."""
MAX_RANKED = 50


class RowMerger:
    def __init__(self) -> None:
        self.pairs: dict[str, Pair] = {}
        self._spellings: dict[str, str] = {}
        self._origins: dict[tuple[str, str], str] = {}
        """The row of each rating that was added to an earlier row's pair."""
        self._ids: dict[Hashable, str] = {}

    def add(self, row: Pair, name: str, rater: str | None) -> None:
        """Add a row. Without an id, it joins the pair with the same images or starts pair `name`.

        A rating with no rater is assigned to `rater`. If that is None, it is numbered in its pair.
        """
        if row.id == UNNAMED:
            free = (candidate for candidate in _numbered(name) if candidate not in self.pairs)
            row.id = self._ids.get(_images_of(row)) or next(free)
        pair = self.pairs.get(row.id, row)
        raters = {rating.rater for rating in pair.ratings if pair is not row}
        for rating in row.ratings:
            if rating.rater == UNNAMED:
                names = _numbered(rater) if rater else (f"rater{i}" for i in count(1))
                rating.rater = next(name for name in names if name not in raters)
            key = plain_name(rating.rater) or rating.rater
            rating.rater = self._spellings.setdefault(key, rating.rater)
            if rating.rater in raters:
                origin = self._origins.get((row.id, rating.rater), pair.origin)
                raise PairError(
                    f"{rating.rater!r} has already rated {row.id!r}, from {origin}. Keep one."
                )
            raters.add(rating.rater)
        if pair is not row:
            _merge(pair, row)
        self.pairs[row.id] = pair
        for rating in row.ratings if pair is not row else ():
            self._origins[row.id, rating.rater] = row.origin
        self._ids.setdefault(_images_of(pair), pair.id)

    @property
    def repeats(self) -> int:
        """The number of pairs that have the same images as an earlier pair."""
        pairs = self.pairs.values()
        return sum(bool(p.images) and self._ids[_images_of(p)] != p.id for p in pairs)


def _images_of(pair: Pair) -> Hashable:
    return *pair.marked_references, pair.generated


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}#{i}".removesuffix("#1") for i in count(1))


def _merge(pair: Pair, row: Pair) -> None:
    values = {name: value for name in _SAME_IN_ALL_ROWS if (value := getattr(row, name))}
    for name, value in values.items():
        earlier = getattr(pair, name)
        if earlier and subject_key(str(earlier)) != subject_key(str(value)):
            field = name.replace("marked_references", "reference")
            raise PairError(
                f"the id {row.id!r} has another {field} at {pair.origin}. Give each pair its own "
                "id, or add `--column id=` to identify pairs by their images."
            )
    for name, value in values.items():
        setattr(pair, name, getattr(pair, name) or value)
    added = [new for new in preferences_of(row) if new not in preferences_of(pair)]
    set_preferences(pair, [*preferences_of(pair), *added])
    set_preferences(row, [])
    for name, value in row.others.items():
        # A value that differs between a pair's rows, such as a date, is stored with the rating.
        if pair.others.setdefault(name, value) != value:
            for rating in row.ratings:
                rating.others.setdefault(name, value)
    pair.ratings = [*pair.ratings, *row.ratings]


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
