"""Photo lists: tables of photos and their subjects, and the rated pairs that follow from them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

from sics.errors import InputError, PairError
from sics.io.spreadsheets import CSV_SUFFIXES, plain_name, read_csv
from sics.records import Pair, Rating
from sics.runtime.logs import log
from sics.subjects import SubjectSpellings

GENERATOR = "sics-photo-list"
PAIRS_PER_KIND = 3
SCORES = {"photo": 5, "look-alike": 2, "other subject": 0}
_SCALE = (0, 5)
_REQUIRED = {"image", "subject"}
_RATINGS_COLUMNS = {"reference", "generated", "score", "rating", "ratings", "rater"}

Item = TypeVar("Item")


@dataclass(frozen=True)
class Photo:
    origin: str
    image: Path
    """As written in the list, so it may be relative to the list's folder."""
    subject: str
    others: dict[str, str]
    """The row's other cells. All rows of a subject have its `class`, if any of them gives it."""

    @property
    def class_key(self) -> str:
        return plain_name(self.others.get("class", ""))


def is_photo_list(path: Path) -> bool:
    return path.suffix.lower() in CSV_SUFFIXES


def read_photo_list(path: Path) -> list[Photo]:
    """Read a table with the columns `image`, `subject` and, optionally, `class`."""
    table = read_csv(path, _REQUIRED)
    if not _REQUIRED.issubset(table.columns) or _RATINGS_COLUMNS.intersection(table.columns):
        raise InputError(
            f"{path} is a table. Convert it to pairs with `sics data import`. If it is a photo "
            "list, give it the columns image and subject, and no column of references or scores."
        )
    photos: dict[str, Photo] = {}
    classes: dict[str, Photo] = {}
    spelling = SubjectSpellings()

    def add_photo(origin: str, cells: dict[str, str]) -> None:
        if missing := _REQUIRED - cells.keys():
            raise PairError(f"no {min(missing)}. Fill in the cell, or remove the row.")
        image, subject = cells.pop("image").replace("\\", "/"), spelling(cells.pop("subject"))
        photo = Photo(origin, Path(image), subject, cells)
        if (first := photos.setdefault(posixpath.normpath(image), photo)) is not photo:
            raise PairError(f"{image} is already at {first.origin}. List it once.")
        if photo.class_key and classes.setdefault(subject, photo).class_key != photo.class_key:
            cause = f"{subject!r} has another class at {classes[subject].origin}"
            raise PairError(f"{cause}. Give each subject one class.")

    table.parse(add_photo)
    if len(spelling) < 2:
        raise InputError(f"{path}: list the photos of two subjects or more.")
    for photo in photos.values():
        if photo.subject in classes:
            photo.others["class"] = classes[photo.subject].others["class"]
    return list(photos.values())


def pair_photos(photos: Sequence[Photo], seed: int) -> Iterator[Pair]:
    """Pair each photo with other photos of its subject, and with photos of look-alikes."""
    by_subject: dict[str, list[Photo]] = defaultdict(list)
    for photo in photos:
        by_subject[photo.subject].append(photo)
    by_class: dict[str, list[str]] = defaultdict(list)
    for subject, (photo, *_) in by_subject.items():
        by_class[photo.class_key].append(subject)
    if list(by_class) == [""]:
        log.warning("the photo list has no class column, so any two of its subjects score 0.")
    random, subjects = Random(seed), list(by_subject)
    for photo in photos:
        # One extra is drawn each time, because the draw may include the photo or its subject.
        own = [other for other in _draw(by_subject[photo.subject], random) if other is not photo]
        for other in own[:PAIRS_PER_KIND]:
            yield _pair(photo, other, "photo", "It is the same subject, in another photo.")
        if photo.class_key and len(candidates := by_class[photo.class_key]) > 1:
            kind, words = "look-alike", f"It is another {photo.others['class']}, not the same one."
        else:
            candidates, kind, words = subjects, "other subject", "It is a different subject."
        names = [name for name in _draw(candidates, random) if name != photo.subject]
        # Each subject gives one photo before any gives a second.
        turns = [turn for name in names for turn in enumerate(_draw(by_subject[name], random))]
        for _, other in sorted(turns, key=lambda turn: turn[0])[:PAIRS_PER_KIND]:
            yield _pair(photo, other, kind, words)


def _draw(items: Sequence[Item], random: Random) -> list[Item]:
    return random.sample(items, min(len(items), PAIRS_PER_KIND + 1))


def _pair(reference: Photo, generated: Photo, kind: str, explanation: str) -> Pair:
    rating = Rating(
        rater="rule",
        score=SCORES[kind],
        explanation=explanation,
        source="constructed",
        scale=_SCALE,
    )
    fields = {
        "id": f"{reference.image.as_posix()} vs {generated.image.as_posix()}",
        "subject": reference.subject,
        "other_subjects": [] if kind == "photo" else [generated.subject],
        "reference": reference.image,
        "generated": generated.image,
        "generator": GENERATOR,
        "kind": kind,
        "ratings": [rating],
    }
    pair = Pair.model_validate(reference.others | fields)
    pair._origin = reference.origin
    return pair
