"""Measures the speed of `lite` against an earlier release, from cold processes. It needs Linux.

python -m scripts.bench_lite PAIRS --released OTHER_VENV/bin/python

The time per pair is that of a long run minus that of a run with one pair. Each pair has a new
generated image, so it includes decoding, hashing, encoding and the cache. The runs take turns, and
the quickest of each kind counts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from PIL import Image

from scripts.usage import Usage
from sics import read_pairs
from sics.io.cache import verdicts_file, verdicts_folder


class Setup(NamedTuple):
    python: str
    cores: int = 1
    flags: tuple[str, ...] = ()
    large: bool = False


def measure(setup: Setup, images: list[Path], cpu_time: bool) -> Usage:
    verdicts_file().unlink(missing_ok=True)
    shutil.rmtree(verdicts_folder(), ignore_errors=True)
    cores = sorted(os.sched_getaffinity(0))[: setup.cores]
    start = time.perf_counter()
    process = subprocess.Popen(
        [setup.python, "-P", "-m", "sics", "score", "--device=cpu", *setup.flags, *images],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": str(len(cores))},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"sics score failed with {setup}")
    seconds = usage.ru_utime + usage.ru_stime if cpu_time else time.perf_counter() - start
    return Usage(seconds, usage.ru_maxrss / 1024)


def enlarge(images: list[Path], folder: Path) -> list[Path]:
    """JPEG files of 12 megapixels and PNG files of 1 megapixel, in turn."""
    paths = [folder / f"{index}.{'png' if index % 2 else 'jpg'}" for index in range(len(images))]
    for source, path in zip(images, paths, strict=True):
        size = (1024, 1024) if path.suffix == ".png" else (4000, 3000)
        Image.open(source).convert("RGB").resize(size).save(path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--released", required=True, help="A Python that has the earlier release.")
    parser.add_argument("--images", type=int, default=65)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="For a busy machine: count CPU seconds, and skip the runs on two cores.",
    )
    options = parser.parse_args()
    run = partial(measure, cpu_time=options.cpu_time)
    paths = dict.fromkeys(path for pair in read_pairs(options.pairs) for path in pair.images)
    images = list(paths)[: options.images + 1]
    setups = {
        "released lite": Setup(options.released),
        "lite": Setup(sys.executable),
        "lite, large files": Setup(sys.executable, large=True),
        "dinov2": Setup(sys.executable, flags=("--judge=dinov2",)),
    }
    if not options.cpu_time:
        setups["lite, two cores"] = Setup(sys.executable, cores=2)
    runs: dict[tuple[str, int], list[Usage]] = defaultdict(list)
    with TemporaryDirectory() as scratch:
        os.environ["SICS_CACHE"] = scratch
        large = enlarge(images, Path(scratch))
        print(f"The first run of lite, with its conversion: {run(setups['lite'], images[:2])}")
        for _ in range(options.rounds):
            for name, setup in setups.items():
                for count in 2, len(images):
                    runs[name, count].append(run(setup, (large if setup.large else images)[:count]))
    times = {}
    for name in setups:
        cold, long = min(runs[name, 2]), min(runs[name, len(images)])
        times[name] = (long.seconds - cold.seconds) / (len(images) - 2), cold.seconds
        released = times["released lite"]
        print(
            f"{name}: {times[name][0]:.3f} s per pair ({released[0] / times[name][0]:.1f}x), "
            f"{cold.seconds:.1f} s cold ({released[1] / cold.seconds:.1f}x), "
            f"{long.peak_mib:.0f} MiB"
        )
    if not options.cpu_time:
        print(f"Two cores against one: {times['lite'][0] / times['lite, two cores'][0]:.2f}x")


if __name__ == "__main__":
    main()
