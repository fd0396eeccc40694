"""The features of training pairs, kept on disk."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from random import Random
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from PIL.Image import Image
from scipy.special import expit
from torch import Tensor

from sics.io.files import digest
from sics.io.hub import ModelFiles
from sics.lite import search
from sics.lite.backbone import Tokens
from sics.lite.config import MAX_PIXELS
from sics.lite.features import Search, SubjectEncoder, SubjectFeatures, choose_runtime
from sics.lite.localiser import as_grid, crop_map
from sics.lite.pair_encoder import HashedImage, PairEncoder
from sics.rubric import DEFAULT_MAX_PIXELS
from sics.runtime.devices import Runtime
from sics.runtime.logs import progress

from ..data.feature_cache import FeatureCache

Item = TypeVar("Item")
Record = TypeVar("Record")
Loader = Callable[[str], Image]
"""Takes an image's fingerprint."""

# Increase these when an encoder returns different features for the same image.
_IMAGE_FEATURES_VERSION, _PAIR_FEATURES_VERSION = 2001, 3001
_BATCH_SIZE = 32
_MEMORY_CACHE_SIZE = 512
_PROBE_IMAGES, _PROBE_PENALTY, _PROBE_ROUNDS = 200, 30, 6
_MOST_TRIMMED = 0.12


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class _ArrayCache(FeatureCache[Record], Generic[Record]):
    def __init__(self, key: str, record: Callable[..., Record]) -> None:
        def as_arrays(**tensors: Tensor) -> Record:
            return record(**{name: tensor.numpy().copy() for name, tensor in tensors.items()})

        super().__init__(key, as_arrays)

    def find_all(
        self, items: Mapping[str, Item], compute: Callable[[list[Item]], Iterable[Record]]
    ) -> dict[str, Record]:
        new = [key for key in items if key not in self]
        for key, record in zip(new, compute([items[key] for key in new]), strict=True):
            self[key] = record
        return {key: self[key] for key in items}


def window_cache(localiser: ModelFiles) -> _ArrayCache[Tokens]:
    """What the localiser saw. A VLM's crops and its teacher share it."""
    return _ArrayCache(digest(localiser.identity, _PAIR_FEATURES_VERSION, "windows"), Tokens)


class PairView(NamedTuple):
    """Where the features of a pair are."""

    references: Sequence[str]
    generated: str


class PairFeatures(ABC):
    """From the runtime that this machine scores with."""

    version: int
    probe: np.ndarray | None = None
    max_pixels = DEFAULT_MAX_PIXELS

    def __init__(self, encoder: ModelFiles, localiser: ModelFiles, revision: int) -> None:
        self._models = encoder, localiser, choose_runtime(Runtime())
        self._key = digest(
            encoder.identity, localiser.identity, revision, self._models[2].precision
        )
        self._cache = _ArrayCache(self._key, SubjectFeatures)
        self.get = lru_cache(_MEMORY_CACHE_SIZE)(self._cache.__getitem__)

    @abstractmethod
    def view(self, pairs: Sequence[Sequence[str]], load: Loader, title: str) -> list[PairView]:
        """Encode what is not cached yet. A pair has the fingerprints of its images."""


class ImageFeatures(PairFeatures):
    """Each image is encoded once, whatever it is paired with."""

    version = 2

    def __init__(self, encoder: ModelFiles, localiser: ModelFiles) -> None:
        super().__init__(encoder, localiser, _IMAGE_FEATURES_VERSION)
        self._encoder = cache(lambda: SubjectEncoder(*self._models))

    def view(self, pairs: Sequence[Sequence[str]], load: Loader, title: str) -> list[PairView]:
        keys = dict.fromkeys(key for pair in pairs for key in pair)
        if missing := [key for key in keys if key not in self._cache]:
            with progress(title, len(missing), "image") as bar:
                for batch in chunks(missing, _BATCH_SIZE):
                    searches = {key: Search(load(key)) for key in batch}
                    self._cache.find_all(searches, self._encoder())
                    bar.update(len(batch))
        return [PairView(pair[:-1], pair[-1]) for pair in pairs]


class SearchFeatures(PairFeatures):
    """What is encoded of a generated image depends on the references."""

    version, max_pixels = 3, MAX_PIXELS

    def __init__(
        self, encoder: ModelFiles, localiser: ModelFiles, probe: np.ndarray | None, seed: int
    ) -> None:
        """Without a probe, one is fitted on the first images that it is given."""
        super().__init__(encoder, localiser, _PAIR_FEATURES_VERSION)
        self.probe, self._seed = probe, seed

    @cached_property
    def _encoder(self) -> PairEncoder:
        return PairEncoder(*self._models, window_cache(self._models[1]), self._cache)

    def view(self, pairs: Sequence[Sequence[str]], load: Loader, title: str) -> list[PairView]:
        picture = lru_cache(2 * _BATCH_SIZE)(lambda key: HashedImage(key, load(key)))
        if self.probe is None:
            self.probe = self._fit_probe(sorted({key for pair in pairs for key in pair}), picture)
        views: dict[Sequence[str], PairView] = {}
        distinct = sorted(set(map(tuple, pairs)))
        with progress(title, len(distinct), "pair") as bar:
            for batch in chunks(distinct, _BATCH_SIZE):
                pictures = [[*map(picture, pair)] for pair in batch]
                found = self._encoder.locate(pictures, [False] * len(batch), self.probe)
                self._encoder.encode(s for one in found for s in (*one.references, one.generated))
                for pair, one in zip(batch, found, strict=True):
                    keys = [reference.key for reference in one.references]
                    views[pair] = PairView(keys, one.generated.key)
                bar.update(len(batch))
        return [views[tuple(pair)] for pair in pairs]

    def _fit_probe(self, keys: Sequence[str], picture: Callable[[str], HashedImage]) -> np.ndarray:
        """Attention outlines a subject well only if it has a background. So the probe learns to
        give, on a tight crop, the outline that attention gave on the whole image."""
        random, inputs, targets = Random(self._seed), [], []
        for batch in chunks(random.sample(keys, min(len(keys), _PROBE_IMAGES)), _BATCH_SIZE):
            pictures, windows = [*map(picture, batch)], []
            for one, seen in zip(
                pictures, self._encoder.look([(p, None) for p in pictures]), strict=True
            ):
                inputs.append(search.probe_inputs(seen))
                targets.append(guess := inputs[-1][:, 0])
                low, high = np.reshape(search.largest_thing(seen, guess).box, (2, 2))
                trim = (high - low) * np.reshape(
                    [random.uniform(0, _MOST_TRIMMED) for _ in range(4)], (2, 2)
                )
                windows.append(
                    (one, (*(low + trim[0]).tolist(), *(high - trim[1]).tolist()), guess)
                )
            closer = self._encoder.look([window[:2] for window in windows])
            for (one, box, guess), seen in zip(windows, closer, strict=True):
                inputs.append(search.probe_inputs(seen))
                targets.append(crop_map(as_grid(guess), box, one.image.size, search.SIDE))
        return _logistic_regression(
            np.concatenate(inputs), expit(12 * (np.concatenate(targets) - 0.5))
        )


def _logistic_regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """By Newton's method."""
    weights = np.zeros(inputs.shape[1], np.float32)
    for _ in range(_PROBE_ROUNDS):
        predicted = expit(inputs @ weights)
        curvature = (inputs.T * (predicted * (1 - predicted))) @ inputs
        gradient = inputs.T @ (predicted - targets) + _PROBE_PENALTY * weights
        weights -= np.linalg.solve(curvature + _PROBE_PENALTY * np.eye(len(weights)), gradient)
    return weights
