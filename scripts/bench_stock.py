"""Times training and scoring beside stock TRL and transformers, at a recipe's real size.

The weights are random, so only the model's shape is needed. A 7B model needs a GPU.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.stock import stock_scorer, train_stock
from sics.doctor import steps
from sics.doctor.workspace import StepFailed, StepSkipped, Workspace
from sics.recipe import load_recipe

_IMPORT_PATH = {"PYTHONPATH": str(Path(__file__).parents[1])}


def compare(work: Workspace, rate: str, function: str, *arguments: object, stock: object) -> None:
    ours = work.compute(function, *arguments)
    print(f"{rate}: ours {ours[rate]:.3g}, with a peak of {ours['peak_gib']:.1f} GiB")
    theirs = work.compute(function, *arguments, stock, environment=_IMPORT_PATH)
    print(f"{rate}: stock {theirs[rate]:.3g}, with a peak of {theirs['peak_gib']:.1f} GiB")
    print(f"ours is {ours[rate] / theirs[rate]:.2f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", help="a shipped name or a file")
    recipe = load_recipe(parser.parse_args().recipe)
    with TemporaryDirectory() as scratch:
        work = Workspace(Path(scratch))
        try:
            steps.recipe_model(recipe, work, {})
            short = steps.shortened(recipe, work)
            compare(work, "examples_per_second", "worker:time_training", short, stock=train_stock)
            scored = short.output_dir, steps.sample_images(work)
            compare(work, "pairs_per_second", "worker:time_scoring", *scored, stock=stock_scorer)
        except (StepFailed, StepSkipped) as stop:
            raise SystemExit(stop.reason) from stop


if __name__ == "__main__":
    main()
