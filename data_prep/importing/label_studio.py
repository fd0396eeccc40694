"""Label Studio's exports: JSON, and the flat JSON-MIN, CSV and TSV."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from pydantic import BaseModel

from sics.errors import PairError
from sics.io.spreadsheets import Fields, InputTable, as_number, plain_name

from .columns import ColumnMapping, LeftOutError, ParsedSource, ReadOptions

PAIR_KEY = "sics_pair"
"""The key under which `sics data tasks` stores a task's pair."""
RUBRIC_KEY = "sics_rubric"
"""The key under which it stores the `TaskRubric`, unless the rubric is the default one."""

_BOOKKEEPING = {"annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
_SKIPPED = "was_cancelled"
_LAST_ACTION = "last_action"
_DIMENSIONS = "sics_dimensions"


class TaskRubric(BaseModel):
    """What an import must know of a project's rubric."""

    name: str
    scale: tuple[int, int]
    dimensions: tuple[str, ...]

    @property
    def controls(self) -> dict[str, str]:
        """Each dimension's control. Its own name could be that of a field, or be invalid."""
        return {
            name: "_".join(["dimension", str(number), *re.findall(r"[A-Za-z0-9]+", name)])
            for number, name in enumerate(self.dimensions, start=1)
        }


def is_export(table: InputTable) -> bool:
    columns = set(table.columns)
    return {"data", "annotations"} <= columns or {"annotator", "annotation_id"} <= columns


def read(place: object, table: InputTable, layout: ReadOptions) -> ParsedSource:
    """Return one row per annotation."""
    rows: list[tuple[str, Fields | PairError]] = []
    is_ours = False
    for origin, task in table.rows:
        try:
            flat = [task] if isinstance(task, PairError) else [*map(_with_task, _annotations(task))]
            is_ours |= isinstance(task, dict) and PAIR_KEY in (task.get("data") or task)
        except (AttributeError, LookupError, TypeError, ValueError):
            flat = [PairError("not a task as Label Studio exports it")]
        rows += [(origin, row) for row in flat]
    names = {name: None for _, row in rows if isinstance(row, dict) for name in row}
    own = _SKIPPED, _LAST_ACTION, RUBRIC_KEY, _DIMENSIONS
    names = {name: None for name in names if name not in own}
    if "rater" not in names and "annotator" not in names:
        layout = replace(layout, columns={"score": ""})
    columns = ColumnMapping(place, list(names), layout)

    def convert(row: Fields) -> Fields:
        if row.get(_LAST_ACTION) == "rejected":
            raise LeftOutError("rejected in Label Studio")
        if row.get(_SKIPPED):
            raise LeftOutError("skipped in Label Studio")
        fields = columns(row)
        if rubric := row.get(RUBRIC_KEY):
            given = {"rubric": rubric.name, "scale": rubric.scale} | _read_scores(row[_DIMENSIONS])
            fields["ratings"] = [rating | given for rating in fields["ratings"]]
        return fields

    return ParsedSource("Label Studio", rows, convert, source="human", shows_rubric=is_ours)


def _annotations(task: Fields) -> Iterator[Fields]:
    if "annotations" not in task:
        yield {name: _answer(value) for name, value in task.items() if name not in _BOOKKEEPING}
        return
    data = {"id": task.get("id")} | {plain_name(k): v for k, v in task["data"].items()}
    if not task["annotations"]:
        yield data
    for annotation in task["annotations"]:
        user = annotation.get("completed_by")
        answers = {
            plain_name(result["from_name"]): _answer(result["value"])
            for result in annotation["result"]
            if "from_name" in result
        }
        rater = user.get("email") or user.get("id") if isinstance(user, dict) else user
        state = {name: annotation.get(name) for name in (_SKIPPED, _LAST_ACTION)}
        yield data | answers | {"rater": rater} | state


def _answer(value: object) -> object:
    """The value of a Choices, Rating, Number or TextArea control. A CSV export has it as JSON."""
    if isinstance(value, str) and value.startswith(("[{", '{"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    match value[0] if isinstance(value, list) and len(value) == 1 else value:
        case {"choices": [answer]} | {"rating": answer} | {"number": answer}:
            return answer
        case {"text": [*lines]}:
            return "\n".join(lines)
    return value


def _with_task(row: Fields) -> Fields:
    """Replace the task's id and paths with the stored pair's, and gather its dimensions."""
    pair = row.pop(PAIR_KEY, None) or {}
    if stored := row.pop(RUBRIC_KEY, None):
        rubric = TaskRubric.model_validate(stored)
        answers = {name: row.pop(plain_name(c), None) for name, c in rubric.controls.items()}
        row = {"score": None} | row | {RUBRIC_KEY: rubric, _DIMENSIONS: answers}
    return row | {plain_name(name): value for name, value in pair.items()}


def _read_scores(answers: Fields) -> Fields:
    """A rating's dimensions, and their mean. Empty if the rater answered none."""
    scores = {name: n for name, answer in answers.items() if (n := as_number(answer)) is not None}
    if scores and (missing := [name for name in answers if name not in scores]):
        raise PairError(f"no score for {', '.join(missing)}. Give it in Label Studio.")
    return {"score": fmean(scores.values()), "dimensions": scores} if scores else {}
