"""The leaderboard's tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from sics.reports.tables import Cell, Table

from .cases import CROSS
from .leaderboard import Leaderboard, Standing
from .suites import dsh
from .suites.base import Suite

NAMES = ("leaderboard", "common-cases", "coverage", "weights", "comparisons", "subjects")
PREFIX = "by-"
RANKING_PREFIX = "ranking-"


def computed(board: Leaderboard, suite: Suite) -> list[str]:
    """The metrics that have a value. The ranking metric comes first."""
    known = [m for m in suite.metrics if any(r.value(m) is not None for r in board.models.values())]
    return sorted(known, key=lambda metric: metric != board.ranked_by)


def breakdown_name(field: str) -> str:
    return PREFIX + quote(field.replace(CROSS, "-"), safe="")[:200]


def ranking_names(board: Leaderboard, suite: Suite) -> dict[str, str]:
    """If the suite ranks several groups apart: the name of each group's table."""
    groups = board.breakdowns.get(suite.ranked_within or "", {})
    names = {value: RANKING_PREFIX + quote(value, safe="")[:200] for value in groups}
    return names if len(names) > 1 else {}


def tabulate(board: Leaderboard, suite: Suite) -> dict[str, Table]:
    metrics = computed(board, suite)
    titles = [suite.metrics[metric].title for metric in metrics]
    tables = {"leaderboard": _ranking(board.models, metrics, titles), "coverage": _coverage(board)}
    for value, name in ranking_names(board, suite).items():
        models = board.breakdowns[str(suite.ranked_within)][value].models
        order = sorted(
            (n for n in models if models[n].value(board.ranked_by) is not None),
            key=lambda n: (models[n].rank or len(models), -(models[n].value(board.ranked_by) or 0)),
        )
        own = [m for m in metrics if any(models[n].value(m) is not None for n in order)]
        tables[name] = _ranking(
            {n: models[n] for n in order}, own, [suite.metrics[m].title for m in own]
        )
    if any(result.by_subject for result in board.models.values()):
        tables["subjects"] = _subjects(board)
    if board.common and board.common.cases:
        tables["common-cases"] = _ranking(board.common.models, metrics, titles)
    if board.comparisons:
        tables["comparisons"] = _comparisons(board)
    if board.weightings:
        tables["weights"] = _weights(board)
    for field, groups in board.breakdowns.items():
        rows: list[list[Cell]] = [
            [value, group.subjects, group.cases, name, model.n, *map(model.value, metrics)]
            for value, group in groups.items()
            for name, model in group.models.items()
        ]
        columns = [field, "Subjects", "Cases", "Model", "Images", *titles]
        tables[breakdown_name(field)] = Table(columns, rows)
    return tables


def _ranking(models: Mapping[str, Standing], metrics: list[str], titles: list[str]) -> Table:
    rows: list[list[Cell]] = []
    for name, model in models.items():
        rank = str(model.rank or "n/a")
        if model.rank and model.tied_with:
            rank += f" to {model.rank + len(model.tied_with)}, tied"
        first, *others = [*map(model.value, metrics)] or [None]
        interval = model.intervals.get(metrics[0]) if metrics else None
        rows.append([name, rank, first, interval, *others, model.n])
    head, *rest = titles or ["Score"]
    return Table(["Model", "Rank", head, "95% interval", *rest, "Images"], rows)


def _comparisons(board: Leaderboard) -> Table:
    leads = {True: "clear", False: "inside the noise"}
    return Table(
        ["Model", "Against", "Difference", "95% interval", "Win rate", "Cases", "Lead"],
        [
            [
                c.first,
                c.second,
                c.difference,
                c.difference_ci,
                c.win_rate,
                c.cases,
                leads[c.is_clear],
            ]
            for c in board.comparisons
        ],
    )


def _subjects(board: Leaderboard) -> Table:
    rows: list[list[Cell]] = [
        [subject, name, score.n, score.sp]
        for name, result in board.models.items()
        for subject, score in result.by_subject.items()
    ]
    return Table(["Subject", "Model", "Images", "SP"], sorted(rows, key=lambda row: str(row[0])))


def _coverage(board: Leaderboard) -> Table:
    return Table(
        ["Model", "Expected", "Scored", "Missing", "Broken", "Unscored", "Copies", "Strays"],
        [
            [name, r.expected, r.n, r.missing, r.broken, r.unscored, r.copies, r.strays]
            for name, r in board.models.items()
        ],
    )


def _weights(board: Leaderboard) -> Table:
    """Each order that some weighting gives, with its weighting that is nearest to the paper's."""

    def distance(weights: Sequence[float]) -> float:
        return sum(abs(a - b) for a, b in zip(weights, dsh.WEIGHTS, strict=True))

    counts = Counter(tuple(weighting.order) for weighting in board.weightings)
    nearest: dict[tuple[str, ...], Sequence[float]] = {}
    for weighting in sorted(board.weightings, key=lambda other: distance(other.weights)):
        nearest.setdefault(tuple(weighting.order), weighting.weights)
    return Table(
        ["Order", "Weightings", "Such as (SP, PF, IQ)"],
        [
            [" > ".join(order), counts[order], ", ".join(f"{weight:g}" for weight in weights)]
            for order, weights in nearest.items()
        ],
    )
