"""A pair's features, from version 3: the references' subject is searched for, and then encoded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from PIL import Image
from scipy import ndimage

from sics.io.files import digest
from sics.io.hub import ModelFiles, reading_model
from sics.lite import search
from sics.lite.backbone import AttentionPooling, BackboneSpec, Tokens
from sics.lite.features import (
    Crop,
    SubjectFeatures,
    describe_crop,
    encode_all,
    load_backbone,
)
from sics.lite.localiser import Box, as_grid, patch_centres
from sics.lite.search import Outline
from sics.runtime.devices import Runtime
from sics.runtime.threads import map_on_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MARGIN = 1.08
PADDING = (128, 128, 128)
_BACKGROUND_PRIOR = 0.05
_RESOLUTIONS = np.array([40, 56, 80, 112, 160])
"""A reference is reduced to one of these, to be compared with a subject that has so few pixels."""


class Store(Protocol[Result]):
    def find_all(
        self, items: Mapping[str, Item], compute: Callable[[list[Item]], Iterable[Result]]
    ) -> dict[str, Result]: ...


class HashedImage(NamedTuple):
    fingerprint: str
    image: Image.Image


@dataclass(frozen=True)
class Sighting:
    """A thing in a picture."""

    picture: HashedImage
    region: Outline
    resolution: int | None = None

    @property
    def side(self) -> float:
        left, top, right, bottom = self.region.box
        return max(right - left, bottom - top)

    @property
    def square(self) -> tuple[int, int, int, int]:
        """Around the thing, with a margin. It may reach outside the picture."""
        side = max(round(_MARGIN * self.side), 1)
        centre = np.reshape(self.region.box, (2, 2)).mean(0)
        left, top = (centre - side / 2).round().astype(int).tolist()
        return left, top, left + side, top + side

    @cached_property
    def key(self) -> str:
        shares = self.region.shares.round(2).tobytes().hex()
        return digest(
            self.picture.fingerprint, self.region.window, self.region.box, shares, self.resolution
        )


class SightedPair(NamedTuple):
    references: list[Sighting]
    generated: Sighting


class SubjectLocator:
    """The localiser runs in fp32 everywhere, so that rounding cannot change what is found."""

    def __init__(self, localiser: ModelFiles, runtime: Runtime, windows: Store[Tokens]) -> None:
        dinov2 = BackboneSpec.read(localiser, "dinov2", search.SIDE)
        self._runtime, self._windows = runtime, windows
        self._localiser = load_backbone(dinov2, runtime, "fp32")

    def look(self, windows: Sequence[tuple[HashedImage, Box | None]]) -> list[Outline]:
        """What the localiser sees in each window. None is the whole picture."""
        boxes = [(picture, box or (0, 0, *picture.image.size)) for picture, box in windows]
        keys = [digest(picture.fingerprint, box) for picture, box in boxes]
        size = self._localiser.spec.size
        views = map_on_cores(lambda window: window[0].image.resize(size, box=window[1]), boxes)
        tokens = self._windows.find_all(dict(zip(keys, views, strict=True)), self._localise)
        return map_on_cores(search.seen_in, views, map(tokens.get, keys), [b for _, b in boxes])

    def _localise(self, views: Sequence[Image.Image]) -> list[Tokens]:
        tokens = encode_all(self._localiser, views, self._runtime)
        return [Tokens(one.patches.astype(np.float16), one.attention) for one in tokens]

    def locate(
        self, pairs: Sequence[Sequence[HashedImage]], marked: Sequence[bool], probe: np.ndarray
    ) -> list[SightedPair]:
        """Find the subject in each picture. The generated picture is the last of a pair."""
        pictures = {picture.fingerprint: picture for pair in pairs for picture in pair}
        seen = self.look([(picture, None) for picture in pictures.values()])
        things = map_on_cores(lambda region: search.prominent_thing(region, probe), seen)
        prominent = dict(zip(pictures, things, strict=True))

        def subjects_of(pair: Sequence[HashedImage], is_marked: bool) -> list[Outline]:
            return search.subjects_of([prominent[p.fingerprint] for p in pair[:-1]], is_marked)

        subjects = map_on_cores(subjects_of, pairs, marked)
        outputs = [prominent[pair[-1].fingerprint] for pair in pairs]
        looks = map_on_cores(search.search, outputs, subjects)
        found = [best for best, _ in looks]
        windows = {i: (pairs[i][-1], window) for i, (_, window) in enumerate(looks) if window}
        for i, closer in zip(windows, self.look([*windows.values()]), strict=True):
            found[i] = search.search_closer(closer, found[i], outputs[i], subjects[i])
        return list(map(_comparison, pairs, subjects, found))


class PairEncoder(SubjectLocator):
    def __init__(
        self,
        encoder: ModelFiles,
        localiser: ModelFiles,
        runtime: Runtime,
        windows: Store[Tokens],
        features: Store[SubjectFeatures],
    ) -> None:
        super().__init__(localiser, runtime, windows)
        siglip, self._features = BackboneSpec.read(encoder, "siglip"), features
        self._encoder = load_backbone(siglip, runtime, "rotated int8")
        with reading_model(encoder.folder):
            self._pool = AttentionPooling(siglip)

    def encode(self, sightings: Iterable[Sighting]) -> dict[str, SubjectFeatures]:
        """The features by each sighting's key."""
        return self._features.find_all({s.key: s for s in sightings}, self._encode)

    def _encode(self, sightings: Sequence[Sighting]) -> list[SubjectFeatures]:
        spec = self._encoder.spec
        crops = map_on_cores(lambda sighting: _crop(sighting, spec), sightings)
        tokens = encode_all(self._encoder, [crop.image for crop in crops], self._runtime)
        priors = [crop.subject + _BACKGROUND_PRIOR for crop in crops]
        return map_on_cores(describe_crop, crops, tokens, [self._pool] * len(crops), priors)


def _comparison(
    pair: Sequence[HashedImage], subjects: list[Outline], found: Outline
) -> SightedPair:
    generated = Sighting(pair[-1], found)
    resolution = int(_RESOLUTIONS[np.abs(np.log(_RESOLUTIONS / generated.side)).argmin()])
    references = [Sighting(*seen) for seen in zip(pair, subjects, strict=False)]
    if generated.side < _RESOLUTIONS[-1]:
        references = [
            Sighting(r.picture, r.region, resolution) if r.side > 1.2 * resolution else r
            for r in references
        ]
    return SightedPair(references, generated)


def _crop(sighting: Sighting, spec: BackboneSpec) -> Crop:
    """A square around the thing. What lies outside the picture is grey, and is no part of it."""
    image, region = sighting.picture.image, sighting.region
    box = left, top, right, _ = sighting.square
    side = right - left
    (square := Image.new("RGB", (side, side), PADDING)).paste(image, (-left, -top))
    if sighting.resolution:
        square = square.resize((round(_MARGIN * sighting.resolution),) * 2)
    points = [top, left] + side * patch_centres(spec.side**2)
    start, end = np.reshape(region.window, (2, 2))[:, ::-1]
    is_seen = ((start <= points) & (points <= end)).all(1)
    places = ((points - start) / (end - start) * search.SIDE - 0.5).T
    shares, attention = (
        ndimage.map_coordinates(as_grid(values), places, order=1, mode="nearest")
        for values in (region.shares, region.attention)
    )
    return Crop(square.resize(spec.size), box, shares * is_seen, attention, region.appearance)
