"""Other tools, as the benchmarks run them. Each has its own environment, and is no dependency."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from openai import OpenAI
from PIL.Image import Image

import sics
from sics.chat.prompts import build_messages
from sics.images.loading import data_url
from sics.judges.conversation import MAX_EXPLANATION_TOKENS
from sics.recipe import Recipe
from sics.vlm.model_spec import ModelSpec
from tests.helpers import served

_NO_TELEMETRY = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@contextmanager
def stock_vllm(python: str, judge: ModelSpec) -> Iterator[Callable[[Sequence[list[Image]]], None]]:
    """Serve the merged judge. The function asks for some pairs' whole replies, all at once."""
    with TemporaryDirectory() as merged:
        sics.export_judge(str(judge.adapter), merged)
        command = [python, "-m", "vllm.entrypoints.openai.api_server", f"--model={merged}"]
        command += [
            "--host=127.0.0.1",
            "--dtype=float32",
            "--enforce-eager",
            "--max-model-len=1024",
        ]
        command += ["--chat-template-content-format=openai", '--limit-mm-per-prompt={"image": 2}']
        with served(*command, env=os.environ | _NO_TELEMETRY, stdout=subprocess.DEVNULL) as url:
            client = OpenAI(base_url=url, api_key="none", timeout=3600)
            (message,) = build_messages(judge.prompting.rubric, judge.prompting.reply_order, 1)

            def ask(images: list[Image]) -> None:
                urls = ({"type": "image_url", "image_url": {"url": data_url(i)}} for i in images)
                content = [next(urls) if p["type"] == "image" else p for p in message["content"]]
                messages = [{"role": "user", "content": content}]
                client.chat.completions.create(
                    model=merged,
                    messages=messages,
                    temperature=0,
                    max_tokens=MAX_EXPLANATION_TOKENS,
                )

            with ThreadPoolExecutor(32) as pool:
                yield lambda pairs: list(pool.map(ask, pairs))


def llama_factory_command(python: str, recipe: Recipe, on_cpu: bool) -> list[str]:
    """The recipe's plain SFT, on the ShareGPT files in its `data`."""
    assert recipe.output_dir
    settings = {
        "model_name_or_path": recipe.model,
        "template": "qwen2_vl",
        "dataset_dir": str(recipe.data),
        "dataset": "sics_train",
        "output_dir": str(recipe.output_dir),
        "stage": "sft",
        "do_train": True,
        "finetuning_type": "lora",
        "lora_rank": recipe.lora_rank,
        "lora_alpha": recipe.lora_alpha,
        "lora_target": "all",
        "freeze_vision_tower": True,
        "image_max_pixels": recipe.max_pixels,
        "cutoff_len": recipe.max_length,
        "per_device_train_batch_size": recipe.batch_size,
        "gradient_accumulation_steps": recipe.global_batch_size // recipe.batch_size,
        "learning_rate": recipe.learning_rate,
        "num_train_epochs": recipe.epochs,
        "lr_scheduler_type": recipe.schedule,
        "warmup_steps": recipe.warmup_steps,
        "disable_gradient_checkpointing": not recipe.activation_checkpointing,
        "bf16": recipe.precision == "bf16",
        "use_cpu": on_cpu,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    (path := Path(f"{recipe.output_dir}.yaml")).write_text(yaml.safe_dump(settings))
    return [python, "-m", "llamafactory.cli", "train", str(path)]
