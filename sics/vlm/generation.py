"""Batched generation from cached prefixes, and the choice of each request's next token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from sics.chat.protocol import ChatRequest, Completion, Token
from sics.errors import PairError, SicsError
from sics.vlm.processing import EncodedImage, model_arguments, pad

Prefix = torch.Tensor
"""The keys and values of some tokens: tokens, layers, 2, heads, head size."""


@dataclass(frozen=True)
class Span:
    """A contiguous part of a prompt's tokens, with the images that it contains."""

    ids: torch.Tensor
    positions: torch.Tensor
    """One row per token, with one position (three for Qwen)."""
    images: Sequence[EncodedImage]

    def split(self, tokens: int, images: int) -> tuple["Span", "Span"]:
        return (
            Span(self.ids[:tokens], self.positions[:tokens], self.images[:images]),
            Span(self.ids[tokens:], self.positions[tokens:], self.images[images:]),
        )


@dataclass(frozen=True)
class CacheSnapshot:
    """A batch's keys and values at one moment. Nothing is copied until a row is needed."""

    layers: Sequence[tuple[torch.Tensor, torch.Tensor]]
    mask: torch.Tensor

    def prefix(self, row: int) -> Prefix:
        layers = torch.stack(
            [torch.stack([keys[row], values[row]]) for keys, values in self.layers]
        )
        return layers.permute(3, 0, 1, 2, 4)[self.mask[row].bool()]


class PrefixCachedBatch:
    """Runs the model on the spans at construction. `logits` are for each row's next token."""

    def __init__(
        self, model: Any, spans: Sequence[Span], prefixes: Sequence[Prefix | None], pad_id: int
    ) -> None:
        self._model = model
        self._cache = DynamicCache()
        # Padding goes to the left of both parts. The positions are given, so the gap does no harm.
        self._mask = _mask([0 if prefix is None else len(prefix) for prefix in prefixes])
        if stored := [prefix for prefix in prefixes if prefix is not None]:
            rows = [stored[0][:0] if prefix is None else prefix for prefix in prefixes]
            for layer, (keys, values) in enumerate(pad(rows, 0, "left").permute(2, 3, 0, 4, 1, 5)):
                self._cache.update(keys, values, layer)
        batch = {"input_ids": pad([span.ids for span in spans], pad_id, "left")}
        if features := [image.features for span in spans for image in span.images]:
            batch["image_features"] = torch.cat(features)
        positions = pad([span.positions for span in spans], 0, "left")
        self._forward(batch, positions, _mask([len(span.ids) for span in spans]))

    def extend(self, rows: list[int], tokens: list[int]) -> None:
        """Drop the other rows, and add a token to each of these."""
        if len(rows) < len(self._mask):
            self._cache.batch_select_indices(torch.tensor(rows, device=self._model.device))
            self._mask = self._mask[rows]
        ids = torch.tensor(tokens)[:, None]
        self._forward({"input_ids": ids}, self._positions[rows, -1:] + 1, torch.ones_like(ids))

    def snapshot(self) -> "CacheSnapshot":
        return CacheSnapshot(
            [(layer.keys, layer.values) for layer in self._cache.layers], self._mask
        )

    def prefix(self) -> Prefix:
        """The keys and values of this batch, which must have one row."""
        return self.snapshot().prefix(0)

    def _forward(
        self, batch: dict[str, torch.Tensor], positions: torch.Tensor, mask: torch.Tensor
    ) -> None:
        self._positions = positions
        self._mask = torch.cat([self._mask, mask], dim=1)
        batch["attention_mask"] = self._mask
        batch["position_ids"] = positions.permute(2, 0, 1).squeeze(0)
        arguments = model_arguments({k: v.to(self._model.device) for k, v in batch.items()})
        output = self._model(**arguments, cache=self._cache, use_cache=True, logits_to_keep=1)
        self.logits: torch.Tensor = output.logits[:, -1].float()


def _mask(lengths: list[int]) -> torch.Tensor:
    return pad([torch.ones(length, dtype=torch.long) for length in lengths], 0, "left")


class Decoder:
    """One request's reply, token by token."""

    def __init__(self, request: ChatRequest, room: int, tokenizer: Any, end_id: int) -> None:
        self.request = request
        self.max_tokens = min(request.max_tokens, room)
        self.completion = Completion()
        self._tokenizer = tokenizer
        self._end_id = end_id
        self._token_ids: list[int] = []
        self._choices = [self._single_token(choice) for choice in dict.fromkeys(request.choices)]
        self._rng = None if request.seed is None else torch.Generator().manual_seed(request.seed)

    def _single_token(self, text: str) -> int:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False)
        if len(ids) != 1:
            if text in (vocabulary := self._tokenizer.get_vocab()):
                return vocabulary[text]  # SentencePiece puts a space before any text
            raise PairError(f"each choice must be one token, and {text!r} is {len(ids)}")
        return ids[0]

    def step(self, logits: torch.Tensor) -> int:
        """Choose the next token and append it to the completion."""
        if logits.isnan().any():
            raise SicsError("the model's output is not a number: its weights are damaged")
        ids = self._choices or range(len(logits))
        logprobs = (logits[self._choices] if self._choices else logits).log_softmax(-1)
        if self.request.temperature < 1e-5:
            index = int(logprobs.argmax())
        else:
            weights = (logprobs / self.request.temperature).softmax(-1).cpu()
            index = int(weights.multinomial(1, generator=self._rng))
        top = logprobs.topk(min(self.request.top_logprobs or 0, len(ids)))
        texts = [self._tokenizer.decode([ids[place]]) for place in top.indices.tolist()]
        alternatives = list(zip(texts, top.values.tolist(), strict=True))
        token = ids[index]
        self._append(token, float(logprobs[index]), alternatives)
        return token

    def _append(self, token: int, logprob: float, alternatives: list[tuple[str, float]]) -> None:
        completion = self.completion
        self._token_ids.append(token)
        completion.completion_tokens += 1
        completion.tokens.append(Token(self._tokenizer.decode([token]), logprob, alternatives))
        text = self._tokenizer.decode(self._token_ids, skip_special_tokens=True)
        stops = [text.index(stop) for stop in self.request.stop if stop in text]
        completion.text = text[: min(stops, default=len(text))]
        if stops or self._choices or token == self._end_id:
            completion.finish_reason = "stop"
        elif len(self._token_ids) >= self.max_tokens:
            completion.finish_reason = "length"
