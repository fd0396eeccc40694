"""Controlled changes to a photo's subject, or to its background."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage

_COLOURS = ("red", "orange", "yellow", "green", "turquoise", "blue", "purple", "pink")
_WORDS = ("NOVA", "ORBIT", "Maple", "ZEST", "Falcon", "RIVER", "Bolt", "EMBER", "Tango", "QUARTZ")
_PART_SHARE = 0.27


@dataclass(frozen=True)
class Cutout:
    image: Image.Image
    mask: Image.Image
    """White where the subject is."""

    @classmethod
    def of(cls, image: Image.Image, shares: np.ndarray) -> Self:
        """Build a cutout from a soft mask: each pixel's share of the subject, from 0 to 1."""
        return cls(image, Image.fromarray((shares * 255).astype(np.uint8)))

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.mask.point(lambda level: level > 127).getbbox() or (0, 0, *self.image.size)

    def with_subject(self, changed: Image.Image) -> Image.Image:
        return Image.composite(changed, self.image, self.mask)


Edit = tuple[Image.Image, str]
"""The changed photo, and the change in words."""


def recolour(photo: Cutout, random: Random) -> Edit:
    """Dye the subject. Unlike a hue rotation, this also changes a grey or white subject."""
    pixels = np.asarray(photo.image, np.float32)
    subject_colour = np.average(pixels, (0, 1), weights=np.asarray(photo.mask) + 1e-6)
    dyes = {name: np.array(ImageColor.getrgb(name), np.float32) for name in _COLOURS}
    most_different = sorted(dyes, key=lambda name: _tint(dyes[name]) @ _tint(subject_colour))[:3]
    name = random.choice(most_different)
    shade = pixels.mean(-1, keepdims=True) / 255
    dyed = (0.15 + 0.85 * shade) * (0.75 * dyes[name] * 255 / dyes[name].max() + 0.25 * 255 * shade)
    return photo.with_subject(Image.fromarray(dyed.astype(np.uint8))), f"it has turned {name}"


def _tint(colour: np.ndarray) -> np.ndarray:
    tint = colour - colour.mean()
    return np.asarray(tint / (np.linalg.norm(tint) + 1e-6))


def change_detail(photo: Cutout, random: Random) -> Edit:
    left, top, right, bottom = photo.box
    size = max(right - left, bottom - top)
    if random.random() < 0.5:
        smooth = photo.image.filter(ImageFilter.MedianFilter(max(3, size // 30 | 1)))
        smooth = smooth.filter(ImageFilter.GaussianBlur(size / 150))
        return photo.with_subject(smooth), "its texture and fine markings are smoothed away"
    marked, shade = photo.image.copy(), random.choice(["dark", "pale"])
    draw = ImageDraw.Draw(marked, "RGBA")
    for _ in range(40):
        centre = random.uniform(left, right), random.uniform(top, bottom)
        fill = (20, 20, 20, 170) if shade == "dark" else (245, 240, 230, 190)
        draw.circle(centre, size * random.uniform(0.015, 0.035), fill)
    return photo.with_subject(marked), f"it has {shade} spots that the reference lacks"


def reshape(photo: Cutout, random: Random) -> Edit:
    """A warp that fades out around the subject."""
    left, top, right, bottom = photo.box
    rows, columns = np.indices(photo.image.size[::-1], np.float32)
    across, down = columns - (left + right) / 2, rows - (top + bottom) / 2
    height = down / max(1, bottom - top)
    falloff = np.exp(-(((across / max(1, right - left)) ** 2 + height**2) ** 2) * 3)
    shifts = {
        "it is much narrower": 0.8 * across,
        "it is much wider": -0.4 * across,
        "its top is swollen and its bottom pinched": np.clip(1.8 * height, -0.45, 0.9) * across,
        "it is bent out of shape": 0.14 * (right - left) * np.sin(7 * height),
    }
    change = random.choice(list(shifts))
    source = [rows, columns + shifts[change] * falloff]
    bands = photo.image.split()
    warped = [ndimage.map_coordinates(band, source, order=1, mode="mirror") for band in bands]
    return Image.fromarray(np.dstack(warped)), change


def add_text(photo: Cutout, random: Random) -> Edit:
    (x, y), size = _spot(photo, random)
    word, draw = random.choice(_WORDS), ImageDraw.Draw(marked := photo.image.copy())
    font = ImageFont.load_default(max(8, 2.6 * size / len(word)))
    ink, paper = _inks(photo, (x, y), random)
    if random.random() < 0.5:
        left, top, right, bottom = draw.textbbox((x, y), word, font, "mm")
        draw.rectangle((left - size / 8, top - size / 8, right + size / 8, bottom + size / 8), ink)
        ink = paper
    draw.text((x, y), word, ink, font, "mm", stroke_width=size / 60)
    return marked, "it has text that the reference lacks"


def add_logo(photo: Cutout, random: Random) -> Edit:
    centre, size = _spot(photo, random)
    draw, radius = ImageDraw.Draw(marked := photo.image.copy()), max(2, 0.55 * size)
    ink, paper = _inks(photo, centre, random)
    draw.regular_polygon((centre, radius), random.choice([4, 6, 32]), 0, ink)
    for turn in random.choice([(0,), (0, 60), (0, 180)]):
        draw.regular_polygon((centre, 0.6 * radius), 3, turn, paper)
    draw.circle(centre, 0.18 * radius, random.choice(_COLOURS))
    return marked, "it has a logo that the reference lacks"


def remove_part(photo: Cutout, random: Random) -> Edit:
    """Replace the subject's outermost part, in a random direction, with the background."""
    angle, mask = random.uniform(0, 2 * np.pi), np.asarray(photo.mask)
    rows, columns = np.indices(mask.shape)
    reach = np.cos(angle) * columns + np.sin(angle) * rows
    part = reach >= np.quantile(reach[mask >= mask.max() / 2], 1 - _PART_SHARE)
    gone = Image.composite(_without_subject(photo), photo.image, Image.fromarray(part))
    return gone, "a part of it is missing"


def _spot(photo: Cutout, random: Random) -> tuple[tuple[int, int], float]:
    """A point well inside the subject, and the size of a mark that suits the subject."""
    mask = np.asarray(photo.mask)
    depth = ndimage.distance_transform_edt(np.pad(mask >= mask.max() / 2, 1))[1:-1, 1:-1]
    row, column = random.choice(np.argwhere(depth >= 0.8 * depth.max()).tolist())
    left, top, right, bottom = photo.box
    size = max(right - left, bottom - top) * random.uniform(0.2, 0.28)
    return (column, row), min(size, 1.3 * depth.max())


def _inks(photo: Cutout, point: tuple[int, int], random: Random) -> tuple[str, str]:
    """A colour that stands out from the subject at this point, and one that stands out from it."""
    grey = photo.image.convert("L").filter(ImageFilter.BoxBlur(max(photo.image.size) / 30))
    dark, pale = random.choice(["black", "navy", "darkred"]), random.choice(["white", "yellow"])
    return (dark, pale) if np.asarray(grey)[point[::-1]] > 120 else (pale, dark)


ONE_CHANGE: dict[str, Callable[[Cutout, Random], Edit]] = {
    "colour": recolour,
    "text": add_text,
    "logo": add_logo,
    "part": remove_part,
}
"""Edits that change the subject in one respect, which a true explanation names."""


def in_scene_of(photo: Cutout, host: Cutout) -> Image.Image:
    """The host image, with its subject replaced by the photo's subject."""
    left, top, right, bottom = host.box
    subject, mask = photo.image.crop(photo.box), photo.mask.crop(photo.box)
    factor = min(
        max(right - left, bottom - top) / max(subject.size),
        host.image.width / subject.width,
        host.image.height / subject.height,
    )
    width, height = (max(1, round(side * factor)) for side in subject.size)
    x = min(max(0, (left + right - width) // 2), host.image.width - width)
    scene, size = _without_subject(host), (width, height)
    scene.paste(subject.resize(size), (x, max(0, bottom - height)), mask.resize(size))
    return scene


def on_plain_ground(photo: Cutout, random: Random) -> Image.Image:
    corners = Image.frombytes("RGB", (2, 2), random.randbytes(12))
    background = corners.resize(photo.image.size, Image.Resampling.BICUBIC)
    return Image.composite(photo.image, background, photo.mask)


def _without_subject(photo: Cutout) -> Image.Image:
    """Remove the subject, and fill the hole with a blur of the nearest background."""
    margin = max(photo.image.size) / 50
    hole = ndimage.distance_transform_edt(np.asarray(photo.mask) < 64) <= margin
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    filled = Image.fromarray(np.asarray(photo.image)[tuple(nearest)])
    soft = Image.fromarray(hole).convert("L").filter(ImageFilter.GaussianBlur(margin / 3))
    return Image.composite(filled.filter(ImageFilter.GaussianBlur(margin)), filled, soft)
