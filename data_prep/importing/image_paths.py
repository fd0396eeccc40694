"""Resolves a table cell, which contains a path, a URL or an embedded image, to a file."""

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from sics.errors import PairError
from sics.images.folders import walk_images
from sics.images.loading import suffix_of
from sics.io.spreadsheets import as_text, is_blank
from sics.pairs import locate, shared_ending
from sics.references import Reference

_JSON = re.compile(r'\["|\[?\s*\{\s*"')
_LABEL_STUDIO = re.compile(r"^.*/data/local-files/?\?d=")
# The short names are those of Azure's signed URLs.
_SIGNATURE = re.compile(
    r"x-|s([a-z]{1,2}|[a-z]{1,2}id)$|.*(sign|expire|token|key|policy|auth|access)", re.I
)
# Label Studio puts eight characters before the name of an uploaded file.
_UPLOAD = re.compile(r"(/data/upload/\d+/)[0-9a-f]{8}-")


class ImageResolver:
    def __init__(self, scratch: Path, store: Path, searched: Sequence[Path] = ()) -> None:
        """A URL's file may be anywhere in the `searched` folders."""
        self._scratch, self._store, self._searched = scratch, store, searched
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
        elif text.startswith("data:"):
            return self._extract(base64.b64decode(text.partition(";base64,")[2]))
        elif re.match(r"\w{2,}://", text):
            return self._find_download(text, folder)
        if (path := locate(Path(text), folder)).is_file():
            return path
        if re.match(r"([A-Za-z]:)?/", text) and (local := _by_ending(text, folder)):
            return self._match(local, text)
        self.missing[path] = None
        return path

    def _find_download(self, url: str, folder: Path) -> Path:
        """Nothing is fetched. URLs that differ in more than a signature are different images."""
        parts = urlsplit(url)
        query = urlencode(
            [both for both in parse_qsl(parts.query) if not _SIGNATURE.match(both[0])]
        )
        text = posixpath.normpath(unquote(f"/{parts.netloc}{parts.path}"))
        for spelling in text, text.replace("+", " "):
            wanted = Path(_UPLOAD.sub(r"\1", spelling))
            files = {*self._by_name.get(wanted.name, ()), _by_ending(spelling, folder)}
            lengths = {file: shared_ending(file, wanted) for file in files if file}
            best = sorted(file for file in lengths if lengths[file] == max(lengths.values()))
            if best[1:]:
                raise PairError(f"{url:.200} could be {best[0]} or {best[1]}. Give its path.")
            if best:
                return self._match(best[0], f"{text[1:]}?{query}".rstrip("?"))
        raise PairError(
            f"{url!r:.60} is a URL, and its file is not in {folder}. "
            "Download the images, and give their folder as --images."
        )

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in (path for folder in self._searched for path in walk_images(folder.resolve())):
            files.setdefault(path.name, []).append(path)
        return files

    def _match(self, local: Path, text: str) -> Path:
        if (other := self.moved.setdefault(local, text)).casefold() != text.casefold():
            raise PairError(f"{text} and {other} could both be {local}. Correct the paths.")
        return local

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


def _by_ending(text: str, folder: Path) -> Path | None:
    """The file in `folder` that has the longest final part of another machine's path."""
    parts = _UPLOAD.sub(r"\1", text).split("/")
    paths = (folder.resolve().joinpath(*parts[start:]) for start in range(1, len(parts)))
    return next(filter(Path.is_file, paths), None)
