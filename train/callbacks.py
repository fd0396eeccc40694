"""Decides, after each step, whether to validate, to save a checkpoint and to stop."""

import math
import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import TrainerCallback

from sics.errors import SicsError
from sics.judge_folder import Training, Validation
from sics.runtime.logs import log
from sics.runtime.processes import STOP_SIGNALS
from sics.runtime.ranks import Ranks
from sics.vlm.processing import InputBuilder

from .checkpoint import CheckpointManager, chosen_step, out_of_patience
from .job import TrainingJob
from .metrics import MetricsLogger
from .model_card import describe_judge, write_vlm_card
from .validation import Validator

_STOP_NOTICE = b"\nStopping after this step, with a checkpoint. Press Ctrl-C again to stop now.\n"
_SAMPLE_VERDICTS = 8


class StopRequest:
    """Catches stop signals, so that training can save a checkpoint before it exits."""

    def __init__(self, ranks: Ranks) -> None:
        self.number = 0
        """The number of the stop signal that all ranks have agreed on, or 0."""
        self._ranks = ranks
        self._received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: object) -> None:
        if number == self._received == signal.SIGINT:
            sys.exit(128 + number)
        if self._ranks.is_main and not self._received:
            os.write(2, _STOP_NOTICE)  # the signal may have interrupted a write to sys.stderr
        self._received = self._received or number

    def agree(self) -> bool:
        """Whether any rank has been asked to stop. All must stop at the same step."""
        self.number = max(self._ranks.gather(self._received))
        return bool(self.number)

    def exit_if_requested(self, checkpoint: Path | None) -> None:
        if self.number:
            log.info(f"Saved {checkpoint}. Run the same command to resume.")
            self._ranks.wait()
            signal.raise_signal(self.number)
            sys.exit(128 + self.number)


def diverged(what: str, job: TrainingJob) -> SicsError:
    last = CheckpointManager(job.out).last()
    saved = f"The last good checkpoint is {last}." if last else "No checkpoint was saved."
    return SicsError(f"{what}. {saved} Start again with a lower learning_rate or precision=fp32.")


@dataclass(eq=False)
class ValidateAndSaveCallback(TrainerCallback):
    job: TrainingJob
    training: Training
    """The state of training at the last checkpoint."""
    inputs: InputBuilder
    validator: Validator
    metrics: MetricsLogger
    stop: StopRequest

    def __post_init__(self) -> None:
        self._checkpoints = CheckpointManager(self.job.out)
        self._validations = list(self.training.validations)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        job, step = self.job, state.global_step
        if not math.isfinite(logs.get("grad_norm", 0)):
            raise diverged(f"the gradient is not finite at step {step}", job)
        self.metrics.add_step(step, logs)
        validating = bool(job.data.validation) and job.batch_plan.validates_at(step)
        if validating:
            self._validations.append(self._validate(step))
        if self.stop.agree() or out_of_patience(self._validations, job.recipe.early_stopping):
            control.should_training_stop = True
        scheduled = step % job.recipe.save_steps == 0
        control.should_save = scheduled or validating or control.should_training_stop

    def _validate(self, step: int) -> Validation:
        validation = self.validator.measure(step)
        self.metrics.add_validation(validation)
        if self.job.recipe.report_to == "wandb":
            items = [item for item in self.job.data.validation if item.preference is None]
            sample = items[:: max(1, len(items) // _SAMPLE_VERDICTS)][:_SAMPLE_VERDICTS]
            verdicts = self.validator.verdicts(sample, explain=True)
            if self.metrics.tracker:
                self.metrics.tracker.log_verdicts(step, sample, verdicts)
        return validation

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Turn the folder that the trainer wrote into a judge folder, and rename it `step-N`."""
        job, step = self.job, state.global_step
        update = {"step": step, "validations": list(self._validations)}
        self.training = self.training.model_copy(update=update)
        job.ranks.wait()
        if job.ranks.is_main:
            folder = Path(args.output_dir, f"checkpoint-{step}")
            self.inputs.processor.save_pretrained(folder)
            write_vlm_card(describe_judge(job, self.training, folder), folder)
            self._checkpoints.commit(folder, step)
            self._checkpoints.prune(keep=[chosen_step(self.training), step])
        job.ranks.wait()
