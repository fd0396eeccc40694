"""Converts a row's ratings to the rubric's scale, and gives each its source."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean
from typing import get_args

from sics.errors import PairError
from sics.io.spreadsheets import Fields, as_number, as_text, is_blank, plain_name
from sics.io.yaml_config import shipped_configs
from sics.records import Source
from sics.rubric import Rubric, load_rubric
from sics.statistics import Scale, rescale

from .columns import ParsedSource
from .merging import UNNAMED

# A match decides nothing. It only makes the import ask who the rater is.
_MODEL_NAME = re.compile(
    r"(?<!share)gpt|claude|sonnet|gemini|gemma|qwen|llama|llava|internvl|mistral|pixtral|deepseek"
    r"|(?<![a-z])(?:model|teacher|judge|m?llm|(?:smol)?vlm|ai|auto|clip|dino(?:v\d)?|grok|glm|kimi"
    r"|opus|haiku|o\d|phi_?\d)(?![a-z])"
)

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
        model_raters: The raters that are models, in a file that also has people.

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
    model_raters: Sequence[str] = ()

    @cached_property
    def loaded_rubric(self) -> Rubric:
        return self.rubric if isinstance(self.rubric, Rubric) else load_rubric(self.rubric)


@dataclass
class Assumptions:
    """What one file leaves unsaid. `problems` lists what its rows do not settle either."""

    path: Path
    note: Note
    score_column: str = ""
    scores: set[float] = field(default_factory=set)
    """Those that were taken to be on the rubric's scale."""
    people: set[str] = field(default_factory=set)
    """The raters that were taken to be people. An unnamed one goes by its file and column."""

    def problems(self, rubric: Rubric) -> Iterator[str]:
        low, high = rubric.scale
        if self.scores and (min(self.scores) >= low + 1 or max(self.scores) <= high - 1):
            yield (
                f"{self.path}: the scores run from {min(self.scores):g} to {max(self.scores):g}, "
                "which does not show their scale. Add --scale LOW-HIGH with the lowest and "
                f"highest score that a rater could give, such as --scale {low}-{high}."
            )
        if names := sorted(name for name in self.people if _MODEL_NAME.search(plain_name(name))):
            yield (
                f"{self.path}: {', '.join(names):.200} may name a model. Name the models "
                "with --model-raters A,B, or say what all the raters are with --source model or "
                "--source human."
            )


def read_ratings(
    fields: Fields, reading: ParsedSource, meaning: RatingOptions, assumed: Assumptions
) -> list[Fields]:
    if not isinstance(entries := fields.get("ratings") or [], list):
        raise PairError('ratings: give a list, such as [4, 5] or [{"rater": "a", "score": 4}]')
    entries = [rating if isinstance(rating, dict) else {"score": rating} for rating in entries]
    ratings = []
    for rating in ({plain_name(k): v for k, v in r.items() if not is_blank(v)} for r in entries):
        if scored := _read_scores(rating, meaning.scale or reading.scale, meaning, assumed):
            rating |= scored
            rating["explanation"] = as_text(rating.get("explanation"))
            rating["rater"] = as_text(rating.get("rater")) or UNNAMED
            rating["source"] = read_source(rating, meaning, assumed, reading.source)
            ratings.append(rating)
    return ratings


def _read_scores(
    rating: Fields, file_scale: Scale | None, meaning: RatingOptions, assumed: Assumptions
) -> Fields:
    """The rating's fields that depend on the scale. Empty if it has no score."""
    rubric, name = meaning.loaded_rubric, as_text(rating.get("rubric"))
    score, stated = as_number(rating.get("score")), rating.get("scale")
    given = rating["dimensions"] if isinstance(rating.get("dimensions"), dict) else {}
    is_foreign = name not in (None, rubric.name)
    if is_foreign and not file_scale and (own := stated or _shipped_scale(name)):
        if score is None:
            return {}
        dimensions = _split_dimensions(given, given)[1]
        _check_within(scale := _read_scale(own), dimensions | {"": score})
        assumed.note(f"Ratings that name the rubric {name} stay on its scale.")
        return {"score": score, "scale": scale}
    others, dimensions = _split_dimensions(given, rubric.dimensions)
    if score is None and not dimensions:
        return {}
    if score is None and (missing := [key for key in rubric.dimensions if key not in dimensions]):
        raise PairError(f"no score for {', '.join(missing)}. Add it, or remove the rating.")
    score = fmean(dimensions.values()) if score is None else score
    low, high = scale = _read_scale(stated or file_scale or rubric.scale)
    _check_within(scale, dimensions | {"": score})
    if not (stated or file_scale or name == rubric.name):
        assumed.scores.update([score, *dimensions.values()])
    fields: Fields = {"score": score, "scale": rubric.scale if name == rubric.name else None}
    if scale != rubric.scale:
        bottom, top = rubric.scale
        assumed.note(f"Mapped {low:g} to {high:g} onto {bottom} to {top}, and kept the originals.")

        def mapped(value: float) -> float:
            return round(rescale(value, scale, rubric.scale), 9)

        fields |= {"score": mapped(score), "original": {"score": score, "scale": scale}}
        fields |= {"rubric": None, "original_rubric": name} if is_foreign else {}
        dimensions = {key: mapped(value) for key, value in dimensions.items()}
    return fields | ({"dimensions": dimensions | others} if dimensions else {})


@cache
def _shipped_scale(name: str | None) -> Scale | None:
    return load_rubric(name).scale if name in shipped_configs("rubrics") else None


def _split_dimensions(given: Fields, wanted: Iterable[str]) -> tuple[Fields, dict[str, float]]:
    """The other dimensions, and the scores of the wanted ones."""
    names = {name.casefold(): name for name in wanted}
    others, scores = {}, {}
    for key, value in given.items():
        if not (name := names.get(str(key).strip().casefold())):
            others[key] = value
        elif (score := as_number(value)) is not None:
            scores[name] = score
    return others, scores


def _read_scale(scale: object) -> Scale:
    match scale:
        case [int(low) | float(low), int(high) | float(high)] if low < high:
            return low, high
    raise PairError("scale: give the lowest score, then the highest")


def _check_within(scale: Scale, scores: dict[str, float]) -> None:
    low, high = scale
    for dimension, score in scores.items():
        if not low <= score <= high:
            raise PairError(
                f"the score {score:g}{dimension and f' of {dimension}'} is not within {low:g} to "
                f"{high:g}. Correct it, or give the table's scale, such as --scale 1-10."
            )


def read_source(
    rating: Fields, meaning: RatingOptions, assumed: Assumptions, by_format: Source | None = None
) -> str:
    rater = as_text(rating.get("rater")) or UNNAMED
    is_model = plain_name(rater) in map(plain_name, meaning.model_raters)
    if not (given := "model" if is_model else rating.get("source") or meaning.source or by_format):
        which = "other raters" if meaning.model_raters else "raters"
        assumed.note(f"Assumed that the {which} are people. Name any models with --model-raters.")
        unnamed = [assumed.path.name, assumed.score_column]
        assumed.people.update(unnamed if rater == UNNAMED else [rater])
    if (source := plain_name(str(given or "human"))) in get_args(Source):
        return source
    raise PairError(
        f"the source {rating['source']!r:.40} is not human, model or constructed. "
        "If that column means something else, add `--column source=`."
    )
