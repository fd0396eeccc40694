"""A page is a list of blocks. One template renders it as HTML that works offline."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from sics.errors import ImageError
from sics.images.loading import picture_url
from sics.references import Reference, load_reference
from sics.reports.tables import Table

REPORT_FILE = "report.html"
_PREVIEW_PIXELS = 200 * 200
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
)


@dataclass(frozen=True)
class Phrase:
    """Words of a paragraph that stand out. A link has a `url`."""

    tag: Literal["strong", "code", "a"]
    text: str
    url: str = ""


class Paragraph:
    def __init__(
        self, *parts: str | Phrase, style: Literal["quiet", "plain", "verdict", "alert"] = "quiet"
    ) -> None:
        self.parts, self.style = parts, style


@dataclass(frozen=True)
class Heading:
    text: str
    level: Literal[2, 3] = 2


@dataclass(frozen=True)
class TableBlock:
    table: Table
    file: str = ""
    """Its name in `tables/`, which has the rows that the page leaves out."""
    max_rows: int = 100
    style: Literal["results", "heat", "confusion"] = "results"
    shades: Mapping[tuple[int, int], tuple[float, str]] = field(default_factory=dict)
    """By row and column: a cell's darkness from 0 to 1, and its tooltip."""


@dataclass(frozen=True)
class Picture:
    source: str | Path | Reference
    """A `data:` URL, or an image of which the page embeds a small copy."""
    caption: str
    link: str = ""
    """From `gallery_link`: what a click opens."""


@dataclass(frozen=True)
class Section:
    """Blocks that are laid out together. `report.css` has each layout."""

    layout: Literal["grid", "photos", "notes", "stack", "card", "suspect", "problem", "aside"]
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Details:
    summary: str
    blocks: Sequence["Block"]
    is_open: bool = False


Block = Paragraph | Heading | TableBlock | Picture | Section | Details

GALLERY_LINK = Paragraph(
    Phrase("a", "Gallery: sort, filter and enlarge every image", "gallery.html"), style="verdict"
)


def gallery_link(**settings: str) -> str:
    """A link to the gallery with these filters. `image` is the key of an item to enlarge."""
    return f"gallery.html#{urlencode(settings, errors='backslashreplace')}"


def folder_hider(*groups: Collection[Path]) -> Callable[[str], str]:
    """A function that shortens the paths in a text, since a page may be sent to other people.

    Each path of a group keeps as many folders as tell it from the group's others.
    """
    folders = {Path.home(), Path.cwd(), Path(sys.executable).parent}
    for group in groups:
        paths, depth = {path.absolute() for path in group}, 1
        while len({path.parts[-depth:] for path in paths}) < len(paths):
            depth += 1
        folders.update(Path(*path.parts[:-depth]) for path in paths)
    starts = sorted((f"{folder}{os.sep}" for folder in folders if folder.name), key=len)
    return partial(re.compile("|".join(map(re.escape, starts[::-1]))).sub, "")


def render_page(
    title: str, blocks: Iterable[Block], hide: Callable[[str], str] | None = None
) -> str:
    values = {"preview": cache(_preview), "hide": hide or folder_hider()}
    return render("page.html", title=title, blocks=blocks, **values)


def render(template: str, /, **values: object) -> str:
    """Every value is escaped."""
    return _TEMPLATES.get_template(template).render(values)


def _preview(source: str | Path | Reference) -> str | None:
    if isinstance(source, str):
        return source
    try:
        return picture_url(load_reference(source, _PREVIEW_PIXELS))
    except (ImageError, OSError):
        return None


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def joined(*parts: str | None) -> str:
    return shortened(" · ".join(filter(None, parts)), 400)


def note_box(notes: Sequence[str]) -> list[Block]:
    lines = [Paragraph(shortened(note, 1000), style="plain") for note in notes]
    return [Section("notes", lines)] if lines else []


def pair_card(
    link: str,
    references: Sequence[Path | Reference],
    generated: Path | None,
    caption: str,
    verdicts: Iterable[Block],
) -> Section:
    """An image beside its first reference. A click opens `link`."""
    photos = [Picture(reference, "Reference", link) for reference in references[:1]]
    photos += [Picture(generated, "Generated", link)] if generated else []
    return Section("card", [Section("photos", photos), Paragraph(caption), *verdicts])


def verdict_lines(score: str, explanation: str | None, picture: str | None = None) -> list[Block]:
    """A rater's or a judge's part of a card. A scores file may give any text as its picture."""
    text = f" {shortened(explanation or '', 1000)}"
    blocks: list[Block] = [Paragraph(Phrase("strong", shortened(score, 400)), text, style="plain")]
    if picture and picture.startswith("data:"):
        blocks.append(Picture(picture, "Where the two subjects differ"))
    return blocks
