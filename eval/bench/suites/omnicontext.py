"""OmniContext: characters, objects and scenes from input images, joined by an instruction."""

import numpy as np

from sics.rubric import load_rubric

from .base import Case, DerivedMetric, ScoringTask, Suite, SuiteFiles, VerdictMetric, scaled
from .dataset_rows import read_instructions

_CRITERIA = {"pf": "prompt", "sc": "subject"}


def _read(source: SuiteFiles) -> list[Case]:
    plain, with_scene = (
        {ask: load_rubric(f"{prefix}-{name}") for ask, name in _CRITERIA.items()}
        for prefix in ("omnicontext", "omnicontext-scene")
    )
    cases = []
    for row in read_instructions(source):
        edits = "scene" in row.task_type
        rubrics = with_scene if edits else plain
        tasks = {ask: ScoringTask(rubric, row.inputs) for ask, rubric in rubrics.items()}
        groups = {"task_type": row.task_type, "task": row.task_type.partition("_")[0]}
        cases.append(Case(row.name, row.name, row.inputs, row.text, tasks, groups, edits))
    return cases


SUITE = Suite(
    "omnicontext",
    "OmniContext",
    "prompt following and subject consistency, with characters, objects and scenes",
    _read,
    {
        "pf": VerdictMetric("PF", "Prompt following, from 0 to 10", "pf", scaled(), top=10),
        "sc": VerdictMetric(
            "SC", "Subject consistency, from 0 to 10", "sc", scaled(), top=10, lowest=0
        ),
        "overall": DerivedMetric(
            "Overall",
            "The geometric mean of a case's two scores. Task types have equal weight",
            ("pf", "sc"),
            lambda pf, sc: np.sqrt(pf * sc),
            per_image=True,
            top=10,
        ),
    },
    ranked_by=("overall", "sc", "pf"),
    breakdowns=("task_type", "task"),
    mean_of="task_type",
    folder="fullset",
    output_name="{case}.png",
    has_collages=True,
)
