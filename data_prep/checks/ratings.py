"""Finds skewed scores, scores that contradict their explanations, and raters who drift."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from sics.pairs import scale_of
from sics.records import Pair, Rating, ground_truth
from sics.rubric import Rubric
from sics.statistics import nearest_whole, rescale

from ..sft.examples import target
from .findings import Finding

_MIN_PAIRS = 20
_MAX_LEVEL_SHARE = 0.5
_MIN_LEVEL_SHARE = 0.02
_MIN_SHARED_PAIRS = 10
_DRIFT = 0.12  # a fraction of the scale
_STANDARD_ERRORS = 3
_MIN_CORRELATION = 0.3
_NUMBER = r"(\d+(?:\.\d+)?)(?!\.?\d|\s*%)"
_STATED = re.compile(
    rf"\b(?:score|rating)(?:\s+of|\s+is|\s*[:=])?\s*{_NUMBER}"
    rf"|\b(?:rate|score|give)[sd]?\s+(?:it|this)\s+(?:as\s+)?(?:an?\s+)?{_NUMBER}",
    re.IGNORECASE,
)


def check_ratings(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    rated = [pair for pair in pairs if pair.ratings]
    yield from _skew(rated, rubric)
    for pair in rated:
        for rating in pair.ratings:
            if (stated := _contradicting_score(rating, rubric)) is not None:
                text = f"{rating.rater} gave {rating.score:g}, and wrote {stated:g}: "
                text += f"{rating.explanation:.300}"
                yield Finding("explanation", text, [pair], pair.images)
    yield from _drifting_raters(rated, rubric)


def _skew(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    if len(pairs) < _MIN_PAIRS:
        return
    counts = Counter(target(pair.ratings).score for pair in pairs)
    shares = {level: counts[level] / len(pairs) for level in _reachable_levels(pairs, rubric)}
    max_share = max(_MAX_LEVEL_SHARE, 1.6 / len(shares))
    skewed = {n: share for n, share in shares.items() if not _MIN_LEVEL_SHARE <= share <= max_share}
    if skewed:
        text = ", ".join(f"{share:.0%} of the pairs score {n}" for n, share in skewed.items())
        # --balance only repeats the pairs that exist.
        can_balance = any(skewed.values()) and len(counts) > 1
        advice = "Add pairs, or build with --balance." if can_balance else "Add pairs."
        yield Finding("skew", f"{text}. {advice}")


def _reachable_levels(pairs: Sequence[Pair], rubric: Rubric) -> list[int]:
    """Whole scores that were mapped from a coarser scale never round to some of the levels."""
    originals = [rating.original for pair in pairs for rating in ground_truth(pair.ratings)]
    scales = {raw.scale if raw and raw.score.is_integer() else rubric.scale for raw in originals}
    levels: set[float] = set()
    for scale in scales:
        closest = nearest_whole(rescale(np.array(rubric.levels, float), rubric.scale, scale))
        levels.update(nearest_whole(rescale(closest, scale, rubric.scale).round(9)))
    return [level for level in rubric.levels if level in levels]


def _contradicting_score(rating: Rating, rubric: Rubric) -> float | None:
    """The score that the explanation states, on the rater's scale, if it is not the rating's."""
    score = (rating.original or rating).score
    low, high = rating.original.scale if rating.original else scale_of(rating, rubric)
    fraction = rf"(?<![\d.]){_NUMBER}\s*(?:/|out of)\s*{high:g}\b(?!\s+(?:of|[a-z]+s)\b)"
    text = rating.explanation or ""
    stated = [float(match[1] or match[2]) for match in _STATED.finditer(text)]
    stated = [n for n in stated + list(map(float, re.findall(fraction, text))) if low <= n <= high]
    return stated[0] if stated and score not in stated else None


def _drifting_raters(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    """Exclude the worst rater before checking the rest, because that rater shifts the mean."""
    limit, excluded = _DRIFT * (rubric.scale[1] - rubric.scale[0]), set()
    while True:
        shared: dict[str, list[tuple[float, float, Pair]]] = defaultdict(list)
        panels: dict[str, set[str]] = defaultdict(set)
        for pair in pairs:
            scores = {r.rater: r.score for r in pair.ratings if r.rater not in excluded}
            truth = [r.rater for r in ground_truth(pair.ratings) if r.rater in scores]
            for rater, score in scores.items():
                if panel := [name for name in truth if name != rater]:
                    shared[rater].append((score, fmean(scores[name] for name in panel), pair))
                    panels[rater].update(panel)
        faults = [
            (fmean(abs(score - others) for score, others, _ in rows), rater, fault)
            for rater, rows in shared.items()
            if (fault := _describe_drift(np.array([row[:2] for row in rows]), limit))
        ]
        if not faults:
            return
        _, rater, fault = max(faults)
        excluded.add(rater)
        # With only two raters, either could be the one who drifts.
        others_name = min(panels[rater]) if len(panels[rater]) == 1 else "the others"
        worst = max(shared[rater], key=lambda row: abs(row[0] - row[1]))[2]
        yield Finding("rater", f"against {others_name}, {rater} {fault}", [worst], worst.images)


def _describe_drift(scores: np.ndarray, limit: float) -> str | None:
    if len(scores) < _MIN_SHARED_PAIRS:
        return None
    gaps, over = scores[:, 0] - scores[:, 1], f"over {len(scores)} pairs"
    noise = _STANDARD_ERRORS * gaps.std(ddof=1) / np.sqrt(len(gaps))
    if abs(gaps.mean()) > max(limit, noise):
        return f"scores {gaps.mean():+.1f} on average, {over}"
    early, late = (half.mean() for half in np.array_split(gaps, 2))
    if abs(late - early) > max(limit, 2 * noise):
        return f"goes from {early:+.1f} in the file's first half to {late:+.1f}, {over}"
    if len(scores) >= _MIN_PAIRS and scores[:, 1].std() > limit:
        correlation = np.corrcoef(scores.T)[0, 1] if scores[:, 0].std() else 0
        if correlation < _MIN_CORRELATION:
            return f"has a correlation of {correlation:.2f}, {over}"
    return None
