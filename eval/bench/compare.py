"""Builds a leaderboard from references and folders of outputs, with no manifest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sics.chat.prompts import MAX_REFERENCES
from sics.errors import InputError
from sics.io.spreadsheets import plain_name
from sics.judges.specs import JudgeArgument, JudgeSpec, as_specs, learned_references
from sics.output_folders import OutputFile, read_outputs, read_references
from sics.rubric import Rubric, load_rubric
from sics.runtime.logs import counted, log, printable

from .cases import group_cases
from .leaderboard import Leaderboard
from .outputs import Grid, ModelOutputs, Output, unreadable_references
from .run import LEFT_OUT_FILE, BenchmarkRun, claim_leaderboard
from .scorers import MetricModels
from .suites import dsh
from .suites.base import Case, Suite

_MIN_SHARED_NAMES = 0.5
_NUMBERED_PHOTO = re.compile(r"(img|image|photo|dscn?|pxl|ref|reference)?[\d_]+")


def compare_outputs(
    references: str | Path,
    outputs: Mapping[str, str | Path],
    out: str | Path,
    *,
    judges: Mapping[str, JudgeArgument] = {},
    pattern: str | None = None,
    max_references: int | None = None,
    rubric: str | Path | None = None,
    grid: str | None = None,
    allow_copies: bool = False,
    cache: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Leaderboard:
    """Rank generators or checkpoints by how well they keep their subjects.

    Args:
        references: One photo, or a folder with one photo or one subfolder per subject.
        outputs: Folders of generated images, by name. Each step number in a folder is a model.
        out: The folder for `report.html`, `gallery.html`, `leaderboard.json` and the scores.
        judges: The judges, by name, as for `run_benchmark`. The default is `lite`.
        pattern: Where the paths have their `{subject}`, `{model}` and `{step}`.
        max_references: How many of a subject's photos the judge sees. The default is 7, or
            for a tuned VLM, as many as it was trained with.
        rubric: A rubric's name or file. It must compare images, and read no prompt.
        grid: The rows and columns of each file, such as `2x2`, if the outputs are grids.
        allow_copies: Rank a copy of a reference by its score, as for image editing.
        cache: Whether to read and store cached verdicts.
        overwrite: Start again, even if work in `out` is lost.
        **options: Passed to `load_judge`, such as `device`.

    Returns:
        The contents of `leaderboard.json`.

    Example:
        >>> board = sics.compare_outputs("dog.jpg", {"lora": "samples"}, "board")
        >>> best = next(iter(board.models))
    """
    references, out, loaded = Path(references).expanduser(), Path(out), load_rubric(rubric)
    if loaded.roles.reference is None or loaded.roles.prompt is not None:
        raise InputError(f"{loaded.name} does not judge by the images alone. Use `sics bench`.")
    if not outputs:
        raise InputError("give one or more folders of generated images.")
    tiling = Grid.parse(grid) if grid else None
    folders = {name: Path(folder).expanduser() for name, folder in outputs.items()}
    photos = _read_photos(references, list(folders.values()))
    models, left_out = _find_models(folders, photos, pattern, skip=[references, out])
    specs = as_specs(judges, options.get("api_key"))
    limit = max_references or _reference_limit(specs, options.get("api_key"))
    cases, entries, notes = _as_cases(models, photos, loaded, limit)
    if not max_references and limit < min(MAX_REFERENCES, max(map(len, photos.values()))):
        notes.append(
            f"The judge sees {counted(limit, 'photo')} of each subject, because it is not known "
            "to be trained with more. --max-references changes that."
        )
    for problem in unreadable_references(cases):
        raise InputError(f"{problem}. Replace or remove this reference.")
    for kind, count in Counter(kind for _, kind, _ in left_out).items():
        path, _, cause = next(row for row in left_out if row[1] == kind)
        count_text = counted(count, f"{kind} image")
        notes.append(
            f"Left out {count_text}. All are in {LEFT_OUT_FILE}. The first: {path}: {cause}"
        )
    if len(entries) == 1:
        notes.append("The images count as one model. If their names tell several, add --pattern.")
    with claim_leaderboard(out, overwrite) as output:
        entries = [tiling.split(entry, out) for entry in entries] if tiling else entries
        suite = comparison_suite(loaded, allow_copies)
        run = BenchmarkRun(
            suite, cases, group_cases(suite, cases), entries, output, notes=notes, left_out=left_out
        )
        run.allow_copies = allow_copies
        return run.run(specs, MetricModels(), cache, **options)


def comparison_suite(rubric: Rubric, allow_copies: bool) -> Suite:
    metrics = {"sp": dsh.metrics(rubric.scale)["sp"]}
    suite = Suite("compare", "Comparison", "", lambda _: [], metrics, ["sp"])
    return suite if allow_copies else suite.without_copies()


def _reference_limit(judges: Mapping[str, JudgeSpec], api_key: str | None) -> int:
    """As many photos as every judge has learned to take."""
    limits = filter(None, (learned_references(spec, api_key) for spec in judges.values()))
    return min(limits, default=MAX_REFERENCES)


def _read_photos(references: Path, folders: Sequence[Path]) -> dict[str, list[Path]]:
    """Photos such as `00.jpg` and `IMG_4.jpg` show one subject, unless folders have their names."""
    if not references.exists():
        raise InputError(f"{references} does not exist. Give a photo, or a folder of photos.")
    photos = read_references(references)
    numbered = all(_NUMBERED_PHOTO.fullmatch(plain_name(name)) for name in photos)
    flat = all(path.parent == references.resolve() for paths in photos.values() for path in paths)
    named = (path.name in photos for folder in folders for path in folder.glob("**/"))
    if references.is_dir() and numbered and flat and not any(named):
        log.info(f"The photos in {references} have only numbers, so they count as one subject.")
        return {references.resolve().name: [path for paths in photos.values() for path in paths]}
    return photos


def _find_models(
    folders: Mapping[str, Path],
    photos: Mapping[str, list[Path]],
    pattern: str | None,
    skip: Sequence[Path],
) -> tuple[dict[str, list[OutputFile]], list[tuple[str, str, str]]]:
    """Each model's files, and the path, kind and reason of each file that has no subject."""
    models, left_out = defaultdict(list), []
    for name, folder in folders.items():
        found = read_outputs(folder, photos, pattern, split=len(folders) == 1, skip=skip)
        problems = {"unmatched": found.unmatched, "ambiguous": found.ambiguous}
        rows = [(printable(p), k, why) for k, files in problems.items() for p, why in files.items()]
        if not found.files:
            raise InputError(
                *(f"{path}: {cause}" for path, _, cause in rows),
                remedy=f"No image in {folder} has one subject. The subjects are: "
                f"{', '.join(photos):.300}. Name the photos after them, or add --pattern.",
            )
        left_out += rows
        several = len({file.model for file in found.files}) > 1
        for file in found.files:
            prefix = name if len(folders) > 1 or not (several and file.model) else ""
            model = "/".join(filter(None, [prefix, file.model if several else ""]))
            models[printable(model)].append(file)
    return models, left_out


def _as_cases(
    models: Mapping[str, list[OutputFile]],
    photos: Mapping[str, list[Path]],
    rubric: Rubric,
    max_references: int,
) -> tuple[list[Case], list[ModelOutputs], list[str]]:
    """A case is a file name that the models share. If they share few, it is a subject."""
    names = [{(file.subject, file.case) for file in files} for files in models.values()]
    by_name = len(set.intersection(*names)) >= _MIN_SHARED_NAMES * min(map(len, names))
    places: dict[tuple[str, str], int] = {}

    def as_outputs(files: list[OutputFile]) -> Iterator[Output]:
        samples = Counter[int]()
        for file in files:
            place = places.setdefault((file.subject, file.case if by_name else ""), len(places))
            yield Output(place, str(samples[place]), file.path)
            samples[place] += 1

    entries = [ModelOutputs(n, [*as_outputs(models[n])], has_manifest=False) for n in models]
    cases = []
    for subject, name in places:
        own = tuple(photos[subject])
        case_id = name if plain_name(subject) in plain_name(name) else f"{subject}/{name}"
        asks = dsh.asks(rubric, own[: min(max_references, MAX_REFERENCES)])
        cases.append(Case(printable(case_id.strip("/")), printable(subject), own, None, asks))
    note = (
        "The models' file names differ, so each image is compared with all others of its subject."
    )
    if len(counts := {len(files) for files in models.values()}) > 1:
        note += (
            f" They have from {min(counts)} to {max(counts)} images. If a model's worst images "
            "were removed, its rank is too good."
        )
    return cases, entries, [] if by_name else [note]
