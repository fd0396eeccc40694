"""Turns examples into batches in which only the reply counts towards the loss."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import torch

from sics.chat.prompts import Reply, build_messages
from sics.errors import refuse
from sics.runtime.logs import tracked
from sics.vlm.processing import Batch, InputBuilder, pad

from ..distributed.ranks import Ranks
from .dataset import TrainExample, TrainingData
from .feature_cache import VisionFeatureCache

IGNORE_INDEX = -100


@dataclass(frozen=True)
class TokenizedExample:
    """An example's tokens, with one placeholder per image. Positions count back from the end."""

    ids: list[int]
    reply_from_end: int
    digit_from_end: int


class _ExampleTokenizer:
    """Tokenises each example once. Examples share their prompt, so only their replies are kept."""

    def __init__(self, inputs: InputBuilder) -> None:
        self._inputs, self._order = inputs, inputs.prompting.reply_order
        self._messages = cache(partial(build_messages, inputs.prompting.rubric, self._order))
        self._prompt = cache(lambda references: inputs.prompt_ids(self._messages(references)))
        self._suffix = cache(self._tokenize)

    def _tokenize(self, references: int, reply: Reply) -> tuple[int, Sequence[int]]:
        """How many of the prompt's tokens the example starts with, and the tokens after those."""
        ids = self._inputs.whole_ids(self._messages(references), reply.text(self._order))
        prompt = self._prompt(references)
        shared = len(prompt) if ids[: len(prompt)] == prompt else 0
        return shared, array("i", ids[shared:])

    def __call__(self, item: TrainExample) -> TokenizedExample:
        prompt = self._prompt(len(item.images) - 1)
        shared, suffix = self._suffix(len(item.images) - 1, item.reply)
        ids = [*prompt[:shared], *suffix]
        digits = [i for i in range(len(prompt), len(ids)) if ids[i] in self._inputs.digit_ids]
        digit = digits[0 if self._order == "score-first" else -1] if digits else len(prompt)
        if item.reply.explanation is None and digits:
            # Train on the score only. Loss on the rest would teach the model to omit explanations.
            return TokenizedExample(ids[: digit + 1], 1, 1)
        return TokenizedExample(ids, len(ids) - len(prompt), len(ids) - digit)


_tokenizer_for = lru_cache(1)(_ExampleTokenizer)


def tokenize(item: TrainExample, inputs: InputBuilder) -> TokenizedExample:
    return _tokenizer_for(inputs)(item)


def image_tokens(inputs: InputBuilder) -> int:
    """The maximum number of tokens per image."""
    return inputs.family.max_image_tokens(inputs.prompting.max_pixels)


def check_lengths(
    items: Sequence[TrainExample], inputs: InputBuilder, max_length: int, ranks: Ranks
) -> None:
    """Refuse examples that are too long. A truncated example would lose its reply."""
    problems = []
    pairs = [item.sides[0] for item in ranks.share(items)]
    for item in tracked(pairs, "Checking lengths", "example", delay=2):
        length = len(tokenize(item, inputs).ids) + len(item.images) * (image_tokens(inputs) - 1)
        if length > max_length:
            problems.append(
                f"{item.origin}: example {item.id!r} takes up to {length} tokens, and max_length "
                f"is {max_length}. Shorten its explanation, lower max_pixels or raise max_length."
            )
    refuse(ranks.concatenate(problems))


@dataclass(frozen=True)
class Collator:
    inputs: InputBuilder
    features: VisionFeatureCache
    data: TrainingData

    def __call__(self, items: Sequence[TrainExample]) -> Batch:
        """With no items, return a batch of weight 0, because every rank must join every pass."""
        weight = torch.tensor(int(bool(items)))
        items = items or self.data.train[:1]
        pairs = [side for item in items for side in item.sides]
        targets = [pair.target_probabilities(self.inputs.prompting.rubric.levels) for pair in pairs]
        batch = self._collate(pairs) | {"targets": torch.tensor(targets), "weight": weight}
        if shares := [item.preference for item in items if item.preference is not None]:
            batch["preferences"] = torch.tensor(shares)
        return batch

    def _collate(self, items: Sequence[TrainExample]) -> Batch:
        expanded, images, labels, digit_places = [], [], [], []
        for item in items:
            tokens = tokenize(item, self.inputs)
            encoded = [self.features[key] for key in self.data.fingerprints(item)]
            ids = self.inputs.expand(tokens.ids, encoded)
            start = len(ids) - tokens.reply_from_end
            expanded.append(ids)
            images += encoded
            labels.append(torch.tensor([IGNORE_INDEX] * start + ids[start:]))
            digit_places.append(len(ids) - tokens.digit_from_end)
        return self.inputs.collate(expanded, images) | {
            "labels": pad(labels, IGNORE_INDEX, "right"),
            "digit_places": torch.tensor(digit_places),
        }
