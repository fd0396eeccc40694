from random import Random

import pytest
from PIL import Image, ImageOps

from sics.images.copies import is_copy
from sics.images.degradations import DEGRADATIONS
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
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_reference_is_a_copy_and_another_image_is_not(change):
    assert is_copy([textured(1), REFERENCE], change(REFERENCE))
    assert not any(is_copy([REFERENCE], change(textured(seed, (200, 150)))) for seed in range(1, 6))


@pytest.mark.parametrize("name", ["recoloured", "grey", "blurred", "tinted", "noisy"])
def test_a_spoilt_copy_is_a_copy_even_if_it_is_also_cropped_and_mirrored(name):
    moved = ImageOps.mirror(REFERENCE.crop((0, 9, 188, 150)))
    assert is_copy([REFERENCE], DEGRADATIONS[name](moved, Random(0)))


def test_a_subject_at_another_place_in_the_same_plain_scene_is_not_a_copy():
    scenes = [Image.linear_gradient("L").convert("RGB") for _ in range(2)]
    for scene, place in zip(scenes, [(80, 10), (80, 150)], strict=True):
        scene.paste(textured(0, (96, 96)), place)
    assert not is_copy(scenes[:1], scenes[1])


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (3000, 1)])
def test_a_blank_image_is_no_copy_and_has_none(size):
    blank = Image.new("RGB", size, "red")
    assert not (is_copy([REFERENCE, blank], blank) or is_copy([blank], REFERENCE))
