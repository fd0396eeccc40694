"""The labels that count as ground truth, and each judge's scores of the same pairs, as arrays."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np

from sics.errors import InputError
from sics.io.spreadsheets import CSV_SUFFIXES, plain_name, read_csv
from sics.pairs import off_scale, scale_of
from sics.preferences import Preference, labelled, preferences_of, set_preferences
from sics.records import SELECTED_FOR, Pair, Rating, Score, ground_truth
from sics.rubric import Rubric, load_rubric
from sics.runtime.logs import counted
from sics.scoring.score_files import read_scores
from sics.statistics import Scale, Values, nearest_whole, rescale, with_ties
from sics.subjects import independent_groups, subject_of

from ..bootstrap import codes

_RATING_DETAILS = {"explanation", "probabilities", "dimensions", "dimension_probabilities"}
_MIN_EQUAL_SCORES = 20
Value = TypeVar("Value")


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
        self.unit, groups = independent_groups(self.pairs)
        self.groups = codes(groups)
        """What the bootstrap resamples: subjects, or one subject's prompts or outputs."""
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


def keep_ground_truth(pairs: Sequence[Pair], judges: Collection[str]) -> Iterator[str]:
    """Remove the labels that would flatter a judge, and say which they were.

    `judges` are the raters who are also being measured.
    """
    if doubtful := {pair.id for pair in labelled(pairs) if pair.others.get(SELECTED_FOR)}:
        for pair in pairs:
            pair.ratings = [] if pair.id in doubtful else pair.ratings
            fair = [p for p in preferences_of(pair) if doubtful.isdisjoint([pair.id, p.against])]
            set_preferences(pair, fair)
        yield (
            f"The labels of {counted(len(doubtful), 'pair')} do not count, because `sics data "
            "select --mode doubtful` picked them. Rate a random or stratified sample."
        )
    labels: list[Rating | Preference] = [rating for pair in pairs for rating in pair.ratings]
    labels += [preference for pair in pairs for preference in preferences_of(pair)]
    sources = {label.source for label in ground_truth(labels)}
    if others := sum(label.source not in sources for label in labels):
        for pair in pairs:
            pair.ratings = [rating for rating in pair.ratings if rating.source in sources]
            set_preferences(pair, [p for p in preferences_of(pair) if p.source in sources])
        yield f"Only people's labels count. Other labels, left out: {others}."
    removed: set[str] = set()
    for pair in pairs:
        if rest := [rating for rating in pair.ratings if rating.rater not in judges]:
            removed.update(rating.rater for rating in pair.ratings if rating.rater in judges)
            pair.ratings = rest
    for rater in sorted(removed):
        yield f"{rater} is measured as a judge, so it is left out of the raters' mean."


def raters_behind(
    pairs: Sequence[Pair], names: Collection[str | None], rows: Sequence[Score] = ()
) -> set[str]:
    """The raters who are this judge: they have one of its names, or gave the same verdicts."""
    by_id = {row.id: row for row in rows if row.score is not None}
    both: dict[str, list[tuple[Rating, Score]]] = defaultdict(list)
    raters = {rating.rater for pair in pairs for rating in pair.ratings}
    for pair in pairs:
        for rating in pair.ratings:
            if rating.source == "model" and pair.id in by_id:
                both[rating.rater].append((rating, by_id[pair.id]))
    same = {rater for rater in both if _same_scores(both[rater])}
    # If every rater gave these scores, the judge may simply be right.
    same = same if same != raters else set()
    return raters.intersection(names) | same | {r for r in both if _same_probabilities(both[r])}


def _same_scores(both: Sequence[tuple[Rating, Score]]) -> bool:
    equal = all(rating.score in (row.score, row.level) for rating, row in both)
    return equal and len(both) >= _MIN_EQUAL_SCORES and len({r.score for r, _ in both}) > 1


def _same_probabilities(both: Sequence[tuple[Rating, Score]]) -> bool:
    """Two models agree on every digit of a probability only if it is 0 or 1."""
    equal = all(rating.probabilities == row.probabilities for rating, row in both)
    return equal and any(max(rating.probabilities or [1]) < 1 for rating, _ in both)


def dimensions_of(pairs: Iterable[Pair], rubrics: Iterable[Rubric]) -> list[str]:
    """The rubrics' dimensions, then any others that the ratings have. Case is ignored."""
    names = [name for rubric in rubrics for name in rubric.dimensions]
    names += [name for pair in pairs for r in pair.ratings for name in r.dimensions or ()]
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name.casefold(), name)
    return list(spellings.values())


def listed_dimensions(scored: Rating | Score) -> str:
    """The text to show after an overall score."""
    text = ", ".join(f"{name} {score:.3g}" for name, score in (scored.dimensions or {}).items())
    return text and f" [{text}]"


def _value_of(values: Mapping[str, Value] | None, name: str) -> Value | None:
    return next((v for key, v in (values or {}).items() if key.casefold() == name.casefold()), None)


def ratings_on(rated: RatedPairs, name: str) -> RatedPairs:
    """The pairs with only the ratings that have this dimension."""

    def narrowed(rating: Rating, score: float) -> Rating:
        # An import maps only the dimensions of its rubric. Others stay on the original scale.
        unmapped = None if name in rated.rubric.dimensions else rating.original
        scale = unmapped.scale if unmapped else rating.scale
        return rating.model_copy(update={"score": score, "scale": scale, "original": None})

    pairs = []
    for pair in rated.pairs:
        scores = ((rating, _value_of(rating.dimensions, name)) for rating in pair.ratings)
        if ratings := [narrowed(rating, score) for rating, score in scores if score is not None]:
            pairs.append(pair.model_copy(update={"ratings": ratings}))
    return RatedPairs(pairs, rated.rubric)


def scores_on(rated: RatedPairs, judged: JudgeScores, name: str) -> JudgeScores:
    """A judge's scores of this dimension, for the pairs that `ratings_on` returned."""
    rows = []
    for row in filter(None, (judged.by_id.get(pair.id) for pair in rated.pairs)):
        if (score := _value_of(row.dimensions, name)) is not None:
            level = None if row.level is None else int(nearest_whole(score))
            if shares := _value_of(row.dimension_probabilities, name):
                level = judged.rubric_scale[0] + shares.index(max(shares))
            rows.append(Score(id=row.id, score=score, level=level, probabilities=shares))
    values = [row.score for row in rows if row.score is not None]
    stated = judged.stated
    fits = stated and all(stated[0] <= value <= stated[1] for value in values)
    return JudgeScores(rated, rows, stated if fits else None, judged.rubric_scale)


def read_dimension_scores(
    path: Path, judge: str, pairs: Sequence[Pair], dimensions: Sequence[str]
) -> list[Score]:
    """Read a scores file. In a table, a dimension's column is `JUDGE_DIMENSION` or `DIMENSION`.

    If the table has no column for the overall score, that score is the mean of a row's dimensions.
    """
    if not dimensions or path.suffix.lower() not in CSV_SUFFIXES:
        return read_scores(path, judge, pairs)
    choices = {name: (plain_name(f"{judge} {name}"), plain_name(name)) for name in dimensions}
    overall = {plain_name(judge).replace("_", ""), "score"}
    known = {"id", "pair_id", *overall, *(column for both in choices.values() for column in both)}
    headers = read_csv(path, known).columns
    # In a table of several judges, a bare column is not this judge's.
    side = 0 if any(own in headers for own, _ in choices.values()) else 1
    scores: dict[str, dict[str, float]] = {}
    for name, both in choices.items():
        for row in read_scores(path, both[side], pairs) if both[side] in headers else ():
            scores.setdefault(row.id, {}).update({} if row.score is None else {name: row.score})
    if not scores or overall & {header.replace("_", "") for header in headers}:
        rows = read_scores(path, judge, pairs)
    else:
        rows = [Score(id=key, score=fmean(s.values()) if s else None) for key, s in scores.items()]
    return [row.model_copy(update={"dimensions": scores.get(row.id) or None}) for row in rows]
