"""Explains a verdict from the measures alone, in one sentence and one picture."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage
from scipy.special import expit, softmax

from sics.lite.checks import CheckResult
from sics.lite.features import SubjectFeatures
from sics.lite.localiser import as_grid
from sics.lite.model import ASPECTS, MEASURE_NAMES, RESPECT_OF_MEASURE, AspectHead, colour_change

_SENTENCES = {
    "details": "The subject's details differ from the reference.",
    "shape": "The subject's shape, or the layout of its parts, differs from the reference.",
    "colour": "The subject's colours differ from the reference.",
    "damage": "The subject is blurred, noisy or distorted, compared with the reference.",
    "part": "A part of the subject, such as a logo or a marking, is missing or changed.",
}
_ALIKE = "The subject's shape, colours and texture are like those of the reference."
_UNRELATED = "The reference's subject was not found in the image."
_SIMILAR = "The subject resembles the reference. It matches least in {}, which {} may explain."
_WEAKEST = {
    "details": ("its details", "another view"),
    "shape": ("its shape", "another pose"),
    "colour": ("its colours", "other light"),
    "damage": ("its sharpness", "another camera"),
    "part": ("one part, such as a logo", "another view"),
}
# These are fractions of the rubric's range. Many true photos score between the first two.
_ALIKE_ABOVE, _SIMILAR_ABOVE, _UNRELATED_BELOW = 0.75, 0.6, 0.2

_SIDE, _GAP, _LINE, _PERIOD = 320, 8, 24, 16
_BACKGROUND_BRIGHTNESS = 0.4
_SURELY_SUBJECT = 0.8
_MATCH_SHARPNESS = 30
_UNMATCHED_SHARE = 0.6
"""Of the usual similarity of a patch to its best match, in a pair with a high rating."""
_OTHER_COLOUR = 0.45


def describe(measures: np.ndarray, head: AspectHead, finding: CheckResult | None = None) -> str:
    """Name what lowered the score most, and what a check found."""
    probabilities = head(measures)
    score = probabilities @ np.linspace(0, 1, len(probabilities))
    if score > _ALIKE_ABOVE:
        sentence = _ALIKE
    elif not (respect := _worst_respect(measures, head)):
        sentence = _UNRELATED
    else:
        is_similar = score > _SIMILAR_ABOVE
        sentence = _SIMILAR.format(*_WEAKEST[respect]) if is_similar else _SENTENCES[respect]
    if not finding:
        return sentence
    if finding.ceiling < min(score, _ALIKE_ABOVE):
        return finding.sentence if score > _SIMILAR_ABOVE else f"{finding.sentence} {sentence}"
    return f"{sentence} {finding.sentence}"


def _worst_respect(measures: np.ndarray, head: AspectHead) -> str | None:
    """None if the two are unrelated."""
    aspects = head.aspects(measures)
    if expit(aspects[0] - head.thresholds).mean() < _UNRELATED_BELOW:
        return None
    if lowest := int(aspects.argmin()):
        return list(ASPECTS)[lowest]
    shortfalls = (head.typical - measures) / head.spreads

    def shortfall(respect: str) -> float:
        weights = (head.weights[0] + 1e-9) * (respect == RESPECT_OF_MEASURE[: len(measures)])
        return float(np.average(shortfalls, weights=weights))

    return max(ASPECTS["likeness"], key=shortfall)


def draw_differences(
    images: tuple[Image.Image, Image.Image],
    features: tuple[SubjectFeatures, SubjectFeatures],
    cosines: np.ndarray,
    head: AspectHead,
) -> Image.Image:
    """Both subjects, and where the second was found. The black and white patterns show on any
    colour."""
    canvas = Image.new("RGB", (3 * _SIDE + 2 * _GAP, _SIDE + 2 * _LINE), "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(14)
    least_similarity = _UNMATCHED_SHARE * head.typical[MEASURE_NAMES.index("matched")]
    panels = {}
    for side, (title, similarities) in enumerate([("Reference", cosines), ("Output", cosines.T)]):
        own, other = features[side], features[1 - side]
        unmatched = similarities.max(1) < least_similarity
        matched_colours = softmax(_MATCH_SHARPNESS * similarities, axis=1) @ other.colours
        recoloured = colour_change(own.colours, matched_colours) > _OTHER_COLOUR
        panels[title] = _panel(images[side], own, unmatched, recoloured)
    panels["Where it was found"] = _framed(images[1], features[1].box)
    for place, (title, panel) in enumerate(panels.items()):
        left = place * (_SIDE + _GAP)
        canvas.paste(ImageOps.pad(panel, (_SIDE, _SIDE), color="white"), (left, _LINE))
        draw.text((left + _SIDE / 2, _LINE / 2), title, "black", font, "mm")
    _draw_legend(canvas, font)
    return canvas


def _framed(image: Image.Image, box: np.ndarray) -> Image.Image:
    scale = _SIDE / max(image.size)
    small = image.resize([max(1, round(scale * side)) for side in image.size])
    corners = (scale * box).clip(0, [small.width - 1, small.height - 1] * 2).tolist()
    for colour, width in ("black", 4), ("white", 2):
        ImageDraw.Draw(small).rectangle(corners, outline=colour, width=width)
    return small


def _panel(
    image: Image.Image, features: SubjectFeatures, unmatched: np.ndarray, recoloured: np.ndarray
) -> Image.Image:
    left, top, right, bottom = features.box.tolist()
    box = int(left), int(top), max(int(left) + 1, round(right)), max(int(top) + 1, round(bottom))
    scale = _SIDE / max(box[2] - box[0], box[3] - box[1])
    size = max(1, round(scale * (box[2] - box[0]))), max(1, round(scale * (box[3] - box[1])))

    def upsample(values: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(as_grid(values)).resize(size, Image.Resampling.BILINEAR))

    subject = upsample(features.subject)
    brightness = _BACKGROUND_BRIGHTNESS + (1 - _BACKGROUND_BRIGHTNESS) * (2 * subject).clip(0, 1)
    pixels = (np.asarray(image.crop(box).resize(size)) * brightness[..., None]).astype(np.uint8)
    for pattern, patches in (_stripes, unmatched), (_dots, recoloured):
        _ink(
            pixels,
            pattern(*subject.shape) & (upsample(patches) > 0.5) & (subject > _SURELY_SUBJECT),
        )
    return Image.fromarray(pixels)


def _stripes(height: int, width: int) -> np.ndarray:
    return np.asarray(np.indices((height, width)).sum(0) % _PERIOD < 2)


def _dots(height: int, width: int) -> np.ndarray:
    return np.asarray(np.hypot(*np.indices((height, width)) % _PERIOD - 4) < 2.5)


def _ink(pixels: np.ndarray, ink: np.ndarray) -> None:
    pixels[ndimage.binary_dilation(ink)] = 0
    pixels[ink] = 255


def _draw_legend(canvas: Image.Image, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> None:
    entries = {"Other pattern or part": _stripes, "Other colour": _dots, "Not compared": None}
    top, size = _SIDE + _LINE + 2, _LINE - 4
    for index, (label, pattern) in enumerate(entries.items()):
        swatch = np.full((size, 2 * size, 3), 170 if pattern else 60, np.uint8)
        if pattern:
            _ink(swatch, pattern(size, 2 * size))
        canvas.paste(Image.fromarray(swatch), (left := index * canvas.width // len(entries), top))
        ImageDraw.Draw(canvas).text(
            (left + 2 * size + 6, top + size / 2), label, "black", font, "lm"
        )
