"""Converts pixels of any mode and ICC profile to the 8-bit sRGB that a viewer shows."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageOps

from sics.images.arrays import Levels, find_levels

_Transform = Callable[[Image.Image], Image.Image]

_FULL_RANGES = {"I": Levels(0, 65535), "F": Levels(0, 1)}
_UNSIGNED, _SAMPLE_FORMAT_TAG = (1,), 339
# The sRGB profiles of different makers disagree by a few levels in the most saturated colours.
_SRGB_MEAN_ERROR, _SRGB_MAX_ERROR = 0.5, 8
_PROFILE_CACHE_SIZE = 8


def to_srgb(image: Image.Image) -> Image.Image:
    """An RGB image, on white. If there is nothing to convert, it is `image` itself."""
    transform = _transform_of(image)
    if image.mode not in _FULL_RANGES:
        return to_uncorrected_rgb(image, transform)
    samples = np.asarray(image)
    if image.mode == "I" and _is_unsigned_tiff(image):
        samples = samples.view(np.uint32)
    return _on_white(Image.fromarray(find_levels(samples).to_bytes(samples)), transform)


def to_uncorrected_rgb(image: Image.Image, transform: _Transform | None = None) -> Image.Image:
    """The first release ignored ICC profiles, and the range of float and 32-bit samples."""
    if levels := _FULL_RANGES.get(image.mode.partition(";")[0]):
        image = Image.fromarray(levels.to_bytes(np.asarray(image)))
    return _on_white(image, transform)


def needs_correction(image: Image.Image) -> bool:
    """Whether the two conversions may give different pixels. The image need not be decoded."""
    return image.mode in _FULL_RANGES or bool(_transform_of(image))


def _is_unsigned_tiff(image: Image.Image) -> bool:
    """Pillow reads such a file's 32-bit samples as signed."""
    tags = getattr(image, "tag_v2", None)
    return tags is not None and tags.get(_SAMPLE_FORMAT_TAG, _UNSIGNED) == _UNSIGNED


def _on_white(image: Image.Image, transform: _Transform | None) -> Image.Image:
    if not image.has_transparency_data:
        return transform(image) if transform else _in_mode(image, "RGB")
    image = _in_mode(image, "RGBA")
    clear = ImageOps.invert(image.getchannel("A"))
    image = transform(image) if transform else image.convert("RGB")
    image.paste("white", mask=clear)
    return image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Unlike `convert`, it does not copy an image that has the mode already."""
    return image if image.mode == mode else image.convert(mode)


def _transform_of(image: Image.Image) -> _Transform | None:
    profile, mode = image.info.get("icc_profile"), image.mode
    if not isinstance(profile, bytes) or mode == "LAB":
        return None
    return _profile_transform(
        profile, mode if mode == "CMYK" else "L" if mode[0] in "1LIF" else "RGB"
    )


@lru_cache(_PROFILE_CACHE_SIZE)
def _profile_transform(icc_profile: bytes, space: str) -> _Transform | None:
    """None if the profile is sRGB, broken or made for another colour space."""
    # LittleCMS's optimised tables lose the dark greys.
    flags = ImageCms.Flags.NOOPTIMIZE if space == "L" else ImageCms.Flags.NONE
    srgb = ImageCms.createProfile("sRGB")
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(icc_profile))
        transform = ImageCms.buildTransform(source, srgb, space, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    probe = _probe(space)
    converted = transform.apply(probe)
    errors = np.abs(np.asarray(converted, int) - np.asarray(probe.convert("RGB")))
    if errors.mean() <= _SRGB_MEAN_ERROR and errors.max() <= _SRGB_MAX_ERROR:
        return None
    if space == "L":
        table = converted.getchannel("G").tobytes()
        return lambda image: image.convert("L").point(list(table)).convert("RGB")
    return lambda image: transform.apply(_in_mode(image, space))


def _probe(space: str) -> Image.Image:
    """Every grey, or a grid of colours."""
    if space == "L":
        return Image.frombytes("L", (256, 1), bytes(range(256)))
    grid = np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * 17
    return Image.fromarray(grid).convert(space)
