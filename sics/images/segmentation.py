"""Finds a photo's main subject, from DINOv2's attention and patch features."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from sics.io.hub import BASELINES, fetch_model, loading
from sics.runtime.batches import in_passes
from sics.runtime.devices import Runtime

Mask = NDArray[np.float32]
"""Each pixel's share of the subject, from 0 to 1."""

_SIDE = 448
_ROUNDS = 3


class SubjectSegmenter:
    def __init__(self, device: str | None = None, folder: Path | None = None) -> None:
        folder = folder or fetch_model(BASELINES["dinov2"]).folder
        with loading(folder):
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder)
            model = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, attn_implementation="eager"
            )
        self._model = model.to(Runtime(device).resolve().device).eval()

    def __call__(self, image: Image.Image) -> Mask:
        patches = Image.fromarray(self.patches(image, _SIDE)[0])
        rough = np.asarray(patches.resize(image.size, Image.Resampling.BILINEAR))
        return follow_edges(_largest_component(rough > 0.5), np.asarray(image) / 255)

    @torch.no_grad()
    def patches(self, image: Image.Image, size: int) -> tuple[Mask, Mask]:
        """Each patch's share of the subject and its attention, at `size` pixels per side."""
        return next(self._maps(**self._pixels(image, size).to(self._model.device)))

    @torch.no_grad()
    def batch_patches(self, images: Sequence[Image.Image], size: int) -> list[tuple[Mask, Mask]]:
        """`patches` of each image. A pass holds every layer's attention, so keep `size` small."""
        pixels = [self._pixels(image, size) for image in images]
        return in_passes(self._maps, pixels, self._model.device)

    def _pixels(self, image: Image.Image, size: int) -> transformers.BatchFeature:
        return self._processor(
            image.resize((size, size)), do_resize=False, do_center_crop=False, return_tensors="pt"
        )

    def _maps(self, **pixels: torch.Tensor) -> Iterator[tuple[Mask, Mask]]:
        output = self._model(**pixels, output_attentions=True)
        attention = output.attentions[-1][:, :, 0, 1:].mean(1).cpu()
        return map(_find_subject, output.last_hidden_state[:, 1:].cpu(), attention)


def _find_subject(patches: torch.Tensor, attention: torch.Tensor) -> tuple[Mask, Mask]:
    features = torch.nn.functional.normalize(patches, dim=-1)
    side = round(len(features) ** 0.5)
    border = torch.ones(side, side, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    # The class token attends to the subject, and the rest of the border is seldom part of it.
    subject = attention >= attention.quantile(0.9)
    quiet_border = border.flatten() & (attention < attention.median())
    scene = quiet_border | (attention <= attention.quantile(0.2))
    for _ in range(_ROUNDS):
        margin = _similarity(features, subject) - _similarity(features, scene)
        subject = margin >= margin[margin >= margin.max().clamp(max=0)].quantile(0.2)
        scene = margin <= margin[margin <= margin.min().clamp(min=0)].quantile(0.8)
    return (margin * 10).sigmoid().view(side, side).numpy(), attention.view(side, side).numpy()


def _similarity(features: torch.Tensor, selected: torch.Tensor) -> torch.Tensor:
    cosines = features @ features[selected].T
    return cosines.topk(max(1, cosines.shape[1] // 4)).values.mean(-1)


def _largest_component(inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, count = ndimage.label(inside)
    largest = np.bincount(parts.ravel())[1:].argmax() + 1 if count else -1
    return ndimage.binary_fill_holes(parts == largest)


def follow_edges(inside: NDArray[np.bool_], colours: NDArray[np.float64]) -> Mask:
    """A guided filter: near the outline, pixels join their neighbours of the same colour."""
    size = max(3, min(inside.shape) // 16)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.uniform_filter(values, size, axes=(0, 1)))

    centre, mask = mean(colours), inside.astype(float)
    products = mean(colours[..., None] * colours[..., None, :])
    covariance = products - centre[..., None] * centre[..., None, :]
    inverse = np.linalg.inv(covariance + 1e-3 * np.eye(3))
    for _ in range(_ROUNDS):
        cross_covariance = mean(colours * mask[..., None]) - centre * mean(mask)[..., None]
        slope = (inverse @ cross_covariance[..., None])[..., 0]
        fitted = (mean(slope) * colours).sum(-1) + mean(mean(mask) - (slope * centre).sum(-1))
        mask = np.clip(3 * fitted - 1, 0, 1)
    return mask.astype(np.float32)
