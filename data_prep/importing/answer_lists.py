"""Rows that have several raters' answers: as parallel lists, or as a list of objects."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sics.errors import PairError
from sics.io.spreadsheets import Fields, as_text, is_blank, plain_name

RESPONSES = "_responses"
"""The ending of a question's column, beside `QUESTION_responses_users` and `…_status`."""
SCORE_LISTS = ("scores", "score_responses", "rating_responses", "responses")

_PEOPLE = ("rater", "annotator", "worker", "user")
_LISTS = {
    "rater": [start + end for start in _PEOPLE for end in ("s", "_ids", "_names")],
    "status": ["statuses", "status"],
    "source": [],
    "explanation": ["explanations", "reasons", "rationales"],
}
_KEYS = {
    "score": ["value", "rating"],
    "rater": [start + end for start in _PEOPLE for end in ("", "_id")],
}
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")


def read_answers(
    row: Fields, columns: Mapping[str, str], status: str | None
) -> tuple[list[Fields], set[str]]:
    """The row's ratings and the columns that they came from. Both are empty if it has no list.

    `columns` has the column of each field, and `status` is the one that the user named.
    """
    name = columns.get("score" if is_blank(row.get(columns.get("ratings", ""))) else "ratings", "")
    is_plural = name in ("ratings", *SCORE_LISTS) or name.endswith(RESPONSES)
    if not (scores := _as_list(row.get(name), is_plural)):
        return [], set()
    answers, used = list(map(_as_answer, scores)), set[str]()
    given = {**columns, "status": status}
    for field, usual in _LISTS.items():
        own = f"{name}_{'users' if field == 'rater' else field}"
        column = next((c for c in [given.get(field), own, *usual] if c in row), None)
        if not column or all(field in answer for answer in answers):
            continue
        can_split = field == "rater" and is_plural and column in usual
        values = _as_list(row[column], can_split and not str(row[column]).isdigit())
        if values is None:
            values = [row[column]] * len(answers) if column == given.get(field) else []
        elif field == "explanation" and (by_rater := _by_rater(row, column, values)):
            values = [by_rater.get(as_text(answer.get("rater"))) for answer in answers]
        elif values and len(values) != len(answers):
            raise PairError(
                f"{name} has {len(answers)} items, and {column} has {len(values)}. "
                "Give each score its own item in both."
            )
        used |= {column, f"{column}_users", f"{column}_status"} if values else set()
        for answer, value in zip(answers, values, strict=False):
            answer.setdefault(field, value)
    # Without its raters, a list might be one rater's dimensions, and 4,5 might be a decimal.
    is_doubtful = not is_plural or re.fullmatch(r"\s*\d+,\d+\s*", str(row[name]))
    if is_doubtful and len({str(answer.get("rater")) for answer in answers}) < len(answers):
        raise PairError(
            f"{row[name]!r:.40} is not one value. If these are several raters' scores, "
            "add a list of the raters."
        )
    return answers, used


def _as_answer(item: object) -> Fields:
    if not isinstance(item, dict):
        return {"score": item}
    answer = {plain_name(key): value for key, value in item.items()}
    for field, keys in _KEYS.items():
        if field not in answer and (key := next((k for k in keys if k in answer), None)):
            answer[field] = answer.pop(key)
    return answer if answer.keys() & {"score", "dimensions", "rater"} else {"score": item}


def _by_rater(row: Fields, column: str, values: list[Any]) -> dict[str | None, object]:
    """The answers to an optional question have their own raters, who may be fewer."""
    answers = list(map(_as_answer, values))
    raters = _as_list(row.get(f"{column}_users")) or [answer.get("rater") for answer in answers]
    return {as_text(r): a.get("score") for r, a in zip(raters, answers, strict=False) if r}


def _as_list(cell: object, can_split: bool = False) -> list[Any] | None:
    """A list, as JSON has it or as Python and NumPy print it. None if the cell is no list."""
    if isinstance(cell, dict) and {type(value) for value in cell.values()} == {list}:
        with suppress(ValueError):  # `datasets` stores a list of objects as an object of lists
            return [dict(zip(cell, item, strict=True)) for item in zip(*cell.values(), strict=True)]
    if not isinstance(cell, str) or is_blank(cell):
        return cell if isinstance(cell, list) else None
    if not ((text := cell.strip()).startswith("[") and text.endswith("]")):
        separator = next((mark for mark in ";|" if mark in text), ",")
        return text.split(separator) if can_split else None
    with suppress(ValueError, RecursionError):
        return list(json.loads(text))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text[1:].lstrip().startswith("{"):
            return list(ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", text)))
        items = _ITEM.findall(text[1:-1])
        items = [None if item == "None" else item for item in items]
        return [ast.literal_eval(item) if item and item[0] in "'\"" else item for item in items]
    return None
