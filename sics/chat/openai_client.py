"""Calls an OpenAI-compatible endpoint, and decides whether to retry, fail a pair or stop.

Hosts use the same status for very different causes, so the cause is read from the error's words.
"""

import json
import math
import os
import re
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from random import SystemRandom
from typing import Any
from urllib.parse import urlsplit

import openai
from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt, wait_exponential

from sics.chat.api_keys import Credentials, host_of
from sics.chat.protocol import PREFILL_FIELDS
from sics.errors import InputError, PairError, SicsError
from sics.runtime.logs import log
from sics.runtime.processes import is_loopback

_MAX_RETRY_AFTER_SECONDS = 3600

# Features that some endpoints reject, and the words that identify each in an error message.
_FEATURES = {
    "prefill": ("prefill", *PREFILL_FIELDS),
    "logprobs": ("logprob", "log prob", "log-prob", "log_prob"),
    "json": ("response_format", "json_object", "json mode"),
    "temperature": ("temperature",),
    "max_tokens": ("max_completion_tokens",),
}
_WRONG_KEY = re.compile(r"api.?key|authoriz|authenticat")
_WRONG_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|valid) model|model.{0,80}(not found|not exist)"
    r"|model does(n't| not) support (images|image input|vision)|not a multimodal"
)
_FLAGGED = re.compile(
    r"flagged|moderation|content.(filter|policy|management)|safety|inappropriate"
    r"|prohibited.content"
)
_BILLING = re.compile(r"quota|billing|payment|\bcredits?\b|\bbalance\b|usage limit|budget")
# A per-minute limit may mention billing and quotas too, so a 429 needs clearer words.
_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credit|funds)|credit balance|spending.limit")
_PER_DAY = re.compile(r"(?i)per.?day|daily")
RETRIES = 4
_MAX_FAILURES = 32
# From 1 second up to 60, these pauses outlast a per-minute limit twice.
_RATE_LIMIT_PAUSES = 7
_RATE_LIMIT_WAIT = wait_exponential(max=60)
_MIN_LOGGED_PAUSE = 5
_CHAT_ROUTE = "/chat/completions"


class Cause(Enum):
    KEY = auto()
    FORBIDDEN = auto()  # a 403 that gives no known reason
    MODEL = auto()
    ACCOUNT = auto()  # the credit or a long-term quota is used up
    RATE_LIMIT = auto()
    REJECTED = auto()  # for an image or a parameter
    FLAGGED = auto()
    TRANSIENT = auto()
    TIMEOUT = auto()
    UNREACHABLE = auto()
    OTHER = auto()


_RETRIED = (Cause.TRANSIENT, Cause.TIMEOUT, Cause.UNREACHABLE)


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    """It completes a sentence that starts with the endpoint."""
    retry_after: float = 0


def named_features(message: str) -> set[str]:
    text = message.lower()
    return {name for name, words in _FEATURES.items() if any(word in text for word in words)}


def is_completion(content: bytes) -> bool:
    """Whether a 200 holds a reply. A gateway that has sent its status puts errors in the body."""
    match body := _parse(content):
        case {"choices": [dict(choice), *_]}:
            return not _find_error(body) and choice.get("finish_reason") != "error"
    return False


def read_failure(status: int, text: str, headers: Mapping[str, str], key: str | None) -> Failure:
    """Classify a response, and quote it without the key."""
    error = _find_error(_parse(text))
    quote = " ".join(_quote(error, text).split())
    shown = (quote.replace(key, "[key]") if key else quote)[:300]
    message = f"answered {status}: {shown}"
    if status == 200:
        problem = "an error" if error else "something that is not a chat completion"
        message = f"answered 200 with {problem}: {shown}"
        if re.fullmatch(r"[45]\d\d", code := str(error.get("code"))):
            status = int(code)
    if status == 401:
        return Failure(Cause.KEY, "refused the request (401)")  # it may quote a part of the key
    cause = _classify(status, f"{error.get('code')} {error.get('type')} {quote:.300}".lower())
    wait = _retry_after(headers)
    if cause is Cause.RATE_LIMIT and not wait and _PER_DAY.search(text):
        return Failure(Cause.ACCOUNT, f"has reached a daily limit. It {message}")
    if cause in (Cause.RATE_LIMIT, Cause.TRANSIENT) and wait > _MAX_RETRY_AFTER_SECONDS:
        return Failure(Cause.ACCOUNT, f"asks to wait {wait / 3600:.1f} hours. It {message}")
    return Failure(cause, message, wait)


def _classify(status: int, words: str) -> Cause:
    if status == 429 and "allocated quota" in words:
        return Cause.RATE_LIMIT  # DashScope's per-minute limit, with the code `insufficient_quota`
    if status == 402 or _NO_CREDIT.search(words):
        return Cause.ACCOUNT
    if status == 429:
        # No wait helps a request that is larger than a whole minute's tokens.
        return Cause.OTHER if "request too large" in words else Cause.RATE_LIMIT
    if status in (404, 405):
        return Cause.MODEL
    if status not in (400, 403, 422):
        return Cause.TRANSIENT if status in (200, 408, 409) or status >= 500 else Cause.OTHER
    if _WRONG_MODEL.search(words):
        return Cause.MODEL
    if named_features(words):
        return Cause.REJECTED
    if _FLAGGED.search(words):
        return Cause.FLAGGED
    if _BILLING.search(words):
        return Cause.ACCOUNT
    if _WRONG_KEY.search(words):
        return Cause.KEY
    if status == 403:
        return Cause.FLAGGED if "image" in words else Cause.FORBIDDEN
    return Cause.REJECTED


def _parse(content: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None


def _find_error(body: Any) -> dict[str, Any]:
    match body:
        case [first, *_]:  # Gemini
            return _find_error(first)
        case {"error": dict(error)} | {"choices": [{"error": dict(error)}, *_]}:
            return error
        case {"error": str(message)} if message:
            return {"message": message}
        case {"message": str()} if not body.get("choices"):
            return body
    return {}


def _quote(error: dict[str, Any], text: str) -> str:
    match error:
        case {"message": message, "metadata": {"raw": raw}}:  # OpenRouter, for its provider
            return f"{message}: {_quote(_find_error(_parse(str(raw))), str(raw))}"
    return str(error.get("message") or text)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the headers ask to wait, or 0."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0


class RejectedError(PairError):
    """The endpoint rejected the request, possibly because of an image or a parameter."""


class KeyRefusedError(InputError):
    """The endpoint does not accept the key."""


class OpenAIClient:
    """A client for one endpoint. Threads may share it, and it can be pickled or forked."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self.url = _base_url(url)
        self._credentials = Credentials(self.url, api_key)
        self._timeout = timeout
        self._failures = self._answers = 0
        self._process: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": None, "_openai": None, "_gate": None, "_answers": 0}

    def _connect(self) -> None:
        """Connect once per process. On an inherited socket, workers get each other's answers."""
        if self._process == os.getpid():
            return
        # A proxy named in the environment cannot reach this machine's loopback.
        direct = is_loopback(urlsplit(self.url).hostname or "")
        hooks = {"request": [self._credentials.filter_headers]}
        self._gate = threading.Lock()
        self._openai = openai.OpenAI(
            base_url=self.url,
            api_key=self._credentials.key or "none",
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, 10)),
            max_retries=0,  # its retries see neither the other threads nor an error inside a 200
            http_client=openai.DefaultHttpxClient(trust_env=not direct, event_hooks=hooks),
        )
        self._process = os.getpid()

    def models(self) -> dict[str, dict[str, Any]]:
        """Each listed model's entry, by its name. Some endpoints list nothing."""
        answer = self._request("/models", None, retries=1)
        if isinstance(answer, Failure):
            if answer.cause is Cause.KEY:
                raise self._as_error(answer)
            if answer.cause in (Cause.TIMEOUT, Cause.UNREACHABLE):
                raise self._unreachable()
            return {}
        try:
            return {entry["id"]: entry for entry in json.loads(answer)["data"]}
        except (ValueError, LookupError, TypeError):
            return {}

    def chat(self, body: dict[str, Any]) -> bytes:
        return self.post(_CHAT_ROUTE, body)

    def post(self, route: str, body: dict[str, Any]) -> bytes:
        """Return the response body. A `PairError` fails one pair. Other errors end the run."""
        answer = self._request(route, body, RETRIES)
        if isinstance(answer, Failure):
            raise self._as_error(answer)
        self._failures = 0
        self._answers += 1
        return answer

    def count_failure(self, cause: str) -> SicsError:
        """The error for a failed pair, or for the run if too many have failed in a row."""
        self._failures += 1
        if self._failures < _MAX_FAILURES:
            return PairError(cause)
        return SicsError(f"{_MAX_FAILURES} requests in a row failed. Last error: {cause}")

    def _request(self, route: str, body: dict[str, Any] | None, retries: int) -> bytes | Failure:
        """Rate limits and passing errors have separate allowances. Returns the last answer."""
        self._connect()
        answers = self._answers

        def restart_if_others_get_through(state: RetryCallState) -> None:
            nonlocal answers
            if answers != self._answers:  # so this one's turn will come
                state.attempt_number, answers = 1, self._answers

        after_rate_limits = _retrying(
            [Cause.RATE_LIMIT],
            _RATE_LIMIT_PAUSES,
            wait=lambda state: max(_RATE_LIMIT_WAIT(state), _answer_of(state).retry_after),
            sleep=self._pause_all,
            after=restart_if_others_get_through,
        )
        after_errors = _retrying(
            _RETRIED, retries, wait=_back_off, before_sleep=self._obey_retry_after
        )
        return after_errors(after_rate_limits, self._send, route, body)

    def _obey_retry_after(self, state: RetryCallState) -> None:
        if seconds := _answer_of(state).retry_after:
            self._pause_all(seconds)

    def _pause_all(self, seconds: float) -> None:
        """No thread sends a request for that long. The pauses of several threads overlap."""
        end = time.monotonic() + seconds
        with self._gate:
            left = math.ceil(end - time.monotonic())
            if left >= _MIN_LOGGED_PAUSE:
                log.warning(f"{host_of(self.url)} is limiting requests. Waiting {left} seconds.")
            if left > 0:
                time.sleep(left)

    def _send(self, route: str, body: dict[str, Any] | None) -> bytes | Failure:
        with self._gate:  # waits for another thread's pause
            key = self._credentials.key
        try:
            if body is None:
                return self._openai.get(route, cast_to=bytes)
            content = self._openai.post(route, body=body, cast_to=bytes)
        except openai.APITimeoutError:
            return Failure(Cause.TIMEOUT, "did not answer within --timeout")
        except openai.APIConnectionError:
            return Failure(Cause.UNREACHABLE, "cannot be reached")
        except openai.APIStatusError as error:
            response = error.response
            failure = read_failure(response.status_code, response.text, response.headers, key)
            # Until a pair has been answered, nothing shows that the key is good.
            is_key = failure.cause is Cause.FORBIDDEN and not self._answers
            return replace(failure, cause=Cause.KEY) if is_key else failure
        if route == _CHAT_ROUTE and not is_completion(content):
            return read_failure(200, content.decode(errors="replace"), {}, key)
        return content

    def _as_error(self, failure: Failure) -> SicsError:
        sentence = f"{self.url} {failure.message.rstrip('.')}."
        match failure.cause:
            case Cause.KEY:
                return KeyRefusedError(f"{sentence} {self._credentials.advice}")
            case Cause.MODEL:
                return InputError(f"{sentence} Check --model and the address.")
            case Cause.ACCOUNT:
                return SicsError(sentence)
            case Cause.RATE_LIMIT:
                return SicsError(f"{sentence} Waiting did not help. Check the account's limits.")
            case Cause.UNREACHABLE:
                return self._unreachable()
            case Cause.REJECTED:
                return RejectedError(f"the endpoint {failure.message}")
            case Cause.FLAGGED:
                return PairError(f"the endpoint {failure.message}")
        return self.count_failure(f"the endpoint {failure.message}")

    def _unreachable(self) -> SicsError:
        return SicsError(f"cannot reach {self.url}. Check the address and that the server is up.")


def _retrying(causes: Collection[Cause], retries: int, **waiting: Any) -> Retrying:
    return Retrying(
        retry=retry_if_result(
            lambda answer: isinstance(answer, Failure) and answer.cause in causes
        ),
        stop=stop_after_attempt(retries + 1),
        retry_error_callback=_answer_of,
        **waiting,
    )


def _answer_of(state: RetryCallState) -> Failure:
    assert state.outcome
    return state.outcome.result()


def _back_off(state: RetryCallState) -> float:
    """One thread's wait. tenacity's jitter would draw from the calling program's generator."""
    seconds = 2 ** (state.attempt_number - 1) * SystemRandom().uniform(0.375, 0.5)
    return 0 if _answer_of(state).retry_after else seconds


def _base_url(url: str) -> str:
    """The messages omit the URL's password and query, which may contain a key."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if is_valid and "api-version" in parts.query:
        deployment = re.search(r"/deployments/([^/]+)", parts.path)
        raise InputError(
            f"write an Azure endpoint as {parts.scheme}://{host_of(url)}/openai/v1, with no "
            f"api-version. Add --model {deployment[1] if deployment else 'DEPLOYMENT'}, and put "
            "its key in SICS_API_KEY."
        )
    if not is_valid or parts.username or parts.query:
        raise InputError(
            "write an endpoint as http://HOST:PORT/v1, with no password or query. "
            "Put its key in SICS_API_KEY."
        )
    path = re.sub(r"(/chat/completions|/score|/models)?/*$", "", parts.path) or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"
