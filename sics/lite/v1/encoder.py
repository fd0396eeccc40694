"""The lite judge's features: an image's subject, cropped and encoded patch by patch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from skimage.color import rgb2lab

from sics.errors import InputError
from sics.images.segmentation import SubjectSegmenter
from sics.io.hub import ModelFiles, loading_part
from sics.lite.cropping import crop_box, crop_map
from sics.runtime.devices import Runtime
from sics.runtime.passes import in_passes

CELLS = 4
"""The number of colour samples along each side of a patch."""
_FINDER_SIDE = 168

ENCODER_BATCH_SIZE = 8


@dataclass(frozen=True)
class PatchFeatures:
    """The features of a cropped subject, with one row per patch, in row-major order."""

    patches: torch.Tensor
    subject: torch.Tensor
    """Each patch's share of the subject, from 0 to 1."""
    weights: torch.Tensor
    """Each patch's weight. The weights sum to 1."""
    colours: torch.Tensor
    """Each patch's colour samples in CIELAB, divided by 100."""
    box: torch.Tensor
    """The crop, in pixels."""

    @property
    def side(self) -> int:
        return round(len(self.patches) ** 0.5)


class PatchEncoder:
    def __init__(self, encoder: ModelFiles, finder: ModelFiles, device: str | None) -> None:
        self._segmenter = SubjectSegmenter(device, finder.folder)
        self._processor, model = _load_siglip(encoder)
        self._model = model.to(Runtime(device).resolve().device).eval()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> list[PatchFeatures]:
        size, patch = self._model.config.image_size, self._model.config.patch_size
        maps = self._segmenter.batch_patches(images, _FINDER_SIDE)
        boxes = [crop_box(mask, image.size) for (mask, _), image in zip(maps, images, strict=True)]
        crops = [
            image.resize((size, size), Image.Resampling.BICUBIC, box)
            for image, box in zip(images, boxes, strict=True)
        ]
        pixels = [self._processor(crop, do_resize=False, return_tensors="pt") for crop in crops]
        encoded = in_passes(self._encode, pixels, self._model.device)
        side, features = size // patch, []
        for index, (image, box) in enumerate(zip(images, boxes, strict=True)):
            subject, attention = (
                torch.tensor(crop_map(m, box, image.size, side)) for m in maps[index]
            )
            weights = (subject + 1e-4) * attention.sqrt()
            weights = weights / weights.sum()
            patches, colours = encoded[index].clone(), _sample_colours(crops[index], side)
            features.append(PatchFeatures(patches, subject, weights, colours, torch.tensor(box)))
        return features

    def _encode(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self._model(pixel_values).last_hidden_state.half().cpu()


def _load_siglip(files: ModelFiles) -> tuple[Any, Any]:
    """Load SigLIP's image processor and its vision encoder, without the pooling head."""
    with loading_part(files.folder):
        config = transformers.AutoConfig.from_pretrained(files.folder)
        if not config.model_type.startswith("siglip"):
            raise InputError(f"{files.name} is a {config.model_type} model, and not a SigLIP.")
        config = getattr(config, "vision_config", config)
        config.vision_use_head = False
        model, report = transformers.SiglipVisionModel.from_pretrained(
            files.folder, config=config, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError("some of its weights are missing")
        return transformers.AutoImageProcessor.from_pretrained(files.folder), model


def _sample_colours(crop: Image.Image, side: int) -> torch.Tensor:
    small = crop.resize((side * CELLS,) * 2, Image.Resampling.BOX)
    cells = torch.tensor(rgb2lab(np.asarray(small)) / 100).float().view(side, CELLS, side, CELLS, 3)
    return cells.transpose(1, 2).reshape(side**2, CELLS**2, 3)
