"""One dimension of the ratings and scores, in the form of an overall score."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from sics.io.spreadsheets import CSV_SUFFIXES, plain_name, read_csv
from sics.records import Pair, Rating, Score
from sics.rubric import Rubric
from sics.scoring.score_files import read_scores
from sics.statistics import nearest_whole

from .inputs import JudgeScores, RatedPairs

Value = TypeVar("Value")


def dimensions_of(pairs: Iterable[Pair], rubrics: Iterable[Rubric]) -> list[str]:
    """The rubrics' dimensions, then any others that the ratings have. Case is ignored."""
    names = [name for rubric in rubrics for name in rubric.dimensions]
    names += [name for pair in pairs for r in pair.ratings for name in r.dimensions or ()]
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name.casefold(), name)
    return list(spellings.values())


def listed_dimensions(scored: Rating | Score) -> str:
    """The text to show after an overall score."""
    text = ", ".join(f"{name} {score:.3g}" for name, score in (scored.dimensions or {}).items())
    return text and f" [{text}]"


def _value_of(values: Mapping[str, Value] | None, name: str) -> Value | None:
    return next((v for key, v in (values or {}).items() if key.casefold() == name.casefold()), None)


def ratings_on(rated: RatedPairs, name: str) -> RatedPairs:
    """The pairs with only the ratings that have this dimension."""

    def narrowed(rating: Rating, score: float) -> Rating:
        # An import maps only the dimensions of its rubric. Others stay on the original scale.
        unmapped = None if name in rated.rubric.dimensions else rating.original
        scale = unmapped.scale if unmapped else rating.scale
        return rating.model_copy(update={"score": score, "scale": scale, "original": None})

    pairs = []
    for pair in rated.pairs:
        scores = ((rating, _value_of(rating.dimensions, name)) for rating in pair.ratings)
        if ratings := [narrowed(rating, score) for rating, score in scores if score is not None]:
            pairs.append(pair.model_copy(update={"ratings": ratings}))
    return RatedPairs(pairs, rated.rubric)


def scores_on(rated: RatedPairs, judged: JudgeScores, name: str) -> JudgeScores:
    """A judge's scores of this dimension, for the pairs that `ratings_on` returned."""
    rows = []
    for row in filter(None, (judged.by_id.get(pair.id) for pair in rated.pairs)):
        if (score := _value_of(row.dimensions, name)) is not None:
            level = None if row.level is None else int(nearest_whole(score))
            if shares := _value_of(row.dimension_probabilities, name):
                level = judged.rubric_scale[0] + shares.index(max(shares))
            rows.append(Score(id=row.id, score=score, level=level, probabilities=shares))
    values = [row.score for row in rows if row.score is not None]
    stated = judged.stated
    fits = stated and all(stated[0] <= value <= stated[1] for value in values)
    return JudgeScores(rated, rows, stated if fits else None, judged.rubric_scale)


def read_dimension_scores(
    path: Path, judge: str, pairs: Sequence[Pair], dimensions: Sequence[str]
) -> list[Score]:
    """Read a scores file. In a table, a dimension's column is `JUDGE_DIMENSION` or `DIMENSION`.

    If the table has no column for the overall score, that score is the mean of a row's dimensions.
    """
    if not dimensions or path.suffix.lower() not in CSV_SUFFIXES:
        return read_scores(path, judge, pairs)
    choices = {name: (plain_name(f"{judge} {name}"), plain_name(name)) for name in dimensions}
    overall = {plain_name(judge).replace("_", ""), "score"}
    known = {"id", "pair_id", *overall, *(column for both in choices.values() for column in both)}
    headers = read_csv(path, known).columns
    # In a table of several judges, a bare column is not this judge's.
    side = 0 if any(own in headers for own, _ in choices.values()) else 1
    scores: dict[str, dict[str, float]] = {}
    for name, both in choices.items():
        for row in read_scores(path, both[side], pairs) if both[side] in headers else ():
            scores.setdefault(row.id, {}).update({} if row.score is None else {name: row.score})
    if not scores or overall & {header.replace("_", "") for header in headers}:
        rows = read_scores(path, judge, pairs)
    else:
        rows = [Score(id=key, score=fmean(s.values()) if s else None) for key, s in scores.items()]
    return [row.model_copy(update={"dimensions": scores.get(row.id) or None}) for row in rows]
