"""Cosines of embeddings: the baselines for two images, and CLIP-T and HPS for a prompt."""

import pickle
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import torch
import transformers
from PIL.Image import Image

from sics.errors import InputError, PairError
from sics.images.fingerprints import fingerprint
from sics.io.files import digest
from sics.io.hub import ModelFiles, loading
from sics.judges.base import Judge, PickledWithoutWeights
from sics.records import Verdict
from sics.runtime.batches import BatchCache, in_passes
from sics.runtime.devices import Runtime
from sics.runtime.torch_state import default_torch_state, isolated_loading
from sics.scoring.runner import JudgeInput, Outcome

PROMPT_CUT = "cosine, prompt cut"
_IMAGE_CACHE_SIZE = 1024
_PROMPT_CACHE_SIZE = 256
_MAX_ASPECT_RATIO = 200


def _too_thin(images: Sequence[Image]) -> PairError | None:
    """An error for a very thin image: the processor enlarges its short side, using gigabytes."""
    if any(max(image.size) > _MAX_ASPECT_RATIO * min(image.size) for image in images):
        return PairError(f"an image is over {_MAX_ASPECT_RATIO} times as long as it is wide")
    return None


class EmbeddingJudge(PickledWithoutWeights, Judge):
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

    @default_torch_state()
    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        usable = [image for pair in pairs if not _too_thin(pair.images) for image in pair.images]
        vectors = iter(self._embed(usable))
        return [_too_thin(p.images) or _compare(*islice(vectors, len(p.images))) for p in pairs]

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


class ClipText:
    @isolated_loading()
    def __init__(self, name: str, files: ModelFiles, device: str | None) -> None:
        self.name, self.identity = name, digest(files.identity, "clip-t")
        self.device = torch.device(str(Runtime(device).resolve().device))
        with loading(files.folder):
            if transformers.AutoConfig.from_pretrained(files.folder).model_type != "clip":
                raise ValueError("it is not a CLIP model")
            self._processor = transformers.CLIPProcessor.from_pretrained(files.folder)
            model = transformers.CLIPModel.from_pretrained(files.folder, dtype=torch.float32)
        self._model = model.to(self.device).eval()

    def pixels(self, image: Image) -> torch.Tensor:
        return self._processor(images=image, return_tensors="pt").pixel_values

    def embed_images(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.get_image_features(pixel_values=pixels).pooler_output

    def embed_text(self, prompt: str) -> tuple[torch.Tensor, bool]:
        """The prompt's vector, and whether the prompt was truncated."""
        limit = self._model.config.text_config.max_position_embeddings
        ids = self._processor.tokenizer(prompt, verbose=False, split_special_tokens=True).input_ids
        tokens = torch.tensor([[*ids[:-1][: limit - 1], ids[-1]]], device=self.device)
        return self._model.get_text_features(input_ids=tokens).pooler_output[0], len(ids) > limit


class Hps:
    """`architecture` is a name that OpenCLIP knows, or the JSON file of one."""

    @isolated_loading()
    def __init__(self, checkpoint: Path, architecture: str, device: str | None) -> None:
        import open_clip

        if (file := Path(architecture)).is_file():
            with loading(file):
                open_clip.add_model_config(file)
            architecture = file.stem
        if architecture not in open_clip.list_models():
            raise InputError(f"OpenCLIP has no {architecture!r}. Give a name such as ViT-H-14.")
        stat, config = checkpoint.stat(), open_clip.get_model_config(architecture)
        self.identity = digest(checkpoint.resolve(), stat.st_size, stat.st_mtime_ns, config)
        self.name = checkpoint.name
        self.device = torch.device(str(Runtime(device).resolve().device))
        try:
            # HPS pads an image to a square, whereas CLIP crops it.
            model, _, self._prepare = open_clip.create_model_and_transforms(
                architecture, str(checkpoint), image_resize_mode="longest", weights_only=True
            )
        except (RuntimeError, pickle.UnpicklingError, EOFError, LookupError, ValueError) as error:
            message = f"{checkpoint} is not a checkpoint of {architecture}: {error!s:.200}"
            raise InputError(message) from error
        self._model = model.to(self.device).eval()
        self._tokenizer = open_clip.get_tokenizer(architecture)

    def pixels(self, image: Image) -> torch.Tensor:
        return self._prepare(image)[None]

    def embed_images(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.encode_image(pixels)

    def embed_text(self, prompt: str) -> tuple[torch.Tensor, bool]:
        ids = self._tokenizer([prompt]).to(self.device)
        truncated = len(self._tokenizer.encode(prompt)) + 2 > len(ids[0])
        return self._model.encode_text(ids)[0], truncated


class TextImageJudge(Judge):
    """A prompt that is longer than the model's context is truncated, but keeps its end token."""

    max_pixels = 1024 * 1024
    reads_prompt = True

    def __init__(self, encoder: ClipText | Hps) -> None:
        self.name, self.identity, self._encoder = encoder.name, encoder.identity, encoder
        self._prompts: BatchCache[tuple[torch.Tensor, bool]] = BatchCache(_PROMPT_CACHE_SIZE)

    def _check_references(self, count: int) -> None:
        if count:
            raise PairError(f"{self.name} takes no reference image")

    @default_torch_state()
    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        encoder = self._encoder
        pixels = [{"pixels": encoder.pixels(p.generated)} for p in pairs if not _too_thin(p.images)]
        vectors = iter(in_passes(encoder.embed_images, pixels, encoder.device))
        return [_too_thin(p.images) or self._compare(next(vectors), p.prompt or "") for p in pairs]

    def _compare(self, image: torch.Tensor, prompt: str) -> Verdict:
        text, truncated = self._prompts.find(prompt, lambda: self._encoder.embed_text(prompt))
        cosine = float(torch.cosine_similarity(image, text, dim=0))
        return Verdict(score=cosine, method=PROMPT_CUT if truncated else "cosine")
