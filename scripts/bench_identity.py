"""Measures judges on photos whose identity is known, and against degraded copies of the reference.

python -m scripts.bench_identity PAIRS --judges lite lite@1 dinov2

In PAIRS, the highest rating marks a true photo of the reference's subject. The others are
look-alikes.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from scipy.stats import mannwhitneyu
from skimage.transform import swirl

import sics
from sics.eval.alignment.probes import is_colourful
from sics.eval.bootstrap import pairwise_accuracy
from sics.images.augmentations import Cutout
from sics.images.degradations import DEGRADATIONS, NEEDS_COLOUR, ImageEdit
from sics.images.loading import load_image
from sics.images.segmentation import SubjectSegmenter
from sics.rubric import DEFAULT_MAX_PIXELS


def _swirl(image: Image.Image, _: Random) -> Image.Image:
    pixels = swirl(np.asarray(image), strength=3, radius=0.8 * min(image.size), preserve_range=True)
    return Image.fromarray(pixels.astype(np.uint8))


def _smear(image: Image.Image, _: Random) -> Image.Image:
    return Image.fromarray(ndimage.uniform_filter1d(np.asarray(image), image.width // 20, axis=1))


UNTRAINED: dict[str, ImageEdit] = {
    "channels swapped": lambda image, _: Image.merge("RGB", image.split()[::-1]),
    "sepia": lambda image, _: ImageOps.colorize(image.convert("L"), "#2e1f0f", "#fff0d0"),
    "motion blur": _smear,
    "swirled": _swirl,
    "smudged": lambda image, _: image.filter(ImageFilter.MedianFilter(15)),
}
"""No lite judge is trained on these."""
_NEEDS_COLOUR = (*NEEDS_COLOUR, "channels swapped", "sepia")


def degraded_copies(references: list[Path]) -> dict[str, dict[Path, Image.Image]]:
    segmenter, random = SubjectSegmenter(), Random(0)
    copies: dict[str, dict[Path, Image.Image]] = defaultdict(dict)
    for path in references:
        image = load_image(path, DEFAULT_MAX_PIXELS)
        colourful = is_colourful(Cutout.of(image, segmenter(image)))
        for name, degrade in (DEGRADATIONS | UNTRAINED).items():
            if colourful or name not in _NEEDS_COLOUR:
                copies[name][path] = degrade(image, random)
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--judges", nargs="+", default=["lite"])
    options = parser.parse_args()
    pairs = sics.read_pairs(options.pairs)
    ratings = np.array([pair.mean_rating for pair in pairs])
    is_true = ratings == ratings.max()
    references = np.array([pair.reference[0] for pair in pairs])
    copies = degraded_copies(sorted(set(references[is_true])))
    for judge in map(sics.load_judge, options.judges):
        scores = np.array([row.score for row in sics.score_pairs(judge, pairs)])
        true, others = scores[is_true], scores[~is_true]
        accuracy, _ = pairwise_accuracy(
            scores, ratings, np.unique(references, return_inverse=True)[1]
        )
        auc = mannwhitneyu(true, others).statistic / len(true) / len(others)
        print(f"{judge.name}: pairwise accuracy {accuracy:.3f}, AUC {auc:.3f}")
        if judge.rubric:
            print(f"  true photos under 3: {np.mean(true < 3):.0%}")
        for name, images in copies.items():
            verdicts = zip(images, judge.score_batch(images.items()), strict=True)
            wins = np.concatenate([true[references[is_true] == p] > v.score for p, v in verdicts])
            print(f"  a true photo beats the {name} copy: {wins.sum()} of {len(wins)}", flush=True)


if __name__ == "__main__":
    main()
