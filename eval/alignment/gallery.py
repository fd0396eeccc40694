"""An alignment report's pairs, as the items of its gallery."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from sics.preferences import PairChoice, choices_in
from sics.reports.gallery import Gallery, GalleryItem
from sics.scoring.disagreements import rating_gaps
from sics.statistics import preference_hits

from .dimensions import listed_dimensions
from .inputs import JudgeScores, RatedPairs

_DISAGREEMENT = (
    "Disagreement is the gap between a pair's rating and the rating of the same rank as its score. "
    "For a pair that has only preferences, it is the number that the judge gets wrong."
)
_RATERS = "The raters' mean"
_MAX_REMARKS = 10
_VERBS = {1.0: "preferred it to", 0.5: "saw no difference from", 0.0: "preferred"}


def make_gallery(title: str, rated: RatedPairs, judges: Mapping[str, JudgeScores]) -> Gallery:
    items, cases, choices = {}, dict[object, str](), choices_in(rated.labelled)
    counts, scale = Counter[str](), "{:g} to {:g}".format(*rated.scale)
    for pair in rated.labelled:
        references, name = pair.marked_references, pair.subject or "Case"
        if (key := (*references, pair.subject, pair.prompt)) not in cases:
            counts[name] += 1
            cases[key] = f"{name} {counts[name]}"
        names = pair.id, cases[key], pair.subject or "", pair.generator or ""
        item = items[pair.id] = GalleryItem(*names, pair.generated, references, pair.prompt, {})
        item.scores |= {_RATERS: pair.mean_rating} if pair.ratings else {}
        item.remarks += [
            (f"{r.rater}: {r.score:g} ({scale}){listed_dimensions(r)}", r.explanation)
            for r in pair.ratings
        ]
    for first, second, preference, share in choices:
        for own, other, won in (first, second, share), (second, first, 1 - share):
            items[own.id].remarks.append((f"{preference.rater} {_VERBS[won]} {other.id}", None))
    for item in items.values():
        item.remarks[_MAX_REMARKS:] = []
        item.remarks.append((f"Pair {item.key}", None))
    scales = {}
    for judge, judged in judges.items():
        rows = [row for row in judged.by_id.values() if row.id in items]
        scores = {row.id: row.score for row in rows if row.score is not None}
        low, high = min(scores.values(), default=0), max(scores.values(), default=0)
        has_levels = any(row.level is not None for row in rows)
        on_rubric = has_levels and judged.rubric_scale[0] <= low and high <= judged.rubric_scale[1]
        scales[judge] = (
            "{} to {}".format(*judged.rubric_scale)
            if on_rubric
            else f"seen: {low:.3g} to {high:.3g}"
        )
        for row in rows:
            item = items[row.id]
            item.is_copy |= row.is_copy
            if (text := row.explanation or row.error) or row.dimensions:
                item.remarks.append((judge + listed_dimensions(row), text))
            item.scores |= {judge: scores[row.id]} if row.id in scores else {}
        gaps = _misses(choices, scores) | {
            p.id: gap for p, _, gap in rating_gaps(rated.pairs, rows)
        }
        for name, gap in gaps.items():
            items[name].disagreements[judge] = gap
    scales |= {_RATERS: scale} if rated.pairs else {}
    return Gallery(title, list(items.values()), scales, _DISAGREEMENT)


def _misses(choices: list[PairChoice], scores: Mapping[str, float]) -> dict[str, float]:
    misses: dict[str, float] = defaultdict(float)
    for choice in choices:
        first, second = choice.key
        if first in scores and second in scores and choice.preference.result != "tie":
            missed = 1 - float(preference_hits(scores[first] - scores[second], choice.share))
            misses[first] += missed
            misses[second] += missed
    return misses
