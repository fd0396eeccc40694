"""A model behind an OpenAI-compatible endpoint."""

import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL.Image import Image

from sics.chat.failures import named_features
from sics.chat.openai_client import KeyRefusedError, OpenAIClient, RejectedError
from sics.chat.openai_protocol import read_completion, request_body
from sics.chat.prompts import opens_with_answer
from sics.chat.types import ChatRequest, Completion
from sics.errors import InputError, NoScoreError
from sics.images.fingerprints import fingerprint
from sics.images.loading import data_url
from sics.io.files import digest
from sics.judges.base import Judge, JudgeInput, Outcome, Usage
from sics.judges.conversation import advance, converse, explained_fields
from sics.lite.config import LITE
from sics.records import Verdict
from sics.rubric import Prompting, choose_prompting
from sics.runtime.batches import BatchCache
from sics.runtime.logs import log
from sics.runtime.threads import as_finished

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


class EndpointJudge(Judge):
    """A judge behind a URL.

    `sics serve` lists each model's prompting and accepts a prefill. Any other server is asked for
    a complete reply with the given rubric.
    """

    prompting: Prompting
    usage: Usage

    def __init__(
        self,
        client: OpenAIClient,
        model: str | None,
        rubric: str | Path | None,
        concurrency: int,
        max_tokens: int | None = None,
        max_pixels: int | None = None,
    ) -> None:
        if any(limit is not None and limit < 1 for limit in (max_tokens, max_pixels)):
            raise InputError("max_tokens and max_pixels must be above 0.")
        self._client = client
        self.name, entry = self._find_model(model)
        metadata = entry.get("sics") or {}
        prompting = Prompting.model_validate(metadata) if metadata else None
        self.prompting = choose_prompting(prompting, rubric)
        if max_pixels and metadata:
            log.warning(f"--max-pixels is ignored: `sics serve` sets it for {self.name}.")
        elif max_pixels:
            self.prompting = self.prompting.model_copy(update={"max_pixels": max_pixels})
        self.max_pixels = self.prompting.max_pixels
        self.batch_size = concurrency
        self.identity = metadata.get("identity") or digest(client.url, self.name, self.prompting)
        if not metadata.get("identity"):
            self.served_as = digest(entry.get("root"))  # vLLM lists the path of its weights
        if max_tokens:
            self.identity = digest(self.identity, max_tokens)
        self.trained_for = self.rubric if metadata and metadata.get("trained", True) else None
        self.follows_rubrics = metadata.get("kind") != "lite"
        self.usage = Usage()
        self._rejected = {"json"} if metadata else {"prefill"}
        self._has_answered = False
        self._urls: BatchCache[str] = BatchCache(2 * concurrency + 2)
        self._max_tokens = max_tokens
        self._tokens_needed = 0

    def _find_model(self, model: str | None) -> tuple[str, dict[str, Any]]:
        """The model's name, and its entry in the list of models. `sics serve` adds `sics`."""
        try:
            served = self._client.models()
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
            raise InputError(f"{self._client.url} lists {names}. {advice}.")
        return model, served.get(model) or {}

    @property
    def explain_adds(self) -> tuple[str, ...]:
        if not self.follows_rubrics:
            return "explanation", "picture"
        return explained_fields(self.prompting, "prefill" not in self._rejected)

    def judge_each(
        self, pairs: Iterator[tuple[int, JudgeInput]], explain: bool
    ) -> Iterator[tuple[int, Outcome]]:
        # A slow response does not delay the others.
        return as_finished(
            lambda pair: (pair[0], self._judge([pair[1]], explain)[0]), pairs, self.batch_size
        )

    def judge_pair(self, pair: JudgeInput, explain: bool) -> Verdict:
        """Retry without the features that the endpoint rejects, and remember what worked."""
        # A chat request cannot tell a server that crops which thing the subject is.
        crops_to_mark = pair.marked and self.prompting.subject_crop
        if not self.follows_rubrics or (crops_to_mark and self.rubric == self.trained_for):
            return self._ask_score_route(pair, explain)
        rejected, may_guess = set(self._rejected), not self._has_answered
        while True:
            try:
                return self._converse(pair, explain, rejected)
            except RejectedError as error:
                named = named_features(str(error))
                if suspects := named - rejected or (may_guess and _OPTIONAL_FEATURES - rejected):
                    if "logprobs" in suspects and "many logprobs" not in rejected:
                        suspects = suspects - {"logprobs"} | {"many logprobs"}
                    rejected |= suspects
                elif _ABOUT_THE_PAIR.search(str(error)):
                    raise
                else:
                    raise self._client.count_failure(str(error)) from None

    def _ask_score_route(self, pair: JudgeInput, explain: bool) -> Verdict:
        *references, generated = map(self._url, pair.images)
        body: dict[str, Any] = {"model": self.name, "reference": references, "generated": generated}
        if pair.marked:  # they are already cut, so each box is the whole image
            boxes = ([0, 0, *image.size] for image in pair.references)
            body["reference"] = [{"image": url, "box": next(boxes)} for url in references]
        body |= {"explain": explain} | ({"prompt": pair.prompt} if pair.prompt else {})
        return Verdict.model_validate_json(self._client.post("/score", body))

    def _converse(self, pair: JudgeInput, explain: bool, rejected: set[str]) -> Verdict:
        conversation = converse(self.prompting, pair, explain, "prefill" not in rejected)
        step: ChatRequest | Verdict = next(conversation)
        while isinstance(step, ChatRequest):
            step = advance(conversation, self._complete(step, rejected))
        return step

    def _complete(self, request: ChatRequest, rejected: set[str]) -> Completion:
        """Ask again with more room if the reply is cut off, and remember what was enough."""
        if request.prefill:  # such a reply is meant to end at its limit
            limit = min(request.max_tokens, self._max_tokens or request.max_tokens)
            return self._send(replace(request, max_tokens=limit), rejected)
        limits = self._token_limits(request, rejected)
        problem = ""
        for limit in limits:
            try:
                reply = self._send(replace(request, max_tokens=limit), rejected)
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

    def _send(self, request: ChatRequest, rejected: set[str]) -> Completion:
        body = request_body(request, self.name, list(map(self._url, request.images)))
        if "json" not in rejected and not self.prompting.rubric.verbatim:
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
        completion = read_completion(self._client.chat(body))
        with _LOCK:
            self._has_answered = True
            self._rejected = self._rejected | rejected
            self.usage.prompt_tokens += completion.prompt_tokens
            self.usage.completion_tokens += completion.completion_tokens
        return completion

    def _url(self, image: Image) -> str:
        return self._urls.find(fingerprint(image), lambda: data_url(image))
