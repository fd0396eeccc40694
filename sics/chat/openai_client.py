"""Calls an OpenAI-compatible endpoint, and decides whether to retry, fail a pair or stop."""

import json
import math
import os
import re
import threading
import time
from dataclasses import replace
from random import SystemRandom
from typing import Any
from urllib.parse import urlsplit

import openai

from sics.chat.api_keys import Credentials, host_of
from sics.chat.failures import Cause, Failure, is_completion, read_failure
from sics.errors import InputError, PairError, SicsError
from sics.runtime.logs import log
from sics.runtime.processes import is_loopback

RETRIES = 4
_MAX_FAILURES = 32
# Together, these seconds outlast a per-minute limit twice.
_RATE_LIMIT_PAUSES = (1, 2, 4, 8, 16, 32, 60)
_MIN_LOGGED_PAUSE = 5
_CHAT_ROUTE = "/chat/completions"
_RETRIED = (Cause.TRANSIENT, Cause.TIMEOUT, Cause.UNREACHABLE)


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
        self._connect()
        retried, pauses, answers = 0, iter(_RATE_LIMIT_PAUSES), self._answers
        while True:
            with self._gate:  # waits for another thread's pause
                pass
            if isinstance(answer := self._send(route, body), bytes):
                return answer
            if answer.cause is Cause.RATE_LIMIT:
                if answers != self._answers:  # others get through, so this one's turn will come
                    pauses, answers = iter(_RATE_LIMIT_PAUSES), self._answers
                if not (seconds := next(pauses, 0)):
                    return answer
                self._pause_all(max(seconds, answer.retry_after))
            elif answer.cause in _RETRIED and retried < retries:
                if answer.retry_after:
                    self._pause_all(answer.retry_after)
                else:  # the global generator belongs to the caller's program
                    time.sleep(2**retried * SystemRandom().uniform(0.375, 0.5))
                retried += 1
            else:
                return answer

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
