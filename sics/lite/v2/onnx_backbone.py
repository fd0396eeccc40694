"""Runs a backbone in int8 on the CPU, with ONNX Runtime."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL.Image import Image
from safetensors import SafetensorError

from sics.errors import InputError
from sics.io.cache_paths import models_folder
from sics.io.files import digest, staged
from sics.lite.v2.backbone import Backbone, BackboneSpec, Tokens
from sics.runtime.int8 import import_onnxruntime, open_session

# Increase this when `export` builds another graph from the same weights.
_GRAPH_VERSION = 1


class OnnxBackbone(Backbone):
    """Each image is encoded alone and on one thread, so that its batch cannot change its result."""

    def __init__(self, spec: BackboneSpec) -> None:
        self.spec, self._session = spec, _open_session(spec)

    def __call__(self, images: Sequence[Image]) -> list[Tokens]:
        return [self._encode(image) for image in images]

    def _encode(self, image: Image) -> Tokens:
        outputs = self._session.run(None, {"pixels": self.spec.pixels(image)[None]})
        tokens, queries, keys = (output[0] for output in outputs)
        if self.spec.family == "siglip":
            return Tokens(tokens)
        products = (keys * queries[0]).reshape(len(keys), self.spec.config.num_attention_heads, -1)
        logits = products.sum(-1) * products.shape[-1] ** -0.5
        attention = np.exp(logits - logits.max(0))
        return Tokens(tokens[1:], (attention / attention.sum(0)).mean(1)[1:])


def _open_session(spec: BackboneSpec) -> Any:
    errors = import_onnxruntime().capi.onnxruntime_pybind11_state
    unusable = errors.NoSuchFile, errors.InvalidProtobuf, errors.InvalidArgument, errors.Fail
    path = models_folder() / f"{digest(spec.files.identity, spec.side, _GRAPH_VERSION)}.onnx"
    load = partial(open_session, path, threads=1)
    with suppress(*unusable):
        return load()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        with suppress(*unusable):  # another process may have converted it
            return load()
        _convert(spec, path)
    return load()


def _convert(spec: BackboneSpec, path: Path) -> None:
    from sics.lite.v2.onnx_export import export

    try:
        model = export(spec)
    except (KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"cannot convert the model in {spec.files.folder} to int8 ({error!r}). "
            "Fetch it again, or use the precision fp32."
        ) from error
    with staged(path.parent) as scratch:
        (scratch / path.name).write_bytes(model.SerializeToString())
