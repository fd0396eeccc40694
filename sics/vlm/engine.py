"""Answers chat requests with a model in this process."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Self

import torch
from PIL.Image import Image

from sics.chat.protocol import ChatRequest, Completion
from sics.errors import PairError, attempt
from sics.images.fingerprints import fingerprint
from sics.runtime.batches import BatchCache, pass_size
from sics.runtime.devices import Runtime
from sics.runtime.torch_state import isolated_loading, safe_kernels
from sics.vlm.generation import CacheSnapshot, Decoder, Prefix, PrefixCachedBatch, Span
from sics.vlm.loading import keep_digits_in_fp32, load_inputs, load_model
from sics.vlm.model_spec import ModelSpec
from sics.vlm.plain import PlainInputBuilder, Row, generate
from sics.vlm.processing import EncodedImage, InputBuilder

ImageEncoder = Callable[[Sequence[Any]], Sequence[EncodedImage | PairError]]
Watcher = Callable[[int, Completion], bool]

_IMAGE_CACHE_SIZE = 512
_PREFIX_CACHE_SIZE = 16


@dataclass(frozen=True)
class _ActiveRequest:
    index: int
    decoder: Decoder
    span: Span
    prefix: Prefix | None
    ids: list[int]
    key: Hashable = None
    """Identifies the prompt up to the end of its last image, if it may be continued."""


class _PlainRequest(NamedTuple):
    number: int
    decoder: Decoder
    row: Row


class _EarlierPrompt(NamedTuple):
    ids: list[int]
    cache: CacheSnapshot
    row: int


@dataclass(frozen=True)
class Engine:
    inputs: InputBuilder
    model: Any
    encode: ImageEncoder
    """Returns the features of the requests' images."""
    max_length: int
    prefixes: BatchCache[Prefix] | None = field(
        default_factory=lambda: BatchCache(_PREFIX_CACHE_SIZE)
    )
    """KV caches of the prompts up to their last image. None if the model's weights change."""
    anyone_writing: Callable[[bool], bool] = bool
    """Takes whether this batch continues. Under ZeRO-3, all ranks must continue if any does."""
    origin: tuple[ModelSpec, Runtime] | None = None
    """The arguments of `load`, which are all that a pickle holds."""
    last_batch: dict[Hashable, _EarlierPrompt] = field(default_factory=dict)
    """A pair's next score, or its explanation, continues its prompt in the last batch."""

    @classmethod
    @isolated_loading()
    def load(cls, source: ModelSpec, runtime: Runtime) -> Self:
        inputs, model = load_inputs(source), load_model(source, runtime)
        keep_digits_in_fp32(model, inputs.tokenizer)
        encode = CachedVisionEncoder(inputs, model)
        return cls(inputs, model, encode, source.max_length, origin=(source, runtime))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.origin:
            raise TypeError("only an engine from Engine.load can be pickled")
        return type(self).load, self.origin

    def fork(self) -> Self:
        """A copy for another adapter of this model. It shares image features but not prefixes."""
        return replace(self, prefixes=BatchCache(_PREFIX_CACHE_SIZE), origin=None, last_batch={})

    # Not `inference_mode`: weights that ZeRO-3 gathered under it could not be trained again.
    @torch.no_grad()
    @safe_kernels
    def complete(
        self, requests: Sequence[ChatRequest], watch: Watcher = lambda *_: True
    ) -> list[Completion | PairError]:
        """Answer the requests as one batch.

        After each token, `watch` gets a request's index and its completion so far. It returns
        whether that answer is still needed.
        """
        encoded = iter(self.encode([image for request in requests for image in request.images]))
        results: list[Completion | PairError] = []
        rows: list[Any] = []
        start = self._start if self.inputs.family.fast else self._start_plain
        for index, request in enumerate(requests):
            try:
                images = _usable(list(islice(encoded, len(request.images))))
                rows.append(start(index, request, images))
                results.append(rows[-1].decoder.completion)
            except PairError as error:
                results.append(error)
        self.last_batch.clear()
        if rows:
            (self._generate if self.inputs.family.fast else self._generate_plain)(rows, watch)
        return results

    def _decoder(self, request: ChatRequest, length: int) -> Decoder:
        if length >= (limit := self.max_length):
            raise PairError(f"the prompt has {length} tokens, but the context limit is {limit}")
        decoder = Decoder(request, limit - length, self.inputs.tokenizer, self.inputs.end_id)
        decoder.completion.prompt_tokens = length
        return decoder

    def _start(
        self, index: int, request: ChatRequest, images: list[EncodedImage]
    ) -> _ActiveRequest:
        inputs = self.inputs
        unexpanded = inputs.prompt_ids(request.messages, request.prefill)
        ids = inputs.expand(unexpanded, images)
        decoder = self._decoder(request, len(ids))
        span = Span(torch.tensor(ids), inputs.positions(self.model, ids, images), images)
        if self.prefixes is None or not images:
            return _ActiveRequest(index, decoder, span, None, ids)
        prefix_ids = unexpanded[: -1 - unexpanded[::-1].index(inputs.image_id)]
        key = (*prefix_ids, *map(fingerprint, request.images))
        if (earlier := self.last_batch.get(key)) and len(earlier.ids) < len(ids):
            same = [old == new for old, new in zip(earlier.ids, ids, strict=False)]
            shared = [*same, False].index(False)
            tail = span.split(shared, len(images))[1]
            prefix = earlier.cache.prefix(earlier.row)[:shared]
        else:
            head, tail = span.split(len(inputs.expand(prefix_ids, images[:-1])), len(images) - 1)
            prefix = self.prefixes.find(
                key[:-1],
                lambda: PrefixCachedBatch(self.model, [head], [None], inputs.end_id).prefix(),
            )
        return _ActiveRequest(index, decoder, tail, prefix, ids, key if request.prefill else None)

    def _generate(self, rows: list[_ActiveRequest], watch: Watcher) -> None:
        end_id = self.inputs.end_id
        spans, prefixes = [row.span for row in rows], [row.prefix for row in rows]
        batch = PrefixCachedBatch(self.model, spans, prefixes, end_id)
        for index, row in enumerate(rows):
            if row.key:
                self.last_batch[row.key] = _EarlierPrompt(row.ids, batch.snapshot(), index)
        while True:
            next_tokens = {}
            for index, row in enumerate(rows):
                token, completion = row.decoder.step(batch.logits[index]), row.decoder.completion
                if watch(row.index, completion) and not completion.finish_reason:
                    next_tokens[index] = token
            if not self.anyone_writing(bool(next_tokens)):
                return
            rows = [rows[index] for index in next_tokens]
            batch.extend(list(next_tokens) or [0], list(next_tokens.values()) or [end_id])

    def _start_plain(
        self, index: int, request: ChatRequest, images: list[EncodedImage]
    ) -> _PlainRequest:
        inputs = self.inputs
        assert isinstance(inputs, PlainInputBuilder)
        row = inputs.prompt_text(request.messages, request.prefill), images
        return _PlainRequest(index, self._decoder(request, inputs.length(row)), row)

    def _generate_plain(self, rows: list[_PlainRequest], watch: Watcher) -> None:
        inputs, writing = self.inputs, dict(enumerate(rows))
        assert isinstance(inputs, PlainInputBuilder)

        def choose(logits: torch.Tensor) -> list[int] | None:
            tokens = [inputs.end_id] * len(rows)
            for index, (number, decoder, _) in list(writing.items()):
                tokens[index] = decoder.step(logits[index])
                if not watch(number, decoder.completion) or decoder.completion.finish_reason:
                    del writing[index]
            return tokens if self.anyone_writing(bool(writing)) else None

        batch = inputs.process([request.row for request in rows], "left")
        limit = max(request.decoder.request.max_tokens for request in rows)
        generate(self.model, batch, choose, min(limit, self.max_length), inputs.end_id)


def _usable(encoded: list[EncodedImage | PairError]) -> list[EncodedImage]:
    images = []
    for image in encoded:
        if isinstance(image, PairError):
            raise PairError(str(image))
        images.append(image)
    return images


class CachedVisionEncoder:
    """Runs the vision encoder once for each distinct image."""

    def __init__(self, inputs: InputBuilder, model: Any) -> None:
        self._inputs = inputs
        self._model = model
        self._cache: BatchCache[EncodedImage | PairError] = BatchCache(_IMAGE_CACHE_SIZE)
        self.pass_size = pass_size(model.device)

    def __call__(self, images: Sequence[Image]) -> list[EncodedImage | PairError]:
        keys = list(map(fingerprint, images))
        found = self._cache.find_all(dict(zip(keys, images, strict=True)), self._encode)
        return [found[key] for key in keys]

    def _encode(self, images: list[Image]) -> list[EncodedImage | PairError]:
        results: list[Any] = [attempt(self._inputs.prepare, image) for image in images]
        usable = [i for i, result in enumerate(results) if not isinstance(result, PairError)]
        for start in range(0, len(usable), self.pass_size):
            batch = usable[start : start + self.pass_size]
            encoded = self._inputs.encode_prepared(self._model, [results[i] for i in batch])
            for index, features in zip(batch, encoded, strict=True):
                results[index] = features
        # The traceback of a cached error would keep the batch's images.
        return [type(r)(*r.args) if isinstance(r, PairError) else r for r in results]
