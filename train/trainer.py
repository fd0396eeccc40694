"""TRL's `SFTTrainer`, configured from a recipe, with the judge's loss and batches."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from sics.recipe import Recipe
from sics.runtime.devices import has_bf16, has_gpu
from sics.vlm.loading import can_use_flash_attention, load_weights, nf4_options
from sics.vlm.plain import PlainInputBuilder
from sics.vlm.processing import Batch, InputBuilder

from .callbacks import diverged
from .checkpoint import CheckpointManager
from .data.collator import ATTENTION, Collator, PackingCollator, PlainCollator
from .data.dataset import TrainExample, TrainingData
from .data.feature_cache import VisionFeatureCache
from .data.sampler import GlobalBatchSampler
from .job import TrainingJob
from .lora import gather_adapter, lora_config, restore_adapter, save_adapter
from .loss import JudgeLoss, count_targets, only_at, predicting

# Hide warnings that the libraries cause themselves: the trainer fills in the generation settings
# and takes over accumulation from Accelerate, and DeepSpeed calls collectives by their old names.
logging.getLogger("transformers.trainer_utils").addFilter(
    lambda record: "PAD/BOS/EOS" not in record.getMessage()
)
logging.getLogger("accelerate.accelerator").addFilter(
    lambda record: "accumulation steps mismatch" not in record.getMessage()
)
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)


def computes_in_bf16(recipe: Recipe) -> bool:
    return has_bf16() if recipe.precision == "auto" else recipe.precision == "bf16"


def weights_dtype(recipe: Recipe) -> torch.dtype:
    """The dtype of the weights. On a CPU it is fp32, as in scoring, even when computing in bf16."""
    return torch.bfloat16 if has_gpu() and computes_in_bf16(recipe) else torch.float32


def sft_config(job: TrainingJob) -> SFTConfig:
    """TRL's config. Create it before the model, so that ZeRO-3 shards the weights as they load."""
    recipe, plan = job.recipe, job.batch_plan
    # The job's DeepSpeed settings and precision override those that `accelerate launch` exported.
    for name in ("ACCELERATE_CONFIG_DS_FIELDS", "ACCELERATE_MIXED_PRECISION"):
        os.environ.pop(name, None)
    config = SFTConfig(
        output_dir=str(CheckpointManager(job.out).scratch),
        max_steps=plan.steps,
        per_device_train_batch_size=plan.micro_batch_size,
        gradient_accumulation_steps=plan.accumulation,
        learning_rate=plan.learning_rate,
        lr_scheduler_type=recipe.schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=recipe.warmup_steps,
        weight_decay=recipe.weight_decay,
        max_grad_norm=recipe.max_grad_norm,
        seed=recipe.seed,
        use_cpu=not has_gpu(),
        bf16=computes_in_bf16(recipe),
        activation_checkpointing=recipe.activation_checkpointing,
        deepspeed=job.deepspeed and job.deepspeed.settings(),
        ddp_find_unused_parameters=False,
        save_strategy="no",  # ValidateAndSaveCallback decides
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    # With several GPUs, one process would wrap the model in DataParallel, which TRL rejects.
    config._n_gpu = min(config.n_gpu, 1)
    if job.deepspeed and not has_gpu():
        import deepspeed

        # Otherwise it spends minutes compiling an all-reduce that only its inference engine calls.
        deepspeed.ops.__compatible_ops__ = {}
        deepspeed.init_distributed("gloo")  # Accelerate does this only for GPUs
    return config


class JudgeTrainer(SFTTrainer):
    def __init__(
        self,
        job: TrainingJob,
        model: Any,
        config: SFTConfig,
        collator: Collator,
        examples: Sequence[TrainExample],
    ) -> None:
        super().__init__(
            model=model,
            args=config,
            peft_config=lora_config(job.recipe, job.source),
            processing_class=collator.inputs.processor,
            data_collator=collator,
            # TRL requires a dataset, but the batches come from `get_train_dataloader`.
            train_dataset=Dataset.from_dict({"id": [item.id for item in job.data.train]}),
        )
        if job.recipe.quantization:
            # TRL has cast the adapter to bf16, in which small updates would round to nothing.
            for weight in filter(lambda weight: weight.requires_grad, self.model.parameters()):
                weight.data = weight.data.float()
        if job.start and job.start.adapter:
            restore_adapter(self.model, job.start.adapter)
        self.remove_callback(PrinterCallback)
        self._job = job
        self._items = examples
        self._loss = JudgeLoss(job.recipe.digit_weight, job.recipe.squared_error_weight)
        # The loss is already normalised over the step, so the trainer must not divide it again.
        self.model_accepts_loss_kwargs = True

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        """With the inherited method, every rank loads the adapter on the first GPU."""
        restore_adapter(self.model, Path(checkpoint))

    def _prepare_inputs(self, inputs: Batch) -> Batch:
        """Under DeepSpeed, the inherited method rounds all floats to bf16."""
        exact = inputs.keys() & {"targets", "preferences"}
        return super()._prepare_inputs(inputs) | {k: inputs[k].to(self.args.device) for k in exact}

    def get_train_dataloader(self) -> DataLoader[Any]:
        job, items = self._job, cast(Any, self._items)
        references = [(item.rubric, item.sides[0].images[:-1]) for item in items]
        sampler = GlobalBatchSampler(
            job.batch_plan, job.ranks.index, lambda: self.state.global_step, references
        )
        # Without its own generator, a loader draws from the same generator as dropout.
        return DataLoader(
            items, batch_sampler=sampler, collate_fn=self.data_collator, generator=torch.Generator()
        )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor]:
        batches = list(islice(epoch_iterator, num_batches))
        totals = torch.stack([count_targets(batch) for batch in batches]).sum(0).to(device)
        # The ranks' gradients are averaged, so each rank divides by the mean of the ranks' counts.
        return batches, self.accelerator.reduce(totals, "sum") / self._job.ranks.count

    def training_step(self, model: Any, inputs: Batch, *others: Any) -> torch.Tensor:
        if not self._job.source.family.fast:
            return super().training_step(model, inputs, *others)
        mlp = self.model.get_base_model().get_decoder().layers[-1].mlp
        with only_at(predicting(inputs).to(self.args.device), mlp):
            return super().training_step(model, inputs, *others)

    def compute_loss(
        self, model: Any, inputs: Batch, num_items_in_batch: torch.Tensor, **_: Any
    ) -> torch.Tensor:
        loss = self._loss(model, inputs, num_items_in_batch)
        if not loss.isfinite():
            step = self.state.global_step + 1
            raise diverged(f"the loss is {loss.item()} at step {step}", self._job)
        return loss

    def save_model(self, output_dir: str, **_: Any) -> None:
        """Save only the adapter. Under ZeRO-2, the inherited method also copies the base model."""
        weights, job = gather_adapter(self.model), self._job
        if not all(value.isfinite().all() for value in weights.values()):
            raise diverged(f"the adapter is not finite after step {self.state.global_step}", job)
        if job.ranks.is_main:
            save_adapter(self.model, weights, job.source, Path(output_dir))

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Skip TRL's model card. `write_vlm_card` writes the judge's."""


def _packs_batches(job: TrainingJob) -> bool:
    # In a packed batch, a branch costs one token. Otherwise it repeats its whole example.
    has_branches = any(r.has_probabilities and 10 in r.levels for r in job.data.info.rubrics)
    return job.source.family.fast and (job.recipe.group_size > 1 or has_branches)


def load_base_model(job: TrainingJob, config: SFTConfig) -> Any:
    """Load the weights, with the attention implementations that the images and batches need."""
    recipe, source, dtype = job.recipe, job.source, weights_dtype(job.recipe)
    options: dict[str, Any] = {}
    if source.family.fast:
        flash = recipe.flash_attention and can_use_flash_attention(dtype)
        fastest = "flash_attention_2" if flash else "sdpa"
        text = ATTENTION if _packs_batches(job) else fastest
        vision = fastest if source.family.packs_images else "sdpa"
        options["attn_implementation"] = {"": text, "text_config": text, "vision_config": vision}
    if recipe.quantization:
        options |= nf4_options(source, dtype, str(config.device))
    return load_weights(source, dtype, **options)


def build_collator(
    job: TrainingJob,
    model: Any,
    inputs: InputBuilder,
    features: VisionFeatureCache,
    seen: TrainingData,
) -> Collator:
    if _packs_batches(job):
        return PackingCollator(inputs, features, seen, model)
    if isinstance(inputs, PlainInputBuilder):
        return PlainCollator(inputs, features, seen)
    return Collator(inputs, features, seen)
