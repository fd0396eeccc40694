"""Which of a file's labels the judges are measured against."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sics.preferences import Preference, labelled, preferences_of, set_preferences
from sics.records import SELECTED_FOR, Pair, Rating, Score, ground_truth
from sics.runtime.logs import counted

_MIN_EQUAL_SCORES = 20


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
