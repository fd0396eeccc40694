"""Writes `leaderboard.json`, its page, its tables and each image's scores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from sics.errors import InputError
from sics.io.files import write_lines
from sics.io.jsonl import read_json, to_lines
from sics.reports.html import REPORT_FILE, preview, render
from sics.reports.tables import shown, write_tables
from sics.scoring.run import scores_path

from ..bootstrap import RESAMPLES
from ..plotting import BLUE, GREY, chart_url, new_axes
from ..report_files import find_tables, write_page_and_json
from .aggregation import PerImageMetrics
from .gallery import image_key
from .leaderboard import OTHER_WEIGHTS, Leaderboard, ModelResult
from .outputs import ModelOutputs, Output
from .suites.base import LEADERBOARD_FILE, ORIGINAL, Case, Suite
from .summary import (
    NAMES,
    PREFIX,
    RANKING_PREFIX,
    breakdown_name,
    computed,
    ranking_names,
    tabulate,
)

_IMAGES_PER_GALLERY = 3

Gallery = dict[str, list[Output]]


def choose_gallery(suite: Suite, entry: ModelOutputs, sheet: PerImageMetrics) -> Gallery:
    """The best and worst images by the first per-image metric, at most one per case in each."""
    columns = [sheet.values[name] for name in suite.ranked_by if name in sheet.values]
    values = next((column for column in columns if not np.isnan(column).all()), np.empty(0))
    ascending = [entry.outputs[i] for i in np.argsort(values) if not np.isnan(values[i])]
    half = (len(ascending) + 1) // 2

    def first(outputs: Sequence[Output]) -> list[Output]:
        by_case: dict[int, Output] = {}
        for output in outputs:
            by_case.setdefault(output.case, output)
        return list(by_case.values())[:_IMAGES_PER_GALLERY]

    copies = [output for output in entry.outputs if output.is_copy]
    return {
        "Best": first(ascending[::-1][:half]),
        "Worst": first(ascending[: len(ascending) - half]),
        "Copies of the reference": first(copies),
    }


def table_files(out: Path) -> list[Path]:
    """The table files of an earlier leaderboard."""
    return find_tables(out, NAMES, (PREFIX, RANKING_PREFIX))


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
                "error": output.error,
                "verdicts": [
                    {"ask": ask, **verdict.model_dump(exclude={"picture"}), "judge": judge}
                    for ask, judge, verdict in output.verdicts()
                ],
            }
            yield to_lines([row])

    write_lines(scores_path(out, entry.name), lines())


def write_report(
    board: Leaderboard,
    suite: Suite,
    cases: Sequence[Case],
    galleries: Mapping[str, Gallery],
    out: Path,
) -> None:
    tables = tabulate(board, suite)
    page = render(
        __package__,
        REPORT_FILE,
        board=board,
        suite=suite,
        cases=cases,
        galleries=galleries,
        tables=tables,
        metrics=computed(board, suite),
        breakdown_name=breakdown_name,
        rankings=ranking_names(board, suite),
        front=board.pareto and _pareto_chart(board, board.pareto),
        steps=_step_charts(board, suite),
        image_key=image_key,
        other_weights=OTHER_WEIGHTS,
        preview=cache(preview),
        resamples=RESAMPLES,
        format_cell=shown,
    )
    write_tables(tables, out, table_files(out))
    write_page_and_json(out, page, LEADERBOARD_FILE, board)


def _step_charts(board: Leaderboard, suite: Suite) -> list[tuple[str, str, str]]:
    """For each series of checkpoints: its name, and charts of its scores and of its copies."""
    series: dict[str, list[tuple[int, ModelResult]]] = defaultdict(list)
    for result in board.models.values():
        if result.step is not None and result.n:
            series[result.series or ""].append((result.step, result))
    charts, ranking = [], board.ranked_by or ""
    for name, points in sorted(series.items()):
        if len(points) < 2 or not ranking:
            continue
        steps, results = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        scores, copies = new_axes("Step", "Score"), new_axes("Step", "Share of copies")
        for metric in dict.fromkeys([ranking, *(m for m in suite.ranked_by if m == "sp")]):
            values = np.array([result.value(metric) for result in results], float)
            colour, layer = (BLUE, 3) if metric == ranking else (GREY, 2)
            title = suite.metrics[metric].title
            scores.plot(steps, values, "o-", label=title, color=colour, zorder=layer)
        bounds = np.array([r.intervals.get(ranking) or (np.nan, np.nan) for r in results])
        scores.fill_between(steps, *bounds.T, color=BLUE, alpha=0.15, linewidth=0)
        scores.legend(fontsize=7)
        copies.plot(steps, [r.copies / (r.expected - r.missing) for r in results], "o-", color=BLUE)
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
            axes.scatter(x, y, 130, BLUE if name in best else GREY, zorder=2)
            axes.text(x, y, str(number), color="white", size=7, ha="center", va="center")
            front += [(x, y)] if name in best else []
    axes.plot(*np.array(sorted(front)).T, color=BLUE, linewidth=1, zorder=1)
    axes.margins(0.15)
    axes.locator_params(nbins=4)
    return chart_url(axes)
