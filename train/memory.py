"""Estimates the memory that training needs per GPU, and suggests fixes when it runs out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from sics.errors import InputError, SicsError
from sics.recipe import CPU_RECIPE
from sics.runtime.batches import is_out_of_memory
from sics.runtime.devices import GIB, has_bf16, has_gpu

from .data.sampler import BatchPlan
from .job import TrainingJob
from .launch import DeepSpeedConfig
from .lora import ModelSummary

VALIDATION_BATCH_FACTOR = 4
"""Without gradients, a larger batch fits in memory."""

_FP32 = 4
_NF4 = 4.127 / 8
"""Bytes per weight, with the constants of double quantisation."""
_CUDA_AND_BUFFERS = 2 * 2**30
_ALLOCATOR_OVERHEAD = 1.2


@dataclass(frozen=True)
class TokenCounts:
    """The longest example, which sets the size of the largest forward pass."""

    tokens: int
    reply_tokens: int


def estimate_memory(
    model: ModelSummary,
    schedule: BatchPlan,
    deepspeed: DeepSpeedConfig | None,
    longest: TokenCounts,
) -> dict[str, float]:
    """The estimated bytes per GPU, by use."""
    recipe, text, processes = schedule.recipe, model.text_config, schedule.processes
    width = _FP32 if recipe.precision == "fp32" or (has_gpu() and not has_bf16()) else 2
    weights: float = model.base_parameters * width
    if recipe.quantization:
        # One matrix at a time is restored for its product.
        restored = text.hidden_size * text.intermediate_size * width
        weights += restored - model.layer_parameters * (width - _NF4)
    if deepspeed and deepspeed.stage == 3:
        # A rank's shard, and full copies of the modules in use, which DeepSpeed keeps for reuse.
        shard = 0 if deepspeed.offloads("param") else weights / processes
        weights = min(weights, shard + width * 2 * text.vocab_size * text.hidden_size)
    # The adapter and its gradients, then AdamW's two moments.
    optimiser: float = 2 * _FP32 * model.trainable_parameters
    if deepspeed and deepspeed.stage:
        optimiser = 0 if deepspeed.offloads("optimizer") else optimiser / processes
    tokens = schedule.micro_batch_size * longest.tokens
    layer = tokens * layer_activations(text.hidden_size, text.intermediate_size, width)
    stored = tokens * text.hidden_size * width if recipe.activation_checkpointing else layer
    reply_tokens = schedule.micro_batch_size * longest.reply_tokens
    logits = reply_tokens * text.vocab_size * (width + 3 * _FP32)
    activations = text.num_hidden_layers * stored + layer + logits
    # Validation keeps the keys and values of a larger batch, and one layer's activations.
    head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    cache = tokens * text.num_hidden_layers * 2 * heads * head_size * width
    validation = VALIDATION_BATCH_FACTOR * (cache + layer)
    return {
        "weights": weights,
        "adapter and optimiser": 2 * _FP32 * model.trainable_parameters + optimiser,
        "activations": _ALLOCATOR_OVERHEAD * activations,
        "more for validation": _ALLOCATOR_OVERHEAD * max(0, validation - activations),
        "CUDA and buffers": _CUDA_AND_BUFFERS,
    }


def layer_activations(hidden: int, intermediate: int, width: int) -> int:
    """The bytes that one decoder layer with LoRA stores per token for the backward pass."""
    return 2 * hidden * _FP32 + (6 * hidden + 3 * intermediate) * width


def check_cpu_memory(job: TrainingJob, parameters: int) -> None:
    """Without a GPU, too many weights would not raise an error. The system would end a process."""
    if has_gpu() or job.recipe.quantization:
        return
    copies = job.ranks.local_count / (job.ranks.count if job.zero_stage == 3 else 1)
    needed, memory = copies * parameters * _FP32, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"torch finds no GPU, and the weights need {needed / GIB:.0f} GiB on the CPU, which "
            f"has {memory / GIB:.0f} GiB. Run `sics doctor` if there should be a GPU, or use the "
            f"{CPU_RECIPE} recipe."
        )


@contextmanager
def explaining_out_of_memory(job: TrainingJob) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        recipe, size = job.recipe, job.batch_plan.micro_batch_size
        offloads = job.deepspeed and job.deepspeed.offloads("param")
        fixes = {
            f"a batch_size below {size}": size > 1,
            "activation_checkpointing=true": not recipe.activation_checkpointing,
            "--deepspeed zero3, with several GPUs": job.zero_stage != 3 and not recipe.quantization,
            "quantization=nf4": job.zero_stage != 3 and not recipe.quantization,
            "--deepspeed zero3-offload": not (offloads or recipe.quantization),
            f"a max_pixels below {recipe.max_pixels}": True,
        }
        advice = "; ".join(fix for fix, applies in fixes.items() if applies)
        raise SicsError(f"out of memory. In order, try: {advice}.") from error
