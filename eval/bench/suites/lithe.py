"""Reads LITHE's rows: JSON Lines, or the tables of prompts and scores in its repository."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from sics.errors import InputError, attempt, refuse
from sics.images.folders import walk_images
from sics.io.jsonl import read_rows
from sics.io.spreadsheets import Fields, as_number, as_text, is_blank, plain_name
from sics.records import Name, Record, Text, Verdict
from sics.rubric import Rubric, load_rubric

from .base import (
    Case,
    NameReader,
    OutputName,
    ReleasedVerdicts,
    ScoringTask,
    Suite,
    SuiteFiles,
    SuiteRow,
    VerdictMetric,
    inside,
    is_result,
    read_table_rows,
    scaled,
    wrong_layout,
)

LEGACY = "identity_legacy_si_pf_vq"
_REQUIRED = ("concept_id", "prompt_idx")
_SCORE_COLUMN = re.compile(r"(.+)_(si|tf|pf|vq|sbd|cn)")
_TEXT = BeforeValidator(lambda value: value if isinstance(value, list | dict) else as_text(value))
_Key = Annotated[Name, _TEXT]
_TASK = "panel"
_DIMENSIONS = {
    "SI": "Subject identity",
    "TF": "Target fidelity",
    "PF": "Prompt following",
    "VQ": "Visual quality",
    "SBD": "Subject-background disentanglement",
    "CN": "Class naturalness",
}
_SHORT = {plain_name(word): short for short, long in _DIMENSIONS.items() for word in (short, long)}
_FIELDS = ("benchmark", "rubric", "prompt_set", "group")
_IMAGE = re.compile(
    r"(?:(?P<benchmark>[^/]+)/)?(?P<method>[^/]+)/seed_(?P<seed>\d+)/"
    r"(?P<concept>[^/]+)__p(?P<prompt>\d+)\.\w+$"
)


class Judgement(Record):
    scores: dict[str, Any] | None = None
    description: Text = None
    reason: Text = None
    followup_fields: list[str] | None = None


class LitheRow(SuiteRow):
    concept_id: _Key
    prompt_idx: _Key
    prompt: Text = None
    benchmark: Text = None
    prompt_set: Text = None
    group: Text = None
    rubric: Annotated[
        Literal["identity", "sc40", "identity_legacy_si_pf_vq"],
        BeforeValidator(lambda name: LEGACY if name == "legacy_si_pf_vq" else name),
    ] = "identity"
    method: Text = None
    seed: Annotated[str | None, _TEXT] = None
    judges: dict[str, Judgement | None] | None = None

    @property
    def prompt_key(self) -> tuple[str | None, ...]:
        return self.benchmark, self.concept_id, self.prompt_set, self.prompt_idx

    @property
    def case(self) -> str:
        return "/".join(filter(None, ["legacy" if self.rubric == LEGACY else "", *self.prompt_key]))


def read_lithe_rows(path: Path) -> list[LitheRow]:
    if not (files := [path] if path.is_file() else _find_files(path)):
        raise wrong_layout(path, "artifacts/results/dreambooth30_per_prompt.csv")
    is_table = files[0].suffix.lower() == ".csv"
    return list(
        _with_prompts(files) if is_table else (r for f in files for r in read_rows(f, LitheRow))
    )


def _find_files(folder: Path) -> list[Path]:
    lines = [file for file in folder.rglob("[!.]*.jsonl") if not is_result(file)]
    results = list(folder.rglob("[!.]*_per_prompt.csv"))
    prompts = (
        file for file in folder.resolve().rglob("[!.]*.csv") if file.parent.name == "prompts"
    )
    return sorted(lines or results or prompts)


def _with_prompts(files: Sequence[Path]) -> Iterator[LitheRow]:
    """A table of scores has no prompts. They are in `prompts/BENCHMARK.csv`, beside its folder."""

    @cache
    def prompts(file: Path) -> dict[tuple[str | None, ...], str | None]:
        return {row.prompt_key: row.prompt for row in _table(file)} if file.is_file() else {}

    for file in files:
        folder = file.absolute().parent.with_name("prompts")
        for row in _table(file):
            if not row.prompt and row.benchmark:
                row.prompt = prompts(folder / f"{plain_name(row.benchmark)}.csv").get(
                    row.prompt_key
                )
            yield row


def _table(file: Path) -> list[LitheRow]:
    if not (rows := read_table_rows(file, LitheRow, _REQUIRED, _nest_scores)):
        raise InputError(f"{file} has no rows.")
    return rows


def _nest_scores(cells: Fields) -> Fields:
    """A table has a column per judge and dimension, such as `claude_PF`."""
    cells = {name: cell for name, cell in cells.items() if not is_blank(cell)}
    scores: dict[str, Fields] = defaultdict(dict)
    for name, cell in cells.items():
        if match := _SCORE_COLUMN.fullmatch(name):
            scores[match[1]][match[2]] = cell
    rubric = "sc40" if plain_name(cells.get("benchmark")) == "sc40" else "identity"
    fields = {name: cells[name] for name in cells.keys() & LitheRow.model_fields.keys()}
    judges = {judge: {"scores": given} for judge, given in scores.items()}
    return {"rubric": rubric} | fields | {"judges": judges}


@cache
def _rubric(name: str) -> Rubric:
    return load_rubric(f"lithe-{name.replace(LEGACY, 'legacy')}")


def _read(source: SuiteFiles) -> list[Case]:
    folder = source.path.parent if source.path.is_file() else source.path
    cases: dict[str, Case] = {}
    for row in read_lithe_rows(source.path):
        if row.case not in cases:
            references = tuple(_photos(folder, row)[: 2 if row.rubric == "sc40" else 1])
            groups = {name: value for name in _FIELDS if (value := getattr(row, name))}
            tasks = {_TASK: ScoringTask(_rubric(row.rubric), references)}
            shared = f"{row.benchmark}/{row.concept_id}/{row.prompt_idx}"
            cases[row.case] = Case(
                row.case, row.concept_id, references, row.prompt, tasks, groups, wording_of=shared
            )
        elif cases[row.case].groups["rubric"] != row.rubric:
            raise InputError(f"{row.origin}: an earlier row has {row.case} under another rubric.")
    return list(cases.values())


def _photos(folder: Path, row: LitheRow) -> list[Path]:
    """The concept `db_cat` is DreamBooth's `cat`."""
    names = row.concept_id, row.concept_id.removeprefix("db_")
    folders = [inside(folder, f"references/{name}", row.origin) for name in names]
    return next(filter(None, (list(walk_images(f)) for f in folders)), [folders[0] / "00.jpg"])


def _upstream_names(source: SuiteFiles, selected: Sequence[Case]) -> NameReader:
    """`<benchmark>/<method>/seed_42/db_cat__p0.jpg` does not name its prompt set. The rows do."""
    by_name: dict[tuple[str, str], list[LitheRow]] = defaultdict(list)
    for row in read_lithe_rows(source.path):
        by_name[row.concept_id, row.prompt_idx].append(row)
    ids = {case.id for case in selected}

    def read_name(folder: Path, image: Path) -> OutputName | None:
        match = _IMAGE.search((folder.resolve() / image).as_posix())
        if not (match and (rows := by_name.get((match["concept"], match["prompt"])))):
            return None
        rows = [row for row in rows if row.benchmark == match["benchmark"]] or rows
        rows = [row for row in rows if row.method == match["method"]] or rows
        rows = [row for row in rows if row.case in ids] or rows[:1]
        if len(cases := sorted({row.case for row in rows})) > 1:
            raise InputError(
                f"{folder / image} could be {' or '.join(cases):.400}. "
                f"Choose with --only, such as --only prompt_set={rows[0].prompt_set}."
            )
        return OutputName(cases[0], str(int(match["seed"])), match["method"])

    return read_name


def _released(source: SuiteFiles) -> list[ReleasedVerdicts]:
    released, problems = [], []
    origins: dict[object, str] = {}
    for row in read_lithe_rows(source.path):
        key = row.method, row.case, row.seed
        if not row.method or row.judges is None:
            problems.append(f'{row.origin}: no "method" or no "judges". To judge, add --outputs.')
        elif (first := origins.setdefault(key, row.origin)) != row.origin:
            problems.append(f"{row.origin}: the same method, case and seed as {first}. Keep one.")
        else:
            verdicts = {n: _verdict(j, _rubric(row.rubric)) for n, j in row.judges.items() if j}
            released.append(ReleasedVerdicts(row.method, row.case, row.seed or "0", verdicts))
    refuse(problems)
    return released


def _verdict(judgement: Judgement, rubric: Rubric) -> Verdict:
    raw_scores = {_SHORT.get(plain_name(k)): value for k, value in (judgement.scores or {}).items()}
    scores = {}
    for name in rubric.dimensions:
        score = attempt(as_number, raw_scores.get(name))
        if not isinstance(score, int | float) or not rubric.scale[0] <= score <= rubric.scale[1]:
            return Verdict(score=None, error=f"the row has no {name} from 1 to 5")
        scores[name] = score
    return Verdict(
        score=fmean(scores.values()),
        dimensions=scores,
        explanation=judgement.reason or judgement.description,
        method="released",
        followup_fields=judgement.followup_fields,
    )


def _dimension(name: str) -> Callable[[Verdict], float | None]:
    return lambda verdict: (verdict.dimensions or {}).get(name)


SUITE = Suite(
    "lithe",
    "LITHE",
    "a panel of judges on several dimensions, or its released rows with no judge",
    _read,
    {
        **{
            key.lower(): VerdictMetric(key, f"{title}, from 1 to 5", _TASK, _dimension(key), top=5)
            for key, title in _DIMENSIONS.items()
        },
        "llm_avg": VerdictMetric(
            "LLM avg", "Mean of the judges' means", _TASK, scaled(), top=5, lowest=1
        ),
    },
    ranked_by=("llm_avg",),
    breakdowns=_FIELDS,
    released=_released,
    upstream_names=_upstream_names,
    parts=("benchmark", "prompt_set", "rubric"),
    ranked_within="benchmark",
)
