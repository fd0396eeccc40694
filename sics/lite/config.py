"""A lite judge's folder, and the models that it needs. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from sics.errors import InputError
from sics.io.files import digest, file_digest
from sics.io.hub import ModelFiles, fetch_model
from sics.io.jsonl import read_json
from sics.io.yaml_config import read_config
from sics.judge_folder import FORMAT_VERSION, JUDGE_FILE, TrainedOn, check_version, kind_of
from sics.recipe import Folder
from sics.records import IF_GIVEN, IF_SET, Name, Source, Text
from sics.rubric import Prompting, choose_prompting
from sics.runtime.logs import log
from sics.subjects import Unit

LITE = "lite"
NEWEST_VERSION = 3
MAX_PIXELS = 1024 * 1024
"""From version 3. A small subject needs all its pixels."""
SHIPPED = {LITE: "lite@3", **{name: name for name in ("lite@1", "lite@2", "lite@3")}}
"""The versioned name of each judge that comes with the package."""
HEAD_FILE = "head.safetensors"
FOLDS_FILE = "folds.json"
FOLD_PREFIX = "fold-"


class LiteConfig(
    BaseModel,
    title="student",
    frozen=True,
    extra="forbid",
    coerce_numbers_to_str=True,
    use_attribute_docstrings=True,
):
    """The settings of `sics train lite`. Their docstrings are the table in docs/reference.md."""

    encoder: Name
    """The SigLIP model that encodes the patches, as a Hub id or a folder."""
    encoder_revision: Text = None
    """Its revision. For another encoder, the default is the latest."""
    finder: Name
    """The localiser: the DINOv2 model that locates the subject."""
    finder_revision: Text = None
    """Its revision."""
    directions: int = Field(ge=0)
    """The number of principal components to whiten."""
    folds: int = Field(ge=2)
    """The number of folds of the cross-validation."""
    seed: int = Field(default=0, ge=0)
    """The seed of the cross-validation."""
    edited_photos: int | None = Field(default=None, ge=0)
    """The most images to edit. The default is 200 for the `sics` rubric, and otherwise 0."""
    version: int | None = Field(default=None, ge=1, le=NEWEST_VERSION)
    """The design, 2 or 3. The default is that of `init_from` or `output_dir`, or else 3."""
    data: Folder | None = None
    """A folder written by `sics data build`."""
    output_dir: Folder | None = None
    """The folder to write the judge to."""
    folds_dir: Folder | None = None
    """A folder for the judges of the cross-validation, each of which has not seen one fold."""
    init_from: Text = None
    """A lite judge to adapt, such as `lite`. Its encoders and whitening are kept."""

    @field_validator("version")
    @classmethod
    def _refuse_version_1(cls, version: int | None) -> int | None:
        if version == 1:
            raise ValueError(
                "version 1 lite judges can no longer be trained. Leave out version=1. "
                "Stored ones and lite@1 still score"
            )
        return version

    def fetch(self) -> tuple[ModelFiles, ModelFiles]:
        """Fetch the encoder and the localiser, whose setting is named `finder`."""
        encoder = fetch_model(self.encoder, self.encoder_revision)
        return encoder, fetch_model(self.finder, self.finder_revision)


def load_lite_config(changes: Mapping[str, Any] = {}) -> LiteConfig:
    """Load the settings for training a lite judge.

    Args:
        changes: Settings that override the defaults. If you change `encoder` or `finder`, its
            latest revision is used unless you also set `encoder_revision` or `finder_revision`.

    Returns:
        The config, for `sics.train_lite`. docs/reference.md describes each setting.

    Example:
        >>> config = sics.load_lite_config({"data": "data", "output_dir": "my-lite"})
    """
    unpinned = {f"{name}_revision": None for name in ("encoder", "finder") if name in changes}
    return read_config(LITE, LiteConfig, {**unpinned, **changes})


def can_fetch_encoders(otherwise: str) -> bool:
    """Whether the lite encoders are available. If not (offline, say), warn with `otherwise`."""
    try:
        load_lite_config().fetch()
    except InputError as error:
        log.warning(f"{otherwise}, because {error}")
        return False
    return True


class CrossValidation(BaseModel):
    """Agreement of out-of-fold scores: each comes from a head fitted on other subjects."""

    folds: int
    over: Annotated[Unit, Field(exclude_if=lambda unit: unit == "subject")] = "subject"
    kendall: float | None
    mae: float | None
    preference_accuracy: Annotated[float | None, IF_GIVEN] = None


class Folds(BaseModel):
    """The list in a `folds_dir`."""

    digest: str
    """That of the judge which they test."""
    unseen_by: dict[str, str]
    """For each example's id, the folder of the judge that was not fitted on it."""


class LiteInfo(Prompting, frozen=True):
    format_version: int = FORMAT_VERSION
    kind: Literal["lite"] = "lite"
    version: Annotated[int, Field(ge=1, exclude_if=lambda version: version == 1)] = 1
    base_model: str
    base_revision: str | None
    finder_model: str
    finder_revision: str | None
    label_sources: list[Source]
    fingerprints: TrainedOn
    examples: int
    digest: str
    """A digest of the data and the settings. It detects an outdated folder."""
    settings: dict[str, int]
    cross_validation: CrossValidation
    init_from: Annotated[str | None, IF_SET] = None
    arbitrary_scale: Annotated[bool, IF_SET] = False
    """Whether it learned only from preferences."""
    checks_identity: Annotated[bool, IF_SET] = False
    """Whether another face or other text limits the score."""


@dataclass(frozen=True)
class LiteSpec:
    name: str
    folder: Path
    info: LiteInfo
    encoder: ModelFiles
    localiser: ModelFiles

    @property
    def prompting(self) -> Prompting:
        return Prompting(rubric=self.info.rubric, max_pixels=self.info.max_pixels)

    @property
    def identity(self) -> str:
        head = file_digest(self.folder / HEAD_FILE)
        return digest(LITE, head, self.encoder.identity, self.localiser.identity, self.prompting)


def judge_files(name: str, *, weights: bool = True) -> ModelFiles:
    """The files of a judge folder, a hub id, or a shipped lite judge."""
    if name in SHIPPED:
        if Path(name, JUDGE_FILE).exists():
            log.warning(f"{name} is the judge that comes with sics. For the folder, write ./{name}")
        return ModelFiles(SHIPPED[name], None, Path(str(files("sics.configs")), SHIPPED[name]))
    if name.startswith(f"{LITE}@") and not Path(name).is_dir():
        raise InputError(f"no judge {name!r}. This release has {', '.join(SHIPPED)}.")
    return fetch_model(name, weights=weights)


def read_lite_info(folder: Path) -> LiteInfo | None:
    """Read a lite judge's `judge.json`. Returns None for any other kind of folder."""
    if kind_of(folder) != LITE:
        return None
    check_version(folder / JUDGE_FILE)
    if (info := read_json(folder / JUDGE_FILE, LiteInfo)).version > NEWEST_VERSION:
        raise InputError(f"{folder} is a lite judge from a later release. Upgrade sics-judge.")
    return info


def lite_in(files: ModelFiles, rubric: str | Path | None = None) -> LiteSpec | None:
    if not (info := read_lite_info(files.folder)):
        return None
    choose_prompting(info, rubric)  # refuses another rubric
    encoder = fetch_model(info.base_model, info.base_revision)
    localiser = fetch_model(info.finder_model, info.finder_revision)
    return LiteSpec(Path(files.name).name, files.folder, info, encoder, localiser)
