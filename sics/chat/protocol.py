"""A request to a chat model and its answer, as records and in OpenAI's format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL.Image import Image
from pydantic import BaseModel, Field, ValidationError

from sics.chat.prompts import assistant
from sics.errors import PairError
from sics.records import Message

PREFILL_FIELDS = ("continue_final_message", "add_generation_prompt", "structured_outputs")


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[Message]
    """The conversation, with a `{"type": "image"}` part for each of `images`."""
    images: Sequence[Image]
    max_tokens: int
    prefill: str = ""
    """The start of the reply, which the model continues."""
    stop: Sequence[str] = ()
    choices: Sequence[str] = ()
    """If given, the reply is one of these tokens, and probabilities cover only these."""
    top_logprobs: int | None = None
    temperature: float = 0.0
    seed: int | None = None


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float
    alternatives: Sequence[tuple[str, float]]
    """The most probable tokens at this position, with their log-probabilities."""


@dataclass
class Completion:
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __str__(self) -> str:
        return f"{self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"


def request_body(request: ChatRequest, model: str, urls: list[str]) -> dict[str, Any]:
    """The request as a JSON body, with `urls` in place of its images."""
    parts = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
    messages = [
        message
        | {"content": [next(parts) if p["type"] == "image" else p for p in message["content"]]}
        for message in request.messages
    ]
    body: dict[str, Any] = {"model": model, "messages": messages}
    body |= {"max_tokens": request.max_tokens, "temperature": request.temperature}
    if request.top_logprobs:
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.stop:
        body["stop"] = list(request.stop)
    if request.prefill:
        messages.append(assistant(request.prefill))
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if request.choices:
        body["structured_outputs"] = {"choice": list(request.choices)}
    return body


class _Logprob(BaseModel):
    token: str
    logprob: float | None = None


class _TokenLogprobs(_Logprob):
    top_logprobs: list[_Logprob] | None = None


class _Logprobs(BaseModel):
    content: list[_TokenLogprobs] | None = None


class _ContentPart(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None

    def text(self) -> str:
        if isinstance(content := self.content, list):  # the other parts hold reasoning
            content = "".join(part.text for part in content if part.type == "text")
        return content or self.refusal or ""


class _Choice(BaseModel):
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _TokenUsage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Response(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _TokenUsage | None = None


def read_completion(content: bytes) -> Completion:
    try:
        response = _Response.model_validate_json(content)
    except ValidationError as error:
        raise PairError("the endpoint's answer is not a chat completion") from error
    choice, usage = response.choices[0], response.usage or _TokenUsage()
    tokens = []
    for token in (choice.logprobs and choice.logprobs.content) or []:
        top = [(t.token, t.logprob) for t in token.top_logprobs or [] if t.logprob is not None]
        tokens.append(Token(token.token, token.logprob or 0, top))
    return Completion(
        text=choice.message.text() if choice.message else "",
        tokens=tokens,
        finish_reason=choice.finish_reason,
        prompt_tokens=usage.prompt_tokens or 0,
        completion_tokens=usage.completion_tokens or 0,
    )
