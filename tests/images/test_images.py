import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sics.errors import ImageError
from sics.images.fingerprints import fingerprint
from sics.images.loading import load_image
from sics.runtime.batches import BatchCache
from tests.helpers import picture, saved

BUDGET = 10**6


def test_a_phones_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = picture(1).transpose(Image.Transpose.ROTATE_90)
    assert load_image(saved(on_its_side, exif=exif), BUDGET).tobytes() == picture(1).tobytes()


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (saved(Image.new("RGBA", (8, 8), (9, 9, 9, 0))), (255, 255, 255)),
        (saved(Image.new("LA", (8, 8), (0, 128))), (127, 127, 127)),
        (saved(Image.new("P", (8, 8), (9, 9, 9)), transparency=0), (255, 255, 255)),
        (saved(Image.new("P", (8, 8), (200, 0, 0)), "GIF"), (200, 0, 0)),
        (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (saved(Image.fromarray(np.full((8, 8), 0x8080, np.uint16))), (128, 128, 128)),
    ],
    ids=["clear", "half-clear", "clear-palette", "palette", "cmyk", "16-bit"],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(file, colour):
    assert load_image(file, BUDGET).getpixel((4, 4)) == pytest.approx(colour, abs=1)


@given(st.integers(1, 600), st.integers(1, 600), st.integers(1, 40_000))
def test_an_image_fits_the_budget_and_loading_it_again_changes_nothing(width, height, budget):
    once = load_image(picture(1, (width, height)), budget)
    assert once.width * once.height <= budget
    assert fingerprint(load_image(saved(once), budget)) == fingerprint(once)


def test_a_large_jpeg_keeps_its_shape():
    assert load_image(saved(picture(1, (4000, 3000)), "JPEG"), 400 * 300).size == (400, 300)


@pytest.mark.parametrize("content", [b"", b"<html>", saved(picture(1, (300, 300)), "JPEG")[:900]])
def test_a_broken_file_is_named(content, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=r"broken\.jpg"):
        load_image(tmp_path / "broken.jpg", BUDGET)


def test_a_fingerprint_follows_the_pixels_and_the_shape():
    copies = [load_image(saved(picture(1), kind), BUDGET) for kind in ("PNG", "BMP")]
    assert fingerprint(copies[0]) == fingerprint(copies[1]) != fingerprint(picture(2))
    assert fingerprint(Image.new("RGB", (2, 8))) != fingerprint(Image.new("RGB", (8, 2)))


def test_only_new_items_are_computed_and_the_least_recently_used_is_forgotten():
    cache, batches = BatchCache(2), []
    for keys in "ab", "a", "c", "ab":
        found = cache.find_all({k: k.upper() for k in keys}, lambda new: batches.append(new) or new)
        assert found == {key: key.upper() for key in keys}
    assert batches == [["A", "B"], [], ["C"], ["B"]]


RGB = np.asarray(picture(1))
TENSOR = torch.from_numpy(RGB.copy()).permute(2, 0, 1)


@pytest.mark.parametrize(
    "array",
    [
        RGB,
        RGB / 255,
        RGB.astype(np.uint16) * 257,
        RGB.transpose(2, 0, 1),
        np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]),
        TENSOR,
        (TENSOR / 255).half()[None],
        (TENSOR / 255).requires_grad_(),
    ],
)
def test_an_array_or_tensor_is_the_image_that_it_holds(array):
    assert load_image(array, BUDGET).tobytes() == picture(1).tobytes()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (TENSOR / 127.5 - 1, "Scale and clamp"),
        (RGB.astype(float), "Scale and clamp"),
        (torch.full((3, 8, 8), torch.nan), "contains NaN"),
        (torch.zeros(2, 3, 8, 8), "use score_batch"),
        (np.zeros((0, 8, 3)), "not one image"),
        (RGB.astype(int), "Give uint8"),
        (None, "NoneType is not an image"),
    ],
)
def test_an_array_that_is_no_image_is_named(array, cause):
    with pytest.raises(ImageError, match=cause):
        load_image(array, BUDGET)
