"""The options that several commands share."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from sics.cli.processes import on_ranks
from sics.errors import refuse
from sics.judges.registry import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from sics.runtime.devices import Precision

Command = Callable[..., None]

ENDPOINT_FLAGS = ("concurrency", "timeout", "max_tokens", "max_pixels")
LOCAL_FLAGS = ("device", "precision", "batch_size")

JUDGE_HELP = "lite, a judge folder, a hub id, an endpoint's URL, a baseline, or FILE.py:CLASS."
RubricOption = Annotated[
    str | None, typer.Option(help="A rubric's name or YAML file. Default: the judge's, or sics.")
]
RubricsOption = Annotated[
    list[str] | None,
    typer.Option(help="A rubric's name or file. Repeatable. Default: the ratings', or sics."),
]
JudgesOption = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]JUDGE", help=f"{JUDGE_HELP} Repeatable.")
]
ScoresOption = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]FILE", help="A scores file. Repeatable.")
]
ModelsOption = Annotated[
    list[str] | None, typer.Option(help="An endpoint's model. Repeatable, in URL order.")
]
MaxCallsOption = Annotated[int | None, typer.Option(min=0, help="Maximum number of calls.")]
CountCallsOption = Annotated[bool, typer.Option("--dry-run", help="Count the calls, and stop.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: a GPU, if there is one.")
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(
        help="fp32, bf16, int8 (for CPUs) or nf4 (4 bits). auto suits the judge and device."
    ),
]
PatternOption = Annotated[
    str | None,
    typer.Option(help="The layout of the outputs' paths, such as `{model}/img{subject}-*.png`."),
]
TestOption = Annotated[
    Path | None, typer.Option(help="Test pairs. Training excludes their subjects and images.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Start again, even if work in the output is lost.")
]
ProcessesOption = Annotated[int, typer.Option(min=1, help="Processes per node, one per GPU.")]
DeepSpeedOption = Annotated[
    str | None, typer.Option(help="zero2, zero3, zero3-offload, or a DeepSpeed JSON file.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print what training would do. Needs no GPU or weights.")
]


@dataclass(frozen=True)
class ScoringFlags:
    """The flags of the commands that ask a model. Each field is one flag."""

    no_cache: Annotated[bool, typer.Option("--no-cache", help="Disable the verdict cache.")] = False
    concurrency: Annotated[int, typer.Option(min=1, help="Parallel requests per endpoint.")] = (
        DEFAULT_CONCURRENCY
    )
    timeout: Annotated[float, typer.Option(help="Seconds to wait for an endpoint's answer.")] = (
        DEFAULT_TIMEOUT
    )
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="Limit on an endpoint's reply. Default: as needed, up to 16384."),
    ] = None
    max_pixels: Annotated[
        int | None,
        typer.Option(
            min=1, help="Pixels per image sent to an endpoint. Default: 262144 (512 x 512)."
        ),
    ] = None
    device: DeviceOption = None
    precision: PrecisionOption = "auto"
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, help="Pairs per batch of a local judge. Default: the judge's."),
    ] = None
    processes: Annotated[
        int | None,
        typer.Option(
            min=1, help="Processes per node, one per GPU. Default: 1, or those of torchrun or srun."
        ),
    ] = None

    @property
    def for_endpoint(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ENDPOINT_FLAGS}

    @property
    def for_judge(self) -> dict[str, Any]:
        """The arguments of `load_judge`."""
        return {name: getattr(self, name) for name in (*ENDPOINT_FLAGS, *LOCAL_FLAGS)}


def scoring_flags(*names: str) -> Callable[[Command], Command]:
    """Add these flags, or all, to a command. It gets their values as its argument `scoring`.

    A command that has `--processes` runs on several ranks if the user or a launcher asks for that.
    """
    fields = inspect.signature(ScoringFlags).parameters
    flags = {name: fields[name] for name in names or fields}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            scoring = ScoringFlags(**{name: values.pop(name) for name in flags})
            ranks = on_ranks(scoring.processes, scoring.device)
            with ranks if "processes" in flags else nullcontext():
                command(**values, scoring=scoring)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "scoring"]
        run.__signature__ = inspect.Signature([*own, *flags.values()])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *flags.values())}
        return run

    return decorate


def settings(words: list[str] | None, flag: str, numeric: bool = False) -> list[tuple[str, str]]:
    """Parse the `NAME=VALUE` arguments of a flag. The name of a `numeric` value may contain `=`."""
    parts = [word.rpartition("=") if numeric else word.partition("=") for word in words or []]
    invalid = [name + equals + value for name, equals, value in parts if not (name and equals)]
    refuse([f"{flag} {word}: write NAME=VALUE." for word in invalid])
    return [(name.strip(), value.strip()) for name, _, value in parts]
