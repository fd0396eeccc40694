"""The pairs on which a judge is furthest from the raters."""

from collections.abc import Sequence

import numpy as np
import scipy

from sics.judges.base import Judge
from sics.records import Pair, Score
from sics.scoring.run import score_pairs
from sics.statistics import with_ties

SHOWN = 6


def rating_gaps(pairs: Sequence[Pair], scores: Sequence[Score]) -> list[tuple[Pair, Score, float]]:
    """How far each score is from its rating. It is mapped to the rating of the same rank first.

    Scores may therefore be on any scale.
    """
    by_id = {row.id: row for row in scores if row.score is not None}
    joined = [(pair, by_id[pair.id]) for pair in pairs if pair.ratings and pair.id in by_id]
    if not joined:
        return []
    ratings = with_ties([pair.mean_rating for pair, _ in joined])
    ranks = scipy.stats.rankdata([row.score for _, row in joined]).astype(int) - 1
    gaps = np.abs(np.sort(ratings)[ranks] - ratings)
    return [(pair, row, float(gap)) for (pair, row), gap in zip(joined, gaps, strict=True)]


def worst(pairs: Sequence[Pair], scores: Sequence[Score]) -> list[tuple[Pair, Score]]:
    """The largest disagreements."""
    largest = sorted(rating_gaps(pairs, scores), key=lambda item: -item[2])[:SHOWN]
    return [(pair, row) for pair, row, gap in largest if gap]


def explain_worst(
    judge: Judge, pairs: Sequence[Pair], scores: Sequence[Score], cache: bool = True
) -> None:
    """Add the judge's explanation to the scores that a report will show."""
    unexplained = [(pair, row) for pair, row in worst(pairs, scores) if not row.explanation]
    if judge.rubric and unexplained:
        explained = score_pairs(judge, [pair for pair, _ in unexplained], explain=True, cache=cache)
        for (_, row), new_row in zip(unexplained, explained, strict=True):
            row.explanation, row.picture = new_row.explanation, new_row.picture
