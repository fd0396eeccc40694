"""Runs a backbone in fp32 on any device, and the costly part of the matching on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from PIL.Image import Image

from sics.io.hub import loading_part
from sics.lite.backbone import Backbone, BackboneSpec, Tokens
from sics.runtime.batches import in_passes
from sics.runtime.torch_state import default_torch_state, isolated_loading


class TorchBackbone(Backbone):
    @isolated_loading()
    def __init__(self, spec: BackboneSpec, device: str | None) -> None:
        self.spec = spec
        kind, options = transformers.Dinov2Model, {"attn_implementation": "eager"}
        with loading_part(spec.files.folder):
            config = transformers.AutoConfig.from_pretrained(spec.files.folder)
            if spec.family == "siglip":
                kind, options = transformers.SiglipVisionModel, {}
                config = getattr(config, "vision_config", config)
                config.vision_use_head = False
            model, report = kind.from_pretrained(
                spec.files.folder,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
            if report["missing_keys"]:
                raise ValueError("some of its weights are missing")
        self._model = model.to(device).eval()

    @default_torch_state()
    def __call__(self, images: Sequence[Image]) -> list[Tokens]:
        inputs = [{"pixels": torch.from_numpy(self.spec.pixels(image))[None]} for image in images]
        return in_passes(self._encode, inputs, self._model.device)

    def _encode(self, pixels: torch.Tensor) -> list[Tokens]:
        pixels = pixels.permute(0, 3, 1, 2)
        if self.spec.family == "siglip":
            tokens = self._model(pixels, interpolate_pos_encoding=True).last_hidden_state
            return list(map(Tokens, tokens.cpu().numpy()))
        output = self._model(pixels, output_attentions=True)
        attention = output.attentions[-1][:, :, 0, 1:].mean(1).cpu().numpy()
        return list(map(Tokens, output.last_hidden_state[:, 1:].cpu().numpy(), attention))


def batched_cosines(
    pairs: Sequence[Sequence[np.ndarray]], centre: np.ndarray, directions: np.ndarray, device: str
) -> list[np.ndarray]:
    """`Matcher.cosines` for each (reference, generated) pair of patches, on a GPU."""
    offset, axes = (torch.from_numpy(array).to(device) for array in (centre, directions))

    def cosines(patches: torch.Tensor) -> np.ndarray:
        rows = patches.float() - offset
        rows = torch.nn.functional.normalize(rows - rows @ axes @ axes.T, dim=-1)
        return (rows[:, 0] @ rows[:, 1].mT).cpu().numpy()

    inputs = [{"patches": torch.from_numpy(np.array([pair]))} for pair in pairs]
    with default_torch_state():
        return in_passes(cosines, inputs, torch.device(device))
