"""Crops a pair's images to their subjects, for training, the local judge and both servers."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from sics.images.fingerprints import fingerprint
from sics.io.hub import ModelFiles, fetch_model
from sics.lite.backbone import Tokens
from sics.lite.config import HEAD_FILE, judge_files
from sics.lite.features import Search, load_localiser, locate_subject, unit
from sics.lite.localiser import subject_box
from sics.lite.model import LiteParameters
from sics.lite.pair_encoder import PADDING, HashedImage, Store, SubjectLocator
from sics.rubric import Prompting, SubjectCrop
from sics.runtime.batches import BatchCache
from sics.runtime.devices import Runtime

_CACHE_SIZE = 64
_MAX_SIDE = 4096
# The localiser always runs on the CPU, so the model's device does not change a crop.
_RUNTIME = Runtime("cpu", "int8")


class Frame(NamedTuple):
    """The part of an image that the model sees. What lies outside the image is grey."""

    left: int
    top: int
    right: int
    bottom: int

    def cut(self, image: Image.Image) -> Image.Image:
        width, height = self.right - self.left, self.bottom - self.top
        # The square around a long, thin image could take gigabytes.
        if (factor := math.ceil(min(width, height) / _MAX_SIDE)) > 1:
            return Frame(*(edge // factor for edge in self)).cut(image.reduce(factor))
        crop = Image.new("RGB", (width, height), PADDING)
        crop.paste(image, (-self.left, -self.top))
        return crop


Cropper = Callable[[Sequence[Image.Image], bool], list[Image.Image]]
"""Takes a pair's images, and whether its references have a box or a mask."""
Framer = Callable[[Sequence[HashedImage], bool], list[Frame]]


def load_cropper(prompting: Prompting) -> Cropper:
    if not prompting.subject_crop:
        return lambda images, marked: list(images)
    framer = load_framer(prompting.subject_crop)

    def crop(images: Sequence[Image.Image], marked: bool) -> list[Image.Image]:
        frames = framer([HashedImage(fingerprint(image), image) for image in images], marked)
        return list(map(Frame.cut, frames, images))

    return crop


def load_framer(
    crop: SubjectCrop,
    store: Callable[[ModelFiles], Store[Tokens]] = lambda _: BatchCache(_CACHE_SIZE),
) -> Framer:
    """`store` makes the cache of a localiser's tokens."""
    localiser = fetch_model(crop.finder, crop.revision)
    if crop.version == 2:
        return _ProminentSubjectFramer(localiser)
    locator = SubjectLocator(localiser, _RUNTIME, store(localiser))
    probe = LiteParameters.load(judge_files("lite@3").folder / HEAD_FILE, 3).probe
    assert probe is not None

    def search(pair: Sequence[HashedImage], marked: bool) -> list[Frame]:
        ((references, generated),) = locator.locate([pair], [marked], probe)
        return [Frame(*seen.square) for seen in (*references, generated)]

    return search


class _ProminentSubjectFramer:
    def __init__(self, localiser: ModelFiles) -> None:
        self._localiser = load_localiser(localiser, _RUNTIME)
        self._tokens: BatchCache[Tokens] = BatchCache(_CACHE_SIZE)

    def __call__(self, pair: Sequence[HashedImage], marked: bool) -> list[Frame]:
        """If the references are `marked`, the last image is cropped to what is most like them."""
        found = [self._frame(Search(image)) for _, image in (pair[:-1] if marked else pair)]
        if marked:
            like = unit(np.sum([appearance for _, appearance in found], 0))
            found.append(self._frame(Search(pair[-1].image, like)))
        return [frame for frame, _ in found]

    def _frame(self, search: Search) -> tuple[Frame, np.ndarray]:
        image = search.image
        small = image.resize(self._localiser.spec.size)
        tokens = self._tokens.find(fingerprint(small), lambda: self._localiser([small])[0])
        subject, appearance = locate_subject(search, tokens)
        left, top, right, bottom = subject_box(subject, image.size)
        return Frame(int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))), appearance
