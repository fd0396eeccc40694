"""Scores pairs with a lite judge: the worst aspect limits the score. A CPU needs no torch."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from PIL.Image import Image

from sics.images.fingerprints import fingerprint
from sics.io.hub import reading_model
from sics.lite.config import HEAD_FILE, LiteSpec
from sics.lite.explanation import describe, draw_differences
from sics.lite.features import Search, SubjectEncoder, SubjectFeatures, unit
from sics.lite.model import LiteParameters
from sics.runtime.batches import BatchCache
from sics.runtime.devices import Runtime
from sics.runtime.threads import map_on_cores

FEATURE_CACHE_SIZE = 256


class PairImages(Protocol):
    @property
    def images(self) -> Sequence[Image]: ...

    @property
    def marked(self) -> bool: ...


class LiteScore(NamedTuple):
    probabilities: np.ndarray
    explanation: str | None = None
    picture: Image | None = None


LiteScorer = Callable[[Sequence[PairImages], bool], list[LiteScore]]
"""The second argument is whether to explain. Several references' probabilities are averaged."""


class AspectScorer:
    def __init__(self, spec: LiteSpec, runtime: Runtime) -> None:
        with reading_model(spec.folder):
            self._parameters = LiteParameters.load(spec.folder / HEAD_FILE)
        self._encoder = SubjectEncoder(spec.encoder, spec.localiser, runtime)
        self._cache: BatchCache[SubjectFeatures] = BatchCache(FEATURE_CACHE_SIZE)
        self._device = str(runtime.device)
        self._lock = threading.Lock()

    def __call__(self, pairs: Sequence[PairImages], explain: bool) -> list[LiteScore]:
        images = {id(image): image for pair in pairs for image in pair.images}
        hashes = dict(zip(images, map_on_cores(fingerprint, images.values()), strict=True))
        keys: list[list[Hashable]] = [[hashes[id(image)] for image in p.images] for p in pairs]
        searches: dict[Hashable, Search] = {
            hashes[id(image)]: Search(image)
            for pair in pairs
            for image in (pair.images[:-1] if pair.marked else pair.images)
        }
        features = self._encode(searches)

        # A subject that has a box or a mask may not be the generated image's most prominent thing.
        searches = {}
        for pair, pair_keys in zip(pairs, keys, strict=True):
            if pair.marked:
                like = unit(np.sum([features[key].finder_mean for key in pair_keys[:-1]], 0))
                pair_keys[-1] = tuple(pair_keys)
                searches[pair_keys[-1]] = Search(pair.images[-1], like)
        features |= self._encode(searches)

        views = [[features[key] for key in pair_keys] for pair_keys in keys]
        flat = iter(self._cosines([(view, row[-1]) for row in views for view in row[:-1]]))
        cosines = [[next(flat) for _ in row[:-1]] for row in views]
        shown = [pair.images for pair in pairs]
        return map_on_cores(partial(self._compare, explain=explain), shown, views, cosines)

    def _cosines(self, pairs: Sequence[tuple[SubjectFeatures, ...]]) -> list[np.ndarray]:
        matcher = self._parameters.matcher
        if self._device == "cpu" or not pairs:
            return map_on_cores(lambda pair: matcher.cosines(*pair), pairs)
        from sics.lite.torch_backend import batched_cosines

        patches, projection = [[view.patches for view in pair] for pair in pairs], matcher.patches
        return batched_cosines(patches, projection.centre, projection.directions, self._device)

    def _encode(self, searches: Mapping[Hashable, Search]) -> dict[Hashable, SubjectFeatures]:
        with self._lock:
            return self._cache.find_all(searches, self._encoder)

    def _compare(
        self,
        images: Sequence[Image],
        features: list[SubjectFeatures],
        cosines: list[np.ndarray],
        explain: bool,
    ) -> LiteScore:
        *references, generated = features
        matcher, head = self._parameters.matcher, self._parameters.head
        views = zip(references, cosines, strict=True)
        measures = np.array([matcher.measure(view, generated, alike) for view, alike in views])
        probabilities = head(measures).mean(0)
        if not explain:
            return LiteScore(probabilities)
        shown = images[0], images[-1]
        picture = draw_differences(shown, (references[0], generated), cosines[0], head)
        return LiteScore(probabilities, describe(measures.mean(0), head), picture)
