"""Which kernels run a model: only installed ones, and fp32 ones where fp32 is asked for."""

import logging
import os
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
