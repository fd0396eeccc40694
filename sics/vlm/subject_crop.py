"""Crops a pair's images to their subjects, for training, the local judge and both servers."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL.Image import Image

from sics.images.fingerprints import fingerprint
from sics.io.hub import fetch_model
from sics.lite.backbone import Tokens
from sics.lite.features import Search, load_localiser, locate_subject, unit
from sics.lite.localiser import subject_box
from sics.rubric import Prompting, SubjectCrop
from sics.runtime.batches import BatchCache
from sics.runtime.devices import Runtime

Cropper = Callable[[Sequence[Image], bool], list[Image]]
"""Takes a pair's images, and whether its references have a box or a mask."""

_CACHE_SIZE = 64


def load_cropper(prompting: Prompting) -> Cropper:
    if prompting.subject_crop:
        return _SubjectCropper(prompting.subject_crop)
    return lambda images, marked: list(images)


class _SubjectCropper:
    """The localiser runs in int8 on the CPU, so the model's device does not change a crop."""

    def __init__(self, crop: SubjectCrop) -> None:
        files = fetch_model(crop.finder, crop.revision)
        self._localiser = load_localiser(files, Runtime("cpu", "int8"))
        self._tokens: BatchCache[Tokens] = BatchCache(_CACHE_SIZE)

    def __call__(self, images: Sequence[Image], marked: bool) -> list[Image]:
        """If the references are `marked`, the last image is cropped to what is most like them."""
        found = [self._crop(Search(image)) for image in (images[:-1] if marked else images)]
        if marked:
            found.append(self._crop(Search(images[-1], unit(np.sum([m for _, m in found], 0)))))
        return [crop for crop, _ in found]

    def _crop(self, search: Search) -> tuple[Image, np.ndarray]:
        image = search.image
        small = image.resize(self._localiser.spec.size)
        tokens = self._tokens.find(fingerprint(small), lambda: self._localiser([small])[0])
        subject, appearance = locate_subject(search, tokens)
        left, top, right, bottom = subject_box(subject, image.size)
        box = int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))
        return image.crop(box), appearance
