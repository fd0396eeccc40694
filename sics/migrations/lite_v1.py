"""Scores with stored version 1 lite judges, such as `lite@1`. Their scores must never change.

The score is a weighted sum of ten measures of how the two subjects' patches match.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from skimage.color import rgb2lab
from torch.nn.functional import normalize

from sics.errors import InputError
from sics.images.fingerprints import fingerprint
from sics.images.segmentation import SubjectSegmenter
from sics.io.hub import ModelFiles, loading, loading_part
from sics.lite.config import HEAD_FILE, LiteSpec
from sics.lite.localiser import crop_box, crop_map
from sics.lite.scorer import FEATURE_CACHE_SIZE, LiteScore, PairImages
from sics.runtime.batches import BatchCache, in_passes
from sics.runtime.devices import Runtime
from sics.runtime.torch_state import default_torch_state, isolated_loading

CELLS = 4
"""The number of colour samples along each side of a patch."""
_LOCALISER_SIDE = 168

_BATCH_SIZE = 8
_PATCH_MEASURES = ("found", "best parts", "worst parts", "nothing new", "paired", "paired parts")
MEASURES = (*_PATCH_MEASURES, "colour", "shading", "texture", "layout")
_PART_SHARE = 0.3
_SHARPNESS = 30
_MUTUAL_SHARPNESS = 20
_BACKGROUND_WEIGHT = 0.1
_LAB_WEIGHTS = torch.tensor([0.5, 1, 1])
"""Lightness counts for half, since the lighting changes it."""
_JUST_NOTICEABLE = 0.02
"""A colour difference that is barely visible."""
_SIDE = 224
_GAP = 6
_UNMATCHED, _MATCHED = np.array([230, 30, 40]), np.array([0, 215, 130])
_TINT = 0.45
_BACKGROUND = 0.3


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
    def __init__(self, encoder: ModelFiles, localiser: ModelFiles, device: str | None) -> None:
        self._segmenter = SubjectSegmenter(device, localiser.folder)
        self._processor, model = _load_siglip(encoder)
        self._model = model.to(Runtime(device).resolve().device).eval()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> list[PatchFeatures]:
        size, patch = self._model.config.image_size, self._model.config.patch_size
        maps = self._segmenter.batch_patches(images, _LOCALISER_SIDE)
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


@dataclass(frozen=True)
class Whitening:
    """Shrinks the directions of highest variance, which hide what is specific to a subject."""

    centre: torch.Tensor
    directions: torch.Tensor
    """One column per direction. Its squared length is the share that is removed."""

    def __call__(self, view: PatchFeatures) -> torch.Tensor:
        patches = view.patches.float() - self.centre
        return normalize(patches - patches @ self.directions @ self.directions.T, dim=-1)


def cosines(
    reference: PatchFeatures, generated: PatchFeatures, whitening: Whitening
) -> torch.Tensor:
    """The cosine similarity of each reference patch (rows) to each generated patch (columns)."""
    return whitening(reference) @ whitening(generated).T


def measure(
    reference: PatchFeatures, generated: PatchFeatures, alike: torch.Tensor
) -> torch.Tensor:
    """The `MEASURES`, from the images' `cosines`. In each, higher means more similar."""
    weights, best = reference.weights, alike.max(1).values
    # Two patches are paired to the degree that they are mutual best matches and show the subject.
    mutual = (_MUTUAL_SHARPNESS * alike).softmax(0) * (_MUTUAL_SHARPNESS * alike).softmax(1)
    paired = mutual * weights[:, None] * (generated.subject + _BACKGROUND_WEIGHT)
    shares = paired / paired.sum()
    reference_lab, generated_lab = reference.colours.mean(1), generated.colours.mean(1)
    colour_distances = torch.cdist(reference_lab * _LAB_WEIGHTS, generated_lab * _LAB_WEIGHTS)
    # Each patch is compared with a blend of those that match it best.
    blend = (_SHARPNESS * alike).softmax(1)
    lightness = reference_lab[:, 0] - blend @ generated_lab[:, 0]
    measures = [
        weights @ best,
        _mean_of_lowest(-best, weights).neg(),
        _mean_of_lowest(best, weights),
        generated.weights @ alike.max(0).values,
        paired.sum().log(),
        (shares * alike).sum(),
        -((shares * colour_distances).sum() + _JUST_NOTICEABLE).log(),
        -weights @ (lightness - weights @ lightness).abs(),
        -weights @ (_roughness(reference) - blend @ _roughness(generated)).abs(),
        -_layout_error(reference, blend),
    ]
    return torch.stack(measures)


def _mean_of_lowest(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The weighted mean of the lowest values, over `_PART_SHARE` of the subject's weight."""
    values, order = values.sort()
    included = weights[order].cumsum(0).clamp(max=_PART_SHARE).diff(prepend=torch.zeros(1))
    return values @ included / _PART_SHARE


def _roughness(features: PatchFeatures) -> torch.Tensor:
    return (features.colours[..., 0].std(1) + 0.01).log()


def _layout_error(reference: PatchFeatures, matches: torch.Tensor) -> torch.Tensor:
    """The mean distance of the matches from the best affine map (stretch, rotation, mirror)."""
    steps = torch.linspace(0, 1, reference.side)
    grid = torch.cartesian_prod(steps, steps)
    sources, targets = torch.nn.functional.pad(grid, (0, 1), value=1), matches @ grid
    root = reference.weights.sqrt()[:, None]
    fitted = sources @ torch.linalg.lstsq(sources * root, targets * root).solution
    return reference.weights @ (fitted - targets).norm(dim=-1)


@dataclass(frozen=True)
class OrdinalHead:
    means: torch.Tensor
    spreads: torch.Tensor
    weights: torch.Tensor
    """Non-negative, so a less similar image never gets a higher score."""
    thresholds: torch.Tensor

    def __call__(self, measures: torch.Tensor) -> torch.Tensor:
        """Each level's probability."""
        similarity = (measures.double() - self.means) / self.spreads @ self.weights
        cumulative = (self.thresholds - similarity[..., None]).sigmoid()
        zeros = torch.zeros_like(cumulative[..., :1])
        return cumulative.diff(prepend=zeros, append=zeros + 1)


@dataclass(frozen=True)
class LiteWeights:
    """All the learned parameters of a lite judge."""

    whitening: Whitening
    head: OrdinalHead

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = load_file(path)
        try:
            whitening = Whitening(tensors.pop("centre"), tensors.pop("directions").float())
            head = OrdinalHead(**tensors)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path.name} is not a lite judge's head") from error
        if head.weights.shape != (len(MEASURES),):
            raise ValueError(f"{path.name} was trained on other measures than this release uses")
        return cls(whitening, head)


def draw_heatmap(
    images: tuple[Image.Image, Image.Image],
    views: tuple[PatchFeatures, PatchFeatures],
    alike: torch.Tensor,
    head: OrdinalHead,
) -> Image.Image:
    """Draw the reference and the generated image side by side.

    Green marks a better match than the average of the training pairs, and red a worse one.
    """
    canvas = Image.new("RGB", (2 * _SIDE + _GAP, _SIDE), "white")
    for index, (image, features) in enumerate(zip(images, views, strict=True)):
        crop = np.asarray(image.crop(tuple(features.box.round().tolist())).resize((_SIDE, _SIDE)))
        z_scores = (alike.max(1 - index).values - head.means[0]) / head.spreads[0]
        z_map = _upsample(z_scores.clamp(-1, 1), features)
        subject = _upsample(features.subject, features)
        tint = _TINT * np.sqrt(np.abs(z_map)) * subject
        tinted = crop * (1 - tint) + np.where(z_map > 0, _MATCHED, _UNMATCHED) * tint
        shaded = tinted * (_BACKGROUND + (1 - _BACKGROUND) * subject)
        canvas.paste(Image.fromarray(shaded.astype(np.uint8)), (index * (_SIDE + _GAP), 0))
    return canvas


def _upsample(values: torch.Tensor, features: PatchFeatures) -> np.ndarray:
    small = Image.fromarray(values.float().view(features.side, features.side).numpy())
    return np.asarray(small.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))[..., None]


class SumScorer:
    @isolated_loading()
    def __init__(self, spec: LiteSpec, device: str | None) -> None:
        with loading(spec.folder):
            self._weights = LiteWeights.load(spec.folder / HEAD_FILE)
        self._encoder = PatchEncoder(spec.encoder, spec.localiser, device)
        self._cache: BatchCache[PatchFeatures] = BatchCache(FEATURE_CACHE_SIZE)
        self._lock = threading.Lock()

    @default_torch_state()
    def __call__(self, pairs: Sequence[PairImages], explain: bool) -> list[LiteScore]:
        keys = [list(map(fingerprint, pair.images)) for pair in pairs]
        images = dict(zip(chain(*keys), chain(*(pair.images for pair in pairs)), strict=True))
        with self._lock:
            features = self._cache.find_all(images, self._encode)
        return [
            self._compare(pair.images, [features[key] for key in pair_keys], explain)
            for pair, pair_keys in zip(pairs, keys, strict=True)
        ]

    def _encode(self, images: list[Image.Image]) -> Iterator[PatchFeatures]:
        for start in range(0, len(images), _BATCH_SIZE):
            yield from self._encoder(images[start : start + _BATCH_SIZE])

    def _compare(
        self, images: Sequence[Image.Image], features: list[PatchFeatures], explain: bool
    ) -> LiteScore:
        (*references, generated), head = features, self._weights.head
        similarities = [cosines(ref, generated, self._weights.whitening) for ref in references]
        measures = list(map(measure, references, repeat(generated), similarities))
        probabilities = head(torch.stack(measures)).mean(0).numpy()
        if not explain:
            return LiteScore(probabilities)
        shown = images[0], images[-1]
        heatmap = draw_heatmap(shown, (references[0], generated), similarities[0], head)
        return LiteScore(probabilities, picture=heatmap)
