"""Trains and scores in this process, and reports what the model really did."""

from pathlib import Path
from typing import Any

import torch

import sics
from sics.recipe import Recipe
from sics.records import Pair
from sics.runtime.devices import Runtime

from .stock import StockJudge


def train(recipe: Recipe) -> dict[str, list[str]]:
    """The devices and dtypes of the linear layers in training, and the attention that ran."""
    seen: dict[str, set[str]] = {"devices": set(), "dtypes": set(), "attention": set()}

    def watch(module: Any, _: object, output: Any) -> None:
        if not torch.is_grad_enabled():  # it is encoding images, or validating
            return
        if isinstance(module, torch.nn.Linear):
            seen["devices"].add(output.device.type)
            seen["dtypes"].update([str(output.dtype), str(module.weight.dtype)])
        elif type(module).__name__.endswith("Attention"):
            seen["attention"].add(module.config._attn_implementation)

    with torch.nn.modules.module.register_module_forward_hook(watch):
        sics.train_judge(recipe)
    return {name: sorted(values) for name, values in seen.items()}


def score(judge: Path, pairs: list[Pair]) -> dict[str, Any]:
    """Our scores in a batch, and stock transformers' for one pair at a time, in fp32 on the CPU."""
    runtime, stock = Runtime().resolve(), StockJudge(judge)
    model = stock.load(Runtime("cpu", "fp32"))
    found = {
        "device": runtime.device,
        "precision": runtime.precision,
        "ours": [row.score for row in sics.score_pairs(sics.load_judge(judge), pairs, cache=False)],
        "stock": [stock.score(model, pair) for pair in pairs],
    }
    with model.disable_adapter():
        return found | {"untuned": [stock.score(model, pair) for pair in pairs]}
