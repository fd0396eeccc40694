"""Compares a judge's scores in a CPU's default precision with those in fp32, as on a GPU.

python -m scripts.bench_precision PAIRS --judge lite
"""

import argparse
from random import Random

import numpy as np

import sics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs")
    parser.add_argument("--judge", default="lite")
    parser.add_argument("--count", type=int, default=60)
    options = parser.parse_args()
    pairs = Random(0).sample(sics.read_pairs(options.pairs), options.count)
    scores = []
    for precision in "auto", "fp32":
        judge = sics.load_judge(options.judge, device="cpu", precision=precision)
        scores.append([row.score for row in sics.score_pairs(judge, pairs)])
    changes = np.abs(np.subtract(*scores))
    print(f"mean {changes.mean():.3f}, most {changes.max():.3f}, over 0.15: {sum(changes > 0.15)}")


if __name__ == "__main__":
    main()
