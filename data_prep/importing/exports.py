"""What rating tools add to a table: nested or prefixed columns, and rows that are no ratings."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sics.errors import InputError, PairError
from sics.io.spreadsheets import Fields, InputTable, as_text, is_blank, is_summary, plain_name
from sics.runtime.logs import warn_once

from .answer_lists import RESPONSES
from .columns import STATUS, LeftOutError, ReadOptions, field_named

_PREFIX = re.compile(r"(input|answer|output)[.:](.+?)(?:\.label)?", re.IGNORECASE)
_ANSWER_FIELDS = ("score", "explanation", "winner", "rank")
_PACKED_ANSWERS = "answer_taskanswers"
# The status of an image, such as `output_status`, says nothing about its rating.
_STATUS_COLUMN = re.compile(r"(?!image|output|gen|model|input)\w*status|state|distributionchannel")
_NOT_SUBMITTED = re.compile(
    r"(\w+_)?(rejected|discarded|draft|preview|spam|skipped|cancell?ed|deleted|expired|returned"
    r"|withdrawn|abandoned|incomplete|unfinished|partial|invalid|synthetic)"
    r"|(survey_)?test|timed_?out|screened_out|in_progress|(validation_status_)?not_approved"
    r"|not_submitted"
)
_BAD_FLAG = re.compile(
    r"(is_|was_)?(rejected|discarded|draft|preview|spam|skipped|tainted|cancell?ed)"
)
_GOOD_FLAG = re.compile(r"(is_)?(finished|submitted)")
# A survey's numeric status is a sum of flags. These are a preview, a test, spam and synthetic.
_SURVEY_FLAGS = 1 | 2 | 8 | 256


def tidy(path: Path, table: InputTable, layout: ReadOptions) -> InputTable:
    """The table with plain columns. A row that is no rating becomes a `LeftOutError`."""
    table = _unpacked(table)
    status = plain_name(layout.columns.get(STATUS, ""))
    if status and status not in table.columns:
        raise InputError(f"{path}: no column {status!r}. It has: {', '.join(table.columns):.500}.")
    checked = [name for name in table.columns if STATUS not in layout.columns or name == status]
    names = _without_prefixes(table, layout)
    # With one column per rater, `rater2_status` is only about the score in `rater2`.
    scores = {name.removesuffix("_score"): name for name in table.columns}
    owned = {f"{rater}_status": scores[rater] for rater in scores if f"{rater}_status" in checked}
    owned = {name: owned[name] for name in owned if len(owned) > 1 or re.search(r"\d", name)}
    checked = [name for name in checked if name not in owned]

    def read(row: Fields | PairError) -> Fields | PairError:
        if isinstance(row, PairError):
            return row
        if table.spellings and is_summary(row.values()):
            return LeftOutError("a total or an average")
        if not is_rated_pair(row) and (reason := not_submitted(row, checked, status)):
            return LeftOutError(reason)
        for name, score in owned.items():
            if reason := not_submitted(row, [name]):
                warn_once(f"{path}: left out the scores of {score} where {reason}.")
                row = row | {score: None}
        return {names.get(name, name): cell for name, cell in row.items()}

    columns = [names.get(name, name) for name in table.columns]
    spellings = {names.get(name, name): text for name, text in table.spellings.items()}
    return InputTable(columns, ((origin, read(row)) for origin, row in table.rows), spellings)


def is_rated_pair(row: Fields) -> bool:
    """Whether it is a row of a pairs file, whose format says that it has the rubric's scale."""
    ratings = row.get("ratings")
    return isinstance(ratings, list) and any(isinstance(r, dict) and "source" in r for r in ratings)


def not_submitted(fields: Fields, columns: Iterable[str], status: str = "") -> str | None:
    """The column and the value which show that an answer was rejected, a trial or not finished."""
    for name in columns:
        if not isinstance(cell := fields.get(name), str | int | float) or is_blank(cell):
            continue
        value = plain_name(as_text(cell))
        if name == STATUS and value.isdecimal() and fields.keys() >= {"startdate", "responseid"}:
            is_bad: object = int(value[:9]) & _SURVEY_FLAGS
        elif _BAD_FLAG.fullmatch(name):
            is_bad = value in ("true", "yes", "1", "x")
        elif _GOOD_FLAG.fullmatch(name):
            is_bad = value in ("false", "no", "0")
        elif name == "reject":  # a requester writes the reason here
            is_bad = "assignmentid" in fields
        else:
            is_status = name == status or _STATUS_COLUMN.fullmatch(name)
            is_list = re.search(r"[\[,;|]", str(cell))
            is_bad = is_status and not is_list and _NOT_SUBMITTED.fullmatch(value)
        if is_bad:
            return f"{name}={as_text(cell):.40}"
    return None


def _without_prefixes(table: InputTable, layout: ReadOptions) -> dict[str, str]:
    """New names for columns such as `Input.reference`. `Input.score` is not a rater's answer."""
    given = set(map(plain_name, [*layout.columns.values(), *layout.raters]))
    taken, names = {*map(field_named, table.columns), *layout.columns, None}, dict[str, str]()
    for column, spelling in table.spellings.items():
        if column not in given and (match := _PREFIX.fullmatch(spelling)):
            field, is_input = field_named(name := plain_name(match[2])), match[1].lower() == "input"
            is_fitting = is_input != (field in _ANSWER_FIELDS) and field != "source"
            if is_fitting and field not in taken and name not in names.values():
                names[column] = name
    return names


def _unpacked(table: InputTable) -> InputTable:
    """Give each nested field and each question its own column."""
    if not ({"fields", "responses"} <= {*table.columns} or _PACKED_ANSWERS in table.columns):
        return table
    rows = [(origin, _unpack(row) if isinstance(row, dict) else row) for origin, row in table.rows]
    columns = {name: None for _, row in rows if isinstance(row, dict) for name in row}
    added = {name: name.replace("_", ".", 1) for name in columns if name.startswith("answer_")}
    spellings = table.spellings and {**added, **table.spellings}
    return replace(table, columns=list(columns), rows=rows, spellings=spellings)


def _unpack(row: Fields) -> Fields:
    row = dict(row)
    for name, ending in ("fields", ""), ("metadata", ""), ("responses", RESPONSES):
        if isinstance(row.get(name), dict):
            row = {plain_name(key) + ending: cell for key, cell in row.pop(name).items()} | row
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        for key, cell in json.loads(row[_PACKED_ANSWERS])[0].items():
            # A group of radio buttons is an object that has `true` for the chosen one.
            if isinstance(cell, dict):
                cell = cell.get("label") or "|".join(k for k, on in cell.items() if on is True)
            row[f"answer_{plain_name(key)}"] = cell
        del row[_PACKED_ANSWERS]
    return row
