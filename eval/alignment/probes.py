"""Checks that need no labels: a reference against itself, another subject and edited copies."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import fmean

from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageStat
from pydantic import BaseModel

from sics.errors import ImageError, InputError
from sics.images import augmentations
from sics.images.degradations import DEGRADATIONS, NEEDS_COLOUR
from sics.images.loading import load_image
from sics.judges.base import Judge
from sics.records import Pair, Score
from sics.runtime.logs import tracked
from sics.scoring.run import score_pairs
from sics.subjects import subject_of

from .explanations import CHANGES, TRUE_PHOTO

REFERENCES = 8
NEAR, STEADY, DROP, LOW = 0.2, 0.1, 0.2, 0.5
"""The pass thresholds, as fractions of the judge's range."""
EXPECTED = {
    "itself": "top",
    "unrelated": "bottom",
    "compressed": "steady",
    "resized": "steady",
    "new surround": "steady",
    "recoloured": "lower",
    "recoloured copy": "lower",
    "grey copy": "lower",
    "blurred copy": "lower",
    "in a corner": "steady",
    "beside another": "steady",
    "same words": "steady",
    "other words": "lower",
    "another person": "low",
}
_CONTROLS = {"in a corner": "resized", "beside another": "resized", "other words": "same words"}
"""The probe that a probe is compared with, where that is not `itself`."""
_LABEL_WORDS = {"same words": "HARBOUR", "other words": "KESTREL"}
_PERSON = re.compile(
    r"(^faces?|(^|[\W_])(persons?|people|humans?|m[ae]n|wom[ae]n|boy|girl|child|celebrity))[\W\d_]*$"
)
_DEGRADATIONS = ("recoloured", "grey", "blurred")
_MIN_CHROMA = 30
_MAX_PIXELS = 640 * 640
_JPEG_QUALITY = 40
_GROUND = (128, 128, 128)


class Probe(BaseModel):
    expected: str
    scores: dict[str, float | None]
    """By the id of the pair whose reference was used."""
    mean: float | None = None
    distance: float | None = None
    """From the expected end of the scale or the control's score, relative to the range."""
    passed: bool | None = None
    note: str | None = None


def make_probes(pairs: Sequence[Pair], folder: Path, seed: int) -> dict[str, list[Pair]]:
    """Make each probe's pairs, from one reference for each of a few subjects."""
    from sics.images.segmentation import SubjectSegmenter

    random = Random(seed)
    references = list(_sample_references(pairs, random))
    if len(references) < 2:
        raise InputError("--probes needs the reference images of two subjects or more.")
    segmenter = SubjectSegmenter()
    cutouts = [
        augmentations.Cutout.of(image, segmenter(image))
        for _, image in tracked(references, "Making probes", "reference")
    ]
    probes: dict[str, list[Pair]] = {name: [] for name in (*EXPECTED, *CHANGES, TRUE_PHOTO)}
    for index, ((pair, image), photo) in enumerate(zip(references, cutouts, strict=True)):
        others = [*range(index + 1, len(references)), *range(index)]
        other = cutouts[min(others, key=lambda n: _class_of(references[n][0]) == _class_of(pair))]
        image.save(buffer := io.BytesIO(), "jpeg", quality=_JPEG_QUALITY)
        variants = {
            "itself": image,
            "unrelated": other.image,
            "compressed": Image.open(buffer),
            "resized": image.reduce(2),
            "new surround": augmentations.on_plain_ground(photo, random),
            "recoloured": augmentations.recolour(photo, random)[0],
        }
        # With its own generator, a skipped copy does not change the next subject's probes.
        variants |= _degraded_copies(photo, Random(seed + index))
        variants |= _placements(photo, other, Random(seed + index))
        for name, respect in CHANGES.items():
            variants[name] = augmentations.ONE_CHANGE[respect](photo, Random(seed + index))[0]
        if true_photo := _true_photo(pair, image, pairs):
            variants[TRUE_PHOTO] = true_photo
        # The label is on the reference too. A smaller copy keeps the two files apart.
        labelled = folder / f"{index} labelled.png"
        _with_label(photo, _LABEL_WORDS["same words"]).save(labelled, compress_level=1)
        smaller = max(1, image.width * 7 // 8), max(1, image.height * 7 // 8)
        for name, words in _LABEL_WORDS.items():
            variants[name] = _with_label(photo, words).resize(smaller)
        for name, variant in variants.items():
            variant.save(path := folder / f"{index} {name}.png", compress_level=1)
            reference = labelled if name in _LABEL_WORDS else folder / f"{index} itself.png"
            probes[name].append(Pair(id=pair.id, reference=[reference], generated=path))
    probes["another person"] = _other_people(pairs, folder, Random(seed))
    return probes


def _true_photo(pair: Pair, image: Image.Image, pairs: Sequence[Pair]) -> Image.Image | None:
    """Another reference of the subject, or an image that a rule gave the top score."""
    for other in pairs:
        if subject_of(other) == subject_of(pair):
            is_same = any(
                rating.source == "constructed" and rating.score == (rating.scale or (0, 5))[1]
                for rating in other.ratings
            )
            for path in other.images if is_same else other.reference:
                with suppress(ImageError):
                    if (photo := load_image(path, _MAX_PIXELS)) != image:
                        return photo
    return None


def _placements(
    photo: augmentations.Cutout, other: augmentations.Cutout, random: Random
) -> dict[str, Image.Image]:
    """The subject is at the scale of the `resized` probe, so that only its place differs."""
    subject = _around_subject(photo).reduce(2)
    right, bottom = random.choices((0, 1), k=2)
    corner = Image.new("RGB", photo.image.size, _GROUND)
    room = corner.width - subject.width, corner.height - subject.height
    corner.paste(subject, (right * room[0], bottom * room[1]))

    larger = _around_subject(other)
    factor = 1.8 * max(subject.size) / max(larger.size)
    larger = larger.resize([max(1, round(factor * side)) for side in larger.size])
    size = subject.width + larger.width, max(subject.height, larger.height)
    beside = Image.new("RGB", size, _GROUND)
    beside.paste(subject, (right * larger.width, beside.height - subject.height))
    beside.paste(larger, ((1 - right) * subject.width, beside.height - larger.height))
    return {"in a corner": corner, "beside another": beside}


def _around_subject(photo: augmentations.Cutout) -> Image.Image:
    """A rectangle with a margin, which a poor mask harms less than it harms a cutout."""
    left, top, right, bottom = photo.box
    margin = max(right - left, bottom - top) // 10
    right, bottom = min(right + margin, photo.image.width), min(bottom + margin, photo.image.height)
    return photo.image.crop((max(left - margin, 0), max(top - margin, 0), right, bottom))


def _with_label(photo: augmentations.Cutout, words: str) -> Image.Image:
    """The label is below the subject's middle, where it seldom hides a face."""
    left, top, right, bottom = photo.box
    x, y = (left + right) / 2, top + 0.75 * (bottom - top)
    size = max(16, min(right - left, bottom - top) // 9)
    draw = ImageDraw.Draw(labelled := photo.image.copy())
    draw.rectangle((x - 3 * size, y - 0.8 * size, x + 3 * size, y + 0.8 * size), "white")
    draw.text((x, y), words, "black", ImageFont.load_default(size), "mm", stroke_width=size / 40)
    return labelled


def _other_people(pairs: Sequence[Pair], folder: Path, random: Random) -> list[Pair]:
    """Each person's reference against another person's."""
    people = list(_sample_references([pair for pair in pairs if _is_person(pair)], random))
    if len(people) < 2:
        return []
    paths = [folder / f"person {index}.png" for index in range(len(people))]
    for path, (_, image) in zip(paths, people, strict=True):
        image.save(path, compress_level=1)
    return [
        Pair(id=pair.id, reference=[paths[index]], generated=paths[index - 1])
        for index, (pair, _) in enumerate(people)
    ]


def _is_person(pair: Pair) -> bool:
    """By the last word of the class, else of the subject. Without names, two may be one person."""
    kind = str(pair.others.get("class") or pair.subject)
    return bool(pair.subject and _PERSON.search(kind.lower()))


def _degraded_copies(photo: augmentations.Cutout, random: Random) -> dict[str, Image.Image]:
    """A white, grey or black subject gets no copy that would change only its surroundings."""
    names = [name for name in _DEGRADATIONS if name not in NEEDS_COLOUR or is_colourful(photo)]
    return {f"{name} copy": DEGRADATIONS[name](photo.image, random) for name in names}


def is_colourful(photo: augmentations.Cutout) -> bool:
    subject = photo.mask.point(lambda level: level > 127)
    _, saturation, value = photo.image.convert("HSV").split()
    chroma = ImageStat.Stat(ImageChops.multiply(saturation, value), subject)
    return chroma.sum[0] > _MIN_CHROMA * chroma.count[0]


def _sample_references(pairs: Sequence[Pair], random: Random) -> Iterator[tuple[Pair, Image.Image]]:
    subjects: set[str] = set()
    references: set[Path] = set()
    for pair in random.sample(pairs, len(pairs)):
        if not pair.reference or subject_of(pair) in subjects or pair.reference[0] in references:
            continue
        references.add(pair.reference[0])
        try:
            yield pair, load_image(pair.reference[0], _MAX_PIXELS)
        except ImageError:
            continue
        subjects.add(subject_of(pair))
        if len(subjects) == REFERENCES:
            return


def _class_of(pair: Pair) -> object:
    """The subject's class, so that another dog does not count as unrelated to a dog."""
    return pair.others.get("class") or subject_of(pair).rstrip("0123456789_- ")


def run_probes(
    judge: Judge, probes: dict[str, list[Pair]], rated: Sequence[Score], cache: bool
) -> dict[str, Probe]:
    """Score the probes. For a judge with no scale, the range is that of all its scores."""
    probes = {name: probes[name] for name in EXPECTED}
    rows = score_pairs(judge, [pair for pairs in probes.values() for pair in pairs], cache=cache)
    values = [row.score for row in [*rows, *rated] if row.score is not None] or [0]
    low, high = judge.rubric.scale if judge.rubric else (min(values), max(values))
    results, remaining = {}, iter(rows)
    for name, pairs in probes.items():
        scores = {pair.id: next(remaining).score for pair in pairs}
        results[name] = Probe(expected=EXPECTED[name], scores=scores)
        if pairs:
            _grade(results[name], results[_CONTROLS.get(name, "itself")], low, high)
        elif name == "another person":
            results[name].note = "fewer than two subjects are people"
        else:
            results[name].note = "no subject is colourful"
    same, other = results["itself"].mean, results["unrelated"].mean
    if same is not None and other is not None and same - other < DROP * (high - low):
        for probe in results.values():
            if probe.expected == "steady" and probe.passed:
                probe.passed, probe.note = None, "moot: a stranger scores much the same"
    return results


def _grade(probe: Probe, control: Probe, low: float, high: float) -> None:
    ends = {"top": high, "bottom": low, "low": low}
    aims = ((ends.get(probe.expected, control.scores.get(k)), s) for k, s in probe.scores.items())
    if not (both := [(aim, score) for aim, score in aims if aim is not None and score is not None]):
        probe.note = "no image has a score"
        return
    probe.mean = fmean(score for _, score in both)
    if low == high:
        probe.note = "the judge gave every pair the same score"
    elif probe.expected == "lower":
        probe.distance = fmean(aim - score for aim, score in both) / (high - low)
        probe.passed = probe.distance >= DROP
    else:
        probe.distance = fmean(abs(aim - score) for aim, score in both) / (high - low)
        probe.passed = probe.distance <= {"steady": STEADY, "low": LOW}.get(probe.expected, NEAR)
