"""Measures the copy score, the reward and the search for leaks, on edited and on real images."""

import argparse
import io
import time
from collections import defaultdict
from functools import cache, reduce
from itertools import compress
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps
from scipy import ndimage

from sics import Pair, Reward, read_pairs
from sics.images.copies import COPY_THRESHOLD, copy_score
from sics.images.degradations import DEGRADATIONS, ImageEdit, add_noise, blur, rotate_hue
from sics.images.duplicates import Sketch, group_copies
from sics.images.loading import load_image
from sics.images.segmentation import SubjectSegmenter
from sics.rubric import DEFAULT_MAX_PIXELS

Copies = dict[str, list[Image.Image]]
"""For each edit, a copy of each reference."""


@cache
def load(path: Path) -> Image.Image:
    return load_image(path, DEFAULT_MAX_PIXELS)


def recompress(image: Image.Image) -> Image.Image:
    image.save(buffer := io.BytesIO(), "jpeg", quality=40)
    return Image.open(buffer)


def crop(image: Image.Image, random: Random) -> Image.Image:
    width, height = (side * random.uniform(0.6, 0.9) for side in image.size)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def rotate(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(random.choice([-1, 1]) * random.uniform(2, 15), Image.Resampling.BICUBIC)


def shift(image: Image.Image, random: Random) -> Image.Image:
    x, y = (round(side * random.uniform(-0.25, 0.25)) for side in image.size)
    return random.choice([ImageChops.offset(image, x, y), image.rotate(0, translate=(x, y))])


def bend(image: Image.Image, random: Random) -> Image.Image:
    """A mild warp: waves that move each pixel by up to 2% of a side."""
    grid = np.indices(image.size[::-1]) / max(image.size)
    waves = np.sin(random.uniform(6, 12) * grid[::-1] + random.uniform(0, 6))
    source = (grid + random.uniform(0.01, 0.02) * waves) * max(image.size)
    bands = [ndimage.map_coordinates(b, source, order=1, mode="mirror") for b in image.split()]
    return Image.fromarray(np.dstack(bands))


def paste(subject: Image.Image, scene: Image.Image, random: Random) -> Image.Image:
    """`subject` has its mask as its alpha."""
    subject = ImageOps.scale(subject.crop(subject.getbbox()), random.uniform(0.6, 1))
    x, y = (round(random.random() * (a - b)) for a, b in zip(scene.size, subject.size, strict=True))
    (scene := scene.copy()).paste(subject, (x, y), subject)
    return scene


def chain(*edits: ImageEdit) -> ImageEdit:
    return lambda image, random: reduce(lambda done, edit: edit(done, random), edits, image)


def mirror(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(image)


def pad(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.expand(image, round(max(image.size) * random.uniform(0.05, 0.4)), "white")


EDITS: dict[str, ImageEdit] = {
    "halved and compressed": lambda image, _: recompress(image.reduce(2)),
    "stretched": lambda image, _: image.resize((640, 360)),
    "mirrored": mirror,
    "5% cut from each side": lambda image, _: ImageOps.crop(image, min(image.size) // 20),
    "cropped": crop,
    "rotated": rotate,
    "shifted": shift,
    "padded": pad,
    "bent": bend,
    **DEGRADATIONS,
    "rotated, cropped, mirrored, recoloured": chain(rotate, crop, mirror, rotate_hue),
    "shifted, blurred, padded": chain(shift, blur, pad),
    "cropped, bent, noisy": chain(crop, bend, add_noise),
}
LEAKS = list(EDITS)[:8]


def make_copies(references: list[Image.Image], random: Random) -> Copies:
    copies: Copies = defaultdict(list)
    segment = SubjectSegmenter()
    for index, image in enumerate(references):
        for name, edit in EDITS.items():
            copies[name].append(edit(image, random))
        mask = Image.fromarray(segment(image) > 0.5).resize(image.size).convert("L")
        subject = Image.merge("RGBA", (*image.split(), mask))
        noise = Image.fromarray(
            np.random.default_rng(index).integers(256, size=(512, 512, 3), dtype="u1")
        )
        copies["pasted on noise"].append(paste(subject, noise.resize(image.size), random))
        pasted = paste(subject, references[index - 1].resize(image.size), random)
        copies["pasted on a photo"].append(pasted)
        spoilt = chain(rotate, mirror)(pasted, random).filter(ImageFilter.GaussianBlur(1.5))
        copies["pasted, rotated, mirrored, blurred, compressed"].append(recompress(spoilt))
    return copies


def measure_real_pairs(pairs: list[Pair]) -> None:
    images = [list(map(load, pair.images)) for pair in pairs]
    started = time.process_time()
    scores = np.array([copy_score(each[:-1], each[-1]) for each in images])
    milliseconds = 1000 * (time.process_time() - started) / len(pairs)
    flagged = [pair.id for pair, score in zip(pairs, scores, strict=True) if score > COPY_THRESHOLD]
    print(f"Flagged real pairs: {len(flagged)} of {len(pairs)}", *flagged)
    print(f"Mean copy score {scores.mean():.3f}, at {milliseconds:.0f} ms each")


def measure_copies(photos: list[list[Path]], judge: str | None) -> None:
    """Each list of `photos` is one subject's. The first is its reference."""
    reward, worst = Reward(judge, unscored=np.nan) if judge else None, []
    if reward:  # a subject that the judge refuses is left out
        worst = [reward(own[0], own[1:]).min() for own in photos]
        photos = list(compress(photos, np.isfinite(worst)))
        worst = list(filter(np.isfinite, worst))
    references = [load(own[0]) for own in photos]
    print(f"Of {len(references)} copies:")
    for name, copies in make_copies(references, Random(1)).items():
        scores = np.array([copy_score([a], b) for a, b in zip(references, copies, strict=True)])
        line = f"{name}: {np.sum(scores > COPY_THRESHOLD)} flagged, mean {scores.mean():.2f}"
        if reward:
            # A copy score of 1 leaves no reward above 0, whatever the judge says.
            lower = [
                (score == 1 and limit > 0) or reward(reference, [copy])[0] < limit
                for reference, copy, score, limit in zip(
                    references, copies, scores, worst, strict=True
                )
            ]
            line += f", {sum(lower)} earn less than the worst real photo"
        print(line, flush=True)


def measure_leaks(paths: list[Path], random: Random) -> None:
    """Each image is edited in one way, and all are searched together."""
    names = [LEAKS[index % len(LEAKS)] for index in range(len(paths))]
    copies = [EDITS[name](load(path), random) for name, path in zip(names, paths, strict=True)]
    started = time.process_time()
    sketches = [Sketch.of(image) for image in (*map(load, paths), *copies)]
    originals, found = np.split(np.array(group_copies(sketches)), 2)
    print(f"Leaks, at {1000 * (time.process_time() - started) / len(sketches):.0f} ms per image:")
    for name in LEAKS:
        own = np.array(names) == name
        print(f"{name}: {np.sum((originals == found)[own])} of {own.sum()}")
    print(f"The {len(paths)} unedited images are in {len(set(originals))} groups")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["real", "copies", "leaks"])
    parser.add_argument("pairs", type=Path, help="A pairs file or a photo list.")
    parser.add_argument("--subjects", type=int, default=32, help="How many references to edit.")
    parser.add_argument("--judge", help="Also compare this judge's rewards.")
    arguments, random = parser.parse_args(), Random(0)
    pairs = read_pairs(arguments.pairs)
    true_pairs = [pair for pair in pairs if pair.mean_rating == 5]
    if arguments.measure == "real":
        measure_real_pairs(true_pairs)
    elif arguments.measure == "leaks":
        measure_leaks(sorted({path for pair in pairs for path in pair.images}), random)
    else:
        photos: dict[str | None, list[Path]] = {}
        for pair in true_pairs:
            if (own := photos.setdefault(pair.subject, pair.reference[:1]))[0] == pair.reference[0]:
                own.append(pair.images[-1])
        chosen = random.sample(list(photos.values()), min(arguments.subjects, len(photos)))
        measure_copies(chosen, arguments.judge)


if __name__ == "__main__":
    main()
