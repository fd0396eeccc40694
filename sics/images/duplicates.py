"""Finds resized, recompressed or mirrored copies of images, without comparing all pairs."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, sparse

from sics.images.fingerprints import Fingerprints

SIDE = 16

_HASH_SIDE = 8
_SORT_ROUNDS = 24
_MAX_BITS_APART = 12
_NEIGHBOURS = 4
_MIN_CORRELATION = 0.98
_MAX_TINT = 6
_CHUNK_SIZE = 8192

Thumbnails = NDArray[np.uint8]


class ImageIndex(Fingerprints):
    """Fingerprints that also show which of the checked files are copies of one picture."""

    def __init__(self) -> None:
        super().__init__()
        self._thumbnails: dict[Path, Thumbnails] = {}

    def load(self, path: Path) -> Image.Image:
        image = super().load(path)
        self._thumbnails[path] = thumbnail(image)
        return image

    def pictures(self) -> dict[Path, int]:
        """For each readable file, a number that it shares with its exact and near copies."""
        distinct = {content: self._thumbnails[path] for path, content in self.items()}
        stacked = np.array(list(distinct.values()), np.uint8).reshape(-1, SIDE, SIDE, 3)
        groups = dict(zip(distinct, group_copies(stacked).tolist(), strict=True))
        return {path: groups[content] for path, content in self.items()}


def thumbnail(image: Image.Image) -> Thumbnails:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def group_copies(thumbnails: Thumbnails) -> NDArray[np.int32]:
    """A group number for each thumbnail. Copies have the same number.

    Thumbnails are sorted several times by their perceptual hashes, each time with the bits
    shuffled, and only neighbours are compared. Copies differ in few bits, so they are nearly
    always neighbours in at least one order.
    """
    count = len(thumbnails)
    chunks = np.array_split(thumbnails, count // _CHUNK_SIZE + 1)
    # The mirror images follow the originals.
    bits = np.concatenate([_hash_bits(chunk[:, :, ::step]) for step in (1, -1) for chunk in chunks])
    random, neighbours = np.random.default_rng(0), []
    for _ in range(_SORT_ROUNDS):
        keys = bits[:, random.permutation(bits.shape[1])] @ (1 << np.arange(bits.shape[1])[::-1])
        order = np.argsort(keys)
        keys = keys[order]
        for gap in range(1, _NEIGHBOURS + 1):
            close = np.bitwise_count(keys[gap:] ^ keys[:-gap]) <= _MAX_BITS_APART
            first, second = np.sort([order[gap:][close], order[:-gap][close]], axis=0)
            neighbours.append((first * 2 * count + second)[first < count])
    candidates = np.sort(np.concatenate(neighbours))
    candidates = candidates[np.diff(candidates, prepend=-1) > 0]  # np.unique is far slower
    links = []
    for chunk in np.array_split(candidates, len(candidates) // _CHUNK_SIZE + 1):
        first, second = np.divmod(chunk, 2 * count)
        others = thumbnails[second % count]
        others[second >= count] = others[second >= count, :, ::-1]
        links.append(np.stack([first, second % count])[:, alike(thumbnails[first], others)])
    first, second = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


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
