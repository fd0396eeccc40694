"""Gives each example the crops that scoring would make of its images."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from PIL import Image

from sics.images.fingerprints import Fingerprints
from sics.io.files import digest
from sics.lite.pair_encoder import HashedImage
from sics.rubric import Prompting
from sics.runtime.logs import tracked
from sics.runtime.ranks import Ranks
from sics.vlm.subject_crop import Frame, load_framer

from ..lite.features import window_cache
from .dataset import DecodedImages, TrainExample, TrainingData


class _CroppedImages(DecodedImages):
    def __init__(self, whole: DecodedImages, crops: Mapping[Path, tuple[Path, Frame]]) -> None:
        super().__init__()
        self._whole, self._crops = whole, crops
        self.paths = {name for name, (path, _) in crops.items() if path in whole.paths}

    def get(self, path: Path, budget: int) -> Image.Image:
        source, frame = self._crops[path]
        return frame.cut(self._whole.get(source, budget))


def as_seen(data: TrainingData, prompting: Prompting, ranks: Ranks) -> TrainingData:
    """The same examples, in which each crop is an image with a name and a fingerprint of its own.

    A generated image's crop depends on the references, so one file may give several.
    """
    if not prompting.subject_crop:
        return data
    framer, budget = load_framer(prompting.subject_crop, window_cache), prompting.max_pixels
    pairs = sorted({side.images for item in data.items for side in item.sides})
    own = [
        framer([HashedImage(data.prints[p], data.decoded.get(p, budget)) for p in pair], False)
        for pair in tracked(ranks.share(pairs), "Cropping", "pair")
    ]
    frames = dict(zip(pairs, ranks.concatenate(own), strict=True))
    crops: dict[Path, tuple[Path, Frame]] = {}
    prints = Fingerprints()

    def name_of(path: Path, frame: Frame) -> Path:
        key = digest(data.prints[path], frame)
        crops[name := Path(f"{path}#{key}")], prints[name] = (path, frame), key
        return name

    def cropped(item: TrainExample) -> TrainExample:
        first, *others = (frames[side.images] for side in item.sides)
        framing = [*first, *(other[-1] for other in others)]
        return replace(item, images=tuple(map(name_of, item.images, framing)))

    train, validation = ([*map(cropped, items)] for items in (data.train, data.validation))
    return TrainingData(data.info, train, validation, prints, _CroppedImages(data.decoded, crops))
