"""The table reader: finds the table in a CSV file or a sheet, and parses hand-written cells."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from sics.errors import InputError, PairError, describe, refuse
from sics.images.folders import SUFFIXES
from sics.io.jsonl import read_lines

_NO_VALUE = {"", "-", "–", "na", "n/a", "#n/a", "nan", "null", "none"}
# A number and its label: "4 - High", "4: high", "4 (high)" or "4-High".
_FORM_OPTION = re.compile(r"(\d+)(?:(?:\s+[-–]|[-–]\s|\s*[:(])\s*[^\W\d]|[-–][^\W\d_]{2}[^\d.]*$)")
_SECOND_SCORE = re.compile(r"^\d+\W*(?:ish\b|(?:or|to|out of|of|maybe)\s+\d)", re.IGNORECASE)
# Months as spreadsheets abbreviate them in English and in other European languages.
_MONTHS = (
    "jan|janv|january|jän|ene|gen|sty|oca|feb|february|févr?|fev|lut|şub|mar|mars|march|mär|mrz|"
    "mrt|apr|april|avr|abr|kwi|nis|may|mai|mag|mei|maj|jun|june|juin|giu|cze|haz|jul|july|juil|lug|"
    "lip|tem|aug|august|août|ago|sie|ağu|sept?|september|set|wrz|eyl|oct|october|okt|ott|out|paź|"
    "eki|nov|november|lis|kas|dec|december|déc|dez|dic|des|gru|ara|"
    "янв|фев|мар|апр|май|мая|июн|июл|авг|сен|окт|ноя|дек"
)
_DATE = re.compile(
    rf"(\d+\s*[-–./ ]\s*({_MONTHS})\.?|({_MONTHS})-\d+|\d+[-/.]\d+[-/.]\d+)([-/ ]+[\d: ]+)?",
    re.IGNORECASE,
)
_FENCE = re.compile(r"\s*(```+|~~~+)\s*\w*\s*")
_SUMMARY = re.compile(
    r"(grand_|sub_?|overall_)?(totals?|sum|mean|average|avg|median|overall|count|std|stdev|std_dev"
    r"|summe|gesamt|mittelwert|moyenne|promedio|totale|итого|合计|总计|合計|平均|平均值)"
    r"(_(score|rating)s?)?(_n_\d+)?"
)
_FILE_NAME = rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})\b"

CSV_SUFFIXES = (".csv", ".tsv")
MAX_COLUMNS = 1000
HEADER_WITHIN = 50

Line = tuple[str, list[Any]]
Fields = dict[str, Any]
Rows = Iterable[tuple[str, Fields | PairError]]
"""Each row's origin, with its fields or the reason why it cannot be read."""
Parsed = TypeVar("Parsed")


@lru_cache(4096, typed=True)
def plain_name(name: object) -> str:
    """A header or a name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", str(name)).casefold()).strip("_")


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value or value == []


def as_text(value: object) -> str | None:
    """A cell as text. 3.0 becomes "3": data frames store integer columns with gaps as floats."""
    if is_blank(value):
        return None
    if isinstance(value, list | dict):
        raise PairError(f"{value!r:.40} is not one value")
    is_integer = isinstance(value, float) and value.is_integer()
    return (f"{value:.0f}" if is_integer else str(value)).replace("\N{NO-BREAK SPACE}", " ").strip()


def as_number(value: object) -> float | None:
    text = unicodedata.normalize("NFKC", as_text(value) or "").replace("\N{MINUS SIGN}", "-")
    if text.casefold() in _NO_VALUE:
        return None
    if _DATE.fullmatch(text):
        raise PairError(
            f"the score {text!r:.40} is a date. A spreadsheet turns 1/5 into a date, "
            "so write only the number."
        )
    if (option := _FORM_OPTION.match(text)) and not _SECOND_SCORE.search(text):
        return float(option[1])
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", text, re.IGNORECASE):
        raise PairError(f"the score {text!r:.40} is not a number. Write only the number.")
    return float(text.replace(",", "."))


def as_scale(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"\s*(-?\d+(?:\.\d+)?)\s*(?:[-–:,]|\.\.|to)\s*(\d+(?:\.\d+)?)\s*", text)
    if not (match and float(match[1]) < float(match[2])):
        raise InputError(f"--scale {text}: write the lowest score, then the highest, such as 1-5.")
    return float(match[1]), float(match[2])


def images_named(cell: object) -> list[str]:
    """The image files that a cell names: alone or in a question, and there often in brackets."""
    patterns = rf"[\[(]([^\[\]()]+{_FILE_NAME})[\])]", rf"(?<!\S)[\[(\"']*(\S+{_FILE_NAME})"
    text = cell[:1000] if isinstance(cell, str) else ""
    bracketed, others = (re.compile(pattern, re.IGNORECASE) for pattern in patterns)
    names = [*bracketed.findall(text), *others.findall(bracketed.sub(" ", text))]
    return [name.strip() for name in names]


def is_summary(cells: Iterable[object]) -> bool:
    """Whether a sheet's row is a total or an average of other rows."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    words = [t for t in texts if re.match(r"[*_]*[^\W\d]", t) and t.casefold() not in _NO_VALUE]
    is_labelled = words and all(_SUMMARY.fullmatch(plain_name(word)) for word in words)
    return bool(is_labelled) and not any(map(images_named, texts))


@dataclass(frozen=True)
class InputTable:
    columns: Sequence[str]
    rows: Rows
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Each column's name as it is spelled in the sheet, or its title in a second header row."""

    def parse(self, parse_row: Callable[[str, dict[str, str]], Parsed]) -> list[Parsed]:
        """Call `parse_row` with each row's origin and the text of its cells that are not blank.

        One error lists all the rows that cannot be read, or that it refuses with a `PairError` or a
        `ValidationError`.
        """
        parsed, problems = [], []
        for origin, row in self.rows:
            try:
                if isinstance(row, PairError):
                    raise row
                cells = {name: text for name, cell in row.items() if (text := as_text(cell))}
                parsed.append(parse_row(origin, cells))
            except PairError as error:
                problems.append(f"{origin}: {error}")
            except ValidationError as error:
                problems.append(f"{origin}: {describe(error)}")
        refuse(problems)
        return parsed


def count_known(cells: Sequence[object], known: Container[str]) -> int:
    return sum(name in known for name in set(map(plain_name, cells)) if name)


def read_csv(path: Path, known: Container[str]) -> InputTable:
    """The `known` column names, as `plain_name` spells them, show the header and the separator."""

    def count_headers(separator: str) -> tuple[int, int]:
        matches = [(0, 0)]
        for line in islice(read_lines(path), HEADER_WITHIN):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                matches.append((count_known(cells[:MAX_COLUMNS], known), len(cells)))
        return max(matches)

    return find_table(path, _csv_lines(path, max(",;\t|", key=count_headers)), known)


def _csv_lines(path: Path, separator: str) -> Iterator[Line]:
    reader = csv.reader(read_lines(path), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if reader.line_num > start and _swallows_rows(cells, separator):
                raise InputError(
                    f"{path}:{start}: a quote on this line is not closed until line "
                    f"{reader.line_num}, so the rows between would be lost. Close or remove it."
                )
            yield f"{path}:{start}", cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{start}: this row cannot be read ({error}). "
            'Close each quoted cell, and write a quote inside one as "".'
        ) from error


def _swallows_rows(cells: Sequence[str], separator: str) -> bool:
    """Whether a line inside a quoted cell has numbers and file names just where its row has."""
    kinds = {place: kind for place, cell in enumerate(cells) if (kind := _kind_of_cell(cell))}
    width = max((place for place, cell in enumerate(cells, 1) if not is_blank(cell)), default=0)
    lines = separator.join(cells).splitlines()
    # The line with the row's other cells looks like a row in any case.
    for line in lines[:-1] if "\n" in cells[0] else lines[1:]:
        if len(parts := line.split(separator)) >= max(2, width):
            filled = [place for place in kinds if not is_blank(parts[place])]
            if filled and all(_kind_of_cell(parts[place]) == kinds[place] for place in filled):
                return True
    return False


def _kind_of_cell(cell: str) -> str | None:
    if re.fullmatch(r"\s*-?\d+([.,]\d+)?\s*", cell):
        return "number"
    return "file" if re.fullmatch(r"[^\n]*\w\.[A-Za-z]{3,4}\s*", cell) else None


def find_table(path: Path, lines: Iterator[Line], known: Container[str]) -> InputTable:
    """Use the early row with the most known column names as the header. Skip the rows above."""
    lines = (line for line in lines if not all(map(is_blank, line[1])))
    if not (head := list(islice(lines, HEADER_WITHIN))):
        raise InputError(f"{path} has no rows.")
    matches = [count_known(cells, known) for _, cells in head]
    header_index = matches.index(max(matches))
    header_origin, header = head[header_index]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{header_origin}: over the limit of {MAX_COLUMNS:,} columns.")
    below = head[header_index + 1 :]
    below = [line for line in below[:2] if not _is_under_header(line[1])] + below[2:]
    titles = below.pop(0)[1] if _has_titles(header, [cells for _, cells in below]) else []
    columns = [[as_text(c) or "" for c in cells] for cells in zip_longest(header, titles)]
    while columns and not any(columns[-1]):
        columns.pop()
    uses = Counter(plain_name(name) for name, _ in columns)
    names = [
        plain_name(name if name and uses[plain_name(name)] == 1 else f"{name} {title}")
        or f"column_{number}"
        for number, (name, title) in enumerate(columns, start=1)
    ]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{header_origin}: two columns are named {name!r}. Rename one.")
    rows = ((origin, _fields(names, cells)) for origin, cells in _up_to_fence(chain(below, lines)))
    spellings = (name if images_named(name) else title or name for name, title in columns)
    return InputTable(names, rows, dict(zip(names, spellings, strict=True)))


def _is_under_header(cells: Sequence[object]) -> bool:
    """Whether it is a Markdown table's rule, or a survey's row of internal ids."""
    texts = list(filter(None, map(as_text, cells)))
    is_rule = all(re.fullmatch(":?-+:?", text) for text in texts)
    return is_rule or any(re.match(r"\{\W*ImportId", text) for text in texts)


def _has_titles(header: Sequence[object], rows: Sequence[Sequence[object]]) -> bool:
    """Whether the first row is a second header, as a survey's row of questions is.

    It has no number. It repeats names of the header, or names images above columns of answers.
    """
    if not rows or any(_kind_of_cell(str(cell)) == "number" for cell in rows[0]):
        return False
    repeats = answered = 0
    for name, title, *cells in zip_longest(header, *rows):
        plain = [plain_name(as_text(cell) or "").replace("_", "") for cell in (name, title)]
        repeats += bool(plain[0]) and plain[0] == plain[1]
        if images_named(title):
            if any(map(images_named, cells)):
                return False
            answered += any(re.match(r"\s*#?\d", str(cell)) for cell in cells)
    return max(repeats, answered) > 1


def _up_to_fence(lines: Iterator[Line]) -> Iterator[Line]:
    """A table that was copied from a chat or a document may still end in its Markdown fence."""
    for origin, cells in lines:
        first, *others = cells
        if not (isinstance(first, str) and _FENCE.fullmatch(first) and all(map(is_blank, others))):
            yield origin, cells
        elif after := next(lines, None):
            raise InputError(
                f"{after[0]}: this line follows the Markdown fence that ends the table. "
                "Remove the fence, and any text that is not a row."
            )


def _fields(names: Sequence[str], cells: Sequence[Any]) -> Fields | PairError:
    if not all(map(is_blank, cells[len(names) :])):
        return PairError(
            f"more cells than the header's {len(names)}. "
            "Put quotes around text or a decimal that contains the separator."
        )
    return dict(zip_longest(names, cells[: len(names)]))
