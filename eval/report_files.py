"""Claims and writes the files that both reports have: tables, a page and the results as JSON."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from sics.io.files import check_outputs, staged
from sics.io.outputs import NOT_OURS, Claim, claim, has_signature
from sics.reports.html import REPORT_FILE
from sics.reports.tables import FORMS, TABLES_FOLDER

from .gallery import GALLERY_FILE, PICTURES_FOLDER

_JSON_FILES = ("alignment.json", "leaderboard.json")
_SIGNATURE = '"judges"'


@contextmanager
def claim_report(
    json_file: Path,
    tables: Collection[Path],
    folders: Iterable[Path],
    overwrite: bool,
    inputs: Collection[Path] = (),
) -> Iterator[Claim]:
    """`tables` are the existing files that have the names of this report's tables."""
    out = json_file.parent
    files = json_file, out / REPORT_FILE, out / GALLERY_FILE
    folders = [out / PICTURES_FOLDER, out / "scores", *folders]
    with claim(
        *files, inputs=inputs, overwrite=overwrite, signature=_SIGNATURE, folders=folders
    ) as output:
        check_outputs([out / TABLES_FOLDER / "table.md", *filter(Path.exists, tables)], inputs)
        if tables and not json_file.exists():
            output.protect(NOT_OURS, min(tables))
        yield output


def earlier_results(out: Path) -> list[Path]:
    """The JSON file of an earlier report of either kind, which must not outlast its page."""
    return [out / name for name in _JSON_FILES if has_signature(out / name, _SIGNATURE)]


def find_tables(out: Path, names: Collection[str], prefixes: str | tuple[str, ...]) -> list[Path]:
    """The table files in `out` that have one of these names or prefixes."""
    files = (path for path in (out / TABLES_FOLDER).glob("*") if path.suffix in FORMS)
    return [path for path in files if path.stem in names or path.stem.startswith(prefixes)]


def write_page_and_json(out: Path, page: str, json_name: str, results: BaseModel) -> None:
    """The JSON file is moved into place last, so its presence marks a complete report."""
    with staged(out, last=json_name) as scratch:
        (scratch / REPORT_FILE).write_text(page, encoding="utf-8")
        (scratch / json_name).write_text(results.model_dump_json(indent=2), encoding="utf-8")
