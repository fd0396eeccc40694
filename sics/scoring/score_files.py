"""Writes scores files, and reads scores from them, from tables and from trainers' predictions."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import AliasChoices, Field, ValidationError

from sics.chat.prompts import find_reply, json_objects
from sics.errors import InputError, NoScoreError, PairError, describe
from sics.io.files import file_name, write_lines
from sics.io.jsonl import read_lines, read_rows, to_lines
from sics.io.outputs import JsonRow
from sics.io.spreadsheets import CSV_SUFFIXES, as_number, as_text, is_summary, plain_name, read_csv
from sics.judges.base import Judge
from sics.pairs import shared_ending
from sics.records import Pair, Record, Score
from sics.references import is_cut
from sics.runtime.logs import log
from sics.scoring.runner import Task
from sics.statistics import nearest_whole

_ID_COLUMNS = ("id", "pair_id")
_REPLY_KEYS = ("predict", "response", "prediction")


class _Prediction(Record):
    reply: str | None = Field(validation_alias=AliasChoices(*_REPLY_KEYS))
    label: Any = Field(None, validation_alias=AliasChoices("label", "labels"))
    id: str | None = None
    images: Any = None

    @property
    def paths(self) -> list[Path]:
        """Empty unless every image has a path."""
        items = self.images if isinstance(self.images, list) else [self.images]
        texts = [item.get("path") if isinstance(item, dict) else item for item in items]
        paths = [Path(text.replace("\\", "/")) for text in texts if isinstance(text, str)]
        return paths if len(paths) == len(texts) else []


def read_scores(path: Path, name: str, pairs: Sequence[Pair]) -> list[Score]:
    """Read the scores of the judge `name`. Predictions take the ids of `pairs`."""
    if path.suffix.lower() in (*CSV_SUFFIXES, ".md"):
        return _from_table(path, plain_name(name), {pair.id for pair in pairs})
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"{path}: save the scores as CSV or JSON Lines.")
    with suppress(json.JSONDecodeError, RecursionError, TypeError):
        first = json.loads(next((line for line in read_lines(path) if line.strip()), ""))
        if any(key in first for key in _REPLY_KEYS) and "score" not in first:
            return _from_predictions(path, pairs)
    return read_rows(path, Score)


def _from_table(path: Path, name: str, pair_ids: set[str]) -> list[Score]:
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

    def parse_row(origin: str, cells: dict[str, str]) -> Score | None:
        label = [cells[id_column]] if id_column in cells else cells.values()
        if is_summary(label) and cells.get(id_column) not in pair_ids:
            log.info(f"Left out {origin}, which is a total or an average.")
            return None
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

    if not (rows := [row for row in table.parse(parse_row) if row]):
        raise InputError(f"{path} has no rows.")
    return rows


def _from_predictions(path: Path, pairs: Sequence[Pair]) -> list[Score]:
    predictions = dict(_predictions(path))
    by_id = {pair.id: [pair] for pair in pairs}
    if any(prediction.id in by_id for prediction in predictions.values()):
        matched = _match(predictions, lambda prediction: by_id.get(prediction.id or "", []))
    elif all(p.paths for p in predictions.values()) and any(pair.images for pair in pairs):
        matched = _match(predictions, _by_images(pairs))
    else:
        matched = _in_order(path, predictions, pairs)
    if not matched:
        example = next(iter(predictions.values())).paths[-1]
        raise InputError(
            f"{path}: no row has the images of a pair. The first is for {example}. "
            "Give the pairs that the predictions were made from."
        )
    rows = []
    for origin, prediction in predictions.items():
        pair = matched.get(origin) or Pair(id=prediction.id or origin)
        try:
            rows.append(_score_in(prediction.reply or "", pair))
        except NoScoreError as error:
            rows.append(Score(id=pair.id, score=None, error=str(error)))
    return rows


def _match(
    predictions: dict[str, _Prediction], find: Callable[[_Prediction], list[Pair]]
) -> dict[str, Pair]:
    """The pair of each row that has one. Pairs with the same images are taken in order."""
    matched, origins = {}, dict[str, str]()
    for origin, prediction in predictions.items():
        candidates = find(prediction)
        if pair := next((pair for pair in candidates if pair.id not in origins), None):
            matched[origin], origins[pair.id] = pair, origin
        elif candidates:
            raise InputError(
                f"{origin}: {candidates[0].id!r} already has a prediction, at "
                f"{origins[candidates[0].id]}. If a second run was added to the file, keep one."
            )
    return matched


def _by_images(pairs: Sequence[Pair]) -> Callable[[_Prediction], list[Pair]]:
    """Paths may be another machine's, so they must agree only below the images' common folder."""
    folders = {image.parent.parts for pair in pairs for image in pair.images}
    depth = len([*takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))])
    by_name: dict[str, list[Pair]] = {}
    real = cache(Path.resolve)  # `build` follows links when it writes the paths
    for pair in pairs:
        for name in {file.name for image in pair.images[-1:] for file in (image, real(image))}:
            by_name.setdefault(name, []).append(pair)

    def fit(given: Path, image: Path) -> int:
        length = len(given.parts) if given == real(image) else shared_ending(given, image)
        return length if length >= min(len(given.parts), len(image.parts) - depth) else 0

    def fits(paths: Sequence[Path], pair: Pair) -> list[int]:
        # A reference with a box or a mask was saved as a cut-out, under another name.
        has_cut = any(map(is_cut, pair.marked_references))
        if has_cut or len(paths) == 1:
            return [fit(paths[-1], pair.images[-1])]
        return list(map(fit, paths, pair.images))[::-1] if len(paths) == len(pair.images) else [0]

    def find(prediction: _Prediction) -> list[Pair]:
        paths = prediction.paths
        found = [(fits(paths, pair), pair) for pair in by_name.get(paths[-1].name, ())]
        best = max((lengths for lengths, _ in found if all(lengths)), default=None)
        equal = [pair for lengths, pair in found if lengths == best]
        if other := next((p for p in equal if p.images != equal[0].images), None):
            raise InputError(
                f"the prediction for {paths[-1]} could be that of {equal[0].id!r} or "
                f"{other.id!r}. Give each prediction its pair's id, or whole paths."
            )
        return equal

    return find


def _in_order(
    path: Path, predictions: dict[str, _Prediction], pairs: Sequence[Pair]
) -> dict[str, Pair]:
    advice = "Predictions have no ids, so give the pairs that they were made from, in that order."
    if len(predictions) != len(pairs):
        raise InputError(f"{path} has {len(predictions)} rows for {len(pairs)} pairs. {advice}")
    for (origin, prediction), pair in zip(predictions.items(), pairs, strict=True):
        if not _label_matches(str(prediction.label or ""), pair):
            raise InputError(f"{origin}: its label is not the rating at {pair.origin}. {advice}")
    return dict(zip(predictions, pairs, strict=True))


def _score_in(text: str, pair: Pair) -> Score:
    """A reply with all the dimensions of the pair's rating gets their mean."""
    names = list(pair.ratings[0].dimensions or ()) if pair.ratings else []
    for fields in json_objects(text) if names else ():
        scores = {name: fields[name] for name in names if type(fields.get(name)) in (int, float)}
        if len(scores) == len(names) and "score" not in fields:
            mean, explanation = fmean(scores.values()), as_text(fields.get("explanation"))
            details = {"dimensions": scores, "explanation": explanation}
            return Score(id=pair.id, score=mean, level=nearest_whole(mean), **details)
    is_number = re.fullmatch(r"\s*\d+(\.\d+)?\s*", text)
    reply = find_reply(f'{{"score": {text}}}' if is_number else text)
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
    return folder / "scores" / f"{file_name(judge)}.jsonl"


def planned_scores(ids: Iterable[str], judge: Judge | Task) -> Iterator[JsonRow]:
    """The rows that a scores file would have if the judge scored every pair, with scores of 0."""
    return ({"id": name, "score": 0, "judge": judge.name} for name in ids)


def score_lines(scores: Iterable[Score]) -> Iterator[str]:
    return (to_lines([score.model_dump()]) for score in scores)


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    write_lines(path, score_lines(scores))
