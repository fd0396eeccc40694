from random import Random

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageOps

from sics.images.copies import copy_score, is_copy
from sics.images.degradations import DEGRADATIONS
from sics.images.duplicates import Sketch, group_copies
from sics.images.loading import load_image
from tests.helpers import saved, textured

REFERENCE = textured(0, (200, 150))
CHANGES = {
    "stretched": lambda image: image.resize((90, 160)),
    "compressed": lambda image: load_image(saved(image, "JPEG", quality=20), 10**6),
    "mirrored": ImageOps.mirror,
    "cropped unevenly": lambda image: image.crop((17, 0, 197, 137)),
    "zoomed in": lambda image: ImageOps.fit(image, image.size, bleed=0.2),
    "cut to a square": lambda image: ImageOps.fit(image, (128, 128)),
    "padded to a square": lambda image: ImageOps.pad(image, (256, 256), color="white"),
    "rotated": lambda image: image.rotate(13, Image.Resampling.BICUBIC),
    "turned on its side": lambda image: image.rotate(90, expand=True),
    "shifted": lambda image: ImageChops.offset(image, 45, 20),
    "cut to a corner": lambda image: image.crop((0, 0, 120, 90)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_reference_is_a_copy_and_another_image_is_not(change):
    assert is_copy([textured(1), REFERENCE], change(REFERENCE))
    assert not any(is_copy([REFERENCE], change(textured(seed, (200, 150)))) for seed in range(1, 6))


@pytest.mark.parametrize("name", ["recoloured", "grey", "blurred", "tinted", "noisy"])
def test_a_spoilt_copy_is_a_copy_even_if_it_is_also_cropped_and_mirrored(name):
    moved = ImageOps.mirror(REFERENCE.crop((0, 9, 188, 150)))
    assert is_copy([REFERENCE], DEGRADATIONS[name](moved, Random(0)))


def test_a_negative_is_a_copy():
    assert is_copy([REFERENCE], ImageOps.invert(REFERENCE).rotate(8))


@pytest.mark.parametrize("change", [Image.Image.copy, ImageOps.mirror, ImageOps.grayscale])
def test_a_pasted_subject_is_a_copy_and_one_with_other_fine_detail_is_not(change):
    def pasted(source):
        scene = textured(1, (224, 224))
        scene.paste(change(source.crop((60, 40, 140, 120))), (110, 20))
        return scene

    first, second = (Image.blend(REFERENCE, grain(seed), 0.4) for seed in (0, 1))
    assert copy_score([first], pasted(first)) == 1
    assert copy_score([first], pasted(second)) < 0.1


def grain(seed):
    values = np.random.default_rng(seed).integers(256, size=(50, 67), dtype=np.uint8)
    return Image.fromarray(values).resize(REFERENCE.size).convert("RGB")


def test_the_score_falls_in_small_steps_as_a_copy_becomes_another_picture():
    other = textured(1, REFERENCE.size)
    blends = (Image.blend(REFERENCE, other, share) for share in np.linspace(0, 0.7, 29))
    scores = np.array([copy_score([REFERENCE], blend.rotate(6)) for blend in blends])
    assert (scores[0], scores[-1]) == (1, 0)
    assert np.abs(np.diff(scores)).max() < 0.25


def test_a_drawing_without_texture_is_told_from_another_pose_of_it():
    def figure(body, arm, leg):
        draw = ImageDraw.Draw(image := Image.new("RGB", (256, 256), "white"))
        draw.ellipse(body, "red")
        draw.line([arm, (130, 110), (130, 160), leg], "red", 16)
        return image

    reference = figure((95, 50, 165, 170), (50, 60), (90, 230))
    assert is_copy([reference], reference.rotate(10, Image.Resampling.BICUBIC, fillcolor="white"))
    assert not is_copy([reference], figure((90, 60, 170, 165), (60, 170), (200, 200)))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_image_is_grouped_with_its_original_and_a_recoloured_one_is_not(change):
    grey = ImageOps.grayscale(change(REFERENCE)).convert("RGB")
    images = [REFERENCE, change(REFERENCE), grey, *map(textured, range(1, 6))]
    groups = group_copies(list(map(Sketch.of, images)))
    assert groups[0] == groups[1] and len(set(groups)) == len(images) - 1


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (3000, 1)])
def test_a_blank_image_is_no_copy_and_has_none(size):
    blank = Image.new("RGB", size, "red")
    assert not (is_copy([REFERENCE, blank], blank) or is_copy([blank], REFERENCE))
    assert len(set(group_copies([Sketch.of(blank), Sketch.of(REFERENCE)]))) == 2
