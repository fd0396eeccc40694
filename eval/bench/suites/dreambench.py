"""DreamBench: DreamBooth's subjects, with one list of prompts for objects and one for animals."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel, Field

from sics.errors import InputError
from sics.images.folders import images_in
from sics.io.jsonl import read_json, read_text
from sics.rubric import load_rubric
from sics.runtime.logs import warn_once

from .base import (
    Case,
    Encoder,
    NameReader,
    OutputName,
    ScoringTask,
    Suite,
    SuiteFiles,
    VerdictMetric,
    find_file,
    scaled,
)

_LISTS = "prompts_and_classes.txt"
_LIVE = ("cat", "dog")
_MEAN_COSINE = "Mean cosine with the subject's photos"
_CLASS = re.compile(r"^\s*([\w-]+)\s*,\s*(\w[\w -]*?)\s*$", re.MULTILINE)
_PROMPT = re.compile(r"""^\s*['"](.*\{1\}.*)['"]\.format""", re.MULTILINE)


def _read(source: SuiteFiles) -> list[Case]:
    file = find_file(source.path, _LISTS, f"dataset/{_LISTS}")
    head, *lists = read_text(file).split("prompt_list")
    classes = {name: kind for name, kind in _CLASS.findall(head) if name != "subject_name"}
    prompts = dict(zip(("object", "live"), map(_PROMPT.findall, lists), strict=False))
    if not (classes and len(lists) == 2 and all(prompts.values())):
        raise InputError(f"{file} lacks DreamBooth's lines of `subject,class` or its two lists.")
    rubric, cases = load_rubric(), []
    for subject, name in classes.items():
        photos = tuple(images_in(file.parent / subject))
        kind = "live" if name in _LIVE else "object"
        tasks = {
            "sics": ScoringTask(rubric, photos[:1]),
            "dino": ScoringTask(Encoder.DINO, photos),
            "clip_i": ScoringTask(Encoder.CLIP_I, photos),
            "clip_t": ScoringTask(Encoder.CLIP_T),
        }
        for index, template in enumerate(prompts[kind]):
            text = template.replace("{1}", name)
            groups = {"kind": kind, "class": name, "template": text.replace("{0}", "[V]")}
            prompt = re.sub(r"\{0\} ?", "", text)
            cases.append(Case(f"{subject}/{index}", subject, photos, prompt, tasks, groups))
    return cases


class _UnoSettings(BaseModel):
    prompt: str
    image_paths: list[str] = Field(min_length=1)
    concat_refs: bool = False


def _uno_names(source: SuiteFiles, _: Sequence[Case]) -> NameReader:
    """UNO writes `<case>_<sample>.png`, and its settings in `<case>_<sample>.json`."""
    cases = _read(source)
    by_prompt = {(case.subject, case.prompt): case.id for case in cases}
    subjects = {case.subject for case in cases}

    def read_name(folder: Path, image: Path) -> OutputName | None:
        if not (match := re.fullmatch(r"(\d+)_(\d+)", image.with_suffix("").as_posix())):
            return None
        number, sample = int(match[1]), str(int(match[2]))
        if (file := folder / image.with_suffix(".json")).is_file():
            case = by_prompt.get(_subject_and_prompt(file))
            return OutputName(case, sample) if case else None
        # One subject's folder in our own layout has the same names.
        if number >= len(cases) or folder.resolve().name in subjects:
            return None
        warn_once(
            f"{folder} has no settings beside its images. They are taken for UNO's single-subject "
            "outputs, numbered by subject and then by prompt."
        )
        return OutputName(cases[number].id, sample)

    return read_name


def _subject_and_prompt(file: Path) -> tuple[str, str]:
    settings = read_json(file, _UnoSettings)
    if len(settings.image_paths) > 1:
        raise InputError(
            f"{file}: this image has several subjects, and DreamBench's have one. "
            "Score them with `sics bench custom`."
        )
    if settings.concat_refs:
        raise InputError(f"{file}: the reference is pasted into the image. Turn off concat_refs.")
    return PureWindowsPath(settings.image_paths[0]).parent.name, settings.prompt


SUITE = Suite(
    "dreambench",
    "DreamBench",
    "DINO, CLIP-I, CLIP-T and the SICS score",
    _read,
    {
        "sics": VerdictMetric(
            "SICS", "Judge's score for the first photo / 5", "sics", scaled(0.2), lowest=0
        ),
        "dino": VerdictMetric("DINO", _MEAN_COSINE, "dino", scaled(), lowest=0),
        "clip_i": VerdictMetric("CLIP-I", _MEAN_COSINE, "clip_i", scaled(), lowest=0),
        "clip_t": VerdictMetric("CLIP-T", "Cosine with the prompt", "clip_t", scaled()),
    },
    ranked_by=("sics", "dino", "clip_i", "clip_t"),
    breakdowns=("kind", "class", "subject"),
    upstream_names=_uno_names,
)
