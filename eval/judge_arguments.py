"""The `judges` argument of `align` and `run_benchmark`."""

from collections.abc import Mapping
from pathlib import Path

from sics.chat.api_keys import check_one_service
from sics.errors import InputError
from sics.io.hub import BASELINES
from sics.judge_folder import TrainedOn, read_judge_info
from sics.judges.base import Judge
from sics.judges.registry import is_custom, is_endpoint, trained_on
from sics.judges.specs import JudgeSpec
from sics.lite.config import judge_files, read_lite_info
from sics.rubric import Rubric

JudgeArgument = str | Path | Judge | JudgeSpec

NOT_TRAINED = "none"
UNRECORDED_VALIDATION = (
    "its folder does not record the validation pairs that chose its checkpoint, "
    "so any overlap with them is unknown."
)


def as_specs(
    judges: Mapping[str, JudgeArgument], api_key: str | None = None
) -> dict[str, JudgeSpec]:
    values = {name: str(j) if isinstance(j, Path) else j for name, j in judges.items()}
    specs = {name: j if isinstance(j, JudgeSpec) else JudgeSpec(j) for name, j in values.items()}
    check_one_service((str(s.judge) for s in specs.values() if is_endpoint(s.judge)), api_key)
    return specs


def stated_training(folder: str | Path) -> TrainedOn:
    """What `--trained` says that a judge has seen."""
    if folder == NOT_TRAINED:
        return TrainedOn(subjects=[], images=[])
    if not (data := trained_on(str(folder))):
        raise InputError(f"--trained: {folder} has no judge.json. Give a judge folder, or none.")
    return data


def learned_references(spec: JudgeSpec, api_key: str | None = None) -> int | None:
    """The most references that a tuned VLM is known to have learned from. None for other judges."""
    if isinstance(spec.judge, Judge) or is_endpoint(spec.judge):
        judge = spec.load(api_key=api_key)
        return 1 if judge.trained_for and judge.follows_rubrics else None
    if is_custom(spec.judge) or spec.judge in BASELINES:
        return None
    folder = judge_files(spec.judge, weights=False).folder
    info = None if read_lite_info(folder) else read_judge_info(folder)
    return (info.max_references or 1) if info else None


def learned_rubrics(spec: JudgeSpec, api_key: str | None = None) -> tuple[Rubric, ...]:
    """The rubrics that a judge is known to be trained on, without loading any weights."""
    if isinstance(spec.judge, Judge) or is_endpoint(spec.judge):
        return spec.load(api_key=api_key).learned
    if is_custom(spec.judge) or spec.judge in BASELINES:
        return ()
    folder = judge_files(spec.judge, weights=False).folder
    info = read_lite_info(folder) or read_judge_info(folder)
    return (info.learned or (info.rubric,)) if info else ()
