"""Cuts an image to the box or the mask of its subject."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
from PIL import Image, ImageChops

from sics.errors import ImageError
from sics.images.loading import Box, ImageSource, Size, load_sizes
from sics.images.pixels import Array

BACKGROUND = (128, 128, 128)
"""The colour outside a mask."""

_MASK_PIXELS = 2048 * 2048
# A detector's box may be slightly outside its image, and a reduced mask has rounded sides.
_TOLERANCE = 0.02
# In a mask whose values are all this low, they are the ids of objects, and not shades of grey.
_MAX_OBJECT_ID = 63


def load_region(
    source: ImageSource,
    box: Sequence[float] | None,
    mask: ImageSource | None,
    max_pixels: int,
    limit: float = math.inf,
) -> Image.Image:
    """The subject's part of an image. It is cut at full size, and then reduced to `max_pixels`."""
    if box is not None:
        _check_box(box)
    region = _Region(box, None if mask is None else _load_mask(mask, limit))
    image = load_sizes(source, [max_pixels], limit, locate=region.locate)[max_pixels]
    return region.blank_outside(image)


class _Region:
    def __init__(self, box: Sequence[float] | None, mask: Image.Image | None) -> None:
        self._box, self._mask = box, mask
        self._subject: Image.Image | None = None

    def locate(self, size: Size) -> Box:
        """The pixels to keep of an upright image of this size."""
        box = (0, 0, *size) if self._box is None else _clip_box(self._box, size)
        if not (mask := self._mask):
            return box
        if abs(math.log(mask.width / mask.height * size[1] / size[0])) > _TOLERANCE:
            raise ImageError(
                f"the mask's proportions ({mask.width / mask.height:.2f} to 1) are not those of "
                f"the upright image ({size[0]}x{size[1]}). Give a mask of the whole image."
            )
        left, top, *_ = window = _rescale(box, size, mask.size)
        if not (inner := mask.crop(window).getbbox()):
            raise ImageError("the mask is empty inside the box")
        bounds = left + inner[0], top + inner[1], left + inner[2], top + inner[3]
        self._subject = mask.crop(bounds)
        return _rescale(bounds, mask.size, size)

    def blank_outside(self, image: Image.Image) -> Image.Image:
        if not self._subject:
            return image
        subject = self._subject.resize(image.size, Image.Resampling.BILINEAR)
        return Image.composite(image, Image.new("RGB", image.size, BACKGROUND), subject)


def _check_box(box: Sequence[float]) -> None:
    left, top, right, bottom = box
    if right <= left or bottom <= top:
        raise ImageError(
            f"the box {list(box)} is empty. Give left, top, right, bottom: not a width and height."
        )
    if max(box) <= 1 + _TOLERANCE:
        raise ImageError(f"the box {list(box)} is under a pixel wide. Give pixels, not fractions.")


def _clip_box(box: Sequence[float], size: Size) -> Box:
    sides = list(zip(box, size * 2, strict=True))
    left, top, right, bottom = (min(max(round(value), 0), side) for value, side in sides)
    if not all(-_TOLERANCE * side <= value <= (1 + _TOLERANCE) * side for value, side in sides):
        raise ImageError(
            f"the box {list(box)} is not inside the upright image ({size[0]}x{size[1]}). "
            "Give left, top, right, bottom in its pixels."
        )
    if left == right or top == bottom:
        raise ImageError(f"the box {list(box)} contains no whole pixel of the image")
    return left, top, right, bottom


def _rescale(box: Box, old: Size, new: Size) -> Box:
    """The smallest box in an image of the `new` size that covers this one."""
    left, top = (box[axis] * new[axis] // old[axis] for axis in (0, 1))
    right, bottom = (math.ceil(box[axis + 2] * new[axis] / old[axis]) for axis in (0, 1))
    return left, top, right, bottom


def _load_mask(source: Any, limit: float) -> Image.Image:
    """The subject as 255, and everything else as 0."""
    if isinstance(source, Array) and "uint8" not in str(getattr(source, "dtype", "")):
        source = (cast(Any, source) > 0.5) * 1.0  # booleans, probabilities, logits or object ids
    try:
        mask = load_sizes(source, [_MASK_PIXELS], limit, convert=_binarise)[_MASK_PIXELS]
    except ImageError as error:
        raise ImageError(f"mask: {error}") from error
    mask = mask.point(lambda value: 255 * (value > 127))
    if not mask.getbbox():
        raise ImageError("the mask is empty. Make the subject white, and the rest black.")
    return mask


def _binarise(mask: Image.Image) -> Image.Image:
    opacity = np.asarray(
        mask.convert("RGBA").getchannel("A") if mask.has_transparency_data else 255
    )
    is_cutout = opacity.min() < 128
    values = opacity if is_cutout else _brightness(mask)
    top = float(values.max())
    threshold = max(top, 1) / 2 if mask.mode == "F" or top > _MAX_OBJECT_ID else 0
    is_grey = (values > 0.2 * threshold) & (values < 1.8 * threshold)
    if not is_cutout and is_grey.mean() > 0.5:
        raise ImageError("it is not black and white. Make the subject white, and the rest black.")
    return Image.fromarray(values > threshold).convert("L")


def _brightness(mask: Image.Image) -> np.ndarray:
    """The largest channel, so that a subject painted in any colour counts."""
    if mask.mode[0] in "LIF" and len(mask.getbands()) == 1:
        return np.nan_to_num(np.asarray(mask))
    return np.asarray(reduce(ImageChops.lighter, mask.convert("RGB").split()))
