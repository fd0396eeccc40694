"""A mock of a hosted endpoint. A test sets its `answer`, and a `guard` to see the headers."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        models = 200, {"data": [{"id": name, **self.server.about} for name in self.server.models]}
        self.reply(*self.refusal() or models)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.reply(*self.refusal() or self.server.answer(body))

    def refusal(self):
        self.server.authorization = self.headers["authorization"]
        return self.server.guard(self)

    def reply(self, status, body, headers=()):
        self.send_response(status)
        content = json.dumps(body).encode()
        about = {"content-type": "application/json", "content-length": len(content)}
        for header in dict(headers, **about).items():
            self.send_header(*header)
        with suppress(ConnectionError):  # the client may have timed out
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def mock_endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.models, server.url = ["theirs"], f"http://127.0.0.1:{server.server_port}"
        server.guard, server.about = lambda request: None, {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def says(text, tokens=None, finish="stop"):
    choice = {"message": {"content": text}, "logprobs": tokens and {"content": tokens}}
    return 200, {"choices": [choice | {"finish_reason": finish}]}


def fails(status, message, headers=(), **fields):
    return status, {"error": {"message": message, **fields}}, headers


def token(text, **odds):
    """`token("4", _4=0.8, _3=0.2)` is a 4 that might have been a 3."""
    top = [{"token": key[1:], "logprob": math.log(share)} for key, share in odds.items()]
    return {"token": text, "logprob": 0, "top_logprobs": top}


def in_turn(mock, *answers):
    """Give these answers, then repeat the last. Returns the list that collects the requests."""
    asked = []
    mock.answer = lambda body: asked.append(body) or answers[min(len(asked), len(answers)) - 1]
    return asked
