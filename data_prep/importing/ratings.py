"""Converts a row's ratings to the rubric's scale, and gives each its source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import get_args

from sics.errors import PairError
from sics.io.spreadsheets import Fields, as_number, as_text, is_blank, plain_name
from sics.records import Source
from sics.rubric import Rubric, load_rubric
from sics.statistics import rescale

from ..formats.base import ParsedSource
from .merge_rows import UNNAMED

SCALE_ASSUMED = "Took the scores to be on the rubric's scale."

Note = Callable[[str], None]
"""A callback that receives each assumption."""


@dataclass(frozen=True)
class RatingOptions:
    """How `import_pairs` interprets the ratings.

    Args:
        rubric: A `Rubric`, or a rubric's name or file. The default is `sics`.
        scale: The lowest and highest score in the files. Scores are mapped to the rubric's scale.
        source: `human`, `model` or `constructed`, for rows that do not say who rated.
        without: `(field, value)` tuples. Pairs and ratings that match one are left out.

    Returns:
        Options to pass to `import_pairs` as `meaning`.

    Example:
        >>> meaning = sics.RatingOptions(scale=(1, 10), without=[("rater", "trainee")])
        >>> sics.import_pairs("ratings.csv", "pairs.jsonl", meaning=meaning)
    """

    rubric: Rubric | str | Path = field(default_factory=load_rubric)
    scale: tuple[float, float] | None = None
    source: Source | None = None
    without: Sequence[tuple[str, str]] = ()

    @cached_property
    def loaded_rubric(self) -> Rubric:
        return self.rubric if isinstance(self.rubric, Rubric) else load_rubric(self.rubric)


def read_ratings(
    fields: Fields, reading: ParsedSource, meaning: RatingOptions, note: Note
) -> list[Fields]:
    if not isinstance(entries := fields.get("ratings") or [], list):
        raise PairError('ratings: give a list, such as [4, 5] or [{"rater": "a", "score": 4}]')
    entries = [rating if isinstance(rating, dict) else {"score": rating} for rating in entries]
    ratings = []
    for rating in ({plain_name(k): v for k, v in r.items() if not is_blank(v)} for r in entries):
        if (score := as_number(rating.get("score"))) is not None:
            scale = rating.pop("scale", None) or meaning.scale or reading.scale
            rating |= _map_to_rubric(score, scale, meaning.loaded_rubric, note)
            rating["explanation"] = as_text(rating.get("explanation"))
            rating["rater"] = as_text(rating.get("rater")) or UNNAMED
            rating["source"] = read_source(rating, meaning.source or reading.source, note)
            ratings.append(rating)
    return ratings


def _map_to_rubric(score: float, scale: object, rubric: Rubric, note: Note) -> Fields:
    bottom, top = rubric.scale
    match scale or rubric.scale:
        case [int(low) | float(low), int(high) | float(high)] if low < high:
            pass
        case _:
            raise PairError("scale: give the lowest score, then the highest")
    if not low <= score <= high:
        raise PairError(
            f"the score {score:g} is not within {low:g} to {high:g}. "
            "Correct it, or give the table's scale, such as --scale 1-10."
        )
    if not scale:
        note(SCALE_ASSUMED)
    if (low, high) == rubric.scale:
        return {"score": score}
    note(f"Mapped {low:g} to {high:g} onto {bottom} to {top}, and kept the originals.")
    mapped = rescale(score, (low, high), rubric.scale)
    return {"score": round(mapped, 9), "original": {"score": score, "scale": (low, high)}}


def read_source(rating: Fields, default: Source | None, note: Note) -> str:
    if not (rating.get("source") or default):
        note("Assumed that the raters are people. For models: --source model.")
    if (source := plain_name(str(rating.get("source") or default or "human"))) in get_args(Source):
        return source
    raise PairError(
        f"the source {rating['source']!r:.40} is not human, model or constructed. "
        "If that column means something else, add `--column source=`."
    )
