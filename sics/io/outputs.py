"""The rule for outputs: the same inputs resume, and only `--overwrite` may destroy work.

Each command, and each function behind one, writes inside `claim`. Work is recognised by the files'
content, so the rule also protects what users and earlier releases wrote.
"""

import json
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from sics.errors import InputError
from sics.io.files import check_outputs, sweep, write_lines, write_text
from sics.io.jsonl import read_lines, to_lines
from sics.runtime.logs import counted
from sics.runtime.ranks import Ranks
from sics.scoring.distributed import current_ranks

JsonRow = dict[str, Any]

NOT_OURS = "exists, and this command did not write it"
_PAGES = ("report.html", "gallery.html")
_SPLITS = ("train.jsonl", "validation.jsonl", "test.jsonl")
# By each result's main file: its signature, the result's name, and the other files that it owns.
_RESULTS = {
    "run.json": ('"stages"', "the results of `sics run`", _PAGES),
    "alignment.json": ('"judges"', "an alignment report", _PAGES),
    "leaderboard.json": ('"judges"', "a leaderboard", _PAGES),
    "dataset.json": ('"splits"', "a dataset", _SPLITS),
}


class Work(BaseModel):
    """One piece of work. It lasts until its output is deleted, moved or overwritten."""

    id: str = Field(default_factory=secrets.token_hex)
    inherits: bool = False
    """Whether its output is from a release that cached verdicts under no piece of work."""
    has_result: bool = False
    is_partial: bool = False
    """Whether a cap on calls cut the result short. `--overwrite` then continues this work."""


def protect(path: Path, work: str, overwrite: bool, flag: str = "--out") -> None:
    """Refuse to destroy work. `work` completes a sentence that starts with the path."""
    if not overwrite:
        raise InputError(f"{path} {work}. Choose another {flag}, or add --overwrite.")


def has_signature(path: Path, signature: str) -> bool:
    return path.is_file() and signature.encode() in path.read_bytes()


def protect_results(
    files: Sequence[Path], signature: str, overwrite: bool, flag: str = "--out"
) -> None:
    """Refuse files that something else wrote. If this command did, the first has `signature`."""
    first, names = files[0], {file.name for file in files}
    for main_file, (its_signature, title, own) in _RESULTS.items():
        shares_files = main_file not in names and names.intersection(own)
        if shares_files and has_signature(first.with_name(main_file), its_signature):
            protect(first.parent, f"contains {title}", overwrite, flag)
    if signature and not has_signature(first, signature):
        for path in files:
            if path.stat().st_size if path.is_file() else any(path.glob("[!.]*")):
                protect(path, NOT_OURS, overwrite, flag)


class Claim:
    """An output that this process alone may write."""

    def __init__(self, files: Sequence[Path], overwrite: bool, flag: str, is_main: bool) -> None:
        # A single file is written through its link. In a set, the link itself is replaced, because
        # its target belongs to another set.
        is_link = not files[1:] and files[0].is_symlink()
        self.path = Path(os.path.realpath(files[0])) if is_link else files[0]
        self.overwrite, self.work = overwrite, Work()
        self._given, self._flag, self._is_main = files[0], flag, is_main
        self._record = self.path.parent / f".{self.path.name}.work"

    def protect(self, work: str, path: Path | None = None) -> None:
        protect(path or self._given, work, self.overwrite, self._flag)

    def check_rows(self, rows: Iterable[JsonRow], path: Path | None = None) -> None:
        """Refuse to replace a file of another kind, or one with work that these rows lack."""
        path = path or self.path
        kinds, kept = _survey(rows, path.parent)
        if "pairs" in kinds and path == self.path:
            self.check_link()
        if self.overwrite or not (self._is_main and path.exists()):
            return
        old_kinds, held = _survey(read_json_rows(path), path.parent)
        if lost := Counter(name for name, *_ in (held - kept).elements()):
            counts = " and ".join(counted(count, name) for name, count in lost.items())
            self.protect(f"has {counts} that would be lost", path)
        if old_kinds - (kinds or {"pairs"}):
            self.protect(NOT_OURS, path)

    def check_constructed(self, generator: str) -> None:
        """Refuse to replace anything but this generator's pairs, which are free to make again."""
        for row in read_json_rows(self.path):
            labels = [label for _, label in _labels(row)]
            if row.get("generator") != generator:
                self.protect(NOT_OURS)
            if any(label.get("source") != "constructed" for label in labels):
                self.protect("has ratings that would be lost")

    def write_rows(self, rows: Iterable[JsonRow], safe: Iterable[JsonRow] = ()) -> None:
        """Write a JSON Lines file. The work in the `safe` rows is kept in an input file."""
        lines = [to_lines([row]) for row in rows]
        self.check_rows(row for part in (map(json.loads, lines), safe) for row in part)
        write_lines(self.path, lines)

    def check_link(self) -> None:
        """A pairs file's paths start from its folder, so it cannot be in two folders."""
        if self.path.parent.resolve() != self._given.parent.resolve():
            raise InputError(
                f"{self._given} is a link to another folder, where the paths of its images would "
                f"be wrong. Give {self.path} as {self._flag}."
            )

    def _read_work(self) -> Work:
        try:
            work = Work.model_validate_json(self._record.read_bytes())
        except (OSError, ValidationError):
            return Work(inherits=self.path.exists() and not self.overwrite)
        if work.has_result and not self.path.exists():
            self._record.unlink()
            return Work()
        return Work() if self.overwrite and work.has_result and not work.is_partial else work

    def _save_work(self) -> None:
        if self._is_main:
            write_text(self._record, self.work.model_dump_json())


_claimed: ContextVar[Claim | None] = ContextVar("claimed", default=None)


@contextmanager
def claim(
    *files: Path,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    signature: str = "",
    folders: Iterable[Path] = (),
    flag: str = "--out",
    ranks: Ranks | None = None,
) -> Iterator[Claim]:
    """Lock the files of one folder, clear up after a killed run, and refuse other results.

    Args:
        files: The first is the one that is written last.
        overwrite: Whether the user allows work to be destroyed.
        inputs: Files that are never replaced.
        signature: Text that the first file contains if this command wrote it. Without it, the
            caller checks the content, as with `Claim.check_rows`.
        folders: Subfolders in which only this command writes.
        flag: How the user names the output.
        ranks: The processes that all make this call. The main one holds the lock.
    """
    ranks = ranks or current_ranks()
    output = Claim(files, overwrite, flag, ranks.is_main)
    files = output.path, *files[1:]
    with ExitStack() as stack:
        if ranks.is_main:
            check_outputs(files, inputs)
            for file in files:
                stack.enter_context(_locked(file, flag))
            sweep(output.path.parent, [path.name for path in (*files, output._record)])
            for folder in folders:
                for subfolder in [*folder.glob("**/")]:
                    sweep(subfolder)
            protect_results(files, signature, overwrite, flag)
        output.work = ranks.run_on_main(output._read_work)
        stack.callback(_claimed.reset, _claimed.set(output))
        before = _version(output.path)
        try:
            yield output
        finally:
            if _version(output.path) != before and output._record.exists():
                output.work.has_result = True
                with suppress(OSError):
                    output._save_work()


def current_work(is_asking: bool, is_new: bool) -> Work | None:
    """The claimed output's piece of work. It is recorded before a server is asked anything."""
    if not (output := _claimed.get()):
        return None
    if is_new:
        output.work = Work()
    if is_asking:
        output._save_work()
    return output.work


@contextmanager
def _locked(file: Path, flag: str) -> Iterator[None]:
    """Leave behind neither the lock's file nor an empty folder that was made for it."""
    path = file.with_name(f".{file.name}.lock")
    made = list(takewhile(lambda folder: not folder.exists(), path.parents))
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"another command is writing {file}. Wait for it, or choose another {flag}. "
            f"If none is running, delete {path}."
        ) from error
    except (OSError, NotImplementedError):
        pass  # some cluster file systems have no locks
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()  # before the release, so that it is never the next writer's lock
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


def read_json_rows(path: Path) -> Iterator[JsonRow]:
    """An empty row stands for anything that is not JSON Lines. A missing file has no rows."""
    lines = read_lines(path) if path.exists() else ()
    try:
        for row in (json.loads(line) for line in lines if line.strip()):
            yield row if isinstance(row, dict) else {}
    except (ValueError, RecursionError):
        yield {}


def _survey(rows: Iterable[JsonRow], folder: Path) -> tuple[set[str], Counter[tuple[str, ...]]]:
    """The kinds of these rows, and the work in them."""
    kinds, work = set(), Counter[tuple[str, ...]]()
    for row in rows:
        kinds.add(kind := _kind(row))
        if kind == "scores" and row["score"] is not None:
            work["score", str(row["id"]), str(row.get("judge"))] += 1
        elif kind == "pairs":
            work.update(_work_in(row, folder))
    return kinds, work


def _kind(row: JsonRow) -> str:
    if "id" not in row:
        return "other"
    if {"generated", "ratings"} & row.keys():
        return "pairs"
    if {"completion", "verdicts", "output"} & row.keys():  # examples, leaderboards, lists of cases
        return "other"
    return "scores" if "score" in row else "pairs"


def _labels(row: JsonRow) -> Iterator[tuple[str, JsonRow]]:
    for name in "rating", "preference":
        labels = value if isinstance(value := row.get(f"{name}s"), list) else [value]
        yield from ((name, label) for label in labels if isinstance(label, dict))


def _work_in(row: JsonRow, folder: Path) -> Iterator[tuple[str, ...]]:
    """A pair is known by its image, because ids change when files are joined."""
    image = str(row.get("generated") or "")
    image = os.path.realpath(folder / image.replace("\0", "")) if image else str(row["id"])
    for name, label in _labels(row):
        # A model may give its own rating again. What a person gave must stay as it is.
        given = [] if label.get("source") == "model" else ["score", "result", "explanation"]
        values = (label.get(field) for field in ["rater", "rubric", *given])
        yield name, image, *(f"{v:g}" if isinstance(v, float) else str(v) for v in values)
    if row.get("track") and row.get("prompt") and "track_score" in row:
        translations = row.get("translations")
        for language in ["", *(translations if isinstance(translations, dict) else ())]:
            yield "caption", image, str(row["track"]), language
