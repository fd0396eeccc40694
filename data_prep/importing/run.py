"""Converts users' files to a pairs file, and accounts for every row."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from sics.errors import InputError, PairError, describe, refuse
from sics.images.duplicates import ImageIndex
from sics.io.files import check_outputs, reporting_full_disk, scratch_in
from sics.io.outputs import claim
from sics.io.spreadsheets import Fields, as_text, is_blank, plain_name
from sics.output_folders import read_references
from sics.pairs import pair_files, pair_row
from sics.preferences import labelled, preferences_of, set_preferences
from sics.records import Pair, Rating
from sics.rubric import Rubric

from ..namesakes import Namesakes, settle_namesakes
from ..usable import QuickFingerprints
from .columns import STATUS, LeftOutError, ParsedSource, Rank, ReadOptions
from .exports import is_rated_pair, not_submitted
from .formats import open_source, read_image_folder
from .image_paths import ImageResolver
from .merging import UNNAMED, Rankings, RowMerger
from .ratings import Assumptions, RatingOptions, read_ratings, read_source

_TEXT_FIELDS = ("id", "subject", "generator", "prompt")


@dataclass
class ImportSummary:
    """`read` is the sum of `used`, `left_out` and `refused`."""

    pairs: list[Pair] = field(default_factory=list)
    read: int = 0
    used: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    refused: list[str] = field(default_factory=list)
    unscored: int = 0
    """The number of used rows that have no score."""
    ratings_left_out: Counter[str] = field(default_factory=Counter)
    """The number of ratings that each status or `without` rule removed from the used rows."""
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None


def import_pairs(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    layout: ReadOptions | None = None,
    meaning: RatingOptions | None = None,
    *,
    skip_refused: bool = False,
    namesakes: Namesakes | None = None,
    overwrite: bool = False,
) -> ImportSummary:
    """Convert tables, other tools' files, folders of images or hub datasets to a pairs file.

    Rows with the same id become one pair.

    Args:
        sources: A file, a folder or a dataset's hub id, or a list of them.
        out: The pairs file to write. Embedded images go to a folder next to it.
        layout: Which columns to read, and where the images are.
        meaning: The rubric, scale and source of the ratings.
        skip_refused: Import the valid rows and list the others. By default, a bad row raises
            `InputError` and nothing is written.
        namesakes: As for `build_dataset`.
        overwrite: Allow other work in `out` to be replaced.

    Returns:
        The pairs, the row counts, and notes on what was assumed.

    Example:
        >>> summary = sics.import_pairs("ratings.csv", "pairs.jsonl")
        >>> len(summary.pairs), summary.refused
    """
    paths = [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))
    out, layout, meaning = Path(out), layout or ReadOptions(), meaning or RatingOptions()
    store = out.parent.resolve() / f"{out.stem}-images"
    with (
        claim(out, inputs=paths, overwrite=overwrite) as output,
        reporting_full_disk(out.parent),
        scratch_in(output.path.parent, output.path.name) as scratch,
    ):
        searched = [Path(folder) for folder in (layout.images, layout.references) if folder]
        images = ImageResolver(scratch / store.name, store, searched)
        summary = _read_sources(paths, layout, meaning, images, namesakes, skip_refused)
        if summary.refused and not (skip_refused and summary.pairs):
            advice = f"Refused {len(summary.refused)} of {summary.read} rows, and wrote nothing."
            advice += " --skip-refused imports the others." if summary.pairs else ""
            raise InputError(*summary.refused, remedy=advice)
        if not summary.pairs:
            reasons = "".join(f" Left out for {why}: {n}." for why, n in summary.left_out.items())
            raise InputError(f"{paths[0]} has no rows to import.{reasons}")
        check_outputs([out], (image for pair in summary.pairs for image in pair_files(pair)))
        rows = [pair_row(pair, out.parent) for pair in summary.pairs]
        output.check_rows(rows)
        images.keep()
        output.write_rows(rows)
    return summary


def pair_folders(
    references: Path, outputs: Path, *more: Path, pattern: str | None = None
) -> list[Pair]:
    """Pair each generated image with a photo of the subject that its path names."""
    folders = [outputs, *more]
    sources = (read_image_folder(folder, references, pattern, folders) for folder in folders)
    rows = [row for source in sources for row in source.rows]
    if problems := [f"{origin}: {row}" for origin, row in rows if isinstance(row, PairError)]:
        advice = "To leave them out, make the pairs with `sics data import --skip-refused`."
        raise InputError(*problems, remedy=advice)
    return [Pair.model_validate(row) for _, row in rows]


def _read_sources(
    sources: list[Path],
    layout: ReadOptions,
    meaning: RatingOptions,
    images: ImageResolver,
    namesakes: Namesakes | None,
    skip_refused: bool,
) -> ImportSummary:
    summary, merger, rankings = ImportSummary(), RowMerger(), Rankings()
    photos = read_references(Path(layout.references)) if layout.references else {}
    references = {plain_name(subject): paths[:1] for subject, paths in photos.items()}
    files: list[list[Pair]] = []
    unsettled: list[str] = []
    origins: dict[str, list[str]] = {}

    def add_row(
        assumed: Assumptions, folder: Path, parsed: ParsedSource, origin: str, row: Fields
    ) -> bool:
        """Returns whether the row has a label."""
        ready, path = [], assumed.path
        for fields, rank in parsed.split(row) if parsed.split else [(parsed.convert(row), None)]:
            if layout.columns.get(STATUS) != "":
                _keep_submitted(fields, summary)
            ratings = read_ratings(fields, parsed, meaning, assumed)
            pair = _make_pair(fields, folder, images, ratings)
            pair.reference = pair.reference or references.get(plain_name(pair.subject), [])
            pair._origin = origin
            _leave_out(pair, rank, meaning, summary)
            if not pair.generated and "generated" in fields and pair.id not in merger.pairs:
                raise PairError("no generated image. Add its path, or remove the row.")
            source = rank and read_source(rank.details, meaning, assumed)
            ready.append((pair, rank, source))
        for pair, rank, source in ready:
            merger.add(pair, _default_id(pair, folder), path.stem if len(sources) > 1 else None)
            files[-1].append(merger.pairs[pair.id])
            origins.setdefault(pair.id, []).append(origin)
            if rank:
                rankings.add(merger.pairs[pair.id], rank, str(source), path)
        return any(pair.ratings or rank or preferences_of(pair) for pair, rank, _ in ready)

    for path in sources:
        parsed = open_source(str(path), layout, sources)
        summary.note(f"Read {path} as {parsed.format}. {parsed.note or ''}".strip())
        folder = Path(layout.images or (path if path.is_dir() else path.parent))
        assumed = Assumptions(path, summary.note, layout.columns.get("score", ""))
        is_pairs_file = False
        files.append([])
        for origin, row in parsed.rows:
            summary.read += 1
            try:
                if isinstance(row, PairError):
                    raise row
                is_pairs_file |= is_rated_pair(row)
                summary.unscored += not add_row(assumed, folder, parsed, origin, row)
            except LeftOutError as reason:
                summary.left_out[str(reason)] += 1
            except PairError as error:
                summary.refused.append(f"{origin}: {error}")
            else:
                summary.used += 1
        if is_pairs_file or parsed.shows_rubric:
            assumed.scores.clear()
        problems = assumed.problems(meaning.loaded_rubric)
        unsettled += (f"{text} {parsed.note or ''}".strip() for text in problems)
    if skip_refused or not summary.refused:  # a refused row may be the one that settles it
        refuse(unsettled)
        _check_model_raters(list(merger.pairs.values()), meaning)
        settle_namesakes(files, namesakes, ImageIndex())
    rules = [f"{name}={value}" for name, value in meaning.without]
    for rule, removed in (+summary.ratings_left_out).items():
        summary.note(f"Ratings left out of the rows that were used, for {rule}: {removed}.")
    left_out = summary.left_out + summary.ratings_left_out
    statuses = {plain_name(reason) for reason in left_out if "=" in reason and reason not in rules}
    if statuses:
        summary.note("To import the answers of every status, add `--column status=`.")
    for rule in rules:
        if not (left_out[rule] or plain_name(rule) in statuses or summary.refused):
            raise InputError(f"--without {rule} matches no pair and no rating. Check its spelling.")
    summary.pairs = list(merger.pairs.values())
    _refuse_unreadable(summary, origins)
    _add_notes(summary, merger, images, meaning.loaded_rubric)
    return summary


def _keep_submitted(fields: Fields, summary: ImportSummary) -> None:
    """Of a row's several answers, each may have its own status."""
    if not isinstance(answers := fields.get("ratings"), list):
        return
    reasons = [not_submitted(a, a) if isinstance(a, dict) else None for a in answers]
    if reasons and all(reasons):
        raise LeftOutError(str(reasons[0]))
    summary.ratings_left_out.update(filter(None, reasons))
    fields["ratings"] = [a for a, reason in zip(answers, reasons, strict=True) if not reason]


def _refuse_unreadable(summary: ImportSummary, origins: dict[str, list[str]]) -> None:
    """A pair with a broken image cannot be rated or scored. If it has a label, that is kept."""
    (index := QuickFingerprints()).check(summary.pairs)
    errors = {path: error for path, error in index.errors.items() if os.path.isfile(path)}  # noqa: PTH113
    kept, refused = {pair.id for pair in labelled(summary.pairs)}, dict[str, str]()
    for pair in summary.pairs:
        error = next((errors[image] for image in pair.images if image in errors), None)
        if error and pair.id not in kept:
            refused |= dict.fromkeys(origins[pair.id], error)
        else:
            kept.add(pair.id)
    summary.pairs = [pair for pair in summary.pairs if pair.id in kept]
    summary.refused += (f"{row}: {error}. Replace or remove it." for row, error in refused.items())
    summary.used -= len(refused)
    summary.unscored -= len(refused)
    if broken := [path for path in errors if any(path in pair.images for pair in summary.pairs)]:
        summary.note(
            f"Rated images that cannot be read: {len(broken)}. {errors[broken[0]]}. Their ratings "
            "are kept, but `sics rate` and `sics data build` refuse them until you replace them."
        )


def _check_model_raters(pairs: Sequence[Pair], meaning: RatingOptions) -> None:
    raters = {plain_name(rating.rater) for pair in pairs for rating in pair.ratings}
    raters |= {plain_name(choice.rater) for pair in pairs for choice in preferences_of(pair)}
    for name in meaning.model_raters if not meaning.without else ():
        if plain_name(name) not in raters:
            raise InputError(f"--model-raters: no rater is named {name!r}. Check its spelling.")


def _make_pair(fields: Fields, folder: Path, images: ImageResolver, ratings: list[Fields]) -> Pair:
    values = {name: value for name, value in fields.items() if not is_blank(value)}
    values |= {name: as_text(fields.get(name)) for name in _TEXT_FIELDS}
    values["reference"] = images.paths(fields.get("reference"), folder)
    values["generated"] = images.path(fields.get("generated"), folder)
    if not (values["id"] or values["generated"]):
        raise PairError("no id and no generated image. Add one, or remove the row.")
    for name, value in values.items():
        if isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value):
            values[name] = str(images.path(value, folder))
    try:
        pair = Pair.model_validate(values | {"id": values["id"] or UNNAMED, "ratings": ratings})
        pair.model_dump_json()
        preferences_of(pair)
    except ValidationError as error:
        raise PairError(describe(error)) from error
    except PydanticSerializationError as error:
        raise PairError("contains half of an emoji, or a value that is not text") from error
    return pair


def _default_id(pair: Pair, folder: Path) -> str:
    image, folder = pair.generated or Path(), folder.resolve()
    return image.relative_to(folder).as_posix() if image.is_relative_to(folder) else image.name


def _leave_out(
    pair: Pair, rank: Rank | None, meaning: RatingOptions, summary: ImportSummary
) -> None:
    for name, value in meaning.without:
        preferences = preferences_of(pair)
        remaining = [r for r in pair.ratings if not _has(r, name, value)]
        if (
            _has(pair, name, value)
            or (rank and _has(rank.details, name, value))
            or (pair.ratings and not (remaining or preferences))
        ):
            raise LeftOutError(f"{name}={value}")
        summary.ratings_left_out[f"{name}={value}"] += len(pair.ratings) - len(remaining)
        pair.ratings = remaining
        kept = [entry for entry in preferences if not _has(entry.model_dump(), name, value)]
        summary.ratings_left_out[f"{name}={value}"] += len(preferences) - len(kept)
        set_preferences(pair, kept)


def _has(record: Pair | Rating | Fields, name: str, value: str) -> bool:
    return plain_name(str(dict(record).get(plain_name(name), ""))) == plain_name(value)


def _add_notes(
    summary: ImportSummary, merger: RowMerger, images: ImageResolver, rubric: Rubric
) -> None:
    for by_name_only, how in [(False, "the ends of their paths"), (True, "their file names alone")]:
        matches = [
            f"{written} is {path}"
            for path, written in images.moved.items()
            if by_name_only != written.endswith(f"/{path.parent.name}/{path.name}")
        ]
        if matches:
            summary.note(f"Images found by {how}: {len(matches)}. {matches[0]}")
    if images.missing:
        summary.note(
            f"Images that do not exist: {len(images.missing)}, such as "
            f"{next(iter(images.missing))}. --images DIR sets their base folder."
        )
    under_rubric = [
        p for p in summary.pairs if {r.rubric for r in p.ratings} <= {None, rubric.name}
    ]
    if count := sum(not pair.generated for pair in summary.pairs):
        summary.note(
            f"Pairs with no images: {count}. They work with `sics align --scores`, not training. "
            "For a benchmark, add --images DIR. For a table, add --column generated=NAME."
        )
    elif rubric.roles.reference and (count := sum(not p.reference for p in under_rubric)):
        summary.note(
            f"Pairs with no reference: {count}. Fill it in, or add --column reference=NAME, or "
            "--references DIR with a photo named after each subject."
        )
    if repeats := merger.repeats:
        summary.note(
            f"Pairs with the same images as another pair: {repeats}. "
            "If the ids identify ratings and not pairs, add `--column id=`."
        )
