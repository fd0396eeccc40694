"""Makes a few constructed pairs from a photo list, for a VLM that must train in an hour.

Each image costs a pass of the vision encoder, and each pair a pass of the language model. So this
keeps few photos per subject and few pairs per photo. Pseudo-labelled pairs add the others.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

from PIL import ImageStat

from sics.images.degradations import rotate_hue
from sics.images.loading import load_image
from sics.pairs import locate, write_pairs
from sics.photo_lists import pair_photos, read_photo_list
from sics.records import Pair
from sics.rubric import DEFAULT_MAX_PIXELS

_PHOTOS_PER_SUBJECT = 3
_MIN_SATURATION = 90
_RECOLOURED = {"score": 2, "explanation": "It has the same shape and markings, in other colours."}


def recoloured(pair: Pair, folder: Path, random: Random) -> Pair | None:
    """The pair with other colours in its second photo, unless that photo is too grey to change."""
    assert pair.generated
    image = load_image(pair.generated, DEFAULT_MAX_PIXELS)
    middle = image.resize((3, 3)).crop((1, 1, 2, 2))
    if ImageStat.Stat(middle.convert("HSV")).mean[1] < _MIN_SATURATION:
        return None
    rotate_hue(image, random).save(path := folder / f"{random.getrandbits(48):x}.jpg", quality=92)
    ratings = [rating.model_copy(update=_RECOLOURED) for rating in pair.ratings]
    changes = {"id": path.stem, "generated": path, "kind": "colour", "ratings": ratings}
    return pair.model_copy(update=changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a photo list with a class column")
    parser.add_argument("out", type=Path, help="the pairs file to write")
    options = parser.parse_args()
    random, photos, counts = Random(0), [], Counter[str]()
    for photo in read_photo_list(options.photos):
        counts[photo.subject] += 1
        if counts[photo.subject] <= _PHOTOS_PER_SUBJECT:
            # Another file may have a subject of the same name.
            path, subject = locate(photo.image, options.photos.parent), f"photos/{photo.subject}"
            photos.append(replace(photo, image=path, subject=subject))
    # The photos of a subject take turns: one is paired with its subject, the next with another.
    kinds = {photo.image: index % 2 == 0 for index, photo in enumerate(photos)}
    chosen = {
        pair.reference[0]: pair
        for pair in pair_photos(photos, 0)
        if kinds[pair.reference[0]] == (pair.others["kind"] == "photo")
    }
    same = {pair.subject: pair for pair in chosen.values() if pair.others["kind"] == "photo"}
    (folder := options.out.parent.resolve() / "recoloured").mkdir(parents=True, exist_ok=True)
    edited = filter(None, (recoloured(pair, folder, random) for pair in same.values()))
    write_pairs(options.out, [*chosen.values(), *edited])


if __name__ == "__main__":
    main()
