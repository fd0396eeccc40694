"""Runs `sics` commands as child processes, none of which outlives its parent.

Each stage of a run has its own process, so it frees all its GPU memory before the next one starts.
"""

import ctypes
import http.client
import ipaddress
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sics.errors import UNSCORED_STATUS, InputError, SicsError

_PR_SET_PDEATHSIG = 1

LOOPBACK = "127.0.0.1"
# Windows has no SIGHUP.
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
_STDERR = 2
# Long enough for training to end its step and save a checkpoint.
_SECONDS_TO_STOP = 600
# A line of ours, or the end of a traceback. More lines may follow, and a message may start below.
_ERROR = re.compile(r"(?:^error|\b\w*(?:Error|Exception)): \s*(\S.*)", re.MULTILINE)

STOP_SIGNALS += [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []


def end_with_parent() -> None:
    """A `preexec_fn` that stops the child when its parent dies, even from SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def parent_has_variable(name: str) -> bool:
    """Whether the parent process started with this environment variable. Only Linux tells."""
    try:
        entries = Path(f"/proc/{os.getppid()}/environ").read_bytes().split(b"\0")
    except OSError:
        return False
    return any(entry.startswith(f"{name}=".encode()) for entry in entries)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def health(port: int, host: str = LOOPBACK) -> bool:
    """Whether `sics serve` is ready there. Raises its error if its self-checks failed."""
    try:
        with closing(http.client.HTTPConnection(host, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            response = connection.getresponse()
            content = response.read()
    except (OSError, http.client.HTTPException):
        return False
    if response.status != http.client.OK and content.startswith(b'{"error"'):
        raise SicsError(json.loads(content)["error"]["message"])
    return response.status == http.client.OK


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class StageError(SicsError):
    """A child process failed. It has already printed the reason."""

    def __init__(self, command: object, status: int) -> None:
        was_killed = status < 0 and status == -signal.SIGKILL  # Windows has neither
        killed = ", which often means that memory ran out" if was_killed else ""
        outcome = f"was ended by signal {-status}{killed}" if status < 0 else "failed"
        advice = "Fix that, then run" if status == InputError.status else "Run"
        super().__init__(f"`sics {command}` {outcome}. {advice} again to resume from this stage.")
        self.status = 128 - status if status < 0 else status or SicsError.status


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str


def call(*words: object, results: bool = False) -> int:
    """Run a command and wait for it. Its output goes to stderr unless `results` is true."""
    with child_process(words, {}, None if results else _STDERR) as process:
        status = process.wait()
    if status not in (0, UNSCORED_STATUS):
        raise StageError(words[0], status)
    return status


def serving(judge: Path, *flags: str) -> AbstractContextManager[Server]:
    """Serve the judge as `tuned`, and its base model as `tuned-base`."""
    return serve_judge(f"tuned={judge.absolute()}", "--with-base", *flags)


@contextmanager
def serve_judge(judge: str | Path, *flags: str) -> Iterator[Server]:
    """Run `sics serve` on a free loopback port, with a random API key, for a `with` block.

    Args:
        judge: `lite`, a judge folder or a hub id.
        flags: More flags of `sics serve`, such as `"--engine=vllm"`.

    Returns:
        The server's `url` and `api_key`, once it is ready.

    Example:
        >>> with sics.serve_judge("lite") as server:
        ...     judge = sics.load_judge(server.url, api_key=server.api_key)
    """
    port, key = free_port(), secrets.token_urlsafe()
    words = ("serve", judge, "--port", port, *flags)
    with child_process(words, {"SICS_API_KEY": key}, _STDERR) as process:
        while not health(port):
            if (status := process.poll()) is not None:
                raise StageError("serve", status)
            time.sleep(0.3)
        yield Server(f"http://{LOOPBACK}:{port}/v1", key)


@contextmanager
def child_process(
    words: Sequence[object],
    environment: Mapping[str, str],
    stdout: int | IO[bytes] | None,
    stderr: IO[bytes] | None = None,
    module: str = "sics",
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        # -P keeps the user's own train.py or eval.py, in the working folder, off the import path.
        [sys.executable, "-P", "-m", module, *map(str, words)],
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, **environment},
        preexec_fn=end_with_parent if sys.platform == "linux" else None,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SECONDS_TO_STOP)
        finally:
            process.kill()


def last_error(output: str, status: int) -> str:
    """The cause of a child process's failure, from what it printed."""
    if status < 0:
        return f"the process was ended by signal {-status}"
    errors = [match[0].removeprefix("error: ") for match in _ERROR.finditer(output)]
    *_, cause = [f"status {status}", *(errors or output.strip().splitlines())]
    return " ".join(cause.split())
