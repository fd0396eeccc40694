"""The arguments that several `sics data` commands share."""

from pathlib import Path
from typing import Annotated

import typer

from .namesakes import Namesakes

Repeated = list[str] | None
PairsArgument = Annotated[Path, typer.Argument(help="A pairs file, or a photo list.")]
PairsOut = Annotated[Path, typer.Option("--out", help="The pairs file to write.")]
NamesakesOption = Annotated[
    Namesakes | None, typer.Option(help="What a subject's name means in different files.")
]
ReferencesOption = Annotated[
    Path | None, typer.Option(help="A folder with one photo, or one subfolder, per subject.")
]
