"""Caches verdicts by image content.

Each verdict is one file, which appears by a rename. So any number of processes and nodes can share
the cache with no locks, which network disks often lack. Earlier releases used one SQLite database.
It is still read, and gets no new verdicts.

If a server cannot show which weights it runs, its verdicts are stored under one piece of `Work`.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL.Image import Image
from pydantic import ValidationError

from sics.images.fingerprints import fingerprint
from sics.io.cache import verdicts_file, verdicts_folder
from sics.io.files import digest, write_text
from sics.io.outputs import Work
from sics.records import Verdict
from sics.runtime.logs import warn_once

# Verdicts may have been paid for. Increase this only if a new prompt or parser outdates them.
_PROMPT_VERSION = 1
# An SQLite message that quotes damaged text fails to decode.
_FAULTS = (OSError, sqlite3.Error, UnicodeDecodeError)
_ADVICE = "Free some space, or set SICS_CACHE to another folder."


class VerdictCache:
    """One judge's verdicts. No fault of the cache stops a run: a damaged entry is missing."""

    def __init__(self, identity: str | None, explain: bool, work: Work | None = None) -> None:
        self._work = work
        self._scope = digest(identity, explain, _PROMPT_VERSION)
        self._explained_scope = digest(identity, True, _PROMPT_VERSION)
        self._folder, self._enabled = verdicts_folder(), bool(identity)
        self._database = _open_database(verdicts_file()) if identity else None

    def key(
        self,
        images: Iterable[Image],
        prompt: str | None = None,
        marked: bool = False,
        explained: bool = False,
    ) -> str:
        """Boxes and masks enter the key through the pixels of the cut references."""
        values = self._explained_scope if explained else self._scope, list(map(fingerprint, images))
        if marked:
            return digest(*values, prompt, "marked")
        return digest(*values, prompt) if prompt else digest(*values)

    def get(self, key: str) -> Verdict | None:
        if not self._enabled:
            return None
        verdict = self._read(self._own(key))
        return verdict or (self._read(key) if self._work and self._work.inherits else None)

    def put(self, key: str, verdict: Verdict) -> None:
        if not self._enabled:
            return
        try:
            write_text(self._path(self._own(key)), verdict.model_dump_json(exclude_defaults=True))
        except OSError as error:
            warn_once(f"new verdicts are not saved in {self._folder} ({error.strerror}). {_ADVICE}")

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database, self._enabled = None, False

    def _own(self, key: str) -> str:
        return digest(key, self._work.id) if self._work else key

    def _read(self, key: str) -> Verdict | None:
        try:
            return Verdict.model_validate_json(self._path(key).read_bytes())
        except (OSError, ValidationError):
            return self._from_database(key)

    def _path(self, key: str) -> Path:
        name = digest(key)  # a caller's own key may be any text
        return self._folder / name[:2] / f"{name}.json"

    def _from_database(self, key: str) -> Verdict | None:
        # As bytes, because sqlite3 raises an error for text that is not UTF-8.
        query = "SELECT CAST(verdict AS BLOB) FROM verdicts WHERE key = ?"
        try:
            row = self._database and self._database.execute(query, [key]).fetchone()
        except _FAULTS as error:
            _report_damage(error)
            return None
        with suppress(ValidationError):
            return Verdict.model_validate_json(row[0]) if row else None
        return None


def _open_database(path: Path) -> sqlite3.Connection | None:
    journal = path.with_name(f"{path.name}-journal")
    try:
        if not (path.is_file() and path.stat().st_size):
            return None
        # `immutable` takes no locks. But a write that was cut off must first be rolled back.
        mode = "mode=rw" if journal.exists() and journal.stat().st_size else "immutable=1"
        return sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
    except _FAULTS as error:
        _report_damage(error)
        return None


def _report_damage(error: Exception) -> None:
    warn_once(
        f"cannot read all of {verdicts_file()} ({error}), so some verdicts may be computed again. "
        "To end this warning, delete that file."
    )
