"""Times stock `SFTTrainer` and `sics train` on the same pairs, and compares their losses.

Both times include loading the model and encoding the images. Our feature cache starts empty.
"""

import argparse
import gc
import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForImageTextToText, PrinterCallback
from trl import SFTTrainer

from sics.chat.prompts import assistant, build_messages
from sics.data_prep.sft.build import build_dataset
from sics.images.loading import load_image
from sics.io.jsonl import to_lines
from sics.io.yaml_config import find_config
from sics.pairs import pair_row, read_pairs
from sics.recipe import CPU_RECIPE, Recipe, load_recipe, parse_changes
from sics.train.data.dataset import read_training_data
from sics.train.distributed.ranks import Ranks
from sics.train.job import TrainingJob
from sics.train.lora import lora_config
from sics.train.offline_qwen import save_offline_qwen
from sics.train.train import train_judge
from sics.train.trainer import sft_config, weights_dtype
from sics.vlm.loading import load_inputs, load_weights
from sics.vlm.model_spec import resolve_base

# Both must do the same training, and stock SFT has none of these.
_STOCK_SETTINGS = {
    "digit_weight": 0,
    "squared_error_weight": 0,
    "lite_pairs": 0,
    "group_size": 1,
    "lora_whitening": 0,
    "subject_crop": False,
}


def train_stock(recipe: Recipe) -> list[float]:
    """TRL's own collator, sampler and loss, with our trainer's arguments, text and image sizes."""
    assert recipe.data and recipe.output_dir
    data = read_training_data(recipe.data, Ranks())
    source = resolve_base(recipe, data.info.rubric)
    processor, budget = load_inputs(source).processor, recipe.max_pixels

    def rendered(batch: dict[str, list[int]]) -> dict[str, list[Any]]:
        rows: dict[str, list[Any]] = {"prompt": [], "completion": [], "images": []}
        for item in (data.train[index] for index in batch["index"]):
            messages = build_messages(data.info.rubric, recipe.reply_order, len(item.images) - 1)
            prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
            reply = assistant(item.reply.text(recipe.reply_order))
            full_text = processor.apply_chat_template([*messages, reply]).rstrip()
            images = [source.family.resize(load_image(p, budget), budget) for p in item.images]
            for column, value in zip(
                rows.values(), (prompt, full_text[len(prompt) :], images), strict=True
            ):
                column.append(value)
        return rows

    config = sft_config(TrainingJob(recipe, source, data, recipe.output_dir, Ranks(), None))
    config.remove_unused_columns = False
    config.pad_to_multiple_of = None  # the default, 128 tokens, would slow the baseline down
    trainer = SFTTrainer(
        model=load_weights(source, weights_dtype(recipe)),
        args=config,
        peft_config=lora_config(recipe, source),
        processing_class=processor,
        train_dataset=Dataset.from_dict({"index": range(len(data.train))}).with_transform(rendered),
    )
    trainer.model_accepts_loss_kwargs = True  # else Qwen's loss depends on how a step is split
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]


def train_ours(recipe: Recipe) -> list[float]:
    lines = (train_judge(recipe) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def save_random_model(name: str, folder: Path, device: str) -> str:
    shape = find_config(name.removeprefix("Qwen/"), "model shape", "shapes")
    config = save_offline_qwen(json.loads(shape.read_text()), folder)
    with torch.device(device):
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return str(folder)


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
        model = options.model or load_recipe(options.recipe).model
        if options.random_weights:
            model = save_random_model(model, work / "model", options.device)
        settings = {"model": model, "data": work / "data", **_STOCK_SETTINGS}
        settings |= parse_changes(options.settings)
        seconds, losses = {}, {}
        for name, train in {"ours": train_ours, "stock": train_stock}.items():
            recipe = load_recipe(options.recipe, settings | {"output_dir": work / name})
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
