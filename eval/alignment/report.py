"""Writes `alignment.json`, its page and its tables."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from sics.records import Pair
from sics.reports.html import REPORT_FILE, preview, render
from sics.reports.tables import shown, write_tables
from sics.runtime.logs import start_wandb_run
from sics.scoring.disagreements import worst

from ..bootstrap import RESAMPLES
from ..gallery import GALLERY_FILE, PICTURES_FOLDER
from ..report_files import find_tables, write_page_and_json
from . import charts, probes, summary
from .dimensions import listed_dimensions
from .inputs import JudgeScores, RatedPairs
from .results import Alignment
from .summary import NAMES, PREFIXES, file_name, tabulate

ALIGNMENT_FILE = "alignment.json"
_RUBRIC_PREFIX = "rubric-"
_MAX_JUDGES_PICTURED = 12


def write_report(
    alignment: Alignment,
    rated: RatedPairs,
    judges: Mapping[str, JudgeScores],
    probe_pairs: Mapping[str, list[Pair]],
    out: Path,
) -> None:
    tables = tabulate(alignment)
    pictured = [name for name in alignment.best_first if alignment.judges[name].n]
    page = render(
        __package__,
        REPORT_FILE,
        alignment=alignment,
        tables=tables,
        rated=rated,
        pictured={name: judges[name] for name in pictured[:_MAX_JUDGES_PICTURED]},
        probe_pairs=probe_pairs,
        resamples=RESAMPLES,
        charts=charts,
        file_name=file_name,
        listed_dimensions=listed_dimensions,
        thresholds=probes,
        preview=cache(preview),
        format_cell=shown,
        wording=summary,
        worst=worst,
    )
    write_tables(tables, out, table_files(out))
    write_page_and_json(out, page, ALIGNMENT_FILE, alignment)


def write_overview(alignment: Alignment, out: Path) -> None:
    """The report of several rubrics, which links to the report of each."""
    tables = tabulate(alignment)
    values = {"resamples": RESAMPLES, "folder_name": folder_name, "wording": summary}
    page = render(__package__, "overview.html", alignment=alignment, tables=tables, **values)
    write_tables(tables, out, table_files(out))
    write_page_and_json(out, page, ALIGNMENT_FILE, alignment)


def folder_name(rubric: str) -> str:
    return _RUBRIC_PREFIX + file_name(rubric)


def rubric_folders(out: Path) -> list[Path]:
    return list(out.glob(f"{_RUBRIC_PREFIX}*/"))


def earlier_files(out: Path, reused: Collection[Path]) -> list[Path]:
    """The files of an earlier report, without the gallery's pictures in the `reused` folders."""
    files = []
    for folder in [out, *(p.parent for p in out.glob(f"{_RUBRIC_PREFIX}*/{ALIGNMENT_FILE}"))]:
        files += table_files(folder)
        if folder not in reused and (folder / ALIGNMENT_FILE).exists():
            files += [folder / name for name in (ALIGNMENT_FILE, REPORT_FILE, GALLERY_FILE)]
            files += folder.glob(f"{PICTURES_FOLDER}/{'[0-9a-f]' * 20}.jpg")
    return files


def table_files(out: Path) -> list[Path]:
    """The table files of an earlier report."""
    return find_tables(out, NAMES, PREFIXES)


def send_to_wandb(alignment: Alignment, out: Path) -> None:
    with start_wandb_run(out, job_type="alignment", config=alignment.made_from) as run:
        import wandb  # after `start_wandb_run` has disabled its error reports

        for name, table in tabulate(alignment).items():
            columns, *rows = table.flat()
            distinct = [f"{c}{' ' * columns[:index].count(c)}" for index, c in enumerate(columns)]
            run.log({name.replace("%", "_"): wandb.Table(columns=distinct, data=rows)})
        parts = {f"{name}/": part for name, part in alignment.rubrics.items()} or {"": alignment}
        taus = {}
        for prefix, part in parts.items():
            for name, judge in part.judges.items():
                taus[key := f"kendall/{prefix}{name}"] = judge.kendall
                taus |= {f"{key}/{d}": result.kendall for d, result in judge.dimensions.items()}
        run.log(taus)
