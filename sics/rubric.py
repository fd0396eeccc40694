"""Rubrics, and the other settings that determine a model's prompt."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, field_validator, model_validator

from sics.errors import InputError
from sics.io.yaml_config import read_config
from sics.records import IF_SET, Name

ReplyOrder = Literal["score-first", "explanation-first"]

DEFAULT_RUBRIC = "sics"
DEFAULT_MAX_PIXELS = 512 * 512
IMAGE_MARK = "<image>"
PROMPT_MARK = "<prompt>"


class _HashedModel(BaseModel, frozen=True, extra="forbid"):
    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """Cache keys include the repr, so an optional field appears only if it is set."""
        return [(name, getattr(self, name)) for name in self.model_dump()]


class Roles(_HashedModel, frozen=True):
    """The words that introduce each image. A rubric with no `reference` judges one image alone."""

    reference: str | None = None
    generated: str
    prompt: Annotated[str | None, IF_SET] = None
    """If set, the judge also sees the prompt that the image was generated from."""


class Rubric(_HashedModel, frozen=True):
    """The instructions and the scale that a judge scores by.

    Attributes:
        name: The rubric's name.
        text: The instructions that the model reads.
        roles: The words that introduce the `reference`, the `generated` image and, optionally,
            the `prompt`. Without `reference`, the rubric judges a single image.
        scale: The lowest and the highest score.
        dimensions: The names of the scores, if one reply gives several. The pair's score is
            their mean.
        verbatim: Whether `text` is the whole message, with `<image>` for each image and
            optionally `<prompt>`. Such a rubric needs no `roles`.

    Example:
        >>> sics.load_rubric().scale
        (0, 5)
    """

    name: Name
    text: Name
    roles: Roles
    scale: tuple[int, int]
    dimensions: Annotated[tuple[Name, ...], IF_SET] = ()
    verbatim: Annotated[bool, IF_SET] = False

    @model_validator(mode="before")
    @classmethod
    def _read_roles_from_marks(cls, fields: Any) -> Any:
        if not (
            isinstance(fields, dict)
            and TypeAdapter(bool).validate_python(fields.get("verbatim") or False)
        ):
            return fields
        text = str(fields.get("text"))
        if not (images := text.count(IMAGE_MARK)):
            raise ValueError(f"a verbatim text needs {IMAGE_MARK} at the place of each image")
        roles = {"reference": images > 1, "generated": True, "prompt": PROMPT_MARK in text}
        return fields | {"roles": {role: "" for role, shown in roles.items() if shown}}

    @field_validator("dimensions")
    @classmethod
    def _check_distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len({"explanation", *map(str.casefold, names)}) <= len(names):
            raise ValueError("give each dimension a name of its own, other than explanation")
        return names

    @field_validator("scale")
    @classmethod
    def _check_ascending(cls, scale: tuple[int, int]) -> tuple[int, int]:
        if scale[0] >= scale[1]:
            raise ValueError("give the lowest score, then the highest")
        return scale

    @property
    def levels(self) -> range:
        return range(self.scale[0], self.scale[1] + 1)

    @property
    def digits(self) -> tuple[str, ...]:
        """The levels as text if each is one digit (and so one token). Otherwise empty."""
        one_digit = self.scale[0] >= 0 and self.scale[1] <= 9 and not self.dimensions
        return tuple(map(str, self.levels)) if one_digit else ()

    @property
    def has_probabilities(self) -> bool:
        """Whether a judge that is trained on it gives each level's probability."""
        low, high = self.scale
        return low >= 0 and (high <= 9 or (high == 10 and low <= 1))

    @property
    def fields(self) -> tuple[str, ...]:
        """The keys of the scores in a reply."""
        return self.dimensions or ("score",)


class SubjectCrop(BaseModel, frozen=True):
    """The DINOv2 model that finds the subject to which each image is cropped."""

    finder: str
    revision: str | None
    version: Annotated[Literal[2, 3], Field(exclude_if=lambda version: version == 2)] = 2
    """That of the lite judge whose way of finding the subject is used."""


class Prompting(_HashedModel, frozen=True, extra="ignore"):
    """The settings that a caller needs to build the inputs that a judge was trained on."""

    rubric: Rubric
    reply_order: ReplyOrder = "score-first"
    max_pixels: int = Field(default=DEFAULT_MAX_PIXELS, gt=0)
    subject_crop: Annotated[SubjectCrop | None, IF_SET] = None
    learned: Annotated[tuple[Rubric, ...], IF_SET] = ()
    """All the rubrics that it was trained on. Early judges record only `rubric`."""
    verify_format: Annotated[bool, IF_SET] = False
    """Whether the model comes from elsewhere, and so may not reply in our format."""

    def with_rubric(self, rubric: Rubric) -> Self:
        return self.model_copy(update={"rubric": rubric})


def load_rubric(name: str | Path | None = None) -> Rubric:
    """Load and validate a rubric.

    Args:
        name: The name of a shipped rubric, or the path of a YAML file. The default is `sics`.

    Returns:
        The rubric.

    Example:
        >>> print(sics.load_rubric("osbench-identity").text)
    """
    return read_config(name or DEFAULT_RUBRIC, Rubric)


def choose_prompting(own: Prompting | None, rubric: str | Path | None) -> Prompting:
    """Return `own`, the prompting of a trained judge. If it is None, use `rubric`."""
    if own is None:
        return Prompting(rubric=load_rubric(rubric))
    if not rubric:
        return own
    learned = {known.name: known for known in own.learned or [own.rubric]}
    if (chosen := learned.get(str(rubric)) or load_rubric(rubric)) not in learned.values():
        plural, advice = (
            ("s", "Name one of those") if len(learned) > 1 else ("", "Leave --rubric out")
        )
        raise InputError(
            f"this judge was trained on its own rubric{plural} ({', '.join(learned)}), "
            f"not on {rubric}. {advice}."
        )
    return own.with_rubric(chosen)
