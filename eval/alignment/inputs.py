"""The rated pairs and each judge's scores, joined by id, as arrays in the same order."""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

import numpy as np

from sics.errors import InputError
from sics.pairs import off_scale, scale_of
from sics.preferences import labelled
from sics.records import Pair, Score
from sics.rubric import Rubric, load_rubric
from sics.statistics import Scale, Values, nearest_whole, rescale, with_ties
from sics.subjects import subject_of

from ..bootstrap import codes

_RATING_DETAILS = {"explanation", "probabilities", "dimensions", "dimension_probabilities"}


def incomparable(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[str]:
    """A message for each rating that cannot be averaged with the others."""
    yield from off_scale(pairs, rubric)
    scales = [(pair, scale_of(rating, rubric)) for pair in pairs for rating in pair.ratings]
    for pair, (low, high) in scales:
        if (low, high) != scales[0][1]:
            yield (
                f"{pair.origin}: a rating from {low:g} to {high:g}, on another scale than at "
                f"{scales[0][0].origin}. Use one scale per rubric."
            )


def take_rater(pairs: Sequence[Pair], rater: str) -> list[Score]:
    """Remove a rater's ratings from the pairs, and return them as a judge's scores."""
    if rater not in (raters := {rating.rater for pair in pairs for rating in pair.ratings}):
        raise InputError(f"no rater {rater!r}. The raters are: {', '.join(sorted(raters)[:20])}.")
    if len(raters) == 1:
        raise InputError(f"{rater!r} is the only rater left, so there is no one to compare with.")
    rows = []
    for pair in pairs:
        if ratings := [rating for rating in pair.ratings if rating.rater == rater]:
            score = float(np.mean([rating.score for rating in ratings]))
            details = ratings[0].model_dump(include=_RATING_DETAILS)
            rows.append(Score(id=pair.id, score=score, **details))
            pair.ratings = [rating for rating in pair.ratings if rating.rater != rater]
    return rows


class RatedPairs:
    def __init__(self, pairs: Sequence[Pair], rubric: Rubric) -> None:
        self.ids = {pair.id for pair in pairs}
        self.pairs = [pair for pair in pairs if pair.ratings]
        self.rubric = rubric
        self.labelled = labelled(pairs)
        """Those pairs, and the pairs that have only preferences."""
        self.scale = scale_of(self.pairs[0].ratings[0], rubric) if self.pairs else rubric.scale
        self.means = with_ties([pair.mean_rating for pair in self.pairs])
        self.subjects = codes(list(map(subject_of, self.pairs)))
        references = ["\n".join(map(str, p.marked_references)) or subject_of(p) for p in self.pairs]
        self.references = codes(references)
        self.ratings = [rating for pair in self.pairs for rating in pair.ratings]
        self.values = np.array([rating.score for rating in self.ratings])
        self.owners = np.repeat(
            np.arange(len(self.pairs)), np.array([len(p.ratings) for p in self.pairs], int)
        )
        """The index of each rating's pair."""
        originals = [rating.original for rating in self.ratings]
        scales = {raw.scale if raw and raw.score % 1 == 0 else None for raw in originals}
        self.given_on = (len(scales) == 1 and scales.pop()) or self.scale
        """The integer scale that the raters used, before an import mapped it."""

    def as_given(self, values: Values) -> Values:
        return nearest_whole(rescale(values, self.scale, self.given_on).round(6))


class JudgeScores:
    """One judge's scores of the rated pairs: NaN where it has none.

    `stated` is the scale that the user gave, and `rubric_scale` that of the judge's own rubric.
    `self_rated` are the ids of the pairs that the judge rated itself. It is not measured on them.
    """

    def __init__(
        self,
        rated: RatedPairs,
        rows: Sequence[Score],
        stated: Scale | None = None,
        rubric_scale: tuple[int, int] | None = None,
        self_rated: Collection[str] = (),
    ) -> None:
        self.stated, self.rubric_scale = stated, rubric_scale or _likely_scale(rows, rated.rubric)
        self.by_id = by_id = {row.id: row for row in rows if row.id not in self_rated}
        self.rows = [by_id.get(pair.id) or Score(id=pair.id, score=None) for pair in rated.pairs]
        has_score = {row.id for row in rows if row.score is not None}
        self.coverage = fmean([pair.id in has_score for pair in rated.labelled] or [0])
        self.unmatched = [row.id for row in rows if row.id not in rated.ids]
        self.scores = np.array([row.score for row in self.rows], dtype=float)
        self.scored = ~np.isnan(self.scores)
        present = self.scores[self.scored]
        levels = np.array([row.level for row in self.rows], dtype=float)
        self.whole: Values | None = None
        """The integer scores on the judge's scale, if there are any."""
        if len(present) and not np.isnan(levels[self.scored]).any():
            self.whole = levels
        elif len(present) and (present % 1 == 0).all():
            self.whole = self.scores
        self.on_scale: Values | None = None
        """The scores on the raters' scale, if the judge uses that scale or its scale is given."""
        self.levels: Values | None = None
        """The integer scores on the raters' scale."""
        low, high = stated or self.rubric_scale
        inside = bool(len(present) and low <= present.min() and present.max() <= high)
        if stated and len(present) and not inside:
            raise InputError(f"its scores run from {present.min():g} to {present.max():g}")
        if inside and self.whole is levels and (low, high) == rated.scale:
            self.on_scale, self.levels = self.scores, levels.clip(low, high)
        elif inside and stated:
            self.on_scale = rescale(self.scores, stated, rated.scale)
            self.levels = nearest_whole(self.on_scale)
            self.whole = self.levels if self.whole is None else self.whole


def _likely_scale(rows: Sequence[Score], rubric: Rubric) -> tuple[int, int]:
    """Scores with probabilities for another number of levels come from the default rubric."""
    counts = {len(row.probabilities) for row in rows if row.probabilities}
    if counts <= {len(rubric.levels)}:
        return rubric.scale
    default = load_rubric()
    return default.scale if counts == {len(default.levels)} else rubric.scale
