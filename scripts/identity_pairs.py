"""Makes a few constructed pairs from a photo list, for a VLM that must train in an hour.

Each image costs a pass of the vision encoder, and each pair a pass of the language model. So this
keeps few photos per subject and few pairs per photo. Pseudo-labelled pairs add the others.
Most subjects also get copies that differ in one respect, with an explanation that names it.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from random import Random

from sics.images.augmentations import ONE_CHANGE, Cutout
from sics.images.loading import load_image
from sics.images.segmentation import SubjectSegmenter
from sics.pairs import locate, write_pairs
from sics.photo_lists import pair_photos, read_photo_list
from sics.records import Pair
from sics.rubric import DEFAULT_MAX_PIXELS

_PHOTOS_PER_SUBJECT = 3
_CHANGED_SUBJECTS, _CHANGES_PER_SUBJECT = 50, 2
_SCORES = {"colour": 2, "text": 3, "logo": 3, "part": 3}


def changed(pairs: Sequence[Pair], folder: Path, random: Random) -> Iterator[Pair]:
    """Edits the second photo of each true pair, and pairs the copy with both photos."""
    segmenter, kinds = SubjectSegmenter(), cycle(ONE_CHANGE)
    for number, pair in enumerate(pairs):
        assert pair.generated
        image = load_image(pair.generated, DEFAULT_MAX_PIXELS)
        photo = Cutout.of(image, segmenter(image))
        for _, kind in zip(range(_CHANGES_PER_SUBJECT), kinds, strict=False):
            copy, change = ONE_CHANGE[kind](photo, random)
            copy.save(path := folder / f"{number}-{kind}.jpg", quality=92)
            label = {
                "score": _SCORES[kind],
                "explanation": f"It is like the subject, but {change}.",
            }
            fields = {"generated": path, "kind": kind}
            fields |= {"ratings": [rating.model_copy(update=label) for rating in pair.ratings]}
            for index, reference in enumerate(pair.images):
                own = {"id": f"{path.stem}-{index}", "reference": [reference]}
                yield pair.model_copy(update=fields | own)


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
    (folder := options.out.parent.resolve() / "changed").mkdir(parents=True, exist_ok=True)
    sources = random.sample([*same.values()], min(len(same), _CHANGED_SUBJECTS))
    edited = changed(sources, folder, random)
    write_pairs(options.out, [*chosen.values(), *edited])


if __name__ == "__main__":
    main()
