"""Converts arrays, tensors and images of any mode and ICC profile to 8-bit sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from sics.errors import ImageError
from sics.images.metadata import TIFF_SIGNATURE

if TYPE_CHECKING:
    from tifffile import TiffPage

_CHANNELS = (1, 3, 4)
# A decoder's output may be slightly outside 0 to 1. Values on -1 to 1 or 0 to 255 are further out.
_OVERSHOOT = 0.2
_USUAL_WHITES = (1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_OUTLIER_PERCENT = 0.5
_SAMPLE_SIZE = 2**16
_BLOCK_PIXELS = 2**18
_TIFF_COLOURS = {1: 1, 2: 3}
"""The number of colour channels for each photometric interpretation: grey and RGB."""
_UNSIGNED, _SAMPLE_FORMAT_TAG = (1,), 339
# The sRGB profiles of different makers disagree by a few levels in the most saturated colours.
_SRGB_MEAN_ERROR, _SRGB_MAX_ERROR = 0.5, 8
_PROFILE_CACHE_SIZE = 8

_Transform = Callable[[Image.Image], Image.Image]


@runtime_checkable
class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def __array__(self) -> Any: ...


def array_to_image(source: Any) -> Image.Image:
    """Grey, RGB or RGBA, with the channels first or last; uint8, uint16, or floats from 0 to 1."""
    if is_tensor := hasattr(source, "detach"):
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source
    pixels = np.asarray(source)
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    pixels = _channels_last(pixels, prefer_first=is_tensor)
    if pixels.dtype != np.uint8:
        _check_values(pixels)
        pixels = (_to_unit_range(pixels) * 255).round().astype(np.uint8)
    return Image.fromarray(pixels)


def _channels_last(pixels: np.ndarray, prefer_first: bool) -> np.ndarray:
    if pixels.size and pixels.ndim == 2:
        return pixels
    if pixels.size and pixels.ndim == 3:
        for axis in (0, 2) if prefer_first else (2, 0):
            if pixels.shape[axis] in _CHANNELS:
                pixels = np.moveaxis(pixels, axis, 2)
                return pixels[..., 0] if pixels.shape[2] == 1 else pixels
    raise ImageError(
        f"an array of shape {pixels.shape} is not one image. Give (height, width, channels) or "
        "(channels, height, width), and use score_batch for several."
    )


def _check_values(pixels: np.ndarray) -> None:
    if pixels.dtype == np.uint16:
        return
    if pixels.dtype.kind != "f":
        raise ImageError(f"an array of {pixels.dtype} is not an image. Give uint8 or floats.")
    low, high = pixels.min(), pixels.max()
    if np.isnan(low):
        raise ImageError("an image contains NaN values")
    if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        cause = f"an image's values run from {low:.3g} to {high:.3g}"
        raise ImageError(f"{cause}. Scale and clamp them to 0 to 1.")


def _to_unit_range(pixels: np.ndarray) -> np.ndarray:
    return pixels / 65535 if pixels.dtype == np.uint16 else pixels.astype(np.float32).clip(0, 1)


class Levels(NamedTuple):
    black: float
    white: float

    def to_bytes(self, samples: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = samples.astype(np.float32)
            scaled -= self.black
            scaled *= 255 / (self.white - self.black)
        np.fmax(scaled, 0, out=scaled)  # this also makes NaN black
        return np.asarray(scaled.round(out=scaled).clip(0, 255, out=scaled), np.uint8)


FULL_RANGES = {"I": Levels(0, 65535), "F": Levels(0, 1)}


def find_levels(samples: np.ndarray, tile: tuple[int, int] | None = None) -> Levels:
    """The usual range that the samples fill, such as 0 to 255, or else their own range.

    Float and 32-bit files do not say which value is white. A large image is sampled per `tile`
    (height, width), as its file stores it. Its fingerprint depends on that sample.
    """
    step = samples.shape[0] * samples.shape[1] // _SAMPLE_SIZE | 1
    height, width = tile or samples.shape[:2]
    tiles = (
        channel[top : top + height, left : left + width]
        for channel in np.moveaxis(np.atleast_3d(samples), 2, 0)
        for top in range(0, samples.shape[0], height)
        for left in range(0, samples.shape[1], width)
    )
    blocks = (
        block
        for part in tiles
        for rows in [max(1, _BLOCK_PIXELS // part.shape[1])]
        for block in np.split(part, range(rows, len(part), rows))
    )
    # Zeros are left out, so that a black background does not count.
    values = np.concatenate([b[np.isfinite(b) & (b != 0)][::step].copy() for b in blocks])
    if not values.size:
        return Levels(0, 1)
    is_float = values.dtype.kind == "f"
    # A few highlights may be far brighter than white.
    outliers, overshoot = (_OUTLIER_PERCENT, _OVERSHOOT) if is_float else (0, 0)
    low, high = np.percentile(values.astype(float), [outliers, 100 - outliers]).tolist()
    white = next((level for level in _USUAL_WHITES if high <= level * (1 + overshoot)), high)
    if low < -_OVERSHOOT * high:
        if white == 1 and low >= -1 - _OVERSHOOT:
            return Levels(0 if low >= -_OVERSHOOT else -1, 1)
        return Levels(low, high if high > low else 0)
    too_dark = high < (1 / 255 if white == 1 else white / 8)
    return Levels(0, high if too_dark and low < high else white)


def open_float_tiff(file: IO[bytes]) -> "TiffPage | None":
    """The first page of a float or 32-bit TIFF. Pillow cannot open those in colour."""
    file.seek(0)
    if not TIFF_SIGNATURE.match(file.read(4)):
        return None
    from tifffile import TiffFile

    file.seek(0)
    page = TiffFile(file).pages.first
    is_wide = page.dtype is not None and (page.dtype.kind == "f" or page.dtype.itemsize >= 4)
    is_photo = page.photometric in _TIFF_COLOURS and page.imagedepth == 1
    return page if is_wide and is_photo and page.samplesperpixel <= 4 else None


def decode_float_tiff(page: "TiffPage") -> Image.Image:
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    colours = _TIFF_COLOURS[page.photometric]
    groups = samples[..., :colours], samples[..., colours : colours + 1]  # alpha has its own range
    strip = page.rowsperstrip, page.imagewidth
    tile = None if page.is_final else (page.tilelength, page.tilewidth) if page.is_tiled else strip
    pixels = np.dstack([find_levels(g, tile).to_bytes(g) for g in groups if g.size])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = page.tags.valueof(ExifTags.Base.InterColorProfile)
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof(ExifTags.Base.Orientation)
    return image


def to_srgb(image: Image.Image) -> Image.Image:
    """An RGB image, on white. If there is nothing to convert, it is `image` itself."""
    transform = profile_transform(image)
    if image.mode not in FULL_RANGES:
        return to_rgb(image, transform)
    samples = np.asarray(image)
    if image.mode == "I" and _is_unsigned_tiff(image):
        samples = samples.view(np.uint32)
    return _on_white(Image.fromarray(find_levels(samples).to_bytes(samples)), transform)


def to_rgb(image: Image.Image, transform: _Transform | None = None) -> Image.Image:
    """On white, with samples in their mode's full range, and with no profile but `transform`."""
    if levels := FULL_RANGES.get(image.mode.partition(";")[0]):
        image = Image.fromarray(levels.to_bytes(np.asarray(image)))
    return _on_white(image, transform)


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


def profile_transform(image: Image.Image) -> _Transform | None:
    """From the ICC profile to sRGB, if that changes anything. The image need not be decoded."""
    profile, mode = image.info.get("icc_profile"), image.mode
    if not isinstance(profile, bytes) or mode == "LAB":
        return None
    return _build_transform(
        profile, mode if mode == "CMYK" else "L" if mode[0] in "1LIF" else "RGB"
    )


@lru_cache(_PROFILE_CACHE_SIZE)
def _build_transform(icc_profile: bytes, space: str) -> _Transform | None:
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
    if space == "CMYK":
        return transform.apply
    return lambda image: transform.apply(copy := image.convert("RGB"), copy)


def _probe(space: str) -> Image.Image:
    """Every grey, or a grid of colours."""
    if space == "L":
        return Image.frombytes("L", (256, 1), bytes(range(256)))
    grid = np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0) * 17
    return Image.fromarray(grid).convert(space)
