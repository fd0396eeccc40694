"""The user's own references and prompts, measured as DSH-Bench is."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from sics.chat.prompts import check_references
from sics.errors import InputError, PairError, refuse
from sics.images.folders import SUFFIXES
from sics.io.jsonl import read_rows
from sics.io.spreadsheets import CSV_SUFFIXES, as_text, plain_name
from sics.records import Name, Text
from sics.references import Reference, files_of
from sics.rubric import Rubric, load_rubric
from sics.subjects import check_names, split_by_subject

from . import dsh
from .base import Case, Suite, SuiteFiles, SuiteRow, find_file, inside, read_table_rows

CASES_FILE = "cases.csv"
_MAIN = ("reference", "prompt")


def _as_references(value: object) -> object:
    """A cell has paths with `|` between them, or the JSON of references with boxes or masks."""
    if isinstance(value, str) and value.lstrip("[ ").startswith("{"):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        return [part for part in value.split("|") if part.strip()]
    return [value] if isinstance(value, dict) else value or []


def _joined(value: object) -> object:
    is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return "|".join(value) if isinstance(value, list) and is_names else value


class _CustomRow(SuiteRow):
    id: Annotated[str, BeforeValidator(lambda value: as_text(value) or "")] = ""
    reference: Annotated[list[Name | dict[str, Any]], BeforeValidator(_as_references)] = []
    prompt: Text = None
    subject: Annotated[Text, BeforeValidator(_joined)] = None

    @model_validator(mode="before")
    @classmethod
    def _plain_names(cls, fields: Any) -> Any:
        return {plain_name(k): v for k, v in fields.items()} if isinstance(fields, dict) else fields


def _read(source: SuiteFiles) -> list[Case]:
    file = find_file(source.path, CASES_FILE, "cases.jsonl")
    if file.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"{file}: save the cases as CSV or JSON Lines.")
    is_table = file.suffix.lower() in CSV_SUFFIXES
    rows = read_table_rows(file, _CustomRow, _MAIN) if is_table else read_rows(file, _CustomRow)
    rubric, seen = load_rubric(source.rubric), Counter[str]()
    owners: dict[str, Path] = {}
    cases: list[Case] = []
    problems: list[str] = []
    if rows and rubric.roles.reference is not None and not any(row.reference for row in rows):
        columns = f" It has: {', '.join(rows[0].others)}." if any(rows[0].others) else ""
        raise InputError(f'{file}: no row has a "reference".{columns}')
    for row in rows:
        try:
            cases.append(_case(row, file.parent, rubric, seen, owners))
        except PairError as error:
            problems.append(f'{row.origin}: {error}. Correct its "reference".')
        except InputError as error:
            problems += error.problems
    refuse(problems)
    return cases


def _case(
    row: _CustomRow, folder: Path, rubric: Rubric, seen: Counter[str], owners: dict[str, Path]
) -> Case:
    given = _read_references(row, folder)
    references = tuple(dict.fromkeys(files_of(reference)[0] for reference in given))
    judged = given if rubric.roles.reference is not None else ()
    for views in split_by_subject(judged).values():
        check_references(rubric, len(views))
    if names := "+".join(filter(None, split_by_subject(given))):
        row.subject = row.subject if row.subject and "|" not in row.subject else names
    subject = row.subject or (references[0].stem if references else row.id or "case")
    is_named_after_file = references and not row.subject
    if is_named_after_file and owners.setdefault(subject, references[0]) != references[0]:
        raise InputError(f'{row.origin}: two references are named {subject}. Add a "subject".')
    name = row.id.replace("\\", "/") or f"{subject}/{seen[subject]}"
    seen[subject] += 1
    if (suffix := Path(name).suffix).lower() in SUFFIXES:
        name = name.removesuffix(suffix)
    scalars = {k: v for k, v in row.others.items() if not isinstance(v, list | dict)}
    groups = {field: text for field, value in scalars.items() if (text := as_text(value))}
    return Case(name, subject, references, row.prompt, dsh.asks(rubric, judged), groups)


def _read_references(row: _CustomRow, folder: Path) -> tuple[Path | Reference, ...]:
    """`duck|dog` as the subject names the references in order."""
    items = [
        Reference.from_fields(r) if isinstance(r, dict) else Reference(r) for r in row.reference
    ]
    if len(items) > 1 and len(names := (row.subject or "").split("|")) > 1:
        if len(names) != len(items):
            raise PairError(f"{len(names)} subjects for {len(items)} references. Name each one")
        items = [
            replace(item, name=item.name or name) for item, name in zip(items, names, strict=True)
        ]
    check_names(items)
    items = [item.map_images(lambda name: inside(folder, name, row.origin)) for item in items]
    return tuple(files_of(item)[0] if item == Reference(item.image) else item for item in items)


SUITE = Suite(
    "custom",
    "Your own suite",
    "your references and prompts, with any fields to break down by",
    _read,
    dsh.SUITE.metrics,
    ranked_by=dsh.SUITE.ranked_by,
    by_default=("sp",),
)


def under(rubric: str) -> Suite:
    return replace(SUITE, metrics=dsh.metrics(load_rubric(rubric).scale))
