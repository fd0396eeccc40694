"""8-bit matrix products on ONNX Runtime, for the image encoders of lite and VLM judges."""

import os
from pathlib import Path
from typing import Any

import numpy as np

FUSED_DOMAIN = "com.microsoft"
# Without VNNI instructions, x86 adds pairs of products in 16 bits. Full 8-bit weights overflow.
_LARGEST_WEIGHT = 63


def quantise_columns(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The integer levels of a matrix, and the step between two levels in each column."""
    steps = np.abs(weight).max(0).clip(1e-12) / _LARGEST_WEIGHT
    return (weight / steps).round().astype(np.int8, order="C"), steps


def empty_model(name: str) -> Any:
    from onnx import helper

    operators = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED_DOMAIN, 1)]
    graph = helper.make_graph([], name, [], [])
    return helper.make_model(graph, ir_version=8, opset_imports=operators)


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(model: Path | bytes, threads: int) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its waiting threads would take the cores from torch's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
