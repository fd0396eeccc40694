"""What an output folder already holds: this judge, the start of it, or something else."""

from dataclasses import dataclass
from pathlib import Path

from sics.errors import InputError
from sics.files import file_digest
from sics.folder import ADAPTER_FILE, JUDGE_FILE, JudgeInfo, Training, read_judge_info
from sics.reading import read_json
from sics.recipe import Recipe

from .checkpoints import FOLDER, Checkpoints
from .job import Job

ADAPTER_DIGEST = "adapter weights"


@dataclass(frozen=True)
class Start:
    finished: bool = False
    checkpoint: Training | None = None


def find_start(job: Job, overwrite: bool) -> Start:
    """Refuses a folder that holds something else, unless that is to be replaced."""
    out, checkpoints = job.out, Checkpoints(job.out)
    obstacle = None
    if (out / JUDGE_FILE).exists():
        if not (differences := _differences(job, out)):
            return Start(finished=True)
        obstacle = f"holds a judge with {differences}"
    elif checkpoints.holds_other_files() or any(p.name != FOLDER for p in out.glob("[!.]*")):
        obstacle = "is not empty, and holds no judge"
    if last := checkpoints.last():
        if not (differences := _differences(job, last, resuming=True)):
            return Start(checkpoint=read_json(last / JUDGE_FILE, JudgeInfo).training)
        obstacle = f"holds a checkpoint with {differences}"
    if obstacle and not overwrite:
        raise InputError(
            f"{out} {obstacle}. Choose another output_dir, or add --overwrite to start again."
        )
    return Start()


def _differences(job: Job, folder: Path, resuming: bool = False) -> str:
    try:
        info = read_judge_info(folder)
    except InputError:
        info = None
    if info is None:
        return f"no {JUDGE_FILE} that this release can read"
    # A setting that is newer than the folder was at its default.
    then, now = Recipe(model=job.recipe.model).settings() | info.settings, job.recipe.settings()
    # DeepSpeed saves each rank's slice of the optimiser, and loads only the same slices.
    if resuming and (job.deepspeed or info.training.zero_stage is not None):
        then |= {"processes": info.training.processes, "ZeRO stage": info.training.zero_stage}
        now |= {"processes": job.ranks.count, "ZeRO stage": job.zero_stage}
    digests = job.digests | {ADAPTER_DIGEST: file_digest(folder / ADAPTER_FILE)}
    return ", ".join(
        [
            f"{key}={value} (now {now.get(key)})"
            for key, value in then.items()
            if now.get(key) != value
        ]
        + [f"other {name}" for name in digests if digests[name] != info.digests.get(name)]
    )
