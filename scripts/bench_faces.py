"""Measures how often judges take another person for the reference's, or miss the same person.

python -m scripts.bench_faces PAIRS --judges lite lite@2

PAIRS has aligned frontal portraits, as in the Face Research Lab London Set. The highest rating
marks the person's own photo. Each other person's face is also blended into that photo, which keeps
the hair, the clothes and the light.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFilter

import sics
from sics.images.loading import load_image
from sics.judges.base import share_of_scale
from sics.rubric import DEFAULT_MAX_PIXELS

OTHER, BLEND, OWN = "another person passes", "a blended face passes", "the own photo fails"
PASS_MARK = 3 / 5
_FACE = (0.335, 0.35, 0.665, 0.765)
"""An ellipse from the eyebrows to the chin, in fractions of the portrait."""
_FEATHER = 0.015


class Trial(NamedTuple):
    kind: str
    group: str
    references: list[Path]
    generated: Path | Image.Image


def blend(photo: Image.Image, other: Image.Image) -> Image.Image:
    """`photo`, with the face of `other`."""
    mask = Image.new("L", photo.size)
    box = [share * side for share, side in zip(_FACE, photo.size * 2, strict=True)]
    ImageDraw.Draw(mask).ellipse(box, 255)
    mask = mask.filter(ImageFilter.GaussianBlur(_FEATHER * photo.width))
    return Image.composite(other.resize(photo.size), photo, mask)


def make_trials(pairs: Sequence[sics.Pair]) -> list[Trial]:
    highest = max(pair.mean_rating for pair in pairs)
    own = {tuple(pair.reference): pair.generated for pair in pairs if pair.mean_rating == highest}
    trials = []
    for pair in pairs:
        kind = OWN if pair.mean_rating == highest else OTHER
        group = str(pair.others.get("group", "no group"))
        trials.append(Trial(kind, group, pair.reference, pair.generated))
        if kind == OTHER and (photo := own.get(tuple(pair.reference))):
            images = (load_image(path, DEFAULT_MAX_PIXELS) for path in (photo, pair.generated))
            trials.append(Trial(BLEND, group, pair.reference, blend(*images)))
    return trials


def error_rates(results: Sequence[tuple[Trial, float]]) -> str:
    """Each result has its score as a fraction of the scale."""
    rates = []
    for kind in (OTHER, BLEND, OWN):
        passed = [share >= PASS_MARK for trial, share in results if trial.kind == kind]
        if passed:
            errors = passed.count(kind != OWN)
            rates.append(f"{kind} {errors} of {len(passed)} ({errors / len(passed):.0%})")
    return ", ".join(rates)


def report(judge: sics.Judge, trials: Sequence[Trial]) -> str:
    verdicts = judge.score_batch([(trial.references, trial.generated) for trial in trials])
    results = [
        (trial, share_of_scale(judge, verdict.score))
        for trial, verdict in zip(trials, verdicts, strict=True)
        if verdict.score is not None
    ]
    lines = [f"{judge.name}: {error_rates(results) or 'no scores'}"]
    for group in sorted({trial.group for trial, _ in results}):
        lines.append(f"  {group}: {error_rates([r for r in results if r[0].group == group])}")
    if errors := [verdict.error for verdict in verdicts if verdict.score is None]:
        lines.append(f"  {len(errors)} of {len(trials)} are unscored. The first: {errors[0]}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--judges", nargs="+", default=["lite"])
    options = parser.parse_args()
    trials = make_trials(sics.read_pairs(options.pairs))
    print("A pair passes with a score of 3 of 5 or more.")
    for name in options.judges:
        print(report(sics.load_judge(name), trials))


if __name__ == "__main__":
    main()
