"""The self-test's scratch folder, and the processes that run in it.

Every model runs in a child process. So a crash or a hang fails only its own step, and each step
has all the GPU's memory.
"""

import json
import pickle
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sics.runtime.devices import Gpu, list_gpus
from sics.runtime.processes import LOOPBACK, child_process, last_error
from sics.runtime.torch_state import NO_HUB_KERNELS

Figures = dict[str, Any]
Process = subprocess.Popen[bytes]

_SECONDS_PER_COMMAND = 1200
_LOG_LINES = 60
_ENVIRONMENT = {
    **NO_HUB_KERNELS,  # for the stock libraries that the steps compare with
    "HF_HUB_OFFLINE": "1",
    # A rank that hangs cannot finish its step, so the launcher must not wait long for it.
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "60",
    "VLLM_HOST_IP": LOOPBACK,
}


@dataclass
class StepSkipped(Exception):
    reason: str


@dataclass
class StepFailed(Exception):
    reason: str
    log: list[str] = field(default_factory=list)


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise StepFailed(otherwise)


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.results: dict[str, Any] = {}
        """What a step leaves for later steps to compare with."""
        self._commands = 0

    @cached_property
    def gpus(self) -> list[Gpu]:
        return list_gpus()

    @contextmanager
    def started(
        self, *words: object, module: str = "sics", environment: Mapping[str, str] = {}
    ) -> Iterator[Process]:
        """Start a command with an empty cache. If the block fails, the failure gets its log."""
        self._commands += 1
        self._log = self.folder / f"command-{self._commands}.log"
        cache = {"SICS_CACHE": str(self.folder / f"cache-{self._commands}")}
        variables = {**_ENVIRONMENT, **cache, **environment}
        try:
            with (
                self._log.open("wb") as log,
                child_process(words, variables, log, log, module) as process,
            ):
                yield process
        except StepFailed as failure:
            failure.log = self.output.splitlines()[-_LOG_LINES:]
            raise

    @property
    def output(self) -> str:
        """What the last command has printed."""
        return self._log.read_text(errors="replace")

    def wait_until(self, reached: Callable[[], object], process: Process) -> None:
        deadline = time.monotonic() + _SECONDS_PER_COMMAND
        while True:
            status = process.poll()
            if reached():
                return
            if status is not None:
                raise StepFailed(last_error(self.output, status))
            if time.monotonic() > deadline:
                raise StepFailed(f"it hangs: there is no result after {_SECONDS_PER_COMMAND} s")
            time.sleep(0.02)

    def run(self, *words: object, **options: Any) -> None:
        with self.started(*words, **options) as process:
            self.wait_until(lambda: process.returncode == 0, process)

    def compute(self, function: str, *arguments: object, **options: Any) -> Any:
        """Call `module:function` of this package in a new process. Its result must fit in JSON."""
        call, result = self.folder / "call.pickle", self.folder / "result.json"
        call.write_bytes(pickle.dumps((f"{__package__}.{function}", arguments)))
        self.run(call, result, module=f"{__package__}.worker", **options)
        return json.loads(result.read_text())
