"""Times stock `SFTTrainer` and `sics train` on the same pairs, and compares their losses.

Both times include loading the model and encoding the images. Our feature cache starts empty.
"""

import argparse
import gc
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from scripts.stock import train_stock
from sics.data_prep.sft.build import build_dataset
from sics.doctor.random_model import describe_model, save_random_weights
from sics.doctor.steps import PLAIN_SETTINGS, read_losses, shape_of
from sics.io.jsonl import to_lines
from sics.pairs import pair_row, read_pairs
from sics.recipe import CPU_RECIPE, Recipe, load_recipe, parse_changes
from sics.train.train import train_judge

# Both must do the same training, and stock SFT has none of these.
_STOCK_SETTINGS = PLAIN_SETTINGS | {
    "digit_weight": 0,
    "squared_error_weight": 0,
    "group_size": 1,
}


def train_ours(recipe: Recipe) -> list[float]:
    return read_losses(train_judge(recipe))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("settings", nargs="*", help="changes to the recipe, as key=value")
    parser.add_argument("--subjects", required=True, help="names, separated by commas")
    parser.add_argument("--recipe", default=CPU_RECIPE)
    parser.add_argument("--model", help="a hub id or a folder; by default the recipe's")
    parser.add_argument("--random-weights", action="store_true", help="use only the model's shape")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_intermixed_args()
    if options.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    subjects = options.subjects.split(",")
    pairs = [pair for pair in read_pairs(options.pairs) if pair.subject in subjects]
    if unknown := set(subjects) - {pair.subject for pair in pairs}:
        parser.error(f"no pair has the subject {', '.join(unknown)}")

    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["SICS_CACHE"] = str(work / "cache")
        (work / "pairs.jsonl").write_text(to_lines(pair_row(pair, work) for pair in pairs))
        build_dataset(work / "pairs.jsonl", work / "data", validation_share=0)
        settings = {"data": work / "data", "output_dir": work / "judge", **_STOCK_SETTINGS}
        settings |= {"model": options.model} if options.model else {}
        recipe = load_recipe(options.recipe, settings | parse_changes(options.settings))
        if options.random_weights:
            folder = work / "model"
            save_random_weights(describe_model(shape_of(recipe), folder, work / "data"), folder)
            recipe = recipe.model_copy(update={"model": str(folder), "model_revision": None})
        seconds, losses = {}, {}
        for name, train in {"ours": train_ours, "stock": train_stock}.items():
            gc.collect()
            start = time.perf_counter()
            losses[name] = train(recipe)
            seconds[name] = time.perf_counter() - start

    gap = max(abs(a - b) for a, b in zip(*losses.values(), strict=True))
    images = len({image for pair in pairs for image in pair.images})
    print(f"{len(pairs)} pairs, {images} images, {len(losses['ours'])} steps")
    for name, curve in losses.items():
        print(f"{name:6}{seconds[name]:7.1f} s, loss {curve[0]:.5f} to {curve[-1]:.5f}")
    print(f"ours is {seconds['stock'] / seconds['ours']:.2f}× as fast; losses within {gap:.1e}")


if __name__ == "__main__":
    main()
