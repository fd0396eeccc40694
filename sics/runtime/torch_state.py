"""The torch state in which a model runs, whatever state the calling program has set.

Only installed kernels run, and fp32 ones where fp32 is asked for. torch is imported on first use.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sics.runtime.threads import SharedChange

_BITSANDBYTES_KERNELS = ("quantization-bitsandbytes", "bitsandbytes-mps")

NO_HUB_KERNELS = {
    # By default, transformers downloads code from the Hub for a model on a GPU, and runs it.
    "USE_HUB_KERNELS": "0",
    # bitsandbytes ignores that switch, and PEFT imports it. It works without these kernels.
    "LOCAL_KERNELS": ":".join(f"kernels-community/{n}={os.devnull}" for n in _BITSANDBYTES_KERNELS),
}

logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(
    lambda record: "kernels-community" not in record.getMessage()
)


@SharedChange
@contextmanager
def safe_kernels() -> Iterator[None]:
    """Wraps all loading, training and scoring. The caller's own models keep its settings."""
    from torch import backends

    with ExitStack() as undo:
        for name, value in NO_HUB_KERNELS.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        # On an H100, cuDNN's attention is the default, and builds a graph for each new length.
        undo.callback(backends.cuda.enable_cudnn_sdp, backends.cuda.cudnn_sdp_enabled())
        backends.cuda.enable_cudnn_sdp(False)
        # Convolutions, such as an encoder's patch embedding, round fp32 to TF32 by default.
        for operation in backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv:  # type: ignore[attr-defined]
            if operation.fp32_precision in ("tf32", "bf16"):
                undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


@SharedChange
@contextmanager
def _fp32_by_default() -> Iterator[None]:
    import torch

    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@SharedChange
@contextmanager
def _no_side_effects_of_loading() -> Iterator[None]:
    """Initialising weights draws random numbers, and under ZeRO-3 it shards the weights."""
    from unittest import mock

    import torch

    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        if zero := sys.modules.get("transformers.integrations.deepspeed"):
            undo.enter_context(mock.patch.object(zero, "_hf_deepspeed_config_weak_ref", None))
        yield


@contextmanager
def default_torch_state() -> Iterator[None]:
    """No gradients, no autocast, and new tensors in fp32 on the CPU."""
    import torch

    with safe_kernels, _fp32_by_default, ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.no_grad())
        for device in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":  # this slows every call, so only if needed
            undo.enter_context(torch.device("cpu"))
        yield


@contextmanager
def isolated_loading() -> Iterator[None]:
    with default_torch_state(), _no_side_effects_of_loading:
        yield
