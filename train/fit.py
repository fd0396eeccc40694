"""The training itself: encode the images, fit the adapter and make a judge of the best one."""

import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers.utils import is_flash_attn_2_available

from sics.errors import SicsError
from sics.files import staged
from sics.folder import ADAPTER_FILE, JUDGE_FILE, Training
from sics.progress import log
from sics.vlm.inputs import InputBuilder
from sics.vlm.loading import default_device, load_inputs, load_weights

from .adapter import outline
from .batches import Collator, check_lengths
from .checkpoints import METRICS_FILE, Checkpoints
from .features import FeatureStore
from .job import Job
from .metrics import open_metrics
from .packing import ATTENTION, Packer
from .pairings import taught_pairings
from .saving import describe_judge, write_description
from .stopping import StopRequest
from .supervisor import Supervisor
from .trainer import JudgeTrainer, computes_in_bf16, sft_config, weights_dtype
from .validation import Validator, chosen_step, out_of_patience


def fit(job: Job, resumed: Training | None) -> None:
    recipe, ranks = job.recipe, job.ranks
    inputs = load_inputs(job.source)
    features = FeatureStore(job.source, inputs, weights_dtype(recipe), computes_in_bf16(recipe))
    training = Training(
        examples=len(job.data.train),
        base_parameters=outline(recipe, job.source).base_parameters,
        processes=ranks.count,
        zero_stage=job.zero_stage,
        step=resumed.step if resumed else 0,
        validations=resumed.validations if resumed else [],
    )
    if not resumed:
        check_lengths(job.data.items, inputs, recipe.max_length, ranks)
        features.check(job.data, ranks)
        job.schedule.warn_of_few_steps()
    zero = "no DeepSpeed" if job.zero_stage is None else f"ZeRO stage {job.zero_stage}"
    dtype = str(weights_dtype(recipe)).removeprefix("torch.")
    log.info(f"Processes: {ranks.count}, on {default_device().type}, in {dtype}, with {zero}.")
    if ranks.is_main and resumed:
        Checkpoints(job.out).prune(keep=[chosen_step(resumed), resumed.step])
    elif ranks.is_main:
        Checkpoints(job.out).clear()
    if not _is_over(job, training):
        with _naming_remedies_for_memory(job):
            training = _run(job, training, inputs, features)
    if ranks.is_main:
        _publish(job, training, inputs)


def _is_over(job: Job, training: Training) -> bool:
    stopped_early = out_of_patience(training.validations, job.recipe.early_stopping)
    return stopped_early or training.step >= job.schedule.steps


def _run(job: Job, training: Training, inputs: InputBuilder, features: FeatureStore) -> Training:
    checkpoints, dtype = Checkpoints(job.out), weights_dtype(job.recipe)
    packed = job.recipe.group_size > 1
    flash = job.recipe.flash_attention and dtype == torch.bfloat16 and is_flash_attn_2_available()
    with open_metrics(job) as metrics:
        features.fill(job.data, job.ranks)
        pairings = taught_pairings(job)
        config = sft_config(job)
        attention = ATTENTION if packed else "flash_attention_2" if flash else "sdpa"
        model = load_weights(job.source, dtype, attn_implementation=attention)
        parts = inputs, features, job.data
        collator = Packer(*parts, model) if packed else Collator(*parts)
        trainer = JudgeTrainer(job, model, config, collator, pairings)
        validator = Validator(job, trainer.model, inputs, features)
        if training.step:
            log.info(f"Resuming after step {training.step}.")
        with StopRequest(job.ranks) as stop, metrics.following(training.step):
            supervisor = Supervisor(job, training, inputs, validator, metrics, stop)
            trainer.add_callback(supervisor)
            trainer.train(str(checkpoints.path(training.step)) if training.step else None)
    if stop.number:
        log.info(f"Saved {checkpoints.last()}. Run the same command to go on.")
        job.ranks.wait()
        signal.raise_signal(stop.number)
        sys.exit(128 + stop.number)
    return supervisor.training


@contextmanager
def _naming_remedies_for_memory(job: Job) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        out = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (out or "can't allocate memory" in str(error)):
            raise
        recipe, size = job.recipe, job.schedule.pass_size
        remedies = {
            f"a batch_size below {size}": size > 1,
            "activation_checkpointing=true": not recipe.activation_checkpointing,
            "--deepspeed zero3, with several GPUs": job.zero_stage != 3,
            "--deepspeed zero3-offload": not (job.deepspeed and job.deepspeed.offloads("param")),
            f"a max_pixels below {recipe.max_pixels}": True,
        }
        useful = "; ".join(remedy for remedy, applies in remedies.items() if applies)
        raise SicsError(f"out of memory. In order, try: {useful}.") from error


def _publish(job: Job, training: Training, inputs: InputBuilder) -> None:
    """Move the chosen checkpoint's judge to the output folder, and drop the checkpoints."""
    checkpoints, step = Checkpoints(job.out), chosen_step(training)
    if training.step < job.schedule.steps:
        log.info(f"Stopped early at step {training.step}: the validation τ no longer rose.")
    training = training.model_copy(update={"step": step})
    with staged(job.out, last=JUDGE_FILE) as scratch:
        for name in (ADAPTER_FILE, "adapter_config.json"):
            shutil.copy(checkpoints.path(step) / name, scratch)
        shutil.copy(checkpoints.folder / METRICS_FILE, scratch)
        inputs.processor.save_pretrained(scratch)
        write_description(describe_judge(job, training, scratch), scratch)
    checkpoints.clear()
    if training.validation and training.validation.kendall is not None:
        log.info(
            f"The judge is step {step}'s, with validation τ {training.validation.kendall:.3f}."
        )
