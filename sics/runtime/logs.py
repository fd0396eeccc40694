"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import TypeVar

from tqdm import tqdm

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
        disable=not log.isEnabledFor(logging.INFO),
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
