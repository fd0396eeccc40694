"""Reads JSON, XLSX, Parquet and `datasets` files as tables. CSV is in `sics.io.spreadsheets`."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from sics.errors import InputError, PairError
from sics.io.jsonl import read_lines, read_text
from sics.io.spreadsheets import (
    HEADER_WITHIN,
    Fields,
    InputTable,
    Line,
    count_known,
    find_table,
    plain_name,
)
from sics.runtime.extras import require

from .columns import KnownColumns, ReadOptions, check_size, choose_part

MAX_DEPTH = 32
_TOO_DEEP = f"nested over {MAX_DEPTH} levels deep"
# Large sheets need openpyxl's streaming reader, which reports no merged cells or unsaved formulas.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNSAVED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_BATCH_SIZE = 64


def read_document(path: Path) -> Any:
    try:
        return _parse(read_text(path))
    except PairError as error:
        raise InputError(f"{path}: {error}") from error


def read_json_rows(path: Path) -> InputTable:
    """Read one object per line, a list of objects, or an object that contains one such list."""
    if _is_json_lines(path):
        lines = enumerate(read_lines(path), start=1)
        rows = [(f"{path}:{number}", _parse_line(line)) for number, line in lines if line.strip()]
    else:
        items = read_document(path)
        if isinstance(items, dict):
            if {"columns", "data"} <= items.keys() or {*map(type, items.values())} == {dict}:
                raise InputError(f'{path}: write a list of objects, as pandas\' orient="records".')
            lists = [v for v in items.values() if isinstance(v, list) and v and type(v[0]) is dict]
            items = lists[0] if len(lists) == 1 and "ratings" not in items else [items]
        if not isinstance(items, list):
            raise InputError(f"{path}: write a list of objects, one per row.")
        rows = [(f"{path}, item {n}", _fields(item)) for n, item in enumerate(items, start=1)]
    if not rows:
        raise InputError(f"{path} has no rows.")
    columns = {name: None for _, row in rows if isinstance(row, dict) for name in row}
    if not columns:
        raise InputError(f"{rows[0][0]}: {rows[0][1] or 'the object is empty'}")
    return InputTable(list(columns), rows)


def _is_json_lines(path: Path) -> bool:
    """Look at the content, because both suffixes are used for both kinds of file."""
    text = read_text(path).strip()
    first, _, rest = text.partition("\n")
    if text.startswith("[") or first.strip() == "{":
        return False
    return path.suffix.lower() != ".json" or (first.rstrip().endswith("}") and bool(rest))


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise PairError(f"not JSON ({error.msg}: {line}column {error.colno})") from error
    except RecursionError:
        raise PairError(_TOO_DEEP) from None
    except ValueError:
        raise PairError("contains a number that is too long") from None


def _parse_line(line: str) -> Fields | PairError:
    try:
        return _fields(_parse(line.strip()))
    except PairError as error:
        return PairError(str(error))


def _fields(item: object) -> Fields | PairError:
    if not isinstance(item, dict):
        return PairError("not an object")
    level: list[Any] = [item]
    for _ in range(MAX_DEPTH):
        children = (part.values() if isinstance(part, dict) else part for part in level)
        level = [value for values in children for value in values if isinstance(value, dict | list)]
        if not level:
            fields = {plain_name(name): value for name, value in item.items()}
            return fields if len(fields) == len(item) else PairError("two keys have the same name")
    return PairError(_TOO_DEEP)


def read_xlsx(path: Path, layout: ReadOptions) -> InputTable:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            tables = [name for name, sheet in sheets.items() if _has_header(path, sheet, layout)]
            names = list(sheets) if layout.part or not tables else tables
            sheet = sheets[choose_part(path, names, layout.part, "sheet")]
            lines = list(_xlsx_lines(path, sheet))
            _fill_merged(path, lines, book._archive.read(sheet._worksheet_path))
            return find_table(path, iter(lines), KnownColumns(layout))
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, ParseError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from error


def _has_header(path: Path, sheet: Any, layout: ReadOptions) -> bool:
    lines = islice(_xlsx_lines(path, sheet), HEADER_WITHIN)
    return any(count_known(cells, KnownColumns(layout)) > 1 for _, cells in lines)


def _xlsx_lines(path: Path, sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs state too few rows
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        values = [_displayed_value(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        yield f"{path}:{number}", values


def _fill_merged(path: Path, lines: list[Line], xml: bytes) -> None:
    """Copy the value of a vertically merged cell into each of its rows."""
    from openpyxl.utils import range_boundaries

    if unsaved := _UNSAVED.search(xml):
        raise InputError(
            f"{path}: the formula in {unsaved[1].decode()} has no saved result. "
            "Open the workbook in a spreadsheet program, and save it."
        )
    for area in _MERGED.findall(xml):
        column, first, _, last = range_boundaries(area.decode())
        rows = [cells for _, cells in lines[first - 1 : last]]
        if rows and len(rows[0]) >= column:
            for cells in filter(None, rows[1:]):
                cells += [None] * (column - len(cells))
                cells[column - 1] = rows[0][column - 1]


def _displayed_value(cell: Any) -> object:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value if isinstance(cell.value, int | float | None) else str(cell.value)


def read_parquet(path: Path) -> InputTable:
    require("data")
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    return _arrow_table(path, file.schema_arrow, file.iter_batches(_BATCH_SIZE))


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").exists() or (folder / "dataset_dict.json").exists()


def read_dataset(name: str, split: str | None) -> InputTable:
    """A folder from `save_to_disk`, a copy of a hub repository, or a hub id."""
    require("data")
    import datasets

    datasets.disable_progress_bars()
    try:
        load = datasets.load_from_disk if is_saved_dataset(Path(name)) else datasets.load_dataset
        data = load(name)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"{name} is not a file or a loadable dataset: {error!s:.300}") from error
    if isinstance(data, dict):
        data = data[choose_part(name, list(data), split, "split")]
    return _arrow_table(
        name, data.features.arrow_schema, data.with_format("arrow").iter(_BATCH_SIZE)
    )


def _arrow_table(place: object, schema: Any, batches: Iterable[Any]) -> InputTable:
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    # A ClassLabel column stores indices into a list of names, not the names.
    labels = {
        column: dict(enumerate(feature["names"]))
        for column, feature in info.get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }

    def rows() -> Iterator[tuple[str, Fields]]:
        for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), start=1):
            row |= {column: names.get(row[column]) for column, names in labels.items()}
            yield f"{place}, row {number}", {plain_name(name): row[name] for name in row}

    return InputTable(list(map(plain_name, schema.names)), rows())
