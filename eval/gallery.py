"""`gallery.html`: every image of a report, with its pictures in a folder beside the page."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sics.errors import PairError
from sics.io.files import digest, staged
from sics.references import Reference, as_reference, files_of, load_reference
from sics.reports.html import render
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

GALLERY_FILE = "gallery.html"
PICTURES_FOLDER = "gallery-pictures"
_PICTURE_PIXELS = 768 * 768
_PICTURE_NAME = re.compile(r"[0-9a-f]{20}\.jpg")
_MAX_TEXT = 2000

Picture = Path | Reference


@dataclass(slots=True)
class GalleryItem:
    key: str
    """A link to `gallery.html#image=KEY` shows it enlarged."""
    case: str
    """The items of one case are shown side by side."""
    subject: str
    model: str
    image: Path | None
    references: Sequence[Picture]
    prompt: str | None
    scores: dict[str, float]
    disagreements: dict[str, float] = field(default_factory=dict)
    remarks: list[tuple[str, str | None]] = field(default_factory=list)
    """Each has a heading, such as a judge's name and score, and an explanation or an error."""
    is_copy: bool = False


@contextmanager
def with_gallery(
    out: Path, title: str, items: list[GalleryItem], scales: Mapping[str, str], disagreement: str
) -> Iterator[str]:
    """Store the pictures, and yield the page. Once it is saved, remove the pictures it lacks.

    `scales` describes each score's scale, and `disagreement` says who disagrees with whom.
    """
    folder = out / PICTURES_FOLDER
    sources = list({s: None for item in items for s in [*item.references, item.image] if s})
    stored = prefetch_map(partial(_store, folder), sources, 8)
    names = dict(zip(tracked(sources, "Making the gallery", "image", delay=2), stored, strict=True))
    numbers = {source: number for number, source in enumerate(sources)}
    rows = [
        {
            "key": item.key,
            "case": item.case,
            "subject": item.subject,
            "model": item.model,
            "image": numbers[item.image] if item.image else None,
            "references": [numbers[reference] for reference in item.references],
            "prompt": item.prompt and item.prompt[:_MAX_TEXT],
            "scores": {name: round(score, 4) for name, score in item.scores.items()},
            "disagreements": {name: round(gap, 4) for name, gap in item.disagreements.items()},
            "remarks": [(head, text and text[:_MAX_TEXT]) for head, text in item.remarks],
            "copy": item.is_copy,
        }
        for item in items
    ]
    pictures = [(names[source], str(as_reference(source).image)) for source in sources]
    data = {"items": rows, "pictures": pictures, "scales": list(scales.items())}
    yield render(__package__, GALLERY_FILE, title=title, data=data, disagreement=disagreement)
    used = set(names.values())
    for path in folder.glob("*.jpg"):
        if _PICTURE_NAME.fullmatch(path.name) and path.name not in used:
            path.unlink()


def _store(folder: Path, source: Picture) -> str | None:
    """The name of the image's picture, if it can be read. An unchanged file is not read again."""
    with suppress(PairError):
        try:
            stats = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files_of(source))]
        except (OSError, ValueError):
            return None
        if not (folder / (name := f"{digest(source, stats)[:20]}.jpg")).exists():
            picture = load_reference(source, _PICTURE_PIXELS)
            with staged(folder) as scratch:
                picture.save(scratch / name, quality=85)
        return name
    return None
