"""Finds an image's subject from DINOv2's tokens, and crops to it.

Version 1 judges also crop with `crop_box` and `crop_map`, so their scores depend on these two.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

SIDE = 12
"""The localiser sees this many patches along each side of an image."""

_ROUNDS = 3
# Without a preference for the middle, a busy shelf or a bright pattern often wins the attention.
_CENTRE_SPREAD = 0.22
_SEED_SHARE = 0.1
Box = tuple[float, float, float, float]

_MARGIN = 1.1
_SMALLEST_CROP = 0.25


def patch_centres(count: int) -> np.ndarray:
    """The row and column of each patch of a square image, from 0 to 1."""
    side = round(count**0.5)
    return ((np.indices((side, side)).reshape(2, -1).T + 0.5) / side).astype(np.float32)


def as_grid(values: np.ndarray) -> np.ndarray:
    """One value per patch, as a square map."""
    return values.astype(np.float32).reshape(round(len(values) ** 0.5), -1)


def centre_prior(count: int, spread: float) -> np.ndarray:
    """A weight for each patch: 1 in the middle, and lower towards the border."""
    return np.exp(-((patch_centres(count) - 0.5) ** 2).sum(1) / (2 * spread**2))


def main_subject(patches: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Each patch's share of the most prominent subject. `patches` are unit vectors."""
    side = round(len(patches) ** 0.5)
    border = np.pad(np.zeros((side - 2, side - 2), bool), 1, constant_values=True).ravel()
    # The class token attends to the subject, and the rest of the border is seldom part of it.
    attention = attention * centre_prior(len(patches), _CENTRE_SPREAD)
    subject = attention >= np.quantile(attention, 1 - _SEED_SHARE)
    scene = border & (attention < np.median(attention)) | (attention <= np.quantile(attention, 0.2))
    return _grow(patches, subject, scene)


def subject_like(patches: np.ndarray, example: np.ndarray) -> np.ndarray:
    """Each patch's share of the thing that is most like `example`, a mean of unit vectors."""
    likeness = patches @ example
    seeds = likeness >= np.quantile(likeness, 1 - _SEED_SHARE / 2)
    subject = _grow(patches, seeds, likeness <= np.median(likeness))
    # Other things in the image may have joined it. Keep the part that is most like the example.
    parts, count = ndimage.label(as_grid(subject) > 0.5)
    if not count:
        return subject
    evidence = (likeness - np.quantile(likeness, 1 - 2 * _SEED_SHARE)).clip(0)
    best = 1 + np.bincount(parts.ravel(), evidence)[1:].argmax()
    return np.asarray(subject * ndimage.binary_dilation(parts == best).ravel())


def _grow(patches: np.ndarray, subject: np.ndarray, scene: np.ndarray) -> np.ndarray:
    """Give each patch to the group of seed patches that it is more like."""
    cosines = patches @ patches.T

    def likeness(group: np.ndarray) -> np.ndarray:
        return np.sort(cosines[:, group])[:, -max(1, group.sum() // 4) :].mean(1)

    for _ in range(_ROUNDS):
        margin = likeness(subject) - likeness(scene)
        subject = margin >= np.quantile(margin[margin >= min(margin.max(), 0)], 0.2)
        scene = margin <= np.quantile(margin[margin <= max(margin.min(), 0)], 0.8)
    return 1 / (1 + np.exp(-10 * margin))


def subject_box(subject: np.ndarray, size: tuple[int, int]) -> Box:
    return crop_box(as_grid(subject), size, np.sqrt(centre_prior(len(subject), _CENTRE_SPREAD)))


def crop_box(mask: np.ndarray, size: tuple[int, int], weights: np.ndarray | None = None) -> Box:
    """A square around the subject's large parts, as far as the image allows.

    `weights` says how much each patch, in row-major order, adds to the size of its part.
    """
    parts, count = ndimage.label(mask > 0.5)
    if not count:
        return 0, 0, *size
    sizes = np.bincount(parts.ravel(), weights)[1:]
    coordinates = np.argwhere(np.isin(parts, 1 + np.flatnonzero(2 * sizes >= sizes.max())))[:, ::-1]
    low, high = coordinates.min(0) / len(mask) * size, (coordinates.max(0) + 1) / len(mask) * size
    sides = np.minimum(_MARGIN * max(*(high - low), _SMALLEST_CROP * min(size)), size)
    start = np.clip((low + high - sides) / 2, 0, size - sides)
    (left, top), (right, bottom) = start.tolist(), np.minimum(start + sides, size).tolist()
    return left, top, right, bottom


def crop_map(full_map: np.ndarray, box: Box, size: tuple[int, int], side: int) -> np.ndarray:
    """Crop a map of the full image to `box`, and resample it to one value per patch."""
    part = np.minimum(np.divide(box, [*size, *size]), 1) * len(full_map)
    resized = Image.fromarray(full_map).resize((side, side), Image.Resampling.BILINEAR, tuple(part))
    return np.array(resized).ravel()
