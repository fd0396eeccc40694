"""What a suite is made of: its cases, the scoring tasks of each case, and its metrics."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from sics.errors import InputError
from sics.io.hub import resolve_download
from sics.io.jsonl import read_lines
from sics.io.spreadsheets import Fields, read_csv
from sics.records import ExtensibleRecord, Row, Verdict
from sics.references import Reference
from sics.rubric import Rubric
from sics.statistics import Values

LEADERBOARD_FILE = "leaderboard.json"
PAIRS_FILE = "pairs.jsonl"
REFERENCES_FOLDER = "references"
ORIGINAL = "_original"


class Encoder(Enum):
    """A model that a metric needs besides the judge."""

    DINO = "DINO"
    CLIP_I = "CLIP-I"
    CLIP_T = "CLIP-T"
    HPS = "HPS"


class ScoringTask(NamedTuple):
    of: Rubric | Encoder
    references: tuple[Path | Reference, ...] = ()


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    """Also the name of its outputs, without a sample's number and the extension."""
    subject: str
    """Cases of one subject are resampled together."""
    references: tuple[Path, ...]
    prompt: str | None
    asks: Mapping[str, ScoringTask]
    groups: Mapping[str, str] = field(default_factory=dict)
    edits_reference: bool = False
    """Whether a good output keeps the layout of a reference, and so may look like its copy."""
    wording_of: str | None = None
    """If each model has its own wording of a prompt: a name that those cases share."""

    def group(self, name: str) -> str | None:
        return self.subject if name == "subject" else self.groups.get(name)


@dataclass(frozen=True)
class Metric:
    title: str
    about: str
    top: float = field(default=1, kw_only=True)


@dataclass(frozen=True)
class VerdictMetric(Metric):
    """A metric read from the verdict on one task. The values of several judges are averaged."""

    ask: str
    read: Callable[[Verdict], float | None]
    for_copies: float | None = field(default=None, kw_only=True)
    """If set, a copy of a reference gets this value."""
    lowest: float | None = field(default=None, kw_only=True)
    """Set if a copy would score well: the value that it gets in `Suite.without_copies`."""


@dataclass(frozen=True)
class MeasuredMetric(Metric):
    """A metric that no judge is asked for. It is read from each output's `measures`."""


@dataclass(frozen=True)
class DerivedMetric(Metric):
    """A metric computed from other metrics, either per image or from their means."""

    parts: tuple[str, ...]
    formula: Callable[..., Values]
    per_image: bool = False


def scaled(factor: float = 1) -> Callable[[Verdict], float | None]:
    return lambda verdict: None if verdict.score is None else verdict.score * factor


@dataclass(frozen=True)
class SuiteFiles:
    """The suite's data, as the user names it."""

    path: Path
    scratch: Path
    """The folder for references that are embedded in the data."""
    language: str = "en"
    rubric: str | None = None


class ReleasedVerdicts(NamedTuple):
    """An image's published verdicts, by judge."""

    model: str
    case: str
    sample: str
    verdicts: dict[str, Verdict]


class OutputName(NamedTuple):
    """What the name of a generated image says."""

    case: str
    sample: str
    model: str = ""
    """For a layout in which several models share a folder."""


NameReader = Callable[[Path, Path], OutputName | None]
"""Takes a folder of outputs, and an image's path inside it."""


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    about: str
    read: Callable[[SuiteFiles], list[Case]]
    metrics: Mapping[str, Metric]
    """A derived metric comes after its parts."""
    ranked_by: Sequence[str]
    """Models are ranked by the first of these metrics that is computed."""
    breakdowns: Sequence[str] | None = None
    """Fields, or two joined by `+`. By default, every field with a few values."""
    by_default: Sequence[str] | None = None
    """The metrics that are computed unless others are named. By default, all."""
    mean_of: str | None = None
    """A field whose groups have equal weight in every mean, whatever their sizes."""
    folder: str = ""
    """The subfolder of a model's output folder that contains the images."""
    output_name: str = "{case}_{sample}.png"
    released: Callable[[SuiteFiles], list[ReleasedVerdicts]] | None = None
    upstream_names: Callable[[SuiteFiles, Sequence[Case]], NameReader] | None = None
    """Reads another published layout of outputs. It is given the selected cases."""
    has_collages: bool = False
    """Whether `NAME` beside `NAME_0` and `NAME_1` is a collage of those samples."""
    parts: Sequence[str] = ()
    """Fields that divide the cases. A model needs only the parts of which it has an image."""
    ranked_within: str | None = None
    """A field whose groups each have their own ranking."""
    min_subjects: int = 2
    """With fewer subjects, the images are resampled in their place."""

    def without_copies(self) -> Self:
        """The suite with a twin of each metric that rewards copying. The twins rank the models."""
        metrics: dict[str, Metric] = {}

        def twin(name: str) -> str:
            return name + ORIGINAL if name + ORIGINAL in metrics else name

        for name, metric in self.metrics.items():
            title = f"{metric.title} without copies"
            about = f"The same as {metric.title}, except that a copy of a reference"
            if isinstance(metric, VerdictMetric) and metric.lowest is not None:
                about += f" counts as {metric.lowest:g}"
                metric, lowest = replace(metric, lowest=None), metric.lowest
                metrics[name + ORIGINAL] = replace(
                    metric, title=title, about=about, for_copies=lowest
                )
            elif isinstance(metric, DerivedMetric) and any(twin(p) != p for p in metric.parts):
                about += " gets the lowest score for its subject"
                parts = tuple(map(twin, metric.parts))
                metrics[name + ORIGINAL] = replace(metric, title=title, about=about, parts=parts)
            metrics[name] = metric
        ranked_by = dict.fromkeys([*map(twin, self.ranked_by), *self.ranked_by])
        return replace(self, metrics=metrics, ranked_by=list(ranked_by))

    def asks_behind(self, metric: str) -> set[str]:
        if isinstance(definition := self.metrics[metric], VerdictMetric):
            return {definition.ask}
        parts = definition.parts if isinstance(definition, DerivedMetric) else ()
        return set().union(*map(self.asks_behind, parts))


class SuiteRow(Row, ExtensibleRecord):
    """A row of a suite's file, which need not have an id."""

    id: str = ""


def is_case_list(path: Path) -> bool:
    """Whether --cases wrote it."""
    return bool(re.match(r'\{"id": ".*", "sample": 0, "subject": ', next(read_lines(path), "")))


def is_result(path: Path) -> bool:
    """Whether --cases or a leaderboard wrote it."""
    is_pairs = path.name == PAIRS_FILE and path.with_name(LEADERBOARD_FILE).exists()
    is_scores = path.parent.name == "scores" and path.parent.with_name(LEADERBOARD_FILE).exists()
    return is_pairs or is_scores or is_case_list(path)


def find_file(path: Path, *names: str) -> Path:
    """The file itself, or the first of these that the folder has."""
    for file in [path, *(path / name for name in names)]:
        if file.is_file():
            return file
    raise wrong_layout(path, names[0])


def wrong_layout(folder: Path, expected: str) -> InputError:
    if not folder.exists():
        return InputError(f"{folder} does not exist.")
    example = next((path for path in folder.rglob("[!.]*") if path.is_file()), "no file")
    return InputError(f"expected {folder / expected}, and found {example}. Check --data.")


def inside(folder: Path, name: str, place: str) -> Path:
    """The file that a manifest names. It must be inside `folder`, because it goes to a judge."""
    try:
        path = resolve_download(folder / name.strip().replace("\\", "/"))
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{place}: {name!r:.200} is not a usable path ({error}).") from error
    if not path.is_relative_to(folder.resolve()):
        raise InputError(
            f"{place}: {name!r:.200} leads outside {folder.resolve()}, by its path or by a link. "
            "Copy the image into that folder."
        )
    return path


TableRow = TypeVar("TableRow", bound=SuiteRow)


def read_table_rows(
    file: Path,
    kind: type[TableRow],
    main_columns: Sequence[str],
    convert: Callable[[Fields], Fields] = dict,
) -> list[TableRow]:
    """One error lists all the invalid rows. A file with no header is told its `main_columns`."""
    known = set(kind.model_fields)
    table = read_csv(file, known)
    if known.isdisjoint(table.columns):
        raise InputError(f"{file} needs a header, with the columns {' and '.join(main_columns)}.")

    def parse_row(origin: str, cells: Fields) -> TableRow:
        # Remove the apostrophe that stops a spreadsheet from running a cell as a formula.
        cells = {
            name: re.sub(r"^'(?=\s*[=+@-])", "", cells.get(name, "")) for name in table.columns
        }
        row = kind.model_validate(convert(cells))
        row._origin = origin
        return row

    return table.parse(parse_row)
