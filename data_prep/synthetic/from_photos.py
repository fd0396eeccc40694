"""Rated pairs from photos of subjects, for a judge that looks at the subject and not the scene."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from random import Random

from PIL import Image

from sics import photo_lists
from sics.errors import InputError, PairError, attempt, refuse
from sics.images import augmentations
from sics.images.folders import photos_by_subject
from sics.images.loading import load_image
from sics.io.files import staged, write_lines
from sics.io.jsonl import read_lines, to_lines
from sics.io.outputs import claim
from sics.io.spreadsheets import plain_name
from sics.pairs import locate, pair_row
from sics.photo_lists import Photo
from sics.records import Pair, Rating
from sics.runtime.extras import require
from sics.runtime.logs import log, tracked

PAIRS_FILE = "pairs.jsonl"
GENERATOR = "sics-synth"
SCORES = {
    "photo": 5,
    "background": 5,
    "detail": 3,
    "shape": 3,
    "colour": 2,
    "same class": 1,
    "other class": 0,
}
# `sics data build` may get both these pairs and the list, so they must agree on a look-alike.
_LIST_SCORES = SCORES | {"same class": photo_lists.SCORES["look-alike"]}
_EDITS = {
    "colour": augmentations.recolour,
    "detail": augmentations.change_detail,
    "shape": augmentations.reshape,
}
_DREAMBOOTH_CLASSES = "prompts_and_classes.txt"
_MAX_PIXELS = 640 * 640
_CUTOUT_CACHE_SIZE = 256


@dataclass(frozen=True)
class _Variant:
    kind: str
    image: Image.Image
    explanation: str
    other_subject: str | None = None


def synthesise(
    photos: Path,
    out: Path,
    *,
    subjects: Sequence[str] = (),
    classes: Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> list[Pair]:
    """Write `pairs.jsonl` and its generated images. Each photo is the reference of a few pairs."""
    if out.resolve().is_relative_to(photos.resolve()):
        raise InputError(f"{out} is inside {photos}, so it would be read as a subject. Move it.")
    with claim(out / PAIRS_FILE, overwrite=overwrite) as output:
        output.check_constructed(GENERATOR)
        return _make_pairs(photos, out, subjects, classes, seed)


def _make_pairs(
    photos: Path, out: Path, subjects: Sequence[str], classes: Path | None, seed: int
) -> list[Pair]:
    references = _select_subjects(photos, subjects)
    by_subject: dict[str, list[Path]] = {}
    for photo in references.values():
        by_subject.setdefault(photo.subject, []).append(photo.image)
    maker = _VariantMaker(by_subject, _classes(references.values(), photos, classes), Random(seed))
    pairs, scores = [], _LIST_SCORES if _is_list(photos) else SCORES
    with staged(out, last=PAIRS_FILE) as scratch:
        for stem, photo in tracked(references.items(), "Making pairs", "photo"):
            for number, variant in enumerate(maker.changes(photo.subject, photo.image)):
                name = f"{stem}-{number}"
                variant.image.save(scratch / f"{name}.jpg", quality=92)
                generated = out.resolve() / f"{name}.jpg"
                pairs.append(_pair(name, photo, generated, variant, scores[variant.kind]))
        write_lines(scratch / PAIRS_FILE, (to_lines([pair_row(pair, out)]) for pair in pairs))
    return pairs


def _pair(name: str, photo: Photo, generated: Path, variant: _Variant, score: int) -> Pair:
    rating = Rating(
        rater="rule", score=score, explanation=variant.explanation, source="constructed"
    )
    fields = {**photo.others, "id": name, "subject": photo.subject, "reference": photo.image}
    fields |= {"generated": generated, "generator": GENERATOR, "kind": variant.kind}
    others = [variant.other_subject] if variant.other_subject else []
    return Pair.model_validate({**fields, "other_subjects": others, "ratings": [rating]})


def _is_list(source: Path) -> bool:
    return photo_lists.is_photo_list(source) and not source.is_dir()


def _read_photos(source: Path) -> dict[str, Photo]:
    """The photos of a folder or a photo list, by the name that their changed copies start with."""
    if _is_list(source):
        # A list's subjects need not be valid file names, and its files may have equal names.
        return {
            f"{plain_name(photo.subject):.50}-{number}": replace(
                photo, image=locate(photo.image, source.parent)
            )
            for number, photo in enumerate(photo_lists.read_photo_list(source), start=1)
        }
    return {
        f"{subject}-{path.name}": Photo(str(source), path, subject, {})
        for subject, paths in photos_by_subject(source).items()
        for path in paths
    }


def _select_subjects(source: Path, subjects: Sequence[str]) -> dict[str, Photo]:
    photos = _read_photos(source)
    names = {plain_name(photo.subject): photo.subject for photo in photos.values()}
    refuse([f"{source} has no subject {s!r}." for s in subjects if plain_name(s) not in names])
    if selected := sorted({names[plain_name(subject)] for subject in subjects}):
        photos = {key: p for name in selected for key, p in photos.items() if p.subject == name}
    if len({photo.subject for photo in photos.values()}) < 2:
        layout = "" if _is_list(source) else ", each as a folder of its photos"
        raise InputError(f"{source}: give two subjects or more{layout}.")
    images = (attempt(load_image, photo.image, _MAX_PIXELS) for photo in photos.values())
    refuse([f"{error}. Replace or remove it." for error in images if isinstance(error, PairError)])
    return photos


def _classes(photos: Iterable[Photo], folder: Path, file: Path | None) -> dict[str, str]:
    """Each subject's class: from the file, the photo list, its parent folder or its name."""
    if not file and (folder / _DREAMBOOTH_CLASSES).is_file():
        file = folder / _DREAMBOOTH_CLASSES
    lines = (re.sub("[;\t]", ",", line) for line in (read_lines(file) if file else ()))
    try:
        rows = [list(map(plain_name, row)) for row in csv.reader(lines, skipinitialspace=True)]
    except csv.Error as error:
        raise InputError(f"{file} is not lines of `subject,class`: {error}") from error
    listed = {row[0]: row[1] for row in rows if len(row) > 1}
    classes, guessed = {}, []
    for subject, photo in {photo.subject: photo for photo in photos}.items():
        parents = photo.image.relative_to(folder.resolve()).parts[:-2] if folder.is_dir() else ()
        found = plain_name(parents[-1]) if parents else photo.class_key
        if not (name := listed.get(plain_name(subject)) or found):
            guessed.append(subject)
        classes[subject] = name or plain_name(subject).rstrip("0123456789_") or subject
    if guessed and file:
        raise InputError(f"{file} lacks {', '.join(guessed):.300}. Add lines of `subject,class`.")
    if guessed:
        log.warning("using each subject's name, without its number, as its class. See --classes.")
    return classes


class _VariantMaker:
    def __init__(
        self, photos: Mapping[str, list[Path]], classes: Mapping[str, str], random: Random
    ) -> None:
        require("local")
        from sics.images.segmentation import SubjectSegmenter

        self._photos, self._classes, self._random = photos, classes, random
        self._segmenter = SubjectSegmenter()
        self._cutout = lru_cache(_CUTOUT_CACHE_SIZE)(self._cut_out)

    def _cut_out(self, photo: Path) -> augmentations.Cutout:
        image = load_image(photo, _MAX_PIXELS)
        return augmentations.Cutout.of(image, self._segmenter(image))

    def changes(self, subject: str, photo: Path) -> Iterator[_Variant]:
        """Pasting and shared scenes occur with both high and low scores, so neither is a clue."""
        random, reference = self._random, self._cutout(photo)
        others = [other for other in self._photos[subject] if other != photo]

        def another() -> augmentations.Cutout:
            return self._cutout(random.choice(others or [photo]))

        same = "It is the same subject, "
        if others:
            yield _Variant("photo", another().image, f"{same}in another photo.")
            pasted = augmentations.in_scene_of(another(), reference)
            yield _Variant("background", pasted, f"{same}placed in the reference's scene.")
        plain = augmentations.on_plain_ground(another(), random)
        yield _Variant("background", plain, f"{same}and only the background differs.")
        for kind, edit in _EDITS.items():
            image, change = edit(random.choice([reference, another()]), random)
            yield _Variant(kind, image, f"It is like the subject, but {change}.")
        classmates = {s for s, name in self._classes.items() if name == self._classes[subject]}
        for same_class in (True, False):
            names = [s for s in self._classes if s != subject and (s in classmates) == same_class]
            if names:
                yield self._negative(random.choice(names), same_class, None)
                yield self._negative(random.choice(names), same_class, reference)

    def _negative(self, name: str, similar: bool, scene: augmentations.Cutout | None) -> _Variant:
        photo = self._cutout(self._random.choice(self._photos[name]))
        if scene:
            image = augmentations.in_scene_of(photo, scene)
            where = "placed in the reference's scene"
        elif self._random.random() < 0.5:
            image = augmentations.on_plain_ground(photo, self._random)
            where = "on a plain background"
        else:
            image, where = photo.image, "in another photo"
        if similar:
            return _Variant("same class", image, f"It is another of the same kind, {where}.", name)
        return _Variant("other class", image, f"It is a subject of another kind, {where}.", name)
