"""The reply's cross-entropy, with extra weight on the score, and a loss for preferences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sics.preferences import STEEPNESS
from sics.vlm.processing import Batch, model_arguments

from .data.collator import IGNORE_INDEX

_SIDE_WEIGHT = 0.05


def count_targets(batch: Batch) -> torch.Tensor:
    """The number of tokens that have a label, and the number of examples."""
    counts = [int(batch["labels"].ne(IGNORE_INDEX).sum()), len(batch["targets"])]
    return torch.tensor(counts) * int(batch["weight"])


@dataclass(frozen=True)
class JudgeLoss:
    digit_ids: Sequence[int]
    digit_weight: float
    squared_error_weight: float

    def __call__(self, model: Any, batch: Batch, totals: torch.Tensor) -> torch.Tensor:
        """This batch's part of the step's loss. `totals` sums `count_targets` over the step.

        The parts add up to the same loss however the step is split into batches.
        """
        inputs = dict(batch)
        labels, positions = inputs.pop("labels"), inputs.pop("digit_places")
        targets, weight = inputs.pop("targets"), inputs.pop("weight")
        preferences = inputs.pop("preferences", None)
        # The logits at each position predict the next token. The prompt needs no logits.
        next_ids = labels.roll(-1, dims=1)
        labelled = next_ids.ne(IGNORE_INDEX)
        logits = model(**model_arguments(inputs), logits_to_keep=labelled, use_cache=False).logits
        logits = logits.flatten(end_dim=-2).float()
        tokens, examples = totals
        token_losses = cross_entropy(logits, next_ids[labelled], reduction="none")
        if not self.digit_ids:
            return token_losses.sum() / tokens * weight
        before_digit = positions.view(len(labels), -1) - 1
        at_digit = torch.zeros_like(labelled).scatter(1, before_digit, True)[labelled]
        digits = logits[at_digit].log_softmax(-1)[:, list(self.digit_ids)]
        compared = targets.sum(-1) == 0
        # A side of a preference has no right digit. A weak even target keeps its reply a digit.
        soft_targets = targets + compared[:, None] * _SIDE_WEIGHT / len(self.digit_ids)
        loss = (token_losses[~at_digit].sum() - (soft_targets * digits).sum()) / tokens
        loss = loss + self._score_loss(digits[~compared], targets[~compared].float()) / examples
        if preferences is not None:
            loss = loss + _bradley_terry(digits[compared], preferences.float()) / examples
        return loss * weight

    def _score_loss(self, digits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The loss over the score digits only, which is how a verdict's score is computed."""
        steps = torch.arange(digits.shape[1], device=digits.device)
        error = ((digits.softmax(-1) - targets) * steps).sum(-1)
        digit_loss = cross_entropy(digits, targets, reduction="sum")
        return self.digit_weight * digit_loss + self.squared_error_weight * error.square().sum()


def _bradley_terry(digits: torch.Tensor, preferences: torch.Tensor) -> torch.Tensor:
    """The two sides of each preference are consecutive rows."""
    expected = digits.softmax(-1) @ torch.linspace(0, 1, digits.shape[1], device=digits.device)
    lead = STEEPNESS * (expected[::2] - expected[1::2])
    return binary_cross_entropy_with_logits(lead, preferences, reduction="sum")
