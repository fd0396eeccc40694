"""The steps of `--recipe`: that model's real shape with random weights, on one GPU."""

import json
from pathlib import Path

from sics.io.hub import fetch_model
from sics.io.yaml_config import shipped_configs
from sics.recipe import AUTO, Recipe

from .report import Figures, StepFailed, StepSkipped
from .workspace import Workspace

_STEPS = 6
# Stock SFT has none of these, and some need the weights of other models.
PLAIN_SETTINGS = {"lite_pairs": 0, "subject_crop": False, "reply_order": "score-first"}


def shape_of(recipe: Recipe) -> dict[str, object] | Path:
    """The shipped shape of the recipe's model, or else a folder with its config and processor."""
    if shipped := shipped_configs("shapes").get(recipe.model.removeprefix("Qwen/")):
        return json.loads(shipped.read_text())
    return fetch_model(recipe.model, recipe.model_revision, weights=False).folder


def model(recipe: Recipe, work: Workspace, figures: Figures) -> None:
    made = work.compute("random_model:prepare", _folder(work), shape_of(recipe), False)
    figures |= {"model": recipe.model, "parameters": made["parameters"]}
    if not made["runs_here"]:
        raise StepSkipped(f"{made['parameters'] / 1e9:.1f} billion parameters need a GPU")


def training(recipe: Recipe, work: Workspace, figures: Figures) -> None:
    recipe = _shortened(recipe, work)
    figures["batch_size"] = recipe.batch_size
    _beside_stock(work, figures, "examples_per_second", "measured:training", recipe)


def scoring(recipe: Recipe, work: Workspace, figures: Figures) -> None:
    images = sorted((_folder(work) / "sample").glob("*.png"))
    recipe = _shortened(recipe, work)
    _beside_stock(work, figures, "pairs_per_second", "measured:scoring", recipe, images)


def _folder(work: Workspace) -> Path:
    return work.folder / "real-shape"


def _shortened(recipe: Recipe, work: Workspace) -> Recipe:
    """A few steps, each of one forward pass. Accumulating more passes takes no more memory."""
    folder, size, total = _folder(work), recipe.batch_size, recipe.global_batch_size
    size = size if total == AUTO else min(size, total)
    files = {
        "model": str(folder / "model"),
        "data": folder / "data",
        "output_dir": folder / "judge",
    }
    steps = dict.fromkeys(["max_steps", "eval_steps", "save_steps"], _STEPS)
    sizes = {"batch_size": size, "global_batch_size": size}
    offline = {"model_revision": None, "init_from": None, "report_to": "none"}
    return recipe.model_copy(update=files | steps | sizes | offline | PLAIN_SETTINGS)


def _beside_stock(
    work: Workspace, figures: Figures, rate: str, function: str, *arguments: object
) -> None:
    figures |= work.compute(function, *arguments, False)
    try:
        figures["stock"] = work.compute(function, *arguments, True)
        figures["times_as_fast"] = figures[rate] / figures["stock"][rate]
    except StepFailed as failure:  # it may need more memory than this machine has
        figures["stock"] = {"error": failure.reason}
