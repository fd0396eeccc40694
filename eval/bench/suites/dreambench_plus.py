"""DreamBench++: concept preservation and prompt following, each from 0 to 4."""

from pathlib import Path

import numpy as np

from sics.errors import refuse
from sics.images.folders import walk_images
from sics.io.jsonl import read_lines
from sics.rubric import load_rubric
from sics.runtime.logs import counted

from .base import (
    Case,
    DerivedMetric,
    ScoringTask,
    Suite,
    SuiteFiles,
    VerdictMetric,
    scaled,
    wrong_layout,
)

_PROMPT_KINDS = ("photorealistic",) * 4 + ("style",) * 3 + ("imaginative",) * 2
_MAX_SUBJECT_WORDS = 4


def _read(source: SuiteFiles) -> list[Case]:
    folder = source.path / "data" if (source.path / "data/captions").is_dir() else source.path
    captions, images = folder / "captions", folder / "images"
    if not (files := sorted(captions.rglob("[!.]*.txt"))):
        raise wrong_layout(source.path, "captions/object/00.txt")
    photos = {path.relative_to(images).with_suffix(""): path for path in walk_images(images)}
    subject, style, following = (
        load_rubric(f"dreambench-plus-{name}") for name in ("subject", "style", "prompt")
    )
    texts = {file: [line.strip() for line in read_lines(file) if line.strip()] for file in files}
    refuse([problem for file, lines in texts.items() if (problem := _problem(file, lines))])
    cases = []
    for file, lines in texts.items():
        stem, category = file.relative_to(captions).with_suffix(""), file.parent.name
        references = (photos.get(stem, images / f"{stem}.jpg"),)
        live = "live_subject_" if category in ("animal", "human") else ""
        name = f"{live}{category}_{file.stem}_{lines[0].lower().replace(' ', '_')}"
        concept = style if category == "style" else subject
        tasks = {"cp": ScoringTask(concept, references), "pf": ScoringTask(following)}
        for index, prompt in enumerate(lines[1:]):
            groups = {"category": category, "prompt_kind": _PROMPT_KINDS[index]}
            cases.append(Case(f"{name}/{index}", name, references, prompt, tasks, groups))
    return cases


def _problem(file: Path, lines: list[str]) -> str | None:
    rule = "Write the subject, such as `kitten`, then up to 9 prompts, one per line."
    if not 2 <= len(lines) <= 1 + len(_PROMPT_KINDS):
        return f"{file} has {counted(len(lines), 'line')}. {rule}"
    # The published subjects have up to three words, and no article.
    first, words = lines[0].casefold(), lines[0].casefold().split()
    is_sentence = len(words) > _MAX_SUBJECT_WORDS or {"a", "an", "the"}.intersection(words)
    is_in_prompts = all(first in prompt.casefold() for prompt in lines[1:])
    if len(lines) <= len(_PROMPT_KINDS) and is_sentence and not is_in_prompts:
        return f"{file} starts with a prompt, {lines[0]!r:.80}, and has no subject. {rule}"
    return None


SUITE = Suite(
    "dreambench-plus",
    "DreamBench++",
    "concept preservation and prompt following, by category",
    _read,
    {
        "cp": VerdictMetric(
            "CP", "Concept preservation: judge's score / 4", "cp", scaled(0.25), lowest=0
        ),
        "pf": VerdictMetric("PF", "Prompt following: judge's score / 4", "pf", scaled(0.25)),
        "cp_pf": DerivedMetric("CP·PF", "The product of the two means", ("cp", "pf"), np.multiply),
    },
    ranked_by=("cp_pf", "cp", "pf"),
    breakdowns=("category", "prompt_kind"),
    folder="tgt_image",
    output_name="{case}_{sample}.jpg",
)
