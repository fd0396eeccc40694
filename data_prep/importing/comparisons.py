"""Tables that compare images: choices between two, ranks, and forms with a column per image."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from sics.errors import InputError, PairError, attempt
from sics.io.spreadsheets import (
    Fields,
    InputTable,
    as_number,
    as_text,
    images_named,
    is_blank,
    plain_name,
)
from sics.output_folders import SubjectMatcher, read_references

from .columns import (
    COMPARISON_NAMES,
    RESPONSE_COLUMNS,
    WORKER_COLUMNS,
    ColumnMapping,
    ParsedSource,
    Rank,
    ReadOptions,
)

_RANKS = {
    **dict.fromkeys(["a", "image_a", "model_a", "left", "first", "1", "image_1"], (1, 2)),
    **dict.fromkeys(["b", "image_b", "model_b", "right", "second", "2", "image_2"], (2, 1)),
    **dict.fromkeys(["tie", "tie_bothbad", "equal", "same", "both", "neither", "draw"], (1, 1)),
}
_GROUP_COLUMNS = ("group", "case", "question", "task")
_RESPONDENT_COLUMNS = (
    "rater",
    "name",
    "your_name",
    "what_is_your_name",
    "email",
    "email_address",
    "username",
    "recipientemail",
    *WORKER_COLUMNS,
    *RESPONSE_COLUMNS,
    "response_id",
)
_TIMING = re.compile(r"(first_click|last_click|page_submit|click_count)$")
_SEEN_AND_UNANSWERED = "-99"
_ORDINAL = re.compile(r"(?:rank\s*#?|#)\s*(\d+)|(\d+)\s*(?:st|nd|rd|th)\b.*", re.IGNORECASE)


def read(path: Path, table: InputTable, layout: ReadOptions) -> ParsedSource | None:
    """None if the table has none of these layouts."""
    found = {
        field: next((name for name in names if name in table.columns), None)
        for field, names in COMPARISON_NAMES.items()
    }
    for field in layout.columns.keys() & found.keys():
        if (name := plain_name(layout.columns[field])) not in table.columns:
            raise InputError(
                f"{path}: no column {name!r}. It has: {', '.join(table.columns):.500}."
            )
        found[field] = name
    others = {field: name for field, name in layout.columns.items() if field not in found}
    layout = replace(layout, columns=others | {"score": ""})
    match found:
        case {"image_a": str(first), "image_b": str(second), "winner": str(winner)}:
            return _read_choices(path, table, layout, (first, second), winner)
        case {"chosen": str(first), "rejected": str(second)}:
            return _read_choices(path, table, layout, (first, second), None)
        case {"image_a": str(), "image_b": str()}:
            raise InputError(f"{path}: no column says which image won. Add --column winner=NAME.")
        case {"rank": str(column)}:
            return _read_ranks(path, table, layout, column)
    return _read_form(table, layout)


def _rank(fields: Fields, group: object, place: float | None) -> Rank | None:
    (rating,) = fields.pop("ratings")
    return None if place is None else Rank(group, place, rating)


def _read_choices(
    path: Path, table: InputTable, layout: ReadOptions, images: Sequence[str], winner: str | None
) -> ParsedSource:
    endings = ("a", "b") if winner else ("chosen", "rejected")
    names = [[f"model_{e}", f"generator_{e}", f"{e}_model"] for e in endings]
    generators = [next((n for n in side if n in table.columns), None) for side in names]
    rest = [name for name in table.columns if name not in (images[1], winner, *generators)]
    columns = {**layout.columns, "generated": images[0]}
    mapping = ColumnMapping(path, rest, replace(layout, columns=columns))

    def split(row: Fields) -> list[tuple[Fields, Rank | None]]:
        if any(is_blank(row.get(name)) for name in images) or row[images[0]] == row[images[1]]:
            raise PairError(f"give two different images, in {' and '.join(images)}")
        places = _read_winner(row.get(winner), [row[n] for n in images]) if winner else (1, 2)
        sides, group = [], object()
        for image, generator, place in zip(images, generators, places, strict=True):
            fields = mapping(row) | {"generated": row[image]}
            fields |= {"generator": row.get(generator)} if generator else {}
            # The row's id names the comparison. Each pair is named after its image.
            fields["ratings"][0]["comparison"] = as_text(fields.pop("id", None))
            sides.append((fields, _rank(fields, group, place)))
        return sides

    return ParsedSource("choices between two images", table.rows, split=split)


def _read_winner(cell: object, images: Sequence[object]) -> Sequence[int | None]:
    if not (text := as_text(cell)):
        return None, None
    paths = (f"/{str(image).strip()}".replace("\\", "/") for image in images)
    ending = f"/{text}".replace("\\", "/")
    named = [side for side, path in zip("ab", paths, strict=True) if path.endswith(ending)]
    if not (places := _RANKS.get(named[0] if len(named) == 1 else plain_name(text))):
        raise PairError(f"the winner {text!r:.40} is not A, B, tie or the name of one image")
    return places


def _read_ranks(path: Path, table: InputTable, layout: ReadOptions, column: str) -> ParsedSource:
    mapping = ColumnMapping(path, [name for name in table.columns if name != column], layout)
    groups = [name for name in _GROUP_COLUMNS if name in table.columns]

    def split(row: Fields) -> list[tuple[Fields, Rank | None]]:
        fields, group = mapping(row), tuple(as_text(row.get(name)) for name in groups)
        return [(fields, _rank(fields, group, _read_rank(row.get(column))))]

    note = "Rank 1 is the best. Images are compared if they share a reference, prompt and rater."
    return ParsedSource("ranks", table.rows, split=split, note=note)


def _read_rank(cell: object) -> float | None:
    ordinal = _ORDINAL.fullmatch(as_text(cell) or "")
    return float(ordinal[1] or ordinal[2]) if ordinal else as_number(cell)


def _images_by_column(table: InputTable, references: Collection[str]) -> dict[str, str]:
    """A question may also name the reference, which is the image that more questions have."""
    named = {name: images_named(text) for name, text in table.spellings.items()}
    uses = Counter(image for images in named.values() for image in images)
    order = {image: (Path(image).name in references, count) for image, count in uses.items()}
    return {name: min(images, key=order.__getitem__) for name, images in named.items() if images}


def _read_form(table: InputTable, layout: ReadOptions) -> ParsedSource | None:
    photos = read_references(Path(layout.references)) if layout.references else {}
    images = _images_by_column(table, {path.name for paths in photos.values() for path in paths})
    images = {name: image for name, image in images.items() if not _TIMING.search(name)}
    if len(images) < 2 or not (rows := list(table.rows)):
        return None
    answers = [row for _, row in rows if isinstance(row, dict)]
    if any(images_named(row[name]) for row in answers[:1] for name in images):
        return None  # a table of pairs that has no header
    for row in answers:
        row |= {name: None for name in row if as_text(row[name]) == _SEEN_AND_UNANSWERED}

    @cache
    def has_numbers(name: str) -> bool:
        return any(isinstance(attempt(_read_rank, row.get(name)), float) for row in answers)

    # Another question about the same image, with no number among its answers, asks for the reason.
    numbers_first = sorted(images, key=has_numbers, reverse=True)
    first = {images[name]: name for name in reversed(numbers_first)}
    reasons = {
        image: name
        for name, image in images.items()
        if name != first[image] and not has_numbers(name)
    }
    images = {name: image for name, image in images.items() if name != reasons.get(image)}
    columns = {plain_name(text): name for name, text in table.spellings.items()}
    columns |= {name: name for name in table.columns}
    if (given := plain_name(layout.columns.get("rater", ""))) and given not in columns:
        raise InputError(f"--column rater: the form has no column {layout.columns['rater']!r}.")
    raters = [columns[name] for name in (given, *_RESPONDENT_COLUMNS) if name and name in columns]
    for name, image in images.items() if raters else ():
        if name != first[image] and any(row.get(name) and row.get(first[image]) for row in answers):
            raise InputError(
                f"the columns {first[image]} and {name} both have numbers for {image}. "
                "Delete the one that is not its score."
            )
    matcher = SubjectMatcher(photos) if photos else None
    if layout.ranks and not matcher:
        raise InputError("a form's ranks need --references, to tell which images were compared.")

    def split(row: Fields) -> list[tuple[Fields, Rank | None]]:
        sides, group = [], object()
        names = filter(None, (as_text(row.get(name)) for name in raters))
        rater = next((name for name in names if not plain_name(name).startswith("anonym")), None)
        for name, image in images.items():
            rating = {"rater": rater, "explanation": row.get(reasons.get(image, ""))}
            fields: Fields = {"generated": image, "ratings": [rating]}
            cell = row.get(name)
            try:
                if matcher:
                    fields["subject"] = matcher(Path(image.replace("\\", "/")))
                if layout.ranks or _ORDINAL.fullmatch(as_text(cell) or ""):
                    sides.append((fields, _rank(fields, group, _read_rank(cell))))
                else:
                    rating["score"] = as_number(cell)
                    sides.append((fields, None))
            except PairError as error:
                raise PairError(f"{image}: {error}") from error
        return sides

    note = "" if layout.ranks else "Its numbers are read as scores. If they are ranks, add --ranks."
    note += "" if raters else " No column names the rater. To give one, add --column rater=NAME."
    questions = (name for name in table.columns if re.fullmatch(r"q\d[\d_]*", name))
    if unread := [name for name in questions if name not in images and has_numbers(name)]:
        note += f" Not read, because the question names no image: {', '.join(unread):.200}."
    return ParsedSource("a form", rows, split=split, note=note)
