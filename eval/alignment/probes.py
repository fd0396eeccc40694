"""Checks that need no labels: a reference against itself, another subject and edited copies."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

from PIL import Image, ImageChops, ImageStat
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

REFERENCES = 8
NEAR, STEADY, DROP = 0.2, 0.1, 0.2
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
}
_DEGRADATIONS = ("recoloured", "grey", "blurred")
_MIN_CHROMA = 30
_MAX_PIXELS = 640 * 640
_JPEG_QUALITY = 40


class Probe(BaseModel):
    expected: str
    scores: dict[str, float | None]
    """By the id of the pair whose reference was used."""
    mean: float | None = None
    distance: float | None = None
    """From the expected end of the scale or the unchanged image's score, relative to the range."""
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
    probes: dict[str, list[Pair]] = {name: [] for name in EXPECTED}
    for index, (pair, image) in enumerate(tracked(references, "Making probes", "reference")):
        others = references[index + 1 :] + references[:index]
        _, unrelated = min(others, key=lambda other: _class_of(other[0]) == _class_of(pair))
        photo = augmentations.Cutout.of(image, segmenter(image))
        image.save(buffer := io.BytesIO(), "jpeg", quality=_JPEG_QUALITY)
        variants = {
            "itself": image,
            "unrelated": unrelated,
            "compressed": Image.open(buffer),
            "resized": image.reduce(2),
            "new surround": augmentations.on_plain_ground(photo, random),
            "recoloured": augmentations.recolour(photo, random)[0],
        }
        # With its own generator, a skipped copy does not change the next subject's probes.
        variants |= _degraded_copies(photo, Random(seed + index))
        for name, variant in variants.items():
            variant.save(path := folder / f"{index} {name}.png", compress_level=1)
            reference = folder / f"{index} itself.png"
            probes[name].append(Pair(id=pair.id, reference=[reference], generated=path))
    return probes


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
    rows = score_pairs(judge, [pair for pairs in probes.values() for pair in pairs], cache=cache)
    values = [row.score for row in [*rows, *rated] if row.score is not None] or [0]
    low, high = judge.rubric.scale if judge.rubric else (min(values), max(values))
    results, remaining = {}, iter(rows)
    for name, pairs in probes.items():
        scores = {pair.id: next(remaining).score for pair in pairs}
        results[name] = Probe(expected=EXPECTED[name], scores=scores)
        _grade(results[name], results["itself"], low, high)
    same, other = results["itself"].mean, results["unrelated"].mean
    if same is not None and other is not None and same - other < DROP * (high - low):
        for probe in results.values():
            if probe.expected == "steady" and probe.passed:
                probe.passed, probe.note = None, "moot: a stranger scores much the same"
    return results


def _grade(probe: Probe, unchanged: Probe, low: float, high: float) -> None:
    ends = {"top": high, "bottom": low}
    aims = ((ends.get(probe.expected, unchanged.scores[key]), s) for key, s in probe.scores.items())
    if not (both := [(aim, score) for aim, score in aims if aim is not None and score is not None]):
        probe.note = "no image has a score" if probe.scores else "no subject is colourful"
        return
    probe.mean = fmean(score for _, score in both)
    if low == high:
        probe.note = "the judge gave every pair the same score"
    elif probe.expected == "lower":
        probe.distance = fmean(aim - score for aim, score in both) / (high - low)
        probe.passed = probe.distance >= DROP
    else:
        probe.distance = fmean(abs(aim - score) for aim, score in both) / (high - low)
        probe.passed = probe.distance <= (NEAR if probe.expected in ends else STEADY)
