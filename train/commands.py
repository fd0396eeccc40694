"""`sics train` and `sics export`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from sics.cli.options import DeepSpeedOption, DryRunOption, OverwriteOption, ProcessesOption
from sics.errors import InputError
from sics.io.yaml_config import shipped_configs
from sics.lite.config import LITE, load_lite_config
from sics.recipe import load_recipe, parse_changes
from sics.runtime.devices import gpu_count
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.ranks import failing_together, launched
from sics.runtime.torch_state import safe_kernels

from .export import export_judge
from .launch import LaunchConfig, read_deepspeed
from .lite.train import train_lite
from .preflight import check_recipe
from .train import train_judge

app = typer.Typer()
_RECIPE_HELP = f"A YAML file, or one of: lite, {', '.join(sorted(shipped_configs('recipes')))}."
_SETTINGS_HELP = "data=DIR, output_dir=DIR, and changes to the recipe such as max_steps=10."


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help=_RECIPE_HELP)],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help=_SETTINGS_HELP)
    ] = None,
    processes: ProcessesOption = 1,
    deepspeed: DeepSpeedOption = None,
    nodes: Annotated[int, typer.Option(min=1, help="Node count. Run this command on each.")] = 1,
    node_rank: Annotated[int, typer.Option(min=0, help="This node's index, from 0.")] = 0,
    main_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Node 0's address and a free port.")
    ] = None,
    dry_run: DryRunOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Fine-tune a judge on chat examples, or resume from its last checkpoint."""
    if recipe == LITE:
        if processes * nodes > 1 or deepspeed or dry_run:
            flags = "--dry-run, --processes, --nodes and --deepspeed"
            raise InputError(f"lite trains in one process, in minutes. Leave out {flags}.")
        print(train_lite(load_lite_config(parse_changes(settings or [])), overwrite=overwrite))
        return
    config = load_recipe(recipe, parse_changes(settings or []))
    layout = LaunchConfig(processes, deepspeed, nodes, node_rank, main_address)
    arguments = [recipe, *(settings or []), *(["--overwrite"] if overwrite else [])]
    require("train")
    if dry_run:
        # TRL and DeepSpeed log to standard output, which is for results.
        with safe_kernels, redirect_stdout(sys.stderr):
            from .dry_run import describe_run

            plan = describe_run(config, layout, layout.command(arguments), overwrite)
        print(plan)
    elif launched() or not layout.needs_launcher:
        if layout.total > 1:
            raise InputError("a launcher started this process. Leave out --processes and --nodes.")
        if not launched() and (gpus := gpu_count()) > 1:
            log.info(f"Training on one of {gpus} GPUs. To use them all, add --processes {gpus}.")
        with failing_together() as ranks, redirect_stdout(sys.stderr):
            out = train_judge(config, overwrite=overwrite, deepspeed=deepspeed)
        if ranks.is_main:
            print(out)
    else:
        layout.check_machine()
        read_deepspeed(deepspeed)
        check_recipe(config, layout.total)
        raise typer.Exit(layout.launch(arguments))


@app.command()
def export(
    judge: Annotated[str, typer.Argument(help="A judge folder, a checkpoint or a hub id.")],
    out: Annotated[Path, typer.Option(help="The folder for the merged model.")],
    precision: Annotated[
        Literal["fp32", "bf16"],
        typer.Option(help="bf16 is half the size. It is refused if its rounding changes scores."),
    ] = "fp32",
    overwrite: OverwriteOption = False,
) -> None:
    """Merge a judge's adapter into its base model, for plain transformers or vLLM."""
    print(export_judge(judge, out.expanduser(), precision, overwrite=overwrite))
