"""Finds and reads lines of text, with the PP-OCRv6 models in RapidOCR's package.

RapidOCR's own code is not imported. It needs OpenCV, and it can download other models.
"""

import hashlib
from importlib import metadata
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from sics.errors import InputError
from sics.lite.localiser import Box
from sics.runtime.extras import install_command
from sics.runtime.int8 import open_session

RAPIDOCR_VERSION = "3.10.0"
# Published scores depend on these very files.
_SHA256 = {
    "det": "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f",
    "rec": "6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884",
}
_DETECTOR_AREA = 320 * 320
_DETECTOR_STRIDE = 32
_DETECTOR_LONGEST_SIDE = 960
_LARGEST_ZOOM = 2
# RapidOCR's settings. The detector marks a shrunken core of each line.
_CORE_THRESHOLD, _LINE_THRESHOLD, _UNCLIP_RATIO = 0.3, 0.5, 1.6
_STRIP_HEIGHT, _LONGEST_STRIP = 48, 480


class TextLine(NamedTuple):
    """A rotated rectangle around a line, in pixels. A point or a vector is `x + y * 1j`."""

    centre: complex
    direction: complex
    """The unit vector along which the line is read."""
    length: float
    height: float

    def flipped(self) -> "TextLine":
        return self._replace(direction=-self.direction)

    @property
    def strip_width(self) -> int:
        """The width of the recogniser's input. The time to read the line is proportional to it."""
        # Narrowed letters are read in less time.
        width = 0.8 * _STRIP_HEIGHT * self.length / self.height
        return int(np.clip(8 * round(width / 8), _STRIP_HEIGHT, _LONGEST_STRIP))


class Line(NamedTuple):
    region: TextLine
    text: str
    confidences: tuple[float, ...]
    """One probability for each character of `text`."""
    positions: tuple[int, ...]
    """Where each character stands along the line, in the recogniser's steps."""


class TextReader:
    """Loads each model when it is first needed. Several threads may share one reader."""

    def __init__(self) -> None:
        self._sessions: dict[str, Any] = {}
        self._alphabet: list[str] = []
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def detect(self, image: Image.Image, box: Box) -> list[TextLine]:
        """The lines inside `box`, which must lie within the image."""
        extent = np.subtract(box[2:], box[:2])
        zoom = min(np.sqrt(_DETECTOR_AREA / extent.prod()), _LARGEST_ZOOM)
        size = (extent * zoom / _DETECTOR_STRIDE).round() * _DETECTOR_STRIDE
        width, height = size.clip(_DETECTOR_STRIDE, _DETECTOR_LONGEST_SIDE).astype(int).tolist()
        text_map = self._run("det", image.resize((width, height), Image.Resampling.BICUBIC, box))[0]
        cores, _ = ndimage.label(text_map > _CORE_THRESHOLD)
        step = extent / (width, height)
        regions = []
        for rows, columns in ndimage.value_indices(cores, ignore_value=0).values():
            if len(rows) >= 12 and text_map[rows, columns].mean() >= _LINE_THRESHOLD:
                points = box[0] + (columns + 0.5) * step[0] + 1j * (box[1] + (rows + 0.5) * step[1])
                regions.append(_region_around(points, step.mean()))
        return regions

    def read(self, image: Image.Image, region: TextLine, stretch: float = 1) -> Line:
        """With a `stretch` above 1, fewer thin or doubled letters are lost, in more time."""
        size = round(stretch * region.strip_width), _STRIP_HEIGHT
        strip = _upright_crop(image, region, size)
        probabilities = self._run("rec", strip)
        best = probabilities.argmax(1)
        # CTC decoding: a run of equal classes is one character, and class 0 is none.
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        peaks = np.maximum.reduceat(probabilities[np.arange(len(best)), best], starts)
        written = best[starts] > 0
        text = "".join(self._alphabet[index] for index in best[starts][written])
        return Line(region, text, tuple(peaks[written].tolist()), tuple(starts[written].tolist()))

    def _run(self, model: str, image: Image.Image) -> np.ndarray:
        with self._lock:
            if model not in self._sessions:
                session = self._sessions[model] = open_session(_model_file(model), threads=1)
                if characters := session.get_modelmeta().custom_metadata_map.get("character"):
                    self._alphabet = ["", *characters.splitlines(), " "]
        bgr = np.asarray(image, np.float32).transpose(2, 0, 1)[None, ::-1] / 127.5 - 1
        return np.asarray(self._sessions[model].run(None, {"x": bgr})[0][0])


def _upright_crop(image: Image.Image, region: TextLine, size: tuple[int, int]) -> Image.Image:
    """The region, turned upright and resized. What lies outside the image is black."""
    # An affine transform does not filter, so it samples at the image's own resolution first.
    width, height = max(round(region.length), size[0]), max(round(region.height), size[1])
    across = region.direction * region.length / width
    down = region.direction * 1j * region.height / height
    corner = region.centre - (across * width + down * height) / 2
    matrix = across.real, down.real, corner.real, across.imag, down.imag, corner.imag
    crop = image.transform(
        (width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return crop.resize(size, Image.Resampling.BILINEAR)


def _region_around(points: np.ndarray, pixel: float) -> TextLine:
    offsets = points - points.mean()
    moment = (offsets**2).sum()
    # Half the angle of the second moment is the long axis. A round core has none.
    elongated = abs(moment) > 0.4 * (np.abs(offsets) ** 2).sum()
    direction = complex(np.sqrt(moment / abs(moment))) if elongated else 1 + 0j
    upright = offsets / direction
    along, across = upright.real, upright.imag
    length, height = np.ptp(along) + 2 * pixel, np.ptp(across) + 2 * pixel
    middle = complex(along.min() + along.max(), across.min() + across.max()) / 2
    growth = _UNCLIP_RATIO * length * height / (length + height)
    centre = complex(points.mean() + middle * direction)
    return TextLine(centre, direction, float(length + growth), float(height + growth))


def _model_file(model: str) -> Path:
    remedy = f"Install it with: {install_command(f'rapidocr=={RAPIDOCR_VERSION}')}"
    try:
        package = metadata.distribution("rapidocr")
        path = Path(str(package.locate_file(f"rapidocr/models/PP-OCRv6_{model}_small.onnx")))
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except (metadata.PackageNotFoundError, OSError) as error:
        raise InputError(f"this judge reads text with RapidOCR's package. {remedy}") from error
    if digest != _SHA256[model]:
        raise InputError(f"{path} is not the file from RapidOCR {RAPIDOCR_VERSION}. {remedy}")
    return path
