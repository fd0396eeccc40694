"""All the inputs of one training run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sics.errors import InputError
from sics.io.files import file_digest
from sics.io.hub import fetch_model
from sics.judge_folder import ADAPTER_FILE, BASE_DIGEST, JudgeInfo, TrainedOn, read_judge_info
from sics.recipe import Recipe, complete_settings
from sics.rubric import Rubric
from sics.runtime.logs import warn_once
from sics.runtime.ranks import Ranks
from sics.vlm.model_spec import ModelSpec

from .data.dataset import TrainingData
from .data.sampler import BatchPlan
from .launch import DeepSpeedConfig

_INPUT_SETTINGS = ("reply_order", "max_pixels", "subject_crop")
_ADAPTER_SETTINGS = ("lora_rank", "lora_alpha", "lora_targets")


@dataclass(frozen=True)
class StartingJudge:
    info: JudgeInfo
    adapter: Path | None
    """None for a merged judge, which becomes the base model."""

    @classmethod
    def find(cls, recipe: Recipe) -> Self | None:
        if not recipe.init_from:
            return None
        folder = fetch_model(recipe.init_from).folder
        if not (info := read_judge_info(folder)):
            raise InputError(
                f"init_from needs a judge from `sics train`, unlike {recipe.init_from}."
            )
        if recipe.output_dir and folder.resolve().is_relative_to(recipe.output_dir.resolve()):
            raise InputError("training would replace the judge in init_from. Change output_dir.")
        return cls(info, folder if (folder / ADAPTER_FILE).exists() else None)

    def adjust(self, recipe: Recipe) -> Recipe:
        """The recipe with this judge's model and inputs. The user may change only the inputs."""
        old = Recipe.model_validate(complete_settings({"model": recipe.model} | self.info.settings))
        fixed: dict[str, Any] = {"model": recipe.init_from, "model_revision": None}
        if self.adapter:
            fixed = {key: getattr(old, key) for key in _ADAPTER_SETTINGS}
            fixed |= {"model": self.info.base_model, "model_revision": self.info.base_revision}
        for key, value in fixed.items():
            if recipe.was_given(key) and getattr(recipe, key) not in (value, getattr(old, key)):
                raise InputError(f"{key} must be {value} to continue this judge. Leave {key}= out.")
        kept = {key: getattr(old, key) for key in _INPUT_SETTINGS if not recipe.was_given(key)}
        if old.quantization != recipe.quantization and self.adapter:
            warn_once(
                f"{recipe.init_from} was trained with another quantization than this recipe's. "
                f"To keep it, set quantization={old.quantization or 'null'}."
            )
        return recipe.model_copy(update=kept | fixed)

    @property
    def rubrics(self) -> tuple[Rubric, ...]:
        return self.info.learned or (self.info.rubric,)


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    source: ModelSpec
    data: TrainingData
    out: Path
    ranks: Ranks
    deepspeed: DeepSpeedConfig | None
    start: StartingJudge | None = None

    @property
    def batch_plan(self) -> BatchPlan:
        return BatchPlan(self.recipe, len(self.data.train), self.ranks.count)

    @property
    def zero_stage(self) -> int | None:
        return self.deepspeed.stage if self.deepspeed else None

    def continuing(self, earlier: JudgeInfo) -> Self:
        """An adapter keeps the kind of crop and of `int8` that it has learned on."""
        prompting = self.source.prompting
        if prompting.subject_crop and earlier.subject_crop:
            prompting = prompting.model_copy(update={"subject_crop": earlier.subject_crop})
        source = replace(self.source, prompting=prompting, rotated_int8=earlier.rotated_int8)
        return replace(self, source=source)

    @cached_property
    def digests(self) -> dict[str, str | None]:
        digests = {
            "training data": self.data.digest(self.data.train),
            "validation data": self.data.digest(self.data.validation),
            BASE_DIGEST: self.source.base.identity,
        }
        if self.start and self.start.adapter:
            return digests | {"starting weights": file_digest(self.start.adapter / ADAPTER_FILE)}
        return dict(digests)

    @cached_property
    def trained_on(self) -> TrainedOn:
        own = self.data.trained_on(self.data.train)
        return own | self.start.info.fingerprints if self.start else own
