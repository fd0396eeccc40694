"""A judge's work, done as the documentation of TRL and transformers shows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig, PeftModel
from PIL.Image import Image

from sics.chat.prompts import assistant, before_score, build_messages
from sics.dataset import TRAIN_FILE
from sics.images.loading import load_image
from sics.judge_folder import read_judge_info
from sics.recipe import Recipe
from sics.records import Pair
from sics.runtime.devices import Runtime, flash_attention_problem, has_bf16, has_gpu
from sics.vlm.loading import nf4_options
from sics.vlm.model_spec import resolve_model

# The recipe's settings that `SFTConfig` has under the same name.
_SAME_NAME = {"learning_rate", "warmup_steps", "weight_decay", "max_grad_norm", "seed"}
_SAME_NAME |= {"activation_checkpointing"}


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

    def generate(self, model: Any, pairs: Sequence[Pair], tokens: int) -> None:
        batch = self.batch(pairs).to(model.device)
        model.generate(**batch, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False).cpu()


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
