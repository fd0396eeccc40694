"""Describes a trained adapter, which makes its folder a judge."""

from importlib.metadata import version
from pathlib import Path

from sics.files import file_digest
from sics.folder import ADAPTER_FILE, JudgeInfo, Training

from .cards import write_card
from .job import Job
from .resuming import ADAPTER_DIGEST

_LIBRARIES = ("sics-judge", "torch", "transformers", "trl", "peft")
_SMALL_MODEL_PARAMETERS = 2_000_000_000


def describe_judge(job: Job, training: Training, folder: Path) -> JudgeInfo:
    """`folder` holds the adapter."""
    return JudgeInfo(
        **job.source.prompting.model_dump(),
        base_model=job.source.base.name,
        base_revision=job.source.base.revision,
        max_length=job.recipe.max_length,
        label_sources=job.data.info.label_sources,
        fingerprints=job.trained_on,
        digests=job.digests | {ADAPTER_DIGEST: file_digest(folder / ADAPTER_FILE)},
        settings=job.recipe.settings(),
        training=training,
        versions={name: version(name) for name in _LIBRARIES},
    )


def write_description(info: JudgeInfo, folder: Path) -> None:
    merged = not (folder / ADAPTER_FILE).exists()
    small = info.training.base_parameters < _SMALL_MODEL_PARAMETERS
    write_card(info, folder, "card.md", merged=merged, small=small)
