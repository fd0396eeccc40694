"""Detects a source's format from its name and its columns, and opens it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sics.chat.prompts import find_reply
from sics.errors import InputError, PairError
from sics.images.folders import images_in
from sics.io.spreadsheets import Fields, InputTable, read_csv
from sics.output_folders import name_folders, read_outputs, read_references
from sics.runtime.logs import log

from . import comparisons, label_studio
from .benchmarks import (
    dreambench_plus_files,
    imagenhub_files,
    read_dreambench_plus,
    read_imagenhub,
    read_lithe,
)
from .columns import ColumnMapping, KnownColumns, ParsedSource, ReadOptions, check_size
from .exports import tidy
from .table_files import is_saved_dataset, read_dataset, read_json_rows, read_parquet, read_xlsx


def open_source(name: str, layout: ReadOptions, among: Sequence[Path]) -> ParsedSource:
    """`among` are all the sources that are read together."""
    path = Path(name)
    if not path.exists() and (path.suffix or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)):
        raise InputError(f"{path} does not exist. Give a file, a folder or a dataset's hub id.")
    if dreambench_plus_files(path):
        return read_dreambench_plus(path, layout)
    if imagenhub_files(path):
        return read_imagenhub(path, layout)
    if path.is_dir() and not _is_dataset(path):
        if not layout.references:
            raise InputError(
                f"{path} contains no dataset and no benchmark's ratings. "
                "If it contains generated images, add --references DIR."
            )
        return read_image_folder(
            path, Path(layout.references), layout.pattern, [p for p in among if _has_outputs(p)]
        )
    table = _read_table(path, layout) if path.is_file() else read_dataset(name, layout.part)
    if label_studio.is_export(table):
        return label_studio.read(path, table, layout)
    if "judges" in table.columns and "concept_id" in table.columns:
        return read_lithe(table, layout, path)
    if "images" in table.columns and {"conversations", "messages"} & set(table.columns):
        return ParsedSource("ShareGPT", table.rows, _sharegpt_row)
    table = tidy(path, table, layout)
    try:
        columns = ColumnMapping(path, table.columns, layout)
    except InputError:
        if compared := comparisons.read(path, table, layout):
            return compared
        raise
    return ParsedSource("a table", table.rows, columns, note=columns.note)


def _has_outputs(path: Path) -> bool:
    has_ratings = dreambench_plus_files(path) or imagenhub_files(path)
    return path.is_dir() and not (has_ratings or _is_dataset(path))


def _is_dataset(folder: Path) -> bool:
    return is_saved_dataset(folder) or any(folder.rglob("*.parquet"))


def _read_table(path: Path, layout: ReadOptions) -> InputTable:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return read_parquet(path)
    check_size(path, path.stat().st_size)
    if suffix in (".csv", ".tsv", ".txt", ".md"):
        return read_csv(path, KnownColumns(layout))
    if suffix in (".xlsx", ".xlsm"):
        return read_xlsx(path, layout)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return read_json_rows(path)
    raise InputError(f"{path}: save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet.")


def _sharegpt_row(row: Fields) -> Fields:
    fields = dict(row)
    turns = fields.pop("conversations", None) or fields.pop("messages", None)
    match fields.pop("images", None), turns:
        case [*references, generated], [_, *_, {"value": str(text)} | {"content": str(text)}]:
            is_number = re.fullmatch(r"\s*[\d.]+\s*", text)
            reply = {"score": text} if is_number else dict(find_reply(text))
        case _:
            raise PairError("a row needs a list of images, and a conversation that ends in a reply")
    rating = {name: fields.pop(name, None) for name in ("rater", "source")} | reply
    return fields | {"reference": references, "generated": generated, "ratings": [rating]}


def read_image_folder(
    outputs: Path, references: Path, pattern: str | None, among: Sequence[Path]
) -> ParsedSource:
    """`among` are all the folders that are read together. They may have files of equal names."""
    return ParsedSource(
        "images", _folder_rows(outputs.resolve(), references, pattern, among or [outputs])
    )


def _folder_rows(
    outputs: Path, references: Path, pattern: str | None, among: Sequence[Path]
) -> Iterator[tuple[str, Fields | PairError]]:
    if outputs.is_relative_to(references.resolve()):
        raise InputError(f"{outputs} is in the references' folder. Give the outputs their own.")
    photos, roots = read_references(references), [folder.resolve() for folder in among]
    found = read_outputs(outputs, photos, pattern, skip=[references])
    name = name_folders(roots)[roots.index(outputs)]
    uses = Counter(p.relative_to(root) for root in roots if roots[1:] for p in images_in(root))
    prefix = f"{name}/" if max(uses.values(), default=0) > 1 else ""
    for path, cause in (found.unmatched | found.ambiguous).items():
        yield str(path), PairError(f"{cause}. The subjects are in {references}")
    for path, subject, model, *_ in found.files:
        fields = {"id": prefix + path.relative_to(outputs).as_posix(), "subject": subject}
        fields["generator"] = prefix + model if model else name
        yield str(path), {**fields, "reference": photos[subject][0], "generated": path}
    if doubtful := found.doubtful:
        log.warning(
            f"took {doubtful[0].path.name} for {doubtful[0].subject}, but its name has more words. "
            f"Such names: {len(doubtful)}. Check that they do not show other subjects."
        )
