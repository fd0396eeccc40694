"""Runs an encoder's linear layers in int8, on ONNX Runtime. They are most of its work.

`quantise` leaves the rest in torch, so it works for any architecture and image size. For SmolVLM,
`RotatedSiglip` is as fast and rounds a third as much.
"""

import re
from functools import cache
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import nn
from transformers.activations import GELUTanh
from transformers.modeling_outputs import BaseModelOutput

from sics.io.hub import ModelFiles
from sics.lite.backbone import BackboneSpec, PixelScaling, VitConfig
from sics.lite.onnx_backend import open_transformer
from sics.runtime.int8 import FUSED_DOMAIN, empty_model, open_session, quantise_columns
from sics.runtime.threads import core_count, map_on_cores
from sics.vlm.model_spec import ModelSpec

_FIRST_BLOCK = re.compile(r"\b(layers|blocks)\.0\.")


@cache
def _session(operator: str, *inputs: str) -> Any:
    """The weights are inputs, so all layers share one session and one pool of threads."""
    model = empty_model(operator)
    model.graph.node.append(helper.make_node(operator, inputs, ["output"], domain=FUSED_DOMAIN))
    for name in filter(None, inputs):
        kind = TensorProto.INT8 if name == "levels" else TensorProto.FLOAT
        model.graph.input.append(helper.make_tensor_value_info(name, kind, None))
    model.graph.output.append(helper.make_tensor_value_info("output", TensorProto.FLOAT, None))
    return open_session(model.SerializeToString(), core_count())


def _apply(session: Any, tokens: torch.Tensor, **weights: np.ndarray) -> torch.Tensor:
    (output,) = session.run(
        None, {"tokens": tokens.detach().float().contiguous().numpy(), **weights}
    )
    return torch.from_numpy(output).to(tokens.dtype)


class _FastGelu(nn.Module):
    """torch's own takes a tenth of SigLIP's time."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return _apply(_session("FastGelu", "tokens"), tokens)


class Int8Linear(nn.Module):
    """Weights are quantised per output channel, and activations per call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        levels, steps = quantise_columns(linear.weight.detach().float().numpy().T)
        bias = torch.zeros(len(steps)) if linear.bias is None else linear.bias.detach().float()
        self._weights = {"levels": levels, "steps": steps, "bias": bias.numpy()}

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        session = _session("DynamicQuantizeMatMul", "tokens", "levels", "steps", "", "bias")
        return _apply(session, tokens, **self._weights)


def quantise(tower: nn.Module) -> None:
    for name, layer in list(tower.named_modules()):
        # The first block has outliers, and would lose more precision than all the others.
        if isinstance(layer, nn.Linear) and not _FIRST_BLOCK.search(name):
            tower.set_submodule(name, Int8Linear(layer))
        elif isinstance(layer, GELUTanh):
            tower.set_submodule(name, _FastGelu())


class RotatedSiglip(nn.Module):
    """SmolVLM's whole vision encoder, as the graph that the lite judge has for its SigLIP."""

    def __init__(self, files: ModelFiles, config: Any) -> None:
        super().__init__()
        vit = VitConfig.model_validate(config.to_dict())
        unscaled = PixelScaling(image_mean=(0, 0, 0), image_std=(1, 1, 1))
        spec = BackboneSpec(files, "siglip", vit, unscaled, vit.image_size // vit.patch_size)
        self._session = open_transformer(spec, "rotated int8")

    def forward(self, pixel_values: torch.Tensor, **_: Any) -> BaseModelOutput:
        images = pixel_values.float().permute(0, 2, 3, 1).contiguous().numpy()
        rows = map_on_cores(lambda one: self._session.run(None, {"pixels": one[None]})[0], images)
        tokens: Any = torch.from_numpy(np.concatenate(rows)).to(pixel_values.dtype)
        return BaseModelOutput(last_hidden_state=tokens)


def quantise_encoder(model: Any, source: ModelSpec) -> None:
    if source.rotated_int8:
        encoder = RotatedSiglip(source.base, model.config.vision_config)
        model.set_submodule(source.family.vision_encoder, encoder)
    else:
        quantise(source.family.find_vision_encoder(model))
