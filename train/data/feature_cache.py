"""Encoders are frozen, so each image is encoded once and its features are kept on disk."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from sics.errors import ImageError, refuse
from sics.io.cache import DiskCache, features_folder
from sics.io.files import digest
from sics.io.hub import loading_part
from sics.runtime.batches import pass_size
from sics.runtime.logs import tracked
from sics.runtime.ranks import Ranks
from sics.vlm.loading import default_device, encoder_attention, load_config, load_weights
from sics.vlm.model_spec import ModelSpec
from sics.vlm.processing import EncodedImage, InputBuilder
from sics.vlm.quantization import quantise_encoder

from .dataset import TrainingData

Features = TypeVar("Features")


class FeatureCache(Generic[Features]):
    """Stores tensors by image fingerprint. `key` identifies the model that computed them."""

    def __init__(self, key: str, record: Callable[..., Features]) -> None:
        errors = SafetensorError, OSError, TypeError, ValueError
        self._files = DiskCache(features_folder() / key, ".safetensors", self._verify, errors)
        self._record = record
        self._sound: set[str] = set()

    def __contains__(self, fingerprint: str) -> bool:
        if fingerprint not in self._sound and self._files.get(fingerprint) is not None:
            self._sound.add(fingerprint)
        return fingerprint in self._sound

    def __getitem__(self, fingerprint: str) -> Features:
        return self._record(**load_file(self._files.path(fingerprint)))

    def __setitem__(self, fingerprint: str, features: Features) -> None:
        tensors = {name: torch.as_tensor(v).contiguous() for name, v in vars(features).items()}
        self._files.put(fingerprint, save(tensors, {"crc32": _checksum(tensors)}))

    def _verify(self, path: Path) -> Features:
        with safe_open(path, "pt") as file:
            stored = (file.metadata() or {}).get("crc32")  # the first release wrote none
        tensors = load_file(path)
        if stored not in (None, _checksum(tensors)):
            raise ValueError("the checksum differs")
        return self._record(**tensors)


def _checksum(tensors: dict[str, torch.Tensor]) -> str:
    contents = (tensors[name].cpu().flatten().view(torch.uint8) for name in sorted(tensors))
    return ",".join(str(zlib.crc32(content.numpy().data)) for content in contents)


class VisionFeatureCache(FeatureCache[EncodedImage]):
    """The vision encoder's outputs, for one model, pixel budget and precision."""

    def __init__(
        self,
        source: ModelSpec,
        inputs: InputBuilder,
        dtype: torch.dtype,
        autocast: bool = False,
        int8: bool = False,
        flash_attention: bool = True,
    ) -> None:
        """With `autocast`, fp32 weights compute in bf16. With `int8`, the encoder is quantised."""
        self._int8, self._flash_attention = int8, flash_attention
        self._source, self._inputs, self._dtype = source, inputs, dtype
        self._autocast = autocast and dtype == torch.float32
        self._max_pixels = source.prompting.max_pixels
        settings = inputs.processor.image_processor.to_dict()
        key = digest(source.base.identity, self._max_pixels, settings, dtype)
        if int8:
            key = digest(key, "rotated int8" if source.rotated_int8 else "int8")
        super().__init__(digest(key, "bf16") if self._autocast else key, EncodedImage)

    def check(self, data: TrainingData, ranks: Ranks) -> None:
        """Refuse the images that the model cannot take."""
        problems, budget = [], self._max_pixels
        for path, origin in self._missing(data, data.decoded.paths).values():
            try:
                self._inputs.family.resize(data.decoded.get(path, budget), budget)
            except ImageError as error:
                problems.append(f"{origin}: {path}: {error}. Remove the row.")
        refuse(ranks.concatenate(problems))

    def fill(self, data: TrainingData, ranks: Ranks, model: Any = None) -> None:
        """Encode what is missing. Each rank takes the images that it has decoded.

        Without a `model`, the vision encoder alone is loaded, and is freed afterwards.
        """
        # The second round has work to do only if the nodes do not share a cache.
        local_shard = set(sorted(data.prints)[ranks.local_index :: ranks.local_count])
        for paths in (data.decoded.paths, local_shard):
            if missing := self._missing(data, paths):
                self._encode(data, missing, model)
                torch.cuda.empty_cache()
            ranks.wait()

    def _missing(self, data: TrainingData, paths: set[Path]) -> dict[str, tuple[Path, str]]:
        """The path and first row of each uncached image in `paths`, by fingerprint."""
        images: dict[str, tuple[Path, str]] = {}
        for item in data.items:
            for path in filter(paths.__contains__, item.images):
                images.setdefault(data.prints[path], (path, item.origin))
        return {key: image for key, image in images.items() if key not in self}

    def _encode(self, data: TrainingData, images: dict[str, tuple[Path, str]], model: Any) -> None:
        if not self._source.family.fast:
            model = None  # the features are the pixels
        else:
            model = model.to(default_device()) if model else self._load_encoder()
        device = model.device if model else torch.device("cpu")
        prepared = (
            (key, self._inputs.prepare(data.decoded.get(path, self._max_pixels)))
            for key, (path, _) in tracked(images.items(), "Encoding images", "image")
        )
        while batch := dict(islice(prepared, pass_size(device))):
            with torch.autocast(device.type, torch.bfloat16, self._autocast):
                outputs = self._inputs.encode_prepared(model, list(batch.values()))
            for key, image in zip(batch, outputs, strict=True):
                self[key] = (
                    replace(image, features=image.features.to(self._dtype)) if model else image
                )

    def _load_encoder(self) -> Any:
        # Without its language layers, the model fits on a GPU that is too small for all of it.
        source, config = self._source, load_config(self._source)
        config.text_config.num_hidden_layers = 0
        flash = self._flash_attention and not self._int8
        options = encoder_attention(source, self._dtype) if flash else {}
        with loading_part(source.base.folder):
            model = load_weights(source, self._dtype, config=config, **options)
        if self._int8:
            quantise_encoder(model, source)
            return model
        return model.to(default_device())
