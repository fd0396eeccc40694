"""DSH-Bench: subjects by difficulty and category, each in six scenarios."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel, Field, RootModel

from sics.io.jsonl import read_json
from sics.records import Name
from sics.references import Reference
from sics.rubric import Rubric, load_rubric
from sics.statistics import Values, rescale

from .base import (
    Case,
    DerivedMetric,
    Encoder,
    ScoringTask,
    Suite,
    SuiteFiles,
    VerdictMetric,
    find_file,
    inside,
    scaled,
)

MANIFEST = "DSH-Bench_image_info.json"
WEIGHTS = (1.5, 1.5, 1.0)
_CATEGORIES = ("cate1", "cate2", "cate3")
_UPSTREAM_IMAGES = "DSH-bench_data"


class _Image(BaseModel):
    image_path: Name


class _Prompt(BaseModel):
    prompt: Name
    prompt_scenario: Name


class _Metadata(BaseModel):
    difficulty: Name = Field(alias="subject_difficulty_level")
    cate1: Name
    cate2: Name
    cate3: Name


class _Subject(BaseModel):
    ref_image: _Image
    prompt: list[_Prompt]
    metadata: _Metadata


_Manifest = RootModel[dict[str, _Subject]]


def s_h(sp: Values, pf: Values, iq: Values, weights: Sequence[float] = WEIGHTS) -> Values:
    """The paper's numerator is 3, not the sum of the weights. A part of 0 or less gives 0."""
    with np.errstate(divide="ignore"):
        return np.asarray(3 / np.dot(weights, 1 / np.maximum([sp, pf, iq], 0.0)))


def asks(rubric: Rubric, references: tuple[Path | Reference, ...]) -> dict[str, ScoringTask]:
    return {
        "sp": ScoringTask(rubric, references),
        "pf": ScoringTask(Encoder.CLIP_T),
        "iq": ScoringTask(Encoder.HPS),
    }


def share_of(scale: tuple[int, int]) -> Callable[[float | None], float | None]:
    return lambda score: None if score is None else rescale(score, scale, (0, 1))


def metrics(scale: tuple[int, int]) -> dict[str, VerdictMetric | DerivedMetric]:
    share = share_of(scale)
    about = "Subject preservation: the judge's {} score, as a fraction of its scale"
    return {
        "sp": VerdictMetric(
            "SP", about.format("expected"), "sp", lambda v: share(v.score), lowest=0
        ),
        "sp_level": VerdictMetric(
            "SP, integer", about.format("integer"), "sp", lambda v: share(v.level)
        ),
        "pf": VerdictMetric("PF", "Prompt following: CLIP-T", "pf", scaled()),
        "iq": VerdictMetric("IQ", "Image quality: HPS", "iq", scaled()),
        "s_h": DerivedMetric("S_h", "3 / (1.5/SP + 1.5/PF + 1/IQ)", ("sp", "pf", "iq"), s_h),
    }


def _read(source: SuiteFiles) -> list[Case]:
    manifest = find_file(
        source.path, MANIFEST, f"data/{MANIFEST}", f"{_UPSTREAM_IMAGES}/{MANIFEST}"
    )
    folder, rubric, cases = manifest.parent, load_rubric(), []
    if (folder.resolve().parent / _UPSTREAM_IMAGES).is_dir() and not (folder / "images").exists():
        folder = folder.resolve().parent / _UPSTREAM_IMAGES
    for key, subject in read_json(manifest, _Manifest).root.items():
        name = subject.ref_image.image_path.replace("\\", "/")
        references = (inside(folder, name, f"{manifest}, {key!r:.100}"),)
        stem, tasks = PurePosixPath(name).stem, asks(rubric, references)
        for index, prompt in enumerate(subject.prompt):
            groups = {"scenario": prompt.prompt_scenario, **subject.metadata.model_dump()}
            cases.append(Case(f"{stem}/{index}", stem, references, prompt.prompt, tasks, groups))
    return cases


SUITE = Suite(
    "dsh",
    "DSH-Bench",
    "subject, prompt and quality, by difficulty, scenario and category",
    _read,
    metrics((0, 5)),
    ranked_by=("s_h", "sp", "pf", "iq"),
    breakdowns=("difficulty", "scenario", "difficulty+scenario", *_CATEGORIES, "cate1+cate3"),
)
