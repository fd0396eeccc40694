"""Measures speed and peak memory. Each function needs a process of its own."""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import sics
from sics.errors import SicsError
from sics.recipe import Recipe
from sics.records import Pair
from sics.runtime.devices import Runtime, has_gpu
from sics.runtime.gpus import GIB

from .report import Figures
from .stock import StockJudge, train_stock

_PAIRS_PER_REFERENCE = 12  # as in DSH-Bench
# Random weights never end a reply. A trained judge's has about this many tokens.
_REPLY_TOKENS = 50


def training(recipe: Recipe, stock: bool) -> Figures:
    """The rate leaves out the first step, and all that comes before it."""
    start, ends = _now(), []
    with register_optimizer_step_post_hook(lambda *_: ends.append(_now())):
        (train_stock if stock else sics.train_judge)(recipe)
    examples = (len(ends) - 1) * int(recipe.global_batch_size)
    return {
        "examples_per_second": examples / (ends[-1] - ends[0]),
        "seconds_to_first_step": ends[0] - start,
        "peak_gib": _peak_gib(),
    }


def scoring(recipe: Recipe, images: list[Path], stock: bool) -> Figures:
    """Each image is used once, so no cache helps. The first reference's pairs are a warm-up."""
    score, size = (_generating if stock else _judging)(recipe), _PAIRS_PER_REFERENCE + 1
    ends = []
    for start in range(0, len(images) - size + 1, size):
        reference, *others = images[start : start + size]
        score([Pair(id=path.name, reference=[reference], generated=path) for path in others])
        ends.append(_now())
    pairs = (len(ends) - 1) * _PAIRS_PER_REFERENCE
    return {"pairs_per_second": pairs / (ends[-1] - ends[0]), "peak_gib": _peak_gib()}


def _judging(recipe: Recipe) -> Callable[[list[Pair]], None]:
    judge = sics.load_judge(str(recipe.output_dir))

    def score(pairs: list[Pair]) -> None:
        for row in sics.score_pairs(judge, pairs, cache=False):
            if row.score is None:
                raise SicsError(f"a pair has no score: {row.error}")

    return score


def _generating(recipe: Recipe) -> Callable[[list[Pair]], None]:
    stock = StockJudge(Path(str(recipe.output_dir)))
    model = stock.load(Runtime().resolve())
    return lambda pairs: stock.generate(model, pairs, _REPLY_TOKENS)


def _now() -> float:
    if has_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


def _peak_gib() -> float:
    """What PyTorch has reserved on the GPU, or else the memory of the process."""
    if has_gpu():
        return torch.cuda.max_memory_reserved() / GIB
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / GIB
