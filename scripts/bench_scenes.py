"""Measures whether judges find the subject among other things.

python -m scripts.bench_scenes SCENES --identity PAIRS --judges lite lite@2

In SCENES, the highest rating marks a scene that contains the subject. In PAIRS, it marks a true
photo, which is then pasted at 40% of its size into a corner of another subject's photo.
"""

import argparse
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageOps

import sics
from sics.images.loading import load_image
from sics.rubric import DEFAULT_MAX_PIXELS

_SIDE, _SMALL = 640, 256


def is_true(pairs: list[sics.Pair]) -> np.ndarray:
    ratings = np.array([pair.mean_rating for pair in pairs])
    return ratings == ratings.max()


def beside_another(pair: sics.Pair, others: list[sics.Pair], random: Random) -> Image.Image:
    kind = pair.others.get("class")
    hosts = [
        o
        for o in others
        if o.subject != pair.subject and (not kind or o.others.get("class") != kind)
    ]
    scene = ImageOps.fit(
        load_image(random.choice(hosts).generated, DEFAULT_MAX_PIXELS), (_SIDE, _SIDE)
    )
    photo = ImageOps.contain(load_image(pair.generated, DEFAULT_MAX_PIXELS), (_SMALL, _SMALL))
    scene.paste(photo, [random.choice([0, _SIDE - side]) for side in photo.size])
    return scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--identity", type=Path, required=True)
    parser.add_argument("--judges", nargs="+", default=["lite"])
    parser.add_argument("--count", type=int, default=60, help="The number of photos to paste.")
    options, random = parser.parse_args(), Random(0)
    scenes, photos = sics.read_pairs(options.scenes), sics.read_pairs(options.identity)
    true = [pair for pair, kept in zip(photos, is_true(photos), strict=True) if kept]
    chosen = random.sample(true, min(len(true), options.count))
    pasted = [(pair.reference, beside_another(pair, true, random)) for pair in chosen]
    for judge in map(sics.load_judge, options.judges):
        scores = np.array([row.score for row in sics.score_pairs(judge, scenes)], float)
        present, absent = scores[is_true(scenes)], scores[~is_true(scenes)]
        alone = np.mean([row.score for row in sics.score_pairs(judge, chosen)])
        beside = np.mean([verdict.score for verdict in judge.score_batch(pasted)])
        print(f"{judge.name}: {np.isnan(scores).sum()} scenes have no score")
        print(f"  with the subject, under 3: {np.sum(present < 3)} of {len(present)}")
        print(f"  without it, 3 or more: {np.sum(absent >= 3)} of {len(absent)}")
        print(f"  a true photo: {alone:.2f} alone, {beside:.2f} beside a larger thing", flush=True)


if __name__ == "__main__":
    main()
