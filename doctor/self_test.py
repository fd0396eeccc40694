"""`sics doctor --full`: the self-test's steps, in order."""

import os
import time
from collections.abc import Callable, Generator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from pydantic import BaseModel

from sics.io.cache import cache_folder
from sics.judge_folder import Versioned
from sics.recipe import Recipe

from . import steps
from .workspace import Figures, StepFailed, StepSkipped, Workspace, expect

Status = Literal["passed", "failed", "skipped"]


class StepResult(BaseModel):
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


class SelfTestReport(Versioned):
    steps: list[StepResult]


def _one_line(figures: Figures) -> str:
    def text(value: object) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{k} {text(v)}" for k, v in figures.items() if not isinstance(v, list))


class PlannedStep(NamedTuple):
    name: str
    check: Callable[[Workspace, Figures], None]
    """Adds its figures as it finds them, so that a step that fails keeps them."""
    needs: str | None = None


def _installation(work: Workspace, figures: Figures) -> None:
    with work.started("doctor", environment={"SICS_CACHE": str(cache_folder())}) as process:
        work.wait_until(
            lambda: process.returncode == 0 or _problems(work, process.returncode), process
        )
        figures["doctor"] = work.output.splitlines()
        expect(process.returncode == 0, "; ".join(_problems(work, process.returncode)))
    names = dict.fromkeys(gpu.name for gpu in work.gpus)
    figures["hardware"] = f"{len(work.gpus)} × {', '.join(names)}" if names else "no GPU"
    figures |= {"gpus": list(map(asdict, work.gpus)), "cores": os.cpu_count()}


def _problems(work: Workspace, status: int | None) -> list[str]:
    lines = [line.split() for line in work.output.splitlines()] if status else []
    return [" ".join(words[1:]) for words in lines if words[:1] == ["problem"]]


STEPS = (
    PlannedStep("installation", _installation),
    PlannedStep("tiny-model", steps.tiny_model),
    PlannedStep("training", steps.in_fp32, "tiny-model"),
    PlannedStep("bf16", steps.in_bf16, "training"),
    PlannedStep("flash-attention", steps.with_flash_attention, "bf16"),
    PlannedStep("qlora", steps.with_qlora, "training"),
    PlannedStep("zero2", partial(steps.under_zero, 2), "training"),
    PlannedStep("zero3", partial(steps.under_zero, 3), "training"),
    PlannedStep("resume", steps.stopped_and_resumed, "training"),
    PlannedStep("scoring", steps.scored_locally, "training"),
    PlannedStep("serve-embedded", steps.served_embedded, "scoring"),
    PlannedStep("serve-vllm", steps.served_by_vllm, "scoring"),
)


def plan(recipe: Recipe | None = None) -> list[PlannedStep]:
    if not recipe:
        return list(STEPS)
    return [
        *STEPS,
        PlannedStep("recipe-model", partial(steps.recipe_model, recipe)),
        PlannedStep("recipe-training", partial(steps.recipe_training, recipe), "recipe-model"),
        PlannedStep("recipe-scoring", steps.recipe_scoring, "recipe-training"),
    ]


def run_steps(planned: list[PlannedStep]) -> Generator[StepResult, None, None]:
    """Run the steps in a temporary folder. A step that fails stops only those that need it."""
    statuses: dict[str | None, Status] = {None: "passed"}
    with TemporaryDirectory(prefix="sics-doctor-") as scratch:
        work = Workspace(Path(scratch))
        for step in planned:
            outcome = _attempt(step, work, statuses[step.needs])
            statuses[step.name] = outcome.status
            yield outcome


def _attempt(step: PlannedStep, work: Workspace, needed: Status) -> StepResult:
    outcome, start = StepResult(name=step.name, status="passed", seconds=0), time.monotonic()
    try:
        if needed != "passed":
            raise StepSkipped(f"it needs the {step.needs} step, which did not pass")
        step.check(work, outcome.figures)
    except StepSkipped as skip:
        outcome.status, outcome.reason = "skipped", skip.reason
    except StepFailed as failure:
        outcome.status, outcome.reason, outcome.log = "failed", failure.reason, failure.log
    except Exception as error:  # such as a driver that fails to start
        outcome.status, outcome.reason = "failed", f"{type(error).__name__}: {error}"
    outcome.seconds = round(time.monotonic() - start, 1)
    return outcome
