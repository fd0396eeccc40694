"""Finds the same points in two images, and the affine transform that takes one to the other."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Floats = NDArray[np.float32]
Complexes = NDArray[np.complex64]
Affine = NDArray[np.float64]
"""A 2 × 3 matrix that takes (x, y, 1) in one image to (x, y) in another."""

SIDE = 224
"""Places are measured as if the image had the area of a square with this side."""

_STEP = 2 ** (1 / 3)
_LEVELS = 9
_BLUR = 1.1
_POINTS_PER_SIDE = 0.5
_RADII = np.array([1.8, 3.6, 5.4, 7.2])
_RINGS = _RADII[:, None] * np.exp(2j * np.pi * np.arange(16) / 16)
_HARMONICS = np.arange(5)
_MATCHES = 160
_MIN_INLIERS = 4


class Pyramid:
    """A grey image at falling resolutions, none much above its own."""

    def __init__(self, grey: Image.Image) -> None:
        stretch = min(max(math.sqrt(grey.width / grey.height), 1 / 4), 4)
        self.size = np.array([SIDE * stretch, SIDE / stretch])
        steps = _STEP ** np.arange(_LEVELS)
        own_step = SIDE / math.sqrt(grey.width * grey.height)
        self.steps = steps[steps >= min(0.9 * own_step, steps[-2])]
        sizes = ((self.size / step).round().astype(int) for step in self.steps)
        self.levels: list[Floats] = [
            ndimage.gaussian_filter(
                np.asarray(grey.resize(tuple(size), Image.Resampling.BILINEAR), np.float32), _BLUR
            )
            for size in sizes
        ]

    def level(self, step: float) -> Floats:
        """The level whose pixels are about `step` apart."""
        return self.levels[np.abs(np.log(self.steps / step)).argmin()]


class Keypoints(NamedTuple):
    """Blobs and saddles. Points and vectors are complex numbers: x + iy."""

    places: Complexes
    axes: Complexes
    """The size and direction of each."""
    descriptors: Complexes
    """The harmonics of the brightness on rings around each, measured from its axis."""

    @classmethod
    def of(cls, pyramid: Pyramid) -> "Keypoints":
        return cls.joined([_detect(level, pyramid.size) for level in pyramid.levels])

    @classmethod
    def joined(cls, parts: list["Keypoints"]) -> "Keypoints":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def mirrored(self) -> "Keypoints":
        """Those of the image with y negated."""
        return Keypoints(*map(np.conj, self))

    def inverted(self) -> "Keypoints":
        """Those of the negative. An axis points to the bright side, so it turns round."""
        signs = np.where(_HARMONICS % 2, 1, -1).astype(np.float32)
        return Keypoints(self.places, -self.axes, self.descriptors * signs)

    @property
    def vectors(self) -> Floats:
        """The descriptors as real vectors of length 1."""
        return self.descriptors.reshape(-1, len(_RADII) * len(_HARMONICS)).view(np.float32)


def _detect(level: Floats, size: NDArray[np.float64]) -> Keypoints:
    xx, yy = np.diff(level[1:-1], 2, axis=1), np.diff(level[:, 1:-1], 2, axis=0)
    xy = (level[2:, 2:] + level[:-2, :-2] - level[2:, :-2] - level[:-2, 2:]) / 4
    strength = np.pad(np.abs(xx * yy - xy**2), 1)
    rows = reduce(np.maximum, (strength[2 + at : len(strength) - 6 + at] for at in range(5)))
    around = reduce(np.maximum, (rows[:, 2 + at : rows.shape[1] - 6 + at] for at in range(5)))
    y, x = np.add(np.nonzero((strength[4:-4, 4:-4] == around) & (around > 1e-3)), 4)
    strongest = np.argsort(-strength[y, x])[: round(_POINTS_PER_SIDE * math.sqrt(level.size))]
    y, x = y[strongest], x[strongest]

    def offset(before: Floats, after: Floats) -> Floats:
        return (after - before) / (2 * (2 * strength[y, x] - before - after) + 1e-9)

    across = x + offset(strength[y, x - 1], strength[y, x + 1])
    down = y + offset(strength[y - 1, x], strength[y + 1, x])
    rings = (across + 1j * down)[:, None, None] + _RINGS
    values = ndimage.map_coordinates(level, [rings.imag, rings.real], order=1, mode="nearest")
    harmonics = np.fft.rfft(values - values.mean((1, 2), keepdims=True))[..., _HARMONICS]
    angles = -np.angle(harmonics[..., 1].sum(1))
    harmonics *= np.exp(1j * angles[:, None, None] * _HARMONICS)
    # The first harmonic only says that there is a slope, which nearly every point has.
    harmonics[..., :2] /= 2
    harmonics /= np.linalg.norm(harmonics, axis=(1, 2), keepdims=True) + 1e-9
    step_x, step_y = size / level.shape[::-1]
    places = (across + 0.5) * step_x + 1j * (down + 0.5) * step_y
    fields = places, step_x * np.exp(1j * angles), harmonics
    return Keypoints(*(np.ascontiguousarray(field, np.complex64) for field in fields))


def transforms(source: Keypoints, target: Keypoints) -> list[Affine]:
    """Up to two transforms that many matched points agree on. They may include a reflection."""
    if min(len(source.places), len(target.places)) < _MIN_INLIERS:
        return []
    fits = [
        (count, transform * [1, sign, 1])
        for sign, side in [(1, source), (-1, source.mirrored())]
        for points in (side, side.inverted())
        for count, transform in _fits(points, target)
    ]
    fits.sort(key=lambda fit: -fit[0])
    return [transform for count, transform in fits[:2] if 3 * count >= fits[0][0]]


def _fits(source: Keypoints, target: Keypoints) -> Iterator[tuple[int, Affine]]:
    """RANSAC, without the chance: one match fixes a shift, turn and zoom, so each is tried."""
    # One large matrix product would start BLAS threads, which take cores from the model.
    vectors, columns = target.vectors, np.ascontiguousarray(source.vectors.T)
    likeness = np.concatenate([vectors[at : at + 6] @ columns for at in range(0, len(vectors), 6)])
    nearest = likeness.argmax(1)
    kept = np.argsort(-likeness[np.arange(len(nearest)), nearest])[:_MATCHES]
    start, end = source.places[nearest[kept]], target.places[kept]
    zooms = target.axes[kept] / source.axes[nearest[kept]]
    slack = np.abs(target.axes[kept])
    spans = zooms[:, None] * (start - start[:, None])
    agree = np.abs(end - end[:, None] - spans) < 0.2 * np.abs(spans) + slack
    agree &= np.abs(zooms - zooms[:, None]) < 0.4 * np.abs(zooms[:, None])
    inliers = agree[agree.sum(1).argmax()]
    design = np.stack([start.real, start.imag, np.ones(len(start))], axis=1)
    for tolerance in (4, 2, 1, 1):
        if inliers.sum() < _MIN_INLIERS:
            return
        weights = 1 / slack[inliers]
        fit = np.linalg.lstsq(design[inliers] * weights[:, None], end[inliers] * weights)[0]
        inliers = np.abs(design @ fit - end) < tolerance * slack
    transform = np.stack([fit.real, fit.imag])
    longest, shortest = np.linalg.svdvals(transform[:, :2])
    if shortest > max(longest / 2, 1 / 8):
        yield int(inliers.sum()), transform
