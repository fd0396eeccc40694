"""`judge.json`: the metadata of a judge folder."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, model_validator

from sics.errors import InputError
from sics.io.jsonl import read_json
from sics.records import IF_GIVEN, IF_SET, Source
from sics.rubric import Prompting

JUDGE_FILE = "judge.json"
ADAPTER_FILE = "adapter_model.safetensors"
CHECKPOINTS_FOLDER = "checkpoints"
BASE_DIGEST = "base weights"
FORMAT_VERSION = 1


class Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class SeenData(BaseModel):
    """The fingerprints of some subjects and images."""

    subjects: list[str] = []
    images: list[str] = []

    def joined(self, other: "SeenData | None") -> "SeenData":
        other = other or SeenData()
        subjects, images = {*self.subjects, *other.subjects}, {*self.images, *other.images}
        return SeenData(subjects=sorted(subjects), images=sorted(images))


class TrainedOn(SeenData):
    subjects: list[str]
    images: list[str]
    validation: Annotated[SeenData | None, IF_GIVEN] = None
    """The examples that chose the checkpoint. A lite judge trains on them, and has none here."""
    incomplete: Annotated[bool, IF_SET] = False
    """Whether some validation examples were not recorded."""

    @property
    def seen(self) -> SeenData:
        """All that is not held out from the judge."""
        return self.joined(self.validation)

    def __or__(self, other: Self) -> Self:
        validation = self.validation.joined(other.validation) if self.validation else None
        return type(self)(
            **vars(self.joined(other)),
            validation=validation or other.validation,
            incomplete=self.incomplete or other.incomplete,
        )


class Validation(BaseModel):
    """Agreement with the validation examples' scores. An undefined figure is None."""

    step: int
    n: int
    kendall: float | None
    spearman: float | None
    mae: float | None
    preference_accuracy: Annotated[float | None, IF_GIVEN] = None
    kendalls: Annotated[dict[str, float | None], IF_SET] = {}
    """τ per rubric and dimension, if there are several. The correlations above are then means."""

    @property
    def agreement(self) -> float | None:
        """τ, or else its equivalent for preferences. Both run from -1 to 1."""
        if self.kendall is not None or self.preference_accuracy is None:
            return self.kendall
        return 2 * self.preference_accuracy - 1


class Training(BaseModel):
    examples: int
    base_parameters: int
    processes: int
    zero_stage: int | None
    step: int
    """The step that the weights are from."""
    validations: list[Validation]

    @property
    def validation(self) -> Validation | None:
        return next((result for result in self.validations if result.step == self.step), None)


class JudgeInfo(Prompting, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: Literal["vlm"] = "vlm"
    base_model: str
    base_revision: str | None
    max_length: int
    label_sources: list[Source]
    fingerprints: TrainedOn
    digests: dict[str, str | None]
    """Digests of the training data, base model and adapter. They detect an outdated folder."""
    settings: dict[str, Any]
    training: Training
    versions: dict[str, str]
    arbitrary_scale: Annotated[bool, IF_SET] = False
    """Whether it learned only from preferences."""
    max_references: Annotated[int | None, IF_GIVEN] = None
    """The most references that a training example had. None if that was not recorded."""
    rotated_int8: Annotated[bool, IF_SET] = False
    """Whether its vision encoder runs in `int8` with a rotation, which rounds less."""

    @model_validator(mode="after")
    def _mark_unrecorded_validation(self) -> Self:
        """A single validation chose nothing, so it leaves its examples held out."""
        chose = len(self.training.validations) > 1 or self.settings.get("init_from")
        if chose and self.fingerprints.validation is None:
            self.fingerprints.incomplete = True
        return self


def read_judge_info(folder: Path) -> JudgeInfo | None:
    path = folder / JUDGE_FILE
    if not path.exists():
        return None
    check_version(path)
    if kind_of(folder) == "lite":
        raise InputError(f"{folder} contains a lite judge, which has no language model or adapter.")
    return read_json(path, JudgeInfo)


def checkpoints_of(judge: Path) -> dict[int, Path]:
    """The complete checkpoints in a judge folder by step, oldest first."""
    paths = (judge / CHECKPOINTS_FOLDER).glob("step-*")
    names = {path.name.removeprefix("step-"): path for path in paths}
    return dict(sorted((int(name), path) for name, path in names.items() if name.isdecimal()))


class _JudgeKind(BaseModel):
    kind: str | None = None


def kind_of(folder: Path) -> str | None:
    path = folder / JUDGE_FILE
    return read_json(path, _JudgeKind).kind if path.exists() else None


def check_version(path: Path) -> None:
    if (version := read_json(path, Versioned).format_version) > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a later release. Upgrade sics-judge.")
