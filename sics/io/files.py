"""Atomic file writes, and digests of values and files."""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from sics.errors import DiskFullError, InputError

_STAGING_PREFIX = ".sics-partial-"
# Inside a scratch folder, while its files replace the old ones.
_OLD, _JOURNAL = ".sics-old", ".sics-journal"
_MAX_NAME = 220
_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
# safetensors and tokenizers give the errno only as text. `torch.save` does not give it at all.
_FULL_TEXT = re.compile(
    rf"\(os error ({errno.ENOSPC}|{errno.EDQUOT})\)|PytorchStreamWriter failed|unexpected pos \d"
)


@contextmanager
def reporting_full_disk(folder: Path | None = None) -> Iterator[None]:
    """Convert each library's error for a full disk into a `DiskFullError` that names `folder`."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        code = error.errno if isinstance(error, OSError) else None
        if code not in _FULL_ERRNOS and not _FULL_TEXT.search(str(error)):
            raise
        place = str(folder or getattr(error, "filename", None) or "")
        place = place.partition(os.sep + _STAGING_PREFIX)[0]
        code = code or errno.ENOSPC
        raise DiskFullError(code, os.strerror(code), place or None) from error


@contextmanager
def staged(folder: Path, last: str = "", remove: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` together, or not at all.

    The file named `last` moves after the others, so its presence marks a complete set.
    The files in `remove`, from an earlier set, are deleted as part of the same change.
    """
    with reporting_full_disk(folder), scratch_in(folder, last) as scratch:
        yield scratch
        names = [path.relative_to(scratch) for path in scratch.rglob("*") if not path.is_dir()]
        names.sort(key=lambda name: name == Path(last))
        for target in (folder / name for name in names):
            if target.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
            if target.is_file() and not target.is_symlink():
                with suppress(OSError):  # a private file stays private, if the disk has modes
                    shutil.copymode(target, scratch / target.relative_to(folder))
        if len(names) == 1 and len(names[0].parts) == 1 and not remove:
            # In one step, because other processes may be reading it.
            (scratch / names[0]).replace(folder / names[0])
        else:
            _swap(folder, scratch, names, [path.relative_to(folder) for path in remove])


def _swap(folder: Path, new: Path, names: Sequence[Path], obsolete: Sequence[Path]) -> None:
    """Move the old files out, then the new ones in. After an error or a signal, undo both.

    In this order, even a killed process leaves no mix of the two sets. `sweep` finishes its work.
    """
    old, journal = new / _OLD, new / _JOURNAL
    moves = [(folder, old, name) for name in [*reversed(names), *obsolete]]
    started = []
    try:
        journal.write_bytes(json.dumps([names, obsolete], default=str).encode())
        for source, target, name in [*moves, *((new, folder, name) for name in names)]:
            if (source / name).is_file():
                started.append((source, target, name))
                _move(source, target, name)
    except BaseException:
        for source, target, name in reversed(started):
            if not (source / name).exists():
                _move(target, source, name)
            elif (target / name).exists():  # a copy to another disk was cut off
                (target / name).unlink()
        # Not in a `finally`: if a file could not move back, the scratch folder has its only copy.
        journal.unlink(missing_ok=True)
        raise
    journal.unlink()


def sweep(folder: Path, names: Collection[str] | None = None) -> None:
    """Clear up after killed writers of these files, or of any file. None may still be running."""
    tags = {"", *map(_tag, names or ())}
    for scratch in list(folder.glob(f"{_STAGING_PREFIX}*")):
        if names is None or scratch.name.removeprefix(_STAGING_PREFIX).rpartition("-")[0] in tags:
            _finish_swap(folder, scratch)
            shutil.rmtree(scratch, ignore_errors=True)


def _finish_swap(folder: Path, new: Path) -> None:
    journal = new / _JOURNAL
    try:
        names, obsolete = ([*map(Path, part)] for part in json.loads(journal.read_bytes()))
    except (OSError, ValueError):  # no file had moved yet
        return
    waiting = [name for name in names if (new / name).exists()]
    to_remove = [*reversed(waiting), *set(obsolete).difference(names)]
    started = journal.stat().st_mtime
    for name in to_remove:
        is_newer = (folder / name).exists() and (folder / name).stat().st_mtime > started
        if is_newer or name.is_absolute() or ".." in name.parts:
            return  # it is not a file that this change was to replace
    for name in to_remove:
        (folder / name).unlink(missing_ok=True)
    for name in waiting:
        _move(new, folder, name)


def _move(source: Path, target: Path, name: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source / name, target / name)  # a subfolder may be a link to another disk


def _tag(name: str) -> str:
    return digest(name)[:8]


@contextmanager
def scratch_in(folder: Path, name: str = "") -> Iterator[Path]:
    """A temporary folder for writing the file `name`, by which `sweep` finds it after a kill."""
    tag = f"{_tag(name)}-" if name else ""
    (scratch := folder / f"{_STAGING_PREFIX}{tag}{secrets.token_hex(4)}").mkdir(parents=True)
    try:
        yield scratch
    finally:
        if not (scratch / _JOURNAL).exists():
            shutil.rmtree(scratch)


def write_text(path: Path, text: str) -> None:
    write_lines(path, [text])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        staged(path.parent, path.name) as scratch,
        (scratch / path.name).open("w", encoding="utf-8") as file,
    ):
        file.writelines(lines)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before the work starts, an output file that would fail or destroy an input."""
    outputs = list(outputs)
    for output in outputs:
        try:
            _try_writing(output)
        except DiskFullError:
            raise
        except OSError as error:
            cause = f"cannot write {output}: {error.strerror}"
            raise InputError(f"{cause}. Choose another output path.") from error
    existing_outputs = {output.resolve() for output in outputs if output.exists()}
    overwritten = existing_outputs and existing_outputs.intersection(map(Path.resolve, inputs))
    for output in outputs:
        if output.resolve() in overwritten:
            raise InputError(f"{output} is also an input. Choose another output path.")


def _try_writing(output: Path) -> None:
    """Write and delete a trial file. Permissions alone miss quotas, network disks and bad names."""
    if output.exists() and not output.is_file():
        kind = "folder" if output.is_dir() else "device or pipe"
        raise InputError(f"{output} is a {kind}, but the output must be a file.")
    existing = next(parent for parent in output.absolute().parents if os.path.lexists(parent))
    if not existing.is_dir():
        kind = "file" if existing.exists() else "broken link"
        raise InputError(f"{existing} is a {kind}, but the output needs a folder there.")
    with reporting_full_disk(existing), scratch_in(existing, output.name) as scratch:
        for name in set(output.absolute().relative_to(existing).parts) - {".."}:
            (scratch / name).write_bytes(b"trial")


def digest(*values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def file_name(text: str) -> str:
    """A user's text as part of a file's name. A long one is cut, and stays unlike all others."""
    name = quote(text, safe="", errors="backslashreplace")
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 17]}-{digest(name)[:16]}"
