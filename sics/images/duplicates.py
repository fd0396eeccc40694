"""Finds the images that show the same picture, without comparing all pairs."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft
from scipy.cluster.hierarchy import DisjointSet

from sics.images.copies import Greys, fitted_overlays, reduced, sample
from sics.images.fingerprints import Fingerprints

SIDE = 16

_PREVIEW_SIDE = 80
_HASH_SIDE = 8
_SORT_ROUNDS = 24
_MAX_BITS_APART = 12
_NEIGHBOURS = 4
_MIN_CORRELATION = 0.98
_MAX_TINT = 6
_CHUNK_SIZE = 8192
# The higher harmonics of a keypoint are weaker, and say more about it.
_EMPHASIS = np.tile(np.repeat([1, 0.4, 1, 2, 3], 2), 4)
_PLANES = np.random.default_rng(0).normal(size=(len(_EMPHASIS), 63)) * _EMPHASIS[:, None]
_POINT_ROUNDS = 8
_MAX_POINT_BITS_APART = 4
_MIN_SHARED_POINTS = 3
_MAX_MISSES = 2
_MIN_OVERLAP = 0.3
_MIN_AGREEMENT = 0.9

Thumbnails = NDArray[np.uint8]


class Sketch(NamedTuple):
    """The few kilobytes of an image that are enough to find its copies."""

    thumbnail: Thumbnails
    points: NDArray[np.uint8]
    """A hash of each keypoint, as packed bits."""
    jpeg: bytes

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        preview = reduced(image, _PREVIEW_SIDE)
        preview.save(buffer := io.BytesIO(), "jpeg", quality=92, subsampling=0)
        points = Greys(preview).keypoints
        # A point and its mirror image get the same hash.
        is_left = points.descriptors[..., 2].imag.sum(1, keepdims=True) < 0
        vectors = np.where(is_left, points.mirrored().vectors, points.vectors)
        bits = np.einsum("ij,jk", vectors, _PLANES) > 0
        return cls(thumbnail(image), np.packbits(bits, axis=1), buffer.getvalue())


class ImageIndex(Fingerprints):
    """Fingerprints that also show which of the checked files are copies of one picture."""

    def __init__(self) -> None:
        super().__init__()
        self._sketches: dict[Path, Sketch] = {}

    def load(self, path: Path) -> Image.Image:
        image = super().load(path)
        self._sketches[path] = Sketch.of(image)
        return image

    def pictures(self) -> dict[Path, int]:
        """For each readable file, a number that it shares with its exact and near copies."""
        distinct = {content: self._sketches[path] for path, content in self.items()}
        groups = dict(zip(distinct, group_copies(list(distinct.values())), strict=True))
        return {path: groups[content] for path, content in self.items()}


def thumbnail(image: Image.Image) -> Thumbnails:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def group_copies(sketches: Sequence[Sketch]) -> list[int]:
    """A group number for each image. Copies have the same number."""
    if not sketches:
        return []
    groups = DisjointSet(range(len(sketches)))
    for first, second in _copies_in_place(np.array([each.thumbnail for each in sketches])):
        groups.merge(first, second)

    @lru_cache(64)
    def greys(index: int) -> Greys:
        return Greys(Image.open(io.BytesIO(sketches[index].jpeg)))

    # An image is given up after a few misses, which keeps the work linear.
    misses: Counter[int] = Counter()
    for first, second in _sharing_points(sketches):
        if min(misses[first], misses[second]) < _MAX_MISSES and not groups.connected(first, second):
            # A crop is found from its original more surely than the reverse.
            one, other = greys(first), greys(second)
            if _is_moved_copy(one, other) or _is_moved_copy(other, one):
                groups.merge(first, second)
            else:
                misses.update([first, second])
    return [groups[index] for index in range(len(sketches))]


def _close_hashes(bits: NDArray[np.bool_], rounds: int, apart: int) -> NDArray[np.int64]:
    """Pairs of rows that differ in few bits, as two arrays. The lower row of a pair comes first.

    The rows are sorted several times, each time with the bits shuffled, and only neighbours are
    compared. Close rows are nearly always neighbours in at least one order.
    """
    random, neighbours = np.random.default_rng(0), []
    for _ in range(rounds):
        shuffled = np.packbits(bits[:, random.permutation(bits.shape[1])], axis=1)
        keys = np.ascontiguousarray(shuffled).view(">u8")[:, 0].astype(np.uint64)
        keys = keys[order := np.argsort(keys)]
        for gap in range(1, _NEIGHBOURS + 1):
            close = np.bitwise_count(keys[gap:] ^ keys[:-gap]) <= apart
            first, second = np.sort([order[gap:][close], order[:-gap][close]], axis=0)
            neighbours.append(first * len(bits) + second)
    pairs = np.sort(np.concatenate(neighbours))
    return np.array(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(1, len(bits))))


def _copies_in_place(thumbnails: Thumbnails) -> list[list[int]]:
    """Resized, stretched, recompressed or mirrored copies. These need no keypoints."""
    count = len(thumbnails)
    chunks = np.array_split(thumbnails, count // _CHUNK_SIZE + 1)
    # The mirror images follow the originals.
    bits = np.concatenate([_hash_bits(chunk[:, :, ::step]) for step in (1, -1) for chunk in chunks])
    close, links = _close_hashes(bits, _SORT_ROUNDS, _MAX_BITS_APART), []
    close = close[:, close[0] < count]
    for first, second in np.array_split(close, close.shape[1] // _CHUNK_SIZE + 1, axis=1):
        others = thumbnails[second % count]
        others[second >= count] = others[second >= count, :, ::-1]
        links += np.stack([first, second % count], 1)[alike(thumbnails[first], others)].tolist()
    return links


def _sharing_points(sketches: Sequence[Sketch]) -> list[list[int]]:
    """Pairs of images with several keypoints in common. Those with the most come first."""
    owners = np.repeat(np.arange(len(sketches)), [len(each.points) for each in sketches])
    bits = np.unpackbits(np.concatenate([each.points for each in sketches]), axis=1).view(bool)
    first, second = owners[_close_hashes(bits, _POINT_ROUNDS, _MAX_POINT_BITS_APART)]
    pairs, counts = np.unique((first * len(sketches) + second)[first != second], return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")[: np.sum(counts >= _MIN_SHARED_POINTS)]]
    return list(np.stack(np.divmod(pairs, len(sketches)), 1).tolist())


def _is_moved_copy(first: Greys, second: Greys) -> bool:
    """Whether one is a cropped, shifted, rotated or padded copy of the other, in its colours."""
    for overlay in fitted_overlays(first, second):
        if min(overlay.shares) > _MIN_OVERLAP and overlay.whole() > _MIN_AGREEMENT:
            places, inside = overlay.places(first.image.size[::-1])
            moved = np.dstack([sample(np.asarray(band), places) for band in second.image.split()])
            both = (pixels * inside[..., None] for pixels in (np.asarray(first.image), moved))
            return bool(alike(*(thumbnail(Image.fromarray(pixels))[None] for pixels in both))[0])
    return False


def _hash_bits(thumbnails: Thumbnails) -> NDArray[np.bool_]:
    """The signs of the lowest frequencies."""
    frequencies = fft.dctn(_grey(thumbnails), axes=(1, 2))
    signs: NDArray[np.bool_] = frequencies[:, :_HASH_SIDE, :_HASH_SIDE] > 0
    return signs.reshape(len(signs), _HASH_SIDE**2)[:, 1:]


def alike(first: Thumbnails, second: Thumbnails) -> NDArray[np.bool_]:
    """Whether brightness and colour match everywhere. A recoloured subject is not a copy."""
    a, b = (_grey(x).reshape(len(x), SIDE**2) for x in (first, second))
    a, b = (x - x.mean(1, keepdims=True) for x in (a, b))
    norms = np.sqrt((a * a).sum(1) * (b * b).sum(1))
    same: NDArray[np.bool_] = (a * b).sum(1) > _MIN_CORRELATION * norms
    change = first[same].astype(np.float32) - second[same]
    tinted = np.abs(change - change.mean(-1, keepdims=True)).max(-1) > _MAX_TINT
    same[same] = tinted.mean((1, 2)) <= 0.02
    return same


def _grey(thumbnails: Thumbnails) -> NDArray[np.float32]:
    return np.asarray(thumbnails @ np.ones(3, np.float32), np.float32)
