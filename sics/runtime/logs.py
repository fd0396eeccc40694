"""Messages and progress bars on standard error, and runs in Weights & Biases."""

import logging
import os
import sys
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from sics.errors import InputError

log = logging.getLogger("sics")
Item = TypeVar("Item")


@lru_cache(2**16)
def warn_once(message: str) -> None:
    log.warning(message)


def progress(description: str, total: int, unit: str, **options: object) -> tqdm:
    """A bar that is silent unless the `sics` logger is at INFO, and sparse in a log file."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not (total and log.isEnabledFor(logging.INFO)),
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        dynamic_ncols=True,
        **options,
    )


def tracked(
    items: Collection[Item], description: str, unit: str, **options: object
) -> Iterator[Item]:
    """The items, with a progress bar."""
    return iter(progress(description, len(items), unit, iterable=items, **options))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def printable(value: object) -> str:
    """The value as text that can be saved. A file's name may contain bytes that are not UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()


def start_wandb_run(folder: Path, **options: Any) -> Any:
    """Start a run that is named after its output folder, unless WANDB_NAME is set."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    name = os.getenv("WANDB_NAME", folder.resolve().name)
    try:
        return wandb.init(project=os.getenv("WANDB_PROJECT", "sics"), name=name, **options)
    except wandb.Error as error:
        raise InputError(
            f"Weights & Biases did not start: {error} Run `wandb login`, or set WANDB_MODE=offline."
        ) from error
