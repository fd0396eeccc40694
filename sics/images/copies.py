"""Measures how far a generated image is a copy of one of its references.

The image is laid over the reference, by the transform that their keypoints agree on. Then the
directions of their edges are compared, which new colours hardly change. There are two ways to copy:

- The whole picture comes back, perhaps blurred, noisy or bent. This is checked at a low resolution.
- A part comes back, such as a pasted subject. A second photo of a flat thing also fits a transform,
  so a part counts only where its finest detail is the same.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from sics.images.keypoints import SIDE, Affine, Complexes, Floats, Keypoints, Pyramid, transforms

COPY_THRESHOLD = 0.5
"""An image with a higher copy score is a copy."""

# Each range takes a measure to 0 to 1, in a straight line.
_WHOLE_MISFIT = (0.35, 0.12)
_WHOLE_COVER = (0.2, 0.45)
_PART_CORRELATION = (0.95, 0.99)
_PART_VARIETY = (0.15, 0.45)
_PART_AREA = (0.002, 0.02)

_COARSE_SIDE = 56
_COARSE_WINDOW = 9
_FINE_WINDOW = 15
_MARGIN = 2
_USUAL_EDGES = 1.3


class Greys:
    """An RGB image's lightness, which new hues keep, and its luma, which a grey copy keeps."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        bands = np.array([np.asarray(band) for band in image.split()], np.float32)
        self.lightness = Pyramid(Image.fromarray((bands.max(0) + bands.min(0)) / 2))
        self.keypoints = Keypoints.of(self.lightness)

    @cached_property
    def luma(self) -> Pyramid:
        return Pyramid(self.image.convert("F"))

    @cached_property
    def all_keypoints(self) -> Keypoints:
        return Keypoints.joined([self.keypoints, Keypoints.of(self.luma)])


class Overlay:
    """A generated image, laid over a reference. `transform` takes the reference onto it."""

    def __init__(self, reference: Greys, generated: Greys, transform: Affine) -> None:
        self._reference, self._generated = reference, generated.lightness
        self._transform = transform
        self._zoom = math.sqrt(abs(np.linalg.det(transform[:, :2])))
        shown = float(self.places(reference.lightness.levels[-1].shape)[1].mean())
        self.shares = shown, shown * self._zoom**2
        """How much of the reference, and of the generated image, the two have in common."""

    def places(self, shape: tuple[int, ...]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Where a grid over the reference falls in the generated image, and whether it is inside.

        A place is (y, x), from 0 to 1.
        """
        size = self._reference.lightness.size
        x, y = ((np.arange(n) + 0.5) * side / n for n, side in zip(shape[::-1], size, strict=True))
        matrix = (self._transform / self._generated.size[:, None])[::-1]
        places = np.array([a * x + b * y[:, None] + c for a, b, c in matrix])
        return places, np.asarray(((places > 0) & (places < 1)).all(0))

    def whole(self) -> float:
        """From 0 to 1: the two show the same picture, if each place may move by a pixel."""
        if not (cover := _ramp(max(self.shares), _WHOLE_COVER)):
            return 0
        own, other, inside = self._edges(SIDE * math.sqrt(self.shares[0]) / _COARSE_SIDE)
        if inside.sum() < _COARSE_WINDOW**2:
            return 0
        own, other = ((edges - edges[inside].mean()) * inside for edges in (own, other))
        moved = np.lib.stride_tricks.sliding_window_view(np.pad(other, 1), own.shape)
        errors = np.abs(moved - own) ** 2 * inside
        error = ndimage.uniform_filter(errors, _COARSE_WINDOW, axes=(2, 3)).min((0, 1)).mean()
        energy = np.mean(np.abs(own) ** 2 + np.abs(other) ** 2)
        # A few edges, such as an outline on a plain ground, agree more easily by chance.
        caution = np.clip(_USUAL_EDGES * inside.mean() / (energy + 1e-9), 1, 2)
        # The constant keeps two blank images from matching.
        return float(cover * _ramp(caution * (error + 2e-4) / (energy + 2e-4), _WHOLE_MISFIT))

    def part(self) -> float:
        """From 0 to 1: some region is the same in its finest detail."""
        finest = max(self._reference.lightness.steps[0], self._generated.steps[0] / self._zoom)
        own, other, inside = self._edges(finest)

        def mean(values: NDArray[Any]) -> NDArray[Any]:
            return np.asarray(ndimage.uniform_filter(values, _FINE_WINDOW))

        both = own + other
        spread = mean(np.abs(both) ** 2) - np.abs(mean(both)) ** 2
        error = mean(np.abs(own - other) ** 2)
        correlation = (spread - error) / (spread + error + 0.008)
        # Any two straight edges look the same, so a window needs edges in several directions.
        variety = 1 - np.abs(mean(both**2) - mean(both) ** 2) / (spread + 0.008)
        same = _ramp(correlation, _PART_CORRELATION) * _ramp(variety, _PART_VARIETY)
        area = same[inside].sum() / SIDE**2
        return float(_ramp(area, _PART_AREA))

    def _edges(self, step: float) -> tuple[Complexes, Complexes, NDArray[np.bool_]]:
        """Both images' edges on the reference's grid, and where both have any."""
        greys = [grey.level(step) for grey in (self._reference.lightness, self._reference.luma)]
        places, inside = self.places(greys[0].shape)
        # A frame around a copy adds edges of its own.
        inside = ndimage.binary_erosion(inside, iterations=_MARGIN)
        other = _directions(sample(self._generated.level(step * self._zoom), places)) * inside
        candidates = [_directions(grey) * inside for grey in greys]
        products = [float((edges * other.conj()).real.sum()) for edges in candidates]
        best = int(np.abs(products).argmax())
        return candidates[best], other * math.copysign(1, products[best]), inside


def sample(band: NDArray[Any], places: NDArray[np.float64]) -> NDArray[Any]:
    pixels = places * np.reshape(band.shape, (2, 1, 1)) - 0.5
    return np.asarray(ndimage.map_coordinates(band, pixels, order=1, mode="nearest"))


def _directions(grey: Floats) -> Complexes:
    """The gradient, at a length of nearly 1 unless the edge is faint."""
    down, across = np.gradient(grey)
    gradient = across + 1j * down
    return np.asarray(gradient / (np.abs(gradient) + 1), np.complex64)


def _ramp(value: Any, ends: tuple[float, float]) -> Any:
    return np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1)


def fitted_overlays(reference: Greys, generated: Greys) -> Iterator[Overlay]:
    for transform in transforms(reference.all_keypoints, generated.keypoints):
        yield Overlay(reference, generated, transform)


def _scores(reference: Greys, generated: Greys) -> Iterator[float]:
    # A copy that was stretched or badly damaged may have no keypoint left, but be in its place.
    (x, y), width = generated.lightness.size / reference.lightness.size, generated.lightness.size[0]
    for first_row in ([x, 0, 0], [-x, 0, width]):
        yield Overlay(reference, generated, np.array([first_row, [0, y, 0]])).whole()
    for overlay in fitted_overlays(reference, generated):
        yield overlay.whole()
        yield overlay.part()


def reduced(image: Image.Image, side: int) -> Image.Image:
    """The image, within the area of a square with this side."""
    shrink = max(1, math.sqrt(image.width * image.height) / side)
    size = max(1, round(image.width / shrink)), max(1, round(image.height / shrink))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


@lru_cache(32)
def _recent_greys(size: tuple[int, int], pixels: bytes) -> Greys:
    return Greys(Image.frombytes("RGB", size, pixels))


def copy_score(references: Iterable[Image.Image], generated: Image.Image) -> float:
    """How far an RGB image repeats one of the references, from 0 to 1."""
    smalls = (reduced(image, SIDE) for image in (generated, *references))
    own, *others = (_recent_greys(small.size, small.tobytes()) for small in smalls)
    best = 0.0
    for score in (score for reference in others for score in _scores(reference, own)):
        if (best := max(best, score)) == 1:
            break
    return round(best, 3)


def is_copy(references: Iterable[Image.Image], generated: Image.Image) -> bool:
    return copy_score(references, generated) > COPY_THRESHOLD
