"""What the readers share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sics.errors import InputError
from sics.io.jsonl import MAX_FILE_BYTES
from sics.io.spreadsheets import Fields, Rows, plain_name
from sics.records import Source


@dataclass(frozen=True)
class ReadOptions:
    """How `import_pairs` reads the files.

    Args:
        columns: The column for each field. An empty name means that no column is that field.
        raters: The columns of scores, in a table with one column per rater.
        part: A workbook's sheet, or a dataset's split.
        images: The base folder of image paths. The default is the folder of each file.
        references: A folder with one photo, or one subfolder, per subject.
        pattern: Where the paths of generated images have their `{subject}`, `{model}` and `{step}`.
        ranks: Whether the numbers in a form's export are ranks, and not scores.

    Returns:
        Options to pass to `import_pairs` as `layout`.

    Example:
        >>> layout = sics.ReadOptions(columns={"score": "Grade"}, images="photos")
        >>> sics.import_pairs("ratings.csv", "pairs.jsonl", layout)
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    raters: Sequence[str] = ()
    part: str | None = None
    images: str | Path | None = None
    references: str | Path | None = None
    pattern: str | None = None
    ranks: bool = False


class Rank(NamedTuple):
    """An image's place among those that one rater compared. The lowest is the best."""

    group: object
    place: float
    details: Fields
    """The rater, the source and any explanation."""


@dataclass(frozen=True)
class ParsedSource:
    format: str
    rows: Rows
    convert: Callable[[Fields], Fields] = dict
    """Raises `PairError` for a row that it refuses, and `LeftOutError` for one to skip."""
    scale: tuple[float, float] | None = None
    source: Source | None = None
    note: str | None = None
    split: Callable[[Fields], list[tuple[Fields, Rank | None]]] | None = None
    """Replaces `convert` where a row has several pairs, or a rank."""
    shows_rubric: bool = False
    """Whether the raters are known to have used the rubric's own scale."""


class LeftOutError(Exception):
    """A row is skipped. The message is the reason, and rows are counted by reason."""


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 2**20
        raise InputError(f"{path} is larger than {limit} MiB. Split it, or save it as Parquet.")


def choose_part(place: object, names: Sequence[str], wanted: str | None, kind: str) -> str:
    for name in names:
        if plain_name(name) == plain_name(wanted) if wanted else len(names) == 1:
            return name
    raise InputError(f"{place} has the {kind}s {', '.join(names)}. Name one with --{kind}.")
