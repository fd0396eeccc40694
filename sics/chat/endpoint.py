"""One model of an OpenAI-compatible endpoint, and what it has been found to accept."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from PIL.Image import Image

from sics.chat.openai_client import KeyRefusedError, OpenAIClient, RejectedError, named_features
from sics.chat.prompts import opens_with_answer
from sics.chat.protocol import ChatRequest, Completion, Usage, read_completion, request_body
from sics.errors import InputError, NoScoreError, attempt
from sics.images.fingerprints import fingerprint
from sics.images.loading import data_url
from sics.io.files import digest
from sics.lite.config import LITE
from sics.records import Verdict
from sics.rubric import Prompting, choose_prompting
from sics.runtime.batches import BatchCache
from sics.runtime.logs import log
from sics.scoring.runner import JudgeInput, Task

Result = TypeVar("Result")
Complete = Callable[[ChatRequest], Completion]

# If an error message names no feature, the request is retried without these.
_OPTIONAL_FEATURES = {"prefill", "logprobs", "json"}
# Many hosts refuse more `top_logprobs` than this.
_FEW_LOGPROBS = 5
# A model that requires `max_completion_tokens` reasons first, which counts towards the limit.
_REASONING_TOKENS = 8192
# A reply that is cut off is requested again with the next of these limits.
_TOKEN_LIMITS = (4096, 16384)
# Many pairs in a row may be rejected for their images, because pairs are sorted by reference.
_ABOUT_THE_PAIR = re.compile(r"(?i)image|context.(length|window)|too long")
_LOCK = threading.Lock()  # not an attribute, so that a judge can be pickled


class Endpoint:
    """`sics serve` lists each model's prompting and accepts a prefill. Other servers do neither."""

    def __init__(
        self,
        url: str,
        model: str | None,
        rubric: str | Path | None = None,
        api_key: str | None = None,
        *,
        concurrency: int,
        timeout: float,
        max_tokens: int | None,
        max_pixels: int | None,
    ) -> None:
        if concurrency < 1 or not timeout > 0:
            raise InputError("the concurrency and the timeout must be above 0.")
        if any(limit is not None and limit < 1 for limit in (max_tokens, max_pixels)):
            raise InputError("max_tokens and max_pixels must be above 0.")
        self.client = client = OpenAIClient(url, api_key, timeout)
        self.name, entry = self._find_model(model)
        self.metadata = metadata = entry.get("sics") or {}
        prompting = Prompting.model_validate(metadata) if metadata else None
        self.prompting = choose_prompting(prompting, rubric)
        if max_pixels and metadata:
            log.warning(f"--max-pixels is ignored: `sics serve` sets it for {self.name}.")
        elif max_pixels:
            self.prompting = self.prompting.model_copy(update={"max_pixels": max_pixels})
        self.concurrency = concurrency
        self.identity = metadata.get("identity") or digest(client.url, self.name, self.prompting)
        # vLLM lists the path of its weights as `root`.
        self.served_as = None if metadata.get("identity") else digest(entry.get("root"))
        if max_tokens:
            self.identity = digest(self.identity, max_tokens)
        self.usage = Usage()
        self._rejected = {"json"} if metadata else {"prefill"}
        self._has_answered = False
        self._urls: BatchCache[str] = BatchCache(2 * concurrency + 2)
        self._max_tokens = max_tokens
        self._tokens_needed = 0

    def _find_model(self, model: str | None) -> tuple[str, dict[str, Any]]:
        """The model's name, and its entry in the list of models. `sics serve` adds `sics`."""
        try:
            served = self.client.models()
        except KeyRefusedError as error:
            # A key may be good for chat and not for the list of models.
            if model is None:
                raise InputError(f"{error} If the key is right, add --model.") from None
            served = {}
        if model is None and len(served) == 1:
            (model,) = served
        ours = {name: entry["sics"] for name, entry in served.items() if entry.get("sics")}
        if version := ours.get(LITE, {}).get("version"):
            served[version] = served[LITE]
            model = version if model == LITE else model
        if model is None or (ours and model not in served):
            names = ", ".join(list(served)[:20]) or "no models"
            advice = f"It has no {model!r}" if model else "Name the one to use with --model"
            raise InputError(f"{self.client.url} lists {names}. {advice}.")
        return model, served.get(model) or {}

    @property
    def can_prefill(self) -> bool:
        return "prefill" not in self._rejected

    def as_task(self, answer: Callable[[JudgeInput], Verdict], variant: str) -> Task:
        """A task that is not judging. `variant` sets its cached answers apart."""
        return Task(
            self.name,
            lambda pairs: [attempt(answer, pair) for pair in pairs],
            self.prompting.max_pixels,
            self.concurrency,
            concurrent=True,
            identity=digest(self.identity, variant),
            served_as=self.served_as,
            usage=self.usage,
        )

    def reply(self, request: ChatRequest) -> str:
        """The text of the answer to one request for JSON."""
        return self.talk(lambda complete, _: complete(request).text)

    def talk(self, dialogue: Callable[[Complete, bool], Result], as_json: bool = True) -> Result:
        """Repeat the dialogue without the features that are rejected, and remember what worked.

        `dialogue` gets a function that completes a request, and whether that may have a prefill.
        """
        rejected, may_guess = set(self._rejected), not self._has_answered
        while True:
            try:
                complete = partial(self._complete, rejected=rejected, as_json=as_json)
                return dialogue(complete, "prefill" not in rejected)
            except RejectedError as error:
                named = named_features(str(error))
                if suspects := named - rejected or (may_guess and _OPTIONAL_FEATURES - rejected):
                    if "logprobs" in suspects and "many logprobs" not in rejected:
                        suspects = suspects - {"logprobs"} | {"many logprobs"}
                    rejected |= suspects
                elif _ABOUT_THE_PAIR.search(str(error)):
                    raise
                else:
                    raise self.client.count_failure(str(error)) from None

    def _complete(self, request: ChatRequest, rejected: set[str], as_json: bool) -> Completion:
        """Ask again with more room if the reply is cut off, and remember what was enough."""
        if request.prefill:  # such a reply is meant to end at its limit
            limit = min(request.max_tokens, self._max_tokens or request.max_tokens)
            return self._send(replace(request, max_tokens=limit), rejected, as_json)
        limits = self._token_limits(request, rejected)
        problem = ""
        for limit in limits:
            try:
                reply = self._send(replace(request, max_tokens=limit), rejected, as_json)
            except RejectedError as error:
                if not problem:
                    raise
                raise NoScoreError(f"{problem} For {limit:,} tokens, {error}") from None
            # Gemini adds its reason, as in `content_filter: PROHIBITED_CONTENT`.
            finish = reply.finish_reason or ""
            if finish.startswith("content_filter") and not opens_with_answer(reply.text):
                raise NoScoreError(
                    f"the endpoint's content filter removed the reply ({finish:.80})"
                )
            if finish != "length" or opens_with_answer(reply.text):
                if problem:
                    self._tokens_needed = max(self._tokens_needed, limit)
                return reply
            problem = f"the reply was cut off at {limit:,} tokens. Set a higher --max-tokens."
        raise NoScoreError(problem)

    def _token_limits(self, request: ChatRequest, rejected: set[str]) -> list[int]:
        if self._max_tokens:
            return [self._max_tokens]
        reasoning = _REASONING_TOKENS if "max_tokens" in rejected else 0
        first = max(request.max_tokens + reasoning, self._tokens_needed)
        return [first, *(limit for limit in _TOKEN_LIMITS if limit > first)]

    def _send(self, request: ChatRequest, rejected: set[str], as_json: bool) -> Completion:
        body = request_body(request, self.name, list(map(self.image_url, request.images)))
        if as_json and "json" not in rejected:
            body["response_format"] = {"type": "json_object"}
        if "many logprobs" in rejected and request.top_logprobs:
            body["top_logprobs"] = min(request.top_logprobs, _FEW_LOGPROBS)
        if "logprobs" in rejected:
            body.pop("logprobs", None)
            body.pop("top_logprobs", None)
        if "temperature" in rejected:
            del body["temperature"]
        if "max_tokens" in rejected:
            body["max_completion_tokens"] = body.pop("max_tokens")
        completion = read_completion(self.client.chat(body))
        with _LOCK:
            self._has_answered = True
            self._rejected = self._rejected | rejected
            self.usage.prompt_tokens += completion.prompt_tokens
            self.usage.completion_tokens += completion.completion_tokens
        return completion

    def image_url(self, image: Image) -> str:
        return self._urls.find(fingerprint(image), lambda: data_url(image))
