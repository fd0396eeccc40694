"""Reads the folders as models and cases, says how they were understood, and ranks them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sics.chat.prompts import MAX_REFERENCES
from sics.errors import InputError
from sics.io.spreadsheets import plain_name
from sics.judges.specs import JudgeArgument, JudgeSpec, as_specs, learned_references
from sics.output_folders import OutputFile, read_outputs, read_references, step_of
from sics.reports.html import shortened
from sics.reports.tables import Cell, Table
from sics.rubric import Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import counted, log, printable

from ..cases import group_cases
from ..leaderboard import Leaderboard
from ..outputs import ModelOutputs, Output, unreadable_references
from ..run import LEFT_OUT_FILE, BenchmarkRun, claim_leaderboard
from ..scorers import MetricModels
from ..sheets import Grid, find_sheets, stitched_sample, unstitch
from ..suites.base import Case, ScoringTask
from .prompts import FoundPrompt, find_prompts, without_triggers
from .ranking import comparison_suite, recommend

if TYPE_CHECKING:  # it needs the `local` extra
    from .overfitting import OverfittingMeter

Models = dict[str, list[OutputFile]]
LeftOut = list[tuple[str, str, str]]
"""The path, kind and reason of each file that is not scored."""

_MODELS_LISTED = 12
_MIN_SHARED_NAMES = 0.5
_NUMBERED_PHOTO = re.compile(r"(img|image|photo|dscn?|pxl|ref|reference)?[\d_]+")


def compare_outputs(
    references: str | Path,
    outputs: Mapping[str, str | Path],
    out: str | Path,
    *,
    judges: Mapping[str, JudgeArgument] = {},
    pattern: str | None = None,
    prompts: str | Path | None = None,
    prompt_rubric: str | Path | None = None,
    max_references: int | None = None,
    rubric: str | Path | None = None,
    grid: str | None = None,
    panel: int | None = None,
    allow_copies: bool = False,
    cache: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Leaderboard:
    """Rank generators or checkpoints by identity, prompt following and memorising.

    Args:
        references: One photo, or a folder with one photo or one subfolder per subject.
        outputs: Folders of generated images, by name. Each step number in a folder is a model.
        out: The folder for `report.html`, `gallery.html`, `leaderboard.json` and the scores.
        judges: The judges, by name, as for `run_benchmark`. The default is `lite`.
        pattern: Where the paths have their `{subject}`, `{model}` and `{step}`.
        prompts: A text file with one prompt per line, or a table of `file_name` and `prompt`.
            By default, each image's prompt is taken from the files beside it, or from itself.
        prompt_rubric: A rubric under which the judges score prompt following, in SigLIP's place.
        max_references: How many of a subject's photos the judge sees. The default is 7, or
            for a tuned VLM, as many as it was trained with.
        rubric: A rubric's name or file. It must compare images, and read no prompt.
        grid: The rows and columns of each file, such as `2x2`, if the outputs are grids.
        panel: The only tile of each grid to score, counted from 1.
        allow_copies: Do not count copies and memorising against a model, as for image editing.
        cache: Whether to read and store cached verdicts.
        overwrite: Start again, even if work in `out` is lost.
        **options: Passed to `load_judge`, such as `device`.

    Returns:
        The contents of `leaderboard.json`.

    Example:
        >>> board = sics.compare_outputs("dog.jpg", {"lora": "samples"}, "board")
        >>> best, why = next(iter(board.models)), board.recommendation
    """
    references, out, loaded = Path(references).expanduser(), Path(out), load_rubric(rubric)
    if loaded.roles.reference is None or loaded.roles.prompt is not None:
        raise InputError(f"{loaded.name} does not judge by the images alone. Use `sics bench`.")
    if not outputs:
        raise InputError("give one or more folders of generated images.")
    asked = load_rubric(prompt_rubric) if prompt_rubric else None
    if asked and (asked.roles.prompt is None or asked.dimensions):
        raise InputError(f"--prompt-rubric: {asked.name} does not give one score for a prompt.")
    tiling = Grid.parse(grid, panel)
    folders = {name: Path(folder).expanduser() for name, folder in outputs.items()}
    photos = _read_photos(references, list(folders.values()))
    models, left_out = _find_models(folders, photos, pattern, skip=[references, out])
    if not tiling:
        left_out += _remove_sheets(models)
    found = find_prompts(models, folders.values(), Path(prompts).expanduser() if prompts else None)
    foreign = [] if asked else [path for path in found if not _is_latin(found[path].text)]
    for path in foreign:
        del found[path]
    specs = as_specs(judges, options.get("api_key"))
    limit = max_references or _reference_limit(specs, options.get("api_key"))
    cases, entries, notes = _as_cases(models, photos, found, loaded, asked, limit)
    if not max_references and limit < min(MAX_REFERENCES, max(map(len, photos.values()))):
        notes.append(
            f"The judge sees {counted(limit, 'photo')} of each subject, because it is not known "
            "to be trained with more. --max-references changes that."
        )
    for problem in unreadable_references(cases):
        raise InputError(f"{problem}. Replace or remove this reference.")
    has_prompts = any(output.prompt for entry in entries for output in entry.outputs)
    if asked and not has_prompts:
        raise InputError("--prompt-rubric needs the images' prompts. Add --prompts FILE.")
    notes += _on_layout(models, left_out, tiling)
    if foreign:
        notes.append(
            f"The prompts of {counted(len(foreign), 'image')} are left out, because SigLIP reads "
            "only English. A chat model can score them, with --prompt-rubric."
        )
    paths = (file.path for files in models.values() for file in files)
    if whole := tiling.single_pictures(paths) if tiling else set():
        notes.append(
            f"--grid leaves {counted(len(whole), 'image')} whole, because each is one picture of "
            f"the size of a tile. The first: {printable(min(whole))}"
        )
    with claim_leaderboard(out, overwrite) as output:
        log.info(_describe(photos, models, found))
        meter = _load_meter(options.get("device"), cache, notes)
        measured = ["memorising"] * bool(meter and not allow_copies)
        measured += ["pf"] * bool(meter and meter.reads_prompts and has_prompts and not asked)
        suite = comparison_suite(loaded, allow_copies, measured + ["pf"] * bool(asked), asked)
        entries = [tiling.split(e, out, whole) if tiling else unstitch(e, out) for e in entries]
        groups = group_cases(suite, cases)
        metrics = ["sp", "pf"] if asked else []  # so that a judge that reads no prompt is refused
        run = BenchmarkRun(suite, cases, groups, entries, output, metrics, notes, left_out=left_out)
        run.allow_copies, run.recommend = allow_copies, recommend
        if meter and measured:
            run.add_measures = partial(meter.measure, cases=cases, metrics=measured)
        return run.run(specs, MetricModels(), cache, **options)


def _is_latin(text: str) -> bool:
    letters = [*filter(str.isalpha, text)]
    return sum(map(str.isascii, letters)) >= 0.7 * len(letters)


def _load_meter(device: str | None, cache: bool, notes: list[str]) -> "OverfittingMeter | None":
    """A remote judge works without lite's encoders. The recommendation then says what it lacks."""
    try:
        require("local")
        from .overfitting import OverfittingMeter

        return OverfittingMeter(device, cache)
    except InputError as error:
        notes.append(f"Overfitting is not measured, because {error}")
        return None


def _describe(
    photos: Mapping[str, list[Path]], models: Models, prompts: Mapping[Path, FoundPrompt]
) -> str:
    subjects = (f"{name} ({counted(len(paths), 'photo')})" for name, paths in photos.items())
    rows: list[list[Cell]] = []
    for name in sorted(models, key=lambda name: step_of(name) or (name, 0))[:_MODELS_LISTED]:
        own = [prompts[file.path] for file in models[name] if file.path in prompts]
        source = f"{len(own)} from {own[0].source}: {own[0].text}" if own else "none of its own"
        count = len({file.subject for file in models[name]})
        example = "/".join(models[name][0].path.parts[-2:])
        rows.append([name, count, len(models[name]), example[-60:], shortened(source, 70)])
    table = Table(["Model", "Subjects", "Images", "Such as", "Prompts"], rows).text()
    more = f"\n… and {len(models) - len(rows)} more models" if len(models) > len(rows) else ""
    return printable(f"References: {shortened(', '.join(subjects), 300)}\n{table}{more}")


def _on_layout(models: Models, left_out: LeftOut, tiling: Grid | None) -> Iterator[str]:
    for kind, count in Counter(kind for _, kind, _ in left_out).items():
        path, _, cause = next(row for row in left_out if row[1] == kind)
        count_text = counted(count, f"{kind} image")
        yield f"Left out {count_text}. All are in {LEFT_OUT_FILE}. The first: {path}: {cause}"
    if len(models) == 1:
        yield "The images count as one model. If their names tell several, add --pattern."
    if not tiling and any(stitched_sample(f.path) for files in models.values() for f in files):
        yield "SimpleTuner has put other pictures beside its samples. The rightmost one is scored."


def _remove_sheets(models: Models) -> LeftOut:
    """Leave out an overview among a model's images, and refuse a model whose images are sheets."""
    left_out = []
    for name, files in models.items():
        sheets = find_sheets(file.path for file in files if not stitched_sample(file.path))
        for path, grid in sheets.items():
            size = f"{grid.rows}x{grid.columns}"
            if 2 * len(sheets) > len(files):
                raise InputError(
                    f"the images of {name}, such as {path}, are sheets of {size} pictures. Add "
                    f"--grid {size} to score each picture, and --panel {grid.cells} to score only "
                    "the last. If each file is one picture, add --grid 1x1."
                )
            left_out.append((printable(path), "stitched", f"it is a sheet of {size} pictures"))
        models[name] = [file for file in files if file.path not in sheets]
    return left_out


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
) -> tuple[Models, LeftOut]:
    """Each model's files, and the files that have no subject."""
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


def _case_keys(models: Models, prompts: Mapping[Path, FoundPrompt]) -> dict[Path, tuple[str, str]]:
    """The name and the prompt that make each file's case, as far as the models share them."""
    wordings: dict[Path, str] = {}
    for files in models.values():
        own = {file.path: prompts[file.path].text for file in files if file.path in prompts}
        wordings |= {path: without_triggers([text], bool)[text] for path, text in own.items()}
    for by_name, by_prompt in (True, True), (True, False), (False, True):
        keys = {
            file.path: (file.case * by_name, wordings.get(file.path, "") * by_prompt)
            for files in models.values()
            for file in files
        }
        sets = [{(file.subject, keys[file.path]) for file in files} for files in models.values()]
        if len(set.intersection(*sets)) >= _MIN_SHARED_NAMES * min(map(len, sets)):
            return keys
    return dict.fromkeys(keys, ("", ""))


def _as_cases(
    models: Models,
    photos: Mapping[str, list[Path]],
    prompts: Mapping[Path, FoundPrompt],
    rubric: Rubric,
    prompt_rubric: Rubric | None,
    max_references: int,
) -> tuple[list[Case], list[ModelOutputs], list[str]]:
    """A case is a file name or a prompt that the models share. Failing that, it is a subject."""
    keys, members = _case_keys(models, prompts), defaultdict(list)
    for model, files in models.items():
        for file in files:
            members[file.subject, *keys[file.path]].append((model, file))
    entries = {name: ModelOutputs(name, [], has_manifest=False) for name in models}
    cases: list[Case] = []
    ids, unprompted = Counter[str](), list[Path]()
    for (subject, name, wording), both in members.items():
        texts = {file.path: prompts[file.path].text for _, file in both if file.path in prompts}
        prompt = next(iter(texts.values())) if texts and (name or wording) else None
        # Prompt following counts in a case for all of its models, or for none.
        if lacking := [file.path for _, file in both if not (prompt or file.path in texts)]:
            texts, unprompted = {}, unprompted + lacking
        samples = Counter[str]()
        for model, file in both:
            output = Output(len(cases), str(samples[model]), file.path)
            output.prompt = texts.get(file.path, prompt)
            entries[model].outputs.append(output)
            samples[model] += 1
        own, name = tuple(photos[subject]), name or shortened(wording, 80)
        shown = own[: min(max_references, MAX_REFERENCES)]
        asks = {"sp": ScoringTask(rubric, shown)}
        if prompt_rubric and texts:
            asks["pf"] = ScoringTask(prompt_rubric, shown if prompt_rubric.roles.reference else ())
        case_id = (name if plain_name(subject) in plain_name(name) else f"{subject}/{name}").strip(
            "/"
        )
        ids[case_id] += 1
        case_id += f" ({ids[case_id]})" if ids[case_id] > 1 else ""
        cases.append(Case(printable(case_id), printable(subject), own, prompt, asks))
    notes = []
    if prompts and unprompted:
        notes.append(
            f"No prompt was found for {counted(len(unprompted), 'image')}, so their cases are "
            f"ranked without prompt following. The first: {printable(unprompted[0])}"
        )
    if not any(name for name, _ in keys.values()):
        by = "prompt" if any(wording for _, wording in keys.values()) else "subject"
        note = f"The models' file names differ, so each image is compared with all of its {by}."
        if len(counts := {len(files) for files in models.values()}) > 1:
            note += (
                f" They have from {min(counts)} to {max(counts)} images. If a model's worst images "
                "were removed, its rank is too good."
            )
        notes.append(note)
    return cases, list(entries.values()), notes
