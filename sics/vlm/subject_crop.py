"""Crops a pair's images to their subjects, for training, the local judge and both servers."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL.Image import Image

from sics.images.fingerprints import fingerprint
from sics.io.hub import fetch_model
from sics.lite.v2.backbone import Tokens
from sics.lite.v2.features import Search, load_finder, locate_subject, unit
from sics.lite.v2.finder import subject_box
from sics.rubric import Prompting, SubjectCrop
from sics.runtime.devices import Runtime
from sics.runtime.lru import LRUCache

Cropper = Callable[[Sequence[Image], bool], list[Image]]
"""Takes a pair's images, and whether its references are marked."""

_CACHE_SIZE = 64


def load_cropper(prompting: Prompting) -> Cropper:
    if prompting.subject_crop:
        return _FinderCropper(prompting.subject_crop)
    return lambda images, marked: list(images)


class _FinderCropper:
    """The finder always runs in int8 on the CPU, so the model's device does not change a crop."""

    def __init__(self, crop: SubjectCrop) -> None:
        self._finder = load_finder(fetch_model(crop.finder, crop.revision), Runtime("cpu", "int8"))
        self._tokens: LRUCache[Tokens] = LRUCache(_CACHE_SIZE)

    def __call__(self, images: Sequence[Image], marked: bool) -> list[Image]:
        """If the references are `marked`, the last image is cropped to what is most like them."""
        found = [self._crop(Search(image)) for image in (images[:-1] if marked else images)]
        if marked:
            found.append(self._crop(Search(images[-1], unit(np.sum([m for _, m in found], 0)))))
        return [crop for crop, _ in found]

    def _crop(self, search: Search) -> tuple[Image, np.ndarray]:
        image, finder = search.image, self._finder
        small = image.resize(finder.spec.size)
        tokens = self._tokens.find(fingerprint(small), lambda: finder([small])[0])
        subject, finder_mean = locate_subject(search, tokens)
        left, top, right, bottom = subject_box(subject, image.size)
        box = int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))
        return image.crop(box), finder_mean
