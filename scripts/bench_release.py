"""Times training and scoring against another release, and compares the scores.

python -m scripts.bench_release PAIRS --released OTHER_VENV/bin/python

The VLM is the tests' tiny Qwen2.5-VL, so that the time is that of SICS's own code. Each command
starts with an empty cache. The figures are CPU seconds on one thread, for the whole process.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import sics
from scripts.usage import measure_cpu
from sics.io.jsonl import read_rows
from tests.tiny import save_qwen

_SETTINGS = "max_pixels=12544 global_batch_size=4 max_steps=30 learning_rate=0.01 precision=fp32"


def cpu_seconds(python: str, words: str, folder: Path) -> float:
    with TemporaryDirectory() as cache:
        return measure_cpu(python, *words.split(), cwd=folder, SICS_CACHE=cache).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--released", required=True, help="A Python that has the other release.")
    parser.add_argument("--count", type=int, default=80, help="The number of pairs to use.")
    options = parser.parse_args()
    releases = {"old": str(Path(options.released).absolute()), "new": sys.executable}
    # Both releases score with the judge that the old one trained.
    commands = {
        "train": f"train qwen2.5-vl-7b model=qwen data=data output_dir={{}}-judge {_SETTINGS}",
        "score a VLM": "score --pairs pairs.jsonl --judge old-judge --out {}-vlm.jsonl",
        "score lite@2": "score --pairs pairs.jsonl --judge lite@2 --out {}-lite.jsonl",
    }
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sics.write_pairs(folder / "pairs.jsonl", sics.read_pairs(options.pairs)[: options.count])
        save_qwen(folder / "qwen")
        cpu_seconds(releases["old"], "data build pairs.jsonl --out data", folder)
        for title, words in commands.items():
            old, new = (cpu_seconds(p, words.format(name), folder) for name, p in releases.items())
            print(f"{title}: {old:.1f} s, now {new:.1f} s ({old / new:.2f}x as fast)", flush=True)
        for judge in "vlm", "lite":
            old, new = (
                read_rows(folder / f"{name}-{judge}.jsonl", sics.Score) for name in releases
            )
            change = max(abs(a.score - b.score) for a, b in zip(old, new, strict=True))
            print(f"{judge}: the scores differ by at most {change:.2g}")


if __name__ == "__main__":
    main()
