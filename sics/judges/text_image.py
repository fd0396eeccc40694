"""Metrics of an image against its prompt: CLIP-T and HPS, each a cosine."""

import pickle
from abc import abstractmethod
from pathlib import Path

import torch
import transformers
from PIL.Image import Image

from sics.errors import InputError, PairError
from sics.io.files import digest
from sics.io.hub import ModelFiles, loading
from sics.judges.base import JudgeInput, Outcome
from sics.judges.embedding import too_thin
from sics.judges.in_process import TorchJudge
from sics.records import Verdict
from sics.runtime.batches import BatchCache, in_passes
from sics.runtime.devices import Runtime
from sics.runtime.torch_state import isolated_loading

PROMPT_CUT = "cosine, prompt cut"
_PROMPT_CACHE_SIZE = 256


class TextImageJudge(TorchJudge):
    """A prompt that is longer than the model's context is truncated, but keeps its end token."""

    max_pixels = 1024 * 1024

    def __init__(self, name: str, identity: str, device: str | None) -> None:
        self.name, self.identity = name, identity
        self._device = torch.device(str(Runtime(device).resolve().device))
        self._prompts: BatchCache[tuple[torch.Tensor, bool]] = BatchCache(_PROMPT_CACHE_SIZE)

    @property
    def reads_prompt(self) -> bool:
        return True

    def _check_references(self, count: int) -> None:
        if count:
            raise PairError(f"{self.name} takes no reference image")

    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        pixels = [{"pixels": self._pixels(p.generated)} for p in pairs if not too_thin(p.images)]
        vectors = iter(in_passes(self._embed_images, pixels, self._device))
        return [too_thin(p.images) or self._compare(next(vectors), p.prompt or "") for p in pairs]

    def _compare(self, image: torch.Tensor, prompt: str) -> Verdict:
        text, truncated = self._prompts.find(prompt, lambda: self._embed_text(prompt))
        cosine = float(torch.cosine_similarity(image, text, dim=0))
        return Verdict(score=cosine, method=PROMPT_CUT if truncated else "cosine")

    @abstractmethod
    def _pixels(self, image: Image) -> torch.Tensor: ...

    @abstractmethod
    def _embed_images(self, pixels: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _embed_text(self, prompt: str) -> tuple[torch.Tensor, bool]:
        """The prompt's vector, and whether the prompt was truncated."""


class ClipText(TextImageJudge):
    @isolated_loading()
    def __init__(self, name: str, files: ModelFiles, device: str | None) -> None:
        super().__init__(name, digest(files.identity, "clip-t"), device)
        with loading(files.folder):
            if transformers.AutoConfig.from_pretrained(files.folder).model_type != "clip":
                raise ValueError("it is not a CLIP model")
            self._processor = transformers.CLIPProcessor.from_pretrained(files.folder)
            model = transformers.CLIPModel.from_pretrained(files.folder, dtype=torch.float32)
        self._model = model.to(self._device).eval()

    def _pixels(self, image: Image) -> torch.Tensor:
        return self._processor(images=image, return_tensors="pt").pixel_values

    def _embed_images(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.get_image_features(pixel_values=pixels).pooler_output

    def _embed_text(self, prompt: str) -> tuple[torch.Tensor, bool]:
        limit = self._model.config.text_config.max_position_embeddings
        ids = self._processor.tokenizer(prompt, verbose=False, split_special_tokens=True).input_ids
        tokens = torch.tensor([[*ids[:-1][: limit - 1], ids[-1]]], device=self._device)
        return self._model.get_text_features(input_ids=tokens).pooler_output[0], len(ids) > limit


class Hps(TextImageJudge):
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
        identity = digest(checkpoint.resolve(), stat.st_size, stat.st_mtime_ns, config)
        super().__init__(checkpoint.name, identity, device)
        try:
            # HPS pads an image to a square, whereas CLIP crops it.
            model, _, self._prepare = open_clip.create_model_and_transforms(
                architecture, str(checkpoint), image_resize_mode="longest", weights_only=True
            )
        except (RuntimeError, pickle.UnpicklingError, EOFError, LookupError, ValueError) as error:
            message = f"{checkpoint} is not a checkpoint of {architecture}: {error!s:.200}"
            raise InputError(message) from error
        self._model = model.to(self._device).eval()
        self._tokenizer = open_clip.get_tokenizer(architecture)

    def _pixels(self, image: Image) -> torch.Tensor:
        return self._prepare(image)[None]

    def _embed_images(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.encode_image(pixels)

    def _embed_text(self, prompt: str) -> tuple[torch.Tensor, bool]:
        ids = self._tokenizer([prompt]).to(self._device)
        truncated = len(self._tokenizer.encode(prompt)) + 2 > len(ids[0])
        return self._model.encode_text(ids)[0], truncated
