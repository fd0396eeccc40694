"""A leaderboard's images, as the items of its gallery."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from sics.reports.gallery import Gallery, GalleryItem
from sics.rubric import Rubric

from .aggregation import PerImageMetrics
from .outputs import ModelOutputs, Output
from .suites.base import Case, Suite

_DISAGREEMENT = "Disagreement is the gap between the best and the worst model on a case."


def image_key(model: str, output: Output) -> str:
    return f"{model}/{output.case}/{output.sample}"


def make_gallery(
    suite: Suite,
    cases: Sequence[Case],
    entries: Sequence[ModelOutputs],
    per_image: Mapping[str, PerImageMetrics],
) -> Gallery:
    items, scales = [], dict[str, str]()
    by_case: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        values = per_image[entry.name].values
        names = sorted(values, key=lambda name: name not in suite.ranked_by)
        titles = {suite.metrics[name].title: name for name in names}
        scales |= {title: f"0 to {suite.metrics[name].top:g}" for title, name in titles.items()}
        for index, output in enumerate(entry.outputs):
            case, scores = cases[output.case], {t: values[n][index] for t, n in titles.items()}
            scores = {title: float(score) for title, score in scores.items() if not np.isnan(score)}
            for title, score in scores.items():
                by_case[output.case, title][entry.name].append(score)
            names_and_images = case.id, case.subject, entry.name, output.path, case.references
            item = GalleryItem(
                image_key(entry.name, output), *names_and_images, case.prompt, scores
            )
            item.remarks, item.is_copy = _remarks(output, case), output.is_copy
            items.append(item)
    gaps: dict[str, dict[str, float]] = defaultdict(dict)
    for (index, title), models in by_case.items():
        if len(means := list(map(fmean, models.values()))) > 1:
            gaps[cases[index].id][title] = max(means) - min(means)
    for item in items:
        item.disagreements = gaps[item.case]
    return Gallery(suite.title, items, scales, _DISAGREEMENT)


def _remarks(output: Output, case: Case) -> list[tuple[str, str | None]]:
    remarks: list[tuple[str, str | None]] = [("Broken", output.error)] if output.error else []
    for ask, judge, verdict in output.verdicts():
        if verdict.score is None:
            remarks.append((f"{judge}: no score", verdict.error))
        elif isinstance(rubric := case.asks[ask].of, Rubric):
            low, high = rubric.scale
            remarks.append((f"{judge}: {verdict.score:.2f} ({low} to {high})", verdict.explanation))
            if verdict.lowest_subject and verdict.subjects:
                each = ", ".join(f"{name} {score:.2f}" for name, score in verdict.subjects.items())
                remarks.append((f"{judge}, by subject", each))
    return remarks
