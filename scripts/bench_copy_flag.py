"""Counts the altered references, and the real pairs, that get a verdict's `is_copy` flag."""

import argparse
import time
from collections import Counter
from pathlib import Path
from random import Random

from PIL import Image, ImageOps

from scripts.bench_copies import CHANGES, recompress
from sics import read_pairs
from sics.images.copies import is_copy
from sics.images.degradations import DEGRADATIONS, ImageEdit
from sics.images.loading import load_image
from sics.rubric import DEFAULT_MAX_PIXELS


def crop(image: Image.Image, random: Random) -> Image.Image:
    left, top, right, bottom = (side * random.uniform(0, 0.1) for side in image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def combine(image: Image.Image, random: Random) -> Image.Image:
    recoloured = DEGRADATIONS["recoloured"](crop(image, random), random)
    return recompress(ImageOps.mirror(recoloured).resize((256, 256)))


EDITS: dict[str, ImageEdit] = {
    "up to 10% cut from each side": crop,
    "20% cut from each side": lambda image, _: ImageOps.fit(image, image.size, bleed=0.2),
    "cut to 3:2": lambda image, _: ImageOps.fit(image, (384, 256)),
    "padded to 3:2": lambda image, _: ImageOps.pad(image, (384, 256), color="white"),
    "rotated by 3 degrees": lambda image, _: image.rotate(3),
    "cropped, recoloured, mirrored, resized and compressed": combine,
    **DEGRADATIONS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, nargs="+", help="Pairs files or photo lists.")
    parser.add_argument("--references", type=int, default=100, help="How many to alter.")
    arguments, random = parser.parse_args(), Random(0)
    pairs = [pair for file in arguments.pairs for pair in read_pairs(file)]
    paths = {path for pair in pairs for path in pair.images}
    images = {path: load_image(path, DEFAULT_MAX_PIXELS) for path in paths}
    references = sorted({pair.reference[0] for pair in pairs})
    references = random.sample(references, min(arguments.references, len(references)))
    found: Counter[str] = Counter()
    for image in map(images.__getitem__, references):
        altered = {name: change(image) for name, change in CHANGES.items()}
        altered |= {name: edit(image, random) for name, edit in EDITS.items()}
        found.update({name: int(is_copy([image], other)) for name, other in altered.items()})
    for name, count in found.items():
        print(f"{name}: {count} of {len(references)}")
    started, flagged = time.process_time(), []
    for pair in pairs:
        *shown, generated = map(images.__getitem__, pair.images)
        if is_copy(shown, generated):
            flagged.append(pair.id)
    milliseconds = 1000 * (time.process_time() - started) / len(pairs)
    print(f"Unaltered pairs: {len(flagged)} of {len(pairs)}, at {milliseconds:.1f} ms each")
    print(*flagged, sep="\n")


if __name__ == "__main__":
    main()
