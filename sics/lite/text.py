"""Compares the text on the generated subject with the text on the reference.

Missing text costs nothing: it may be turned away, covered or too small. A line is wrong only if
it is read with confidence, stands where a prominent line of the reference stood, and differs
from it by more than OCR's own mistakes.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from sics.lite.checks import BoxedSubject, CheckResult
from sics.lite.localiser import Box
from sics.lite.ocr import Line, TextLine, TextReader
from sics.runtime.batches import BatchCache

_CACHED_REFERENCES = 256
_MARGIN = 0.08
# The largest lines are read first, up to this total of `TextLine.strip_width`.
_REFERENCE_BUDGET, _GENERATED_BUDGET = 2000, 800
_SMALLEST_HEIGHT = 12
_FEWEST_LETTERS = 3
_PROMINENT_HEIGHT = 0.4
"""As a share of the height of the tallest readable line."""
_READABLE = 0.8
_ALIKE = 0.6
"""Lines that share this much of their letters are spellings of the same words."""
_ANCHOR_LIKENESS = 0.7
"""Such a pair of lines shows how one label lies on the other. A misspelt line anchors itself."""
_ANCHOR_REACH = 4
"""In heights of the anchor. Further away, its size must be exact, so its letters must all match."""

# Each pair is where the evidence starts, and where it is full.
_LINE_CONFIDENCE = 0.85, 0.95
_LETTER_CONFIDENCE = 0.7, 0.9
_HEIGHT = 12, 16
_SURROUNDINGS = 0.5, 0.65
_SURROUNDINGS_WITH_ANCHOR = 0.1, 0.3
_SURROUNDINGS_AGAINST_ANCHOR = 0.6, 0.8

_OTHER_WORDS_CEILING, _MISSPELT_CEILING = 0.5, 0.7
_THUMBNAIL_SIDE = 48
# Characters that OCR confuses, in lower case. Each group counts as its first character.
_LOOK_ALIKES = ("o0dq", "il1j", "s5", "z2", "b8", "g69", "uvy")
_FOLDED = str.maketrans({each: group[0] for group in _LOOK_ALIKES for each in group})


class _Words(NamedTuple):
    """A line, with its letters and digits in the form in which they are compared."""

    line: Line
    spelling: str
    """Without case or accents."""
    letters: str
    """The spelling, with one character for each group of look-alikes."""
    confidences: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, line: Line) -> "_Words":
        kept = [index for index, character in enumerate(line.text) if character.isalnum()]
        spelling = "".join(_plain(line.text[index]) for index in kept)
        confidences, positions = np.array(line.confidences)[kept], np.array(line.positions)[kept]
        return cls(line, spelling, spelling.translate(_FOLDED), confidences, positions)

    @property
    def region(self) -> TextLine:
        return self.line.region

    @property
    def confidence(self) -> float:
        """0 for a line without words. Textures are read as single signs, and prices as digits."""
        has_words = sum(map(str.isalpha, self.line.text)) >= _FEWEST_LETTERS
        return float(self.confidences.mean()) if has_words else 0

    @property
    def quoted(self) -> str:
        return f'"{self.line.text.strip()}"'


class _Label(NamedTuple):
    """The text on one subject."""

    lines: list[_Words]
    box: Box
    thumbnail: np.ndarray
    """The blurred colours of `box`."""


class _ReadReference(NamedTuple):
    label: _Label
    prominent: list[_Words]
    spelt_surely: set[str]
    """The `letters` of the prominent lines that were read twice alike."""


class _Fault(NamedTuple):
    finding: CheckResult
    line: _Words
    """The generated line."""
    misspelt: bool


class TextCheck:
    """Limits the score where the subject's text reads otherwise than the reference's.

    Example:
        >>> TextCheck()([reference], generated)
        CheckResult(ceiling=0.5, sentence='The label reads "HARBOUR LIGHT", not "TRANSATLANTIC".')
    """

    def __init__(self, reader: TextReader | None = None) -> None:
        self._reader = reader or TextReader()
        self._references: BatchCache[_ReadReference | None] = BatchCache(_CACHED_REFERENCES)

    def __call__(
        self, references: Sequence[BoxedSubject], generated: BoxedSubject
    ) -> CheckResult | None:
        """None if no prominent line of a reference was found again, or found to be wrong."""
        with_text = list(filter(None, map(self._reference, references)))
        if not with_text or not (label := self._read(generated, _GENERATED_BUDGET)):
            return None
        known = [line for reference in with_text for line in reference.label.lines]
        suspects = [line for line in label.lines if not any(_is_known(line, k) for k in known)]
        faults = [fault for each in with_text for fault in _faults(each, label, suspects)]
        # Of equal faults, the first is in the largest line.
        for finding, line, misspelt in sorted(faults, key=lambda fault: fault.finding.ceiling)[:2]:
            same_words, same_spelling = self._confirm(generated.image, line)
            if same_spelling if misspelt else same_words:
                return finding
        return _matches([line for each in with_text for line in each.prominent], label)

    def _reference(self, subject: BoxedSubject) -> _ReadReference | None:
        def read() -> _ReadReference | None:
            if not (label := self._read(subject, _REFERENCE_BUDGET)):
                return None
            readable = [line for line in label.lines if line.confidence >= _READABLE]
            tallest = max((line.region.height for line in readable), default=0)
            reference = _ReadReference(label, [], set())
            for line in readable:
                is_large = line.region.height >= _PROMINENT_HEIGHT * tallest
                if is_large and _is_inside(line.region.centre, subject.box):
                    same_words, same_spelling = self._confirm(subject.image, line)
                    if same_words:
                        reference.prominent.append(line)
                    if same_spelling:
                        reference.spelt_surely.add(line.letters)
            return reference if reference.prominent else None

        return self._references.find((subject.fingerprint, tuple(subject.box)), read)

    def _read(self, subject: BoxedSubject, budget: int) -> _Label | None:
        box = _with_margin(subject.box, subject.image.size)
        if min(box[2] - box[0], box[3] - box[1]) < _SMALLEST_HEIGHT:
            return None
        lines = []
        for region in sorted(
            self._reader.detect(subject.image, box), key=_prominence, reverse=True
        ):
            if region.height < _SMALLEST_HEIGHT or region.strip_width > budget:
                continue
            budget -= region.strip_width
            line = _Words.of(self._reader.read(subject.image, region))
            if abs(region.direction.imag) > 0.8 and line.confidence < _LINE_CONFIDENCE[1]:
                # A vertical line may run up or down.
                budget -= region.strip_width
                other = _Words.of(self._reader.read(subject.image, region.flipped()))
                line = max(line, other, key=lambda words: words.confidence)
            if line.confidence:
                lines.append(line)
        if not lines:
            return None
        small = subject.image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX, box)
        return _Label(lines, box, np.asarray(small.filter(ImageFilter.GaussianBlur(1))))

    def _confirm(self, image: Image.Image, line: _Words) -> tuple[bool, bool]:
        """Whether a second, wider reading has the same words, and the same spelling."""
        tighter = line.region._replace(height=0.9 * line.region.height)
        again = _Words.of(self._reader.read(image, tighter, stretch=1.6))
        if again.confidence < _READABLE or _likeness(line, again) < _ALIKE:
            return False, False
        return True, line.letters[1:-1] in again.letters  # the ends are often cut off


def _plain(character: str) -> str:
    """One character, without case or accent. A Hangul syllable is not taken apart."""
    parts = unicodedata.normalize("NFKD", character)
    plain = parts[0] if all(map(unicodedata.combining, parts[1:])) else character
    return plain.lower()[0]


def _prominence(region: TextLine) -> float:
    """Tall letters count for more than a long line."""
    return float(region.height * np.sqrt(region.length))


def _with_margin(box: Box, size: tuple[int, int]) -> Box:
    margin = _MARGIN * np.subtract(box[2:], box[:2])
    left, top = np.clip(box[:2] - margin, 0, size).tolist()
    right, bottom = np.clip(box[2:] + margin, 0, size).tolist()
    return left, top, right, bottom


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.interp(value, ends, (0, 1)))


def _agree(one: _Words, other: _Words) -> bool:
    return one.letters in other.letters or other.letters in one.letters


def _is_known(line: _Words, known: _Words) -> bool:
    """A generated line is a part of a reference's line, or shows a little more of it."""
    return _agree(line, known) and len(known.letters) >= 0.7 * len(line.letters)


def _likeness(one: _Words, other: _Words) -> float:
    """The share of their letters that two lines have in common. A letter on its own counts half."""
    blocks = SequenceMatcher(None, one.letters, other.letters, False).get_matching_blocks()
    shared = sum(block.size if block.size > 1 else block.size / 2 for block in blocks)
    return float(shared / np.sqrt(len(one.letters) * len(other.letters)))


def _matches(prominent: Sequence[_Words], label: _Label) -> CheckResult | None:
    """Names only lines with the very same spelling, where a fault would need more than that."""
    read = {line.spelling for line in label.lines if line.confidence >= _READABLE}
    found = {line.spelling: line.quoted for line in prominent if line.spelling in read}
    if not found:
        return None
    words = " and ".join(list(found.values())[:2])
    return CheckResult(1, f"The label reads {words}, as in the reference.")


def _faults(
    reference: _ReadReference, label: _Label, suspects: Sequence[_Words]
) -> Iterator[_Fault]:
    missing = [old for old in reference.prominent if not any(_agree(old, n) for n in label.lines)]
    for old, new in product(missing, suspects):
        likeness = _likeness(old, new)
        partners = [_likeness(old, line) for line in label.lines]
        partners += [_likeness(line, new) for line in reference.label.lines]
        if max(partners) >= _ALIKE and max(partners) > likeness:
            continue
        misspelt = likeness >= _ALIKE
        if misspelt and old.letters not in reference.spelt_surely:
            continue
        evidence = min(
            _misspelling(old, new) if misspelt else 1,
            _ramp(min(old.confidence, new.confidence), _LINE_CONFIDENCE),
            _ramp(min(old.region.height, new.region.height), _HEIGHT),
        )
        if evidence and (evidence := min(evidence, _same_place(reference.label, old, label, new))):
            floor = np.interp(likeness, (0.35, 0.7), (_OTHER_WORDS_CEILING, _MISSPELT_CEILING))
            reads = "reads" if evidence >= 0.5 else "seems to read"
            sentence = f"The label {reads} {new.quoted}, not {old.quoted}."
            yield _Fault(CheckResult(float(1 - evidence * (1 - floor)), sentence), new, misspelt)


def _misspelling(old: _Words, new: _Words) -> float:
    """The evidence of the surest change between two runs of letters that match."""
    # One letter can match by chance, unless it starts or ends both lines.
    ends = (0, 0), (len(old.letters) - 1, len(new.letters) - 1)
    blocks = SequenceMatcher(None, old.letters, new.letters, False).get_matching_blocks()
    runs = [block for block in blocks if block.size > 1 or block[:2] in ends]
    surest = 0.0
    for before, after in pairwise(runs):
        was, now = slice(before.a + before.size, after.a), slice(before.b + before.size, after.b)
        evidence = _ramp(min(_sureness(old, was), _sureness(new, now)), _LETTER_CONFIDENCE)
        # OCR loses thin letters, and is sure of the rest.
        is_thin = set(old.letters[was] + new.letters[now]) == {"i"}
        surest = max(surest, evidence * (0.4 if is_thin else 1))
    return surest


def _sureness(words: _Words, span: slice) -> float:
    """How sure it is that these letters, or none, stand between their two neighbours."""
    gaps = np.diff(words.positions)
    if gaps[span.start - 1 : span.stop].max() > 1.5 * np.median(gaps) + 0.5:
        return 0  # there is room for a covered letter
    return float(words.confidences[span.start - 1 : span.stop + 1].min())


def _same_place(before: _Label, old: _Words, after: _Label, new: _Words) -> float:
    """The evidence that the new line stands where the old one stood, on the same side."""
    anchors = [
        (one.region, other.region)
        for one, other in product(before.lines, after.lines)
        if _is_anchor(one, other, old.region)
    ]
    anchored = False
    for anchor in anchors:
        nearest = min(_misplacement(*anchor, line.region, new.region) for line in before.lines)
        anchored |= _misplacement(*anchor, old.region, new.region) <= min(nearest + 0.3, 1)
    similarity = _surroundings(before, old.region, after, new.region)
    if anchored:
        return _ramp(similarity, _SURROUNDINGS_WITH_ANCHOR)
    return _ramp(similarity, _SURROUNDINGS_AGAINST_ANCHOR if anchors else _SURROUNDINGS)


def _is_anchor(one: _Words, other: _Words, line: TextLine) -> bool:
    if abs(one.region.centre - line.centre) < _ANCHOR_REACH * one.region.height:
        return _likeness(one, other) >= _ANCHOR_LIKENESS
    return one.letters == other.letters and min(one.confidence, other.confidence) >= _READABLE


def _misplacement(
    old_anchor: TextLine, new_anchor: TextLine, old: TextLine, new: TextLine
) -> float:
    """Below 1 if both lines have the same place and size, as seen from a line that matches."""

    def seen_from(anchor: TextLine, line: TextLine) -> tuple[float, float, float]:
        offset = (line.centre - anchor.centre) / anchor.direction
        return offset.real / anchor.length, offset.imag / anchor.height, line.height / anchor.height

    x, y, height = seen_from(old_anchor, old)
    new_x, new_y, new_height = seen_from(new_anchor, new)
    return max(
        abs(new_x - x) / (0.4 * old.length / old_anchor.length + 0.03 * abs(y)),
        abs(new_y - y) / (0.4 * height + 0.15 * abs(y)),
        abs(float(np.log(new_height / height))) / 0.7,
    )


def _surroundings(before: _Label, old: TextLine, after: _Label, new: TextLine) -> float:
    """How alike the subjects look, up to 1, when the new line is laid on the old one.

    Another side of a product has another design around its text. The middle of the reference's
    box is compared, at the best of a few scales and shifts.
    """
    corner, extent = complex(*before.box[:2]), np.subtract(before.box[2:], before.box[:2])
    steps = np.linspace(0.2, 0.8, 16)
    points = corner + (steps * extent[0] + 1j * steps[:, None] * extent[1]).ravel()
    offsets = (points - old.centre) / old.direction
    weights = np.exp(-0.5 * (np.abs(offsets) / (0.4 * extent.max())) ** 2)
    on_line = (np.abs(offsets.real) < old.length / 2) & (np.abs(offsets.imag) < old.height / 2)
    weights[on_line] *= 0.1
    weights /= weights.sum()

    # Other words are often set in another size, so the boxes suggest a scale too.
    by_boxes = np.sqrt(np.subtract(after.box[2:], after.box[:2]).prod() / extent.prod())
    by_lines = new.height / old.height
    scales = by_lines * np.geomspace(0.6, 1 / 0.6, 11)
    if 0.4 < by_lines / by_boxes < 2:
        scales = np.append(scales, by_boxes * np.geomspace(0.8, 1.25, 5))
    along, across = np.linspace(-0.2, 0.2, 5) * old.length, np.linspace(-0.3, 0.3, 3) * old.height
    shifts = along[:, None] + 1j * across
    moved = (scales[:, None, None] * (offsets + shifts.reshape(-1, 1))).reshape(-1, len(points))
    moved = new.centre + new.direction * moved
    # The middle of one subject must fall on the other subject.
    moved = moved[_is_inside(moved, after.box) @ weights > 0.8]
    if not len(moved):
        return 0
    return _similarity(_colours(before, points[None]), _colours(after, moved), offsets, weights)


def _similarity(one: np.ndarray, other: np.ndarray, at: np.ndarray, weights: np.ndarray) -> float:
    """SSIM of the best row of colours, after removing the light's slope across the subject."""
    plane = np.array([np.ones(len(at)), at.real, at.imag])
    fit = np.linalg.pinv(plane * np.sqrt(weights)) * np.sqrt(weights)[:, None]
    first, second = (
        shade - shade @ fit @ plane for shade in (np.log(one + 20), np.log(other + 20))
    )
    noise = 3 * 0.06**2
    structure = 2 * (first * second).sum(0) @ weights + noise
    structure /= (first**2 + second**2).sum(0) @ weights + noise
    first, second = one @ weights + 5, other @ weights + 5
    colour = 2 * (first * second).sum(0) / (first**2 + second**2).sum(0)
    return float((structure * colour).max())


def _is_inside(points: np.ndarray | complex, box: Box) -> np.ndarray:
    x, y = points.real, points.imag
    return np.asarray((box[0] <= x) & (x <= box[2]) & (box[1] <= y) & (y <= box[3]))


def _colours(label: _Label, points: np.ndarray) -> np.ndarray:
    """The thumbnail at points of the image. The first axis is red, green and blue."""
    left, top, right, bottom = label.box
    shares = (points.imag - top) / (bottom - top), (points.real - left) / (right - left)
    places = np.array(shares) * _THUMBNAIL_SIDE - 0.5
    bands = label.thumbnail.transpose(2, 0, 1)
    return np.array(
        [ndimage.map_coordinates(band, places, float, order=1, mode="nearest") for band in bands]
    )
