"""OpenAI's chat requests and responses, with the two vLLM extensions that scoring needs."""

import base64
import io
import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, Literal, Self

from PIL import Image
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from sics.chat.protocol import ChatRequest, Completion, Token
from sics.errors import PairError
from sics.records import Message

from ..errors import error_body

DEFAULT_MAX_TOKENS = 512
# Clients send these by default, with values that change nothing.
_NEUTRAL_VALUES = {"n": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_MIN_LOGPROB = -9999.0


class _Strict(BaseModel, extra="allow", allow_inf_nan=False):
    """Refuses parameters that the engine does not support. A null parameter counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name not in _NEUTRAL_VALUES or value != _NEUTRAL_VALUES[name]:
                raise ValueError(f"{name}: not supported by the embedded engine. Leave it out.")
        return self


class TextPart(_Strict):
    type: Literal["text"]
    text: str


class ImageUrl(_Strict):
    url: str


class ImagePart(_Strict):
    type: Literal["image_url"]
    image_url: ImageUrl


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]
Word = Annotated[str, Field(min_length=1, max_length=1000)]
Words = Annotated[list[Word], Field(max_length=100), BeforeValidator(_as_list)]


class ChatMessage(_Strict):
    role: Literal["system", "user", "assistant"]
    content: Annotated[list[Part], BeforeValidator(_as_parts), Field(min_length=1)]


class StructuredOutputs(_Strict):
    choice: Annotated[Words, Field(min_length=1)]


class StreamOptions(_Strict):
    include_usage: bool = False


class ChatBody(_Strict):
    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=1000)
    max_tokens: int = Field(default=DEFAULT_MAX_TOKENS, gt=0)
    max_completion_tokens: int | None = Field(default=None, gt=0)
    temperature: float = Field(default=0, ge=0, le=2)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: Words = []
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    structured_outputs: StructuredOutputs | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None


def to_request(body: ChatBody) -> ChatRequest:
    messages, prefill = _split_prefill(body)
    urls = [p.image_url.url for m in messages for p in m.content if isinstance(p, ImagePart)]
    if body.top_logprobs and not body.logprobs:
        raise PairError("top_logprobs needs logprobs to be true")
    return ChatRequest(
        messages=[_with_placeholders(message) for message in messages],
        images=[_decode(url) for url in urls],
        max_tokens=body.max_completion_tokens or body.max_tokens,
        prefill=prefill,
        stop=body.stop,
        choices=body.structured_outputs.choice if body.structured_outputs else (),
        top_logprobs=body.top_logprobs if body.logprobs else None,
        temperature=body.temperature,
        seed=body.seed,
    )


def _split_prefill(body: ChatBody) -> tuple[list[ChatMessage], str]:
    if body.add_generation_prompt == body.continue_final_message:
        raise PairError("set exactly one of continue_final_message and add_generation_prompt")
    if not body.continue_final_message:
        return body.messages, ""
    match body.messages:
        case [*earlier, ChatMessage(role="assistant", content=[TextPart(text=text)])] if earlier:
            return earlier, text
    raise PairError("continue_final_message needs a final assistant message with only text")


def _with_placeholders(message: ChatMessage) -> Message:
    parts = [p.model_dump() if p.type == "text" else {"type": "image"} for p in message.content]
    return {"role": message.role, "content": parts}


def _decode(url: str) -> Image.Image:
    """The gateway has checked and loaded the image, and put it here uncompressed."""
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")


def completion_response(body: ChatBody, completion: Completion) -> dict[str, Any]:
    choice = _choice(body, completion.tokens, completion.finish_reason)
    choice["message"] = {"role": "assistant", "content": completion.text}
    return _envelope(body, "chat.completion") | {"choices": [choice], "usage": _usage(completion)}


async def stream_events(
    body: ChatBody, first: Completion, rest: AsyncIterator[Completion]
) -> AsyncIterator[str]:
    """Yield server-sent events for a completion as it grows."""
    envelope, characters, tokens = _envelope(body, "chat.completion.chunk"), 0, 0
    completion: Completion | None = first
    try:
        while completion:
            text = _stable_text(completion, body.stop)
            choice = _choice(body, completion.tokens[tokens:], completion.finish_reason)
            role = {} if tokens else {"role": "assistant"}
            choice["delta"] = {"content": text[characters:], **role}
            characters, tokens = max(characters, len(text)), len(completion.tokens)
            yield _event(envelope | {"choices": [choice]})
            if completion.finish_reason and body.stream_options.include_usage:
                yield _event(envelope | {"choices": [], "usage": _usage(completion)})
            completion = await anext(rest, None)
    except Exception as error:
        yield _event(error_body(error))
    yield "data: [DONE]\n\n"


def _stable_text(completion: Completion, stops: Sequence[str]) -> str:
    """The text without any ending that may be the start of a stop string or of a character."""
    if completion.finish_reason:
        return completion.text
    text = completion.text.rstrip("\ufffd")
    return text[: max(0, len(text) + 1 - max(map(len, stops), default=1))]


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _envelope(body: ChatBody, kind: str) -> dict[str, Any]:
    name = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": body.model}


def _choice(body: ChatBody, tokens: Sequence[Token], finish_reason: str | None) -> dict[str, Any]:
    content = [
        _logprob_entry(token.text, token.logprob)
        | {"top_logprobs": [_logprob_entry(*other) for other in token.alternatives]}
        for token in tokens
    ]
    logprobs = {"content": content} if body.logprobs else None
    return {"index": 0, "logprobs": logprobs, "finish_reason": finish_reason}


def _logprob_entry(text: str, logprob: float) -> dict[str, Any]:
    return {"token": text, "logprob": max(logprob, _MIN_LOGPROB), "bytes": list(text.encode())}


def _usage(completion: Completion) -> dict[str, int]:
    return {
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
        "total_tokens": completion.prompt_tokens + completion.completion_tokens,
    }
