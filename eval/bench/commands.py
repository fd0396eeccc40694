"""`sics bench`: one command per suite, and the commands that build a suite."""

import math
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sics.chat.prompts import MAX_REFERENCES
from sics.cli import options
from sics.errors import UNSCORED_STATUS, InputError, refuse
from sics.judges.registry import is_endpoint
from sics.judges.specs import name_files, name_judges, split_name
from sics.output_folders import name_folders
from sics.reports.html import REPORT_FILE
from sics.reports.tables import shown
from sics.rubric import load_rubric
from sics.runtime.logs import counted, log
from sics.scoring.distributed import dismiss_other_ranks

from .cases import claim_cases, count_table, read_cases, write_cases
from .scorers import MetricModels
from .suites import SUITES, custom
from .suites.base import PAIRS_FILE, REFERENCES_FOLDER, Suite, SuiteFiles

if TYPE_CHECKING:
    from .leaderboard import Leaderboard

_MAX_COMPARISONS_PRINTED = 15

app = typer.Typer()
bench = typer.Typer(no_args_is_help=True, help="Rank generators on a benchmark, or build one.")
app.add_typer(bench, name="bench")
Repeated = list[str] | None
AllowCopiesOption = Annotated[
    bool, typer.Option("--allow-copies", help="Rank copies by their scores, as for editing.")
]
GridOption = Annotated[
    str | None, typer.Option(metavar="ROWSxCOLUMNS", help="Split each file into its samples.")
]


@options.scoring_flags()
def run_suite(
    scoring: options.ScoringFlags,
    context: typer.Context,
    data: Annotated[Path, typer.Option(help="The suite's folder, or its manifest.")],
    more: Annotated[Repeated, typer.Argument(hidden=True, metavar="")] = None,
    outputs: Annotated[
        Repeated, typer.Option(metavar="[NAME=]DIR...", help="Each model's images.")
    ] = None,
    judge: Annotated[
        Repeated, typer.Option(metavar="[NAME=]JUDGE", help="Default: lite. Repeat it for a panel.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the leaderboard.")] = None,
    metrics: Annotated[Repeated, typer.Option(metavar="M,...", help="Compute only these.")] = None,
    cases: Annotated[
        Path | None, typer.Option(help="Only write what to generate to this JSON Lines file.")
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=1000, help="Expect at least this many images per case.")
    ] = 1,
    check: Annotated[bool, typer.Option("--check", help="Only check data and outputs.")] = False,
    only: Annotated[
        Repeated, typer.Option(metavar="FIELD=VALUE", help="Select these cases.")
    ] = None,
    by: Annotated[
        Repeated, typer.Option(metavar="FIELD[+FIELD]", help="An extra breakdown.")
    ] = None,
    language: Annotated[Literal["en", "zh"], typer.Option(help="For bilingual suites.")] = "en",
    rubric: Annotated[str | None, typer.Option(help="For custom: a name or a YAML file.")] = None,
    clip: Annotated[str, typer.Option(help="A hub id or a folder.")] = MetricModels.clip,
    dino: Annotated[str, typer.Option(help="A hub id or a folder.")] = MetricModels.dino,
    hps: Annotated[str, typer.Option(help="A local or hub checkpoint.")] = MetricModels.hps,
    hps_architecture: Annotated[
        str, typer.Option(help="OpenCLIP's name for the HPS model, or its JSON file.")
    ] = MetricModels.hps_architecture,
    model: options.ModelsOption = None,
    trained: Annotated[
        Repeated, typer.Option(metavar="NAME=FOLDER", help="The judge behind a URL, for overlap.")
    ] = None,
    grid: GridOption = None,
    allow_copies: AllowCopiesOption = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    from .run import SelectedCases, check_data, check_suite, choose_suite, run_benchmark
    from .sheets import Grid

    suite = choose_suite(str(context.info_name), rubric, language)
    if more and not outputs:
        raise InputError(f"{more[0]} has no flag before it. Write --outputs NAME=DIR.")
    folders = name_files([*(outputs or []), *(more or [])])
    if not (out or cases or check):
        raise InputError("give --out DIR for a leaderboard, --cases FILE or --check.")
    filters = options.settings(only, "--only")
    if cases or check or not out:
        dismiss_other_ranks()
        tiling = Grid.parse(grid)
        claimed = claim_cases(cases, data.expanduser(), overwrite) if cases else nullcontext()
        with claimed as output, TemporaryDirectory() as scratch:
            home = cases.parent if cases else Path(scratch)
            files = SuiteFiles(data.expanduser(), home / REFERENCES_FOLDER, language, rubric)
            selected = SelectedCases(suite, files, filters, by or [])
            if not output:
                entries, problems = selected.search(folders, samples)
                entries = [tiling.split(entry, home) for entry in entries] if tiling else entries
                complete = check_suite(suite, selected.cases, entries)
                refuse(problems)
                raise typer.Exit(0 if complete else UNSCORED_STATUS)
            samples = math.ceil(samples / tiling.cells) if tiling else samples
            write_cases(output.path, suite, selected.cases, samples)
        print(count_table(selected.cases, selected.groups).text())
        check_data(selected.cases)
        log.info(f"Wrote {counted(len(selected.cases) * samples, 'image')} to generate: {cases}")
        return
    board = run_benchmark(
        suite.name,
        data,
        folders,
        out,
        judges=name_judges(judge or [], model or []),
        metrics=[name for word in metrics or [] for name in word.split(",") if name.strip()],
        samples=samples,
        only=filters,
        by=by or [],
        language=language,
        rubric=rubric,
        metric_models=MetricModels(clip, dino, hps, hps_architecture),
        trained={name or folder: folder for name, folder in map(split_name, trained or [])},
        grid=grid,
        allow_copies=allow_copies,
        cache=not scoring.no_cache,
        overwrite=overwrite,
        **scoring.for_judge,
    )
    _print_results(board, suite.without_copies(), out)


def _print_results(board: "Leaderboard", suite: Suite, out: Path) -> None:
    from .summary import ranking_names, tabulate

    tables = tabulate(board, suite)
    if board.recommendation:
        print(shown(board.recommendation), end="\n\n")
    if rankings := ranking_names(board, suite):
        for value, name in rankings.items():
            print(f"{value}:\n{tables[name].text()}\n")
        print("Pooled:")
    print(tables["leaderboard"].text(), tables["coverage"].text(), sep="\n\n")
    if "common-cases" in tables:
        print("\nOn the cases that all models have:", tables["common-cases"].text(), sep="\n")
    if 0 < len(board.comparisons) <= _MAX_COMPARISONS_PRINTED:
        print(f"\n{tables['comparisons'].text()}")
    for note in board.notes:
        log.warning(note)
    if board.pairs:
        log.info(f"{counted(board.pairs.count, 'pair')} to train a judge on: {out / PAIRS_FILE}")
    log.info(f"Report: {out / REPORT_FILE}")
    if any(result.n < result.expected for result in board.models.values()):
        raise typer.Exit(UNSCORED_STATUS)


@app.command()
@options.scoring_flags()
def compare(
    scoring: options.ScoringFlags,
    references: Annotated[
        Path, typer.Argument(help="One photo, or a folder with a photo or a folder per subject.")
    ],
    outputs: Annotated[
        list[str], typer.Argument(metavar="[NAME=]DIR...", help="Folders of generated images.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the leaderboard.")],
    pattern: options.PatternOption = None,
    prompts: Annotated[
        Path | None, typer.Option(help="One prompt per line, or a table of file names and prompts.")
    ] = None,
    prompt_rubric: Annotated[
        str | None, typer.Option(help="Let the judge score prompt following, under this rubric.")
    ] = None,
    judge: Annotated[
        Repeated, typer.Option(metavar="[NAME=]JUDGE", help="Default: lite. Repeat it for a panel.")
    ] = None,
    max_references: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_REFERENCES, help="Photos per subject that a judge sees."),
    ] = None,
    rubric: options.RubricOption = None,
    model: options.ModelsOption = None,
    grid: GridOption = None,
    panel: Annotated[
        int | None, typer.Option(min=1, help="Score only this tile of the grid, counted from 1.")
    ] = None,
    allow_copies: AllowCopiesOption = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Rank generators or checkpoints from folders of their images. It needs no manifest."""
    from .compare.ranking import comparison_suite
    from .compare.run import compare_outputs

    names, paths = zip(*map(split_name, outputs), strict=True)
    defaults = name_folders([Path(path).expanduser() for path in paths])
    folders = {n or default: p for n, default, p in zip(names, defaults, paths, strict=True)}
    if len(folders) < len(outputs):
        raise InputError("two folders have the same name. Write NAME=DIR, with different names.")
    board = compare_outputs(
        references,
        folders,
        out,
        judges=name_judges(judge or [], model or []),
        pattern=pattern,
        max_references=max_references,
        prompts=prompts,
        prompt_rubric=prompt_rubric,
        grid=grid,
        panel=panel,
        rubric=rubric,
        allow_copies=allow_copies,
        cache=not scoring.no_cache,
        overwrite=overwrite,
        **scoring.for_judge,
    )
    _print_results(board, comparison_suite(load_rubric(rubric), allow_copies), out)


for _suite in SUITES.values():
    bench.command(_suite.name, help=f"{_suite.title}: {_suite.about}.")(run_suite)


@bench.command()
@options.scoring_flags("no_cache", *options.ENDPOINT_FLAGS)
def build(
    scoring: options.ScoringFlags,
    photos: Annotated[Path, typer.Argument(help="One photo, or one subfolder, per subject.")],
    judge: Annotated[str, typer.Option(metavar="URL", help="The endpoint of a strong model.")],
    out: Annotated[Path, typer.Option(help="The folder for the suite.")],
    model: Annotated[str | None, typer.Option(help="Which model of the endpoint.")] = None,
    min_side: Annotated[int, typer.Option(min=16, help="Minimum short side, in pixels.")] = 384,
    min_quality: Annotated[int, typer.Option(min=1, max=10, help="Minimum photo quality.")] = 5,
    min_share: Annotated[
        float, typer.Option(min=0, max=1, help="Minimum fraction of the frame the subject fills.")
    ] = 0.1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Make a DSH-style suite from photos, for `sics bench custom`."""
    from sics.chat.endpoint import Endpoint

    from .builder.build import Filters, annotation_task, build_suite, claim_built_suite

    out = out.expanduser()
    cases, filters = out / custom.CASES_FILE, Filters(min_side, min_quality, min_share)
    with claim_built_suite(cases, overwrite) as output:
        if not is_endpoint(judge):
            raise InputError("give an endpoint's URL as --judge.")
        annotator = annotation_task(Endpoint(judge, model, **scoring.for_endpoint))
        unanswered = build_suite(
            photos.expanduser(), annotator, filters, output, not scoring.no_cache
        )
    review(out, overwrite)
    if unanswered:
        raise typer.Exit(UNSCORED_STATUS)


@bench.command()
def review(
    data: Annotated[Path, typer.Argument(help="A custom suite's folder.")],
    overwrite: options.OverwriteOption = False,
) -> None:
    """Check a suite's tiers against its images, and write a page for reviewing it."""
    from .builder.review import write_review

    folder = (data := data.expanduser()).parent if data.is_file() else data
    table, page = write_review(
        read_cases(custom.SUITE, SuiteFiles(data, folder)), folder, overwrite
    )
    print(table.text())
    log.info(f"Read {page}, and correct the cases. Then run: sics bench custom --data {data}")
