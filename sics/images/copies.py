"""Detects that a generated image is a copy of one of its references.

Two images are compared by the directions of their edges, in grey and at a low resolution. Resizing,
compression, blur and new colours hardly change those. Each likely crop of the reference is tried.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

COPY_THRESHOLD = 0.5
"""An image with a higher copy score is a copy."""

_FINE_SIDE = 48
_COARSE_SIDE = 24
# The fractions that a crop cuts from the two ends of an axis. The first cuts nothing.
_TRIMS = np.array(
    [*product(np.linspace(0, 0.1, 6), repeat=2), *((t, t) for t in (0.125, 0.15, 0.175, 0.2))]
)
_FAINT_EDGE = 2
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MIRROR_SIGNS = np.array([1, -1], np.float32)[:, None, None]

Floats = NDArray[np.float32]


def is_copy(references: Iterable[Image.Image], generated: Image.Image) -> bool:
    """Whether an RGB image repeats a reference, perhaps resized, mirrored, cropped or degraded."""
    return copy_score(references, generated) > COPY_THRESHOLD


def copy_score(references: Iterable[Image.Image], generated: Image.Image) -> float:
    """How surely an RGB image repeats one of the references, from 0 to 1."""
    best = max((edge_correlation(image, generated) for image in references), default=0)
    return round(float(np.interp(best, (0.7, 0.9), (0, 1))), 3)


def edge_correlation(reference: Image.Image, generated: Image.Image) -> float:
    """The highest correlation of the edges of `generated` with those of a crop of `reference`."""
    ratio = generated.width * reference.height / (generated.height * reference.width)
    height, width = min(1, round(1 / ratio, 2)), min(1, round(ratio, 2))
    # The shares of each axis that the two have in common, if a copy with other proportions was
    # stretched, cut from the middle, or padded.
    layouts = {((1, 1), (1, 1)), ((height, width), (1, 1)), ((1, 1), (width, height))}
    return max(
        _best_crop(source, _windows(rows), _windows(columns), _coarse(target, *shown))
        for source, target in zip(_edges(reference), _edges(generated), strict=True)
        for (rows, columns), shown in layouts
    )


def _edges(image: Image.Image) -> Floats:
    """The vertical and horizontal gradients of luma and of lightness, scaled to about length 1.

    A greyscale copy keeps the luma, and a hue rotation keeps the lightness.
    """
    small = image.resize((_FINE_SIDE,) * 2, Image.Resampling.BILINEAR, reducing_gap=2)
    pixels = np.asarray(small, np.float32).transpose(2, 0, 1).copy()
    greys = np.stack([np.tensordot(_LUMA, pixels, 1), (pixels.max(0) + pixels.min(0)) / 2])
    gradients = np.stack([np.gradient(greys, axis=axis) for axis in (1, 2)], axis=1)
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    return np.asarray(gradients / (lengths + _FAINT_EDGE))


@lru_cache(64)
def _windows(share: float) -> Floats:
    """For each trim of the middle `share` of an axis, a matrix that resamples what is left."""
    starts, lengths = _TRIMS[:, :1], 1 - _TRIMS.sum(1, keepdims=True)
    places = starts + lengths * (np.arange(_COARSE_SIDE) + 0.5) / _COARSE_SIDE
    centres = (0.5 + share * (places - 0.5)) * _FINE_SIDE - 0.5
    radius = max(1, share * _FINE_SIDE / _COARSE_SIDE)
    weights = (radius - np.abs(centres[..., None] - np.arange(_FINE_SIDE))).clip(0)
    return np.asarray(weights / weights.sum(-1, keepdims=True), np.float32)


def _coarse(edges: Floats, height: float, width: float) -> Floats:
    return _standardise(_windows(height)[0] @ edges @ _windows(width)[0].T)


def _standardise(edges: Floats) -> Floats:
    centred = edges - edges.mean((1, 2), keepdims=True)
    # The 1 keeps two nearly blank images from matching by their noise.
    return np.asarray(centred / np.hypot(np.linalg.norm(centred), 1))


def _best_crop(edges: Floats, rows: Floats, columns: Floats, target: Floats) -> float:
    """The correlation of the target, or its mirror image, with the best `row @ edges @ column.T`.

    Cropping is linear and separable, so all crops are compared without being made.
    """
    targets = np.stack([target, target[..., ::-1] * _MIRROR_SIGNS])
    cut = (rows[:, None] @ edges).reshape(len(rows), 1, 1, -1)
    spread = (targets[:, None] @ columns[:, None]).reshape(len(targets), len(columns), -1)
    # One large matrix product would start BLAS threads, which take cores from the model.
    products = np.vecdot(cut, spread)
    row, side, column = np.unravel_index(products.argmax(), products.shape)
    return float(np.vdot(_standardise(rows[row] @ edges @ columns[column].T), targets[side]))
