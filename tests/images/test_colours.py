"""ICC profiles, and float and 32-bit samples."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from sics.errors import ImageError
from sics.images.fingerprints import fingerprint
from sics.images.loading import load_image
from sics.migrations.fingerprints import released_fingerprint
from sics.scoring.cache import VerdictCache
from tests.helpers import picture, saved
from tests.images.profiles import DISPLAY_P3, LINEAR_GREY, P3_ORANGE, SRGB, SRGB_ORANGE

BUDGET = 10**6
ORANGE = Image.new("RGB", (16, 16), P3_ORANGE)
RAMP = np.tile(np.arange(256), (20, 1))


def colour(source):
    return load_image(source, BUDGET).getpixel((8, 8))


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_display_p3_becomes_srgb_once(kind):
    file = saved(ORANGE, kind, icc_profile=DISPLAY_P3, **{"quality": 98} if kind != "TIFF" else {})
    assert colour(file) == pytest.approx(SRGB_ORANGE, abs=4)
    assert colour(Image.open(io.BytesIO(file))) == colour(file)
    assert colour(saved(load_image(file, BUDGET))) == colour(file)


@pytest.mark.parametrize(
    ("image", "profile", "expected"),
    [
        (ORANGE.quantize(), DISPLAY_P3, SRGB_ORANGE),
        (Image.new("RGBA", (16, 16), (*P3_ORANGE, 128)), DISPLAY_P3, (235, 174, 143)),
        (Image.new("L", (16, 16), 55), LINEAR_GREY, (128, 128, 128)),
        (Image.new("I;16", (16, 16), 55 * 257), LINEAR_GREY, (128, 128, 128)),
    ],
    ids=["palette", "half-clear", "grey", "16-bit"],
)
def test_a_profile_applies_in_every_mode(image, profile, expected):
    assert colour(saved(image, icc_profile=profile)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    "profile",
    [
        SRGB,
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        LINEAR_GREY,
        DISPLAY_P3[:150],
        b"text",
    ],
    ids=["srgb", "another-srgb", "for-another-mode", "cut-short", "no-profile"],
)
def test_an_srgb_or_unusable_profile_changes_no_pixel(profile, tmp_path):
    picture(1).save(tmp_path / "a.png", icc_profile=profile)
    assert load_image(tmp_path / "a.png", BUDGET).tobytes() == picture(1).tobytes()
    assert released_fingerprint(tmp_path / "a.png") is None


def test_the_first_releases_fingerprint_of_a_corrected_file_is_known(tmp_path):
    ORANGE.save(tmp_path / "p3.png", icc_profile=DISPLAY_P3)
    Image.new("F", (8, 8), 100).save(tmp_path / "float.tif")
    white = Image.new("RGB", (8, 8), "white")
    assert released_fingerprint(tmp_path / "p3.png") == fingerprint(ORANGE)
    assert released_fingerprint(tmp_path / "float.tif") == fingerprint(white)


def test_a_verdict_on_the_unconverted_colours_is_not_reused():
    plain, wide = saved(ORANGE), saved(ORANGE, icc_profile=DISPLAY_P3)
    pairs = [[load_image(image, 10**6) for image in (first, plain)] for first in (plain, wide)]
    keys = map(VerdictCache(None, False).key, pairs)
    assert [key == VerdictCache(None, False).key([ORANGE, ORANGE]) for key in keys] == [True, False]


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *((dtype, 0, 1) for dtype in ("f2", "f4", "f8")),
        *(("f4", 0, white) for white in (255, 65535, 1e-4)),
        ("f4", -1, 1),
        *(("i4", 0, white) for white in (255, 4095, 65535, 2**31 - 1)),
        ("i4", -1000, 3000),
        ("u4", 0, 2**32 - 1),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_float_or_32_bit_tiff_spans_black_to_white(dtype, black, white, channels):
    samples = (black + RAMP / 255 * (white - black)).astype(dtype)
    file = tiff(np.dstack([samples] * 3), photometric="rgb") if channels == 3 else tiff(samples)
    assert np.abs(np.asarray(load_image(file, BUDGET))[..., 1] - RAMP).max() <= 1


@pytest.mark.parametrize(
    "layout",
    [{}, {"byteorder": ">"}, {"compression": "zlib", "rowsperstrip": 5}, {"tile": (32, 32)}],
)
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_every_layout_of_a_float_colour_tiff_gives_the_same_pixels(layout, planes):
    samples = np.asarray(picture(1).convert("RGBA"), np.float32) / 255
    samples = samples if planes == "contig" else samples.transpose(2, 0, 1)
    file = tiff(samples, photometric="rgb", planarconfig=planes, **layout)
    assert load_image(file, BUDGET).tobytes() == picture(1).tobytes()


def test_highlights_and_missing_values_do_not_darken_a_float_image():
    samples = np.full((64, 64), 0.5, np.float32)
    samples[0, :3] = np.nan, np.inf, 900
    assert colour(tiff(samples)) == (128, 128, 128)


def test_a_float_colour_tiff_has_the_size_limit_of_other_files(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ImageError, match="16x16 is over 200 pixels"):
        colour(tiff(np.ones((16, 16, 3), np.float32), photometric="rgb"))
