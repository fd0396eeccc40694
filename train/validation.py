"""Measures agreement on the validation examples, which are scored as `sics score` would."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from sics.judge_folder import Validation
from sics.judges.conversation import MAX_REPLY_TOKENS
from sics.judges.vlm import ask_engine
from sics.records import Verdict
from sics.rubric import Prompting
from sics.runtime.logs import progress
from sics.scoring.runner import JudgeInput
from sics.statistics import correlate, preference_accuracy
from sics.vlm.engine import Engine
from sics.vlm.processing import InputBuilder

from .data.collator import rubric_of
from .data.dataset import TrainExample, TrainingData
from .data.feature_cache import VisionFeatureCache
from .job import TrainingJob
from .memory import VALIDATION_BATCH_FACTOR


class Validator:
    """Asks the model being trained. Its images are keys of the feature cache."""

    def __init__(
        self,
        job: TrainingJob,
        model: Any,
        inputs: InputBuilder,
        features: VisionFeatureCache,
        seen: TrainingData,
    ) -> None:
        # Allow for any reply, so that no rank drops a request and loses sync under ZeRO-3.
        max_length = job.recipe.max_length + 2 * MAX_REPLY_TOKENS
        self._engine = Engine(
            inputs,
            model,
            lambda fingerprints: [features[key] for key in fingerprints],
            max_length,
            prefixes=None,
            anyone_writing=lambda writing: any(job.ranks.gather(writing)),
        )
        self._job, self.seen = job, seen
        self._batch_size = VALIDATION_BATCH_FACTOR * job.batch_plan.micro_batch_size

    def verdicts(self, items: Sequence[TrainExample], explain: bool = False) -> list[Verdict]:
        """One verdict per item, on every rank. Each item is judged by one rank."""
        # One rubric at a time, so that all ranks make the same number of passes under ZeRO-3.
        by_rubric = defaultdict(list)
        for index, item in enumerate(items):
            by_rubric[rubric_of(item, self._engine.inputs)].append(index)
        verdicts: dict[int, Verdict] = {}
        for rubric, indices in by_rubric.items():
            prompting = self._engine.inputs.prompting.with_rubric(rubric)
            own = self._judge_shards(prompting, [items[index] for index in indices], explain)
            verdicts |= zip(indices, own, strict=True)
        return [verdicts[index] for index in range(len(items))]

    def _judge_shards(
        self, prompting: Prompting, items: Sequence[TrainExample], explain: bool
    ) -> list[Verdict]:
        ranks = self._job.ranks
        self._engine.model.eval()
        shard, verdicts = ranks.share(items), list[Verdict]()
        starts = range(0, math.ceil(len(items) / ranks.count), self._batch_size)
        with progress("Validating", len(shard), "pair", leave=False, delay=2) as bar:
            for start in starts:
                batch = shard[start : start + self._batch_size]
                # Under ZeRO-3 every rank must join every forward pass, even with nothing to judge.
                keys: Any = self.seen.fingerprints
                pairs = [JudgeInput(keys(item), item.prompt) for item in batch or items[:1]]
                outcomes = ask_engine(self._engine, prompting, pairs, explain)[: len(batch)]
                verdicts += (
                    each if isinstance(each, Verdict) else Verdict(score=None, error=str(each))
                    for each in outcomes
                )
                bar.update(len(batch))
        return ranks.concatenate(verdicts)

    def measure(self, step: int) -> Validation:
        items = self.seen.validation
        pairs = {_question(side): side for item in items for side in item.sides}
        verdicts = dict(zip(pairs, self.verdicts(list(pairs.values())), strict=True))
        scored: dict[str, list[tuple[float, int]]] = defaultdict(list)
        count, leads, shares = 0, [], []
        for item in items:
            own = [verdicts[_question(side)] for side in item.sides]
            scores = np.array([verdict.score for verdict in own], float)
            if np.isnan(scores).any():
                continue
            if item.preference is not None:
                leads.append(scores[0] - scores[1])
                shares.append(item.preference)
                continue
            count += 1
            for key, level in item.reply.levels:
                score = own[0].dimensions[key] if own[0].dimensions else scores[0]
                names = item.rubric and item.rubric.name, item.reply.dimensions and key
                scored[" ".join(name for name in names if name)].append((score, level))
        results = {name: correlate(*zip(*rows, strict=True)) for name, rows in scored.items()}
        return Validation(
            step=step,
            n=count,
            kendall=_mean(result.kendall for result in results.values()),
            spearman=_mean(result.spearman for result in results.values()),
            mae=_mean(abs(score - level) for rows in scored.values() for score, level in rows),
            preference_accuracy=preference_accuracy(leads, shares),
            kendalls={name: result.kendall for name, result in results.items() if name},
        )


def _question(item: TrainExample) -> Hashable:
    return item.images, item.rubric, item.prompt


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
