"""Times `sics train` and LLaMA-Factory on a scaled-down random Qwen2.5-VL-7B, and `group_size`.

Each time is that of a whole process. Our feature cache starts empty.
From the repository's root: python -m scripts.bench_training_peer PAIRS --llama-factory PYTHON
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoModelForImageTextToText

import sics
from scripts.peers import llama_factory_command
from sics.io.yaml_config import shipped_configs
from sics.recipe import GPU_RECIPE
from sics.train.offline_qwen import save_offline_qwen
from tests.helpers import SICS

_NARROWER, _SHALLOWER = 8, 4
_SETTINGS = {"global_batch_size": 8, "precision": "fp32", "activation_checkpointing": False}


def save_small_qwen(folder: Path, texts: list[str]) -> None:
    """The vision encoder, the language model and its head keep their shares of the weights."""
    shape = json.loads(shipped_configs("shapes")["Qwen2.5-VL-7B-Instruct"].read_text())
    text, vision = shape["text_config"], shape["vision_config"]
    for part in text, vision:
        for name in part.keys() & {"hidden_size", "intermediate_size", "out_hidden_size"}:
            part[name] //= _NARROWER
        for name in part.keys() & {"num_hidden_layers", "depth"}:
            part[name] //= _SHALLOWER
    text["vocab_size"] //= _NARROWER * _SHALLOWER
    text |= {"num_attention_heads": 7, "num_key_value_heads": 1}
    text["rope_parameters"]["mrope_section"] = [8, 12, 12]
    vision |= {"num_heads": 2, "fullatt_block_indexes": [7]}
    config = save_offline_qwen(shape, folder, texts)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--subjects", required=True, help="names, separated by commas")
    parser.add_argument("--llama-factory", required=True, help="a Python that has LLaMA-Factory")
    parser.add_argument("--group-sizes", type=int, nargs="+", default=[1, 4])
    options = parser.parse_args()
    everything = sics.read_pairs(options.pairs)
    pairs = [pair for pair in everything if pair.subject in options.subjects.split(",")]
    texts = [rating.explanation or "" for pair in everything for rating in pair.ratings]

    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        sics.write_pairs(work / "pairs.jsonl", pairs)
        sics.build_dataset(work / "pairs.jsonl", work / "data", validation_share=0, sharegpt=True)
        save_small_qwen(work / "model", texts + [sics.load_rubric().text] * 100)
        settings = _SETTINGS | {"model": str(work / "model"), "data": work / "data"}
        recipe = sics.load_recipe(GPU_RECIPE, settings | {"output_dir": work / "peer"})
        commands = {"LLaMA-Factory": llama_factory_command(options.llama_factory, recipe, True)}
        for size in options.group_sizes:
            own = settings | {"group_size": size, "output_dir": work / f"ours-{size}"}
            words = [f"{key}={value}" for key, value in own.items()]
            commands[f"ours, group_size={size}"] = [*SICS, "train", GPU_RECIPE, *words]
        seconds = {}
        for number, (name, command) in enumerate(commands.items()):
            caches = dict.fromkeys(["SICS_CACHE", "HF_DATASETS_CACHE"], str(work / str(number)))
            environment = os.environ | caches | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
            start = time.perf_counter()
            subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
            seconds[name] = time.perf_counter() - start

    references = len({tuple(pair.reference) for pair in pairs})
    print(f"{len(pairs)} pairs of {references} references, {recipe.epochs:g} epochs")
    for name, spent in seconds.items():
        print(f"{name:22}{spent:7.1f} s{seconds['LLaMA-Factory'] / spent:6.2f}×")


if __name__ == "__main__":
    main()
