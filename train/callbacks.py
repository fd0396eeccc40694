"""After each step: log the metrics, and decide whether to validate, to save and to stop."""

import json
import math
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import TrainerCallback

from sics.errors import SicsError
from sics.images.loading import load_image
from sics.io.files import write_text
from sics.io.jsonl import to_lines
from sics.judge_folder import Training, Validation
from sics.records import Verdict
from sics.runtime.logs import log, progress, start_wandb_run
from sics.runtime.processes import STOP_SIGNALS
from sics.runtime.ranks import Ranks
from sics.vlm.processing import InputBuilder

from .checkpoint import RUN_ID_FILE, CheckpointManager, chosen_step, out_of_patience
from .data.dataset import TrainExample
from .job import TrainingJob
from .model_card import describe_judge, write_vlm_card
from .validation import Validator

_THUMBNAIL_PIXELS = 256 * 256
_COLUMNS = ["id", "references", "generated", "target", "score", "explanation"]
_STOP_NOTICE = b"\nStopping after this step, with a checkpoint. Press Ctrl-C again to stop now.\n"
_SAMPLE_VERDICTS = 8


@dataclass(frozen=True)
class WandbLogger:
    run: Any

    def log(self, row: dict[str, Any]) -> None:
        self.run.log(row)

    def log_verdicts(
        self, step: int, items: Sequence[TrainExample], verdicts: Sequence[Verdict]
    ) -> None:
        import wandb

        table = wandb.Table(columns=_COLUMNS)
        for item, verdict in zip(items, verdicts, strict=True):
            thumbnails = [load_image(path, _THUMBNAIL_PIXELS) for path in item.images]
            *references, generated = map(wandb.Image, thumbnails)
            scores = (item.reply.score, verdict.score)
            table.add_data(item.id, references, generated, *scores, verdict.explanation)
        self.log({"step": step, "verdicts": table})


@contextmanager
def open_wandb(job: TrainingJob) -> Iterator[WandbLogger]:
    id_file = CheckpointManager(job.out).folder / RUN_ID_FILE
    run_id = id_file.read_text() if id_file.exists() else None
    with start_wandb_run(job.out, id=run_id, resume="allow", config=job.recipe.settings()) as run:
        write_text(id_file, run.id)
        # W&B's own step can only increase, so it would drop the steps that a resumed run repeats.
        run.define_metric("*", step_metric="step")
        yield WandbLogger(run)


class MetricsLogger:
    """Logs on the main rank only."""

    def __init__(self, job: TrainingJob, tracker: WandbLogger | None) -> None:
        self.tracker = tracker
        self._job = job
        self._path = CheckpointManager(job.out).metrics_file

    @contextmanager
    def following(self, steps_done: int) -> Iterator[None]:
        """Delete the rows logged after the checkpoint that is resumed, and show a progress bar."""
        if self._job.ranks.is_main:
            # A last line with no newline was cut off when the process was killed.
            lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
            rows = [row for row in map(json.loads, lines) if row["step"] <= steps_done]
            write_text(self._path, to_lines(rows))
            log.info(f"Writing metrics to {self._path}.")
        self._bar = progress("Training", self._job.batch_plan.steps, "step", initial=steps_done)
        with self._bar:
            yield

    def add_step(self, step: int, logs: dict[str, float]) -> None:
        self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
        self._bar.update()
        row = {"step": step, "epoch": step / self._job.batch_plan.steps_per_epoch}
        self._add(row | {k: logs[k] for k in ("loss", "grad_norm", "learning_rate") if k in logs})

    def add_validation(self, found: Validation) -> None:
        figures = {"τ": found.kendall, "ρ": found.spearman, "mean absolute error": found.mae}
        texts = [f"{k} {'undefined' if v is None else f'{v:.3f}'}" for k, v in figures.items()]
        results = [f"on {found.n} pairs: {', '.join(texts)}"]
        if (accuracy := found.preference_accuracy) is not None:
            results = [*results[: found.n], f"on preferences: accuracy {accuracy:.3f}"]
        if parts := [f"{k} {v:.3f}" for k, v in found.kendalls.items() if v is not None]:
            results.append(f"τ is the mean of {', '.join(parts)}")
        if undefined := [name for name, tau in found.kendalls.items() if tau is None]:
            results.append(f"τ is undefined for {', '.join(undefined)}")
        self.say(f"Validation at step {found.step}, {'; '.join(results)}")
        row = found.model_dump(exclude={"step"})
        self._add({"step": found.step} | {f"eval_{name}": value for name, value in row.items()})

    def say(self, message: str) -> None:
        with self._bar.external_write_mode():
            log.info(message)

    def _add(self, row: dict[str, Any]) -> None:
        if self._job.ranks.is_main:
            with self._path.open("a") as file:
                file.write(to_lines([row]))
        if self.tracker:
            self.tracker.log(row)


@contextmanager
def open_metrics(job: TrainingJob) -> Iterator[MetricsLogger]:
    with ExitStack() as stack:
        use_wandb = job.ranks.is_main and job.recipe.report_to == "wandb"
        yield MetricsLogger(job, stack.enter_context(open_wandb(job)) if use_wandb else None)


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
            both = zip(self.job.data.validation, self.validator.seen.validation, strict=True)
            items = [(item, seen) for item, seen in both if item.preference is None]
            sample = items[:: max(1, len(items) // _SAMPLE_VERDICTS)][:_SAMPLE_VERDICTS]
            verdicts = self.validator.verdicts([seen for _, seen in sample], explain=True)
            if self.metrics.tracker:
                self.metrics.tracker.log_verdicts(step, [item for item, _ in sample], verdicts)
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
