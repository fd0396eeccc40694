"""`sics run`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from sics.cli import options
from sics.recipe import parse_changes

from .examples import DEFAULT_TEST_SHARE
from .run import run_pipeline
from .state import RunOptions

app = typer.Typer()


@app.command()
def run(
    out: Annotated[Path, typer.Option(help="The folder for the judge and its report.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PAIRS] [KEY=VALUE]...",
            help="A file of rated pairs (default: a toy sample), then changes to the recipe.",
        ),
    ] = None,
    test: options.TestOption = None,
    test_share: Annotated[
        float | None,
        typer.Option(
            help=f"The share to hold out. Default: {DEFAULT_TEST_SHARE}, but lite cross-validates."
        ),
    ] = None,
    split_seed: Annotated[int, typer.Option(help="The seed that picks the test subjects.")] = 0,
    recipe: Annotated[
        str | None,
        typer.Option(help="lite, a recipe or its file. Default: one that fits the GPUs in use."),
    ] = None,
    rubric: options.RubricOption = None,
    processes: options.ProcessesOption = 1,
    deepspeed: options.DeepSpeedOption = None,
    dry_run: options.DryRunOption = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Build a dataset from rated pairs, train a judge, serve it and write its report."""
    words = list(words or [])
    has_pairs = words and (not re.match(r"[\w-]*=", words[0]) or Path(words[0]).exists())
    run_options = RunOptions(
        out=out.expanduser(),
        pairs=Path(words.pop(0)) if has_pairs else None,
        test=test,
        test_share=test_share,
        split_seed=split_seed,
        rubric=rubric,
        recipe=recipe,
        settings=parse_changes(words),
        overwrite=overwrite,
        processes=processes,
        deepspeed=deepspeed,
        dry_run=dry_run,
    )
    raise typer.Exit(run_pipeline(run_options))
