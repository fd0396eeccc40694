"""A training recipe: a YAML file of settings, with `key=value` changes on top."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, GetPydanticSchema
from pydantic_core import core_schema

from sics.errors import InputError
from sics.io.yaml_config import read_config
from sics.migrations.training_settings import revised_since, without_removed
from sics.records import Name, Number
from sics.rubric import DEFAULT_MAX_PIXELS, ReplyOrder

GPU_RECIPE = "qwen2.5-vl-7b"
CPU_RECIPE = "smolvlm-cpu"
AUTO: Final = "auto"
"""As `epochs`, `global_batch_size` or `learning_rate`, it is fitted to the number of examples."""

# These settings do not affect what a judge learns.
_IO_SETTINGS = {"data", "output_dir", "save_steps", "report_to"}
_SPEED_SETTINGS = {"batch_size", "activation_checkpointing", "flash_attention"}
_FITTED = ("epochs", "global_batch_size", "learning_rate")
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


def _parse_list(value: object) -> object:
    """Parse a list that is written as `a,b`, `a b` or `[a, b]`."""
    return re.findall(r"[^\s,\[\]'\"]+", value) if isinstance(value, str) else value


def _or_auto(number: Any) -> GetPydanticSchema:
    """Any value but `auto` is checked as this type. A union would give two errors for one value."""
    return GetPydanticSchema(
        lambda _, schema_of: core_schema.no_info_wrap_validator_function(
            lambda value, check: AUTO if str(value).strip().lower() == AUTO else check(value),
            schema_of(number),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda value: value),
        )
    )


CountOrAuto = Annotated[int | Literal["auto"], _or_auto(Annotated[int, Field(gt=0)])]
NumberOrAuto = Annotated[float | Literal["auto"], _or_auto(Annotated[Number, Field(gt=0)])]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_parse_list), Field(min_length=1)]


class Recipe(
    BaseModel,
    frozen=True,
    extra="forbid",
    coerce_numbers_to_str=True,
    use_attribute_docstrings=True,
):
    """The settings of `sics train`. Their docstrings are the table in docs/reference.md."""

    model: Name
    """The Hub id or folder of the base model."""
    model_revision: Name | None = None
    """The model's revision on the Hub. The default is the latest."""
    data: Folder | None = None
    """A folder written by `sics data build`."""
    output_dir: Folder | None = None
    """The folder to write the judge to."""

    reply_order: ReplyOrder = "score-first"
    """`score-first` or `explanation-first`."""
    max_pixels: int = Field(default=DEFAULT_MAX_PIXELS, ge=56 * 56)
    """Larger images are scaled down to this area. SmolVLM then resizes each to 512 × 512."""
    max_length: int = Field(default=4096, gt=0)
    """The most tokens per example. More is an error, because truncation would cut the reply."""

    lora_rank: int = Field(default=16, gt=0, le=512)
    """The rank of the adapter."""
    lora_alpha: int = Field(default=32, gt=0)
    """The adapter's update is scaled by alpha / rank."""
    lora_dropout: Number = Field(default=0, ge=0, lt=1)
    """The dropout on the adapter's input."""
    lora_targets: Names = _PROJECTIONS
    """The modules of the language model to adapt."""

    digit_weight: Number = Field(default=0, ge=0)
    """The weight of the score digit's cross-entropy in the loss."""
    squared_error_weight: Number = Field(default=0, ge=0)
    """The weight of the expected score's squared error in the loss."""

    lite_pairs: Number = Field(default=0, ge=0, le=100)
    """The number of pseudo-labelled pairs to add per example, in each epoch."""
    explanations: bool = True
    """If false, the model is trained only on the scores."""
    data_share: Number = Field(default=1, gt=0, le=1)
    """The fraction of the training examples to use. They are sampled with `seed`."""

    epochs: NumberOrAuto = 3
    """A number, or `auto`."""
    max_steps: int | None = Field(default=None, gt=0)
    """The number of optimiser steps. It overrides `epochs`."""
    global_batch_size: CountOrAuto = 4
    """The examples per optimiser step, over all processes, or `auto`."""
    batch_size: int = Field(default=4, gt=0)
    """The most examples per forward pass."""
    group_size: int = Field(default=1, gt=0, le=1024)
    """The most examples with one reference to pack together."""
    learning_rate: NumberOrAuto = 1e-4
    """AdamW's learning rate, or `auto`."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """`linear`, `cosine` or `constant`."""
    warmup_steps: Number = Field(default=0, ge=0)
    """A value below 1 is a fraction of all steps."""
    weight_decay: Number = Field(default=0, ge=0)
    """AdamW's weight decay."""
    max_grad_norm: Number = Field(default=1, ge=0)
    """The limit for gradient clipping. 0 disables it."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed for initialising the adapter and shuffling the examples."""

    eval_steps: int | None = Field(default=None, gt=0)
    """The steps between validations. The default is one epoch."""
    early_stopping: int | None = Field(default=None, gt=0)
    """Stop after this number of validations without a higher τ."""
    save_steps: int = Field(default=10, gt=0)
    """The steps between checkpoints."""
    report_to: Literal["none", "wandb"] = "none"
    """`none` or `wandb`."""

    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`bf16` or `fp32`. `auto` is `bf16` if the GPU or CPU supports it."""
    activation_checkpointing: bool = False
    """Use less memory, and more time."""
    flash_attention: bool = True
    """Use FlashAttention 2 if `flash-attn` is installed and the GPU runs in bf16."""

    subject_crop: bool = False
    """Crop each image to its subject."""
    int8_encoder: bool = False
    """Encode the images on the CPU in 8 bits. A SmolVLM judge then scores in `int8` on a CPU."""
    quantization: Literal["nf4"] | None = None
    """`nf4` for QLoRA."""
    init_from: Name | None = None
    """A judge to continue from."""

    _name: str = ""
    _given: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        """The shipped name, or the path, that it was loaded from."""
        return self._name

    def was_given(self, setting: str) -> bool:
        """Whether the user set it on top of the recipe's file."""
        return setting in self._given

    def as_started(self, recorded: Mapping[str, Any]) -> Self:
        """The recipe to resume with. It keeps the values that were fitted to the data, and those
        of an earlier release's built-in recipe."""
        kept = [key for key in revised_since(self._name, recorded) if not self.was_given(key)]
        kept += [key for key in _FITTED if getattr(self, key) == AUTO]
        old = complete_settings({"model": self.model, **recorded})
        return self.model_copy(update={key: old[key] for key in kept})

    def settings(self) -> dict[str, Any]:
        """The settings that affect the judge. The others may change when a run is resumed."""
        return self.model_dump(mode="json", exclude=_IO_SETTINGS | _SPEED_SETTINGS)


def complete_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that was added after these were recorded counts as its default."""
    return Recipe(model=recorded["model"]).settings() | without_removed(recorded)


def load_recipe(name: str | Path, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Load and validate a training recipe.

    Args:
        name: The name of a shipped recipe, or the path of a YAML file.
        changes: Settings that override the recipe's values. A path may be a string.

    Returns:
        The recipe, for `sics.train_judge`. docs/reference.md describes each setting.

    Example:
        >>> recipe = sics.load_recipe("smolvlm-cpu", {"data": "data", "output_dir": "judge"})
    """
    recipe = read_config(name, Recipe, changes := changes or {})
    recipe._name, recipe._given = str(name), frozenset(changes)
    return recipe


def parse_changes(words: Iterable[str]) -> dict[str, str | None]:
    """Parse `key=value` arguments. `key=null` and `key=` unset a value."""
    changes: dict[str, str | None] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise InputError(
                f"{word!r} is not a setting. Write key=value, with no spaces. "
                "`sics run` takes its recipe as --recipe NAME."
            )
        changes[key] = None if value in ("", "null") else value
    return changes
