"""Reads the Hugging Face datasets of OSBench and OmniContext, which have the same fields."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from sics.errors import InputError, describe
from sics.images.loading import suffix_of
from sics.io.files import staged
from sics.records import Name, Record
from sics.runtime.extras import require

from .base import SuiteFiles, inside, wrong_layout

_SAVED = ("state.json", "dataset_dict.json")
_BATCH_SIZE = 8


class _DatasetRow(Record):
    key: Name
    task_type: Name
    instruction: Name
    instruction_language: Name = "en"
    input_images: list[dict[str, Any]]


class Instruction(NamedTuple):
    name: str
    task_type: str
    text: str
    inputs: tuple[Path, ...]


def read_instructions(source: SuiteFiles) -> Iterator[Instruction]:
    """The rows in the chosen language. Their embedded images are written to `source.scratch`."""
    folder = source.path.parent if source.path.is_file() else source.path
    for row in _rows(source.path, folder):
        if row.instruction_language == source.language:
            inputs = tuple(_as_file(image, folder, source.scratch) for image in row.input_images)
            yield Instruction(f"{row.task_type}/{row.key}", row.task_type, row.instruction, inputs)


def _rows(path: Path, folder: Path) -> Iterator[_DatasetRow]:
    if path.suffix.lower() == ".parquet" and path.is_file():
        rows = _parquet_rows([path])
    elif any((folder / name).is_file() for name in _SAVED):
        rows = _saved_rows(folder)
    elif files := sorted(path.rglob("[!.]*.parquet")):
        _check_shards(files)
        rows = _parquet_rows(files)
    else:
        raise wrong_layout(path, "data/train-00000-of-00001.parquet")
    require("data")
    for origin, fields in rows:
        try:
            yield _DatasetRow.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{origin}: {describe(error):.500}") from error


def _check_shards(files: Sequence[Path]) -> None:
    for file in files:
        if match := re.fullmatch(r"(.*)\d{5}-of-(\d{5})", file.stem):
            for number in range(int(match[2])):
                if (shard := file.with_stem(f"{match[1]}{number:05}-of-{match[2]}")) not in files:
                    raise InputError(f"{shard} is missing. Download the dataset again.")


def _parquet_rows(files: Sequence[Path]) -> Iterator[tuple[str, object]]:
    import pyarrow.parquet

    for file in files:
        try:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(
                _BATCH_SIZE, columns=list(_DatasetRow.model_fields)
            )
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield f"{file}, row {number}", row
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(
                f"{file} is not a readable Parquet file: {error!s:.300}",
                remedy="A clone without Git LFS has only pointers. Use `hf download`.",
            ) from error


def _saved_rows(folder: Path) -> Iterator[tuple[str, object]]:
    import datasets

    try:
        dataset = datasets.load_from_disk(str(folder))
        for part in dataset.values() if isinstance(dataset, dict) else [dataset]:
            for batch in part.with_format("arrow").iter(_BATCH_SIZE):
                yield from ((str(folder), row) for row in batch.to_pylist())
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} cannot be loaded as a dataset: {error!s:.300}") from error


def _as_file(image: dict[str, Any], folder: Path, scratch: Path) -> Path:
    if not (content := image.get("bytes")):
        return inside(folder, str(image.get("path")), str(folder))
    path = scratch.absolute() / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix_of(content)}"
    if not path.exists():
        with staged(scratch) as partial:
            (partial / path.name).write_bytes(content)
    return path
