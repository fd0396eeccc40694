"""Builds a suite: a strong model rates and describes each subject's photo, and writes prompts."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from PIL import ImageOps
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator

from sics.chat.endpoint import Endpoint
from sics.chat.prompts import json_objects
from sics.chat.protocol import ChatRequest
from sics.errors import ImageError, InputError, NoScoreError, describe
from sics.images.duplicates import Sketch, group_copies
from sics.images.folders import photos_by_subject
from sics.images.loading import load_image
from sics.io.files import check_outputs, staged, write_text
from sics.io.outputs import Claim, claim, protect_results
from sics.records import Name, Number, Verdict
from sics.reports.tables import Table
from sics.runtime.logs import counted, log
from sics.scoring.run import ScoringRun
from sics.scoring.runner import JudgeInput, ScoringRequest, Task

from .review import REVIEW_FILE, REVIEW_SIGNATURE

SCENARIOS = {
    "background_changes": "the subject in another place",
    "viewing_angle_changes": "from another angle or distance",
    "interacts/occludes/moves": "in action, partly hidden, or with something else",
    "attribute_changes": "with another colour, shape or material",
    "style_changes": "in an artistic style",
    "imagination": "in a scene that could not be real",
}
_PROMPTS_EACH = 2
_MAX_TOKENS = 2048
_FORM = {
    "name": "what the main subject is, in a word or two",
    "quality": "an integer from 1 to 10, for how clear and well made the photo is",
    "share": "the part of the frame that the subject fills, from 0 to 1",
    "realism": "photorealistic or non-photorealistic",
    "kind": "animal, person or object",
    "category": "a broad class, such as mammal, toy, furniture, vehicle, clothing or food",
    "difficulty": "easy for a plain and even surface; mid for fine features on a coherent whole, "
    "such as legible type; hard for uneven texture and detail at several scales",
    "prompts": {name: [about] * _PROMPTS_EACH for name, about in SCENARIOS.items()},
}
_REQUEST = (
    "This photo is for a benchmark of image generators that must keep its main subject. "
    f"Describe it, and write {_PROMPTS_EACH} different image prompts for each scenario. A prompt "
    "calls the subject by its name alone, and does not say what it looks like in the photo. "
    f"Reply in JSON, with these keys:\n{json.dumps(_FORM, indent=1)}"
)
LEFT_OUT_FILE = "left-out.csv"
_IMAGES = "images"
_OTHER_CASES = "already has a suite with cases that would be lost"
_MAX_SIDE = 1024
_MAX_ASPECT_RATIO = 2
_LeftOut = list[tuple[str, str, str]]
"""The subject, the photo and the cause."""
_COLUMNS = ("id", "subject", "reference", "difficulty", "realism", "kind", "category", "scenario")


def _normalise_tier(value: object) -> object:
    return value.strip().lower().replace("medium", "mid") if isinstance(value, str) else value


class PhotoAnnotation(BaseModel):
    name: Name
    quality: Number = Field(ge=1, le=10)
    share: Number = Field(ge=0, le=1)
    realism: Name
    kind: Name
    category: Name
    difficulty: Annotated[Literal["easy", "mid", "hard"], BeforeValidator(_normalise_tier)]
    prompts: dict[str, list[Name]]

    @field_validator("prompts")
    @classmethod
    def _check_prompt_count(cls, prompts: dict[str, list[str]]) -> dict[str, list[str]]:
        if incomplete := [name for name in SCENARIOS if len(prompts.get(name, ())) < _PROMPTS_EACH]:
            raise ValueError(f"too few for {', '.join(incomplete)}")
        return {name: prompts[name][:_PROMPTS_EACH] for name in SCENARIOS}


def annotation_task(endpoint: Endpoint) -> Task:
    """A verdict's explanation is the photo's `PhotoAnnotation`, as JSON."""
    return endpoint.as_task(partial(_annotate, endpoint), _REQUEST)


def _annotate(endpoint: Endpoint, photo: JudgeInput) -> Verdict:
    content = [{"type": "text", "text": _REQUEST}, {"type": "image"}]
    messages = [{"role": "user", "content": content}]
    text = endpoint.reply(ChatRequest(messages, photo.images, _MAX_TOKENS))
    if not (fields := next(json_objects(text), None)):
        raise NoScoreError(f"the reply contains no JSON object: {text[:200]!r}")
    try:
        annotation = PhotoAnnotation.model_validate(fields)
    except ValidationError as error:
        raise NoScoreError(f"the reply is not as asked ({describe(error):.300})") from error
    return Verdict(score=annotation.quality, explanation=annotation.model_dump_json())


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
    sketches = [Sketch.of(load_image(crop, 128 * 128)) for crop in crops.values()]
    first: dict[int, str] = {}
    for subject, group in zip(crops, group_copies(sketches), strict=True):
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
