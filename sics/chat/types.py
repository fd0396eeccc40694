"""One request to a chat model and its answer, whether the model is in process or remote."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL.Image import Image

from sics.records import Message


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
