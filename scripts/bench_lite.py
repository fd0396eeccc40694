"""Measures the speed of judges on a pairs file, from cold processes on one core. It needs Linux.

python -m scripts.bench_lite PAIRS --judges lite@2 lite@3 dinov2

The time per pair is that of a long run minus that of a run with one pair, in CPU seconds. It
includes decoding, hashing, the references and the cache. The ratios are against the first judge.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.usage import Usage, measure_cpu
from sics import read_pairs, write_pairs
from sics.io.cache import verdicts_folder


def measure(judge: str, pairs: Path) -> Usage:
    shutil.rmtree(verdicts_folder(), ignore_errors=True)
    flags = ["--device=cpu", f"--judge={judge}", f"--pairs={pairs}"]
    return measure_cpu(sys.executable, "score", *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--judges", nargs="+", default=["lite", "dinov2"])
    options, times = parser.parse_args(), []
    pairs = read_pairs(options.pairs)
    with TemporaryDirectory() as scratch:
        os.environ["SICS_CACHE"] = scratch
        write_pairs(one := Path(scratch, "one.jsonl"), pairs[:1])
        for judge in options.judges:
            first = measure(judge, one)  # it converts the encoders
            cold, long = measure(judge, one), measure(judge, options.pairs)
            times.append((long.seconds - cold.seconds) / (len(pairs) - 1))
            print(
                f"{judge}: {times[-1]:.3f} s per pair ({times[-1] / times[0]:.2f}x the time), "
                f"{cold.seconds:.1f} s cold, {long.peak_mib:.0f} MiB. The very first run: {first}",
                flush=True,
            )


if __name__ == "__main__":
    main()
