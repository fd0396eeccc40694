"""Chooses and crops a photo for each subject, and writes its cases."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import ImageOps

from sics.errors import ImageError, InputError
from sics.images.duplicates import group_copies, thumbnail
from sics.images.folders import photos_by_subject
from sics.images.loading import load_image
from sics.io.files import check_outputs, staged, write_text
from sics.io.outputs import Claim, claim, protect_results
from sics.reports.tables import Table
from sics.runtime.logs import counted, log
from sics.scoring.run import ScoringRun
from sics.scoring.runner import ScoringRequest, Task

from .annotate import PhotoAnnotation
from .review import REVIEW_FILE, REVIEW_SIGNATURE

LEFT_OUT_FILE = "left-out.csv"
_IMAGES = "images"
_OTHER_CASES = "already has a suite with cases that would be lost"
_MAX_SIDE = 1024
_MAX_ASPECT_RATIO = 2
_LeftOut = list[tuple[str, str, str]]
"""The subject, the photo and the cause."""
_COLUMNS = ("id", "subject", "reference", "difficulty", "realism", "kind", "category", "scenario")


@dataclass(frozen=True)
class Filters:
    min_side: int
    min_quality: int
    min_share: float


@contextmanager
def claim_built_suite(cases: Path, overwrite: bool) -> Iterator[Claim]:
    out = cases.parent
    signature = Table(_COLUMNS, []).csv().strip()
    check_outputs([out / REVIEW_FILE, out / _IMAGES / "image.jpg"])
    with claim(cases, out / LEFT_OUT_FILE, overwrite=overwrite, signature=signature) as output:
        protect_results([cases, out / _IMAGES], signature, overwrite)
        protect_results([out / REVIEW_FILE], REVIEW_SIGNATURE, overwrite)
        yield output


def build_suite(
    photos: Path, annotator: Task, filters: Filters, output: Claim, cache: bool = True
) -> int:
    """Write the suite. Returns how many subjects were dropped for lack of a usable reply."""
    cases, out = output.path, output.path.parent
    source, target = photos.resolve(), out.resolve()
    if target.is_relative_to(source) or source.is_relative_to(target / _IMAGES):
        raise InputError("the suite's images would be among the photos. Choose another --out.")
    subjects = photos_by_subject(photos)
    # People correct the cases, and generate images for them. So a suite may only gain rows.
    earlier = set(cases.read_text("utf-8", "replace").splitlines() if cases.exists() else ())
    if earlier and not (cache and all(p.stem in subjects for p in (out / _IMAGES).glob("*.jpg"))):
        output.protect(_OTHER_CASES, out)
    waiting = {subject: iter(paths) for subject, paths in subjects.items()}
    accepted: dict[str, PhotoAnnotation] = {}
    left_out: _LeftOut = []
    unanswered = set()
    with TemporaryDirectory() as folder:
        crops = {subject: Path(folder, f"{subject}.jpg") for subject in subjects}
        # Each round sends the model the next photo of each subject that has no accepted photo.
        while tried := {
            subject: photo
            for subject, paths in waiting.items()
            if subject not in accepted
            and (photo := _crop_next(subject, paths, crops[subject], filters, left_out))
        }:
            jobs = [ScoringRequest((), crops[s], None, s, str(photo)) for s, photo in tried.items()]
            for subject, row in zip(tried, ScoringRun(annotator, jobs, cache), strict=True):
                if row.explanation is None:
                    unanswered.add(subject)
                    left_out.append((subject, str(tried[subject]), str(row.error)))
                    continue
                annotation = PhotoAnnotation.model_validate_json(row.explanation)
                if cause := _rejection_reason(annotation, filters):
                    left_out.append((subject, str(tried[subject]), cause))
                else:
                    accepted[subject] = annotation
        if not accepted:
            raise InputError(f"no photo is usable. The first is {left_out[0][1]}: {left_out[0][2]}")
        for subject, original in list(_copies({s: crops[s] for s in subjects if s in accepted})):
            left_out.append((subject, "", f"a copy of {original}"))
            del accepted[subject]
        kept = {subject: accepted[subject] for subject in subjects if subject in accepted}
        table = _cases_table(kept).csv()
        if not earlier <= set(table.splitlines()):
            output.protect(_OTHER_CASES, out)
        with staged(out, last=cases.name) as scratch:
            (scratch / _IMAGES).mkdir()
            for subject in kept:
                shutil.copy(crops[subject], scratch / _IMAGES)
            causes = Table(["subject", "photo", "cause"], left_out)
            write_text(scratch / LEFT_OUT_FILE, causes.csv())
            write_text(scratch / cases.name, table)
    log.info(
        f"Kept {len(accepted)} of {counted(len(subjects), 'subject')}: {cases}. "
        f"{counted(len(left_out), 'photo')} left out: {out / LEFT_OUT_FILE}"
    )
    return len(unanswered - accepted.keys())


def _crop_next(
    subject: str, photos: Iterator[Path], crop: Path, filters: Filters, left_out: _LeftOut
) -> Path | None:
    for photo in photos:
        try:
            image = load_image(photo, max(_MAX_SIDE, filters.min_side) ** 2 * _MAX_ASPECT_RATIO)
            if max(image.size) > _MAX_ASPECT_RATIO * (side := min(image.size)):
                raise ImageError("a centre crop would lose over half of it")
            if side < filters.min_side:
                raise ImageError(f"its short side is {side} pixels, under --min-side")
        except ImageError as error:
            left_out.append((subject, str(photo), str(error)))
        else:
            ImageOps.fit(image, (min(side, _MAX_SIDE),) * 2).save(crop, quality=95)
            return photo
    return None


def _rejection_reason(annotation: PhotoAnnotation, filters: Filters) -> str | None:
    if annotation.quality < filters.min_quality:
        return f"its quality is {annotation.quality:g}, under --min-quality"
    if annotation.share < filters.min_share:
        return f"the subject fills {annotation.share:.0%} of it, under --min-share"
    return None


def _copies(crops: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    thumbnails = np.array([thumbnail(load_image(crop, 128 * 128)) for crop in crops.values()])
    first: dict[int, str] = {}
    for subject, group in zip(crops, group_copies(thumbnails), strict=True):
        if first.setdefault(group, subject) != subject:
            yield subject, first[group]


def _cases_table(accepted: Mapping[str, PhotoAnnotation]) -> Table:
    rows = []
    for subject, photo in accepted.items():
        about = [photo.difficulty, *map(str.lower, (photo.realism, photo.kind, photo.category))]
        prompts = [(name, text) for name, texts in photo.prompts.items() for text in texts]
        shared = [subject, f"{_IMAGES}/{subject}.jpg", *about]
        rows += [[f"{subject}/{index}", *shared, *prompt] for index, prompt in enumerate(prompts)]
    return Table([*_COLUMNS, "prompt"], rows)
