"""`gallery.html`: every image of a report, with its pictures in a folder beside the page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from sics.errors import PairError
from sics.images.copies import copy_score
from sics.images.folders import GALLERY_FILE, PICTURES_FOLDER
from sics.io.files import digest, staged
from sics.references import Reference, as_reference, files_of, load_reference
from sics.reports.html import folder_hider, render
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

_PICTURE_PIXELS = 768 * 768
_MAX_TEXT = 2000

ImageSource = Path | Reference


@dataclass(slots=True)
class GalleryItem:
    key: str
    """A link to `gallery.html#image=KEY` shows it enlarged."""
    case: str
    """The items of one case are shown side by side."""
    subject: str
    model: str
    image: Path | None
    references: Sequence[ImageSource]
    prompt: str | None
    scores: dict[str, float]
    disagreements: dict[str, float] = field(default_factory=dict)
    remarks: list[tuple[str, str | None]] = field(default_factory=list)
    """Each has a heading, such as a judge's name and score, and an explanation or an error."""
    is_copy: bool = False


@dataclass(frozen=True)
class Gallery:
    title: str
    items: Sequence[GalleryItem]
    scales: Mapping[str, str]
    """The scale of each score, in words. The first score sorts the items."""
    disagreement: str
    """What the items' disagreements measure."""

    @cached_property
    def hide(self) -> Callable[[str], str]:
        references = {path for item in self.items for r in item.references for path in files_of(r)}
        return folder_hider(references, {item.image for item in self.items if item.image})


def copied_first(references: Sequence[ImageSource], copy: Path | None) -> list[ImageSource]:
    """The references, starting with the one that an image is a copy of."""
    if copy and len(references) > 1:
        with suppress(PairError):
            load = partial(load_reference, max_pixels=_PICTURE_PIXELS)
            image = load(copy)
            return sorted(references, key=lambda one: -copy_score([load(one)], image))
    return list(references)


@contextmanager
def stored_gallery(out: Path, gallery: Gallery) -> Iterator[str]:
    """Store the pictures, and yield the page. Once it is saved, remove the pictures it lacks."""
    items, hide = gallery.items, gallery.hide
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
            "references": [
                numbers[r]
                for r in copied_first(item.references, item.image if item.is_copy else None)
            ],
            "prompt": item.prompt and item.prompt[:_MAX_TEXT],
            "scores": {name: round(score, 4) for name, score in item.scores.items()},
            "disagreements": {name: round(gap, 4) for name, gap in item.disagreements.items()},
            "remarks": [(head, text and hide(text)[:_MAX_TEXT]) for head, text in item.remarks],
            "copy": item.is_copy,
        }
        for item in items
    ]
    pictures = [(names[source], hide(str(as_reference(source).image))) for source in sources]
    data = {"items": rows, "pictures": pictures, "scales": list(gallery.scales.items())}
    title = f"{hide(gallery.title)}: gallery"
    yield render(GALLERY_FILE, title=title, data=data, disagreement=gallery.disagreement)
    used = set(names.values())
    for path in picture_files(out):
        if path.name not in used:
            path.unlink()


def picture_files(out: Path) -> list[Path]:
    return list((out / PICTURES_FOLDER).glob(f"{'[0-9a-f]' * 20}.jpg"))


def _store(folder: Path, source: ImageSource) -> str | None:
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
