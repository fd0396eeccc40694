"""Turns examples into batches in which only the reply counts towards the loss."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

from sics.chat.prompts import Reply, build_messages
from sics.errors import refuse
from sics.records import Message
from sics.rubric import Rubric
from sics.runtime.logs import tracked
from sics.runtime.ranks import Ranks
from sics.vlm.plain import PlainInputBuilder, Row
from sics.vlm.processing import NO_TOKEN, Batch, EncodedImage, InputBuilder, pad

from .dataset import TrainExample, TrainingData
from .feature_cache import VisionFeatureCache

IGNORE_INDEX = -100
_OPENINGS_CACHE_SIZE = 4096
ATTENTION = "sics_parts"

Parts = list[tuple[int, list[int]]]
"""For each part of the row: its length, and the parts that it attends to, ending with itself."""


@dataclass(frozen=True)
class TokenizedExample:
    """An example's tokens, with one placeholder per image. Positions count back from the end."""

    ids: list[int]
    reply_from_end: int
    scores_from_end: tuple[int, ...] = ()
    """The first digit of each score. Empty if the scores are learned as plain text."""
    has_ten: bool = False

    @property
    def branches(self) -> list[int]:
        """The index of each score that also needs the model's next token after a 1 in its place."""
        return [len(self.ids) - place for place in self.scores_from_end if self.has_ten]


class _Question(NamedTuple):
    """What an example's prompt depends on."""

    rubric: Rubric
    references: int
    prompt: str | None


class _ExampleTokenizer:
    """Tokenises each example once. Examples share their prompt, so only their replies are kept."""

    def __init__(self, inputs: InputBuilder) -> None:
        self._inputs, self._order = inputs, inputs.prompting.reply_order
        self._prompt = cache(
            lambda question: array("i", inputs.prompt_ids(self._messages(question)))
        )
        self._length = lru_cache(_OPENINGS_CACHE_SIZE)(
            lambda question, opening: len(inputs.prompt_ids(self._messages(question), opening))
        )
        self._suffix = cache(self._tokenize)

    def _question(self, item: TrainExample) -> _Question:
        return _Question(rubric_of(item, self._inputs), len(item.images) - 1, item.prompt)

    def _messages(self, question: _Question) -> list[Message]:
        return build_messages(question.rubric, self._order, question.references, question.prompt)

    def messages(self, item: TrainExample) -> list[Message]:
        return self._messages(self._question(item))

    def _tokenize(self, question: _Question, reply: Reply) -> tuple[int, Sequence[int], list[int]]:
        """How many of the prompt's tokens come first, the other tokens, and each score's index."""
        ids = array("i", self._inputs.whole_ids(self._messages(question), reply.text(self._order)))
        prompt = self._prompt(question)
        shared = len(prompt) if ids[: len(prompt)] == prompt else 0
        openings = reply.openings(self._order) if question.rubric.has_probabilities else []
        return shared, ids[shared:], [self._length(question, opening) for opening in openings]

    def __call__(self, item: TrainExample) -> TokenizedExample:
        question = self._question(item)
        prompt, (shared, suffix, scores) = (
            self._prompt(question),
            self._suffix(question, item.reply),
        )
        ids, start = [*prompt[:shared], *suffix], len(prompt)
        if item.reply.explanation is None and scores:
            # Train on the scores only. Loss on the rest would teach the model to omit explanations.
            ids, start = ids[: scores[-1] + 1], scores[0]
        from_end, reply = tuple(len(ids) - index for index in scores), len(ids) - start
        has_ten = 10 in question.rubric.levels
        return TokenizedExample(ids, reply, from_end, has_ten)


def rubric_of(item: TrainExample, inputs: InputBuilder) -> Rubric:
    return item.rubric or inputs.prompting.rubric


_tokenizer_for = lru_cache(1)(_ExampleTokenizer)


def tokenize(item: TrainExample, inputs: InputBuilder) -> TokenizedExample:
    return _tokenizer_for(inputs)(item)


def check_lengths(
    items: Sequence[TrainExample], inputs: InputBuilder, max_length: int, ranks: Ranks
) -> None:
    """Refuse examples that are too long. A truncated example would lose its reply."""
    problems = []
    pairs = [item.sides[0] for item in ranks.share(items)]
    for item in tracked(pairs, "Checking lengths", "example", delay=2):
        length = len(tokenize(item, inputs).ids) + len(item.images) * (inputs.max_image_tokens - 1)
        if length > max_length:
            problems.append(
                f"{item.origin}: example {item.id!r} takes up to {length} tokens, and max_length "
                f"is {max_length}. Shorten its explanation, lower max_pixels or raise max_length."
            )
    refuse(ranks.concatenate(problems))


class Layout(NamedTuple):
    """The model's inputs, and places in their flattened `input_ids`."""

    batch: dict[str, Any]
    ends: list[int]
    """Just after each example."""
    branch_ends: list[int]
    """Just after the 1 of each branch."""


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
        tokens = [tokenize(pair, self.inputs) for pair in pairs]
        batch, ends, branch_ends = self._lay_out(pairs, tokens)
        labels, places = torch.full_like(batch["input_ids"], IGNORE_INDEX).view(-1), []
        for pair, own, end in zip(pairs, tokens, ends, strict=True):
            labels[end - own.reply_from_end : end] = torch.tensor(own.ids[-own.reply_from_end :])
            places += [end - place for place in own.scores_from_end]
            for place, (_, level) in zip(own.scores_from_end, pair.reply.levels, strict=False):
                if own.has_ten and level in (1, 10) and place > 1:
                    labels[end - place + 1] = IGNORE_INDEX  # the branch trains this token
        batch |= self._score_targets(pairs) | {
            "labels": labels.view_as(batch["input_ids"]),
            "digit_places": torch.tensor(places, dtype=torch.long),
            "branch_places": torch.tensor(branch_ends, dtype=torch.long) - 1,
            "weight": weight,
        }
        if shares := [item.preference for item in items if item.preference is not None]:
            batch["preferences"] = torch.tensor(shares)
        return batch

    def _score_targets(self, pairs: Sequence[TrainExample]) -> Batch:
        """One row per score, and one column per level. Shorter scales are padded."""
        targets: list[torch.Tensor] = []
        ids: list[torch.Tensor] = []
        for pair in pairs:
            if (rubric := rubric_of(pair, self.inputs)).has_probabilities:
                targets += map(torch.tensor, pair.targets(rubric.levels))
                ids += [torch.tensor(self.inputs.level_ids(rubric, key)) for key in rubric.fields]
        if not targets:
            return {"targets": torch.empty(0, 0), "level_ids": torch.empty(0, 0, 2)}
        return {"targets": pad(targets, 0, "right"), "level_ids": pad(ids, NO_TOKEN, "right")}

    def _images(self, item: TrainExample) -> list[EncodedImage]:
        return [self.features[key] for key in self.data.fingerprints(item)]

    def _lay_out(self, items: Sequence[TrainExample], tokens: Sequence[TokenizedExample]) -> Layout:
        """A row for each example, and then a row for each branch."""
        rows = [(own.ids, self._images(item)) for item, own in zip(items, tokens, strict=True)]
        for own, (ids, images) in list(zip(tokens, rows, strict=True)):
            rows += [([*ids[:at], self.inputs.next_id("", "1")], images) for at in own.branches]
        expanded = [self.inputs.expand(ids, images) for ids, images in rows]
        batch = self.inputs.collate(expanded, [image for _, images in rows for image in images])
        ends = _row_ends(batch)
        return Layout(batch, ends[: len(items)], ends[len(items) :])


@dataclass(frozen=True)
class PlainCollator(Collator):
    """The model's own processor makes the rows, from text and pixels."""

    inputs: PlainInputBuilder

    def _lay_out(self, items: Sequence[TrainExample], tokens: Sequence[TokenizedExample]) -> Layout:
        inputs, order = self.inputs, self.inputs.prompting.reply_order
        rows: list[Row] = []
        branches: list[Row] = []
        unused = []
        for item, own in zip(items, tokens, strict=True):
            messages, images = _tokenizer_for(inputs).messages(item), self._images(item)
            rows.append((inputs.whole_text(messages, item.reply.text(order)), images))
            unused.append(len(inputs.whole_ids(messages, item.reply.text(order))) - len(own.ids))
            for opening in item.reply.openings(order) if own.branches else ():
                branches.append((inputs.prompt_text(messages, f"{opening}1"), images))
        ends = _row_ends(batch := inputs.process([*rows, *branches], "right"))
        used = [end - count for end, count in zip(ends, unused, strict=False)]
        return Layout(batch, used, ends[len(items) :])


def _row_ends(batch: Batch) -> list[int]:
    """For rows that are padded on the right."""
    rows, width = batch["attention_mask"].shape
    return (torch.arange(rows) * width + batch["attention_mask"].sum(1)).tolist()


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    parts: Parts | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Attend part by part, because one mask over the row would be quadratic in its length."""
    if parts is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)[0], None
    # On a CPU, the fused kernel's backward pass is slower for parts this short.
    attend: Any = eager_attention_forward if query.is_cpu else sdpa_attention_forward
    sizes, outputs = [size for size, _ in parts], []
    queries, keys, values = (states.split(sizes, dim=2) for states in (query, key, value))
    for part_query, (size, seen) in zip(queries, parts, strict=True):
        visible = [torch.cat([chunks[part] for part in seen], dim=2) for chunks in (keys, values)]
        length = visible[0].shape[2]
        mask = part_query.new_full((1, 1, size, length), -torch.inf).triu(1 + length - size)
        outputs.append(attend(module, part_query, *visible, mask, **options)[0])
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)


@dataclass(frozen=True)
class PackingCollator(Collator):
    """A token keeps its position, and attends only to earlier tokens of its own example. So the
    loss is the same as without packing. The model must be loaded with `ATTENTION`."""

    model: Any

    def _lay_out(self, items: Sequence[TrainExample], tokens: Sequence[TokenizedExample]) -> Layout:
        inputs, images, positions, ends, branch_ends = self.inputs, [], [], [], []
        ids: list[int] = []
        part_numbers: dict[object, int] = {}
        parts: Parts = []

        def add_part(part_ids: list[int], seen: list[int], unpacked: torch.Tensor) -> int:
            offset = sum(parts[number][0] for number in seen)
            positions.append(unpacked[offset : offset + len(part_ids)])
            parts.append((len(part_ids), [*seen, len(parts)]))
            ids.extend(part_ids)
            return len(parts) - 1

        for item, own in zip(items, tokens, strict=True):
            keys, encoded = self.data.fingerprints(item), self._images(item)
            unpacked = inputs.positions(self.model, inputs.expand(own.ids, encoded), encoded)
            # A part ends at an image or a branch. Only those before the last image are shared.
            cuts = [index for index, token in enumerate(own.ids) if token == inputs.image_id]
            cuts += own.branches
            seen: list[int] = []
            for part, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
                key = (*own.ids[:end], *keys[:part]) if part < len(keys) else object()
                if key not in part_numbers:
                    part_images = encoded[max(0, part - 1) : part]
                    part_ids = inputs.expand(own.ids[start:end], part_images)
                    part_numbers[key] = add_part(part_ids, seen, unpacked)
                    images += part_images
                seen.append(part_numbers[key])
            ends.append(len(ids))
            for count in range(len(keys) + 1, len(seen)):
                add_part([inputs.next_id("", "1")], seen[:count], unpacked)
                branch_ends.append(len(ids))
        batch = {
            "input_ids": torch.tensor([ids]),
            "image_features": torch.cat([image.features for image in images]),
            "attention_mask": torch.ones(1, len(ids), dtype=torch.long),
            "parts": parts,
            "position_ids": torch.cat(positions).T[:, None].squeeze(0),
        }
        return Layout(batch, ends, branch_ends)
