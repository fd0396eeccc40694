"""Training and scoring as the documentation of TRL and transformers shows, for comparisons."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset
from peft import LoraConfig

from sics.dataset import TRAIN_FILE
from sics.doctor.worker import StockJudge
from sics.judge_folder import read_judge_info
from sics.recipe import Recipe
from sics.records import Pair
from sics.runtime.devices import Runtime, flash_attention_problem, has_bf16, has_gpu

# The recipe's settings that `SFTConfig` has under the same name.
_SAME_NAME = {"learning_rate", "warmup_steps", "weight_decay", "max_grad_norm", "seed"}
_SAME_NAME |= {"activation_checkpointing"}

# Random weights never end a reply. A trained judge's has about this many tokens.
_REPLY_TOKENS = 50


def stock_scorer(judge: Path) -> Callable[[Sequence[Pair]], None]:
    stock = StockJudge(judge)
    model = stock.load(Runtime().resolve())
    lengths = {"min_new_tokens": _REPLY_TOKENS, "max_new_tokens": _REPLY_TOKENS}

    def generate(pairs: Sequence[Pair]) -> None:
        model.generate(**stock.batch(pairs).to(model.device), **lengths, do_sample=False).cpu()

    return generate


def train_stock(recipe: Recipe) -> list[float]:
    """Train the judge in `output_dir` again, with TRL's collator, sampler and loss.

    It returns the losses, and saves nothing.
    """
    from trl import SFTConfig, SFTTrainer

    assert recipe.data and recipe.output_dir
    stock, data = StockJudge(out := recipe.output_dir), recipe.data
    if info := read_judge_info(out):
        recipe = recipe.as_started(info.settings)  # with a number for each `auto`
    rows = [json.loads(line) for line in (data / TRAIN_FILE).read_text("utf-8").splitlines()]

    def rendered(batch: dict[str, list[int]]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {"prompt": [], "completion": [], "images": []}
        for row in (rows[index] for index in batch["index"]):
            prompt = stock.processor.apply_chat_template(row["prompt"], add_generation_prompt=True)
            whole = stock.processor.apply_chat_template(row["prompt"] + row["completion"])
            columns["prompt"].append(prompt)
            columns["completion"].append(whole[len(prompt) :].rstrip())
            columns["images"].append(stock.images([data / path for path in row["images"]]))
        return columns

    bf16 = has_bf16() if recipe.precision == "auto" else recipe.precision == "bf16"
    size = min(recipe.batch_size, total := int(recipe.global_batch_size))
    config = SFTConfig(
        output_dir=str(out),
        num_train_epochs=float(recipe.epochs),
        max_steps=recipe.max_steps or -1,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=total // size,
        lr_scheduler_type=recipe.schedule.replace("constant", "constant_with_warmup"),
        **recipe.model_dump(include=_SAME_NAME),
        use_cpu=not has_gpu(),
        bf16=bf16,
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
        max_length=None,
        remove_unused_columns=False,
    )
    config._n_gpu = min(config.n_gpu, 1)
    flash = recipe.flash_attention and bf16 and not flash_attention_problem()
    attention = "flash_attention_2" if flash else "sdpa"
    model = stock.load_base(bf16 and has_gpu(), str(config.device), attn_implementation=attention)
    lora = LoraConfig.from_pretrained(out)
    lora.inference_mode = False
    trainer = SFTTrainer(
        model=model,
        args=config,
        peft_config=lora,
        processing_class=stock.processor,
        train_dataset=Dataset.from_dict({"index": range(len(rows))}).with_transform(rendered),
    )
    trainer.model_accepts_loss_kwargs = True  # else Qwen's loss depends on how a step is split
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return [row["loss"] for row in trainer.state.log_history if "loss" in row]
