"""Constructs pairs that differ in one respect, which rated data hardly ever has."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage
from skimage.color import lab2rgb

from sics.images.degradations import DEGRADATIONS, NEEDS_COLOUR, ImageEdit
from sics.images.segmentation import follow_edges
from sics.lite.features import SubjectFeatures
from sics.lite.localiser import patch_centres

EDITS_VERSION = 1
"""It is part of each copy's cache key. Increase it when an edit changes."""

_COLOUR_EDITS = ("recoloured", "recoloured", "grey", "tinted", "inverted")
_DAMAGE = ("blurred", "blurred", "pixelated", "noisy", "posterised", "warped", "blotted")
DAMAGE_KINDS = (*dict.fromkeys(_DAMAGE), "inverted")
"""The edits that show without a reference."""
ERASED, SCENE = "erased", "scene"
_MIN_CHROMA = 0.12
_SUBJECT_ONLY_SHARE = 0.35


def _compress(image: Image.Image, random: Random) -> Image.Image:
    image.save(buffer := io.BytesIO(), "jpeg", quality=random.randrange(35, 80))
    return Image.open(buffer).convert("RGB")


def _relight(image: Image.Image, random: Random) -> Image.Image:
    gains = [random.uniform(0.93, 1.07) for _ in "RGB"]
    balanced = image.point(
        [min(255, round(gain * level)) for gain in gains for level in range(256)]
    )
    return ImageEnhance.Brightness(balanced).enhance(random.uniform(0.7, 1.25))


def _reframe(image: Image.Image, random: Random) -> Image.Image:
    turned = image.rotate(random.uniform(-6, 6), Image.Resampling.BICUBIC)
    return ImageOps.fit(turned, image.size, bleed=random.uniform(0.05, 0.1))


HARMLESS: dict[str, ImageEdit] = {
    "compressed": _compress,
    "halved": lambda image, _: image.reduce(2),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "relit": _relight,
    "reframed": _reframe,
}


def _plain(image: Image.Image, random: Random) -> Image.Image:
    colour = random.choice(
        [(255, 255, 255), (128, 128, 128), (0, 0, 0), tuple(random.randbytes(3))]
    )
    return Image.new("RGB", image.size, colour)


def _gradient(image: Image.Image, random: Random) -> Image.Image:
    side = random.randrange(2, 6)
    corners = Image.frombytes("RGB", (side, side), random.randbytes(3 * side**2))
    return corners.resize(image.size, Image.Resampling.BICUBIC)


BACKGROUNDS: dict[str, ImageEdit] = {
    "plain background": _plain,
    "gradient background": _gradient,
    "spoilt background": lambda image, random: random.choice([*DEGRADATIONS.values()])(
        image, random
    ),
}
"""Without these, a judge takes an unusual background for damage. The names are in cache keys."""


@dataclass(frozen=True)
class EditedCopy:
    source: str
    """The fingerprint of the image that is edited."""
    edit: str
    seed: int
    subject_only: bool = False
    host: str | None = None
    """For a scene, the fingerprint of the image that the subject is put into."""

    @property
    def key(self) -> str:
        key = f"{self.source}-{self.edit}-{self.seed}-{self.subject_only:d}-{EDITS_VERSION}"
        return f"{key}-{self.host}" if self.host else key

    @property
    def is_degraded(self) -> bool:
        return self.edit in (*DEGRADATIONS, ERASED)

    def draw(
        self, image: Image.Image, features: SubjectFeatures, host: Image.Image | None = None
    ) -> Image.Image:
        if host:
            return _place(image, features, host, Random(self.seed))
        if self.edit == ERASED:
            return _erase(image, features, Random(self.seed))
        edited = (DEGRADATIONS | HARMLESS | BACKGROUNDS)[self.edit](image, Random(self.seed))
        if self.edit in BACKGROUNDS:
            inside = np.asarray(_subject_mask(features, image.size)) > 127
            outline = follow_edges(ndimage.binary_fill_holes(inside), np.asarray(image) / 255)
            return Image.composite(image, edited, Image.fromarray(np.uint8(255 * outline)))
        if not self.subject_only:
            return edited
        return Image.composite(edited, image, _subject_mask(features, image.size))


def plan_copies(
    sources: Sequence[str], features: Callable[[str], SubjectFeatures], seed: int, erases: bool
) -> Iterator[EditedCopy]:
    """Per image: recoloured, damaged, harmless, on a new background, and with a part erased."""
    for source in sources:
        random, subject = Random(f"{seed} {source}"), features(source)
        is_colourful = subject.weights @ np.hypot(*subject.colours.T[1:]) > _MIN_CHROMA
        colours = [name for name in _COLOUR_EDITS if is_colourful or name not in NEEDS_COLOUR]
        for names in [colours, _DAMAGE, [*HARMLESS], [*BACKGROUNDS], *[[ERASED]] * erases]:
            edit, subject_only = random.choice(names), random.random() < _SUBJECT_ONLY_SHARE
            yield EditedCopy(
                source, edit, random.getrandbits(32), subject_only and edit in DEGRADATIONS
            )


def _erase(image: Image.Image, features: SubjectFeatures, random: Random) -> Image.Image:
    """Paint the subject's usual colour over the inner part that stands out most, such as a logo."""
    side, (left, top, right, _) = round(len(features.subject) ** 0.5), features.box.tolist()
    depth = ndimage.minimum_filter(features.subject.reshape(side, side), 3).ravel()
    usual = np.median(features.colours[features.subject >= features.subject.mean()], 0)
    contrast = np.linalg.norm(features.colours - usual, axis=1).reshape(side, side)
    part = (ndimage.uniform_filter(contrast, 3).ravel() * depth).argmax()
    y, x = [top, left] + (right - left) * patch_centres(side**2)[part]
    wide, high = ((right - left) * random.uniform(0.1, 0.17) for _ in "xy")
    ImageDraw.Draw(mask := Image.new("L", image.size)).ellipse(
        (x - wide, y - high, x + wide, y + high), 255
    )
    paint = Image.new(
        "RGB", image.size, tuple((255 * lab2rgb(100 * usual)).astype(np.uint8).tolist())
    )
    return Image.composite(paint, image, mask.filter(ImageFilter.GaussianBlur(wide / 10)))


def _place(
    image: Image.Image, features: SubjectFeatures, host: Image.Image, random: Random
) -> Image.Image:
    """Put the subject, smaller, at a side of the host's own."""
    mask = _subject_mask(features, image.size)
    box, scene = mask.getbbox(), host.copy()
    side = max(1, round(min(host.size) * random.uniform(0.15, 0.5)))
    cut, outline = (ImageOps.contain(part.crop(box), (side, side)) for part in (image, mask))
    shares = random.sample([random.choice([0, 1]), random.random()], 2)
    left, top = (np.subtract(host.size, cut.size) * shares).astype(int).tolist()
    scene.paste(cut, (left, top), outline)
    return scene


def _subject_mask(features: SubjectFeatures, size: tuple[int, int]) -> Image.Image:
    left, top, right, bottom = features.box.round().astype(int).tolist()
    side = round(len(features.subject) ** 0.5)
    shares = Image.fromarray((255 * features.subject).astype(np.uint8).reshape(side, side))
    inside = shares.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR)
    (mask := Image.new("L", size)).paste(inside.point(lambda v: 255 * (v > 100)), (left, top))
    return mask.filter(ImageFilter.GaussianBlur(2))
