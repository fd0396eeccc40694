"""The arguments of `sics run`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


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
    def sample(self) -> Path:
        return self.out / "sample"

    @property
    def train_flags(self) -> list[str]:
        flags = ["--overwrite"] if self.overwrite else []
        flags.append(f"--processes={self.processes}")
        if self.deepspeed:
            flags.append(f"--deepspeed={self.deepspeed}")
        return [*flags, "--dry-run"] if self.dry_run else flags

    @property
    def rubric_flag(self) -> list[str]:
        return [f"--rubric={self.rubric}"] if self.rubric else []
