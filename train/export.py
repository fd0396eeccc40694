"""Merges a judge's adapter into its base model, and checks that the scores stay the same."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from PIL import Image, ImageOps

from sics.errors import InputError
from sics.io.files import staged
from sics.io.outputs import claim
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, JudgeInfo, read_judge_info
from sics.judges.registry import load_judge
from sics.runtime.devices import Runtime
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.torch_state import safe_kernels
from sics.vlm.model_spec import ModelSpec, resolve_model

from .model_card import write_vlm_card

Precision = Literal["fp32", "bf16"]

# Those of another model would be loaded with the new files, or in their place.
_MODEL_FILES = ("*.safetensors", "*.safetensors.index.json", "adapter_config.json")
_MAX_CHANGE = 0.01
"""The most that merging may change a score, as a share of the rubric's scale."""


def export_judge(
    judge: str | Path, out: str | Path, precision: Precision = "fp32", *, overwrite: bool = False
) -> Path:
    """Merge a judge's LoRA adapter into its base model, for plain transformers or vLLM.

    It scores a few pairs before and after, and writes nothing if a score changes by over 1% of
    the scale.

    Args:
        judge: A judge folder, a checkpoint or a hub id. It must contain an adapter.
        out: The folder to write.
        precision: `bf16` is half the size, but its rounding can erase part of the fine-tuning.
        overwrite: Replace other work in `out`, such as another judge.

    Returns:
        The merged judge folder, which needs neither the base model nor PEFT.

    Example:
        >>> judge = sics.load_judge(sics.export_judge("judge", "merged"))
    """
    require("local")
    out = Path(out)
    with claim(out / JUDGE_FILE, overwrite=overwrite) as output:
        source = resolve_model(str(judge))
        if not (source.adapter and (info := read_judge_info(source.adapter))):
            raise InputError(f"{judge} has no adapter to merge. Give a judge from `sics train`.")
        if out.resolve() in (source.adapter.resolve(), source.base.folder.resolve()):
            raise InputError(f"{out} is also an input. Choose another --out.")
        if any(out.glob("[!.]*")) and not _is_export_of(info, out):
            output.protect("is not empty", out)

        log.info("Scoring a few pairs with the adapter.")
        expected = _sample_scores(source.adapter, "nf4" if source.nf4 else "fp32")
        log.info(f"Merging the adapter into {info.base_model}.")
        earlier = [path for pattern in _MODEL_FILES for path in out.glob(pattern)]
        with staged(out, last=JUDGE_FILE, remove=earlier) as scratch:
            _write_merged(source, precision, scratch)
            write_vlm_card(info, scratch)
            _check_scores(expected, _sample_scores(scratch), info.rubric.scale, precision)
    if precision == "fp32":
        log.info("`sics` runs it in fp32. Plain vLLM does so only with --dtype float32.")
    return out


def _is_export_of(info: JudgeInfo, folder: Path) -> bool:
    with suppress(InputError):
        return read_judge_info(folder) == info and not (folder / ADAPTER_FILE).exists()
    return False


@safe_kernels
def _write_merged(source: ModelSpec, precision: Precision, folder: Path) -> None:
    import torch

    from sics.vlm.loading import add_adapter, load_inputs, load_model

    assert source.adapter
    # A QLoRA adapter has learned on the rounded weights, so it is merged into those.
    runtime = Runtime("cpu", "nf4" if source.nf4 else "fp32")
    model, inputs = load_model(replace(source, adapter=None), runtime), load_inputs(source)
    model = add_adapter(model.dequantize() if source.nf4 else model, source.adapter)
    model = model.merge_and_unload(safe_merge=True)
    model.generation_config.update(eos_token_id=inputs.end_id, pad_token_id=inputs.end_id)
    model.to(torch.bfloat16 if precision == "bf16" else torch.float32).save_pretrained(folder)
    inputs.processor.save_pretrained(folder)


def _sample_scores(folder: Path, precision: Literal["fp32", "nf4"] = "fp32") -> list[float | None]:
    """It computes in fp32, so that only a change of the weights shows."""
    from skimage import data

    cat, cup = Image.fromarray(data.chelsea()), Image.fromarray(data.coffee())
    pairs = [(cat, ImageOps.mirror(cat)), (cat, cat.convert("L")), (cat, cup), (cup, cup.rotate(9))]
    judge = load_judge(folder, device="cpu", precision=precision)
    alone = judge.rubric and judge.rubric.roles.reference is None
    questions = [(None if alone else first, second, "A photo of a cat") for first, second in pairs]
    return [verdict.score for verdict in judge.score_batch(questions)]


def _check_scores(
    expected: list[float | None],
    found: list[float | None],
    scale: tuple[int, int],
    precision: Precision,
) -> None:
    width = scale[1] - scale[0]
    pairs = [(a, b) for a, b in zip(expected, found, strict=True) if a is not None]
    if not pairs:
        raise InputError("the judge scored none of the sample pairs, so no merge can be checked.")
    change = max(width if b is None else abs(a - b) for a, b in pairs)
    text = f"changes the scores of {len(pairs)} sample pairs by up to {change:.3f}"
    if change > _MAX_CHANGE * width:
        other = "Export it with --precision fp32, or keep" if precision == "bf16" else "Keep"
        raise InputError(
            f"merging in {precision} {text}, and the limit is {_MAX_CHANGE * width:g}. "
            f"{other} the adapter apart: `sics serve`, PEFT and vLLM all load the judge as it is."
        )
    log.info(f"Merging {text}.")
