"""OSBench: generation and manipulation, with one subject or several."""

import numpy as np

from sics.rubric import load_rubric
from sics.statistics import Values

from .base import Case, DerivedMetric, ScoringTask, Suite, SuiteFiles, VerdictMetric, scaled
from .dataset_rows import read_instructions

_GENERATION = {"adherence": "Prompt adherence", "identity": "Identity fidelity"}
_MANIPULATION = {"manipulation": "Manipulation fidelity", "background": "Background consistency"}


def _read(source: SuiteFiles) -> list[Case]:
    rubrics = {name: load_rubric(f"osbench-{name}") for name in _GENERATION | _MANIPULATION}
    cases = []
    for row in read_instructions(source):
        edits = "manipulation" in row.task_type
        criteria = _MANIPULATION if edits else _GENERATION
        tasks = {criterion: ScoringTask(rubrics[criterion], row.inputs) for criterion in criteria}
        groups = {
            "task_type": row.task_type,
            "task": "manipulation" if edits else "generation",
            "subjects": "single" if "single" in row.task_type else "several",
        }
        cases.append(Case(row.name, row.name, row.inputs, row.text, tasks, groups, edits))
    return cases


def _overall(adherence: Values, identity: Values, edit: Values, background: Values) -> Values:
    """An image has one pair of scores. The other pair is NaN, which `fmax` ignores."""
    return np.asarray(np.sqrt(np.fmax(adherence * identity, edit * background)))


SUITE = Suite(
    "osbench",
    "OSBench",
    "generation and manipulation, with several references",
    _read,
    {
        **{
            name: VerdictMetric(
                name.capitalize(),
                f"{about}, from 0 to 10",
                name,
                scaled(),
                top=10,
                lowest=0 if name == "identity" else None,
            )
            for name, about in (_GENERATION | _MANIPULATION).items()
        },
        "overall": DerivedMetric(
            "Overall",
            "The geometric mean of a case's two scores. Task types have equal weight",
            (*_GENERATION, *_MANIPULATION),
            _overall,
            per_image=True,
            top=10,
        ),
    },
    ranked_by=("overall", "identity", "adherence", "manipulation", "background"),
    breakdowns=("task_type", "task", "subjects"),
    mean_of="task_type",
    folder="fullset",
    output_name="{case}.png",
    has_collages=True,
)
