"""All the inputs of one training run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sics.io.files import file_digest
from sics.judge_folder import ADAPTER_FILE, BASE_DIGEST, TrainedOn
from sics.recipe import Recipe
from sics.runtime.ranks import Ranks
from sics.vlm.model_spec import ModelSpec

from .data.dataset import TrainingData
from .data.sampler import BatchPlan
from .distributed.config import DeepSpeedConfig
from .init_from import StartingJudge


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
