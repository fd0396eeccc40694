"""An image's features: its subject is found, cropped, and encoded patch by patch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.color import rgb2lab

from sics.io.hub import ModelFiles, reading_model
from sics.lite import localiser
from sics.lite.backbone import Arithmetic, AttentionPooling, Backbone, BackboneSpec, Tokens, unit
from sics.lite.localiser import Box, crop_map
from sics.runtime.devices import Runtime, may_have_gpu
from sics.runtime.threads import map_on_cores

_CROP_SPREAD = 0.32
GPU_BATCH_SIZE = 16


@dataclass(frozen=True)
class SubjectFeatures:
    """Arrays with one row per patch are in row-major order."""

    patches: np.ndarray
    embedding: np.ndarray
    subject: np.ndarray
    """Each patch's share of the subject, from 0 to 1."""
    weights: np.ndarray
    """Each patch's weight. The weights sum to 1."""
    colours: np.ndarray
    """Each patch's mean colour in CIELAB, divided by 100."""
    sharpness: np.ndarray
    """The log of the ratio of each patch's fine contrast to its coarse contrast."""
    box: np.ndarray
    """The crop, in pixels."""
    finder_mean: np.ndarray
    """The subject as the localiser sees it, to look for it elsewhere. The name is a cache's key."""


class Search(NamedTuple):
    """An image, and how to find its subject. The default is its most prominent thing."""

    image: Image.Image
    like: np.ndarray | None = None
    """The `finder_mean` of the subject to look for."""


class Crop(NamedTuple):
    image: Image.Image
    box: Box
    subject: np.ndarray
    attention: np.ndarray
    appearance: np.ndarray


def choose_runtime(runtime: Runtime) -> Runtime:
    """int8 on a CPU and fp32 on a GPU, unless the precision is given. A CPU imports no torch."""
    device, precision = runtime.device, runtime.precision
    if device is None and (precision == "int8" or not may_have_gpu()):
        device = "cpu"
    if device != "cpu" or precision not in ("auto", "int8"):
        device = Runtime(device, precision).resolve().device
    return Runtime(device, "int8" if device == "cpu" and precision in ("auto", "int8") else "fp32")


def load_backbone(spec: BackboneSpec, runtime: Runtime, on_cpu: Arithmetic = "int8") -> Backbone:
    if runtime.precision == "int8":
        from sics.lite.onnx_backend import OnnxBackbone

        return OnnxBackbone(spec, on_cpu)
    from sics.lite.torch_backend import TorchBackbone

    return TorchBackbone(spec, runtime.device)


def encode_all(model: Backbone, images: Sequence[Image.Image], runtime: Runtime) -> list[Tokens]:
    """One image per core on a CPU, and in batches on a GPU."""
    if runtime.precision == "int8":
        return map_on_cores(lambda image: model([image])[0], images)
    starts = range(0, len(images), GPU_BATCH_SIZE)
    return [one for start in starts for one in model(images[start : start + GPU_BATCH_SIZE])]


def load_localiser(files: ModelFiles, runtime: Runtime) -> Backbone:
    return load_backbone(BackboneSpec.read(files, "dinov2", localiser.SIDE), runtime)


def locate_subject(search: Search, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """From the localiser's tokens: each patch's share of the subject, and the `finder_mean`."""
    assert tokens.attention is not None
    patches = unit(tokens.patches)
    if search.like is None:
        subject = localiser.main_subject(patches, tokens.attention)
    else:
        subject = localiser.subject_like(patches, search.like)
    return subject, unit(subject @ patches)


class SubjectEncoder:
    def __init__(self, encoder: ModelFiles, localiser_files: ModelFiles, runtime: Runtime) -> None:
        """`runtime` comes from `choose_runtime`."""
        spec = BackboneSpec.read(encoder, "siglip")
        self._localiser = load_localiser(localiser_files, runtime)
        self._encoder = load_backbone(spec, runtime)
        with reading_model(encoder.folder):
            self._pool = AttentionPooling(spec)
        self._runtime = runtime

    def __call__(self, searches: Sequence[Search]) -> list[SubjectFeatures]:
        size = self._localiser.spec.size
        small = map_on_cores(lambda search: search.image.resize(size), searches)
        located = encode_all(self._localiser, small, self._runtime)
        crops = map_on_cores(self._crop, searches, located)
        encoded = encode_all(self._encoder, [crop.image for crop in crops], self._runtime)
        return map_on_cores(self._describe, crops, encoded)

    def _crop(self, search: Search, tokens: Tokens) -> Crop:
        assert tokens.attention is not None
        image, spec = search.image, self._encoder.spec
        subject, appearance = locate_subject(search, tokens)
        box = localiser.subject_box(subject, image.size)
        shares, attention = (
            crop_map(localiser.as_grid(values), box, image.size, spec.side)
            for values in (subject, tokens.attention)
        )
        crop = image.resize(spec.size, Image.Resampling.BICUBIC, box)
        return Crop(crop, box, shares, attention, appearance)

    def _describe(self, crop: Crop, tokens: Tokens) -> SubjectFeatures:
        prior = localiser.centre_prior(len(tokens.patches), _CROP_SPREAD)
        return describe_crop(crop, tokens, self._pool, prior)


def describe_crop(
    crop: Crop, tokens: Tokens, pool: AttentionPooling, prior: np.ndarray
) -> SubjectFeatures:
    """`prior` weighs each patch."""
    weights = (crop.subject + 1e-4) * np.sqrt(crop.attention) * prior
    patch = crop.image.width // len(localiser.as_grid(prior))
    colours = rgb2lab(np.asarray(crop.image.reduce(patch))).reshape(-1, 3) / 100
    return SubjectFeatures(
        patches=tokens.patches.astype(np.float16),
        embedding=unit(pool(tokens.patches, prior)),
        subject=crop.subject,
        weights=weights / weights.sum(),
        colours=colours.astype(np.float32),
        sharpness=_sharpness(crop.image, patch),
        box=np.array(crop.box, np.float32),
        finder_mean=crop.appearance,
    )


def _sharpness(crop: Image.Image, patch: int) -> np.ndarray:
    grey = np.asarray(crop.convert("F"))
    smooth, smoother = ndimage.uniform_filter(grey, 3), ndimage.uniform_filter(grey, 9)
    fine, coarse = (
        np.asarray(Image.fromarray(np.abs(band)).reduce(patch)).ravel()
        for band in (grey - smooth, smooth - smoother)
    )
    return np.asarray(np.log((fine + 0.3) / (coarse + 1)))
