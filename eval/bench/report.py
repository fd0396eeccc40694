"""A leaderboard's page, charts and gallery, and the files of each image's scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from sics.errors import InputError
from sics.io.files import write_lines
from sics.io.jsonl import read_json, to_lines
from sics.reports.charts import BLUE, GREY, RED, chart_url, new_axes
from sics.reports.folder import Report, ReportFolder
from sics.reports.gallery import Gallery, GalleryItem, copied_first
from sics.reports.html import (
    GALLERY_LINK,
    Block,
    Details,
    Heading,
    Paragraph,
    Phrase,
    Picture,
    Section,
    TableBlock,
    gallery_link,
    joined,
    note_box,
    pair_card,
    shortened,
    verdict_lines,
)
from sics.reports.tables import Cell, Table, shown
from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.scoring.score_files import scores_path

from ..bootstrap import RESAMPLES
from .aggregation import PerImageMetrics
from .leaderboard import OTHER_WEIGHTS, Leaderboard, ModelResult
from .outputs import ModelOutputs, Output
from .suites.base import LEADERBOARD_FILE, ORIGINAL, Case, Suite
from .summary import (
    NAMES,
    PREFIX,
    RANKING_PREFIX,
    breakdown_name,
    computed,
    on_incomplete_models,
    ranking_names,
    tabulate,
)

FOLDER = ReportFolder(LEADERBOARD_FILE, NAMES, (PREFIX, RANKING_PREFIX))
RELEASED_SCORES = "released scores"
_EXAMPLES_SHOWN = 3
_NOTES_SHOWN = 8
_MODELS_NUMBERED = 12
_MIN_SHARE_OF_COMMON_CASES = 0.9

Examples = dict[str, list[tuple[Output, str]]]
"""By heading: each image, with its value of the metric that chose it."""
_DISAGREEMENT = "Disagreement is the gap between the best and the worst model on a case."


def choose_examples(suite: Suite, entry: ModelOutputs, sheet: PerImageMetrics) -> Examples:
    """The best and worst images by the first per-image metric, at most one per case in each.

    Copies stand apart, since their judge's score is not what ranks them.
    """
    known = (n for n in suite.ranked_by if not np.isnan(sheet.values.get(n, np.nan)).all())
    if not (name := next(known, None)):
        return {"Best": [], "Worst": []}
    values, title = sheet.values[name], suite.metrics[name].title
    scored = [i for i in np.argsort(values).tolist() if not np.isnan(values[i])]
    copies = [index for index, output in enumerate(entry.outputs) if output.is_copy]
    ascending = [index for index in scored if not entry.outputs[index].is_copy]
    half = (len(ascending) + 1) // 2

    def first(indices: Sequence[int]) -> list[tuple[Output, str]]:
        by_case: dict[int, int] = {}
        for index in indices:
            by_case.setdefault(entry.outputs[index].case, index)
        chosen = list(by_case.values())[:_EXAMPLES_SHOWN]
        return [(entry.outputs[i], f"{title}: {shown(float(values[i]))}") for i in chosen]

    return {
        "Best": first(ascending[::-1][:half]),
        "Worst": first(ascending[: len(ascending) - half]),
        "Copies of the reference": first(copies),
    }


def image_score_files(out: Path) -> list[Path]:
    """The scores files of an earlier leaderboard, which may have had other models."""
    with suppress(InputError):
        models = read_json(out / LEADERBOARD_FILE, Leaderboard).models
        return [scores_path(out, name) for name in models]
    return []


def write_image_scores(
    entry: ModelOutputs, sheet: PerImageMetrics, cases: Sequence[Case], out: Path
) -> None:
    def lines() -> Iterator[str]:
        for index, output in enumerate(entry.outputs):
            values = {name: float(column[index]) for name, column in sheet.values.items()}
            row = {
                "id": f"{cases[output.case].id}_{output.sample}",
                "image": output.path and str(output.path.absolute()),
                **{name: None if np.isnan(value) else value for name, value in values.items()},
                "copy": output.is_copy,
                "copy_score": output.copy_score,
                "error": output.error,
                "verdicts": [
                    {"ask": ask, **verdict.model_dump(exclude={"picture"}), "judge": judge}
                    for ask, judge, verdict in output.verdicts()
                ],
            }
            yield to_lines([row])

    write_lines(scores_path(out, entry.name), lines())


class LeaderboardReport:
    """Each private method yields one part of the page."""

    def __init__(self, board: Leaderboard, suite: Suite, cases: Sequence[Case]) -> None:
        self.board, self.suite, self.cases = board, suite, cases
        self.tables, self.metrics = tabulate(board, suite), computed(board, suite)

    def make(self, examples: Mapping[str, Examples], gallery: Gallery) -> Report:
        page = [*self._notes(), *self._ranking(), *self._comparisons(), *self._steps()]
        page += [*self._coverage(), *self._trade_offs()]
        if self.metrics:
            page += [*self._breakdowns(), *self._examples(examples)]
        page += self._sources()
        return Report(self.board, f"{self.suite.title}: leaderboard", page, self.tables, gallery)

    def table(self, name: str) -> TableBlock:
        return TableBlock(self.tables[name], name)

    def _notes(self) -> Iterator[Block]:
        board, common = self.board, self.board.common
        if board.recommendation:
            yield Paragraph(board.recommendation, style="verdict")
        yield Paragraph(
            f"Cases: {board.cases} · Subjects: {board.subjects} · ",
            f"Scored by: {', '.join(board.judges)}",
            f" · Rubrics: {', '.join(board.rubrics)}" if board.rubrics else "",
        )
        is_narrow = common and common.cases < _MIN_SHARE_OF_COMMON_CASES * common.of_any_model
        alerts = list(on_incomplete_models(board)) if is_narrow else []
        yield from (Paragraph(alert, style="alert") for alert in alerts)
        notes = [note for note in board.notes if note not in alerts]
        yield from note_box(notes[:_NOTES_SHOWN])
        if further := notes[_NOTES_SHOWN:]:
            yield Details(f"Further notes ({len(further)})", note_box(further))

    def _ranking(self) -> Iterator[Block]:
        if rankings := ranking_names(self.board, self.suite):
            for value, name in rankings.items():
                yield from (Heading(value), self.table(name))
            yield Heading("Pooled")
        yield self.table("leaderboard")
        for metric in (self.suite.metrics[name] for name in self.metrics):
            yield Paragraph(Phrase("strong", f"{metric.title}."), f" {metric.about}.")
        yield Paragraph(
            "Two models are tied if the 95% interval of their difference contains 0, or one has "
            f"fewer than 3 {self.board.resampled}. The intervals of the differences are widened so "
            "that all of them hold together.",
        )
        yield GALLERY_LINK
        if (common := self.board.common) and common.cases:
            yield Heading("On the cases that all models have")
            yield Paragraph(
                f"Cases: {common.cases} · Subjects: {common.subjects}. The ranks come from this "
                "table. Each case has equal weight, however many of its images a model has."
            )
            yield self.table("common-cases")

    def _comparisons(self) -> Iterator[Block]:
        board, metrics = self.board, self.suite.metrics
        if not (board.comparisons and board.ranked_by):
            return
        text = (
            f"The difference is in {metrics[board.ranked_by].title}. Its interval resamples the "
            f"same {board.resampled} for both models."
        )
        if not board.compares_all:
            text += " Each checkpoint is compared with the best model and with its neighbours."
        if metric := board.comparisons[0].win_metric:
            text += (
                " The win rate is how often the first model's image of a case has the higher "
                f"{metrics[metric].title}. A tie counts as half."
            )
        yield from (Heading("Model against model"), Paragraph(text), self.table("comparisons"))

    def _steps(self) -> Iterator[Block]:
        if series := _step_charts(self.board, self.suite):
            yield Heading("By training step")
            yield Paragraph(
                "A model overfits where memorising or copies rise, and prompt following falls."
            )
        for name, scores, copies in series:
            if name:
                yield Heading(name, 3)
            by_step = Picture(scores, "Score by step, with its 95% interval")
            yield Section("grid", [by_step, Picture(copies, "Signs of overfitting by step")])

    def _coverage(self) -> Iterator[Block]:
        if "subjects" in self.tables:
            yield Heading("Each subject alone")
            yield Paragraph(
                "An image with several subjects is ranked by the lowest of their scores. Here, "
                "each subject has its own mean."
            )
            yield self.table("subjects")
        yield Heading("Coverage")
        yield Paragraph(
            "Missing, broken and unscored images are left out of the means. Copies of the "
            "reference are counted here. Unmatched files belong to no case."
        )
        yield self.table("coverage")

    def _trade_offs(self) -> Iterator[Block]:
        if front := self.board.pareto:
            chart = Picture(_pareto_chart(self.board, front), "No model beats a blue one on both")
            names = [
                Paragraph(f"{number}. {name}", ", on the Pareto front" if name in front else "")
                for number, name in enumerate(self.board.comparable, start=1)
                if number <= _MODELS_NUMBERED or name in front
            ]
            yield Heading("Subject against prompt")
            yield Section("grid", [chart, Section("stack", names)])
        if "weights" in self.tables:
            orders = self.tables["weights"].rows
            yield Heading("Does the ranking survive other weights?")
            yield Paragraph(
                f"{'Not always' if orders[1:] else 'Yes'}: {orders[0][1]} of "
                f"{len(self.board.weightings)} weightings of S_h keep the order. Each of its three "
                f"weights was tried at {', '.join(map(str, OTHER_WEIGHTS))}."
            )
            yield self.table("weights")

    def _breakdowns(self) -> Iterator[Block]:
        for place, field in enumerate(self.board.breakdowns):
            yield Heading(f"By {field}")
            if place == 0:
                yield Paragraph(
                    "Darker is higher, within each map. A group of few subjects is mostly noise: "
                    "point at a cell for its number of images. Groups with no score are left out."
                )
            first, *others = (self._heat_map(field, metric) for metric in self.metrics)
            yield first
            if others:
                yield Details("The other metrics", others)

    def _heat_map(self, field: str, metric: str) -> TableBlock:
        rows: list[list[Cell]] = []
        cells: dict[tuple[int, int], tuple[float, str]] = {}
        for value, group in self.board.breakdowns[field].items():
            models = list(group.models.values())
            if not any(model.intervals for model in models):
                continue
            for column, model in enumerate(models, start=3):
                if (figure := model.value(metric)) is not None:
                    tooltip = counted(model.n, "image")
                    if interval := model.intervals[metric]:
                        tooltip += f"; 95% interval: {shown(interval)}"
                    cells[len(rows), column] = figure, tooltip
            rows.append([value, group.subjects, group.cases, *(m.value(metric) for m in models)])
        figures = [figure for figure, _ in cells.values()] or [0]
        low, spread = min(figures), max(figures) - min(figures) or 1
        shades = {place: ((figure - low) / spread, tip) for place, (figure, tip) in cells.items()}
        names = (shortened(name, 60) for name in self.board.models)
        table = Table([self.suite.metrics[metric].title, "Subjects", "Cases", *names], rows)
        return TableBlock(table, breakdown_name(field), style="heat", shades=shades)

    def _examples(self, examples: Mapping[str, Examples]) -> Iterator[Block]:
        yield Heading("Best and worst images")
        for place, name in enumerate(self.board.models):
            link = Phrase("a", "All its images, the worst first", gallery_link(model=name))
            blocks: list[Block] = [Paragraph(link)]
            for title, outputs in examples[name].items():
                if cards := [self._card(name, *example) for example in outputs]:
                    blocks += [Heading(title, 3), Section("grid", cards)]
            yield Details(name, blocks, is_open=place == 0)

    def _card(self, model: str, output: Output, value: str) -> Block:
        case, lines = self.cases[output.case], []
        for ask, judge, verdict in output.verdicts():
            rubric = f", {of.name}" if isinstance(of := case.asks[ask].of, Rubric) else ""
            score = f"{judge}{rubric}: {shown(verdict.score)}"
            lines += verdict_lines(score, verdict.explanation or verdict.error, verdict.picture)
        copy = output.path if output.is_copy else None
        references = copied_first(case.references if output.path else (), copy)
        caption = joined(value, case.id, output.prompt or case.prompt)
        link = gallery_link(image=_image_key(model, output))
        return pair_card(link, references, output.path, caption, lines)

    def _sources(self) -> Iterator[Block]:
        judges = self.board.judges
        resampled = "whole subjects" if self.board.resampled == "subjects" else "the images"
        text = f"Intervals come from {RESAMPLES} resamples of {resampled}."
        if not self.suite.released or set(judges.values()) - {RELEASED_SCORES}:
            text += (
                " The rubrics use this tool's wording, so these results are comparable with each "
                "other, but only roughly with a paper's."
            )
        yield Heading("Sources")
        yield Paragraph(*(f"{name}: {origin} · " for name, origin in judges.items()), text)


def _step_charts(board: Leaderboard, suite: Suite) -> list[tuple[str, str, str]]:
    """For each series of checkpoints: its name, and charts of its scores and its overfitting."""
    series: dict[str, list[tuple[int, ModelResult]]] = defaultdict(list)
    for result in board.models.values():
        if result.step is not None and result.n:
            series[result.series or ""].append((result.step, result))
    charts, ranking = [], board.ranked_by or ""
    for name, points in sorted(series.items()):
        if len(points) < 2 or not ranking:
            continue
        steps, results = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        scores, copies = new_axes("Step", "Score"), new_axes("Step", "Share")
        for metric in dict.fromkeys([ranking, *(m for m in suite.ranked_by if m == "sp")]):
            values = np.array([result.value(metric) for result in results], float)
            colour, layer = (BLUE, 3) if metric == ranking else (GREY, 2)
            title = suite.metrics[metric].title
            scores.plot(steps, values, ".-", label=title, color=colour, zorder=layer)
        bounds = np.array([r.intervals.get(ranking) or (np.nan, np.nan) for r in results])
        scores.fill_between(steps, *bounds.T, color=BLUE, alpha=0.15, linewidth=0)
        scores.legend(fontsize=7)
        shares = [r.copies / (r.expected - r.missing) for r in results]
        copies.plot(steps, shares, ".-", label="Copies", color=GREY)
        for metric, colour in ("pf", BLUE), ("memorising", RED):
            if results[0].value(metric) is not None:
                values = np.array([result.value(metric) for result in results], float)
                copies.plot(steps, values, ".-", label=suite.metrics[metric].title, color=colour)
        copies.legend(fontsize=7)
        copies.set_ylim(-0.05, 1.05)
        for axes in scores, copies:
            axes.locator_params(nbins=4)
        charts.append((name, chart_url(scores), chart_url(copies)))
    return charts


def _pareto_chart(board: Leaderboard, best: Sequence[str]) -> str:
    """Plot the models by their number on the page, with a line along the Pareto front."""
    axes, front = new_axes("Prompt following (PF)", "Subject preservation (SP)"), []
    for number, (name, result) in enumerate(board.comparable.items(), start=1):
        x, y = result.value("pf"), result.others.get("sp" + ORIGINAL, result.value("sp"))
        if x is not None and y is not None:
            is_numbered = number <= _MODELS_NUMBERED or name in best
            colour, layer = (BLUE, 3) if name in best else (GREY, 2)
            axes.scatter(x, y, 130 if is_numbered else 8, colour, zorder=layer)
            label = str(number) * is_numbered
            axes.text(x, y, label, color="white", size=7, ha="center", va="center", zorder=layer)
            front += [(x, y)] if name in best else []
    axes.plot(*np.array(sorted(front)).T, color=BLUE, linewidth=1, zorder=1)
    axes.margins(0.15)
    axes.locator_params(nbins=4)
    return chart_url(axes)


def _image_key(model: str, output: Output) -> str:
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
        names = [name for name in dict.fromkeys([*suite.ranked_by, *values]) if name in values]
        titles = {suite.metrics[name].title: name for name in names}
        scales |= {title: f"0 to {suite.metrics[name].top:g}" for title, name in titles.items()}
        for index, output in enumerate(entry.outputs):
            case, scores = cases[output.case], {t: values[n][index] for t, n in titles.items()}
            scores = {title: float(score) for title, score in scores.items() if not np.isnan(score)}
            for title, score in scores.items():
                by_case[output.case, title][entry.name].append(score)
            names_and_images = case.id, case.subject, entry.name, output.path, case.references
            item = GalleryItem(
                _image_key(entry.name, output),
                *names_and_images,
                output.prompt or case.prompt,
                scores,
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
