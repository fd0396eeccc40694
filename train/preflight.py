"""The checks that come before a training run. They do not load the model."""

from pathlib import Path

from sics.errors import InputError
from sics.io.files import check_outputs
from sics.judge_folder import JUDGE_FILE
from sics.recipe import Recipe
from sics.rubric import DEFAULT_MAX_PIXELS
from sics.runtime.devices import has_bf16, has_gpu
from sics.runtime.extras import require
from sics.vlm.model_spec import resolve_base

from .checkpoint import CheckpointManager
from .data.dataset import (
    TrainingData,
    check_fit,
    drop_unusable_crop,
    drop_unusable_lite_pairs,
    read_training_data,
)
from .data.sampler import micro_batch_size
from .distributed.config import read_deepspeed
from .distributed.ranks import Ranks, launched
from .job import TrainingJob


def check_recipe(recipe: Recipe, processes: int) -> tuple[Path, Path]:
    """Run the checks that read no data. Return the data folder and the output folder."""
    if recipe.data is None or recipe.output_dir is None:
        raise InputError("set data=DIR (from `sics data build`) and output_dir=DIR.")
    require("train")
    if recipe.report_to == "wandb":
        require("wandb")
    micro_batch_size(recipe, processes)
    check_outputs([CheckpointManager(recipe.output_dir).scratch / JUDGE_FILE])
    check_outputs([recipe.output_dir / JUDGE_FILE])
    if (recipe.output_dir / "config.json").exists():
        raise InputError(f"{recipe.output_dir} contains a full model. Choose another output_dir.")
    return recipe.data, recipe.output_dir


def prepare_data(
    recipe: Recipe, folder: Path, ranks: Ranks, dry_run: bool = False
) -> tuple[Recipe, TrainingData]:
    """Read and check the examples. The returned recipe lacks the options that cannot work."""
    budgets = [recipe.max_pixels, DEFAULT_MAX_PIXELS] if recipe.lite_pairs else [recipe.max_pixels]
    data = read_training_data(folder, ranks, () if dry_run else budgets).as_used_by(recipe)
    check_fit(recipe, data)
    recipe = recipe if dry_run else drop_unusable_crop(recipe, data, ranks)
    return drop_unusable_lite_pairs(recipe, data, ranks, fetch=not dry_run), data


def prepare_job(recipe: Recipe, deepspeed: str | None) -> TrainingJob:
    """Read and check the examples and the settings, and find the base model."""
    if deepspeed and not launched():
        raise InputError("DeepSpeed needs a launcher. Use `sics train --deepspeed`, or torchrun.")
    config, ranks = read_deepspeed(deepspeed), Ranks.join()
    folder, out = check_recipe(recipe, ranks.count)
    recipe, data = prepare_data(recipe, folder, ranks)
    if recipe.precision == "bf16" and has_gpu() and not has_bf16():
        raise InputError("this GPU has no bf16. Set precision=fp32, which takes twice the memory.")
    return TrainingJob(recipe, resolve_base(recipe, data.info.rubric), data, out, ranks, config)
