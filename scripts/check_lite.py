"""Fails if a shipped lite judge, on its real encoders, no longer gives its released scores.

A head is only valid for the exact features and measures that it was fitted on.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import sics
from sics.data_prep.synthetic.toy_shapes import draw_sample
from sics.runtime.devices import Precision

RELEASED = {
    "lite@1": [4.70375, 4.69752, 3.81355, 3.90639, 0.86030, 3.91426, 3.89480, 0.43153],
    "lite@2": [4.28391, 4.21431, 2.82349, 1.41012, 0.66537, 3.52812, 1.32618, 0.74396],
    "lite@3": [4.07024, 4.19978, 3.02370, 1.87666, 0.77828, 3.30986, 1.90138, 0.59550],
}
"""In fp32, on the first pairs of the toy sample."""
# The rounding of int8 depends on the CPU, so its scores are only expected to be near.
TOLERANCES: list[tuple[str, Precision, float]] = [
    ("lite@1", "fp32", 1e-3),
    ("lite@2", "fp32", 2e-3),
    ("lite@2", "int8", 0.8),
    ("lite@3", "fp32", 0.02),
    ("lite@3", "int8", 0.4),
]


def main() -> int:
    changed = 0
    with TemporaryDirectory() as folder:
        pairs = sics.read_pairs(draw_sample(Path(folder), subjects=1))[:8]
        for name, precision, tolerance in TOLERANCES:
            rows = sics.score_pairs(sics.load_judge(name, precision=precision), pairs, cache=False)
            errors = np.abs(np.array([row.score for row in rows], float) - RELEASED[name])
            print(f"{name} in {precision}: within {errors.max():.5f} of its released scores")
            changed += int((~(errors <= tolerance)).sum())
    if changed:
        print(f"error: {changed} of lite's scores have changed.", file=sys.stderr)
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
