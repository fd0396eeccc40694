"""Merges rows into pairs. Several rows may rate one pair."""

from collections.abc import Hashable, Iterator
from itertools import count

from sics.errors import PairError
from sics.io.spreadsheets import plain_name
from sics.preferences import preferences_of, set_preferences
from sics.records import Pair
from sics.subjects import subject_key

_SAME_IN_ALL_ROWS = ("marked_references", "generated", "subject", "generator", "prompt")
UNNAMED = "?"
"""The placeholder for a missing rater name or pair id."""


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
            row.id = self._ids.get(_images_and_marks(row)) or next(free)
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
        self._ids.setdefault(_images_and_marks(pair), pair.id)

    @property
    def repeats(self) -> int:
        """The number of pairs that have the same images as an earlier pair."""
        pairs = self.pairs.values()
        return sum(bool(p.images) and self._ids[_images_and_marks(p)] != p.id for p in pairs)


def _images_and_marks(pair: Pair) -> Hashable:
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
