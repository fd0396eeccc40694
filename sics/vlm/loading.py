"""Loads weights and processors: safetensors only, and no remote code."""

import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers

from sics.errors import InputError
from sics.io.hub import loading
from sics.runtime.batches import explaining_no_room
from sics.runtime.devices import Runtime, cpu_has_bf16, flash_attention_problem, has_bf16
from sics.runtime.extras import require
from sics.runtime.logs import log, warn_once
from sics.vlm.model_spec import ModelSpec
from sics.vlm.plain import PlainInputBuilder
from sics.vlm.processing import InputBuilder
from sics.vlm.quantization import quantise_encoder


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def load_inputs(source: ModelSpec) -> InputBuilder:
    with loading(folder := source.processor):
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        if settings := source.processor_settings():
            images = processor.image_processor
            processor.image_processor = type(images).from_dict(images.to_dict() | settings)
    if not (hasattr(processor, "tokenizer") and processor.chat_template):
        raise InputError(f"{source.name} has no chat template for images. Use an instruct model.")
    if source.family.fast:
        return InputBuilder(processor, source.family, source.prompting)
    warn_once(
        f"{source.family.config['model_type']} models take the plain path, which is slower: each "
        "image is encoded at every use. Qwen2.5-VL, Qwen3-VL and SmolVLM have a fast path."
    )
    return PlainInputBuilder(processor, source.family, source.prompting)


def load_config(source: ModelSpec) -> Any:
    with loading(source.base.folder):
        return transformers.AutoConfig.from_pretrained(source.base.folder, trust_remote_code=False)


def load_model(source: ModelSpec, runtime: Runtime) -> Any:
    """The model with its adapter, ready for inference."""
    runtime = source.runtime(runtime)
    if runtime.device == "cpu" and runtime.precision == "bf16" and not cpu_has_bf16():
        log.warning(
            "this CPU has no AVX-512 BF16, so bf16 may be many times slower than the default. "
            "Leave --precision out, or try int8."
        )
    on_gpu = str(runtime.device).startswith("cuda")
    in_bf16 = {"bf16": True, "int8": cpu_has_bf16(), "nf4": on_gpu and has_bf16()}
    dtype = torch.bfloat16 if in_bf16.get(runtime.precision) else torch.float32
    options = encoder_attention(source, dtype) if on_gpu else {}
    if runtime.precision == "nf4":
        options |= nf4_options(source, dtype, str(runtime.device))
    with explaining_no_room(source.name):
        model = load_weights(replace(source, adapter=None), dtype, **options)
        if runtime.precision == "int8":
            quantise_encoder(model, source)
        if source.adapter:
            model = add_adapter(model, source.adapter)
        return model.to(runtime.device).eval()


def can_use_flash_attention(dtype: torch.dtype) -> bool:
    if dtype != torch.bfloat16 or not find_spec("flash_attn"):
        return False
    if problem := flash_attention_problem():
        warn_once(f"{problem}. Using SDPA, which is slower.")
    return not problem


def encoder_attention(source: ModelSpec, dtype: torch.dtype) -> dict[str, Any]:
    """Options of `load_weights` that give FlashAttention to a vision encoder that gains by it."""
    if not (source.family.packs_images and can_use_flash_attention(dtype)):
        return {}
    return {"attn_implementation": {"vision_config": "flash_attention_2", "text_config": "sdpa"}}


def nf4_options(source: ModelSpec, dtype: torch.dtype, device: str) -> dict[str, Any]:
    """Options of `load_weights` for language layers in 4 bits. All else stays in `dtype`."""
    require("qlora")
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(load_config(source))
    linear = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=[
            n for n in linear if not re.search(source.family.language_layers, n)
        ],
    )
    return {"quantization_config": config, "device_map": {"": device}}


def load_weights(source: ModelSpec, dtype: torch.dtype, **options: Any) -> Any:
    """The model with its adapter, not yet on a GPU. `options` go to `from_pretrained`."""
    options.setdefault("attn_implementation", None)  # a config.json may name a kernel on the Hub
    with loading(folder := source.base.folder):
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, **options
        )
    # A model's defaults, such as Qwen's repetition penalty, would change the digit probabilities.
    model.generation_config = transformers.GenerationConfig()
    for layer in model.modules():
        # On a CPU with AVX-512 bf16, bitsandbytes repacks 4-bit weights at the first validation.
        # The repacked layers compute in bf16, and cannot be trained through.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    encoder = source.family.find_vision_encoder(model)
    if source.family.fast and (embeddings := getattr(encoder, "embeddings", None)):
        # SigLIP's are transposed, and each layer would keep that layout and copy it twice.
        embeddings.register_forward_hook(lambda _, __, tokens: tokens.contiguous())
    return add_adapter(model, source.adapter) if source.adapter else model


def add_adapter(model: Any, folder: Path, name: str = "default") -> Any:
    from sics.vlm.adapters import load_adapter

    with loading(folder):
        return load_adapter(model, folder, name)


def keep_digits_in_fp32(model: Any, tokenizer: Any) -> None:
    """Compute the logits that give a score in fp32. Rounding to bf16 moves it by up to 0.03."""
    known = tokenizer.convert_tokens_to_ids(list("0123456789,}"))
    ids = sorted(set(known) - {None, tokenizer.unk_token_id})

    def recompute(head: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        if logits.dtype == torch.float32:
            return logits
        index = torch.tensor(ids, device=logits.device)
        bias = None if head.bias is None else head.bias[index].float()
        with torch.autocast(logits.device.type, enabled=False):
            exact = torch.nn.functional.linear(inputs[0].float(), head.weight[index].float(), bias)
        return logits.float().index_copy_(-1, index, exact)

    # A head that another trainer adapted is left as it is.
    if type(head := model.get_output_embeddings()) is torch.nn.Linear:
        head.register_forward_hook(recompute)
