"""Times the scoring of a DSH-shaped load: 12 images per reference, each with a cold cache.

It times the usual way (transformers' `generate` of the whole reply, at its best batch size), ours
at each precision, ours through HTTP, `lite`, `dinov2`, a stock vLLM server, and the floor: only the
vision encoder, on the distinct images. They take turns, one reference at a time, so that changes in
the machine's speed affect all of them equally. `lite` also runs alone, to measure its memory.
From the repository's root: python -m scripts.bench_scoring PAIRS --model JUDGE
"""

import argparse
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

import sics
from scripts.peers import stock_vllm
from scripts.usage import measure
from sics.chat.prompts import before_score, build_messages
from sics.images.loading import load_image
from sics.judges.conversation import MAX_EXPLANATION_TOKENS
from sics.runtime.devices import Runtime
from sics.vlm.engine import CachedVisionEncoder
from sics.vlm.loading import load_inputs, load_model
from sics.vlm.model_spec import resolve_model
from sics.vlm.subject_crop import load_cropper
from tests.helpers import SICS, served

_PAIRS_PER_REFERENCE = 12
_OTHER_JUDGES = ("lite", "dinov2")

Pairs = Sequence[sics.Pair]
Clock = Callable[[], float]


class Stock:
    """The judge's model, run as transformers' documentation shows."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.source = resolve_model(name)
        self.inputs = load_inputs(self.source)
        self.model = load_model(self.source, runtime)
        self._crop = load_cropper(self.source.prompting)

    def images(self, paths: Sequence[Path]) -> list[Any]:
        budget = self.source.prompting.max_pixels
        images = self._crop([load_image(path, budget) for path in paths], False)
        return [self.source.family.resize(image, budget) for image in images]

    def batch(self, pairs: Pairs, opening: str = "") -> Any:
        prompting, processor = self.source.prompting, self.inputs.processor
        messages = build_messages(prompting.rubric, prompting.reply_order, 1)
        reply = [{"role": "assistant", "content": [{"type": "text", "text": opening}]}]
        flags = {"continue_final_message" if opening else "add_generation_prompt": True}
        text = processor.apply_chat_template(messages + reply if opening else messages, **flags)
        return processor(
            text=[text] * len(pairs),
            images=[self.images(pair.images) for pair in pairs],
            padding=True,
            padding_side="left",
            add_special_tokens=False,
            return_tensors="pt",
        ).to(self.model.device)

    def generate(self, pairs: Pairs, size: int) -> None:
        end = self.inputs.end_id
        for start in range(0, len(pairs), size):
            self.model.generate(
                **self.batch(pairs[start : start + size]),
                max_new_tokens=MAX_EXPLANATION_TOKENS,
                eos_token_id=end,
                pad_token_id=end,
            ).cpu()

    @torch.no_grad()
    def unbatched(self, pair: sics.Pair, explanation: str | None) -> float:
        opening = before_score(self.source.prompting.reply_order, explanation)
        logits = self.model(**self.batch([pair], opening), logits_to_keep=1).logits[0, -1]
        probabilities = logits[self.inputs.digit_ids].float().softmax(-1).cpu()
        return float(probabilities @ torch.tensor(self.source.prompting.rubric.levels).float())

    def floor(self, pairs: Pairs, clock: Clock) -> float:
        """The seconds spent in the vision encoder, excluding decoding and resizing."""
        paths = list(dict.fromkeys(path for pair in pairs for path in pair.images))
        pixels = list(map(self.inputs.prepare, self.images(paths)))
        size, start = CachedVisionEncoder(self.inputs, self.model).pass_size, clock()
        for at in range(0, len(pixels), size):
            self.inputs.encode_prepared(self.model, pixels[at : at + size])
        return clock() - start


def dsh_shaped(path: Path, references: int) -> list[Pairs]:
    """The file's images, split into groups in which only the reference is repeated."""
    images = sorted({image for pair in sics.read_pairs(path) for image in pair.images})
    if len(images) < references * (_PAIRS_PER_REFERENCE + 1):
        raise SystemExit(f"{path} has too few images for {references} references")
    groups = [images[i::references][: _PAIRS_PER_REFERENCE + 1] for i in range(references)]
    return [
        [sics.Pair(id=str(image), reference=[first], generated=image) for image in rest]
        for first, *rest in groups
    ]


def cpu_seconds() -> float:
    """Of this process and of the servers that it started."""
    servers = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(server.cpu_times()[:2]) for server in servers)


def time_with(clock: Clock, work: Callable[[], Any]) -> tuple[float, Any]:
    start = clock()
    result = work()
    return clock() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a pairs file, for its images")
    parser.add_argument("--model", required=True, help="a judge folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--endpoint", help="a fresh server of that judge; by default one is started"
    )
    parser.add_argument("--references", type=int, default=2)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4, 12])
    parser.add_argument("--precisions", nargs="*", default=["bf16", "int8"], help="to time as well")
    parser.add_argument("--vllm", help="a Python that has vLLM, to time a stock server too")
    parser.add_argument("--only-peers", action="store_true", help="time only ours and its peers")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: count CPU seconds"
    )
    options = parser.parse_args()
    clock = cpu_seconds if options.cpu_time else time.perf_counter
    timed = partial(time_with, clock)

    runtime = Runtime(options.device).resolve()
    warm_up, *groups = dsh_shaped(options.pairs, options.references + 1)
    # Before any model loads: a child's peak starts at its parent's.
    images = [*groups[0][0].reference, *(pair.generated for group in groups for pair in group)]
    everything = not options.only_peers
    if everything:
        lite = measure("score", "--no-cache", f"--device={runtime.device}", *map(str, images))
        print(f"lite's peak memory: {lite.peak_mib:.0f} MiB")
    stock = Stock(options.model, runtime)
    load = partial(sics.load_judge, options.model, device=runtime.device)
    judges = {"ours": load()} | {f"ours, {p}": load(precision=p) for p in options.precisions}
    judges |= {n: sics.load_judge(n, device=runtime.device) for n in _OTHER_JUDGES if everything}
    seconds: dict[str, float] = defaultdict(float)
    rows = defaultdict(list)
    with ExitStack() as stack:
        if everything:
            command = [*SICS, "serve", options.model, f"--device={runtime.device}"]
            server = served(*command, stderr=subprocess.DEVNULL)
            url = options.endpoint or stack.enter_context(server)
            judges["ours, through HTTP"] = sics.load_judge(url)
        if vllm := options.vllm and stack.enter_context(stock_vllm(options.vllm, stock.source)):
            vllm([stock.images(warm_up[0].images)])
        stock.generate(warm_up[:1], 1)
        for judge in judges.values():
            sics.score_pairs(judge, warm_up[:1], cache=False)
        for pairs in groups:
            for size in options.batch_sizes:
                seconds[f"usual, batch {size}"] += timed(partial(stock.generate, pairs, size))[0]
            if vllm:
                cropped = [stock.images(pair.images) for pair in pairs]
                seconds["stock vLLM"] += timed(partial(vllm, cropped))[0]
            if everything:
                seconds["floor"] += stock.floor(pairs, clock)
            for name, judge in judges.items():
                spent, scores = timed(partial(sics.score_pairs, judge, pairs, cache=False))
                seconds[name] += spent
                if name not in _OTHER_JUDGES:
                    rows[name] += scores

    pairs = [pair for group in groups for pair in group]
    alone = [
        stock.unbatched(pair, row.explanation) if everything else row.score
        for pair, row in zip(pairs, rows["ours"], strict=True)
    ]
    usual = min(spent for name, spent in seconds.items() if name.startswith("usual"))
    order, threads = stock.source.prompting.reply_order, torch.get_num_threads()
    print(f"{len(pairs)} pairs, {order}, {runtime.precision}, {runtime.device}, {threads} threads")
    print(f"{'':20}s/pair  × usual  × ours  score gap")
    for name, spent in seconds.items():
        gaps = [abs(row.score - score) for row, score in zip(rows[name], alone, strict=False)]
        print(
            f"{name:20}{spent / len(pairs):6.2f}{usual / spent:9.2f}"
            f"{seconds['ours'] / spent:8.2f}  "
            f"{f'{max(gaps):.1e}' if gaps else ''}"
        )


if __name__ == "__main__":
    main()
