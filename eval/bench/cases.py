"""A suite's cases: choosing, grouping and counting them, and writing them for a generator."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sics.errors import InputError, refuse
from sics.io.files import write_lines
from sics.io.jsonl import to_lines
from sics.io.outputs import Claim, claim
from sics.io.spreadsheets import plain_name
from sics.reports.tables import Table
from sics.runtime.logs import warn_once
from sics.subjects import SubjectSpellings

from .suites.base import Case, Suite, SuiteFiles

BILINGUAL = ("prism", "osbench", "omnicontext")
CROSS = " × "
TIERS = {"easy": 0, "mid": 1, "medium": 1, "hard": 2}
_MAX_GROUPS = 60

Groups = dict[str, dict[str, list[int]]]
"""By field and value, the indices of the cases."""


def file_key(name: str) -> str:
    """Some file systems ignore case, and some normalise accents."""
    return unicodedata.normalize("NFC", name).casefold()


def read_cases(suite: Suite, source: SuiteFiles) -> list[Case]:
    if not (cases := suite.read(source)):
        language = f" in the language {source.language}" if suite.name in BILINGUAL else ""
        raise InputError(f"{source.path} contains no {suite.name} case{language}.")
    refuse(list(_unusable_names(cases, source.path)))
    spelling = SubjectSpellings()
    return [replace(case, subject=spelling(case.subject)) for case in cases]


def choose_cases(cases: Sequence[Case], only: Sequence[tuple[str, str]]) -> list[Case]:
    """Filter by `(field, value)` tuples. A case must match one of the values of each field."""
    allowed: dict[str, set[str]] = defaultdict(set)
    for name, value in only:
        field = _field(name, cases, "--only")
        known = {str(case.group(field)) for case in cases if case.group(field)}
        if not (values := {option for option in known if file_key(option) == file_key(value)}):
            options = ", ".join(sorted(known))
            raise InputError(f"--only: no {field} is {value!r}. Use: {options:.400}")
        allowed[field] |= values
    if not (selected := [c for c in cases if all(c.group(f) in allowed[f] for f in allowed)]):
        raise InputError("no case matches every --only.")
    return selected


def _unusable_names(cases: Sequence[Case], path: Path) -> Iterator[str]:
    seen = set()
    for case in cases:
        if any(not part or part.startswith(".") for part in case.id.split("/")):
            yield f"{path}: {case.id!r:.200} cannot name a file inside an output folder."
        elif file_key(case.id) in seen:
            yield f"{path}: two cases are named {case.id!r:.200}. Use different names."
        seen.add(file_key(case.id))


def _field(name: str, cases: Sequence[Case], flag: str) -> str:
    known = dict.fromkeys(["subject", *(field for case in cases for field in case.groups)])
    if plain_name(name) not in known:
        raise InputError(f"{flag}: the cases have no {name!r}. They have: {', '.join(known)}.")
    return plain_name(name)


def group_cases(suite: Suite, cases: Sequence[Case], by: Sequence[str] = ()) -> Groups:
    """Group the cases by the suite's default fields, then by the fields in `by`."""
    asked = ["+".join(_field(name, cases, "--by") for name in word.split("+")) for word in by]
    defaults = suite.breakdowns or _fields_with_few_values(cases)
    by_field: Groups = {}
    for fields in (word.split("+") for word in [*defaults, *asked]):
        groups, spellings = defaultdict(list), dict[str, str]()
        for index, case in enumerate(cases):
            if all(values := [case.group(field) or "" for field in fields]):
                name = CROSS.join(values)
                groups[spellings.setdefault(file_key(name), name)].append(index)
        if groups:
            by_field[CROSS.join(fields)] = dict(sorted(groups.items(), key=_group_order))
    return by_field


def _group_order(group: tuple[str, object]) -> tuple[int, str]:
    return TIERS.get(group[0].partition(CROSS)[0], len(TIERS)), group[0]


def _fields_with_few_values(cases: Sequence[Case]) -> list[str]:
    fields = dict.fromkeys([*(field for case in cases for field in case.groups), "subject"])
    few = [f for f in fields if 1 < len({case.group(f) for case in cases}) <= _MAX_GROUPS]
    return [*few, "difficulty+scenario"] if {"difficulty", "scenario"} <= set(few) else few


def count_subjects(cases: Sequence[Case]) -> int:
    return len({case.subject for case in cases})


def count_table(cases: Sequence[Case], groups: Groups) -> Table:
    rows = [
        [field, value, count_subjects([cases[index] for index in indices]), len(indices)]
        for field, values in groups.items()
        for value, indices in values.items()
    ]
    total = ["all", "", count_subjects(cases), len(cases)]
    return Table(["Field", "Group", "Subjects", "Cases"], [total, *rows])  # type: ignore[list-item]


def output_name(suite: Suite, case: Case, sample: object = 0) -> Path:
    numbered = "{sample}" in suite.output_name or str(sample) == "0"
    name = case.id if numbered else f"{case.id}_{sample}"
    return Path(suite.folder, suite.output_name.format(case=name, sample=sample))


def own_fields(case: Case, taken: Collection[str]) -> dict[str, str]:
    """The case's groups, for a row that already has the `taken` fields."""
    fields = {}
    for name, value in case.groups.items():
        free = name
        while free in taken or (free != name and free in case.groups):
            free = f"case_{free}"
        if free != name:
            warn_once(f'the cases\' "{name}" is written as "{free}", because that name is taken.')
        fields[free] = value
    return fields


def claim_cases(path: Path, data: Path, overwrite: bool) -> AbstractContextManager[Claim]:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"--cases writes JSON Lines. Name the file {path.stem}.jsonl.")
    signature = '"sample": 0, "subject": '
    return claim(path, inputs=[data], overwrite=overwrite, signature=signature, flag="--cases")


def write_cases(path: Path, suite: Suite, cases: Sequence[Case], samples: int) -> None:
    """Write one line per image to generate."""

    def row(case: Case, sample: int) -> dict[str, Any]:
        references = [str(reference.absolute()) for reference in case.references]
        fields = {
            "id": case.id,
            "sample": sample,
            "subject": case.subject,
            "reference": references[0] if references else None,
            "references": references,
            "prompt": case.prompt,
            "output": output_name(suite, case, sample).as_posix(),
        }
        return fields | own_fields(case, fields)

    write_lines(path, (to_lines(row(case, n) for n in range(samples)) for case in cases))
