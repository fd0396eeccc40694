"""Degraded copies: the whole image is kept in place, and damaged in one respect.

Each function draws its strength from `random`. Even the weakest is plain to see.
"""

import io
from collections.abc import Callable
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

ImageEdit = Callable[[Image.Image, Random], Image.Image]


def rotate_hue(image: Image.Image, random: Random) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    shift = random.randrange(40, 216)
    rotated = hue.point(lambda level: (level + shift) % 256)
    return Image.merge("HSV", (rotated, saturation, value)).convert("RGB")


def desaturate(image: Image.Image, random: Random) -> Image.Image:
    return ImageEnhance.Color(image).enhance(random.choice([0, 0, 0.2]))


def tint(image: Image.Image, random: Random) -> Image.Image:
    dye = f"hsl({random.randrange(360)}, 70%, 50%)"
    return Image.blend(image, ImageOps.colorize(image.convert("L"), "black", "white", dye), 0.8)


def invert(image: Image.Image, random: Random) -> Image.Image:
    return random.choice([ImageOps.invert, ImageOps.solarize])(image)


def blur(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(max(image.size) * random.uniform(0.005, 0.016)))


def pixelate(image: Image.Image, random: Random) -> Image.Image:
    small = image.reduce(max(2, max(image.size) // random.randrange(24, 56)))
    return small.resize(image.size, Image.Resampling.NEAREST)


def add_noise(image: Image.Image, random: Random) -> Image.Image:
    pixels, generator = np.asarray(image), np.random.default_rng(random.getrandbits(32))
    noisy = generator.normal(pixels, random.uniform(30, 60))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def posterise(image: Image.Image, random: Random) -> Image.Image:
    if random.random() < 0.5:
        return ImageOps.posterize(image, 2)
    image.reduce(2).save(buffer := io.BytesIO(), "jpeg", quality=3)
    return Image.open(buffer).resize(image.size)


def warp(image: Image.Image, random: Random) -> Image.Image:
    side, generator = max(image.size), np.random.default_rng(random.getrandbits(32))
    knots = generator.normal(0, side * random.uniform(0.025, 0.04), (2, 9, 9)).astype(np.float32)
    shifts = [Image.fromarray(axis).resize(image.size, Image.Resampling.BICUBIC) for axis in knots]
    source = np.indices(image.size[::-1]) + np.array(shifts)
    bands = [ndimage.map_coordinates(b, source, order=1, mode="mirror") for b in image.split()]
    return Image.fromarray(np.dstack(bands))


def blot(image: Image.Image, random: Random) -> Image.Image:
    """Paint over parts of the middle, where the subject usually is."""
    draw = ImageDraw.Draw(marked := image.copy())
    for _ in range(count := random.randrange(2, 12)):
        centre = [side * random.uniform(0.3, 0.7) for side in image.size]
        draw.circle(centre, 0.2 * min(image.size) / count**0.5, tuple(random.randbytes(3)))
    return marked


DEGRADATIONS: dict[str, ImageEdit] = {
    "recoloured": rotate_hue,
    "grey": desaturate,
    "blurred": blur,
    "tinted": tint,
    "inverted": invert,
    "pixelated": pixelate,
    "noisy": add_noise,
    "posterised": posterise,
    "warped": warp,
    "blotted": blot,
}
NEEDS_COLOUR = ("recoloured", "grey")
"""These leave a white, grey or black subject as it is."""
