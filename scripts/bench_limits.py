"""The server's peak memory and slowest /health, while 128 near-limit requests arrive at once.

It starts its own server on loopback, and fails if a figure is past its bound. By default the model
is the tests' tiny Qwen, so that the model's own memory does not dominate. It needs Linux, and 8 GiB
in the temporary folder. From the repository's root: python -m scripts.bench_limits
"""

import argparse
import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import psutil
from PIL import Image

from sics.serve.gateway import CHAT_PATH
from tests.helpers import SICS, picture, saved, served
from tests.serve.calls import FORM, call, form, inline, score, showing
from tests.tiny import save_qwen

MAX_GB, MAX_HEALTH_SECONDS = 2, 1


class Upload(NamedTuple):
    path: str
    content: bytes
    content_type: str = "application/json"
    chunked: bool = False


def as_json(*images: bytes) -> list[Upload]:
    """The same images for each of the two routes."""
    *references, generated = urls = list(map(inline, images))
    pair = {"reference": references, "generated": generated}
    chat = {"messages": showing(*urls), "max_tokens": 1}
    return [
        Upload(path, json.dumps(body).encode())
        for path, body in [("/v1/score", pair), (CHAT_PATH, chat)]
    ]


def noise(side: int) -> bytes:
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    return saved(Image.fromarray(pixels), compress_level=0)


def big_bodies() -> list[Upload]:
    """Bodies of 63 MiB: JSON and forms, each with a stated length and chunked."""
    files = {"reference": saved(picture(1)), "generated": noise(4690)}
    uploads = as_json(saved(picture(1)), noise(4060))
    uploads.append(Upload("/v1/score", form(*files.items()), FORM))
    return [*uploads, *(upload._replace(chunked=True) for upload in uploads)]


def huge_images() -> list[Upload]:
    """Small bodies, each with a 64-megapixel PNG that has transparency."""
    return as_json(saved(picture(1)), saved(Image.new("RGBA", (8000, 8000), (200, 30, 30, 128))))


def many_images() -> list[Upload]:
    """Eight images that each fill the pixel budget, so that they pile up before the model."""
    return as_json(*(saved(picture(seed, (512, 512))) for seed in range(8)))


LOADS: dict[str, Callable[[], list[Upload]]] = {
    load.__name__: load for load in (big_bodies, huge_images, many_images)
}


def post(url: str, upload: Upload) -> int:
    view = memoryview(upload.content)
    chunks = (view[start : start + 2**20].tobytes() for start in range(0, len(view), 2**20))
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=3600)) as connection:
        body = chunks if upload.chunked else upload.content
        connection.request("POST", upload.path, body, {"content-type": upload.content_type})
        return connection.getresponse().status


def memory_gb(pid: int, field: str) -> float:
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024 / 1e9


def flood(url: str, uploads: list[Upload]) -> tuple[Counter[int], float]:
    """The statuses of the uploads, and the slowest answer to /health in the meantime."""
    slowest = 0.0
    with ThreadPoolExecutor(len(uploads)) as clients:
        answers = [clients.submit(post, url, upload) for upload in uploads]
        while wait(answers, timeout=0.05).not_done:
            start = time.perf_counter()
            if call(url, "/health")[0] != 200:
                raise SystemExit("/health failed")
            slowest = max(slowest, time.perf_counter() - start)
    return Counter(answer.result() for answer in answers), slowest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", help="Serve this judge, such as lite, instead of the tiny Qwen.")
    parser.add_argument("--requests", type=int, default=128)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    options, passed = parser.parse_args(), True
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
    with TemporaryDirectory() as scratch:
        judge = options.judge or save_qwen(Path(scratch, "judge"))
        with served(*SICS, "serve", f"judge={judge}", "--engine=embedded", env=environment) as url:
            (pid,) = [
                child.pid for child in psutil.Process().children() if "serve" in child.cmdline()
            ]
            score(url, picture(1), picture(2))
            idle = memory_gb(pid, "VmRSS")
            print(f"idle: {idle:.2f} GB", flush=True)
            for name in options.loads:
                uploads = list(islice(cycle(LOADS[name]()), options.requests))
                Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
                start = time.perf_counter()
                statuses, slowest = flood(url, uploads)
                extra = memory_gb(pid, "VmHWM") - idle
                print(
                    f"{name}: {len(uploads[0].content) / 2**20:.1f} MiB each, {extra:.2f} GB over "
                    f"idle, slowest /health {slowest:.2f} s, statuses {dict(statuses)}, "
                    f"{time.perf_counter() - start:.0f} s in all",
                    flush=True,
                )
                passed &= extra <= MAX_GB and slowest < MAX_HEALTH_SECONDS and {*statuses} == {200}
    if not passed:
        raise SystemExit("a request failed, or a figure is past its bound")


if __name__ == "__main__":
    main()
