"""The two frozen vision transformers, whichever runtime computes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from PIL.Image import Image
from pydantic import BaseModel, model_validator
from safetensors import safe_open
from scipy.special import softmax

from sics.errors import InputError
from sics.io.hub import ModelFiles
from sics.io.jsonl import read_json

Family = Literal["siglip", "dinov2", "siglip text"]
Arithmetic = Literal["fp32", "int8", "rotated int8"]
"""On ONNX Runtime. `rotated int8` rounds far less, but version 2's scores depend on `int8`."""
_POOLING_LAYERS = ("attention.out_proj", "layernorm", "mlp.fc1", "mlp.fc2")


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


class VitConfig(BaseModel):
    """The part of `config.json` that is needed. The defaults are those of transformers."""

    model_type: str
    image_size: int = 224
    patch_size: int = 16
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    use_swiglu_ffn: bool = False

    @model_validator(mode="before")
    @classmethod
    def _prefer_vision_config(cls, fields: Any) -> Any:
        return fields | fields.get("vision_config", {}) if isinstance(fields, dict) else fields


class PixelScaling(BaseModel):
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]


@dataclass(frozen=True)
class BackboneSpec:
    files: ModelFiles
    family: Family
    config: VitConfig
    scaling: PixelScaling
    side: int
    """The number of patches along each side of the input."""

    @classmethod
    def read(cls, files: ModelFiles, family: Family, side: int | None = None) -> Self:
        """By default, the input has the size that the model was trained on."""
        config = read_json(files.folder / "config.json", VitConfig)
        if config.model_type.removesuffix("_vision_model") != family or config.use_swiglu_ffn:
            wanted = "SigLIP" if family == "siglip" else "small, base or large DINOv2"
            raise InputError(f"{files.name} is a {config.model_type} model, and not a {wanted}.")
        scaling = read_json(files.folder / "preprocessor_config.json", PixelScaling)
        return cls(files, family, config, scaling, side or config.image_size // config.patch_size)

    @property
    def size(self) -> tuple[int, int]:
        return (self.side * self.config.patch_size,) * 2

    def pixels(self, image: Image) -> np.ndarray:
        """The model's input, with the channels last."""
        scaled = (np.asarray(image) / 255 - self.scaling.image_mean) / self.scaling.image_std
        return scaled.astype(np.float32)


class Weights:
    """Reads tensors one at a time. Those of a vision tower have their names inside that tower."""

    def __init__(self, files: ModelFiles) -> None:
        self._places = {
            key.rpartition("vision_model.")[2]: (path, key)
            for path in files.folder.glob("*.safetensors")
            for key in safe_open(path, "numpy").keys()  # noqa: SIM118
        }

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        path, key = self._places[name]
        return np.asarray(safe_open(path, "numpy").get_tensor(key), np.float32)

    def rows(self, name: str, indices: Sequence[int]) -> np.ndarray:
        path, key = self._places[name]
        table = safe_open(path, "numpy").get_slice(key)
        return np.array([table[index : index + 1][0] for index in indices], np.float32)


@dataclass(frozen=True)
class Tokens:
    patches: np.ndarray
    """One row per patch, in row-major order."""
    attention: np.ndarray | None = None
    """DINOv2 only: the attention of the class token to each patch, in the last layer."""


class Backbone(ABC):
    spec: BackboneSpec

    @abstractmethod
    def __call__(self, images: Sequence[Image]) -> list[Tokens]:
        """Encode images whose size is `spec.size`."""


class AttentionPooling:
    """SigLIP's summary of an image's patches. It is quick, so every runtime shares it in fp32."""

    def __init__(self, spec: BackboneSpec) -> None:
        weights, heads = Weights(spec.files), spec.config.num_attention_heads
        self._epsilon, self._has_head = spec.config.layer_norm_eps, "head.probe" in weights
        if not self._has_head:
            return
        probe = weights["head.probe"].ravel()
        query, key, value = weights["head.attention.in_proj_weight"].reshape(
            3, heads, -1, len(probe)
        )
        biases = weights["head.attention.in_proj_bias"].reshape(3, heads, -1)
        # The query is constant, so each head's logit is a linear function of a patch.
        queries = (query @ probe + biases[0]) * query.shape[1] ** -0.5
        self._logits = np.einsum("hd,hdw->hw", queries, key)
        self._value = value.copy(), biases[2]
        self._layers = [
            (weights[f"head.{n}.weight"], weights[f"head.{n}.bias"]) for n in _POOLING_LAYERS
        ]

    def __call__(self, patches: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """`prior` multiplies the attention to each patch."""
        if not self._has_head:
            return np.average(patches, 0, prior)
        pooled = softmax(self._logits @ patches.T + np.log(prior), axis=1) @ patches
        values = (self._value[0] @ pooled[..., None])[..., 0] + self._value[1]
        output, norm, widen, narrow = self._layers
        token = output[0] @ values.ravel() + output[1]
        normed = (token - token.mean()) / np.sqrt(token.var() + self._epsilon) * norm[0] + norm[1]
        hidden = widen[0] @ normed + widen[1]
        gelu = hidden / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (hidden + 0.044715 * hidden**3)))
        return np.asarray(token + narrow[0] @ gelu + narrow[1])
