"""A training run from top to bottom: check, encode the images, fit the LoRA, write the judge.

torch and TRL take many seconds to import, so they load only after the quick checks have passed.
"""

import shutil
from pathlib import Path
from typing import Any

from sics.errors import InputError
from sics.io.files import reporting_full_disk, staged
from sics.io.outputs import claim
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, Training
from sics.recipe import Recipe
from sics.runtime.logs import log
from sics.runtime.torch_state import safe_kernels

from .checkpoint import (
    CheckpointManager,
    chosen_step,
    find_resume_point,
    out_of_patience,
    recipe_to_resume,
)
from .job import TrainingJob
from .model_card import describe_judge, write_vlm_card
from .preflight import prepare_job


def train_judge(recipe: Recipe, *, overwrite: bool = False, deepspeed: str | None = None) -> Path:
    """Fine-tune a judge, or resume from the last checkpoint in the recipe's `output_dir`.

    Under a launcher such as torchrun, every rank calls this.

    Args:
        recipe: From `load_recipe`, with `data` and `output_dir` set.
        overwrite: Start again if `output_dir` contains a judge from other data or settings.
        deepspeed: `zero2`, `zero3`, `zero3-offload` or a JSON file. It needs a launcher.

    Returns:
        The judge folder.

    Example:
        >>> recipe = sics.load_recipe("smolvlm-cpu", {"data": "data", "output_dir": "judge"})
        >>> judge = sics.load_judge(sics.train_judge(recipe))
    """
    job = prepare_job(recipe_to_resume(recipe, overwrite), deepspeed)
    ranks = job.ranks
    output = claim(job.out / JUDGE_FILE, overwrite=overwrite, flag="output_dir", ranks=ranks)
    with reporting_full_disk(job.out), output:
        if not job.out.is_dir():
            raise InputError(f"rank {ranks.index} cannot see {job.out}. Put it on a shared disk.")
        start = ranks.run_on_main(lambda: find_resume_point(job, overwrite))
        if start.finished:
            log.info(f"{job.out} is already trained, on this data and with these settings.")
        else:
            with safe_kernels:
                if last := start.checkpoint:
                    job = job.continuing(last)
                fit(job, last.training if last else None)
    ranks.wait()
    return job.out


def fit(job: TrainingJob, resumed: Training | None) -> None:
    """Train from the start, or from the checkpoint that `resumed` describes, and save the judge."""
    from sics.vlm.loading import default_device, keep_digits_in_fp32, load_inputs

    from .callbacks import StopRequest, ValidateAndSaveCallback, open_metrics
    from .data.collator import check_lengths
    from .data.crops import as_seen
    from .data.feature_cache import VisionFeatureCache
    from .lite.pseudo_labels import pseudo_labelled_pairs
    from .lora import summarise_model
    from .memory import check_cpu_memory, explaining_out_of_memory
    from .trainer import (
        JudgeTrainer,
        build_collator,
        computes_in_bf16,
        load_base_model,
        sft_config,
        weights_dtype,
    )
    from .validation import Validator

    recipe, ranks, checkpoints = job.recipe, job.ranks, CheckpointManager(job.out)

    # 1. The checks that need the model's config and processor, but not its weights.
    inputs, dtype = load_inputs(job.source), weights_dtype(recipe)
    autocast = computes_in_bf16(recipe)
    features = VisionFeatureCache(
        job.source, inputs, dtype, autocast, recipe.int8_encoder, recipe.flash_attention
    )
    training = Training(
        examples=len(job.data.train),
        base_parameters=summarise_model(recipe, job.source).base_parameters,
        processes=ranks.count,
        zero_stage=job.zero_stage,
        step=resumed.step if resumed else 0,
        validations=resumed.validations if resumed else [],
    )
    check_cpu_memory(job, training.base_parameters)
    if not resumed:
        check_lengths(job.data.items, inputs, recipe.max_length, ranks)
        if not recipe.subject_crop:
            features.check(job.data, ranks)
        job.batch_plan.warn_of_few_steps()
    zero = "no DeepSpeed" if job.zero_stage is None else f"ZeRO stage {job.zero_stage}"
    precision = str(dtype).removeprefix("torch.")
    precision += f" on {recipe.quantization} weights" if recipe.quantization else ""
    log.info(f"Processes: {ranks.count}, on {default_device().type}, in {precision}, with {zero}.")
    if ranks.is_main and resumed:
        checkpoints.prune(keep=[chosen_step(resumed), resumed.step])
    elif ranks.is_main:
        checkpoints.clear()

    stopped_early = out_of_patience(training.validations, recipe.early_stopping)
    if training.step < job.batch_plan.steps and not stopped_early:
        with explaining_out_of_memory(job), open_metrics(job) as metrics:
            # 2. A lite judge crops the images, and labels more pairs of them.
            seen = as_seen(job.data, job.source.prompting, ranks)
            examples = [*seen.train, *pseudo_labelled_pairs(job, seen)]

            # 3. Load the model, and encode each image once. If the model's own encoder is sharded,
            # or has another precision, a separate one runs first.
            if separate_encoder := job.zero_stage == 3 or recipe.int8_encoder:
                features.fill(seen, ranks)
            model = load_base_model(job, config := sft_config(job))
            if not separate_encoder:
                features.fill(seen, ranks, model)
            job.data.decoded.release()

            # 4. Train. The callback validates, saves and stops.
            keep_digits_in_fp32(model, inputs.tokenizer)
            collator = build_collator(job, model, inputs, features, seen)
            trainer = JudgeTrainer(job, model, config, collator, examples)
            validator = Validator(job, trainer.model, inputs, features, seen)
            if training.step:
                log.info(f"Resuming after step {training.step}.")
            with StopRequest(ranks) as stop, metrics.following(training.step):
                callback = ValidateAndSaveCallback(job, training, inputs, validator, metrics, stop)
                trainer.add_callback(callback)
                trainer.train(str(checkpoints.path(training.step)) if training.step else None)
        stop.exit_if_requested(checkpoints.last())
        training = callback.training

    # 5. The best checkpoint becomes the judge.
    if ranks.is_main:
        _publish(job, training, inputs.processor)


def _publish(job: TrainingJob, training: Training, processor: Any) -> None:
    """Move the best checkpoint's judge to the output folder, and delete the checkpoints."""
    checkpoints, step = CheckpointManager(job.out), chosen_step(training)
    if training.step < job.batch_plan.steps:
        log.info(f"Stopped early at step {training.step}: the validation τ stopped improving.")
    training = training.model_copy(update={"step": step})
    with staged(job.out, last=JUDGE_FILE) as scratch:
        for name in (ADAPTER_FILE, "adapter_config.json"):
            shutil.copy(checkpoints.path(step) / name, scratch)
        shutil.copy(checkpoints.metrics_file, scratch)
        processor.save_pretrained(scratch)
        write_vlm_card(describe_judge(job, training, scratch), scratch)
    checkpoints.clear()
    if training.validation and (tau := training.validation.kendall) is not None:
        log.info(f"The judge is the checkpoint of step {step}, with validation τ {tau:.3f}.")
