"""Claims and writes a report's folder: its results as JSON, its page, tables and gallery."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from sics.io.files import check_outputs, staged
from sics.io.outputs import NOT_OURS, Claim, claim, has_signature
from sics.reports.gallery import (
    GALLERY_FILE,
    PICTURES_FOLDER,
    Gallery,
    picture_files,
    stored_gallery,
)
from sics.reports.html import REPORT_FILE, Block, render_page
from sics.reports.tables import FORMS, Table

TABLES_FOLDER = "tables"
_JSON_FILES = ("alignment.json", "leaderboard.json")
_SIGNATURE = '"judges"'


@dataclass(frozen=True)
class Report:
    results: BaseModel
    title: str
    page: Sequence[Block]
    tables: Mapping[str, Table]
    """By file name, without the suffix."""
    gallery: Gallery | None = None


@dataclass(frozen=True)
class ReportFolder:
    """The files of one kind of report, so that a new report replaces those and no others."""

    json_file: str
    table_names: Collection[str]
    table_prefixes: tuple[str, ...]
    """The starts of the tables' names that end in a user's field or value."""
    part_prefix: str = ""
    """The start of the names of subfolders that are reports themselves."""

    @contextmanager
    def claim(
        self,
        out: Path,
        overwrite: bool,
        folders: Iterable[Path] = (),
        inputs: Collection[Path] = (),
    ) -> Iterator[Claim]:
        """Apply the rule for outputs. `folders` are further subfolders that the command writes."""
        files = out / self.json_file, out / REPORT_FILE, out / GALLERY_FILE
        folders = [out / PICTURES_FOLDER, out / "scores", *self._parts(out), *folders]
        with claim(
            *files, inputs=inputs, overwrite=overwrite, signature=_SIGNATURE, folders=folders
        ) as output:
            tables = self._table_files(out)
            check_outputs([out / TABLES_FOLDER / "table.md", *tables], inputs)
            if tables and not files[0].exists():
                output.protect(NOT_OURS, min(tables))
            yield output

    @contextmanager
    def writing(
        self, out: Path, reports: Mapping[str, Report], remove: Iterable[Path] = ()
    ) -> Iterator[Path]:
        """Replace the earlier report, all at once. Yield a scratch folder for further files.

        `reports` has the main report under `""`, and any part under the name of its subfolder.
        `remove` are the further files of the earlier report.
        """
        earlier = [*self._earlier_files(out, reports), *remove]
        with ExitStack() as galleries, staged(out, last=self.json_file, remove=earlier) as scratch:
            yield scratch
            for name, report in reports.items():
                texts = {
                    f"{TABLES_FOLDER}/{stem}{suffix}": form(table)
                    for stem, table in report.tables.items()
                    for suffix, form in FORMS.items()
                }
                if report.gallery:
                    gallery = stored_gallery(out / name, report.gallery)
                    texts[GALLERY_FILE] = galleries.enter_context(gallery)
                texts[REPORT_FILE] = render_page(
                    report.title, report.page, report.gallery.hide if report.gallery else None
                )
                texts[self.json_file] = report.results.model_dump_json(indent=2)
                for file, text in texts.items():
                    (path := scratch / name / file).parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text, encoding="utf-8")

    def _parts(self, out: Path) -> list[Path]:
        return list(out.glob(f"{self.part_prefix}*/")) if self.part_prefix else []

    def _table_files(self, out: Path) -> list[Path]:
        return [
            path
            for path in (out / TABLES_FOLDER).glob("*")
            if path.suffix in FORMS
            and (path.stem in self.table_names or path.stem.startswith(self.table_prefixes))
        ]

    def _earlier_files(self, out: Path, reports: Mapping[str, Report]) -> Iterator[Path]:
        """A gallery that is made again keeps its pictures."""
        # The JSON file of the other kind of report must not outlast its page.
        yield from (out / name for name in _JSON_FILES if has_signature(out / name, _SIGNATURE))
        with_gallery = [out / name for name, report in reports.items() if report.gallery]
        for folder in [out, *self._parts(out)]:
            has_report = (folder / self.json_file).exists()
            if has_report or folder == out:
                yield from self._table_files(folder)
            if has_report and folder not in with_gallery:
                yield from (folder / name for name in (self.json_file, REPORT_FILE, GALLERY_FILE))
                yield from picture_files(folder)
