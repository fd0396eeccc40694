"""A simulated CUDA GPU. It changes torch for good, so it needs a process of its own.

`torch.cuda` reports one card with bf16, so SICS and the libraries take their CUDA branches. What
they put on `cuda` lands on a device that computes on the CPU. Like CUDA, that device refuses to mix
its tensors with those of the CPU, and to give them to NumPy. It runs no CUDA kernel.
"""

import contextlib
import threading
from collections import Counter
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration as backends
from torch.utils._pytree import tree_leaves, tree_map

NAME = "simulated"
aten = torch.ops.aten
TRANSFERS = {aten.copy_.default, aten._to_copy.default}
TRANSFERS.add(aten._has_compatible_shallow_copy_type.default)
# CUDA takes the indices of these from the CPU too.
INDEXED = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default}
INDEXED.add(aten._index_put_impl_.default)
PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default}

products = Counter()
"""The number of matrix products on the device, by dtype."""


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        device = torch.device(NAME, 0)
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=device)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return compute(op, *args, **kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def tolist(self):
        return self.host.tolist()

    # With these two, `Module.to` swaps its parameters for tensors of this class.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return DeviceTensor(inner["host"])


def _on_host(value):
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    return value.host if isinstance(value, DeviceTensor) else value


def compute(op, *args, **kwargs):
    indexes = op in INDEXED and isinstance(args[0], DeviceTensor)
    operands = tree_leaves((args[0], args[2:]) if indexes else (args, kwargs))
    on_cpu = [x for x in operands if type(x) in (torch.Tensor, torch.nn.Parameter) and x.ndim]
    if on_cpu and op not in TRANSFERS:
        raise RuntimeError(f"{op}: expected all tensors on one device, but found cuda:0 and cpu")
    inputs = tree_map(_on_host, args)
    if op in PRODUCTS and (dtype := inputs[0].dtype) != torch.float32:
        if any(x.dtype != dtype for x in inputs):
            raise RuntimeError(f"{op}: expected all tensors to have the same dtype")
        # A GPU also sums in fp32, and rounds the result. A CPU without bf16 is far slower at it.
        result = op(*(x.float() for x in inputs), **kwargs).to(dtype)
    else:
        result = op(*inputs, **tree_map(_on_host, kwargs))
    if op in PRODUCTS:
        products[str(result.dtype)] += 1
    if getattr(kwargs.get("device"), "type", NAME) != NAME:
        return result
    if op._schema.is_mutable and args and result is _on_host(args[0]):
        return args[0]
    return tree_map(lambda x: DeviceTensor(x) if isinstance(x, torch.Tensor) else x, result)


def _redirected(value):
    is_name = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device(NAME, 0) if is_name else value


class CudaIsSimulated(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.device:
            return function(*args, **kwargs)
        return function(*map(_redirected, args), **{k: _redirected(v) for k, v in kwargs.items()})


class Backend(backends._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def device(self, _):
        return contextlib.nullcontext()


def _register_device():
    backends._setup_privateuseone_for_python_backend(NAME, Backend())
    library = torch.library.Library("aten", "IMPL")
    creators = aten.empty.memory_format, aten.empty_strided.default, aten.arange.default
    creators += aten.arange.start, aten.arange.start_step, aten._local_scalar_dense.default
    for op in creators:
        library.impl(op, lambda *a, op=op, **k: compute(op, *a, **k), "PrivateUse1")

    def copy_from(source, target, non_blocking=False):
        _on_host(target).copy_(_on_host(source))
        return target

    library.impl("_copy_from", copy_from, "PrivateUse1")

    def autocast_linear(*tensors):
        dtype = torch.get_autocast_dtype(NAME)
        with torch.autocast(NAME, enabled=False):
            return aten.linear(*(None if x is None else x.to(dtype) for x in tensors))

    # Autocast changes only the linear layers.
    library.impl("linear", autocast_linear, "AutocastPrivateUse1")
    fallback = torch.library.Library("_", "IMPL")
    fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    return library, fallback


def _report_a_card():
    card = SimpleNamespace(name="A100", total_memory=40 * 2**30, major=8, minor=0)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_properties": card,
        "get_device_name": card.name,
        "get_device_capability": (card.major, card.minor),
        "is_current_stream_capturing": False,
        "_is_in_bad_fork": True,  # so `torch.manual_seed` leaves CUDA alone
    }
    answers |= dict.fromkeys(["set_device", "empty_cache", "synchronize", "manual_seed_all"])
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.random.get_rng_state = lambda *_: torch.get_rng_state()
    torch.cuda.random.set_rng_state = lambda *_: None
    torch.accelerator.empty_cache = lambda: None


def install():
    """Call it after the libraries are imported, because some start the driver on import."""
    from transformers.integrations import hub_kernels

    import sics.lite.features

    install.libraries = _register_device()
    _report_a_card()
    sics.lite.features.may_have_gpu = lambda: True
    device_type = hub_kernels.get_device_type
    hub_kernels.get_device_type = lambda *device: device_type(*device).replace(NAME, "cuda")
    torch.autograd.set_multithreading_enabled(False)
    # A mode belongs to one thread.
    CudaIsSimulated().__enter__()
    run = threading.Thread.run

    def run_in_mode(thread):
        with CudaIsSimulated():
            run(thread)

    threading.Thread.run = run_in_mode
