"""The rating server's routes and guards. It uses the standard library, so it needs no extra."""

import io
import json
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic import ValidationError

from sics.errors import PairError, attempt, describe
from sics.references import load_reference
from sics.runtime.logs import log, warn_once
from sics.runtime.origins import foreign_header

from .queue import NameTakenError, QuestionQueue, RaterRequest

_MAX_BODY_BYTES = 2**16
_IMAGE_PIXELS = 2048 * 2048
_IMAGE_ROUTE = re.compile(r"/images/(\w+)/(\d)")
_POLICY = (
    "default-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class RatingSite:
    queue: QuestionQueue
    page: bytes
    task: dict[str, Any]
    """What every rater's page is told: the rubric and the kind of question."""
    key: str | None
    allowed_origins: list[str]


class _RefusalError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class RatingServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str, port: int, site: RatingSite) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.site = site
        super().__init__((host, port), _RatingHandler)


class _RatingHandler(BaseHTTPRequestHandler):
    server: RatingServer
    timeout = 30

    def do_GET(self) -> None:
        try:
            status, (kind, content) = HTTPStatus.OK, self._route()
        except Exception as error:
            status, message = _explain(error)
            name = {"name": error.name} if isinstance(error, NameTakenError) else {}
            kind, content = "application/json", json.dumps({"error": message} | name).encode()
        with suppress(OSError):  # the tab was closed
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        """A line per request would bury the address that raters need."""

    def _route(self) -> tuple[str, bytes]:
        site, path = self.server.site, self.path.partition("?")[0]
        self._check_access(is_page=path == "/")
        actions = {
            "/resume": site.queue.resume,
            "/answer": site.queue.answer,
            "/undo": site.queue.undo,
        }
        if self.command == "POST" and path in actions:
            view = actions[path](RaterRequest.model_validate_json(self._read_body()))
            return "application/json", json.dumps(view | site.task).encode()
        if self.command == "GET" and path == "/":
            return "text/html; charset=utf-8", site.page
        if (match := _IMAGE_ROUTE.fullmatch(path)) and match[1] in site.queue.questions:
            pairs = site.queue.questions[match[1]].pairs
            images = [*pairs[0].marked_references, *(pair.images[-1] for pair in pairs)]
            for source in images[int(match[2]) :][:1]:
                if isinstance(image := attempt(load_reference, source, _IMAGE_PIXELS), Exception):
                    warn_once(f"{image}. Its pairs are skipped until it can be read.")
                    site.queue.set_aside(match[1])
                    raise _RefusalError(HTTPStatus.GONE, "the server cannot read an image")
                # A file's own metadata often names its generator, so only its pixels are sent.
                buffer = io.BytesIO()
                image.info.clear()
                image.save(buffer, "jpeg", quality=95, subsampling=0)
                return "image/jpeg", buffer.getvalue()
        raise _RefusalError(HTTPStatus.NOT_FOUND, "no such page")

    def _check_access(self, is_page: bool) -> None:
        site = self.server.site
        headers = {name.lower(): value for name, value in self.headers.items()}
        if not site.key and (header := foreign_header(headers, site.allowed_origins)):
            advice = "To allow that site, name it in --allow-origin."
            raise _RefusalError(
                HTTPStatus.FORBIDDEN, f"this server refuses that {header}. {advice}"
            )
        sent = headers.get("authorization", "").removeprefix("Bearer ").encode()
        if site.key and not is_page and not secrets.compare_digest(sent, site.key.encode()):
            raise _RefusalError(HTTPStatus.UNAUTHORIZED, "the key is missing or wrong")

    def _read_body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"\d{1,9}", length) or int(length) > _MAX_BODY_BYTES:
            message = f"send a body of up to {_MAX_BODY_BYTES} bytes, with its length"
            raise _RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        return self.rfile.read(int(length))


def _explain(error: Exception) -> tuple[HTTPStatus, str]:
    """The status and message for the browser. A message with a path goes only to the terminal."""
    match error:
        case _RefusalError():
            return error.status, str(error)
        case ValidationError():
            return HTTPStatus.BAD_REQUEST, describe(error)
        case PairError():
            return HTTPStatus.BAD_REQUEST, str(error)
    log.error(error)
    message = "the server cannot save your answer. Its terminal says why"
    return HTTPStatus.INTERNAL_SERVER_ERROR, message
