"""From a recipe to a judge folder. Everything that can be refused is refused first."""

from contextlib import nullcontext
from pathlib import Path

from sics.errors import InputError
from sics.extras import require
from sics.files import check_outputs
from sics.folder import JUDGE_FILE
from sics.hardware import has_bf16, has_gpu
from sics.progress import log
from sics.recipe import Recipe
from sics.vlm.source import resolve_base

from .checkpoints import Checkpoints
from .examples import check_fit, read_training_data, with_possible_pairings
from .job import Job
from .layout import read_deepspeed
from .ranks import Ranks, launched
from .resuming import Start, find_start
from .schedule import pass_size


def check_recipe(recipe: Recipe, processes: int) -> tuple[Path, Path]:
    """The checks that read no data. Returns the data folder and the output folder."""
    if recipe.data is None or recipe.output_dir is None:
        raise InputError("give data=DIR (from `sics data build`) and output_dir=DIR.")
    require("train")
    if recipe.report_to == "wandb":
        require("wandb")
    pass_size(recipe, processes)
    check_outputs([Checkpoints(recipe.output_dir).scratch / JUDGE_FILE])
    check_outputs([recipe.output_dir / JUDGE_FILE])
    if (recipe.output_dir / "config.json").exists():
        raise InputError(f"{recipe.output_dir} holds a whole model. Choose another output_dir.")
    return recipe.data, recipe.output_dir


def train_judge(recipe: Recipe, *, overwrite: bool = False, deepspeed: str | None = None) -> Path:
    """Train, or go on from the last checkpoint, and return `output_dir`.

    Under a launcher such as torchrun, every rank calls this. `deepspeed` needs a launcher.
    """
    if deepspeed and not launched():
        raise InputError("DeepSpeed needs a launcher. Use `sics train --deepspeed`, or torchrun.")
    config, ranks = read_deepspeed(deepspeed), Ranks.join()
    folder, out = check_recipe(recipe, ranks.count)
    data = read_training_data(folder, ranks).as_used_by(recipe)
    check_fit(recipe, data)
    recipe = with_possible_pairings(recipe, data, ranks)
    if recipe.precision == "bf16" and has_gpu() and not has_bf16():
        raise InputError("this GPU has no bf16. Set precision=fp32, which takes twice the memory.")
    job = Job(recipe, resolve_base(recipe, data.info.rubric), data, out, ranks, config)
    checkpoints = Checkpoints(out)
    with checkpoints.locked() if ranks.is_main else nullcontext():
        ranks.wait()
        if not checkpoints.folder.is_dir():
            raise InputError(f"rank {ranks.index} cannot see {out}. Put it on a shared disk.")
        start = ranks.gather(find_start(job, overwrite) if ranks.is_main else Start())[0]
        if start.finished:
            log.info(f"{out} is already trained, on this data and with these settings.")
        else:
            from .fit import fit

            fit(job, start.checkpoint)
    ranks.wait()
    return out
