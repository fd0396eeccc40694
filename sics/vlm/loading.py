"""Loads weights and processors: safetensors only, and no remote code."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from sics.io.hub import loading
from sics.runtime.devices import Runtime, cpu_has_bf16
from sics.runtime.logs import log
from sics.vlm.model_spec import ModelSpec
from sics.vlm.processing import InputBuilder
from sics.vlm.quantization import quantise


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def load_inputs(source: ModelSpec) -> InputBuilder:
    with loading(folder := source.processor):
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        settings = source.family.processor_settings(source.prompting.max_pixels)
        images = processor.image_processor
        processor.image_processor = type(images).from_dict(images.to_dict() | settings)
    return InputBuilder(processor, source.family, source.prompting)


def load_config(source: ModelSpec) -> Any:
    with loading(source.base.folder):
        return transformers.AutoConfig.from_pretrained(source.base.folder, trust_remote_code=False)


def load_model(source: ModelSpec, runtime: Runtime) -> Any:
    """The model with its adapter, ready for inference."""
    runtime = runtime.resolve()
    if runtime.device == "cpu" and runtime.precision == "bf16" and not cpu_has_bf16():
        log.warning(
            "this CPU has no AVX-512 BF16, so bf16 may be many times slower than the default. "
            "Leave --precision out, or try int8."
        )
    in_bf16 = runtime.precision == "bf16" or (runtime.precision == "int8" and cpu_has_bf16())
    model = load_weights(
        replace(source, adapter=None), torch.bfloat16 if in_bf16 else torch.float32
    )
    if runtime.precision == "int8":
        quantise(model.get_submodule(source.family.vision_encoder))
    if source.adapter:
        model = add_adapter(model, source.adapter)
    return model.to(runtime.device).eval()


def load_weights(source: ModelSpec, dtype: torch.dtype, **options: Any) -> Any:
    """The model with its adapter, not yet on a GPU. `options` go to `from_pretrained`."""
    with loading(folder := source.base.folder):
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, **options
        )
    # A model's defaults, such as Qwen's repetition penalty, would change the digit probabilities.
    model.generation_config = transformers.GenerationConfig()
    if embeddings := getattr(model.get_submodule(source.family.vision_encoder), "embeddings", None):
        # SigLIP's are transposed, and each layer would keep that layout and copy it twice.
        embeddings.register_forward_hook(lambda _, __, tokens: tokens.contiguous())
    return add_adapter(model, source.adapter) if source.adapter else model


def add_adapter(model: Any, folder: Path, name: str = "default") -> Any:
    from peft import PeftModel

    with loading(folder), warnings.catch_warnings():
        # PEFT only warns when an adapter's weights match no layer.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        if not isinstance(model, PeftModel):
            return PeftModel.from_pretrained(model, folder, name, torch_device="cpu")
        if model.load_adapter(folder, name, torch_device="cpu").missing_keys:
            raise ValueError("found missing adapter keys")
    return model
