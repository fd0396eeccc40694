"""Reads prompts from a pairs file, JSON Lines with no ids, a table or a text file."""

from pathlib import Path

from sics.errors import InputError, PairError
from sics.io.jsonl import read_lines, read_rows
from sics.io.spreadsheets import CSV_SUFFIXES, Fields, read_csv
from sics.pairs import read_pairs
from sics.records import ExtensibleRecord, Pair, Row, Text


class _PromptRow(Row, ExtensibleRecord):
    id: str = ""
    prompt: Text = None


def read_prompts(path: Path) -> list[Pair]:
    """A row without an id is named by its line. A row may lack a prompt, but not every row."""
    if (suffix := path.suffix.lower()) == ".txt":
        lines = enumerate(read_lines(path), start=1)
        rows = [_row(f"{path}:{n}", {"prompt": line}) for n, line in lines if line.strip()]
    elif suffix in CSV_SUFFIXES:
        rows = _table_rows(path)
    else:
        rows = _json_rows(path)
    if not any(row.prompt for row in rows):
        raise InputError(f'{path} has no "prompt". `sics data caption` writes prompts for images.')
    return rows


def _json_rows(path: Path) -> list[Pair]:
    rows = read_rows(path, _PromptRow)
    if any(row.id for row in rows):
        return read_pairs(path)
    return [_row(row.origin, row.others | {"prompt": row.prompt}) for row in rows]


def _table_rows(path: Path) -> list[Pair]:
    origins: dict[str, str] = {}

    def parse_row(origin: str, cells: Fields) -> Pair:
        row = _row(origin, cells)
        if (first := origins.setdefault(row.id, origin)) != origin:
            raise PairError(f"id {row.id!r} is already at {first}. Give each its own id.")
        return row

    return read_csv(path, {"prompt"}).parse(parse_row)


def _row(origin: str, fields: Fields) -> Pair:
    """Only a pairs file has images and ratings."""
    others = {name: value for name, value in fields.items() if name not in Pair.model_fields}
    name = fields.get("id") or origin.rpartition(":")[2]
    row = Pair.model_validate(others | {"id": name, "prompt": fields.get("prompt")})
    row._origin = origin
    return row
