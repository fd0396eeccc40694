"""A page for reviewing a suite, with a check that harder tiers have more complex images."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageOps
from skimage.feature import canny, graycomatrix, graycoprops

from sics.errors import ImageError, InputError
from sics.images.loading import load_image
from sics.io.files import write_text
from sics.io.outputs import claim
from sics.reports.html import (
    Block,
    Heading,
    Paragraph,
    Phrase,
    Picture,
    Section,
    TableBlock,
    joined,
    render_page,
)
from sics.reports.tables import Cell, Table
from sics.statistics import correlate

from ..cases import TIERS
from ..suites.base import Case

REVIEW_FILE = "review.html"
MEASURES = ("Edge density", "GLCM contrast", "JPEG bits per pixel")
REVIEW_SIGNATURE = MEASURES[1]
_SIDE = 256


def complexity(path: Path) -> tuple[float, float, float]:
    """Measure at a fixed size, because each measure depends on the resolution."""
    image = ImageOps.fit(load_image(path, 1024 * 1024), (_SIDE, _SIDE))
    grey = np.array(image.convert("L"))
    cooccurrence = graycomatrix(grey, [1], [0, np.pi / 2], symmetric=True, normed=True)
    image.save(buffer := io.BytesIO(), "jpeg", quality=85)
    contrast = graycoprops(cooccurrence, "contrast").mean()
    return float(canny(grey).mean()), float(contrast), 8 * buffer.tell() / _SIDE**2


def tier_table(subjects: Sequence[Sequence[Case]]) -> Table:
    tiers, measured = [], []
    for cases in subjects:
        first, named = cases[0], {case.groups.get("difficulty", "").lower() for case in cases}
        if len(named) > 1 or not named <= TIERS.keys() or not first.references:
            raise InputError(
                f"{first.subject} needs a reference, and one difficulty on all its rows: "
                "easy, mid or hard."
            )
        try:
            measured.append(complexity(first.references[0]))
        except ImageError as error:
            raise InputError(f"{error}. Replace it, or remove {first.subject}.") from error
        tiers.append(TIERS[named.pop()])
    tier, values = np.array(tiers), np.array(measured).T
    names = {0: "easy", 1: "mid", 2: "hard"}
    rows: list[list[Cell]] = []
    for title, row in zip(MEASURES, values, strict=True):
        means = [float(row[tier == level].mean()) if level in tier else None for level in names]
        rho = correlate(row, tier).spearman
        rows.append([title, *means, rho, "n/a" if rho is None else "yes" if rho > 0 else "no"])
    columns = [f"{name} ({tiers.count(level)})" for level, name in names.items()]
    return Table(["Measure", *columns, "Spearman", "Rises"], rows)


def write_review(cases: Sequence[Case], folder: Path, overwrite: bool) -> tuple[Table, Path]:
    subjects: dict[str, list[Case]] = {}
    for case in cases:
        subjects.setdefault(case.subject, []).append(case)
    with claim(
        folder / REVIEW_FILE, overwrite=overwrite, signature=REVIEW_SIGNATURE, flag="folder"
    ) as output:
        table = tier_table(list(subjects.values()))
        write_text(output.path, render_page("A suite to review", _page(subjects, table)))
    return table, folder / REVIEW_FILE


def _page(subjects: Mapping[str, Sequence[Case]], table: Table) -> Iterator[Block]:
    yield Paragraph(
        "Check each subject's tier and prompts. Correct or delete their rows in the cases file, "
        "then run ",
        Phrase("code", "sics bench review"),
        " again.",
    )
    yield Heading("Do the tiers match the images?")
    yield Paragraph(
        "Each measure of a reference's complexity should rise with its tier. The measures include "
        "the background, so expect a weak correlation."
    )
    yield TableBlock(table)
    for subject, cases in subjects.items():
        groups = (value for field, value in cases[0].groups.items() if field != "scenario")
        photo = Picture(cases[0].references[0], joined(*groups))
        prompts = [
            Paragraph(" · ".join(filter(None, [c.prompt, c.groups.get("scenario")])), style="plain")
            for c in cases
        ]
        yield Heading(subject, 3)
        yield Section("aside", [photo, Section("stack", prompts)])
