"""`sics data label`."""

from pathlib import Path
from typing import Annotated

import typer

from sics.commands import (
    ConcurrencyOption,
    DeviceOption,
    ModelsOption,
    PrecisionOption,
    RubricOption,
    TimeoutOption,
)
from sics.errors import UNSCORED_STATUS, InputError
from sics.files import check_outputs
from sics.judges.loading import DEFAULT_CONCURRENCY, DEFAULT_TIMEOUT
from sics.judges.naming import is_named_by_host, name_judges
from sics.pairs import read_pairs
from sics.progress import counted, log
from sics.scoring import UNASKED

from .arguments import PairsOut, ReferencesOption
from .importing import pair_folders
from .label import Labelling


def label(
    out: PairsOut,
    judge: Annotated[
        list[str], typer.Option("--judge", "--teacher", metavar="[NAME=]JUDGE", help="Repeatable.")
    ],
    pairs: Annotated[Path | None, typer.Argument(help="A pairs file.")] = None,
    references: ReferencesOption = None,
    outputs: Annotated[Path | None, typer.Option(help="A folder of generated images.")] = None,
    model: ModelsOption = None,
    max_calls: Annotated[int | None, typer.Option(min=0, help="The most calls to make.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the calls, and stop.")] = False,
    also_rated: Annotated[
        bool, typer.Option("--also-rated", help="Also label pairs that people have rated.")
    ] = False,
    rubric: RubricOption = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    device: DeviceOption = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Have one teacher, or a panel, score and explain pairs."""
    if pairs and not (references or outputs):
        rows = read_pairs(pairs)
    elif references and outputs and not pairs:
        rows = pair_folders(references, outputs)
    else:
        raise InputError("give a pairs file, or else both --references and --outputs.")
    check_outputs([out], [*filter(None, [pairs]), *(image for p in rows for image in p.images)])
    running = {"concurrency": concurrency, "timeout": timeout, "device": device}
    teachers = {}
    for name, named in name_judges(judge, model or []).items():
        teacher = named.load(rubric=rubric, precision=precision, **running)
        bare = is_named_by_host(name, named) and teacher.name not in teachers
        teachers[teacher.name if bare else name] = teacher
    labelling = Labelling(rows, teachers, also_rated)
    due = labelling.calls_due()
    each = ", ".join(f"{count} to {name}" for name, count in due.items())
    cap = "" if max_calls is None else f" The cap is {max_calls}."
    print(
        f"{counted(sum(due.values()), 'call')} to make ({each}), "
        f"and one more for each reply with no score.{cap}",
        flush=True,
    )
    if dry_run:
        return
    outcomes = labelling.label(out, max_calls)
    print(
        f"{counted(outcomes.pop('rated', 0), 'rating')}, after {counted(labelling.calls, 'call')}"
    )
    for name, teacher in teachers.items():
        if teacher.usage and teacher.usage.prompt_tokens:
            log.info(f"{name} counted {teacher.usage}.")
    if unasked := outcomes[UNASKED]:
        log.warning(f"the cap left {unasked} to go. The same command goes on with them.")
    if failed := outcomes.total() - unasked:
        log.warning(f'{failed} got no score. Each such pair says why, under "unlabelled".')
    log.info(f"Wrote {out}")
    if outcomes.total():
        raise typer.Exit(UNSCORED_STATUS)
