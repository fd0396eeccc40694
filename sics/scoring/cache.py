"""Caches verdicts by image content.

If a server cannot show which weights it runs, its verdicts are stored under one piece of `Work`.
"""

from collections.abc import Iterable
from pathlib import Path

from PIL.Image import Image
from pydantic import ValidationError

from sics.images.fingerprints import fingerprint
from sics.io.cache import DiskCache, verdicts_file, verdicts_folder
from sics.io.files import digest
from sics.io.outputs import Work
from sics.migrations.verdicts import VerdictDatabase
from sics.records import Verdict
from sics.runtime.logs import warn_once

# Verdicts may have been paid for. Increase this only if a new prompt or parser outdates them.
_PROMPT_VERSION = 1
_ADVICE = "Free some space, or set SICS_CACHE to another folder."


class VerdictCache:
    """One judge's verdicts. No fault of the cache stops a run: a damaged entry is missing."""

    def __init__(self, identity: str | None, explain: bool, work: Work | None = None) -> None:
        self._work = work
        self._scope = digest(identity, explain, _PROMPT_VERSION)
        self._explained_scope = digest(identity, True, _PROMPT_VERSION)
        self._files = DiskCache(
            verdicts_folder(), ".json", _read_verdict, (OSError, ValidationError)
        )
        self._enabled = bool(identity)
        self._database = VerdictDatabase(verdicts_file()) if identity else None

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
        content = verdict.model_dump_json(exclude_defaults=True).encode()
        try:
            self._files.put(_file_name(self._own(key)), content)
        except OSError as error:
            folder = self._files.folder
            warn_once(f"new verdicts are not saved in {folder} ({error.strerror}). {_ADVICE}")

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database, self._enabled = None, False

    def _own(self, key: str) -> str:
        return digest(key, self._work.id) if self._work else key

    def _read(self, key: str) -> Verdict | None:
        verdict = self._files.get(_file_name(key))
        return verdict or (self._database.get(key) if self._database else None)


def _file_name(key: str) -> str:
    name = digest(key)
    return f"{name[:2]}/{name}"


def _read_verdict(path: Path) -> Verdict:
    return Verdict.model_validate_json(path.read_bytes())
