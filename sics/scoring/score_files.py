"""Writes scores files, and reads scores from them, CSV columns or LLaMA-Factory's predictions."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from sics.chat.prompts import find_reply, json_objects
from sics.errors import InputError, NoScoreError, PairError, describe
from sics.io.files import write_lines
from sics.io.jsonl import read_lines, read_rows, to_lines
from sics.io.outputs import JsonRow
from sics.io.spreadsheets import CSV_SUFFIXES, as_number, as_text, plain_name, read_csv
from sics.judges.base import Judge
from sics.records import Pair, Score
from sics.runtime.logs import log
from sics.scoring.runner import Task
from sics.statistics import nearest_whole

_ID_COLUMNS = ("id", "pair_id")


class _Prediction(BaseModel):
    predict: str
    label: str | None = None


def read_scores(path: Path, name: str, pairs: Sequence[Pair]) -> list[Score]:
    """Read the scores of the judge `name`. Predictions take the ids of `pairs`, in order."""
    if path.suffix.lower() in CSV_SUFFIXES:
        return _from_table(path, plain_name(name))
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"{path}: save the scores as CSV or JSON Lines.")
    with suppress(json.JSONDecodeError, RecursionError, TypeError):
        first = json.loads(next((line for line in read_lines(path) if line.strip()), ""))
        if "predict" in first and "score" not in first:
            return _from_predictions(path, pairs)
    return read_rows(path, Score)


def _from_table(path: Path, name: str) -> list[Score]:
    known = {*_ID_COLUMNS, "score", name}
    table = read_csv(path, known)
    id_column = next((column for column in _ID_COLUMNS if column in table.columns), None)
    columns = {column.replace("_", ""): column for column in table.columns if column != id_column}
    score_column = columns.get(name.replace("_", "")) or columns.get("score")
    if not (id_column and score_column):
        raise InputError(
            f"{path} has the columns {', '.join(table.spellings.values())}. It needs `id`, and "
            "`score` or the judge's name: --scores COLUMN=FILE."
        )
    log.info(f"Reading the column {table.spellings[score_column]!r} of {path}.")
    ids: set[str] = set()

    def parse_row(origin: str, cells: dict[str, str]) -> Score:
        details = cells if score_column == "score" else {}
        row = Score(
            id=cells.get(id_column, ""),
            score=as_number(cells.get(score_column)),
            level=as_number(details.get("level")),
            explanation=details.get("explanation"),
        )
        if row.id in ids:
            raise PairError(f"id {row.id!r} occurs twice. Give each pair one row.")
        ids.add(row.id)
        return row

    if not (rows := table.parse(parse_row)):
        raise InputError(f"{path} has no rows.")
    return rows


def _from_predictions(path: Path, pairs: Sequence[Pair]) -> list[Score]:
    predictions = list(_predictions(path))
    advice = "Predictions have no ids, so give the pairs that they were made from, in that order."
    if len(predictions) != len(pairs):
        raise InputError(f"{path} has {len(predictions)} rows for {len(pairs)} pairs. {advice}")
    rows = []
    for (origin, prediction), pair in zip(predictions, pairs, strict=True):
        if not _label_matches(prediction.label or "", pair):
            raise InputError(f"{origin}: its label is not the rating at {pair.origin}. {advice}")
        try:
            rows.append(_score_in(prediction.predict, pair))
        except NoScoreError as error:
            rows.append(Score(id=pair.id, score=None, error=str(error)))
    return rows


def _score_in(text: str, pair: Pair) -> Score:
    """A reply with all the dimensions of the pair's rating gets their mean."""
    names = list(pair.ratings[0].dimensions or ()) if pair.ratings else []
    for fields in json_objects(text) if names else ():
        scores = {name: fields[name] for name in names if type(fields.get(name)) in (int, float)}
        if len(scores) == len(names) and "score" not in fields:
            mean, explanation = fmean(scores.values()), as_text(fields.get("explanation"))
            details = {"dimensions": scores, "explanation": explanation}
            return Score(id=pair.id, score=mean, level=nearest_whole(mean), **details)
    reply = find_reply(text)
    return Score(id=pair.id, level=nearest_whole(reply.score), **vars(reply))


def _predictions(path: Path) -> Iterator[tuple[str, _Prediction]]:
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            try:
                yield f"{path}:{number}", _Prediction.model_validate_json(line)
            except ValidationError as error:
                raise InputError(f"{path}:{number}: {describe(error)}") from error


def _label_matches(label: str, pair: Pair) -> bool:
    if scores := [rating.score for rating in pair.ratings]:
        with suppress(NoScoreError):
            return math.floor(min(scores)) <= find_reply(label).score <= math.ceil(max(scores))
    return True


def scores_path(folder: Path, judge: str) -> Path:
    """The path of a judge's scores file in a report folder."""
    return folder / "scores" / f"{quote(judge, safe='')}.jsonl"


def planned_scores(ids: Iterable[str], judge: Judge | Task) -> Iterator[JsonRow]:
    """The rows that a scores file would have if the judge scored every pair, with scores of 0."""
    return ({"id": name, "score": 0, "judge": judge.name} for name in ids)


def score_lines(scores: Iterable[Score]) -> Iterator[str]:
    return (to_lines([score.model_dump()]) for score in scores)


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    write_lines(path, score_lines(scores))
