"""The caches on disk: where they are, and how an entry is stored."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock

from sics.io.files import staged
from sics.runtime.logs import warn_once

Value = TypeVar("Value")


@dataclass(frozen=True)
class DiskCache(Generic[Value]):
    """One file per key, which appears by a rename.

    So processes and nodes can share the folder with no locks, which network disks often lack.
    """

    folder: Path
    suffix: str
    read: Callable[[Path], Value]
    errors: tuple[type[Exception], ...]
    """What `read` raises for a corrupt file."""

    def path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"

    def get(self, key: str) -> Value | None:
        """A corrupt entry counts as missing, so that it is computed again."""
        # `Path.exists` raises an error for a folder that this user may not read.
        if os.path.exists(path := self.path(key)):  # noqa: PTH110
            try:
                return self.read(path)
            except self.errors:
                warn_once(f"the cache entry {path} is corrupt. It will be computed again.")
        return None

    def put(self, key: str, content: bytes) -> None:
        with staged((path := self.path(key)).parent) as scratch:
            (scratch / path.name).write_bytes(content)

    def get_or_make(self, key: str, make: Callable[[], bytes]) -> Value:
        """For a costly entry: one process makes it, and the others wait."""
        if (value := self.get(key)) is not None:
            return value
        (path := self.path(key)).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (value := self.get(key)) is not None:
                return value
            self.put(key, make())
        return self.read(path)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sics")
    return Path(os.environ.get("SICS_CACHE") or default).expanduser()


def features_folder() -> Path:
    return cache_folder() / "features"


def verdicts_folder() -> Path:
    return cache_folder() / "verdicts"


def verdicts_file() -> Path:
    """The database in which earlier releases stored their verdicts."""
    return cache_folder() / "verdicts.sqlite"


def models_folder() -> Path:
    return cache_folder() / "models"
