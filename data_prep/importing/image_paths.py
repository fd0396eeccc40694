"""Resolves a table cell, which contains a path or an embedded image, to a file."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from sics.errors import PairError
from sics.images.loading import suffix_of
from sics.io.spreadsheets import as_text, is_blank
from sics.pairs import locate
from sics.references import Reference

_JSON = re.compile(r'\["|\[?\s*\{\s*"')
_LABEL_STUDIO = re.compile(r"^.*/data/local-files/?\?d=")


class ImageResolver:
    def __init__(self, scratch: Path, store: Path) -> None:
        self._scratch, self._store = scratch, store
        self._resolved: dict[tuple[str, Path], Path] = {}
        self.moved: dict[Path, str] = {}
        """For each file that was matched to another machine's path, that path."""
        self.missing: dict[Path, None] = {}

    def paths(self, cell: object, folder: Path) -> list[Path | Reference]:
        """Resolve a list of images or `Reference` fields, or text with `|` between the paths."""
        if isinstance(cell, str) and _JSON.match(cell):
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        cells = cell.split("|") if isinstance(cell, str) else cell
        items = cells if isinstance(cells, list) else [cells]
        return [path for item in items if (path := self._reference(item, folder))]

    def _reference(self, item: object, folder: Path) -> Path | Reference | None:
        if not (isinstance(item, dict) and "image" in item):
            return self.path(item, folder)
        files = {name: self.path(item.get(name), folder) for name in ("image", "mask")}
        return Reference.from_fields(item | files)

    def path(self, cell: object, folder: Path) -> Path | None:
        if isinstance(cell, dict) and cell.keys() <= {"bytes", "path"}:
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return self._extract(cell)
        if is_blank(cell):
            return None
        text = cell.strip() if isinstance(cell, str) else str(as_text(cell))
        if (text, folder) not in self._resolved:
            try:
                self._resolved[text, folder] = self._find(text, folder)
            except PairError:
                raise
            except (OSError, ValueError) as error:
                raise PairError(f"{text!r:.60} is not a path") from error
        return self._resolved[text, folder]

    def _find(self, text: str, folder: Path) -> Path:
        text = text.strip('"').replace("\\", "/")  # Windows' "Copy as path" adds quotes
        if _LABEL_STUDIO.match(text) or text.startswith("file://"):
            text = unquote(_LABEL_STUDIO.sub("", text).removeprefix("file://"))
        elif re.match(r"\w{2,}://|data:", text):
            raise PairError(f"{text!r:.60} is a URL. Download the image, and give its path.")
        if (path := locate(Path(text), folder)).is_file():
            return path
        parts = text.split("/") if re.match(r"([A-Za-z]:)?/", text) else []
        for start in range(1, len(parts)):
            if (local := folder.resolve().joinpath(*parts[start:])).is_file():
                if (other := self.moved.setdefault(local, text)).casefold() != text.casefold():
                    raise PairError(f"{text} and {other} could both be {local}. Correct the paths.")
                return local
        self.missing[path] = None
        return path

    def _extract(self, content: bytes) -> Path:
        name = hashlib.sha256(content).hexdigest()[:24] + suffix_of(content)
        self._scratch.mkdir(exist_ok=True)
        (self._scratch / name).write_bytes(content)
        return self._store / name

    def keep(self) -> None:
        """Move the embedded images to the folder that the pairs refer to."""
        for file in self._scratch.glob("*"):
            self._store.mkdir(exist_ok=True)
            file.replace(self._store / file.name)
        with suppress(FileNotFoundError):
            self._scratch.rmdir()
