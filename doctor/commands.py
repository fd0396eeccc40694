"""`sics doctor`."""

from contextlib import closing, nullcontext
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from sics.cli.options import OverwriteOption
from sics.errors import InputError, SicsError
from sics.io.files import write_text
from sics.io.outputs import claim
from sics.io.yaml_config import find_config
from sics.recipe import load_recipe
from sics.runtime.extras import require
from sics.runtime.logs import counted, log

from .diagnosis import examine
from .self_test import SelfTestReport, plan, run_steps

app = typer.Typer()


@app.command()
def doctor(
    full: Annotated[
        bool, typer.Option("--full", help="Also train, score and serve a tiny random model.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="With --full: write each step's result to this JSON file.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(help="With --full: measure this recipe's memory and speed too."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """List versions, GPUs and any problems that would stop training or serving."""
    if full:
        _self_test(out and out.expanduser(), recipe, overwrite)
    elif out or recipe:
        raise InputError("--out and --recipe go with --full. Add --full.")
    else:
        _diagnose()


def _diagnose() -> None:
    diagnoses = list(examine())
    for diagnosis in diagnoses:
        print(f"{diagnosis.level:8}{diagnosis.topic:20}{diagnosis.text}")
        if diagnosis.remedy:
            print(f"{'':28}{diagnosis.remedy}")
    if any(diagnosis.level == "problem" for diagnosis in diagnoses):
        raise typer.Exit(SicsError.status)


def _self_test(out: Path | None, recipe: str | None, overwrite: bool) -> None:
    inputs = [find_config(recipe, "recipe", "recipes")] if recipe else []
    with (
        claim(out, inputs=inputs, overwrite=overwrite, signature='"steps"')
        if out
        else nullcontext() as output
    ):
        steps, report = plan(load_recipe(recipe) if recipe else None), SelfTestReport(steps=[])
        require("train")
        log.info(f"Running {len(steps)} steps with random models. This takes a few minutes.")
        with closing(run_steps(steps)) as outcomes:
            for outcome in outcomes:
                report.steps.append(outcome)
                print(outcome, flush=True)
                if outcome.log:
                    log.info(indent("\n".join(outcome.log), "    "))
        if output:
            write_text(output.path, report.model_dump_json(indent=2) + "\n")
    if failed := [step.name for step in report.steps if step.status == "failed"]:
        raise SicsError(f"{counted(len(failed), 'step')} failed: {', '.join(failed)}.")
