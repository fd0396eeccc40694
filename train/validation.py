"""Measures agreement on the validation examples, which are scored as `sics score` would."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sics.judge_folder import Validation
from sics.judges.base import JudgeInput
from sics.judges.conversation import MAX_REPLY_TOKENS
from sics.judges.vlm import VlmJudge
from sics.records import Verdict
from sics.runtime.logs import progress
from sics.statistics import correlate, preference_accuracy
from sics.vlm.engine import Engine
from sics.vlm.processing import InputBuilder

from .data.dataset import TrainExample
from .data.feature_cache import VisionFeatureCache
from .job import TrainingJob

_BATCH_SIZE_FACTOR = 4


class Validator(VlmJudge):
    """The model being trained, as a judge. It takes images as keys of the feature cache."""

    def __init__(
        self, job: TrainingJob, model: Any, inputs: InputBuilder, features: VisionFeatureCache
    ) -> None:
        # Allow for any reply, so that no rank drops a request and loses sync under ZeRO-3.
        max_length = job.recipe.max_length + 2 * MAX_REPLY_TOKENS
        engine = Engine(
            inputs,
            model,
            lambda fingerprints: [features[key] for key in fingerprints],
            max_length,
            prefixes=None,
            anyone_writing=lambda writing: any(job.ranks.gather(writing)),
        )
        super().__init__("validation", engine)
        self._job = job
        # Without gradients, a larger batch fits in memory.
        self.batch_size = _BATCH_SIZE_FACTOR * job.batch_plan.micro_batch_size

    def verdicts(self, items: Sequence[TrainExample], explain: bool = False) -> list[Verdict]:
        """One verdict per item, on every rank. Each item is judged by one rank."""
        ranks = self._job.ranks
        self._engine.model.eval()
        shard, verdicts = ranks.share(items), list[Verdict]()
        starts = range(0, math.ceil(len(items) / ranks.count), self.batch_size)
        with progress("Validating", len(shard), "pair", leave=False, delay=2) as bar:
            for start in starts:
                batch = shard[start : start + self.batch_size]
                # Under ZeRO-3 every rank must join every forward pass, even with nothing to judge.
                keys: Any = [self._job.data.fingerprints(item) for item in batch or items[:1]]
                # `_ask`, unlike `score_batch`, keeps the trainer's torch settings.
                outcomes = self._ask(list(map(JudgeInput, keys)), explain)
                verdicts += map(self.verdict, outcomes[: len(batch)])
                bar.update(len(batch))
        return ranks.concatenate(verdicts)

    def measure(self, step: int) -> Validation:
        items = self._job.data.validation
        pairs = {side.images: side for item in items for side in item.sides}
        verdicts = dict(zip(pairs, self.verdicts(list(pairs.values())), strict=True))
        scores, targets, leads, shares = [], [], [], []
        for item in items:
            own = np.array([verdicts[side.images].score for side in item.sides], float)
            if np.isnan(own).any():
                continue
            if item.preference is None:
                scores.append(own[0])
                targets.append(item.reply.score)
            else:
                leads.append(own[0] - own[1])
                shares.append(item.preference)
        result = correlate(scores, targets)
        return Validation(
            step=step,
            n=result.n,
            kendall=result.kendall,
            spearman=result.spearman,
            mae=np.abs(np.subtract(scores, targets)).mean() if scores else None,
            preference_accuracy=preference_accuracy(leads, shares),
        )
