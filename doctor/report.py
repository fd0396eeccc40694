"""The file that `sics doctor --full --out` writes, and how a step reports its outcome."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from sics.judge_folder import Versioned

Figures = dict[str, Any]
Status = Literal["passed", "failed", "skipped"]


class ProofStep(BaseModel):
    name: str
    status: Status
    reason: str | None = None
    seconds: float
    figures: Figures = {}
    log: list[str] = []
    """The last lines of the command that failed."""

    def __str__(self) -> str:
        detail = self.reason or _one_line(self.figures)
        return f"{self.status:8}{self.name:20}{self.seconds:4.0f} s  {detail}"


class ProofReport(Versioned):
    steps: list[ProofStep]


@dataclass
class StepSkipped(Exception):
    reason: str


@dataclass
class StepFailed(Exception):
    reason: str
    log: list[str] = field(default_factory=list)


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise StepFailed(otherwise)


def _one_line(figures: Figures) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return f"({_one_line(value)})"
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{k} {text(v)}" for k, v in figures.items() if not isinstance(v, list))
