"""The images in a user's folder."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from sics.errors import InputError, PairError, attempt
from sics.images.loading import load_image
from sics.runtime.logs import counted, warn_once

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".pjp", ".mpo"),
    *(".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".avifs", ".heic", ".heics", ".heif", ".heifs", ".hif"),
}
GALLERY_FILE, PICTURES_FOLDER, TILES_FOLDER = "gallery.html", "gallery-pictures", "tiles"
SIDECARS = (".txt", ".caption", ".json", ".jsonl", ".csv", ".npz", ".safetensors", ".pt")
"""Captions, settings and cached latents, which trainers keep beside images."""
# OneTrainer's masks and conditioning images, and ai-toolkit's control images.
_TRAINING_AID = re.compile(r"-(mask|cond)label\.\w+$|/_controls/[^/]+$")
_MASK_NAME = re.compile(r"(?<![a-z])(masks?|mattes?|alpha|seg(mentation)?s?)(?![a-z])", re.I)


def walk_images(
    folder: Path, _above: frozenset[Path] = frozenset(), *, expected: Collection[str] = ()
) -> Iterator[Path]:
    """Yield image paths recursively, in order.

    One warning counts the files that are left out, except those with an `expected` suffix.
    """
    left_out: dict[Path, str] = {}
    if folder.is_dir():
        yield from _walk(folder, _above, left_out)
    if left_out := {path: kind for path, kind in left_out.items() if kind not in expected}:
        kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(left_out.values()).most_common(8))
        warn_once(
            f"left out {counted(len(left_out), 'file')} in {folder} ({kinds}), "
            f"such as {next(iter(left_out)).relative_to(folder)}."
        )


def _walk(folder: Path, above: frozenset[Path], left_out: dict[Path, str]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a symbolic link cycle
        return
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        left_out[folder] = "unreadable folder"
        return
    for path in paths:
        suffix = path.suffix.lower()
        if path.name.startswith("."):
            # Other hidden files belong to tools. macOS adds a `._NAME` beside each file.
            if suffix in SUFFIXES and not path.name.startswith("._"):
                left_out[path] = "hidden"
        elif path.is_dir():
            if not _is_of_report(path):
                yield from _walk(path, above | {real}, left_out)
        elif suffix in SUFFIXES:
            yield path
        else:
            left_out[path] = suffix or "without an extension"


def _is_of_report(folder: Path) -> bool:
    """A report that lies among the images has copies of them."""
    return (
        folder.name in (PICTURES_FOLDER, TILES_FOLDER) and (folder.parent / GALLERY_FILE).exists()
    )


def images_in(folder: Path, expected: Collection[str] = ()) -> list[Path]:
    if not (paths := list(walk_images(folder.resolve(), expected=expected))):
        raise InputError(f"{folder} is not a folder with images.")
    return paths


def photos_by_subject(folder: Path) -> dict[str, list[Path]]:
    """Group the photos. A subject is a subfolder, or a single photo directly in `folder`.

    The masks that a trainer keeps beside its photos are left out.
    """
    by_subject: dict[str, list[Path]] = {}
    paths = images_in(folder, SIDECARS)
    if masks := [path for path in paths if _is_mask(path)]:
        warn_once(f"left out {counted(len(masks), 'mask')} in {folder}, such as {masks[0].name}.")
    if not (paths := [path for path in paths if path not in masks]):
        raise InputError(f"{folder} has only masks. Give the photos.")
    for path in paths:
        subject = path.stem if path.parent == folder.resolve() else path.parent.name
        if (photos := by_subject.setdefault(subject, [])) and photos[0].parent != path.parent:
            raise InputError(f"{photos[0]} and {path} are both named {subject}. Rename one.")
        photos.append(path)
    return by_subject


def _is_mask(path: Path) -> bool:
    """A subject may be called `mask`, so such a name counts only for a black and white picture."""
    if _TRAINING_AID.search(path.as_posix()):
        return True
    if not _MASK_NAME.search("/".join(path.parts[-3:])):
        return False
    if isinstance(image := attempt(load_image, path, 256 * 256), PairError):
        return False
    pixels = np.asarray(image)
    return bool(((pixels.max(-1) < 32) | (pixels.min(-1) > 223)).mean() > 0.9)
