"""The steps that train the tiny model. Each must give the losses of one process in fp32."""

import json
import math
import os
import signal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sics.judge_folder import checkpoints_of, read_judge_info
from sics.recipe import GPU_RECIPE, load_recipe
from sics.runtime.devices import flash_attention_problem
from sics.runtime.extras import installed

from .report import Figures, StepSkipped, expect
from .workspace import Workspace

REFERENCE = "training"

_TINY_SHAPE = {
    "tie_word_embeddings": False,
    "text_config": {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "vocab_size": 1024,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e6,
            "mrope_section": [8, 12, 12],
        },
    },
    "vision_config": {
        "depth": 2,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 128,
        "fullatt_block_indexes": [1],
    },
}
_STEPS, _STOP_AT = 12, 2
_SETTINGS = {
    "max_pixels": 112 * 112,
    "max_steps": _STEPS,
    "eval_steps": _STEPS,
    "batch_size": 2,
    "learning_rate": 0.003,
    "digit_weight": 0.25,
    "squared_error_weight": 0.1,
    "flash_attention": False,
}
# The most that a step's loss may differ, as a fraction of it.
_TOLERANCE = {"fp32": 1e-3, "bf16": 0.01, "nf4": 0.1}


def tiny_model(work: Workspace, figures: Figures) -> None:
    made = work.compute("random_model:prepare", work.folder, _TINY_SHAPE, True)
    figures["parameters"] = made["parameters"]


def in_fp32(work: Workspace, figures: Figures) -> None:
    _train_here(work, figures, REFERENCE, precision="fp32")
    first, *_, last = figures["losses"]
    figures |= {"first_loss": first, "last_loss": last}
    expect(last < 0.9 * first, f"the model does not learn: the loss went from {first} to {last}")


def in_bf16(work: Workspace, figures: Figures) -> None:
    if not all(gpu.bf16 for gpu in work.gpus):
        raise StepSkipped("this GPU has no bf16")
    _train_here(work, figures, "bf16", precision="bf16")
    expect("torch.bfloat16" in figures["dtypes"], "no layer computed in bf16")
    _compare(work, figures, REFERENCE, "bf16")


def with_flash_attention(work: Workspace, figures: Figures) -> None:
    if problem := flash_attention_problem():
        raise StepSkipped(problem)
    # Grouped examples have an attention of their own.
    _train_here(work, {}, "sdpa", group_size=1)
    _train_here(work, figures, "flash", group_size=1, flash_attention=True)
    expect("flash_attention_2" in figures["attention"], "training did not use FlashAttention")
    _compare(work, figures, "sdpa", "bf16")


def with_qlora(work: Workspace, figures: Figures) -> None:
    if not installed("qlora"):
        raise StepSkipped("bitsandbytes is not installed")
    _train_here(work, figures, "qlora", quantization="nf4")
    expect("torch.uint8" in figures["dtypes"], "no layer had 4-bit weights")
    _compare(work, figures, REFERENCE, "nf4")


def under_zero(stage: int, work: Workspace, figures: Figures) -> None:
    if not find_spec("deepspeed"):
        raise StepSkipped("DeepSpeed is not installed")
    work.run(*_command(work, f"zero{stage}"), f"--deepspeed=zero{stage}")
    _check_processes(work, figures, f"zero{stage}", stage)


def stopped_and_resumed(work: Workspace, figures: Figures) -> None:
    words, judge = [*_command(work, "resumed"), "save_steps=1"], work.folder / "resumed"
    with work.started(*words) as process:
        work.wait_until(lambda: max(checkpoints_of(judge), default=0) >= _STOP_AT, process)
        process.terminate()
        work.wait_until(lambda: process.returncode is not None, process)
        figures["stopped_at_step"] = step = max(checkpoints_of(judge), default=_STEPS)
        stopped = process.returncode == 128 + signal.SIGTERM and step < _STEPS
        expect(stopped, f"SIGTERM did not stop it with a checkpoint (status {process.returncode})")
    work.run(*words)
    expect(f"Resuming after step {step}" in work.output, f"it did not resume after step {step}")
    _check_processes(work, figures, "resumed", None)


def _processes(work: Workspace) -> int:
    return len(work.gpus) or min(2, os.cpu_count() or 1)


def _precision(work: Workspace) -> str:
    return "bf16" if work.gpus and all(gpu.bf16 for gpu in work.gpus) else "fp32"


def _settings(work: Workspace, name: str) -> dict[str, Any]:
    folders = {key: str(work.folder / key) for key in ("model", "data")}
    # With 1, 2, 4 or 8 GPUs the examples are the same, so the losses of machines can be compared.
    batch = {"global_batch_size": math.lcm(8, _processes(work)), "precision": _precision(work)}
    return _SETTINGS | folders | batch | {"output_dir": work.folder / name}


def _command(work: Workspace, name: str) -> list[str]:
    changes = [f"{key}={value}" for key, value in _settings(work, name).items()]
    return ["train", GPU_RECIPE, f"--processes={_processes(work)}", *changes]


def _train_here(work: Workspace, figures: Figures, name: str, **changes: object) -> None:
    recipe = load_recipe(GPU_RECIPE, _settings(work, name) | changes)
    figures |= work.compute("observed:train", recipe)
    figures["losses"] = read_losses(work.folder / name)
    expect(not work.gpus or figures["devices"] == ["cuda"], "training did not run on the GPU")


def _check_processes(work: Workspace, figures: Figures, name: str, stage: int | None) -> None:
    info = read_judge_info(work.folder / name)
    ran = info and (info.training.processes, info.training.zero_stage)
    figures |= {"processes": _processes(work), "precision": _precision(work)}
    figures["losses"] = read_losses(work.folder / name)
    expect(ran == (_processes(work), stage), f"the judge records processes and a stage of {ran}")
    _compare(work, figures, REFERENCE, _precision(work))


def _compare(work: Workspace, figures: Figures, other: str, precision: str) -> None:
    losses, expected = figures["losses"], read_losses(work.folder / other)
    expect(len(losses) == len(expected), f"it logged {len(losses)} of {len(expected)} steps")
    gaps = [abs(loss / wanted - 1) for loss, wanted in zip(losses, expected, strict=True)]
    figures |= {"loss_gap": max(gaps), "tolerance": (limit := _TOLERANCE[precision])}
    problem = f"its losses differ by {max(gaps):.2%} from those of the {other} run"
    expect(all(gap <= limit for gap in gaps), f"{problem}, and the limit is {limit:.1%}")


def read_losses(judge: Path) -> list[float]:
    rows = map(json.loads, (judge / "metrics.jsonl").read_text().splitlines())
    return [row["loss"] for row in rows if "loss" in row]
