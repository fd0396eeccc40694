"""Checks a pairs file before GPU time is spent on it."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_args

from sics.io.files import staged
from sics.io.outputs import claim
from sics.pairs import read_pairs
from sics.preferences import labelled
from sics.records import Pair, Source
from sics.reports.html import preview, render
from sics.reports.tables import Table
from sics.rubric import Rubric
from sics.statistics import krippendorff_alpha
from sics.subjects import subject_of

from ..sft.examples import target, unusable
from ..sft.marks import bad_marks
from ..sft.rubrics import RubricNames, Rubrics
from .findings import ADVICE, Finding
from .images import check_images
from .ratings import check_ratings

SHEET_FILE = "suspects.html"
FINDINGS_FILE = "findings.csv"
_MAX_PICTURED_PER_KIND = 60


@dataclass(frozen=True)
class CheckReport:
    summary: list[str]
    alphas: dict[str, float]
    """Krippendorff's α among the raters of each source, and among all if there are several."""
    findings: dict[str, list[Finding]]
    """By kind, problems first."""


def check_pairs(
    pairs: str | Path,
    out: str | Path,
    test: str | Path | None = None,
    rubric: RubricNames = None,
    *,
    overwrite: bool = False,
) -> CheckReport:
    """Find broken images, duplicates, leaks into a test file and doubtful ratings.

    Args:
        pairs: A pairs file.
        out: The folder for `suspects.html`, which shows the images, and `findings.csv`.
        test: A pairs file whose subjects and images must not appear in `pairs`.
        rubric: The rubric or rubrics, as for `build_dataset`.
        overwrite: Allow other work in `out` to be replaced.

    Returns:
        A summary, the agreement among raters, and the findings by kind.

    Example:
        >>> report = sics.check_pairs("pairs.jsonl", "check", test="test.jsonl")
        >>> report.findings.get("leak")
    """
    pairs, out, test = Path(pairs), Path(out), Path(test) if test else None
    files, inputs = (out / FINDINGS_FILE, out / SHEET_FILE), filter(None, [pairs, test])
    with claim(*files, inputs=inputs, overwrite=overwrite, mark='"line","finding"'):
        return _check(pairs, out, test, rubric)


def _check(pairs: Path, out: Path, test: Path | None, rubric: RubricNames) -> CheckReport:
    rubrics = Rubrics(rubric)
    rows, test_rows = read_pairs(pairs), read_pairs(test) if test else []
    groups = rubrics.group(rubrics.one_per_pair(rows))
    # A file with no images at all is for `sics align --scores`.
    usable_by = groups.items() if any(pair.images for pair in rows) else ()
    faults = [text for own, group in usable_by for text in unusable(group, own, need_rating=False)]
    unsorted = [Finding("unusable pair", text) for text in [*faults, *bad_marks(rows)]]
    unsorted += check_images(rows, test_rows)
    unsorted += [finding for own, group in groups.items() for finding in check_ratings(group, own)]
    findings: dict[str, list[Finding]] = {}
    for finding in sorted(unsorted, key=lambda finding: not finding.is_problem):
        findings.setdefault(finding.kind, []).append(finding)
    alphas = {
        f"{own.name} {panel}" if len(groups) > 1 else panel: alpha
        for own, group in groups.items()
        for panel, alpha in _alphas(group).items()
    }
    report = CheckReport(_summary(rows, groups, alphas), alphas, findings)
    values = {"name": pairs.name, "report": report, "max_findings": _MAX_PICTURED_PER_KIND}
    values |= {"advice": ADVICE, "line_of": _line_of}
    page = render(__package__, SHEET_FILE, preview=cache(preview), **values)
    with staged(out, last=FINDINGS_FILE) as scratch:
        (scratch / SHEET_FILE).write_text(page, encoding="utf-8", errors="backslashreplace")
        (scratch / FINDINGS_FILE).write_text(_table(report).csv(), "utf-8", "backslashreplace")
    return report


def _line_of(pair: Pair) -> str:
    file, _, line = pair.origin.rpartition(":")
    return f"{Path(file).name}, line {line}"


def _alphas(pairs: list[Pair]) -> dict[str, float]:
    sources = [s for s in get_args(Source) if any(r.source == s for p in pairs for r in p.ratings)]
    panels = {source: [source] for source in sources} | ({"all": sources} if sources[1:] else {})
    alphas = {
        name: krippendorff_alpha([r.score for r in p.ratings if r.source in panel] for p in pairs)
        for name, panel in panels.items()
    }
    return {name: alpha for name, alpha in alphas.items() if alpha is not None}


def _by_score(pairs: list[Pair], rubric: Rubric, named: bool) -> str:
    levels = Counter(target(pair.ratings).score for pair in pairs if pair.ratings)
    counts = ", ".join(f"{level}: {levels[level]}" for level in rubric.levels)
    return f"Pairs by {f'{rubric.name} ' if named else ''}score: {counts}"


def _summary(
    pairs: list[Pair], groups: dict[Rubric, list[Pair]], alphas: dict[str, float]
) -> list[str]:
    subjects = {subject_of(pair) for pair in pairs if pair.subject}
    agreement = ", ".join(f"{alpha:.3f} among {name} raters" for name, alpha in alphas.items())
    return [
        f"Pairs: {len(pairs)}. Unrated: {len(pairs) - len(labelled(pairs))}. "
        f"With no images: {sum(not pair.images for pair in pairs)}. Subjects: {len(subjects)}.",
        *(_by_score(group, rubric, len(groups) > 1) for rubric, group in groups.items()),
        "Krippendorff's α (interval): "
        + (agreement or "undefined. It needs pairs with two ratings, and scores that differ."),
    ]


def _table(report: CheckReport) -> Table:
    rows = [
        (finding.kind, *place, finding.text)
        for findings in report.findings.values()
        for finding in findings
        for place in [(pair.id, pair.origin) for pair in finding.pairs] or [("", "")]
    ]
    return Table(["kind", "id", "line", "finding"], rows)
