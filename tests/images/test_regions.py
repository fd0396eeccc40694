"""A reference is cut to its box or its mask."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sics import PairError, Reference
from sics.images.loading import load_image
from sics.references import load_reference
from tests.helpers import picture, saved

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8))
SHAPE = np.zeros((60, 80), bool)
SHAPE[10:40, 20:30] = SHAPE[30:40, 20:60] = True  # an L
WHITE_ON_BLACK = Image.fromarray(SHAPE).convert("L")
CUT_OUT = np.where(SHAPE[..., None], PHOTO, 128)[10:40, 20:60]


def cut(image=PHOTO, max_pixels=10**6, **marks):
    return np.asarray(load_reference(Reference(image, **marks), max_pixels))


def with_opacity(image):
    image = image.convert("RGBA")
    image.putalpha(WHITE_ON_BLACK)
    return image


def with_palette(colours, indices):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    "box",
    [
        (20, 10, 60, 40),
        [19.6, 10.4, 60.2, 39.9],
        np.array([20, 10, 60, 40]),
        ["20", "10", "60", "40"],
        "20,10,60,40",
        " [20, 10, 60, 40] ",
        "(20 10 60 40)",
        "20; 10; 60; 40",
    ],
)
def test_a_box_is_left_top_right_bottom_however_it_is_written(box):
    assert np.array_equal(cut(box=box), np.asarray(PHOTO)[10:40, 20:60])


@given(st.integers(1, 8), st.integers(0, 50), st.integers(0, 50), st.integers(2, 10))
def test_a_box_is_in_the_pixels_of_the_upright_image(orientation, left, top, side):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file, box = saved(PHOTO, exif=exif), (left, top, left + side, top + side)
    assert np.array_equal(cut(file, box=box), load_image(file, 10**6).crop(box))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_large_photo_is_cut_before_it_is_reduced(kind):
    photo = picture(1, (1600, 1200))
    photo.paste(PHOTO, (900, 300))
    file = saved(photo, kind, compress_level=1)
    whole = load_image(file, 10**7)
    assert np.array_equal(
        cut(file, 80 * 60, box=(900, 300, 980, 360)), whole.crop((900, 300, 980, 360))
    )
    box = 700, 100, 1500, 1100
    assert np.array_equal(cut(file, 80 * 60, box=box), load_image(whole.crop(box), 80 * 60))


def test_a_box_that_is_slightly_outside_is_clipped():
    assert np.array_equal(cut(box=(-1, -0.7, 81, 61)), PHOTO)


MASKS = {
    "grey": saved(WHITE_ON_BLACK),
    "one bit": saved(Image.fromarray(SHAPE)),
    "jpeg": saved(WHITE_ON_BLACK.convert("RGB"), "JPEG", quality=80),
    "zero and one": saved(Image.fromarray(SHAPE.astype(np.uint8))),
    "object ids": saved(Image.fromarray((SHAPE * (1 + np.arange(80) // 25)).astype(np.uint8))),
    "16 bits": saved(Image.fromarray(SHAPE.astype(np.uint16))),
    "float": saved(Image.fromarray(SHAPE.astype(np.float32) * 0.9 + 0.02), "TIFF"),
    "dark red": saved(with_palette([0, 0, 0, 128, 0, 0], SHAPE)),
    "white first in its palette": saved(with_palette([255, 255, 255, 0, 0, 0], ~SHAPE)),
    "opaque RGBA": saved(WHITE_ON_BLACK.convert("RGBA")),
    "cutout": saved(with_opacity(PHOTO)),
    "black on transparent": saved(with_opacity(Image.new("L", PHOTO.size))),
    "twice the size": WHITE_ON_BLACK.resize((160, 120), Image.Resampling.NEAREST),
    "half the size": WHITE_ON_BLACK.reduce(2),
    "booleans": SHAPE,
    "a batch of one": SHAPE[None, None],
    "int64": SHAPE.astype(np.int64),
    "logits": SHAPE * 12.0 - 6,
}


@pytest.mark.parametrize("form", MASKS)
def test_every_form_of_a_mask_gives_the_subject_on_grey(form):
    differs = (cut(mask=MASKS[form]) != CUT_OUT).any(2)
    if "size" in form:  # a resized mask has a soft edge
        differs[:21, 9:11] = differs[19:21, 9:] = False
    assert not differs.any()


def test_a_box_chooses_a_part_of_a_mask():
    assert np.array_equal(cut(box=(0, 0, 40, 60), mask=SHAPE), CUT_OUT[:, :20])


def test_the_outside_of_a_mask_stays_flat_when_the_reference_is_reduced():
    small = cut(mask=SHAPE, max_pixels=20 * 15)
    assert small.shape == (15, 20, 3) and (small[:9, 6:] == 128).all()


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": "1,2,3,4,5"}, "four numbers"),
        ({"box": (0, 0, True, "wide")}, "four numbers"),
        ({"box": (0, 0, 9, float("nan"))}, "four numbers"),
        ({"box": (0, 0, 9, 10**400)}, "four numbers"),
        ({"box": {"x": 1, "y": 2, "w": 3, "h": 4}}, "four numbers"),
        ({"box": (40, 30, 20, 20)}, "not a width and height"),
        ({"box": (0.1, 0.2, 0.8, 0.9)}, "not fractions"),
        ({"box": (5.1, 5, 5.3, 9)}, "no whole pixel"),
        ({"box": (0, 0, 60, 80)}, r"^the box \[0, 0, 60, 80\] is not inside .* \(80x60\)"),
        ({"mask": "gone.png"}, "^mask: gone.png does not exist"),
        ({"mask": b"text"}, "^mask: the image is not a readable image"),
        ({"mask": [[0, 1]]}, "^mask: a list is not an image"),
        ({"mask": SHAPE.T}, "^the mask's proportions"),
        ({"mask": SHAPE * 0.1}, "^the mask is empty"),
        ({"mask": PHOTO}, "^mask: it is not black and white"),
        ({"mask": SHAPE, "box": (62, 0, 80, 60)}, "^the mask is empty inside the box"),
        ({"name": ["duck"]}, "name must be text"),
    ],
)
def test_a_bad_mark_gets_a_message_that_names_the_cause(marks, cause):
    with pytest.raises(PairError, match=cause):
        cut(saved(PHOTO), **marks)


@pytest.mark.parametrize("marks", [{"box": (0, 0, 9, 9)}, {"mask": saved(picture(1, (800, 600)))}])
def test_the_limit_on_pixels_holds_for_the_whole_image_and_for_the_mask(marks):
    limit = 4000 if "box" in marks else 5000
    with pytest.raises(PairError, match=f"is over {limit:,} pixels"):
        load_reference(Reference(saved(PHOTO), **marks), 100, limit)
