"""What differs between the supported architectures."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import BaseModel

from sics.errors import ImageError, InputError
from sics.io.jsonl import read_json


class ModelFamily(ABC):
    language_layers: str
    """A pattern for the language model's layers. The vision encoder's have the same leaf names."""
    vision_encoder: str
    position_axes: int
    fast = True
    """Whether its images can be encoded once, and its prompts cached and packed."""
    packs_images = False
    """Whether its encoder takes all images as one sequence. SDPA then runs once per window."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config

    @abstractmethod
    def processor_settings(self, max_pixels: int) -> dict[str, Any]:
        """Image processor settings, the same for transformers and for vLLM."""

    @abstractmethod
    def max_image_tokens(self, max_pixels: int) -> int: ...

    def resize(self, image: Image.Image, max_pixels: int) -> Image.Image:
        return image

    def find_vision_encoder(self, model: Any) -> Any:
        return model.get_submodule(self.vision_encoder)

    def features_per_image(self, encoded: Any) -> Sequence[Any]:
        """Split the output of `get_image_features`. Each image has one row per token."""
        return encoded.pooler_output


class Qwen(ModelFamily):
    language_layers = "language_model.layers"
    vision_encoder = "model.visual"
    position_axes = 3
    packs_images = True
    _TOKEN_SIDE = 28
    _MIN_PIXELS = 56 * 56

    def processor_settings(self, max_pixels: int) -> dict[str, Any]:
        return {"size": {"shortest_edge": self._MIN_PIXELS, "longest_edge": max_pixels}}

    def max_image_tokens(self, max_pixels: int) -> int:
        return max_pixels // self._TOKEN_SIDE**2

    def resize(self, image: Image.Image, max_pixels: int) -> Image.Image:
        from qwen_vl_utils import smart_resize

        too_thin = ImageError(f"an image of {image.width}x{image.height} is too thin for Qwen")
        try:
            height, width = smart_resize(
                image.height, image.width, self._TOKEN_SIDE, self._MIN_PIXELS, max_pixels
            )
        except ValueError as error:
            raise too_thin from error
        if not 0 < width * height <= max_pixels:
            raise too_thin
        return image.resize((width, height), Image.Resampling.BICUBIC)


class Qwen3(Qwen):
    _TOKEN_SIDE = 32

    def features_per_image(self, encoded: Any) -> Sequence[Any]:
        """A token's row also has its DeepStack features, which the first layers add."""
        import torch

        levels = zip(encoded.pooler_output, *encoded.deepstack_features, strict=True)
        return [torch.stack(image, dim=1) for image in levels]


class SmolVlm(ModelFamily):
    """Its processor stretches every image to one square tile, whose size the model sets."""

    language_layers = "text_model.layers"
    vision_encoder = "model.vision_model"
    position_axes = 1
    _TILE_MARKERS = 3

    def processor_settings(self, max_pixels: int) -> dict[str, Any]:
        side = self.config["vision_config"]["image_size"]
        return {"do_image_splitting": False, "size": {"longest_edge": side}}

    def max_image_tokens(self, max_pixels: int) -> int:
        vision = self.config["vision_config"]
        tokens_per_side = vision["image_size"] / vision["patch_size"] / self.config["scale_factor"]
        return math.ceil(tokens_per_side**2) + self._TILE_MARKERS


class PlainFamily(ModelFamily):
    """Any other model. Its own processor prepares every batch, as it would without SICS."""

    language_layers = "(?:language|text)_model.layers"
    fast = False

    def processor_settings(self, max_pixels: int) -> dict[str, Any]:
        raise TypeError("they depend on the processor. Ask the ModelSpec.")

    def max_image_tokens(self, max_pixels: int) -> int:
        raise TypeError("only the processor knows this. Ask the InputBuilder.")

    def find_vision_encoder(self, model: Any) -> Any:
        return model.get_encoder(modality="image")


def tile_limits(image_processor: Any, max_pixels: int) -> dict[str, Any]:
    """Settings for a processor that would enlarge an image, and cut it into many tiles."""
    switches = ("do_image_splitting", "do_pan_and_scan")
    limits: dict[str, Any] = {n: False for n in switches if getattr(image_processor, n, False)}
    if most := getattr(image_processor, "max_patches", None):
        tile = image_processor.size
        if tile.get("height"):
            # Several tiles come with one more, which shows the whole image.
            fitting = max_pixels // (tile["height"] * tile["width"]) - 1
            limits["max_patches"] = min(most, max(1, fitting))
    return limits


_FAMILIES: dict[str, type[ModelFamily]] = {
    "qwen2_5_vl": Qwen,
    "qwen3_vl": Qwen3,
    "idefics3": SmolVlm,
}

OLD_MODULE_NAMES = {
    r"^(model|language_model\.model)\.(?=layers\.|embed_tokens|norm)": "model.language_model.",
    r"^language_model\.(?=lm_head)": "",
    r"^(?=(visual|vision_tower|multi_modal_projector)\.)": "model.",
}
"""How transformers 4.52 renamed the modules of vision-language models."""


class ModelConfig(BaseModel, extra="allow"):
    model_type: str


def family_of(folder: Path) -> ModelFamily:
    config = read_json(folder / "config.json", ModelConfig)
    if config.model_type not in _FAMILIES:
        from transformers.models.auto import modeling_auto as auto

        if config.model_type not in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            raise InputError(
                f"{folder} contains a {config.model_type} model, which transformers does not know "
                "as a vision-language model. Serve it yourself, and give its URL as the judge."
            )
    return _FAMILIES.get(config.model_type, PlainFamily)(config.model_dump())
