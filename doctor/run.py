"""The proof's steps, in order."""

import os
import time
from collections.abc import Callable, Generator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sics.io.cache_paths import cache_folder
from sics.recipe import Recipe

from . import real_shape, scoring, training
from .report import Figures, ProofStep, Status, StepFailed, StepSkipped, expect
from .workspace import Workspace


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
    PlannedStep("tiny-model", training.tiny_model),
    PlannedStep("training", training.in_fp32, "tiny-model"),
    PlannedStep("bf16", training.in_bf16, "training"),
    PlannedStep("flash-attention", training.with_flash_attention, "bf16"),
    PlannedStep("qlora", training.with_qlora, "training"),
    PlannedStep("zero2", partial(training.under_zero, 2), "training"),
    PlannedStep("zero3", partial(training.under_zero, 3), "training"),
    PlannedStep("resume", training.stopped_and_resumed, "training"),
    PlannedStep("scoring", scoring.local, "training"),
    PlannedStep("serve-embedded", scoring.embedded, "scoring"),
    PlannedStep("serve-vllm", scoring.vllm, "scoring"),
)


def plan(recipe: Recipe | None = None) -> list[PlannedStep]:
    if not recipe:
        return list(STEPS)
    return [
        *STEPS,
        PlannedStep("recipe-model", partial(real_shape.model, recipe)),
        PlannedStep("recipe-training", partial(real_shape.training, recipe), "recipe-model"),
        PlannedStep("recipe-scoring", partial(real_shape.scoring, recipe), "recipe-training"),
    ]


def prove(steps: list[PlannedStep]) -> Generator[ProofStep, None, None]:
    """Run the steps in a temporary folder. A step that fails stops only those that need it."""
    statuses: dict[str | None, Status] = {None: "passed"}
    with TemporaryDirectory(prefix="sics-doctor-") as scratch:
        work = Workspace(Path(scratch))
        for step in steps:
            outcome = _attempt(step, work, statuses[step.needs])
            statuses[step.name] = outcome.status
            yield outcome


def _attempt(step: PlannedStep, work: Workspace, needed: Status) -> ProofStep:
    outcome, start = ProofStep(name=step.name, status="passed", seconds=0), time.monotonic()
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
