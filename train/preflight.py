"""The checks that come before a training run. They do not load the model."""

from pathlib import Path

from sics.errors import InputError
from sics.io.files import check_outputs
from sics.io.hub import fetch_model
from sics.judge_folder import JUDGE_FILE
from sics.lite.config import load_lite_config
from sics.recipe import Recipe
from sics.rubric import Rubric
from sics.runtime.devices import has_bf16, has_gpu
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.ranks import Ranks, launched
from sics.vlm.model_spec import ModelSpec, resolve_base

from .checkpoint import CheckpointManager
from .data.dataset import (
    TrainingData,
    check_fit,
    drop_unusable_options,
    read_training_data,
)
from .data.sampler import BatchPlan
from .job import StartingJudge, TrainingJob
from .launch import DeepSpeedConfig, read_deepspeed


def check_recipe(recipe: Recipe, processes: int) -> tuple[Path, Path]:
    """Run the checks that read no data. Return the data folder and the output folder."""
    if recipe.data is None or recipe.output_dir is None:
        raise InputError("set data=DIR (from `sics data build`) and output_dir=DIR.")
    require("train")
    if recipe.report_to == "wandb":
        require("wandb")
    if recipe.quantization:
        require("qlora")
    BatchPlan(recipe, 0, processes).check()
    check_outputs([CheckpointManager(recipe.output_dir).scratch / JUDGE_FILE])
    check_outputs([recipe.output_dir / JUDGE_FILE])
    if (recipe.output_dir / "config.json").exists():
        raise InputError(f"{recipe.output_dir} contains a full model. Choose another output_dir.")
    return recipe.data, recipe.output_dir


def prepare_data(
    recipe: Recipe, folder: Path, ranks: Ranks, dry_run: bool = False
) -> tuple[Recipe, TrainingData]:
    """Read and check the examples. The returned recipe lacks the options that cannot work."""
    budgets = () if dry_run else [recipe.max_pixels]
    data = read_training_data(folder, ranks, budgets).as_used_by(recipe)
    check_fit(recipe, data)
    return drop_unusable_options(recipe, data), data


def fetch_lite_encoders(recipe: Recipe) -> None:
    """Training without the options that need them would give a worse judge."""
    if not (recipe.lite_pairs or recipe.subject_crop):
        return
    config = load_lite_config()
    try:
        fetch_model(config.finder, config.finder_revision)
        if recipe.lite_pairs:
            config.fetch()
    except InputError as error:
        raise InputError(
            "subject_crop and lite_pairs need the lite judge's encoders. Run `sics fetch lite` on "
            f"a machine that is online and shares HF_HOME, then try again. The cause: {error}"
        ) from error


def prepare_job(recipe: Recipe, deepspeed: str | None) -> TrainingJob:
    """Read and check the examples and the settings, and find the base model."""
    if deepspeed and not launched():
        raise InputError("DeepSpeed needs a launcher. Use `sics train --deepspeed`, or torchrun.")
    config, ranks = read_deepspeed(deepspeed), Ranks.join()
    folder, out = check_recipe(recipe, ranks.count)
    check_sharding(recipe, config)
    start = StartingJudge.find(recipe)
    recipe, data = prepare_data(start.adjust(recipe) if start else recipe, folder, ranks)
    fetch_lite_encoders(recipe)
    recipe = BatchPlan(recipe, len(data.train), ranks.count).fitted_recipe
    if recipe.precision == "bf16" and has_gpu() and not has_bf16():
        raise InputError("this GPU has no bf16. Set precision=fp32, which takes twice the memory.")
    if start and set(start.info.fingerprints.subjects) & {
        *data.trained_on(data.validation).subjects
    }:
        log.warning(
            f"{recipe.init_from} has seen validation subjects, so validation is optimistic."
        )
    source = resolve_base(recipe, data.info.rubric, learned=rubrics_learned(data, start))
    if recipe.int8_encoder and not source.family.fast:
        raise InputError("int8_encoder is only for the models that have a fast path. Leave it out.")
    source.check_cpu_fallback()
    check_base_precision(recipe, source)
    job = TrainingJob(recipe, source, data, out, ranks, config, start)
    return job.continuing(start.info) if start else job


def check_base_precision(recipe: Recipe, source: ModelSpec) -> None:
    """Refuse to round a merged judge's weights, which would erase much of what it has learned."""
    in_bf16 = has_gpu() and has_bf16() and recipe.precision != "fp32"
    if source.needs_fp32 and in_bf16:
        raise InputError(
            f"{recipe.model} is a judge that was merged in fp32, and bf16 would erase part of its "
            "fine-tuning. Give its adapter as init_from=, or set precision=fp32."
        )


def check_sharding(recipe: Recipe, deepspeed: DeepSpeedConfig | None) -> None:
    if recipe.quantization and deepspeed and deepspeed.stage == 3:
        raise InputError("ZeRO-3 cannot shard 4-bit weights. Use zero2, or set quantization=null.")


def rubrics_learned(data: TrainingData, start: StartingJudge | None) -> list[Rubric]:
    """The data's rubrics, and the other rubrics of the judge that training starts from."""
    names = {rubric.name for rubric in data.info.rubrics}
    earlier = [rubric for rubric in (start.rubrics if start else ()) if rubric.name not in names]
    return [*data.info.rubrics, *earlier]
