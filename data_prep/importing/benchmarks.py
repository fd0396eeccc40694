"""Reads the ratings that DreamBench++, ImagenHub and LITHE have released."""

import os
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from sics.errors import InputError, PairError
from sics.io.jsonl import read_text
from sics.io.spreadsheets import (
    Fields,
    InputTable,
    as_number,
    as_text,
    is_blank,
    plain_name,
    read_csv,
)
from sics.output_folders import read_references
from sics.pairs import locate

from .columns import KnownColumns, ParsedSource, ReadOptions
from .table_files import read_document

_BY_PEOPLE, _BY_MODEL = "group*/*-cp.json", "concept_preservation_full/*.json"
_STYLE_RUBRIC = "dreambench-plus-style"
_IMAGENHUB_NOTE = "The score is semantic consistency, which mixes identity with prompt following."
_LITHE_KEY = ("benchmark", "method", "seed", "concept_id", "prompt_set", "prompt_idx", "rubric")
_LITHE_NOTE = "The score is SI, or TF for SC-40. --column score=PF selects another."
_LITHE_IDENTITY = ("si", "subject_identity", "tf", "target_fidelity")


def dreambench_plus_files(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for pattern in (_BY_PEOPLE, _BY_MODEL) for file in sorted(path.rglob(pattern))]
    return [path] if path.name.endswith("-cp.json") or path.absolute().match(_BY_MODEL) else []


def read_dreambench_plus(path: Path, layout: ReadOptions) -> ParsedSource:
    root = Path(layout.images or path)
    rows = (
        row
        for file in dreambench_plus_files(path)
        for row in _dreambench_plus_rows(file.absolute(), root)
    )
    return ParsedSource("DreamBench++", rows)


def _dreambench_plus_rows(file: Path, root: Path) -> Iterator[tuple[str, Fields | PairError]]:
    by_people, method = file.name.endswith("-cp.json"), file.stem.removesuffix("-cp")
    rater = file.parent.name if by_people else "gpt-4o"
    if not isinstance(scores := read_document(file), dict):
        raise InputError(f"{file}: write an object that maps each item to its score.")
    samples = _samples_folder(root, method)
    first_image = cache(lambda folder: min(folder.glob("*_0.*"), default=None))
    for key, score in scores.items():
        origin = f"{file}, {key!r}"
        if not (match := re.fullmatch(r"((?:live_subject_)?([a-z]+)_[^/]+)-(\d+)", key)):
            yield origin, PairError("the key is not COLLECTION-PROMPT")
            continue
        collection, category, prompt = match.groups()
        rating = {"rater": rater, "score": score, "source": "human" if by_people else "model"}
        # The raters of a style reference were asked another question than identity.
        rating |= {"scale": [0, 4], "rubric": _STYLE_RUBRIC if category == "style" else None}
        fields = {"id": f"{method}/{key}", "subject": collection, "generator": method}
        fields |= {"category": category, "ratings": [rating]}
        if samples:
            generated = samples / "tgt_image" / collection / f"{prompt}_0.jpg"
            text = samples / "text" / collection / f"{prompt}_0.txt"
            # Each prompt has its own copy of the one reference.
            references = samples / "src_image" / collection
            fields["reference"] = first_image(references) or references / generated.name
            fields["generated"] = generated
            fields["prompt"] = read_text(text) if text.is_file() else None
        yield origin, fields


def _samples_folder(root: Path, method: str) -> Path | None:
    """The method's folder. Its name is the method, followed by the method's settings."""
    root = root.resolve()
    folders = [root, *root.glob("*"), *root.glob("samples/*")]
    matches = [f for f in folders if f"{f.name}_".startswith(f"{method}_") and f.is_dir()]
    if len(matches) > 1:
        raise InputError(f"{matches[0]} and {matches[1]} match {method}. Give one as --images.")
    return matches[0] if matches else None


def imagenhub_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob("*_rater*.tsv"))
    return [path] if path.match("*_I[GE]_rater*.tsv") else []


def read_imagenhub(path: Path, layout: ReadOptions) -> ParsedSource:
    """Return one row per cell."""
    rows = (row for file in imagenhub_files(path) for row in _imagenhub_cells(file, layout))
    return ParsedSource("ImagenHub", rows, _imagenhub_row, (0, 1), "human", _IMAGENHUB_NOTE)


def _imagenhub_cells(file: Path, layout: ReadOptions) -> Iterator[tuple[str, Fields | PairError]]:
    root = Path(layout.images or file.parent).resolve()
    # The subject is in `token` for the editing task, and in `input` for generation.
    references = next((f for f in (root / "token", root / "input") if f.is_dir()), None)
    table = read_csv(file, KnownColumns(layout))
    for origin, row in table.rows:
        if isinstance(row, PairError) or is_blank(row.get("uid")):
            yield origin, row if isinstance(row, PairError) else PairError("no uid")
            continue
        uid = row.pop("uid").strip()
        for column, cell in row.items():
            generator = table.spellings[column]
            fields = {"id": f"{generator}/{Path(uid).stem}", "generator": generator}
            if references:
                fields |= {"reference": references / uid, "generated": root / generator / uid}
            yield origin, fields | {"rater": file.stem.rpartition("_")[2], "cell": cell}


def _imagenhub_row(row: Fields) -> Fields:
    fields = dict(row)
    rater, cell = fields.pop("rater"), fields.pop("cell")
    if is_blank(cell):
        return fields
    if not (match := re.fullmatch(r"\s*\[([^,]+),([^,]+)\]\s*", cell)):
        raise PairError(f"{row['generator']}: {cell!r:.40} is not [SC, PQ]")
    dimensions = dict(zip(("SC", "PQ"), map(as_number, match.groups()), strict=True))
    rating = {"rater": rater, "score": dimensions["SC"], "dimensions": dimensions}
    return fields | {"ratings": [rating]}


def read_lithe(table: InputTable, layout: ReadOptions, path: Path) -> ParsedSource:
    column = layout.columns.get("score")
    above = path.resolve().parents if not layout.images else ()
    release = next((folder.parent for folder in above if folder.name == "judges"), None)
    photos = read_references(Path(layout.references)) if layout.references else {}
    names = (plain_name(column),) if column else _LITHE_IDENTITY
    convert = partial(_lithe_row, names, release, set(map(plain_name, photos)))
    return ParsedSource(
        "LITHE", table.rows, convert, (1, 5), "model", None if column else _LITHE_NOTE
    )


def _lithe_row(
    score_names: tuple[str, ...], release: Path | None, subjects: set[str], row: Fields
) -> Fields:
    fields = dict(row)
    if not isinstance(judges := fields.pop("judges", None), dict):
        raise PairError("judges: give an object")
    # The rows are in `judges/`, and their paths start at the folder above it.
    image = fields.pop("image", None)
    if release and isinstance(image, str) and os.path.isfile(path := locate(Path(image), release)):  # noqa: PTH113
        image = str(path)
    # `db_cat` is DreamBooth's `cat`, unless a reference has the longer name.
    subject = as_text(fields.pop("concept_id", None))
    if subject and plain_name(subject) not in subjects:
        subject = subject.removeprefix("db_")
    return {
        "id": "/".join(text for name in _LITHE_KEY if (text := as_text(row.get(name)))),
        "generated": image,
        "subject": subject,
        "generator": fields.pop("method", None),
        "ratings": [
            _lithe_rating(name, judge, score_names) for name, judge in judges.items() if judge
        ],
    } | fields


def _lithe_rating(name: str, judge: object, score_names: tuple[str, ...]) -> Fields:
    if not (isinstance(judge, dict) and isinstance(scores := judge.get("scores") or {}, dict)):
        raise PairError(f"judges.{name}: give an object with its scores")
    dimensions = {key: n for key, value in scores.items() if (n := as_number(value)) is not None}
    return {
        "rater": judge.get("model") or name,
        "score": next((n for key, n in dimensions.items() if plain_name(key) in score_names), None),
        "explanation": as_text(judge.get("reason")) or judge.get("description"),
        "dimensions": dimensions,
    }
