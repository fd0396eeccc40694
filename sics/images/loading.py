"""Loads images, and encodes them as `data:` URLs."""

import base64
import io
import math
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from pillow_heif import register_heif_opener

from sics.errors import ImageError
from sics.images.metadata import Info, is_animated_png, split_metadata, upright
from sics.images.pixels import Array, array_to_image, decode_float_tiff, open_float_tiff, to_srgb
from sics.runtime.logs import warn_once
from sics.runtime.threads import MemoryBudget

ImageSource = str | Path | bytes | Image.Image | Array
Size = tuple[int, int]
Box = tuple[int, int, int, int]
Converter = Callable[[Image.Image], Image.Image]

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
PICTURE_URL = "data:image/jpeg;base64,"
DECODING_MEMORY = MemoryBudget(600 * 10**6)
"""All the threads of a process share it."""

# About what loading takes at most, as measured by scripts/bench_images.py.
_BYTES_PER_PIXEL = 11
_COSTLY_FORMATS = {"WEBP": 19, "AVIF": 16, "HEIF": 16, "TIFF": 14}
# The resampling weights take about 50 bytes per pixel of a side.
_MAX_SIDE = 500_000

register_heif_opener()
# Pillow warns from 89 megapixels and refuses from 179. Benchmarks contain photos in between.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These warnings are about malformed EXIF fields, and do not name the file.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def load_image(source: ImageSource, max_pixels: int, limit: float = math.inf) -> Image.Image:
    """An upright 8-bit sRGB image, on white where it was transparent, of at most `max_pixels`.

    Loading the result again changes nothing, so a client and its server may both do it. A file
    of more than `limit` pixels is refused before it is decoded. The call waits while other
    threads use `DECODING_MEMORY`. Every failure is an `ImageError`.
    """
    return load_sizes(source, [max_pixels], limit)[max_pixels]


def load_sizes(
    source: ImageSource,
    budgets: Sequence[int],
    limit: float = math.inf,
    *,
    convert: Converter = to_srgb,
    locate: Callable[[Size], Box] | None = None,
) -> dict[int, Image.Image]:
    """`load_image` for the first pixel budget, and for any others that can share its decode.

    `convert` takes the upright image. `locate` takes its full size, and chooses the box to keep.
    """
    if not isinstance(source, str | Path | bytes | Image.Image):
        if not isinstance(source, Array):
            raise ImageError(
                f"a {type(source).__name__} is not an image. "
                "Give a path, bytes, a PIL image, an array or a tensor."
            )
        source = array_to_image(source)
    name = str(source) if isinstance(source, str | Path) else "the image"
    loader = _Loader(name, budgets, limit, convert, locate)
    with _as_image_error(name):
        if isinstance(source, Image.Image):
            return loader.load_shared(source)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            return loader.load_file(file if file.seekable() else io.BytesIO(file.read()))


@contextmanager
def _as_image_error(name: str) -> Iterator[None]:
    try:
        with _freeing_pixels():
            yield
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError(f"{name} does not exist") from error
    except IsADirectoryError as error:
        raise ImageError(f"{name} is a folder. Give its images, as in {name}/*.png") from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{name} is not a readable image ({', '.join(FORMATS)})") from error
    except Exception as error:  # decoders raise errors of many types
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ImageError(f"{name} cannot be read: {cause}") from error


@contextmanager
def _freeing_pixels() -> Iterator[None]:
    """An error is kept with its row, and its traceback would keep the decoded image."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        raise


@dataclass
class _LoadState:
    lock: threading.Lock = field(default_factory=threading.Lock)
    error: str | None = None


_load_states: dict[int, _LoadState] = {}


@dataclass(frozen=True)
class _Loader:
    name: str
    budgets: Sequence[int]
    limit: float
    convert: Converter
    locate: Callable[[Size], Box] | None

    def load_shared(self, image: Image.Image) -> dict[int, Image.Image]:
        """The caller's own image. It may not be decoded yet, and other threads may also use it."""
        state = _load_states.setdefault(id(image), new := _LoadState())
        if state is new:
            weakref.finalize(image, _load_states.pop, id(image))
        self._check_size(image.size, math.inf)
        with _reserve(image):
            with state.lock:
                # After a failure, Pillow's next `load` can succeed with half of the pixels.
                if state.error:
                    raise OSError(state.error)
                if getattr(image, "tile", None) and getattr(image, "fp", None) is None:
                    raise OSError("its file is closed. Call .load() on it before the file closes.")
                try:
                    image.load()
                except Exception as error:
                    state.error = str(error) or type(error).__name__
                    raise
                image = upright(image)
            return self._resize(image, self.budgets)

    def load_file(self, file: IO[bytes]) -> dict[int, Image.Image]:
        """Decode the file as it is. If that fails, decode it without its metadata."""
        # Pillow allocates a frame for an animated PNG before its size can be checked.
        if is_animated_png(file):
            self._warn_of_frames()
        else:
            try:
                with _freeing_pixels():
                    return self._decode(file, {})
            except (ImageError, Image.DecompressionBombError):
                raise
            except Exception as error:
                failure = error
        if not (split := split_metadata(file)):
            raise failure
        return self._decode(io.BytesIO(split[0]), split[1])

    def _decode(self, file: IO[bytes], info: Info) -> dict[int, Image.Image]:
        try:
            image: Image.Image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            return self._decode_float_tiff(file)
        self._check_size(image.size, self.limit)
        (width, height), budgets, is_animated = image.size, self.budgets, False
        if not isinstance(image, JpegImageFile):  # its other images are previews or gain maps
            try:
                is_animated = getattr(image, "is_animated", False)
            except Exception:  # a GIF whose second frame is damaged
                image, is_animated = Image.open(file, formats=FORMATS), True
        elif not self.locate:
            # A reduced decode leaves at least twice the required pixels per side.
            drafts = {budget: _fit_size(image.size, 4 * budget) for budget in budgets}
            scales = {budget: min(width // w, height // h) for budget, (w, h) in drafts.items()}
            budgets = [budget for budget in budgets if scales[budget] == scales[budgets[0]]]
            image.draft(None, drafts[budgets[0]])
        # A progressive JPEG keeps every coefficient, even if it is decoded at a reduced size.
        coefficients = width * height * len(image.getbands()) * ("progressive" in image.info)
        with _reserve(image, 2 * coefficients):
            image.load()
            image.info |= info
            image = upright(image)
            images = self._resize(image, budgets)
        if is_animated:
            self._warn_of_frames()
        return images

    def _decode_float_tiff(self, file: IO[bytes]) -> dict[int, Image.Image]:
        if (page := open_float_tiff(file)) is None:
            raise UnidentifiedImageError
        width, height = page.imagewidth, page.imagelength
        # Pillow's own limit, which tifffile does not apply.
        self._check_size((width, height), min(self.limit, 2 * (Image.MAX_IMAGE_PIXELS or math.inf)))
        with DECODING_MEMORY.reserve(2 * page.nbytes + _BYTES_PER_PIXEL * width * height):
            images = self._resize(upright(decode_float_tiff(page)), self.budgets)
        if page.parent.pages.is_multipage:
            self._warn_of_frames()
        return images

    def _resize(self, image: Image.Image, budgets: Sequence[int]) -> dict[int, Image.Image]:
        image = self.convert(image)
        if self.locate:
            image = image.crop(self.locate(image.size))
        images = {
            b: image.resize(_fit_size(image.size, b), Image.Resampling.BICUBIC) for b in budgets
        }
        for resized in images.values():
            resized.info = {}  # the orientation and the profile are applied
        return images

    def _check_size(self, size: Size, limit: float) -> None:
        problem = f"{self.name} cannot be read: {size[0]}x{size[1]}"
        if size[0] * size[1] > limit:
            raise ImageError(f"{problem} is over {limit:,} pixels")
        if max(size) > _MAX_SIDE:
            raise ImageError(f"{problem} has a side of over {_MAX_SIDE:,} pixels")

    def _warn_of_frames(self) -> None:
        warn_once(f"{self.name} has several frames or pages. Only the first frame was used.")


def _reserve(image: Image.Image, extra_bytes: int = 0) -> AbstractContextManager[None]:
    per_pixel = _COSTLY_FORMATS.get(str(image.format), _BYTES_PER_PIXEL)
    return DECODING_MEMORY.reserve(per_pixel * image.width * image.height + extra_bytes)


def _fit_size(size: Size, max_pixels: int) -> Size:
    if size[0] * size[1] <= max_pixels:
        return size
    factor = math.sqrt(max_pixels / (size[0] * size[1]))
    width, height = (min(max_pixels, max(1, int(side * factor + 1e-9))) for side in size)
    return width, height


def suffix_of(content: bytes) -> str:
    """The file name extension for an image that is embedded in a dataset."""
    with suppress(Exception):
        return f".{Image.open(io.BytesIO(content), formats=FORMATS).format}".lower()
    return ".bin"


def data_url(image: Image.Image, compress: bool = True) -> str:
    """The image as a lossless `data:` URL, so that a server sees identical pixels."""
    buffer, encoding = io.BytesIO(), "png" if compress else "bmp"
    image.save(buffer, encoding, compress_level=1)
    return f"data:image/{encoding};base64," + base64.b64encode(buffer.getvalue()).decode()


def picture_url(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "jpeg", quality=80)
    return PICTURE_URL + base64.b64encode(buffer.getvalue()).decode()
