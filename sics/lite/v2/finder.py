"""Finds an image's subject from DINOv2's tokens, and the box to crop it to."""

import numpy as np
from scipy import ndimage

from sics.lite.cropping import Box, crop_box

SIDE = 12
"""The finder sees this many patches along each side of an image."""

_ROUNDS = 3
# Without a preference for the middle, a busy shelf or a bright pattern often wins the attention.
_CENTRE_SPREAD = 0.22
_SEED_SHARE = 0.1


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
