"""Describes what a training run would do. It needs no GPU and no weights."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from sics.chat.prompts import Reply
from sics.dataset import DatasetInfo
from sics.errors import InputError
from sics.images.fingerprints import Fingerprints
from sics.io.yaml_config import shipped_configs
from sics.recipe import Recipe
from sics.rubric import Rubric, load_rubric
from sics.runtime.devices import has_gpu
from sics.runtime.logs import log
from sics.runtime.ranks import Ranks
from sics.vlm.loading import load_inputs
from sics.vlm.model_spec import ModelSpec, resolve_base
from sics.vlm.processing import InputBuilder

from .checkpoint import ResumePoint, find_resume_point, recipe_to_resume
from .data.collator import check_lengths, tokenize
from .data.dataset import TrainExample, TrainingData
from .data.feature_cache import VisionFeatureCache
from .data.sampler import BatchPlan
from .job import StartingJudge, TrainingJob
from .launch import LaunchConfig, read_deepspeed
from .lora import summarise_model
from .memory import TokenCounts, estimate_memory
from .offline_qwen import save_offline_qwen
from .preflight import check_recipe, check_sharding, prepare_data
from .trainer import computes_in_bf16, weights_dtype

_BYTES_PER_TOKEN = 4
_GIB = 2**30
_USABLE_SHARE = 0.9


def describe_run(
    recipe: Recipe, layout: LaunchConfig, command: str, overwrite: bool = False
) -> str:
    recipe, deepspeed = recipe_to_resume(recipe, overwrite), read_deepspeed(layout.deepspeed)
    BatchPlan(recipe, 0, layout.total).check()
    check_sharding(recipe, deepspeed)
    earlier, data = StartingJudge.find(recipe), _made_up_data()
    recipe = earlier.adjust(recipe) if earlier else recipe
    if recipe.data:
        recipe, data = prepare_data(recipe, recipe.data, Ranks(), dry_run=True)
    recipe = BatchPlan(recipe, len(data.train), layout.total).fitted_recipe
    with TemporaryDirectory() as scratch:
        source, fetched = _resolve_model(recipe, data.info.rubric, Path(scratch))
        model, inputs = summarise_model(recipe, source), load_inputs(source)
        if recipe.data:
            dtype, autocast = weights_dtype(recipe), computes_in_bf16(recipe)
            VisionFeatureCache(source, inputs, dtype, autocast).check(data, Ranks())
    start = ResumePoint()
    if fetched and recipe.data and recipe.output_dir:
        out = check_recipe(recipe, layout.total)[1]
        job = TrainingJob(recipe, source, data, out, Ranks(count=layout.total), deepspeed, earlier)
        start = find_resume_point(job, overwrite)
    if fetched:
        check_lengths(data.items, inputs, recipe.max_length, Ranks())
    plan = BatchPlan(recipe, len(data.train), layout.total)
    pairs = [item.sides[0] for item in data.train]
    sizes = [_count_tokens(item, inputs, 1 if fetched else _BYTES_PER_TOKEN) for item in pairs]
    lengths = [size.tokens for size in sizes]
    longest = TokenCounts(max(lengths), max(size.reply_tokens for size in sizes))
    memory = estimate_memory(model, plan, deepspeed, longest)
    parts = ", ".join(f"{name} {size / _GIB:.1f}" for name, size in memory.items())
    on_encoder = sum(not re.search(source.family.language_layers, name) for name in model.adapted)
    adapters = f"{len(model.adapted)} adapters ({on_encoder} on the vision encoder)"
    steps = "set data=DIR to count them; the example below is made up"
    if recipe.data:
        plan.warn_of_few_steps()
        pseudo_labelled = f" and {plan.pairings:,} pseudo-labelled pairs" if plan.pairings else ""
        steps = f"{plan.steps}, at {plan.steps_per_epoch} per epoch of {plan.examples:,} examples"
        steps += f"{pseudo_labelled}, with {len(data.validation):,} more for validation"
    if start.finished or start.checkpoint:
        done = start.checkpoint.training.step if start.checkpoint else "all"
        steps += f"; {done} are already done"
    processes = "1 process" if layout.total == 1 else f"{layout.total} processes"
    facts = {
        "Launch command": command,
        "Recipe": recipe.name,
        "Model": recipe.model + (f", in {recipe.quantization}" if recipe.quantization else ""),
        "Base parameters": f"{model.base_parameters:,}",
        "Trainable parameters": f"{model.trainable_parameters:,}, in {adapters}",
        "Global batch": f"{recipe.global_batch_size} = {processes} × "
        f"{plan.micro_batch_size} per forward pass × {plan.accumulation} accumulation steps",
        "Steps": steps,
        "Learning rate": f"{plan.learning_rate:g}, with a {recipe.schedule} schedule",
        "Tokens per example": f"{'' if fetched else 'about '}{median(lengths):.0f} (median), "
        f"{longest.tokens} (longest), with each image at its maximum of {inputs.max_image_tokens}",
        "Memory per GPU": f"an estimate of {sum(memory.values()) / _GIB:.1f} GiB: {parts}",
    }
    facts["Before a long run"] = "run `sics doctor --full`. SICS has not been tested on a GPU."
    if recipe.activation_checkpointing:
        plain = replace(plan, recipe=recipe.model_copy(update={"activation_checkpointing": False}))
        needed = sum(estimate_memory(model, plain, deepspeed, longest).values())
        facts["Activations"] = _checkpointing_advice(needed)
    lines = [f"{name + ':':22}{value}" for name, value in facts.items()]
    title = f"Example {data.train[0].id!r}. The loss is computed on the tokens between ⟦ and ⟧."
    return "\n".join([*lines, "", title, "", _render_loss_mask(pairs[0], inputs)])


def _checkpointing_advice(needed: float) -> str:
    advice = f"activation_checkpointing=false is faster, and needs about {needed / _GIB:.1f} GiB"
    if not has_gpu():
        return f"{advice}. Set it if each GPU has more than that."
    size = torch.cuda.get_device_properties().total_memory
    verdict = "set it" if needed < _USABLE_SHARE * size else "leave checkpointing on"
    return f"{advice}. This GPU has {size / _GIB:.1f} GiB, so {verdict}."


def _made_up_data() -> TrainingData:
    rubric = load_rubric()
    reply = Reply(4, "The shape and the colours match, but the marking on the side is missing.")
    item = TrainExample("made-up", "made-up", "none", (Path(), Path()), reply)
    return TrainingData(DatasetInfo(rubric=rubric), [item], [], Fingerprints())


def _resolve_model(recipe: Recipe, rubric: Rubric, scratch: Path) -> tuple[ModelSpec, bool]:
    """The model without weights, and whether it was fetched or built from its shipped shape."""
    try:
        return resolve_base(recipe, rubric, weights=False), True
    except InputError:
        if not (shape := shipped_configs("shapes").get(recipe.model.removeprefix("Qwen/"))):
            raise
    log.warning(
        f"{recipe.model} cannot be fetched, so this uses its known shape, and counts "
        f"{_BYTES_PER_TOKEN} bytes of text as a token. Training needs the model: see `sics fetch`."
    )
    save_offline_qwen(json.loads(shape.read_text()), scratch)
    offline_recipe = recipe.model_copy(update={"model": str(scratch)})
    return resolve_base(offline_recipe, rubric, weights=False), False


def _count_tokens(item: TrainExample, inputs: InputBuilder, ids_per_token: int) -> TokenCounts:
    tokens, images = tokenize(item, inputs), len(item.images)
    text = math.ceil((len(tokens.ids) - images) / ids_per_token)
    reply = math.ceil(tokens.reply_from_end / ids_per_token)
    return TokenCounts(text + images * inputs.max_image_tokens, reply)


def _render_loss_mask(item: TrainExample, inputs: InputBuilder) -> str:
    tokens = tokenize(item, inputs)
    start = len(tokens.ids) - tokens.reply_from_end
    prompt, reply = map(inputs.tokenizer.decode, (tokens.ids[:start], tokens.ids[start:]))
    return f"{prompt}⟦{reply}⟧"
