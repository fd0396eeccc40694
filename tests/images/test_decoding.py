"""Modes, frames, threads and the memory budget."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from sics.errors import ImageError, attempt
from sics.images import loading
from sics.images.loading import load_image
from sics.runtime.threads import MemoryBudget
from tests.helpers import picture, saved

BUDGET = 10**6
MODES = {
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
    "JPEG": ["L", "RGB", "CMYK"],
    "WEBP": ["RGB", "RGBA"],
    "AVIF": ["L", "RGB", "RGBA"],
    "HEIF": ["L", "RGB", "RGBA"],
    "TIFF": ["L", "RGB", "RGBA", "CMYK", "LAB"],
    "GIF": ["P"],
    "BMP": ["RGB"],
}


def noise(size, mode="RGB"):
    samples = np.random.default_rng(0).integers(256, size=(*size[::-1], 4), dtype=np.uint8)
    image = Image.fromarray(samples)
    return (image if mode in ("LA", "P", "RGBA") else image.convert("RGB")).convert(mode)


def loaded_whole(file, size):
    """What the first release did."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB").resize(size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize(("kind", "mode"), [(kind, m) for kind in MODES for m in MODES[kind]])
def test_every_format_and_mode_gives_the_pixels_of_the_first_release(kind, mode):
    exif = Image.Exif()
    for exif[0x0112] in range(1, 9) if mode == "RGB" else (1, 6):
        file = saved(noise((45, 31), mode), kind, exif=exif.tobytes())
        for budget in (500, BUDGET):
            image = load_image(file, budget)
            assert image.tobytes() == loaded_whole(file, image.size).tobytes()


def test_every_level_of_opacity_gives_the_pixels_of_the_first_release():
    grey, opacity = np.indices((256, 256), np.uint8)
    file = saved(Image.fromarray(np.dstack([grey, opacity])))
    assert load_image(file, BUDGET).tobytes() == loaded_whole(file, (256, 256)).tobytes()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
def test_a_file_with_several_frames_says_once_that_the_first_was_used(kind, tmp_path, caplog):
    red, blue = (Image.new("RGB", (16, 16), name) for name in ("red", "blue"))
    red.save(still := tmp_path / "still", kind)
    red.save(moving := tmp_path / "moving", kind, save_all=True, append_images=[blue])
    for path in (still, moving, moving):
        assert load_image(path, BUDGET).getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=5)
    (message,) = caplog.messages
    assert str(moving) in message and "first frame" in message


def in_threads(function, count=8):
    barrier = threading.Barrier(count)

    def call(_):
        barrier.wait()
        return attempt(function)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_threads_can_share_an_image_that_is_not_decoded_yet(kind, tmp_path):
    noise((400, 300)).save(path := tmp_path / "reference", kind)
    with Image.open(path) as shared:
        images = in_threads(lambda: load_image(shared, 10**4 * 4))
    assert images == [load_image(path, 10**4 * 4)] * 8


def test_a_shared_image_that_is_cut_short_fails_for_every_thread():
    shared = Image.open(io.BytesIO(saved(noise((400, 300)))[:200_000]))
    assert {type(result) for result in in_threads(lambda: load_image(shared, 100))} == {ImageError}


def test_the_callers_image_is_not_changed():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.open(io.BytesIO(saved(picture(1), "JPEG", exif=exif)))
    assert load_image(image, 12).size == (3, 4)
    assert image.size == (96, 72) and image.getexif()[0x0112] == 6


def test_the_result_is_never_the_callers_image():
    image = picture(1)
    image.info["comment"] = "mine"
    assert load_image(image, BUDGET) is not image and image.info == {"comment": "mine"}


def test_decoding_waits_for_memory_and_a_failure_returns_it(monkeypatch):
    monkeypatch.setattr(loading, "DECODING_MEMORY", budget := MemoryBudget(1000))
    file = saved(noise((64, 64)))
    with pytest.raises(ImageError):
        load_image(file[:5000], BUDGET)
    with ThreadPoolExecutor(1) as pool:
        with budget.reserve(1):
            waiting = pool.submit(load_image, file, BUDGET)
            with pytest.raises(TimeoutError):
                waiting.result(0.05)
        assert waiting.result(30).size == (64, 64)


def test_work_that_fits_the_budget_runs_together():
    budget, barrier = MemoryBudget(80), threading.Barrier(8, timeout=30)

    def work():
        with budget.reserve(10):
            return barrier.wait()

    assert sorted(in_threads(work)) == list(range(8))


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(ImageError, match="a side of over 500,000"):
        load_image(saved(Image.new("1", (500_001, 1))), BUDGET)


def test_a_closed_file_a_folder_and_nan_are_each_named_as_the_cause(tmp_path):
    picture(1).save(path := tmp_path / "a.png")
    with Image.open(path) as closed:
        pass
    sources = {"is closed": closed, "is a folder": tmp_path, "NaN": np.full((4, 4, 3), np.nan)}
    for cause, source in sources.items():
        with pytest.raises(ImageError, match=cause):
            load_image(source, 100)
