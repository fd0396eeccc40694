import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util

import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from sics.errors import InputError
from sics.lite import ocr
from sics.lite.checks import BoxedSubject
from sics.lite.text import TextCheck

pytestmark = pytest.mark.skipif(not util.find_spec("rapidocr"), reason="needs RapidOCR's models")

BOX = (60, 30, 260, 290)


def carton(brand="MERIDIAN", flavour="", *, back=False):
    image = Image.new("RGB", (320, 320), (150, 140, 130))
    draw = ImageDraw.Draw(image)
    draw.rectangle(BOX, (130, 200, 235))
    if back:
        for top in range(150, 280, 44):
            draw.rectangle((75, top, 115, top + 20), (250, 250, 240))
    else:
        draw.ellipse((110, 170, 210, 270), (30, 40, 90))
    for words, y in ((brand, 80), (flavour, 125)):
        draw.text((160, y), words, "black", ImageFont.load_default(32), "mm", stroke_width=0.6)
    return image


def subject(image, box=BOX):
    return BoxedSubject(str(hash(image.tobytes())), image, box)


@pytest.fixture(scope="module")
def check():
    return TextCheck()


def compare(check, generated, *references):
    return check([subject(image) for image in references or [carton()]], subject(generated))


@pytest.mark.parametrize("angle", [0, 25, 90, -90])
def test_the_same_words_cost_nothing_at_any_tilt(check, angle):
    tilted = subject(carton().rotate(angle, Image.Resampling.BICUBIC), (30, 30, 290, 290))
    finding = check([subject(carton())], tilted)
    assert finding == (1, 'The label reads "MERIDIAN", as in the reference.')


@pytest.mark.parametrize(
    ("words", "ceiling"),
    [("HARBOUR", 0.5), ("MERADIAN", 0.7), ("MEIDIAN", 0.7), ("MERKIDIAN", 0.7), ("MERIDAIN", 0.7)],
)
def test_other_words_cost_more_than_a_misspelling(check, words, ceiling):
    finding = compare(check, carton(words))
    assert finding.ceiling == pytest.approx(ceiling, abs=0.03)
    assert finding.sentence == f'The label reads "{words}", not "MERIDIAN".'


def test_light_from_the_other_side_does_not_hide_other_words(check):
    def lit(image, angle):
        light = Image.linear_gradient("L").rotate(angle).point(lambda level: 60 + 0.75 * level)
        return ImageChops.multiply(image, light.resize(image.size).convert("RGB"))

    assert compare(check, lit(carton("HARBOUR"), 90), lit(carton(), -90)).ceiling == 0.5


def test_the_right_brand_does_not_excuse_another_flavour(check):
    finding = compare(check, carton(flavour="lemon"), carton(flavour="peach"))
    assert finding == (0.5, 'The label reads "lemon", not "peach".')


@pytest.mark.parametrize("span", [(60, 140), (180, 260), (150, 176), (60, 260)])
def test_covered_letters_are_not_wrong(check, span):
    covered = carton()
    ImageDraw.Draw(covered).rectangle((span[0], 50, span[1], 110), (215, 160, 130))
    assert compare(check, covered) is None


def test_blurred_or_small_words_are_not_wrong(check):
    assert compare(check, carton("HARBOUR").filter(ImageFilter.GaussianBlur(7))) is None
    small = subject(carton("HARBOUR").reduce(8), tuple(edge / 8 for edge in BOX))
    assert check([subject(carton())], small) is None


def test_words_on_another_side_are_not_wrong(check):
    assert compare(check, carton("RECYCLE", back=True)) is None


def test_words_that_any_reference_shows_are_right(check):
    assert compare(check, carton("HARBOUR"), carton(), carton("HARBOUR")).ceiling == 1


def test_text_outside_the_box_is_not_read(check):
    below = subject(carton(), (60, 150, 260, 290))
    assert check([below], subject(carton("HARBOUR"))) is None


@pytest.mark.parametrize("box", [(0, 0, 0, 0), (0, 70, 320, 84), (-50, -50, 900, 900)])
def test_any_box_is_accepted(check, box):
    finding = check([subject(carton())], subject(carton(), box))
    assert finding is None or finding.ceiling == 1


def test_a_reference_without_text_is_read_once_and_the_generated_image_never():
    class Counting(ocr.TextReader):
        def detect(self, image, box):
            seen.append(image)
            return super().detect(image, box)

    seen, blank, check = [], carton(""), TextCheck(Counting())
    assert [compare(check, carton(), blank) for _ in range(2)] == [None, None]
    assert seen == [blank]


def test_threads_and_a_pickled_copy_find_the_same_without_opencv(check):
    images = [carton(words) for words in ("MERIDIAN", "HARBOUR")]
    expected, copy = [compare(check, image) for image in images], pickle.loads(pickle.dumps(check))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda image: compare(copy, image), images)) == expected
    assert "rapidocr" not in sys.modules


def test_missing_or_other_models_are_refused_with_the_install_command(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    command = f'pip install "rapidocr=={ocr.RAPIDOCR_VERSION}"'
    monkeypatch.setitem(ocr._SHA256, "det", "0")
    with pytest.raises(InputError, match=f"is not the file from RapidOCR.*{command}"):
        compare(TextCheck(), carton())
    monkeypatch.setattr(metadata, "distribution", absent)
    with pytest.raises(InputError, match=command):
        compare(TextCheck(), carton())
