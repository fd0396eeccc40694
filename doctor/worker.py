"""What the self-test runs in a child process: training and scoring, watched or timed."""

import json
import pickle
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
import transformers
from peft import PeftModel
from PIL.Image import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import sics
from sics.chat.prompts import assistant, before_score, build_messages
from sics.errors import SicsError
from sics.images.loading import load_image
from sics.recipe import Recipe
from sics.records import Pair
from sics.runtime.devices import GIB, Runtime, has_gpu
from sics.vlm.loading import nf4_options
from sics.vlm.model_spec import resolve_model

from .workspace import Figures

_PAIRS_PER_REFERENCE = 12  # as in DSH-Bench


class StockJudge:
    """The base model, the processor and the prompt of a judge that writes its score first."""

    def __init__(self, judge: Path) -> None:
        self.folder, self._spec = judge, resolve_model(str(judge))
        self.processor = transformers.AutoProcessor.from_pretrained(judge)

    def load_base(self, bf16: bool, device: str, **options: Any) -> Any:
        dtype = torch.bfloat16 if bf16 else torch.float32
        if self._spec.nf4:
            options |= nf4_options(self._spec, dtype, device)
        loader, folder = transformers.AutoModelForImageTextToText, self._spec.base.folder
        return loader.from_pretrained(folder, dtype=dtype, **options).to(device)

    def load(self, runtime: Runtime) -> Any:
        model = self.load_base(runtime.precision == "bf16", str(runtime.device))
        return PeftModel.from_pretrained(model, self.folder, torch_device="cpu").eval()

    def images(self, paths: Sequence[Path]) -> list[Image]:
        budget = self._spec.prompting.max_pixels
        return [self._spec.family.resize(load_image(path, budget), budget) for path in paths]

    def batch(self, pairs: Sequence[Pair], opening: str = "") -> Any:
        messages = build_messages(self._spec.prompting.rubric, "score-first", 1)
        flags = {"continue_final_message" if opening else "add_generation_prompt": True}
        turns = [*messages, assistant(opening)] if opening else messages
        texts = [self.processor.apply_chat_template(turns, **flags)] * len(pairs)
        padding = {"padding": True, "padding_side": "left", "add_special_tokens": False}
        images = [self.images(pair.images) for pair in pairs]
        return self.processor(text=texts, images=images, return_tensors="pt", **padding)

    @torch.no_grad()
    def score(self, model: Any, pair: Pair) -> float:
        rubric, batch = self._spec.prompting.rubric, self.batch([pair], before_score("score-first"))
        logits = model(**batch.to(model.device), logits_to_keep=1).logits[0, -1].float().cpu()
        digits = self.processor.tokenizer.convert_tokens_to_ids(list(rubric.digits))
        return float(logits[digits].softmax(-1) @ torch.tensor(rubric.levels).float())


def watch_training(recipe: Recipe) -> dict[str, list[str]]:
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


def score_both_ways(judge: Path, pairs: list[Pair]) -> dict[str, Any]:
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


def time_training(recipe: Recipe, train: Callable[[Recipe], object] = sics.train_judge) -> Figures:
    """The rate leaves out the first step, and all that comes before it."""
    start, ends = _now(), []
    with register_optimizer_step_post_hook(lambda *_: ends.append(_now())):
        train(recipe)
    examples = (len(ends) - 1) * int(recipe.global_batch_size)
    return {
        "examples_per_second": examples / (ends[-1] - ends[0]),
        "seconds_to_first_step": ends[0] - start,
        "peak_gib": _peak_gib(),
    }


def _scorer(folder: Path) -> Callable[[list[Pair]], None]:
    judge = sics.load_judge(folder)

    def score(pairs: list[Pair]) -> None:
        for row in sics.score_pairs(judge, pairs, cache=False):
            if row.score is None:
                raise SicsError(f"a pair has no score: {row.error}")

    return score


def time_scoring(
    judge: Path,
    images: list[Path],
    scorer: Callable[[Path], Callable[[list[Pair]], None]] = _scorer,
) -> Figures:
    """Each image is used once, so no cache helps. The first reference's pairs are a warm-up."""
    score, size = scorer(judge), _PAIRS_PER_REFERENCE + 1
    ends = []
    for start in range(0, len(images) - size + 1, size):
        reference, *others = images[start : start + size]
        score([Pair(id=path.name, reference=[reference], generated=path) for path in others])
        ends.append(_now())
    pairs = (len(ends) - 1) * _PAIRS_PER_REFERENCE
    return {"pairs_per_second": pairs / (ends[-1] - ends[0]), "peak_gib": _peak_gib()}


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


if __name__ == "__main__":
    call, result = map(Path, sys.argv[1:])
    function, arguments = pickle.loads(call.read_bytes())
    result.write_text(json.dumps(resolve_name(function)(*arguments)))
