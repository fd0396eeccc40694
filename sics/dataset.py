"""The folder of chat examples that `sics data build` writes and `sics train` reads."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from sics.io.jsonl import read_json
from sics.judge_folder import Versioned, check_version
from sics.records import IF_SET, Source
from sics.rubric import Rubric, load_rubric
from sics.subjects import Unit

TRAIN_FILE = "train.jsonl"
VALIDATION_FILE = "validation.jsonl"
TEST_FILE = "test.jsonl"
DATASET_FILE = "dataset.json"


class SplitInfo(BaseModel):
    pairs: int
    subjects: list[str]
    levels: dict[int, int] = {}
    """How many pairs have each target score."""
    comparisons: Annotated[int, IF_SET] = 0
    """How many examples are preferences between two of the pairs."""


class DatasetInfo(Versioned):
    rubric: Rubric
    label_sources: list[Source] = []
    seed: int | None = None
    soft_targets: bool = False
    repeats: int = 0
    """How many training examples repeat a pair to balance the levels."""
    splits: dict[str, SplitInfo] = {}
    dropped: dict[str, list[str]] = {}
    """The ids of the pairs that were left out, by reason."""
    split_by: Annotated[Unit, Field(exclude_if=lambda unit: unit == "subject")] = "subject"
    """Pairs of only one subject are split by prompt or by output."""
    more_rubrics: Annotated[list[Rubric], IF_SET] = []

    @property
    def rubrics(self) -> list[Rubric]:
        return [self.rubric, *self.more_rubrics]


def read_dataset_info(folder: Path) -> DatasetInfo:
    """Read `dataset.json`. A folder without that file is assumed to use the default rubric."""
    path = folder / DATASET_FILE
    if not path.exists():
        return DatasetInfo(rubric=load_rubric())
    check_version(path)
    return read_json(path, DatasetInfo)
