"""Runs a backbone on the CPU, with ONNX Runtime.

The graph is built from the weights, once. Tracing the model in torch would take far more time and
memory, and would not fuse the attention.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from PIL.Image import Image
from safetensors import SafetensorError

from sics.errors import InputError
from sics.io.cache import DiskCache, models_folder
from sics.io.files import digest
from sics.lite.backbone import Arithmetic, Backbone, BackboneSpec, Tokens, Weights
from sics.runtime.int8 import (
    FUSED_DOMAIN,
    empty_model,
    import_onnxruntime,
    open_session,
    quantise_columns,
)

# Increase this when `_export` builds another graph from the same weights.
_GRAPH_VERSION = 1
_ACTIVATIONS = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu"}


class OnnxBackbone(Backbone):
    """Each image is encoded alone and on one thread, so that its batch cannot change its result."""

    def __init__(self, spec: BackboneSpec, arithmetic: Arithmetic) -> None:
        self.spec, self._session = spec, open_transformer(spec, arithmetic)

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


def open_transformer(spec: BackboneSpec, arithmetic: Arithmetic) -> Any:
    errors = import_onnxruntime().capi.onnxruntime_pybind11_state
    unusable = errors.NoSuchFile, errors.InvalidProtobuf, errors.InvalidArgument, errors.Fail
    models = DiskCache(models_folder(), ".onnx", partial(open_session, threads=1), unusable)
    key = digest(spec.files.identity, spec.side, arithmetic, _GRAPH_VERSION)
    return models.get_or_make(key, lambda: _convert(spec, arithmetic))


def _convert(spec: BackboneSpec, arithmetic: Arithmetic) -> bytes:
    try:
        return _export(spec, arithmetic)
    except (KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"cannot convert the model in {spec.files.folder} to int8 ({error!r}). "
            "Fetch it again, or use the precision fp32."
        ) from error


@dataclass(frozen=True)
class _WeightNames:
    patches: str
    positions: str
    layers: str
    norms: tuple[str, str]
    query_key_value: tuple[str, str, str]
    attention_output: str
    last_norm: str


_NAMES = {
    "siglip": _WeightNames(
        "embeddings.patch_embedding",
        "embeddings.position_embedding.weight",
        "encoder.layers",
        ("layer_norm1", "layer_norm2"),
        ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "self_attn.out_proj",
        "post_layernorm",
    ),
    "dinov2": _WeightNames(
        "embeddings.patch_embeddings.projection",
        "embeddings.position_embeddings",
        "encoder.layer",
        ("norm1", "norm2"),
        ("attention.attention.query", "attention.attention.key", "attention.attention.value"),
        "attention.output.dense",
        "layernorm",
    ),
}
_NAMES["siglip text"] = replace(
    _NAMES["siglip"], layers="text_model.encoder.layers", last_norm="text_model.final_layer_norm"
)


def _export(spec: BackboneSpec, arithmetic: Arithmetic) -> bytes:
    """The graph takes one image's `pixels`, or one text's `embeddings`.

    It gives the tokens, and the last queries and keys.
    """
    builder = _RotatedGraphBuilder if arithmetic == "rotated int8" else _GraphBuilder
    graph, names, config = builder(spec, arithmetic != "fp32"), _NAMES[spec.family], spec.config
    tokens = graph.embed(names)
    for index in range(config.num_hidden_layers):
        layer = f"{names.layers}.{index}."
        projections = [layer + name for name in names.query_key_value]
        query, key, value = graph.read(tokens, layer + names.norms[0], projections)
        heads = config.num_attention_heads
        mixed = graph.add(
            "MultiHeadAttention", query, key, value, domain=FUSED_DOMAIN, num_heads=heads
        )
        update = graph.write(mixed, layer + names.attention_output, layer + "layer_scale1.lambda1")
        tokens = graph.add("Add", tokens, update)
        (hidden,) = graph.read(tokens, layer + names.norms[1], [layer + "mlp.fc1"])
        hidden = graph.add(_ACTIVATIONS[config.hidden_act], hidden, domain=FUSED_DOMAIN)
        update = graph.write(hidden, layer + "mlp.fc2", layer + "layer_scale2.lambda1")
        tokens = graph.add("Add", tokens, update)
    return graph.finish(graph.norm(tokens, names.last_norm), query, key)


class _GraphBuilder:
    def __init__(self, spec: BackboneSpec, quantised: bool) -> None:
        self._spec, self._quantised = spec, quantised
        self._model = empty_model(spec.family)
        self._weights = Weights(spec.files)

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is a name or a constant."""
        from onnx import helper, numpy_helper

        graph, names = self._model.graph, []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(graph.initializer)}")
            if not isinstance(value, str):
                graph.initializer.append(numpy_helper.from_array(value, names[-1]))
        output = f"{operator}{len(graph.node)}"
        graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _input(self, name: str, shape: Sequence[int | None]) -> str:
        from onnx import TensorProto, helper

        self._model.graph.input.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        )
        return name

    def embed(self, names: _WeightNames) -> str:
        if self._spec.family == "siglip text":
            return self._input("embeddings", [1, None, None])
        kernel, bias = (self._weights[f"{names.patches}.{part}"] for part in ("weight", "bias"))
        width, side = len(kernel), self._spec.side
        pixels = self.add(
            "Transpose", self._input("pixels", [1, *self._spec.size, 3]), perm=[0, 3, 1, 2]
        )
        patches = self.add("Conv", pixels, kernel, bias, strides=kernel.shape[2:])
        positions = self._weights[names.positions].reshape(-1, width)
        trained_side = int(len(positions) ** 0.5)
        grid = positions[-(trained_side**2) :].T.reshape(1, width, trained_side, trained_side)
        resized = self.add("Resize", grid, "", "", np.array([1, width, side, side]), mode="cubic")
        rows = self.add("Reshape", self.add("Add", patches, resized), np.array([1, width, -1]))
        tokens = self.add("Transpose", rows, perm=[0, 2, 1])
        if self._spec.family == "siglip":
            return tokens
        class_token = self._weights["embeddings.cls_token"] + positions[0]
        return self.add("Concat", class_token, tokens, axis=1)

    def norm(self, tokens: str, name: str) -> str:
        scale, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        epsilon = self._spec.config.layer_norm_eps
        return self.add("LayerNormalization", tokens, scale, bias, epsilon=epsilon)

    def read(self, tokens: str, norm: str, layers: Sequence[str]) -> list[str]:
        """Normalise the residual stream, and apply each of these layers to it."""
        normed = self.norm(tokens, norm)
        return [self._linear(normed, *self._layer(name)) for name in layers]

    def write(self, hidden: str, layer: str, layer_scale: str) -> str:
        """Apply a layer whose output is added to the residual stream."""
        return self._linear(hidden, *self._layer(layer, layer_scale))

    def _layer(self, name: str, layer_scale: str = "") -> tuple[np.ndarray, np.ndarray]:
        weight, bias = self._weights[f"{name}.weight"].T, self._weights[f"{name}.bias"]
        scale = self._weights[layer_scale] if layer_scale in self._weights else np.float32(1)
        return weight * scale, bias * scale

    def _linear(self, tokens: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """Weights are quantised per output channel, and activations per image."""
        if not self._quantised:
            return self.add("Add", self.add("MatMul", tokens, weight), bias)
        levels, steps = quantise_columns(weight)
        return self.add(
            "DynamicQuantizeMatMul", tokens, levels, steps, "", bias, domain=FUSED_DOMAIN
        )

    def finish(self, *outputs: str) -> bytes:
        from onnx import TensorProto, helper

        graph = self._model.graph
        for name in outputs:
            graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        return bytes(self._model.SerializeToString())


class _RotatedGraphBuilder(_GraphBuilder):
    """The same function, without the outliers that waste the 8 bits.

    As in QuaRot, the residual stream is stored centred and rotated, which spreads its few large
    channels over all. The rotation is folded into the weights. Other inputs are scaled per token.
    """

    def embed(self, names: _WeightNames) -> str:
        width = len(self._weights[f"{names.last_norm}.bias"])
        noise = np.random.RandomState(0).normal(size=(width, width))
        self._rotation = np.linalg.qr(noise)[0].astype(np.float32)
        self._into_stream = self._rotation - self._rotation.mean(0)
        return self.add("MatMul", super().embed(names), self._into_stream)

    def norm(self, tokens: str, name: str) -> str:
        return super().norm(self.add("MatMul", tokens, self._rotation.T), name)

    def read(self, tokens: str, norm: str, layers: Sequence[str]) -> list[str]:
        scale, shift = self._weights[f"{norm}.weight"], self._weights[f"{norm}.bias"]
        epsilon = self._spec.config.layer_norm_eps
        normed = self.add(
            "SimplifiedLayerNormalization", tokens, np.ones_like(scale), epsilon=epsilon
        )
        return [
            self._linear(normed, self._rotation.T * scale @ weight, shift @ weight + bias)
            for weight, bias in map(self._layer, layers)
        ]

    def write(self, hidden: str, layer: str, layer_scale: str) -> str:
        weight, bias = (part @ self._into_stream for part in self._layer(layer, layer_scale))
        largest = self.add("ReduceMax", self.add("Abs", hidden), axes=[-1])
        size = self.add("Add", largest, np.array([1e-6], np.float32))
        update = self._linear(self.add("Div", hidden, size), weight, np.zeros_like(bias))
        return self.add("Add", self.add("Mul", update, size), bias)
