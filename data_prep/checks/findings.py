"""What `sics data check` reports."""

from dataclasses import dataclass, field
from pathlib import Path

from sics.records import Pair

# These would stop a build or invalidate a test result. The other kinds only need a review.
PROBLEMS = ("unusable pair", "unreadable image", "leak")
_KEEP_ONE = "Keep one of these images. Remove the pairs that use the others, or point them at it."
ADVICE = {
    "unusable pair": "Correct each of these rows, or remove it.",
    "unreadable image": "Replace the image or correct its path. Otherwise remove these pairs.",
    "leak": "Keep the test file as it is. Remove these pairs from the training file.",
    "subject with two names": "If they are one subject, keep one name and rename the other pairs.",
    "duplicate pair": "Keep the first pair, and move the others' ratings to it. Remove the others.",
    "exact duplicate": _KEEP_ONE,
    "near duplicate": f"If they show the same picture: {_KEEP_ONE}",
    "explanation": "Keep the pair. Correct the score or the explanation, whichever is wrong.",
    "skew": "Keep all pairs. Rate more pairs that have the rare scores.",
    "rater": "Keep the pairs. Go through the rubric with this rater, or remove their ratings.",
}
"""For each kind: what to keep, and what to remove."""


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    pairs: list[Pair] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)

    @property
    def is_problem(self) -> bool:
        return self.kind in PROBLEMS
