"""Rubrics, and the other settings that determine a model's prompt."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from sics.errors import InputError
from sics.io.yaml_config import read_config
from sics.records import IF_SET, Name

ReplyOrder = Literal["score-first", "explanation-first"]

DEFAULT_RUBRIC = "sics"
DEFAULT_MAX_PIXELS = 512 * 512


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

    Example:
        >>> sics.load_rubric().scale
        (0, 5)
    """

    name: Name
    text: Name
    roles: Roles
    scale: tuple[int, int]
    dimensions: Annotated[tuple[Name, ...], IF_SET] = ()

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


class SubjectCrop(BaseModel, frozen=True):
    """The DINOv2 model that finds the subject to which each image is cropped."""

    finder: str
    revision: str | None


class Prompting(BaseModel, frozen=True):
    """The settings that a caller needs to build the inputs that a judge was trained on."""

    rubric: Rubric
    reply_order: ReplyOrder = "score-first"
    max_pixels: int = Field(default=DEFAULT_MAX_PIXELS, gt=0)
    subject_crop: Annotated[SubjectCrop | None, IF_SET] = None

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """Cache keys include the repr, so the crop appears only if it is set."""
        return [field for field in super().__repr_args__() if field != ("subject_crop", None)]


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
    if rubric and load_rubric(rubric) != own.rubric:
        raise InputError(
            f"this judge was trained on its own rubric ({own.rubric.name}), not on {rubric}. "
            "Leave --rubric out."
        )
    return own
