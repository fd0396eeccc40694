"""The records that the stages exchange."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Protocol, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SerializationInfo,
    StringConstraints,
    field_serializer,
    model_validator,
)

from sics.errors import PairError
from sics.references import Reference, as_reference

Source = Literal["human", "model", "constructed"]
Message = dict[str, Any]
SELECTED_FOR = "selected_for"
"""The field that marks a pair as picked because judges doubt it. Such pairs are no fair test."""


class _HasSource(Protocol):
    @property
    def source(self) -> Source: ...


Label = TypeVar("Label", bound=_HasSource)


def ground_truth(labels: Iterable[Label]) -> list[Label]:
    """The ratings or preferences that count: people's alone if there are any, and otherwise all."""
    labels = list(labels)
    return [label for label in labels if label.source == "human"] or labels


def _blank_to_none(value: object) -> object:
    return value.strip() or None if isinstance(value, str) else value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _as_list(value: object) -> object:
    value = _blank_to_none(value)
    return [] if value is None else value if isinstance(value, list) else [value]


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _dict_or_none(value: object) -> object:
    """Another tool's scores file may use the field's name for something else."""
    return value if isinstance(value, dict) else None


def _share_or_none(value: object) -> object:
    return value if isinstance(value, int | float) and 0 <= value <= 1 else None


def _check_sum_is_one(probabilities: list[float]) -> list[float]:
    if abs(sum(probabilities) - 1) > 0.02:
        raise ValueError("probabilities add up to 1")
    return probabilities


IF_SET = Field(exclude_if=lambda value: not value)
"""Marks a field that is written only if it has a value."""
IF_GIVEN = Field(exclude_if=lambda value: value is None)
"""The same, for a number that may be 0."""

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Text = Annotated[str | None, BeforeValidator(_blank_to_none)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Probabilities = Annotated[list[Annotated[Number, Field(ge=0)]], AfterValidator(_check_sum_is_one)]


class Record(BaseModel, coerce_numbers_to_str=True):
    """The base class of records. A text field also accepts a number, such as a numeric id."""


class Row(Record):
    """One line of a JSON Lines file."""

    id: Name
    _origin: str = ""

    @property
    def origin(self) -> str:
        """The file and line that the row came from, for messages."""
        return self._origin or self.id


class ExtensibleRecord(Record, extra="allow"):
    """A record that keeps the user's own fields."""

    @property
    def others(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra


class Original(Record):
    """A rater's score before it was mapped onto the rubric's scale."""

    score: Number
    scale: tuple[Number, Number]


class Rating(ExtensibleRecord):
    """One rater's score for a pair. Extra fields are preserved in `others`.

    Attributes:
        rater: The name of the person or model that gave the score.
        score: The score, on `scale` if that is set, and otherwise on the rubric's scale.
        explanation: The rater's reason for the score.
        source: `human`, `model` or `constructed`.
        rubric: The name of the rubric that the rater used.
        scale: The lowest and the highest possible score.
        original: The score and its scale before they were mapped onto the rubric's scale.
        dimensions: The score per dimension, if the rubric has dimensions.
        probabilities: The probability of each level, lowest level first.
        dimension_probabilities: Those probabilities per dimension.

    Example:
        >>> rating = sics.Rating(rater="ana", score=4, source="human")
    """

    rater: Name
    score: Number
    explanation: Text = None
    source: Annotated[Source, BeforeValidator(lower_case)]
    rubric: Text = None
    scale: tuple[Number, Number] | None = None
    original: Original | None = None
    dimensions: dict[str, Number] | None = None
    probabilities: Probabilities | None = None
    dimension_probabilities: Annotated[dict[str, Probabilities] | None, IF_SET] = None


class Pair(Row, ExtensibleRecord):
    """A generated image with its references and ratings: one line of a pairs file.

    Extra fields are preserved in `others`.

    Attributes:
        id: A name that is unique within the file.
        reference: The paths of the reference images. A single path becomes a list. A `Reference`
            becomes its path here, and is kept whole in `marked_references`.
        generated: The path of the image to judge.
        subject: The subject's name. Splits keep all pairs of a subject together.
        other_subjects: Other subjects that the images show or were made from.
        generator: The name of the model that generated the image.
        prompt: The text that the image was generated from.
        ratings: The pair's ratings, if it has any.

    Example:
        >>> pair = sics.Pair(id="dog-1", reference="ref.png", generated="out.png", subject="dog")
    """

    reference: Annotated[list[Path], BeforeValidator(_as_list)] = []
    generated: Annotated[Path | None, BeforeValidator(_blank_to_none)] = None
    subject: Text = None
    other_subjects: Annotated[list[Name], BeforeValidator(_as_list)] = []
    generator: Text = None
    prompt: Text = None
    ratings: Annotated[list[Rating], BeforeValidator(_as_list)] = []
    # Not a field, because any name for it could be a user's own field.
    _marked: tuple[Reference, ...] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _read_references(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        value = fields.get("reference") if isinstance(fields, dict) else None
        items = value if isinstance(value, list | tuple) else [value]
        if not any(isinstance(item, dict | Reference) for item in items):
            return validate(fields)
        pair = validate(fields | {"reference": []})
        pair.marked_references = list(map(_read_reference, items))
        return pair

    @field_serializer("reference", mode="wrap")
    def _write_references(
        self, paths: Any, write: Callable[[Any], Any], info: SerializationInfo
    ) -> Any:
        return (
            self.reference_items(str if info.mode_is_json() else Path)
            if self._marked
            else write(paths)
        )

    @model_validator(mode="before")
    @classmethod
    def _reject_training_example(cls, fields: object) -> object:
        if isinstance(fields, dict) and isinstance(fields.get("completion"), list):
            raise ValueError("this is a training example. Give a pairs file, such as test.jsonl.")
        return fields

    @property
    def marked_references(self) -> list[Reference | Path]:
        """The references as a judge takes them: a `Reference` for each with a box, mask or name."""
        remaining = list(self._marked)

        def take(path: Path) -> Reference | Path:
            # A program may have changed `reference`. A box stays with its image.
            images = [reference.image for reference in remaining]
            reference = remaining.pop(images.index(path)) if path in images else Reference(path)
            return path if reference == Reference(path) else reference

        return list(map(take, self.reference)) if remaining else list(self.reference)

    @marked_references.setter
    def marked_references(self, items: Iterable[Reference | Path]) -> None:
        references = [as_reference(item).map_images(_as_path) for item in items]
        self.reference = [_as_path(reference.image) for reference in references]
        self._marked = tuple(references) if references != [*map(Reference, self.reference)] else ()

    def reference_items(self, write_path: Callable[[Path], Any]) -> list[Any]:
        """The items of the `reference` field of a pairs file: paths, and `Reference` objects."""
        return [
            item.map_images(write_path).to_fields()
            if isinstance(item, Reference)
            else write_path(item)
            for item in self.marked_references
        ]

    @property
    def images(self) -> list[Path]:
        return [*self.reference, self.generated] if self.generated else self.reference

    @property
    def mean_rating(self) -> float:
        """The mean of people's ratings, or of all ratings if no person has rated the pair."""
        return fmean(rating.score for rating in ground_truth(self.ratings))


def _read_reference(item: Any) -> Reference:
    return Reference.from_fields(item) if isinstance(item, dict) else as_reference(item)


def _as_path(image: object) -> Path:
    if not isinstance(image, str | Path):
        raise PairError(f"a pair's references and masks must be paths, not {type(image).__name__}")
    return Path(image)


class Example(Row):
    """A chat example, in the conversational prompt-completion form that TRL reads."""

    subject: Name
    images: list[Path] = Field(min_length=1)
    prompt: list[Message]
    completion: list[Message]
    probabilities: Probabilities | None = None
    """A soft target: the probability of each level, lowest level first."""
    constructed: Annotated[bool, IF_SET] = False
    """Whether all of the pair's ratings follow from a rule."""
    preference: Annotated[Number, Field(ge=0, le=1)] | None = None
    """If set, the last two images were compared, and this share of the votes went to the first."""
    group: Annotated[Text, IF_SET] = None
    """If the dataset has one subject: a name that the examples of one prompt or output share."""
    rubric: Annotated[Text, IF_SET] = None
    """The name of its rubric, if the dataset has several."""
    generation_prompt: Annotated[str | None, IF_SET] = None
    """The text that the image was generated from, if the rubric shows it."""
    dimension_probabilities: Annotated[dict[str, Probabilities] | None, IF_SET] = None
    """A soft target per dimension."""


class Verdict(Record):
    """A judge's answer for one pair.

    Attributes:
        score: The score, or None if the pair could not be scored. If there are `probabilities`,
            it is the expected level.
        level: The most probable level, or the rounded score if there are no probabilities.
        probabilities: The probability of each level, lowest level first.
        dimensions: The score per dimension, if the rubric has dimensions.
        explanation: The judge's reason for the score.
        judge: The judge's name.
        method: How the score was computed, such as `logprobs`, `parsed`, `ordinal` or `cosine`.
        error: Why there is no score.
        followup_fields: The dimensions that the first reply omitted and a second reply supplied.
        copy_score: How far the generated image is a copy of a reference, from 0 to 1. The score
            ignores this. None if no images were compared.
        is_copy: Whether `copy_score` is above 0.5.
        picture: A lite judge's heatmap, as a `data:` URL. `sics score` writes a file path instead.
        subjects: The score of each subject, if the references have names. The other attributes
            are then those of the subject with the lowest score.
        lowest_subject: The name of that subject, if there are several.
        dimension_probabilities: The probability of each level per dimension, from a judge that
            was trained on the rubric.

    Example:
        >>> verdict = judge.score("ref.png", "out.png")
        >>> print(verdict.error or verdict.score)
    """

    score: Number | None
    level: int | None = None
    probabilities: list[float] | None = None
    dimensions: dict[str, Number] | None = None
    explanation: str | None = None
    judge: str | None = None
    method: str | None = None
    error: str | None = None
    followup_fields: Annotated[list[str] | None, IF_SET] = None
    copy_score: Annotated[float | None, BeforeValidator(_share_or_none), IF_GIVEN] = None
    is_copy: Annotated[bool, BeforeValidator(lambda value: value is True), IF_SET] = False
    picture: Annotated[str | None, IF_SET] = None
    subjects: Annotated[dict[str, Number | None] | None, BeforeValidator(_dict_or_none), IF_SET] = (
        None
    )
    lowest_subject: Annotated[str | None, IF_SET] = None
    dimension_probabilities: Annotated[dict[str, list[float]] | None, IF_SET] = None


class Score(Verdict, Row):
    """A `Verdict` with the id of its pair: one line of a scores file.

    Attributes:
        id: The pair's id. All other attributes are those of `Verdict`.

    Example:
        >>> by_id = {row.id: row.score for row in sics.score_pairs(judge, "pairs.jsonl")}
    """
