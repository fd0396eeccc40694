"""A leaderboard's tables, and the notes that a reader needs before trusting its ranks."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from sics.io.files import file_name
from sics.judges.base import Judge
from sics.reports.tables import Cell, Table
from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.statistics import FEW_SUBJECTS

from .aggregation import PerImageMetrics
from .cases import CROSS
from .leaderboard import Leaderboard, Standing
from .leakage import FIELD
from .outputs import ModelOutputs
from .suites import SUITES, dsh
from .suites.base import Case, Suite

NAMES = ("leaderboard", "common-cases", "coverage", "weights", "comparisons", "subjects")
PREFIX = "by-"
RANKING_PREFIX = "ranking-"
_MIN_IMAGES_TO_EXPECT_VARIETY = 10


def computed(board: Leaderboard, suite: Suite) -> list[str]:
    """The metrics that have a value. The ranking metric comes first."""
    known = [m for m in suite.metrics if any(r.value(m) is not None for r in board.models.values())]
    return sorted(known, key=lambda metric: metric != board.ranked_by)


def breakdown_name(field: str) -> str:
    return PREFIX + file_name(field.replace(CROSS, "-"))


def ranking_names(board: Leaderboard, suite: Suite) -> dict[str, str]:
    """If the suite ranks several groups apart: the name of each group's table."""
    groups = board.breakdowns.get(suite.ranked_within or "", {})
    names = {value: RANKING_PREFIX + file_name(value) for value in groups}
    return names if len(names) > 1 else {}


def tabulate(board: Leaderboard, suite: Suite) -> dict[str, Table]:
    metrics = computed(board, suite)
    titles = [suite.metrics[metric].title for metric in metrics]
    ranking = partial(_ranking, with_ranges=board.compares_all)
    tables = {"leaderboard": ranking(board.models, metrics, titles), "coverage": _coverage(board)}
    for value, name in ranking_names(board, suite).items():
        models = board.breakdowns[str(suite.ranked_within)][value].models
        order = sorted(
            (n for n in models if models[n].value(board.ranked_by) is not None),
            key=lambda n: (models[n].rank or len(models), -(models[n].value(board.ranked_by) or 0)),
        )
        own = [m for m in metrics if any(models[n].value(m) is not None for n in order)]
        tables[name] = ranking(
            {n: models[n] for n in order}, own, [suite.metrics[m].title for m in own]
        )
    if any(result.by_subject for result in board.models.values()):
        tables["subjects"] = _subjects(board)
    if board.common and board.common.cases:
        tables["common-cases"] = ranking(board.common.models, metrics, titles)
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


def _ranking(
    models: Mapping[str, Standing], metrics: list[str], titles: list[str], with_ranges: bool
) -> Table:
    rows: list[list[Cell]] = []
    for name, model in models.items():
        rank = str(model.rank or "n/a")
        if model.rank and model.tied_with:
            rank += f" to {model.rank + len(model.tied_with)}, tied" if with_ranges else ", tied"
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
        ["Model", "Expected", "Scored", "Missing", "Broken", "Unscored", "Copies", "Unmatched"],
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


def on_lite(judge: Judge, suite: Suite) -> Iterator[str]:
    # A user's own subclass may also set `trained_for` and read no rubric.
    is_built_in = type(judge).__module__.startswith("sics.")
    if suite.name in SUITES and is_built_in and judge.trained_for and not judge.follows_rubrics:
        yield f"{judge.name} is a lite judge, not the SICS model of DSH-Bench. It reads no prompt."


def on_judge(name: str, judge: Judge, rubrics: Collection[Rubric]) -> Iterator[str]:
    if not (others := ", ".join(rubric.name for rubric in rubrics if rubric not in judge.learned)):
        return
    if not judge.follows_rubrics:
        yield (
            f"{name} reads no rubric, and was not trained for {others}. Its similarity score "
            "is used instead, mapped onto that scale."
        )
    elif learned := ", ".join(rubric.name for rubric in judge.learned):
        yield (
            f"{name} was trained on {learned}, and not trained for {others}. "
            "Its scores under a rubric that it has not learned may mean little."
        )
    else:
        yield f"{name} is a general model: as far as is known, it was not trained for {others}."


def on_training(board: Leaderboard) -> Iterator[str]:
    for judge, overlap in board.overlap.items():
        parts = [f"{counted(len(overlap.subjects), 'subject')} that it scores here"]
        if overlap.references:
            parts.append(f"{overlap.references} of the reference images")
        if overlap.images:
            count, models = sum(overlap.images.values()), ", ".join(overlap.images)
            parts.append(f"{count} of the generated images (from {models:.150})")
        note = f"{judge} was trained on {', and on '.join(parts)}. It may repeat its labels there."
        if FIELD in board.breakdowns:
            note += f' The breakdown by "{FIELD}" has the scores on the other subjects.'
        yield note


def on_files(entry: ModelOutputs, suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    problems: dict[str, Sequence[object]] = {
        "missing": list(entry.missing(suite, cases)),
        "broken": [output.broken for output in entry.outputs if output.broken],
        "not fully scored, because a reference cannot be read": [
            output.blocked[0][1] for output in entry.outputs if output.blocked
        ],
        "left out (no matching case, or a duplicate)": entry.unmatched,
        "nearly identical to the reference, which inflates the plain subject score": [
            output.path for output in entry.outputs if output.is_copy
        ],
    }
    for problem, items in problems.items():
        if items:
            yield f"{entry.name}: {counted(len(items), 'image')} {problem}. The first: {items[0]}"


def on_strata(
    entry: ModelOutputs, sheet: PerImageMetrics, suite: Suite, cases: Sequence[Case]
) -> Iterator[str]:
    if field := suite.mean_of:
        present = {cases[index].group(field) for index in sheet.case[sheet.scored]}
        if absent := sorted({str(c.group(field)) for c in cases if c.group(field) not in present}):
            yield (
                f"{entry.name} has no score in the {field} {', '.join(absent)}. "
                "Its means use the other groups, and are not comparable with complete means."
            )


def on_parts(entries: Sequence[ModelOutputs], suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    """Say where the models entered different parts of the suite."""
    if not (field := suite.ranked_within):
        return
    values = dict.fromkeys(case.group(field) for case in cases)
    if len(values) > 1:
        yield f"{suite.title} ranks each {field} apart. The overall ranking pools their images."
    mixed = []
    for value in values:
        members = {index for index, case in enumerate(cases) if case.group(field) == value}
        due = {entry.name: frozenset(members.intersection(entry.due or ())) for entry in entries}
        if absent := [name for name in due if not due[name]]:
            yield f"{value} has no images from {', '.join(absent):.300}. They are not expected."
        if len(set(filter(None, due.values()))) > 1:
            mixed.append(value or suite.title)
    if mixed:
        yield f"The models have different prompts in {', '.join(mixed):.300}."


def on_verdicts(entry: ModelOutputs) -> Iterator[str]:
    errors: dict[str, str] = {}
    counts = Counter[tuple[str, str]]()
    scores: dict[tuple[str, str], set[float]] = {}
    for output in entry.outputs:
        for ask, judge, verdict in output.verdicts():
            if verdict.score is None:
                errors.setdefault(judge, f"{output.path or 'a row'}: {verdict.error}")
            elif len(distinct := scores.setdefault((ask, judge), set())) < 2:
                distinct.add(verdict.score)
            counts[judge, ask] += 1
            counts[judge, "failed"] += verdict.score is None
            counts[judge, "again"] += bool(verdict.followup_fields)
            counts[judge, "cut"] += "prompt cut" in (verdict.method or "")
    for judge in dict.fromkeys(judge for judge, _ in counts):
        prefix = f"{entry.name}: {judge}"
        if failed := counts[judge, "failed"]:
            yield f"{prefix} gave no score {counted(failed, 'time')}. The first: {errors[judge]}"
        if again := counts[judge, "again"]:
            yield f"{prefix} needed a follow-up for {counted(again, 'image')}."
        if cut := counts[judge, "cut"]:
            yield f"{prefix} read only the start of a long prompt for {counted(cut, 'image')}."
    for (ask, judge), distinct in scores.items():
        if len(distinct) == 1 and counts[judge, ask] >= _MIN_IMAGES_TO_EXPECT_VARIETY:
            yield f"{entry.name}: {judge} gave every image the same score ({ask})."


def on_ranks(board: Leaderboard, subjects: int) -> Iterator[str]:
    if board.common and board.common.cases:
        yield (
            "The models differ in their scored, held-out images, so they are ranked on the "
            f"{counted(board.common.cases, 'case')} that all models have. The first table's "
            "means are of each model's own images, and may be in another order."
        )
    elif board.common:
        yield "No case has a score for every model, so the models have no overall rank."
    yield from on_incomplete_models(board)
    if board.resampled == "images":
        yield (
            f"With {'one subject' if board.subjects == 1 else 'so few subjects'}, the intervals "
            "resample the images. They say nothing about other subjects."
        )
    elif 0 < subjects < FEW_SUBJECTS:
        yield f"With scores for only {counted(subjects, 'subject')}, the ranks are rough."


def on_incomplete_models(board: Leaderboard) -> Iterator[str]:
    """Name the models whose gaps take cases out of every model's rank."""
    if not (common := board.common) or common.cases == common.of_any_model:
        return
    counts = sorted(common.of_each_model.items(), key=lambda item: item[1])
    short = [f"{name} has {count}" for name, count in counts if 0 < count < common.of_any_model]
    yield (
        f"The ranks of all models rest on only {common.cases} of {common.of_any_model} cases, "
        f"because {', '.join(short):.300}. To rank on more cases, complete or remove the "
        "model that has the fewest."
    )
