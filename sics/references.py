"""A reference image that says which thing in it is the subject."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from PIL.Image import Image

from sics.errors import PairError
from sics.images.loading import ImageSource, load_image
from sics.images.regions import load_region

Source = TypeVar("Source", bound=ImageSource)

_FIELDS = ("image", "box", "mask", "name")
_MAX_NAME = 200


@dataclass(frozen=True)
class Reference:
    """A reference image with a box or a mask that says which thing in it is the subject.

    Give it wherever a reference image is taken. The judge sees only that part.

    Attributes:
        image: A path, bytes, a PIL image, a NumPy array or a torch tensor.
        box: The subject's `(left, top, right, bottom)`, in pixels of the upright, full-size image.
        mask: An image or array of the same proportions, in which the subject is white or true.
            If it has transparency, the subject is its opaque part.
        name: The subject's name. References with different names are scored separately.

    Example:
        >>> duck = sics.Reference("ref.png", box=(20, 40, 260, 300), name="duck")
        >>> dog = sics.Reference("ref.png", mask="dog-mask.png", name="dog")
        >>> judge.score([duck, dog], "out.png").subjects
    """

    image: ImageSource
    box: Sequence[float] | None = None
    mask: ImageSource | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "box", None if _is_blank(self.box) else _read_box(self.box))
        object.__setattr__(self, "mask", None if _is_blank(self.mask) else self.mask)
        object.__setattr__(self, "name", None if _is_blank(self.name) else _read_name(self.name))

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Read the JSON object of a pairs file or a request."""
        for unknown in (name for name in fields if name not in _FIELDS):
            raise PairError(f"a reference has no field {unknown!r:.60}. Use {', '.join(_FIELDS)}.")
        image, mask = fields.get("image"), fields.get("mask")
        if _is_blank(image) or not isinstance(image, str | Path):
            raise PairError('a reference needs an "image", as text')
        if not isinstance(mask, str | Path | None):
            raise PairError('give the "mask" of a reference as an image file, like its "image"')
        return cls(**fields)

    def to_fields(self) -> dict[str, Any]:
        fields = vars(self) | {"box": self.box and list(self.box)}
        return {name: value for name, value in fields.items() if value is not None}

    def map_images(self, function: Callable[[Any], ImageSource]) -> Self:
        """A copy with `function` applied to the image and to the mask."""
        mask = None if self.mask is None else function(self.mask)
        return replace(self, image=function(self.image), mask=mask)


def as_reference(source: Reference | ImageSource) -> Reference:
    return source if isinstance(source, Reference) else Reference(source)


def is_cut(source: Reference | ImageSource) -> bool:
    """Whether it has a box or a mask."""
    return isinstance(source, Reference) and not (source.box is None and source.mask is None)


def all_cut(references: Sequence[Reference | ImageSource]) -> bool:
    """The value of `JudgeInput.marked` for these references."""
    return bool(references) and all(map(is_cut, references))


def uncut(sources: Sequence[Reference | ImageSource]) -> list[Reference]:
    """The whole image of each source that has a box or a mask."""
    return [Reference(as_reference(source).image) for source in sources if is_cut(source)]


def files_of(source: Reference | ImageSource | None) -> list[Path]:
    """The image and the mask, where they are files."""
    parts = [source.image, source.mask] if isinstance(source, Reference) else [source]
    return [Path(part) for part in parts if isinstance(part, str | Path)]


def load_reference(
    source: Reference | ImageSource, max_pixels: int, limit: float = math.inf
) -> Image:
    """`load_image`, for an image that may have a box or a mask."""
    reference = as_reference(source)
    if is_cut(reference):
        return load_region(reference.image, reference.box, reference.mask, max_pixels, limit)
    return load_image(reference.image, max_pixels, limit)


def references_in_order(
    images: Sequence[Source], boxes: Sequence[Any], masks: Sequence[Any], names: Sequence[Any]
) -> list[Source | Reference]:
    """Match repeated flags or form fields by position. One image can serve all the subjects."""
    fields = {"box": boxes, "mask": masks, "name": names}
    if not (given := {field: values for field, values in fields.items() if values}):
        return list(images)
    images = list(images) * (max(map(len, given.values())) if len(images) == 1 else 1)
    for field, values in given.items():
        if len(values) != len(images):
            raise PairError(
                f"{field}: got {len(values)} for {len(images)} references. "
                "Give one for each, in order, and an empty value where a reference has none."
            )
    return [
        Reference(image, **{field: values[index] for field, values in given.items()})
        for index, image in enumerate(images)
    ]


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _read_box(box: Any) -> tuple[float, ...]:
    """Four numbers, from a sequence, an array, a tensor or text such as `[20, 40, 260, 300]`."""
    values = box.tolist() if hasattr(box, "tolist") else box
    if isinstance(values, str):
        values = re.split(r"\s*[,;]\s*|\s+", values.strip(" \t\r\n[]()"), maxsplit=4)
    if isinstance(values, list | tuple) and len(values) == 4:
        with suppress(TypeError, ValueError, OverflowError):
            numbers = [math.nan if isinstance(value, bool) else float(value) for value in values]
            if all(map(math.isfinite, numbers)):
                return tuple(int(number) if number.is_integer() else number for number in numbers)
    raise PairError(
        f"a box is four numbers in pixels: left, top, right, bottom (got {reprlib.repr(box)})"
    )


def _read_name(name: object) -> str:
    if isinstance(name, bool) or not isinstance(name, str | int) or len(str(name)) > _MAX_NAME:
        rule = f"a subject's name must be text of up to {_MAX_NAME} characters"
        raise PairError(f"{rule} (got {reprlib.repr(name)})")
    return str(name).strip()
