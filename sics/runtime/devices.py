"""Lists the devices, and selects a model's device and precision."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args

from sics.errors import InputError

Precision = Literal["auto", "fp32", "bf16", "int8", "nf4"]

GIB = 2**30


@dataclass(frozen=True)
class Runtime:
    """A model's device and precision. `int8` is for the vision encoder, and `nf4` for the rest."""

    device: str | None = None
    precision: Precision = "auto"

    @property
    def cache_name(self) -> str:
        """The precision in a VLM's cache keys. The first release had another int8."""
        return "onnx-int8" if self.precision == "int8" else self.precision

    def resolve(self) -> "Runtime":
        """Validate the settings, and replace the defaults with a concrete device and precision."""
        import torch

        if self.precision not in get_args(Precision):
            raise InputError(f"the precision is one of {', '.join(get_args(Precision))}.")
        accelerator = "cuda" if has_gpu() else "mps" if torch.backends.mps.is_available() else None
        device = str(self.device or accelerator or "cpu")
        try:
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            message = f"torch cannot use the device {device!r}. Try cpu, cuda, cuda:N or mps."
            raise InputError(message) from error
        if self.precision == "int8" and device != "cpu":
            raise InputError("int8 is for CPUs. Use bf16, or add --device cpu.")
        if self.precision != "auto":
            return Runtime(device, self.precision)
        in_bf16 = device.startswith("mps") or (device.startswith("cuda") and has_bf16())
        return Runtime(device, "bf16" if in_bf16 else "fp32")


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def may_have_gpu() -> bool:
    """Whether there is a driver for CUDA or ROCm. Unlike `has_gpu`, it does not import torch."""
    devices = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
    return any(Path(device).exists() for device in devices) or bool(shutil.which("nvidia-smi"))


def has_gpu() -> bool:
    return gpu_count() > 0


def unusable_gpu() -> str | None:
    """Why torch cannot use the GPU that the driver lists, unless the user has hidden it."""
    if has_gpu() or os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    program = shutil.which("nvidia-smi")
    if not (program and b"GPU 0" in subprocess.run([program, "-L"], capture_output=True).stdout):
        return None
    import torch

    cause = "it finds no device"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition(" Please ")[0].strip(". \n")
    return f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it ({cause})"


def refuse_unusable_gpu() -> None:
    """For work that is meant for a GPU, and would fall back to the CPU."""
    if problem := unusable_gpu():
        raise InputError(
            f"{problem}. Update the driver, or install a torch that is built for the CUDA version "
            "that nvidia-smi shows. To use the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )


def has_bf16() -> bool:
    """Whether the GPU (or else the CPU) has native bf16. Emulated bf16 is slower than fp32."""
    import torch

    return torch.cuda.is_bf16_supported(including_emulation=False) if has_gpu() else cpu_has_bf16()


def cpu_has_bf16() -> bool:
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def flash_attention_problem() -> str | None:
    """Why FlashAttention cannot be used. A build for another torch fails only on import."""
    if not find_spec("flash_attn"):
        return "flash-attn is not installed"
    try:
        import_module("flash_attn")
    except Exception as error:
        return f"flash-attn is installed, but cannot be imported ({error}). Build it for this torch"
    if not (has_gpu() and has_bf16()):
        return "flash-attn needs a GPU with bf16"
    from transformers.utils import is_flash_attn_2_available

    # flash-attn-4 has the same module name.
    return None if is_flash_attn_2_available() else "flash-attn is not FlashAttention 2"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float
    bf16: bool


def list_gpus() -> list[Gpu]:
    """It opens no CUDA context, whose memory a child process would lack."""
    import torch

    cards = map(torch.cuda.get_device_properties, range(gpu_count()))
    return [Gpu(card.name, round(card.total_memory / GIB, 1), has_bf16()) for card in cards]
