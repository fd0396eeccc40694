"""Writes `judge.json` and the model card, which turn a folder of weights into a judge."""

import shutil
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sics.io.files import file_digest
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, JudgeInfo, SeenData, TrainedOn, Training
from sics.rubric import Prompting

from .checkpoint import ADAPTER_DIGEST
from .data.dataset import has_arbitrary_scale
from .job import TrainingJob

_LIBRARIES = ("sics-judge", "torch", "transformers", "trl", "peft")
_SMALL_MODEL_PARAMETERS = 2_000_000_000


def describe_judge(job: TrainingJob, training: Training, folder: Path) -> JudgeInfo:
    """The contents of `judge.json` for the adapter in `folder`."""
    earlier = job.start.info if job.start else None
    sources = {*job.data.info.label_sources, *(earlier.label_sources if earlier else ())}
    validation = SeenData().joined(job.data.trained_on(job.data.validation))
    references = [len(side.images) - 1 for item in job.data.train for side in item.sides]
    return JudgeInfo(
        **job.source.prompting.model_dump(),
        base_model=job.source.base.name,
        base_revision=job.source.base.revision,
        max_length=job.recipe.max_length,
        label_sources=sorted(sources),
        fingerprints=job.trained_on | TrainedOn(subjects=[], images=[], validation=validation),
        digests=job.digests | {ADAPTER_DIGEST: file_digest(folder / ADAPTER_FILE)},
        settings=job.recipe.settings(),
        training=training,
        versions={name: version(name) for name in _LIBRARIES},
        arbitrary_scale=has_arbitrary_scale(job.data.train)
        and (not earlier or earlier.arbitrary_scale),
        max_references=max(*references, (earlier and earlier.max_references) or 0),
        rotated_int8=job.source.rotated_int8,
    )


def write_vlm_card(info: JudgeInfo, folder: Path) -> None:
    merged = not (folder / ADAPTER_FILE).exists()
    small = info.training.base_parameters < _SMALL_MODEL_PARAMETERS
    write_card(info, folder, "card.md", merged=merged, small=small)


def write_card(info: Prompting, folder: Path, template: str, **values: object) -> None:
    templates = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, keep_trailing_newline=True
    )
    card = templates.get_template(template).render(info=info, **values)
    for name, text in {"README.md": card, JUDGE_FILE: info.model_dump_json(indent=2)}.items():
        (folder / name).write_text(text, encoding="utf-8")
    # safetensors writes private files, which a server under another account could not read.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / JUDGE_FILE, weights)
