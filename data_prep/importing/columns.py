"""What every format's reader shares: the options, its result, and which column is which field."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sics.errors import InputError, PairError
from sics.io.jsonl import MAX_FILE_BYTES
from sics.io.spreadsheets import Fields, Rows, plain_name
from sics.preferences import FIELD as PREFERENCES
from sics.records import Source

from .answer_lists import RESPONSES, SCORE_LISTS, read_answers

_SUFFIXES = ("", "_image", "_img", "_path", "_file", "_image_path")
# The first name of each field takes priority over its other names.
_NAMES = {
    "id": ["id", "pair_id"],
    "reference": [start + end for start in ("reference", "ref") for end in _SUFFIXES],
    "generated": [start + end for start in ("generated", "gen", "output") for end in _SUFFIXES],
    "images": ["images"],
    "subject": ["subject", "subject_name", "subject_id"],
    "generator": ["generator"],
    "prompt": ["prompt"],
    "ratings": ["ratings"],
    "score": ["score", "rating"],
    "explanation": ["explanation", "reason", "rationale"],
    "rater": ["rater", "rater_id", "rater_name", "annotator", "annotator_id"],
    "source": ["source"],
}
COMPARISON_NAMES = {
    "image_a": ["image_a", "img_a", "output_a", "generated_a", "image_1", "image1", "left", "a"],
    "image_b": ["image_b", "img_b", "output_b", "generated_b", "image_2", "image2", "right", "b"],
    "winner": ["winner", "choice", "preference", "preferred", "better"],
    "chosen": ["chosen", "chosen_image", "winner"],
    "rejected": ["rejected", "rejected_image", "loser"],
    "rank": ["rank", "ranking", "place"],
}
WORKER_COLUMNS = ("workerid", "worker_id", "assignment_worker_id", "worker")
RESPONSE_COLUMNS = ("responseid", "respondent_id")
STATUS = "status"
_FORM_COLUMNS = ("timestamp", "start_time", "email", "email_address", "startdate", "enddate")
_KNOWN = {*COMPARISON_NAMES, *_FORM_COLUMNS, *(name for names in _NAMES.values() for name in names)}
_KNOWN |= {*WORKER_COLUMNS, *RESPONSE_COLUMNS, *SCORE_LISTS}
_RATING_FIELDS = ("score", "explanation", "rater", "source")
_RATER = re.compile(r"(?:rater|annotator|score|rating)(?:_?(\d+)|_([a-z]))(?:_score)?")


@dataclass(frozen=True)
class ReadOptions:
    """How `import_pairs` reads the files.

    Args:
        columns: The column for each field. An empty name means that no column is that field.
        raters: The columns of scores, in a table with one column per rater.
        part: A workbook's sheet, or a dataset's split.
        images: The base folder of image paths. The default is the folder of each file.
        references: A folder with one photo, or one subfolder, per subject.
        pattern: Where the paths of generated images have their `{subject}`, `{model}` and `{step}`.
        ranks: Whether the numbers in a form's export are ranks, and not scores.

    Returns:
        Options to pass to `import_pairs` as `layout`.

    Example:
        >>> layout = sics.ReadOptions(columns={"score": "Grade"}, images="photos")
        >>> sics.import_pairs("ratings.csv", "pairs.jsonl", layout)
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    raters: Sequence[str] = ()
    part: str | None = None
    images: str | Path | None = None
    references: str | Path | None = None
    pattern: str | None = None
    ranks: bool = False


class Rank(NamedTuple):
    """An image's place among those that one rater compared. The lowest is the best."""

    group: object
    place: float
    details: Fields
    """The rater, the source and any explanation."""


@dataclass(frozen=True)
class ParsedSource:
    format: str
    rows: Rows
    convert: Callable[[Fields], Fields] = dict
    """Raises `PairError` for a row that it refuses, and `LeftOutError` for one to skip."""
    scale: tuple[float, float] | None = None
    source: Source | None = None
    note: str | None = None
    split: Callable[[Fields], list[tuple[Fields, Rank | None]]] | None = None
    """Replaces `convert` where a row has several pairs, or a rank."""
    shows_rubric: bool = False
    """Whether the raters are known to have used the rubric's own scale."""


class LeftOutError(PairError):
    """A row is skipped. The message is the reason, and rows are counted by reason."""


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 2**20
        raise InputError(f"{path} is larger than {limit} MiB. Split it, or save it as Parquet.")


def choose_part(place: object, names: Sequence[str], wanted: str | None, kind: str) -> str:
    for name in names:
        if plain_name(name) == plain_name(wanted) if wanted else len(names) == 1:
            return name
    raise InputError(f"{place} has the {kind}s {', '.join(names)}. Name one with --{kind}.")


def field_named(name: str) -> str | None:
    """The field that a column of this name has."""
    return next((f for f, names in (_NAMES | COMPARISON_NAMES).items() if name in names), None)


class KnownColumns:
    """The names that mark a row as the header."""

    def __init__(self, layout: ReadOptions) -> None:
        self._names = _KNOWN | {*map(plain_name, [*layout.columns.values(), *layout.raters, "uid"])}

    def __contains__(self, name: object) -> bool:
        return name in self._names or bool(_RATER.fullmatch(str(name)))


class ColumnMapping:
    def __init__(self, place: object, columns: Sequence[str], layout: ReadOptions) -> None:
        self._place, self._columns = place, columns
        if unknown := layout.columns.keys() - {*_NAMES, STATUS}:
            fields = ", ".join([*_NAMES, STATUS, *COMPARISON_NAMES])
            raise InputError(f"--column: no field {min(unknown)!r}. Use: {fields}.")
        explicit = {field: name and self._existing(name) for field, name in layout.columns.items()}
        self._status = explicit.pop(STATUS, None)
        raters = {self._existing(name): name.strip() for name in layout.raters}
        taken = {*explicit.values(), *raters}
        detected = {field: self._find(field, taken) for field in _NAMES if field not in explicit}
        self._fields = {field: name for field, name in (detected | explicit).items() if name}
        if not (raters or "score" in explicit):
            raters = {name: name for name in columns if _RATER.fullmatch(name)}
            if raters and "score" in self._fields:
                raise self._error(
                    "either the score column or those of the raters could contain the ratings. "
                    f"Add --raters {','.join(raters)} or --column score={self._fields['score']}"
                )
        has_scores = raters or "score" in explicit or self._fields.keys() & {"score", "ratings"}
        if not has_scores and len(lists := self._score_lists()) == 1:
            self._fields["score"] = lists[0]
        self._raters = {name: (rater, self._explanation_of(name)) for name, rater in raters.items()}
        if raters:
            self._fields = {f: n for f, n in self._fields.items() if f not in ("score", "rater")}
        explanations = [column for _, column in self._raters.values()]
        used = {*self._fields.values(), *raters, *explanations}
        self._others = [name for name in columns if name not in used]
        missed = [name for name in self._others if name.startswith(("rater", "annotator"))]
        missed = [name for name in missed if not name.endswith(STATUS)]
        if missed and raters and not layout.raters:
            raise self._error(
                f"the column {missed[0]} looks like another rater's scores. "
                "List every rater's column with --raters"
            )
        self._check("score" in explicit)

    @property
    def note(self) -> str:
        scores = [*self._raters] or [self._fields.get("score") or self._fields.get("ratings") or ""]
        others = f" Copied unchanged: {', '.join(self._others):.300}." if self._others else ""
        if scores[0] in COMPARISON_NAMES["rank"]:
            others += " A higher number is read as better. For ranks, use --column rank=NAME."
        return f"Scores are from: {', '.join(filter(None, scores)) or 'no column'}.{others}"

    def _check(self, score_is_explicit: bool) -> None:
        fields = self._fields.keys()
        rated = self._raters or fields & {"score", "ratings"} or PREFERENCES in self._others
        if not (fields & {"generated", "images"} or ("id" in fields and rated)):
            raise self._error("no column of generated images. Add --column generated=NAME")
        if not (rated or score_is_explicit) and (self._others or fields & set(_RATING_FIELDS)):
            raise self._error(
                "no column of scores. Add --column score=NAME, or --raters A,B for one column "
                "per rater, or `--column score=` if the pairs are unrated"
            )

    def __call__(self, row: Fields) -> Fields:
        fields = {field: row.get(name) for field, name in self._fields.items()}
        rating = {field: fields.pop(field, None) for field in _RATING_FIELDS}
        if "images" in fields and "generated" not in fields:
            if not (isinstance(images := fields.pop("images"), list) and images):
                raise PairError("images: give a list of the references, then the generated image")
            *fields["reference"], fields["generated"] = images
        ratings = [
            rating
            | {"rater": rater, "score": row.get(name)}
            | ({"explanation": row.get(explanation)} if explanation else {})
            for name, (rater, explanation) in self._raters.items()
        ]
        answers, used = read_answers(row, self._fields, self._status)
        fields["ratings"] = answers or fields.get("ratings") or ratings or [rating]
        others = (name for name in self._others if name not in used)
        # Rename a column that has a field's name if the user said that it is not that field.
        return {f"{n}_column" if n in _NAMES else n: row.get(n) for n in others} | fields

    def _score_lists(self) -> list[str]:
        """The columns that may have a list of scores in each row."""
        names = [name for name in self._columns if name in SCORE_LISTS or name.endswith(RESPONSES)]
        names = [n for n in names if n.removesuffix(RESPONSES) not in _NAMES["explanation"]]
        return [name for name in names if name in SCORE_LISTS] or names

    def _find(self, field: str, taken: set[str]) -> str | None:
        names = [name for name in _NAMES[field] if name in self._columns and name not in taken]
        if len(names) > 1 and names[0] != field:
            raise self._error(
                f"{' or '.join(names)} could be the {field}. Add --column {field}=NAME"
            )
        others = {"rater": WORKER_COLUMNS, "explanation": [n + RESPONSES for n in _NAMES[field]]}
        names += [n for n in others.get(field, ()) if n in self._columns and n not in taken]
        return names[0] if names else None

    def _explanation_of(self, column: str) -> str | None:
        numbered = _RATER.fullmatch(column)
        rater = column.removesuffix("_score").removeprefix("score_")
        for key in (rater, *filter(None, numbered.groups() if numbered else ())):
            for word in _NAMES["explanation"]:
                for name in (f"{key}_{word}", f"{word}_{key}", f"{word}{key}"):
                    if name in self._columns:
                        return name
        return None

    def _existing(self, name: str) -> str:
        for column in plain_name(name), plain_name(name) + RESPONSES:
            if column in self._columns:
                return column
        raise self._error(f"no column {name!r}")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._place}: {cause}. Its columns: {', '.join(self._columns):.500}.")
