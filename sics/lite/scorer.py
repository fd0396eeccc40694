"""Scores pairs with a lite judge: the worst aspect limits the score. A CPU needs no torch."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
from PIL.Image import Image

from sics.errors import PairError
from sics.images.fingerprints import fingerprint
from sics.io.hub import reading_model
from sics.lite.backbone import Tokens, unit
from sics.lite.checks import BoxedSubject, Check, CheckResult
from sics.lite.config import HEAD_FILE, LiteSpec
from sics.lite.explanation import describe, draw_differences
from sics.lite.faces import FaceCheck, shows_person
from sics.lite.features import Search, SubjectEncoder, SubjectFeatures
from sics.lite.model import LiteParameters
from sics.lite.pair_encoder import HashedImage, PairEncoder, SightedPair, Sighting
from sics.lite.text import TextCheck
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


LiteScorer = Callable[[Sequence[PairImages], bool], Sequence[LiteScore | PairError]]
"""The second argument is whether to explain. Several references' probabilities are averaged."""


class _EncodedPair(NamedTuple):
    references: list[SubjectFeatures]
    generated: SubjectFeatures
    check: Callable[[], CheckResult | None] = lambda: None


class AspectScorer(ABC):
    """The versions differ in how they find the subject, and in what they check besides."""

    def __init__(self, spec: LiteSpec, runtime: Runtime) -> None:
        with reading_model(spec.folder):
            self._parameters = LiteParameters.load(spec.folder / HEAD_FILE, spec.info.version)
        self._cache: BatchCache[SubjectFeatures] = BatchCache(FEATURE_CACHE_SIZE)
        self._device, self._version = str(runtime.device), spec.info.version
        self._lock = threading.Lock()

    @abstractmethod
    def _encode(self, pairs: list[list[HashedImage]], marked: list[bool]) -> list[_EncodedPair]: ...

    def __call__(self, pairs: Sequence[PairImages], explain: bool) -> list[LiteScore | PairError]:
        images = {id(image): image for pair in pairs for image in pair.images}
        hashes = dict(zip(images, map_on_cores(fingerprint, images.values()), strict=True))
        pictures = [
            [HashedImage(hashes[id(image)], image) for image in pair.images] for pair in pairs
        ]
        with self._lock:
            encoded = self._encode(pictures, [pair.marked for pair in pairs])
        flat = iter(self._cosines([(r, one.generated) for one in encoded for r in one.references]))
        cosines = [[next(flat) for _ in one.references] for one in encoded]
        shown = [pair.images for pair in pairs]
        return map_on_cores(partial(self._compare, explain=explain), shown, encoded, cosines)

    def _cosines(self, pairs: Sequence[tuple[SubjectFeatures, ...]]) -> list[np.ndarray]:
        matcher = self._parameters.matcher
        if self._device == "cpu" or not pairs:
            return map_on_cores(lambda pair: matcher.cosines(*pair), pairs)
        from sics.lite.torch_backend import batched_cosines

        patches, projection = [[view.patches for view in pair] for pair in pairs], matcher.patches
        return batched_cosines(patches, projection.centre, projection.directions, self._device)

    def _compare(
        self, images: Sequence[Image], pair: _EncodedPair, cosines: list[np.ndarray], explain: bool
    ) -> LiteScore | PairError:
        try:
            finding = pair.check()
        except PairError as error:
            return error
        matcher, head = self._parameters.matcher, self._parameters.head
        views = zip(pair.references, cosines, strict=True)
        measures = np.array(
            [matcher.measure(r, pair.generated, alike, self._version) for r, alike in views]
        )
        probabilities = head(measures, finding.ceiling if finding else 1).mean(0)
        if not explain:
            return LiteScore(probabilities)
        shown, subjects = (images[0], images[-1]), (pair.references[0], pair.generated)
        picture = draw_differences(shown, subjects, cosines[0], head)
        return LiteScore(probabilities, describe(measures.mean(0), head, finding), picture)


class ProminentSubjectScorer(AspectScorer):
    """Version 2 compares the most prominent thing of each image."""

    def __init__(self, spec: LiteSpec, runtime: Runtime) -> None:
        super().__init__(spec, runtime)
        self._encoder = SubjectEncoder(spec.encoder, spec.localiser, runtime)

    def _encode(self, pairs: list[list[HashedImage]], marked: list[bool]) -> list[_EncodedPair]:
        keys: list[list[Hashable]] = [[picture.fingerprint for picture in pair] for pair in pairs]
        searches: dict[Hashable, Search] = {
            picture.fingerprint: Search(picture.image)
            for pair, is_marked in zip(pairs, marked, strict=True)
            for picture in (pair[:-1] if is_marked else pair)
        }
        features = self._cache.find_all(searches, self._encoder)

        # A subject that has a box or a mask may not be the generated image's most prominent thing.
        searches = {}
        for pair, pair_keys in compress(zip(pairs, keys, strict=True), marked):
            like = unit(np.sum([features[key].finder_mean for key in pair_keys[:-1]], 0))
            pair_keys[-1] = tuple(pair_keys)
            searches[pair_keys[-1]] = Search(pair[-1].image, like)
        features |= self._cache.find_all(searches, self._encoder)
        rows = [[features[key] for key in pair_keys] for pair_keys in keys]
        return [_EncodedPair(row[:-1], row[-1]) for row in rows]


class SearchScorer(AspectScorer):
    """Version 3 searches for the references' subject, and also checks its face or its text."""

    def __init__(self, spec: LiteSpec, runtime: Runtime) -> None:
        super().__init__(spec, runtime)
        windows: BatchCache[Tokens] = BatchCache(FEATURE_CACHE_SIZE)
        self._encoder = PairEncoder(spec.encoder, spec.localiser, runtime, windows, self._cache)
        self._checks_identity = spec.info.checks_identity
        self._faces, self._text = FaceCheck(), TextCheck()

    def _encode(self, pairs: list[list[HashedImage]], marked: list[bool]) -> list[_EncodedPair]:
        assert self._parameters.probe is not None
        found = self._encoder.locate(pairs, marked, self._parameters.probe)
        sharp = [replace(one.references[0], resolution=None) for one in found]
        features = self._encoder.encode(
            [*sharp, *(seen for one in found for seen in (*one.references, one.generated))]
        )
        return [
            _EncodedPair(
                [features[reference.key] for reference in one.references],
                features[one.generated.key],
                partial(self._check, one, features[first.key].embedding),
            )
            for one, first in zip(found, sharp, strict=True)
        ]

    def _check(self, pair: SightedPair, reference_embedding: np.ndarray) -> CheckResult | None:
        """The text on a person's clothes is no part of the person."""
        if not self._checks_identity:
            return None
        prompts = self._parameters.person_prompts
        is_person = prompts is not None and shows_person(reference_embedding, prompts)
        check: Check = self._faces if is_person else self._text
        return check([*map(_as_subject, pair.references)], _as_subject(pair.generated))


def _as_subject(sighting: Sighting) -> BoxedSubject:
    return BoxedSubject(*sighting.picture, sighting.region.box)
