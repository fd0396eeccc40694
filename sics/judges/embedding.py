"""The embedding baselines: the cosine of an encoder's vectors for two images."""

from collections.abc import Sequence
from itertools import islice

import torch
import transformers
from PIL.Image import Image

from sics.errors import InputError, PairError
from sics.images.fingerprints import fingerprint
from sics.io.files import digest
from sics.io.hub import ModelFiles, loading
from sics.judges.base import JudgeInput, Outcome
from sics.judges.in_process import TorchJudge
from sics.records import Verdict
from sics.runtime.batches import BatchCache, in_passes
from sics.runtime.devices import Runtime
from sics.runtime.torch_state import isolated_loading

_IMAGE_CACHE_SIZE = 1024
_MAX_ASPECT_RATIO = 200


def too_thin(images: Sequence[Image]) -> PairError | None:
    """An error for a very thin image: the processor enlarges its short side, using gigabytes."""
    if any(max(image.size) > _MAX_ASPECT_RATIO * min(image.size) for image in images):
        return PairError(f"an image is over {_MAX_ASPECT_RATIO} times as long as it is wide")
    return None


class EmbeddingJudge(TorchJudge):
    """With several references, the score is the mean of their cosines."""

    max_pixels = 1024 * 1024
    explain_adds = ()

    @isolated_loading()
    def __init__(self, name: str, files: ModelFiles, device: str | None) -> None:
        self.name = name
        self.identity = digest(files.identity, "cosine")
        with loading(files.folder):
            self._processor = transformers.AutoImageProcessor.from_pretrained(files.folder)
            model = transformers.AutoModel.from_pretrained(files.folder, dtype=torch.float32)
        self._model = model.to(Runtime(device).resolve().device).eval()
        self._cache: BatchCache[torch.Tensor] = BatchCache(_IMAGE_CACHE_SIZE)

    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        usable = [image for pair in pairs if not too_thin(pair.images) for image in pair.images]
        vectors = iter(self._embed(usable))
        return [too_thin(p.images) or _compare(*islice(vectors, len(p.images))) for p in pairs]

    def _embed(self, images: list[Image]) -> list[torch.Tensor]:
        keys = list(map(fingerprint, images))
        vectors = self._cache.find_all(dict(zip(keys, images, strict=True)), self._embed_new)
        return [vectors[key] for key in keys]

    def _embed_new(self, images: list[Image]) -> list[torch.Tensor]:
        pixels = [self._processor(images=image, return_tensors="pt") for image in images]
        return [vector.clone() for vector in in_passes(self._encode, pixels, self._model.device)]

    def _encode(self, **pixels: torch.Tensor) -> torch.Tensor:
        """The image embedding of a model such as CLIP, else a class token, else the pooled map."""
        model = self._model
        vectors: torch.Tensor
        if hasattr(model, "get_image_features"):
            vectors = model.get_image_features(**pixels).pooler_output
        elif hasattr(getattr(model, "embeddings", None), "cls_token"):
            vectors = model(**pixels).last_hidden_state[:, 0]
        elif (vectors := model(**pixels).get("pooler_output")) is None:
            raise InputError(f"{self.name} has no single vector per image. Use another encoder.")
        return vectors.flatten(1).cpu()


def _compare(*vectors: torch.Tensor) -> Verdict:
    cosines = torch.cosine_similarity(torch.stack(vectors[:-1]), vectors[-1][None])
    return Verdict(score=float(cosines.mean()), method="cosine")
