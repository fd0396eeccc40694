"""Writes a model with random weights, and drawn examples to train it on."""

import json
import shutil
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from huggingface_hub import split_torch_state_dict_into_shards
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

import sics
from sics.dataset import TRAIN_FILE
from sics.errors import SicsError
from sics.runtime.devices import GIB, has_gpu

_SUBJECTS = 8
_SHARD_SIZE = "1GB"
_MAX_CPU_PARAMETERS = 10**9


def prepare(folder: Path, shape: dict[str, Any] | Path, mixed_sizes: bool) -> dict[str, Any]:
    """Write `model`, `sample` and `data`. `shape` is a Qwen config, or a folder with a model's."""
    draw_sample = resolve_name("sics.data_prep.synthetic.toy_shapes:draw_sample")
    pairs = draw_sample(folder / "sample", _SUBJECTS)
    if mixed_sizes:
        for index, path in enumerate(sorted(pairs.parent.glob("*.png"))):
            with Image.open(path) as image:
                image.resize((84 + 28 * (index % 3), 84)).save(path)
    sics.build_dataset(pairs, folder / "data")
    model = describe_model(shape, folder / "model", folder / "data")
    runs_here = has_gpu() or model.num_parameters() <= _MAX_CPU_PARAMETERS
    if runs_here:
        save_random_weights(model, folder / "model")
    return {"parameters": model.num_parameters(), "runs_here": runs_here}


def describe_model(shape: dict[str, Any] | Path, folder: Path, data: Path) -> Any:
    """Write the config and the processor, and return the model on the meta device.

    For a Qwen config, the tokenizer learns the words in `data`, so that lengths are realistic.
    """
    if isinstance(shape, Path):
        config = AutoConfig.from_pretrained(shape, trust_remote_code=False)
        AutoProcessor.from_pretrained(shape, trust_remote_code=False).save_pretrained(folder)
    else:
        texts = (data / TRAIN_FILE).read_text("utf-8").splitlines()
        config = resolve_name("sics.train.offline_qwen:save_offline_qwen")(shape, folder, texts)
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    # vLLM reads the class and the dtype from the config.
    model.config.architectures, model.config.dtype = [type(model).__name__], torch.bfloat16
    model.config.save_pretrained(folder)
    return model


def save_random_weights(model: Any, folder: Path) -> None:
    """Write one shard at a time, because the whole model may fit neither the RAM nor the GPU."""
    shapes = dict(model.named_parameters())
    split = split_torch_state_dict_into_shards(shapes, max_shard_size=_SHARD_SIZE)
    if (size := split.metadata["total_size"]) > shutil.disk_usage(folder).free:
        raise SicsError(
            f"the weights need {size / GIB:.0f} GiB of disk. Set TMPDIR to a larger one."
        )
    torch.manual_seed(0)
    for file, names in split.filename_to_tensors.items():
        weights = {name: _random_like(name, shapes[name]) for name in names}
        save_file(weights, folder / file, {"format": "pt"})
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _random_like(name: str, weight: torch.Tensor) -> torch.Tensor:
    """Each layer keeps the scale of its input, so that every input affects the score."""
    if weight.ndim < 2:  # a bias, or the scale of a normalisation
        return torch.full(weight.shape, float(not name.endswith("bias")), dtype=weight.dtype)
    return torch.randn(weight.shape).mul_(weight[0].numel() ** -0.5).to(weight.dtype)
