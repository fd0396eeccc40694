"""The reply's cross-entropy, with extra weight on the score, and a loss for preferences."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sics.preferences import STEEPNESS
from sics.vlm.processing import NO_TOKEN, Batch, model_arguments

from .data.collator import IGNORE_INDEX

_SIDE_WEIGHT = 0.05
_IMPOSSIBLE = -1e4
"""A log-probability. Unlike minus infinity, it can be multiplied by a target of 0."""


def count_targets(batch: Batch) -> torch.Tensor:
    """The number of tokens that have a label, and the number of scores."""
    counts = [int(batch["labels"].ne(IGNORE_INDEX).sum()), len(batch["targets"])]
    return torch.tensor(counts) * int(batch["weight"])


def predicting(batch: Batch) -> torch.Tensor:
    """Whether the loss reads a position's logits, which predict the next token."""
    needed = batch["labels"].roll(-1, dims=1).ne(IGNORE_INDEX)
    return needed.flatten().index_fill(0, batch["branch_places"], True).view_as(needed)


@contextmanager
def only_at(keep: torch.Tensor, mlp: torch.nn.Module) -> Iterator[None]:
    """Skip the other positions in the last layer's MLP, where no later layer reads them.

    It must last through the backward pass, which may run the layer again.
    """

    def spread(_: Any, __: Any, rows: torch.Tensor) -> torch.Tensor:
        return rows.new_zeros(*keep.shape, rows.shape[-1]).index_put((keep,), rows[0])

    with (
        mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][keep][None]),
        mlp.register_forward_hook(spread),
    ):
        yield


@dataclass(frozen=True)
class JudgeLoss:
    digit_weight: float
    squared_error_weight: float

    def __call__(self, model: Any, batch: Batch, totals: torch.Tensor) -> torch.Tensor:
        """This batch's part of the step's loss. `totals` sums `count_targets` over the step.

        The parts add up to the same loss however the step is split into batches.
        """
        inputs = dict(batch)
        labels, level_ids = inputs.pop("labels"), inputs.pop("level_ids")
        digit_places, branch_places = inputs.pop("digit_places"), inputs.pop("branch_places")
        targets, weight = inputs.pop("targets").float(), inputs.pop("weight")
        preferences = inputs.pop("preferences", None)
        next_ids, keep = labels.roll(-1, dims=1).flatten(), predicting(batch)
        needed = keep.flatten()
        logits = model(**model_arguments(inputs), logits_to_keep=keep, use_cache=False).logits
        logits = logits.flatten(end_dim=-2).float()
        tokens, scores = totals
        # A score is trained on its target probabilities, and not as a token.
        text_ids = next_ids.index_fill(0, digit_places - 1, IGNORE_INDEX)[needed]
        loss = cross_entropy(logits, text_ids, reduction="sum") / tokens
        if not len(targets):
            return loss * weight
        row = needed.cumsum(0) - 1
        at_digit, at_branch = logits[row[digit_places - 1]], logits[row[branch_places]]
        written, read = _level_logprobs(at_digit, at_branch, level_ids)
        levels, compared = level_ids[..., 0].ne(NO_TOKEN), targets.sum(-1) == 0
        even = levels / levels.sum(-1, keepdim=True)
        # A side of a preference has no right digit. A weak even target keeps its reply a digit.
        soft_targets = targets + compared[:, None] * _SIDE_WEIGHT * even
        loss = loss - (soft_targets * written).sum() / tokens
        loss = loss + self._score_loss(read[~compared], targets[~compared]) / scores
        if preferences is not None:
            shares = _expected_steps(read.exp()) / (levels.sum(-1) - 1)
            loss = loss + _bradley_terry(shares[compared], preferences.float()) / scores
        return loss * weight

    def _score_loss(self, logprobs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The loss over the levels only, which is how a verdict's score is computed."""
        error, digit_loss = _expected_steps(logprobs.exp() - targets), -(targets * logprobs).sum()
        return self.digit_weight * digit_loss + self.squared_error_weight * error.square().sum()


def _level_logprobs(
    at_digit: torch.Tensor, at_branch: torch.Tensor, level_ids: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each level's log-probability among all texts, and among the levels as a judge reads it."""
    first_ids, second_ids = level_ids.unbind(-1)
    first = at_digit.log_softmax(-1).gather(1, first_ids.clamp(min=0))
    first = first.masked_fill(first_ids == NO_TOKEN, _IMPOSSIBLE)
    two_tokens = second_ids != NO_TOKEN
    second = at_branch.log_softmax(-1).gather(1, second_ids[two_tokens].view(-1, 2))
    none = torch.zeros_like(first)
    written = first + none.masked_scatter(two_tokens, second)
    read = first + none.masked_scatter(two_tokens, second.log_softmax(-1))
    return written, read.log_softmax(-1)


def _expected_steps(probabilities: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(probabilities.shape[1], device=probabilities.device)
    return (probabilities * steps).sum(1)


def _bradley_terry(shares: torch.Tensor, preferences: torch.Tensor) -> torch.Tensor:
    """`shares` are scores from 0 to 1. The two sides of each preference are consecutive."""
    lead = STEEPNESS * (shares[::2] - shares[1::2])
    return binary_cross_entropy_with_logits(lead, preferences, reduction="sum")
