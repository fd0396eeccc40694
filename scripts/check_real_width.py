"""Trains for one step and gives one verdict at Qwen2.5-VL-7B's real size, except for its depth.

The weights are random and in bf16. The width, the vocabulary, the vision encoder and the image size
are the real ones. It runs on the CPU, through the tests' simulated GPU, so it takes the code path
of a GPU.
"""

import argparse
import math
import os
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import trl.trainer.sft_trainer  # noqa: F401  (the simulation comes after the libraries)

import sics
from sics.doctor.random_model import describe_model, save_random_weights
from sics.doctor.steps import read_losses, shape_of
from tests.gpu import simulated

_RECIPE = "qwen2.5-vl-7b-multi-gpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="it trains on the first two pairs")
    parser.add_argument("--layers", type=int, default=4, help="of the language model's 28")
    options = parser.parse_args()
    pairs = sics.read_pairs(options.pairs)[:2]

    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ |= {"SICS_CACHE": str(work / "cache"), "DS_ACCELERATOR": "cpu"}
        sics.write_pairs(work / "pairs.jsonl", pairs)
        sics.build_dataset(work / "pairs.jsonl", work / "data", validation_share=0)
        shape = shape_of(sics.load_recipe(_RECIPE))
        shape["text_config"]["num_hidden_layers"] = options.layers
        model = describe_model(shape, work / "model", work / "data")
        save_random_weights(model, work / "model")
        print(f"{model.num_parameters():,} parameters, with {options.layers} language layers")

        simulated.install()
        settings = {"model": str(work / "model"), "data": work / "data", "output_dir": work / "out"}
        recipe = sics.load_recipe(_RECIPE, settings | {"max_steps": 1, "warmup_steps": 0})
        start = time.perf_counter()
        (loss,) = read_losses(judge := sics.train_judge(recipe))
        print(f"one step: loss {loss:.3f}, {time.perf_counter() - start:.0f} s")
        start = time.perf_counter()
        verdict = sics.load_judge(judge).score(pairs[0].reference, pairs[0].generated)
        print(f"one verdict: {verdict.score} {verdict.error or ''}", end=", ")
        print(f"{time.perf_counter() - start:.0f} s")

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"matrix products: {dict(simulated.products)}; peak memory {peak:.1f} GiB")
    if verdict.score is None or not math.isfinite(loss + verdict.score):
        raise SystemExit("the loss or the score is missing")


if __name__ == "__main__":
    main()
