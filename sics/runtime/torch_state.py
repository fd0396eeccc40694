"""Shields a judge from the torch state of the program that calls it, such as a training loop."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from sics.runtime.kernels import safe_kernels
from sics.runtime.threads import SharedChange


@SharedChange
@contextmanager
def _fp32_by_default() -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


@SharedChange
@contextmanager
def _no_side_effects_of_loading() -> Iterator[None]:
    """Initialising weights draws random numbers, and under ZeRO-3 it shards the weights."""
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        if zero := sys.modules.get("transformers.integrations.deepspeed"):
            undo.enter_context(mock.patch.object(zero, "_hf_deepspeed_config_weak_ref", None))
        yield


@contextmanager
def default_torch_state() -> Iterator[None]:
    """No gradients, no autocast, and new tensors in fp32 on the CPU."""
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
