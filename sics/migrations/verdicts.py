"""The SQLite database in which the first release cached verdicts. It gets no new ones."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from sics.records import Verdict
from sics.runtime.logs import warn_once

# An SQLite message that quotes damaged text fails to decode.
_FAULTS = (OSError, sqlite3.Error, UnicodeDecodeError)


class VerdictDatabase:
    """A missing or damaged database has no verdicts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        journal = path.with_name(f"{path.name}-journal")
        try:
            if path.is_file() and path.stat().st_size:
                # `immutable` takes no locks. But a write that was cut off must be rolled back.
                mode = "mode=rw" if journal.exists() and journal.stat().st_size else "immutable=1"
                self._connection = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)
        except _FAULTS as error:
            self._report_damage(error)

    def get(self, key: str) -> Verdict | None:
        # As bytes, because sqlite3 raises an error for text that is not UTF-8.
        query = "SELECT CAST(verdict AS BLOB) FROM verdicts WHERE key = ?"
        try:
            row = self._connection and self._connection.execute(query, [key]).fetchone()
        except _FAULTS as error:
            self._report_damage(error)
            return None
        with suppress(ValidationError):
            return Verdict.model_validate_json(row[0]) if row else None
        return None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _report_damage(self, error: Exception) -> None:
        warn_once(
            f"cannot read all of {self._path} ({error}), so some verdicts may be computed again. "
            "To end this warning, delete that file."
        )
