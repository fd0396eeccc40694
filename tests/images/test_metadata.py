"""Odd metadata never stops sound pixels from loading, and damaged pixels fail only their row."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from sics.errors import ImageError
from sics.images.loading import FORMATS, load_image, suffix_of
from tests.helpers import picture, saved
from tests.images.profiles import DISPLAY_P3

BUDGET = 10**6
IMAGE = picture(1, (32, 24))
FILES = {kind: saved(IMAGE, kind) for kind in FORMATS}
ORIENTATION, SOFTWARE, X_RESOLUTION, RESOLUTION_UNIT, XMP, EXIF = 274, 305, 282, 296, 700, 34665
TURNED = (ORIENTATION, 3, 1, b"\6")


def pixels(file):
    return np.asarray(load_image(file, BUDGET)).tolist()


def directory(*fields):
    """Each field is a tag, a type, a count and up to four bytes."""
    entries = (struct.pack("<HHI4s", *field) for field in sorted(fields))
    return b"".join([struct.pack("<H", len(fields)), *entries, bytes(4)])


def exif(*fields):
    return b"Exif\0\0II*\0\x08\0\0\0" + directory(*fields)


def with_exif(kind, block):
    """The encoder gets a sound block, because some encoders parse it."""
    sound = exif((SOFTWARE, 2, 2, b"a")).ljust(len(block), b"\0")
    if kind == "PNG":
        return saved(IMAGE, exif=block)
    file = saved(IMAGE, kind, exif=sound)
    assert sound[6:] in file
    return file.replace(sound[6:], block[6:].ljust(len(sound) - 6, b"\0"))


def png_chunk(name, body, checksum=None):
    checksum = zlib.crc32(name + body) if checksum is None else checksum
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "field",
    [
        (X_RESOLUTION, 2, 3, b"72"),
        (RESOLUTION_UNIT, 2, 3, b"in"),
        (SOFTWARE, 11, 1, struct.pack("<f", 1.1)),
        (EXIF, 4, 1, b"\xff\xff\xff\x7f"),
    ],
)
def test_a_photo_with_one_odd_exif_field_is_still_turned_upright(kind, field):
    file = with_exif(kind, exif(TURNED, field))
    upright = np.rot90(pixels(FILES[kind]), -1).tolist()
    assert pixels(file) == pixels(Image.open(io.BytesIO(file))) == upright


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    "block",
    [
        b"Exif\0\0steps: 30, sampler: euler",
        b"Exif\0\0II*\0\xff\xff\xff\xff",
        b"Exif\0\0II*\0\x08\0\0\0\xff\xff",
        exif((ORIENTATION, 2, 3, b"up")),
        exif((ORIENTATION, 3, 1, b"\x09"), (X_RESOLUTION, 2, 3, b"72")),
    ],
    ids=["text", "lost-directory", "many-fields", "turn-as-text", "unknown-turn"],
)
def test_unreadable_exif_is_ignored(kind, block):
    assert pixels(with_exif(kind, block)) == pixels(FILES[kind])


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"zTXt", b"workflow\0\0" + zlib.compress(bytes(2**21))),
        png_chunk(b"tEXt", b"parameters\0a dog", checksum=0),
        png_chunk(b"pHYs", b"\1"),
        png_chunk(b"tEXt", b"Raw profile type exif\0\nexif\n 4\nnot hex"),
    ],
    ids=["long-text", "wrong-checksum", "short-resolution", "exif-as-text"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before-pixels", "after-pixels"])
def test_an_odd_png_chunk_loses_neither_the_pixels_nor_the_other_metadata(chunk, place):
    file = saved(IMAGE, exif=exif(TURNED), icc_profile=DISPLAY_P3)
    assert pixels(file[:place] + chunk + file[place:]) == pixels(file)


@pytest.mark.parametrize(
    ("marker", "body"),
    [(0xE0, b"JFIF\0"), (0xE2, b"ICC_PROFILE\0"), (0xE2, b"MPF\0text"), (0xEE, b"Adobe")],
)
def test_a_short_jpeg_segment_loses_neither_the_pixels_nor_the_orientation(marker, body):
    file = saved(IMAGE, "JPEG", exif=exif(TURNED))
    segment = struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
    assert pixels(file[:2] + segment + file[2:]) == pixels(file)


@pytest.mark.parametrize(
    "odd",
    [
        [(X_RESOLUTION, 2, 3, b"72"), (RESOLUTION_UNIT, 3, 1, b"\3")],
        [(XMP, 3, 2, b"\1\0\2")],
        [(EXIF, 2, 2, b"a")],
    ],
)
def test_an_odd_tiff_tag_is_ignored(odd):
    file = FILES["TIFF"]
    (count,) = struct.unpack_from("<H", file, 8)
    fields = struct.iter_unpack("<HHI4s", file[10 : 10 + 12 * count])
    changed = file[:4] + struct.pack("<I", len(file)) + file[8:] + directory(*fields, *odd)
    assert pixels(changed) == pixels(file)


def test_a_webp_whose_last_metadata_is_cut_short_loads():
    assert pixels(saved(IMAGE, "WEBP", xmp=b"x" * 40)[:-10]) == pixels(FILES["WEBP"])


@pytest.mark.parametrize("kind", FORMATS)
@given(place=st.floats(0, 1), noise=st.binary(min_size=1, max_size=4), cut=st.booleans())
def test_a_damaged_file_loads_or_is_an_image_error(kind, place, noise, cut):
    start = int(place * len(FILES[kind]))
    file = FILES[kind][:start] + noise + (b"" if cut else FILES[kind][start + len(noise) :])
    assert suffix_of(file) in (f".{kind.lower()}", ".bin")
    try:
        assert load_image(file, 100, limit=10**5).mode == "RGB"
    except ImageError as error:
        assert "the image" in str(error)


@pytest.mark.parametrize("failure", [RuntimeError("no codec"), MemoryError(), struct.error("x")])
def test_any_decoder_failure_is_an_image_error_with_a_cause(failure, monkeypatch):
    def load(image):
        raise failure

    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    with pytest.raises(ImageError, match=r"cannot be read: \w"):
        load_image(FILES["PNG"], BUDGET)
