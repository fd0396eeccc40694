"""`sics align`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sics.cli import options
from sics.cli.options import settings
from sics.errors import GATE_STATUS, UNSCORED_STATUS, InputError, attempt
from sics.io.spreadsheets import as_number, as_scale
from sics.judges.specs import name_files, name_judges, split_name
from sics.runtime.extras import require
from sics.runtime.logs import log

from .trust import DEFAULT_TRUST_KENDALL

app = typer.Typer()
Repeated = list[str] | None


def _repeatable(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=f"{text} Repeatable.")


@app.command()
@options.scoring_flags()
def align(
    scoring: options.ScoringFlags,
    pairs: Annotated[Path, typer.Argument(help="A pairs file with ratings.")],
    out: Annotated[Path, typer.Option(help="The folder for the report and its tables.")],
    judge: options.JudgesOption = None,
    scores: options.ScoresOption = None,
    as_judge: Annotated[Repeated, _repeatable("RATER", "Compare this rater with the rest.")] = None,
    by: Annotated[
        Repeated, _repeatable("FIELD", "Break down by this field and by generator.")
    ] = None,
    scale: Annotated[
        Repeated, _repeatable("NAME=LOW-HIGH", "The scale of a file's scores.")
    ] = None,
    trained: Annotated[
        Repeated, _repeatable("NAME=FOLDER", "The judge folder behind a file or URL, or none.")
    ] = None,
    probes: Annotated[
        bool, typer.Option("--probes", help="Also test each --judge on changed references.")
    ] = False,
    min_kendall: Annotated[
        Repeated, _repeatable("[NAME=]X", "Exit with 4 if a judge, or NAME, has τ below X.")
    ] = None,
    wandb: Annotated[bool, typer.Option("--wandb", help="Log to Weights & Biases.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Random seed for resamples and probes.")] = 0,
    model: options.ModelsOption = None,
    rubric: Annotated[
        Repeated, _repeatable("RUBRIC", "A rubric's name or file. Default: those of the ratings.")
    ] = None,
    trust_kendall: Annotated[
        float, typer.Option(help="Trust a judge where the whole interval of τ is at least this.")
    ] = DEFAULT_TRUST_KENDALL,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Report how well judges agree with the ratings."""
    from sics.reports.html import REPORT_FILE

    from .report import send_to_wandb
    from .run import align
    from .summary import summary

    judges, files = name_judges(judge or [], model or []), name_files(scores or [])
    gates = _gates(min_kendall or [], [*judges, *files, *(as_judge or [])])
    if wandb:
        require("wandb")
    report = align(
        pairs,
        out,
        judges=judges,
        scores=files,
        as_judges=as_judge or [],
        scales={name: as_scale(text) for name, text in settings(scale, "--scale", numeric=True)},
        trained={name or folder: folder for name, folder in map(split_name, trained or [])},
        by=by or [],
        probes=probes,
        seed=seed,
        rubric=rubric,
        cache=not scoring.no_cache,
        overwrite=overwrite,
        trust_kendall=trust_kendall,
        **scoring.for_judge,
    )
    log.info(f"Report: {out / REPORT_FILE}")
    print(summary(report))
    if wandb:
        send_to_wandb(report, out)
    parts = {f" on {name}": part for name, part in report.rubrics.items()} or {"": report}
    taus = (
        (name + on, part.held_out_kendall(name), limit)
        for on, part in parts.items()
        for name, limit in gates
    )
    if missed := [(name, tau, limit) for name, tau, limit in taus if tau is None or tau < limit]:
        for name, tau, limit in missed:
            has = "no τ" if tau is None else f"a τ of {tau:.4f}"
            log.error(f"{name} has {has} on held-out pairs, and --min-kendall requires {limit:g}.")
        raise typer.Exit(GATE_STATUS)
    if any(agreement.coverage < 1 for agreement in report.judges.values()):
        raise typer.Exit(UNSCORED_STATUS)


def _gates(words: Sequence[str], names: Sequence[str]) -> list[tuple[str, float]]:
    gates = []
    for word in words:
        name, _, text = word.rpartition("=")
        minimum = attempt(as_number, text)
        if not isinstance(minimum, int | float) or abs(minimum) > 1:
            raise InputError(f"--min-kendall {word}: give a number from -1 to 1.")
        if name and name not in names:
            known = ", ".join(names)
            raise InputError(f"--min-kendall: no judge is named {name!r}. They are: {known}.")
        gates += [(judge, minimum) for judge in ([name] if name else names)]
    return gates
