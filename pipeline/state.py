"""A run's arguments, and `run.json`: what it trains with, and a digest of each finished stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sics.io.files import digest, file_digest, write_text
from sics.io.jsonl import read_json
from sics.judge_folder import JUDGE_FILE, Versioned, check_version, checkpoints_of

STATE_FILE = "run.json"


@dataclass(frozen=True)
class RunOptions:
    out: Path
    pairs: Path | None = None
    test: Path | None = None
    test_share: float | None = None
    split_seed: int = 0
    rubric: str | None = None
    recipe: str | None = None
    settings: Mapping[str, str | None] = field(default_factory=dict)
    overwrite: bool = False
    processes: int = 1
    deepspeed: str | None = None
    dry_run: bool = False

    @property
    def data(self) -> Path:
        return self.out / "data"

    @property
    def judge(self) -> Path:
        return self.out / "judge"

    @property
    def folds(self) -> Path:
        return self.out / "folds"

    @property
    def sample(self) -> Path:
        return self.out / "sample"

    @property
    def has_judge(self) -> bool:
        return (self.judge / JUDGE_FILE).exists() or bool(checkpoints_of(self.judge))

    @property
    def overwrite_flag(self) -> list[str]:
        return ["--overwrite"] if self.overwrite else []

    @property
    def train_flags(self) -> list[str]:
        flags = [*self.overwrite_flag, f"--processes={self.processes}"]
        if self.deepspeed:
            flags.append(f"--deepspeed={self.deepspeed}")
        return [*flags, "--dry-run"] if self.dry_run else flags

    @property
    def rubric_flag(self) -> list[str]:
        return [f"--rubric={self.rubric}"] if self.rubric else []


@dataclass(frozen=True)
class Stage:
    name: str
    given: object
    """The inputs that determine the stage's result."""
    outputs: Sequence[Path]

    def state(self) -> str:
        return digest(self.given, [file_digest(path) for path in self.outputs])


class TrainingRecord(BaseModel):
    """What the user asked for, and what the run made of it."""

    recipe: str | None
    """The name of a shipped recipe, or None for the user's own file."""
    is_default: bool
    """Whether the run chose the recipe."""
    for_sample: bool
    given: dict[str, Any]
    """The settings from the user's recipe file and `key=value` arguments."""
    settings: dict[str, Any]
    """Every setting that affects the judge. `model_revision` is a commit."""
    inputs: str | None = None
    """A digest of the user's pairs, images, rubric and split options."""


class _StateFile(Versioned):
    stages: dict[str, str] = {}
    training: TrainingRecord | None = None


class RunState:
    def __init__(self, folder: Path) -> None:
        self._path = folder / STATE_FILE
        self._entries = _StateFile()
        self.lacks_record = False
        """Whether the first release, which recorded only the stages, wrote the file."""
        if self._path.exists():
            check_version(self._path)
            self._entries = read_json(self._path, _StateFile)
            self.lacks_record = "training" not in self._entries.model_fields_set

    @property
    def training(self) -> TrainingRecord | None:
        return self._entries.training

    @training.setter
    def training(self, record: TrainingRecord) -> None:
        self._entries.training = record

    def is_done(self, stage: Stage) -> bool:
        return self._entries.stages.get(stage.name) == stage.state()

    def record(self, stage: Stage) -> None:
        self._entries.stages[stage.name] = stage.state()
        self.save()

    def save(self) -> None:
        write_text(self._path, self._entries.model_dump_json(indent=2))
