"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sics.errors import refuse
from sics.runtime.devices import Precision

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
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Disable the verdict cache.")]
MaxCallsOption = Annotated[int | None, typer.Option(min=0, help="Maximum number of calls.")]
CountCallsOption = Annotated[bool, typer.Option("--dry-run", help="Count the calls, and stop.")]
ConcurrencyOption = Annotated[int, typer.Option(min=1, help="Parallel requests per endpoint.")]
TimeoutOption = Annotated[float, typer.Option(help="Seconds to wait for an endpoint's answer.")]
MaxTokensOption = Annotated[
    int | None,
    typer.Option(min=1, help="Limit on an endpoint's reply. Default: as needed, up to 16384."),
]
MaxPixelsOption = Annotated[
    int | None,
    typer.Option(min=1, help="Pixels per image sent to an endpoint. Default: 262144 (512 x 512)."),
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: a GPU, if there is one.")
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(help="auto is bf16 on a GPU and fp32 on a CPU. int8 is for CPUs. nf4 is 4 bits."),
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
ScoringProcessesOption = Annotated[
    int | None,
    typer.Option(
        min=1, help="Processes per node, one per GPU. Default: 1, or those of torchrun or srun."
    ),
]
BatchSizeOption = Annotated[
    int | None, typer.Option(min=1, help="Pairs per batch of a local judge. Default: the judge's.")
]
DeepSpeedOption = Annotated[
    str | None, typer.Option(help="zero2, zero3, zero3-offload, or a DeepSpeed JSON file.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print what training would do. Needs no GPU or weights.")
]


def settings(words: list[str] | None, flag: str, numeric: bool = False) -> list[tuple[str, str]]:
    """Parse the `NAME=VALUE` arguments of a flag. The name of a `numeric` value may contain `=`."""
    parts = [word.rpartition("=") if numeric else word.partition("=") for word in words or []]
    invalid = [name + equals + value for name, equals, value in parts if not (name and equals)]
    refuse([f"{flag} {word}: write NAME=VALUE." for word in invalid])
    return [(name.strip(), value.strip()) for name, _, value in parts]
