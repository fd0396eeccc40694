"""Checks for problems that would stop training or serving. Does not use the network."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from sics.io.cache import cache_folder
from sics.io.hub import BASELINES
from sics.io.yaml_config import shipped_configs
from sics.recipe import load_recipe
from sics.runtime.devices import flash_attention_problem, gpu_count, has_bf16, unusable_gpu
from sics.runtime.extras import install_command, installed
from sics.runtime.processes import last_error
from sics.runtime.torch_state import NO_HUB_KERNELS

_DISTRIBUTION = "sics-judge"
_EXTRAS = {
    "local": "a judge in process or on the embedded server",
    "train": "`sics train` and `sics run`",
    "data": "importing Parquet files and `datasets` sets",
    "qlora": "quantization=nf4, which fits a 7B model on a 16 GB GPU",
    "wandb": "report_to=wandb",
    "serve": "serving with vLLM",
}
_IMPORTS = {"local": "torch, torchvision, transformers, peft", "train": "trl.trainer.sft_trainer"}
# bitsandbytes imports even without a binary for this CUDA. It fails at its first use.
_USE_BITSANDBYTES = """
import bitsandbytes, torch
weights = torch.ones(64, 64, device="cuda" if torch.cuda.is_available() else "cpu")
bitsandbytes.functional.quantize_4bit(weights, quant_type="nf4")[0].cpu()
"""
_LOW_DISK_BYTES = 20 * 2**30


@dataclass(frozen=True)
class Diagnosis:
    level: Literal["ok", "note", "problem"]
    """`note` means that something is missing. `problem` means that something is broken."""
    topic: str
    text: str
    remedy: str | None = None


def examine() -> Iterator[Diagnosis]:
    versions = f"{version(_DISTRIBUTION)}, Python {platform.python_version()}"
    yield Diagnosis("ok", _DISTRIBUTION, versions)
    yield from _check_packages()
    broken = list(_imports())
    yield from broken
    if installed("local") and not broken:
        yield from _check_gpus()
        yield from _check_flash_attention()
        yield from _check_bitsandbytes()
    yield from _check_models()


def _check_packages() -> Iterator[Diagnosis]:
    requirements = [Requirement(text) for text in requires(_DISTRIBUTION) or []]
    for extra, purpose in _EXTRAS.items():
        if not installed(extra):
            command = install_command(f"{_DISTRIBUTION}[{extra}]")
            if extra == "serve":
                command = "vLLM pins its torch version, so install it in a separate environment: "
                command += "pip install '.[train,serve]' in the clone."
            yield Diagnosis("note", f"[{extra}]", f"not installed; needed for {purpose}", command)
            continue
        for requirement in requirements:
            needed = requirement.marker and requirement.marker.evaluate({"extra": extra})
            if needed and requirement.name != _DISTRIBUTION:
                yield _check_package(requirement)


def _check_package(requirement: Requirement) -> Diagnosis:
    name, specifier = requirement.name, requirement.specifier
    fix = install_command(f"{name}{specifier}")
    try:
        release = version(name)
    except PackageNotFoundError:
        if builds := packages_distributions().get(name):
            return Diagnosis("note", name, f"from {builds[0]}, whose version is not checked")
        return Diagnosis("problem", name, "not installed", fix)
    if specifier.contains(release, prereleases=True):
        return Diagnosis("ok", name, release)
    return Diagnosis("problem", name, f"{release}, but {specifier} is needed", fix)


def _error_of(code: str) -> str | None:
    """Run the code in a separate process, because mismatched binaries can crash it."""
    command, environment = [sys.executable, "-P", "-c", code], os.environ | NO_HUB_KERNELS
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    return last_error(result.stderr, result.returncode) if result.returncode else None


def _imports() -> Iterator[Diagnosis]:
    modules = [names for extra, names in _IMPORTS.items() if installed(extra)]
    modules += [name for name in ("deepspeed", "vllm") if find_spec(name)]
    if cause := _error_of("".join(f"import {names}\n" for names in modules)):
        fix = "Reinstall them in a new environment. torch, torchvision and vLLM must match."
        yield Diagnosis("problem", "imports", f"the libraries fail to import: {cause}", fix)


def _check_gpus() -> Iterator[Diagnosis]:
    import torch

    for index in range(gpu_count()):
        free, total = (size / 2**30 for size in torch.cuda.mem_get_info(index))
        text = f"{torch.cuda.get_device_name(index)}, {free:.0f} of {total:.0f} GiB free"
        yield Diagnosis("ok", f"GPU {index}", text)
    if gpu_count():
        if not has_bf16():
            yield Diagnosis("note", "bf16", "no GPU support", "Train with precision=fp32.")
    elif problem := unusable_gpu():
        fix = "Check CUDA_VISIBLE_DEVICES, or install torch for a CUDA that the driver supports."
        yield Diagnosis("problem", "GPU", problem, fix)
    else:
        fix = "Train with smolvlm-cpu. `sics serve` will use its embedded engine."
        yield Diagnosis("note", "GPU", f"none, and {os.cpu_count()} CPU cores", fix)


def _check_flash_attention() -> Iterator[Diagnosis]:
    problem, fix = flash_attention_problem(), install_command("flash-attn")
    if not problem:
        yield Diagnosis("ok", "FlashAttention", sys.modules["flash_attn"].__version__)
    elif "flash_attn" in sys.modules:
        yield Diagnosis("note", "FlashAttention", problem)
    elif find_spec("flash_attn"):
        rebuild = f"{fix} --force-reinstall --no-deps --no-build-isolation --no-cache-dir"
        yield Diagnosis("problem", "FlashAttention", problem, rebuild)
    elif gpu_count() and has_bf16():
        text = "not installed, so models use PyTorch's attention"
        yield Diagnosis("note", "FlashAttention", text, f"{fix} --no-build-isolation")


def _check_bitsandbytes() -> Iterator[Diagnosis]:
    if installed("qlora") and (cause := _error_of(_USE_BITSANDBYTES)):
        fix = f"{install_command('bitsandbytes')} --upgrade"
        yield Diagnosis("problem", "QLoRA", f"bitsandbytes fails: {cause}", fix)


def _check_models() -> Iterator[Diagnosis]:
    from huggingface_hub import constants, try_to_load_from_cache

    yield _check_folder("SICS_CACHE", cache_folder())
    yield _check_folder("HF_HOME", Path(constants.HF_HUB_CACHE))
    models = {load_recipe(name).model for name in shipped_configs("recipes")}
    for model in sorted(models | {BASELINES["dinov2"]}):
        config = try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
            yield Diagnosis("ok", "model", model)
        else:
            fix = f"Before going offline, run: sics fetch {model}"
            yield Diagnosis("note", "model", f"{model} is not fetched yet", fix)


def _check_folder(variable: str, folder: Path) -> Diagnosis:
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    fix = f"Set {variable} to a writable folder on a disk with free space."
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Diagnosis("problem", variable, f"{folder} cannot be written to", fix)
    free = shutil.disk_usage(existing).free
    text = f"{folder}, {free / 2**30:.0f} GiB free"
    if free < _LOW_DISK_BYTES:
        return Diagnosis("note", variable, text, fix)
    return Diagnosis("ok", variable, text)
