"""Chooses the recipe of a run from the GPUs that it trains on."""

from collections.abc import Sequence

from sics.recipe import CPU_RECIPE
from sics.runtime.devices import refuse_unusable_gpu
from sics.runtime.gpus import Gpu
from sics.runtime.logs import counted, log

from .options import RunOptions

MULTI_GPU_RECIPE = "qwen2.5-vl-7b-multi-gpu"
ONE_GPU_RECIPE = "qwen2.5-vl-7b-1gpu"
QLORA_RECIPE = "qwen2.5-vl-7b-16gb"

# A card reports less than its nominal size: an A100 39.4 GiB, an L4 22.0 and a T4 14.6.
_40_GB, _24_GB, _16_GB = 38, 21, 14


def default_recipe(options: RunOptions, gpus: Sequence[Gpu]) -> str:
    if not gpus and options.dry_run and (options.processes > 1 or options.deepspeed):
        log.info(
            f"This machine has no GPU, so the plan is for {counted(options.processes, 'GPU')} "
            f"with 40 GB. To plan for CPUs, add --recipe {CPU_RECIPE}."
        )
        gpus = [Gpu("A100", _40_GB, bf16=True)] * options.processes
    if not gpus:
        refuse_unusable_gpu()
    used = gpus[: options.processes]
    memory = min((gpu.memory_gib for gpu in used), default=0)
    if memory < _16_GB:
        return CPU_RECIPE
    if not all(gpu.bf16 for gpu in used):
        return QLORA_RECIPE
    if options.processes > 1 and memory >= _40_GB:
        return MULTI_GPU_RECIPE
    shards_weights = options.deepspeed == "zero3" and len(used) > 1
    if memory >= _24_GB or shards_weights or options.deepspeed == "zero3-offload":
        return ONE_GPU_RECIPE
    return QLORA_RECIPE
