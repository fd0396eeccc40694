"""Measures the two signs of overfitting in each image: memorising, and an ignored prompt."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from sics.images.loading import load_image
from sics.io.cache import DiskCache, features_folder
from sics.io.files import digest, file_digest
from sics.io.hub import reading_model
from sics.lite.backbone import AttentionPooling, Backbone, BackboneSpec, Tokens, unit
from sics.lite.config import load_lite_config
from sics.lite.features import choose_runtime, encode_all, load_backbone, load_localiser
from sics.lite.localiser import as_grid, main_subject
from sics.lite.text_tower import TextTower, has_text_tower
from sics.runtime.devices import Runtime
from sics.runtime.logs import progress
from sics.runtime.threads import map_on_cores
from sics.scoring.distributed import current_ranks, gather

from ..outputs import ModelOutputs, Output
from ..suites.base import Case
from .prompts import without_triggers

# Increase this when the same images get other figures.
_VERSION = 1
_PIXELS = 320 * 320
_PROMPT_SIDE = 10
"""Patches along a side. SigLIP tells prompts apart as well as with its 14, and fails with 8."""
_GROUP_SIZE = 16
"""An output is compared with the others of a group of at most this size."""
# The cosines that count as 0 and as 1.
_PROMPT_RANGE, _BACKGROUND_RANGE, _POSE_RANGE = (0, 0.15), (0.35, 0.7), (0.55, 0.9)

Measures = dict[str, float]


class Scene(NamedTuple):
    patches: np.ndarray
    """DINOv2's tokens, as unit vectors."""
    subject: np.ndarray
    """Each patch's share of the main subject."""


def resemblance(first: Scene, second: Scene) -> float:
    """How far two pictures share their background and their subject's pose, from 0 to 1.

    The pose is the similarity of patches at the same place, relative to their best match anywhere.
    So the same subject in a new pose does not count.
    """
    cosines = first.patches @ second.patches.T
    backgrounds = [scene.subject <= max(0.3, scene.subject.min()) for scene in (first, second)]
    behind = cosines[np.ix_(*backgrounds)]
    background = (behind.max(0).mean() + behind.max(1).mean()) / 2
    places, poses = np.arange(len(cosines)), []
    for facing in places, as_grid(places)[:, ::-1].ravel().astype(int):  # also mirrored
        weights = np.maximum(first.subject, second.subject[facing])
        best = (cosines.max(1) + cosines.max(0)[facing]) / 2
        poses.append(weights @ cosines[places, facing] / max(weights @ best, 1e-6))
    return (_share(background, _BACKGROUND_RANGE) + _share(max(poses), _POSE_RANGE)) / 2


def _share(value: float, ends: tuple[float, float]) -> float:
    return float(np.interp(value, ends, (0, 1)))


class OverfittingMeter:
    """It uses lite's two encoders, and loads them only for images that are not in the cache."""

    def __init__(self, device: str | None, cache: bool) -> None:
        self._siglip, self._dinov2 = load_lite_config().fetch()
        self._runtime = choose_runtime(Runtime(device))
        self._identity = digest(
            self._siglip.identity, self._dinov2.identity, self._runtime.precision, _VERSION
        )
        self._store: DiskCache[list[Measures]] = DiskCache(
            features_folder() / "overfitting",
            ".json",
            lambda path: json.loads(path.read_bytes()),
            (OSError, ValueError),
        )
        self._cache, self.reads_prompts = cache, has_text_tower(self._siglip)
        self._embed_text = lru_cache(4096)(lambda text: self._text_tower(text))
        self._reference_scenes = lru_cache(16)(lambda paths: self._scenes(self._load(paths)))

    @cached_property
    def _text_tower(self) -> TextTower:
        return TextTower(self._siglip)

    @cached_property
    def _localiser(self) -> Backbone:
        return load_localiser(self._dinov2, self._runtime)

    @cached_property
    def _image_tower(self) -> tuple[Backbone, AttentionPooling]:
        spec = BackboneSpec.read(self._siglip, "siglip", _PROMPT_SIDE)
        with reading_model(self._siglip.folder):
            return load_backbone(spec, self._runtime, "rotated int8"), AttentionPooling(spec)

    def measure(
        self, entries: Sequence[ModelOutputs], cases: Sequence[Case], metrics: Sequence[str]
    ) -> None:
        """Add `memorising`, and `pf` if it is in `metrics`, to each readable output's measures."""
        by_subject = defaultdict(list)
        for entry in entries:
            for output in entry.outputs:
                if not output.error:
                    by_subject[cases[output.case].references, entry.name].append(output)
        groups = []
        for (references, _), outputs in sorted(by_subject.items()):
            prompts = {o.prompt for o in outputs if o.prompt and "pf" in metrics}
            texts = without_triggers(prompts, self._text_tower.knows) if prompts else {}
            # Each group takes every nth output, so that it has many different prompts.
            count = -(-len(outputs) // _GROUP_SIZE)
            groups += [(outputs[start::count], references, texts) for start in range(count)]
        ranks, results = current_ranks(), {}
        own = range(ranks.index, len(groups), ranks.count)
        total = sum(len(groups[index][0]) for index in own)
        with progress("Looking for overfitting", total, "image", delay=2) as bar:
            for index in own:
                results[index] = self._cached(*groups[index])
                bar.update(len(results[index]))
        for index, rows in (item for part in gather(results) for item in part.items()):
            for output, row in zip(groups[index][0], rows, strict=True):
                output.measures = row | {"memorising": max(row["memorising"], output.copy_score)}

    def _cached(
        self, outputs: Sequence[Output], references: tuple[Path, ...], texts: dict[str, str]
    ) -> list[Measures]:
        paths = [Path(str(output.path)) for output in outputs]
        prompts = [texts.get(output.prompt or "") for output in outputs]
        key = digest(self._identity, [*map(file_digest, [*references, *paths])], prompts)
        if not (rows := self._cache and self._store.get(key)):
            rows = self._measure(self._load(paths), references, prompts)
            with suppress(OSError):
                if self._cache:
                    self._store.put(key, json.dumps(rows).encode())
        return rows

    def _measure(
        self, images: list[Image], references: tuple[Path, ...], prompts: list[str | None]
    ) -> list[Measures]:
        scenes, rows = self._scenes(images), []
        for scene in scenes:
            parts = [max(resemblance(photo, scene) for photo in self._reference_scenes(references))]
            if others := [resemblance(other, scene) for other in scenes if other is not scene]:
                parts.append(fmean(others))
            rows.append({"memorising": fmean(parts)})
        if prompted := [index for index, prompt in enumerate(prompts) if prompt is not None]:
            tower, pool = self._image_tower
            encoded = self._encode(tower, [images[index] for index in prompted])
            texts = list(dict.fromkeys(prompts[index] for index in prompted))
            vectors = dict(zip(texts, map_on_cores(self._embed_text, texts), strict=True))
            for index, tokens in zip(prompted, encoded, strict=True):
                image = unit(pool(tokens.patches, np.ones(len(tokens.patches))))
                rows[index]["pf"] = _share(image @ vectors[prompts[index]], _PROMPT_RANGE)
        return rows

    def _load(self, paths: Sequence[Path]) -> list[Image]:
        return map_on_cores(lambda path: load_image(path, _PIXELS), paths)

    def _scenes(self, images: list[Image]) -> list[Scene]:
        scenes = []
        for tokens in self._encode(self._localiser, images):
            assert tokens.attention is not None
            patches = unit(tokens.patches)
            scenes.append(Scene(patches, main_subject(patches, tokens.attention)))
        return scenes

    def _encode(self, model: Backbone, images: list[Image]) -> list[Tokens]:
        return encode_all(model, [image.resize(model.spec.size) for image in images], self._runtime)
