"""What a reader must know before trusting the ranks."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from sics.judges.base import Judge
from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.statistics import FEW_SUBJECTS

from .aggregation import PerImageMetrics
from .leaderboard import Leaderboard
from .outputs import ModelOutputs
from .suites.base import Case, Suite
from .training_overlap import FIELD

_MIN_IMAGES_TO_EXPECT_VARIETY = 10


def on_judge(name: str, judge: Judge, rubrics: Collection[Rubric]) -> Iterator[str]:
    # A user's own subclass may also set `trained_for` and read no rubric.
    is_built_in = type(judge).__module__.startswith("sics.")
    if is_built_in and judge.trained_for and not judge.follows_rubrics:
        yield f"{judge.name} is a lite judge, not the SICS model of DSH-Bench. It reads no prompt."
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
        "left out (no matching case, or a duplicate)": entry.strays,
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
    if board.resampled == "images":
        yield (
            "There is one subject, so the intervals resample its images. "
            "They say nothing about other subjects."
        )
    elif 0 < subjects < FEW_SUBJECTS:
        yield f"With scores for only {counted(subjects, 'subject')}, the ranks are rough."
