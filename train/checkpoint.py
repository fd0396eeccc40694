"""Saves checkpoints and finds where to resume. Each is a judge folder plus the trainer's state."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sics.errors import InputError
from sics.io.files import file_digest
from sics.io.outputs import protect
from sics.judge_folder import (
    ADAPTER_FILE,
    CHECKPOINTS_FOLDER,
    JUDGE_FILE,
    JudgeInfo,
    Training,
    Validation,
    checkpoints_of,
    read_judge_info,
)
from sics.migrations.training_settings import was_whitened
from sics.recipe import Recipe, complete_settings

from .job import TrainingJob

METRICS_FILE = "metrics.jsonl"
RUN_ID_FILE = "wandb-id"
ADAPTER_DIGEST = "adapter weights"


class CheckpointManager:
    def __init__(self, out: Path) -> None:
        self.folder = out / CHECKPOINTS_FOLDER
        self.scratch = self.folder / ".partial"
        """Where the trainer writes. Only a complete checkpoint is named `step-N`."""
        self.metrics_file = self.folder / METRICS_FILE

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def steps(self) -> list[int]:
        return list(checkpoints_of(self.folder.parent))

    def last(self) -> Path | None:
        return self.path(steps[-1]) if (steps := self.steps()) else None

    def holds_other_files(self) -> bool:
        expected = {METRICS_FILE, RUN_ID_FILE, *(self.path(step).name for step in self.steps())}
        return any(path.name not in expected for path in self.folder.glob("[!.]*"))

    def commit(self, written: Path, step: int) -> None:
        # Flush before renaming, so that a power loss cannot leave a `step-N` with empty files.
        for path in [*written.rglob("*"), written]:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        written.rename(self.path(step))

    def prune(self, keep: Iterable[int]) -> None:
        """Remove all checkpoints except `keep`, newest first, and any partly written files."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        for step in sorted(set(self.steps()).difference(keep), reverse=True):
            self.path(step).rename(self.scratch / f"removed-{step}-{os.getpid()}")
        shutil.rmtree(self.scratch)

    def clear(self) -> None:
        self.prune(keep=())
        for name in (METRICS_FILE, RUN_ID_FILE):
            (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()


@dataclass(frozen=True)
class ResumePoint:
    finished: bool = False
    checkpoint: JudgeInfo | None = None


def recipe_to_resume(recipe: Recipe, overwrite: bool) -> Recipe:
    """A run keeps its settings if an upgrade has changed its built-in recipe."""
    if (out := recipe.output_dir) and not overwrite:
        with suppress(InputError):  # `find_resume_point` reports it
            if info := read_judge_info(CheckpointManager(out).last() or out):
                return recipe.as_started(info.settings)
    return recipe


def find_resume_point(job: TrainingJob, overwrite: bool) -> ResumePoint:
    """Where to start. Without `overwrite`, refuse an output folder that contains anything else."""
    out, checkpoints = job.out, CheckpointManager(job.out)
    conflict = None
    if (out / JUDGE_FILE).exists():
        if not (differences := _differences(job, out)):
            return ResumePoint(finished=True)
        conflict = f"contains a judge with {differences}"
    elif checkpoints.holds_other_files() or set(out.glob("[!.]*")) - {checkpoints.folder}:
        conflict = "is not empty, and contains no judge"
    if last := checkpoints.last():
        differences = _differences(job, last, resuming=True)
        if not differences and (info := read_judge_info(last)):
            return ResumePoint(checkpoint=info)
        conflict = f"contains a checkpoint with {differences}"
    if conflict:
        protect(out, conflict, overwrite, "output folder")
    return ResumePoint()


def _differences(job: TrainingJob, folder: Path, resuming: bool = False) -> str:
    """How the settings and data of the judge in `folder` differ from the job's, if at all."""
    try:
        info = read_judge_info(folder)
    except InputError:
        info = None
    if info is None:
        return f"no {JUDGE_FILE} that this release can read"
    old, new = complete_settings({"model": job.recipe.model} | info.settings), job.recipe.settings()
    # No revision, a branch and a commit may all name the same weights.
    old["model_revision"], new["model_revision"] = info.base_revision, job.source.base.revision
    # DeepSpeed saves each rank's shard of the optimiser, and can only load the same shards.
    if resuming and (job.deepspeed or info.training.zero_stage is not None):
        old |= {"processes": info.training.processes, "ZeRO stage": info.training.zero_stage}
        new |= {"processes": job.ranks.count, "ZeRO stage": job.zero_stage}
    digests = job.digests | {ADAPTER_DIGEST: file_digest(folder / ADAPTER_FILE)}
    changes = [f"{key}={old[key]} (now {new.get(key)})" for key in old if new.get(key) != old[key]]
    changes += [f"other {name}" for name in digests if digests[name] != info.digests.get(name)]
    if resuming and was_whitened(info.settings):
        changes.append(f"lora_whitening, which is removed (to continue, set init_from={folder})")
    return ", ".join(changes)


def _best_validation(validations: Sequence[Validation]) -> Validation | None:
    """The earliest validation with the highest agreement, or None if none is defined."""
    defined = [validation for validation in validations if validation.agreement is not None]
    return max(defined, key=lambda validation: validation.agreement or 0, default=None)


def chosen_step(training: Training) -> int:
    """The step whose checkpoint becomes the judge: the best by τ, or else the last."""
    best = _best_validation(training.validations)
    return best.step if best else training.step


def out_of_patience(validations: Sequence[Validation], patience: int | None) -> bool:
    best = _best_validation(validations)
    return bool(patience and best and sum(v.step > best.step for v in validations) >= patience)
