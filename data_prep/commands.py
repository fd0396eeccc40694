"""`sics data`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sics.cli import options
from sics.cli.options import settings
from sics.errors import GATE_STATUS
from sics.io.spreadsheets import as_scale, plain_name
from sics.preferences import choices_in
from sics.records import Source
from sics.rubric import load_rubric
from sics.runtime.logs import counted, log

from .curation.commands import caption
from .importing.columns import ReadOptions
from .importing.ratings import RatingOptions
from .importing.run import import_pairs
from .labelling.commands import label, select
from .labelling.label_studio import CONFIG_FILE, IMAGES_FOLDER, TASKS_FILE, write_tasks
from .options import NamesakesOption, PairsArgument, PairsOut, ReferencesOption, Repeated
from .sft.build import DEFAULT_VALIDATION_SHARE, build_dataset
from .synthetic.toy_shapes import DEFAULT_SUBJECTS, draw_sample

_MAX_FINDINGS_PRINTED = 3

app = typer.Typer(name="data", help="Prepare training data.", no_args_is_help=True)


def listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


@app.command("import")
def import_(
    sources: Annotated[list[str], typer.Argument(help="Files, folders or a dataset's hub id.")],
    out: PairsOut,
    column: Annotated[
        Repeated, typer.Option(metavar="FIELD=COLUMN", help="Such as score=Grade. Repeatable.")
    ] = None,
    raters: Annotated[str, typer.Option(metavar="A,B", help="The columns of raters' scores.")] = "",
    scale: Annotated[
        str | None, typer.Option(metavar="LOW-HIGH", help="The scale of the scores in the files.")
    ] = None,
    source: Annotated[Source | None, typer.Option(help="The default kind of rater.")] = None,
    model_raters: Annotated[
        str, typer.Option(metavar="A,B", help="The raters that are models.")
    ] = "",
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Base folder of image paths.")
    ] = None,
    references: ReferencesOption = None,
    sheet: Annotated[
        str | None, typer.Option("--sheet", "--split", help="The sheet or split to read.")
    ] = None,
    without: Annotated[
        Repeated, typer.Option(metavar="FIELD=VALUE", help="Rows to leave out. Repeatable.")
    ] = None,
    skip_refused: Annotated[
        bool, typer.Option("--skip-refused", help="List bad rows, and import the others.")
    ] = False,
    rubric: options.RubricOption = None,
    pattern: options.PatternOption = None,
    ranks: Annotated[bool, typer.Option("--ranks", help="A form's numbers are ranks.")] = False,
    namesakes: NamesakesOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Turn tables, other tools' files or folders of images into a pairs file."""
    columns = {plain_name(field): name for field, name in settings(column, "--column")}
    read_options = ReadOptions(columns, listed(raters), sheet, images, references, pattern, ranks)
    limits = None if scale is None else as_scale(scale)
    left_out_by = settings(without, "--without")
    meaning = RatingOptions(load_rubric(rubric), limits, source, left_out_by, listed(model_raters))
    summary = import_pairs(
        sources,
        out,
        read_options,
        meaning,
        skip_refused=skip_refused,
        namesakes=namesakes,
        overwrite=overwrite,
    )
    for note in summary.notes:
        log.info(note)
    for problem in summary.refused:
        log.warning(f"refused {problem}")
    left_out = "".join(f" + {n} left out ({reason})" for reason, n in summary.left_out.items())
    print(
        f"{counted(summary.read, 'row')} = {summary.used - summary.unscored} rated + "
        f"{summary.unscored} with no score{left_out} + {len(summary.refused)} refused"
    )
    ratings = sum(len(pair.ratings) for pair in summary.pairs)
    choices = len(choices_in(summary.pairs))
    preferences = f" and {counted(choices, 'preference')}" if choices else ""
    print(f"{counted(len(summary.pairs), 'pair')}, with {counted(ratings, 'rating')}{preferences}")
    log.info(f"Wrote {out}")


app.command()(label)
app.command()(caption)
app.command()(select)


@app.command()
def check(
    pairs: PairsArgument,
    test: Annotated[Path | None, typer.Option(help="Test pairs, to check for leaks.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the findings.")] = Path("sics-check"),
    rubric: options.RubricsOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Find broken images, duplicates, leaks and doubtful ratings."""
    from .checks import SHEET_FILE, check_pairs

    report = check_pairs(pairs, out, test, rubric, overwrite=overwrite)
    print(*report.summary, sep="\n")
    for kind, findings in report.findings.items():
        print(f"{'problem' if findings[0].is_problem else 'suspect'}: {kind}: {len(findings)}")
        for finding in findings[:_MAX_FINDINGS_PRINTED]:
            place = f"{finding.pairs[0].origin}: " if finding.pairs else ""
            print(f"  {place}{' '.join(finding.text.split())}")
    log.info(f"Findings with images: {out / SHEET_FILE}")
    if any(findings[0].is_problem for findings in report.findings.values()):
        raise typer.Exit(GATE_STATUS)


@app.command()
def synth(
    photos: Annotated[
        Path, typer.Argument(help="A photo list, or a folder with one subfolder per subject.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the images and pairs.jsonl.")],
    subjects: Annotated[str, typer.Option(metavar="A,B", help="Use only these subjects.")] = "",
    classes: Annotated[Path | None, typer.Option(help="Lines of `subject,class`.")] = None,
    seed: Annotated[int, typer.Option(help="Random seed for the changes.")] = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Make rated pairs from photos of subjects, by controlled changes."""
    from .synthetic.from_photos import PAIRS_FILE, synthesise

    pairs = synthesise(
        photos, out, subjects=listed(subjects), classes=classes, seed=seed, overwrite=overwrite
    )
    for kind, count in Counter(pair.others["kind"] for pair in pairs).items():
        print(f"{kind}: {counted(count, 'pair')}")
    log.info(f"Wrote {out / PAIRS_FILE}")


@app.command()
def tasks(
    pairs: PairsArgument,
    out: Annotated[Path, typer.Option(help="The folder for the project's files.")],
    rubric: options.RubricOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a Label Studio project in which people rate these pairs."""
    print(counted(write_tasks(pairs, out, rubric, overwrite=overwrite), "task"))
    log.info(
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and\n"
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={out.resolve()}\n"
        f"In a new project, paste {CONFIG_FILE} as the labelling interface, import {TASKS_FILE}, "
        f"and add {out.resolve() / IMAGES_FOLDER} as a local source storage, without syncing it."
    )


@app.command()
def build(
    pairs: Annotated[list[Path], typer.Argument(help="Pairs files with ratings, or photo lists.")],
    out: Annotated[Path, typer.Option(help="The folder for the examples.")],
    validation_share: Annotated[
        float, typer.Option(help="The share of the pairs to hold out for validation.")
    ] = DEFAULT_VALIDATION_SHARE,
    test_share: Annotated[float, typer.Option(help="The share to hold out as a test split.")] = 0,
    test: options.TestOption = None,
    rubric: options.RubricsOption = None,
    seed: Annotated[int, typer.Option(help="Random seed for the split and the pairing.")] = 0,
    skip_unrated: Annotated[
        bool, typer.Option("--skip-unrated", help="Drop the pairs that have no rating.")
    ] = False,
    soft_targets: Annotated[
        bool, typer.Option("--soft-targets", help="Train the score on all raters' votes.")
    ] = False,
    balance: Annotated[bool, typer.Option("--balance", help="Oversample rare scores.")] = False,
    sharegpt: Annotated[
        bool, typer.Option("--sharegpt", help="Also write ShareGPT, for other trainers.")
    ] = False,
    namesakes: NamesakesOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Turn rated pairs into chat examples, split by subject."""
    info = build_dataset(
        pairs,
        out,
        validation_share=validation_share,
        test_share=test_share,
        test=test,
        rubric=rubric,
        seed=seed,
        skip_unrated=skip_unrated,
        soft_targets=soft_targets,
        balance=balance,
        sharegpt=sharegpt,
        namesakes=namesakes,
        overwrite=overwrite,
    )
    for name, split in info.splits.items():
        counts = [counted(split.pairs, "pair"), counted(len(split.subjects), "subject")]
        counts += [counted(split.comparisons, "comparison")] if split.comparisons else []
        print(f"{name}: {', '.join(counts)}")
    if info.repeats:
        print(f"repeated: {counted(info.repeats, 'more training example')}")
    for reason, ids in info.dropped.items():
        print(f"dropped: {counted(len(ids), 'pair')}, because of {reason}")
    log.info(f"Wrote {out}")


@app.command()
def sample(
    out: Annotated[Path, typer.Option(help="The folder for the images and pairs.jsonl.")],
    subjects: Annotated[int, typer.Option(min=1, help="Subjects to draw.")] = DEFAULT_SUBJECTS,
    seed: Annotated[int, typer.Option(help="Random seed for the drawings.")] = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Draw a toy set of rated pairs."""
    print(draw_sample(out, subjects, seed, overwrite))
