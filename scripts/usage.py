"""Measures the time and peak memory of one `sics` command."""

import os
import resource
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tests.helpers import SICS


class Usage(NamedTuple):
    seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s and {self.peak_mib:.0f} MiB"


def _wait_for(command: Sequence[str], **options: Any) -> resource.struct_rusage:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage


def measure(*words: str, **options: Any) -> Usage:
    start = time.perf_counter()
    usage = _wait_for([*SICS, *words], **options)
    return Usage(time.perf_counter() - start, usage.ru_maxrss / 1024)


def measure_cpu(python: str, *words: str, cwd: Path | None = None, **variables: str) -> Usage:
    """In CPU seconds on one thread, which a busy machine changes little."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    command = [python, "-P", "-m", "sics", *words]
    usage = _wait_for(command, cwd=cwd, env=environment, stderr=subprocess.DEVNULL)
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
