"""Digests of images' pixels, which identify an image in caches, splits and judge folders."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from PIL import Image

from sics.errors import PairError, attempt
from sics.images.loading import load_image
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

FINGERPRINT_PIXELS = 2048 * 2048
# An attribute, because Pillow copies `info` to an image's crops and resized copies.
_KEPT = "_sics_fingerprint"


def fingerprint(image: Image.Image) -> str:
    """A digest of the pixels. Renaming, new metadata and lossless copies do not change it."""
    kept: str | None = vars(image).get(_KEPT)
    return kept or hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32]


def keep_fingerprint(image: Image.Image) -> Image.Image:
    """Hash an image that will not change, so that no later `fingerprint` of it hashes again."""
    vars(image)[_KEPT] = fingerprint(image)
    return image


class RowWithImages(Protocol):
    """A row of a file that names images."""

    @property
    def origin(self) -> str: ...

    @property
    def images(self) -> Sequence[Path]: ...


class Fingerprints(dict[Path, str]):
    """The fingerprint of each image file that has been checked."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: dict[Path, str] = {}
        """Why each other file could not be read."""

    def load(self, path: Path) -> Image.Image:
        return load_image(path, FINGERPRINT_PIXELS)

    def check(
        self, rows: Sequence[RowWithImages], load: Callable[[Path], Image.Image] | None = None
    ) -> list[str]:
        """Decode each of the rows' images once. Return a message per missing or broken image."""
        origins: dict[Path, str] = {}
        for row in rows:
            for path in row.images:
                origins.setdefault(path, row.origin)
        # A photo list's row is the origin only of the pairs that have its photo as the reference.
        origins |= {row.images[0]: row.origin for row in reversed(rows) if row.images}
        paths = [path for path in origins if path not in self]
        problems, decode = [], load or self.load
        results = prefetch_map(partial(attempt, lambda path: fingerprint(decode(path))), paths, 8)
        for path, result in zip(tracked(paths, "Checking images", "image"), results, strict=True):
            if isinstance(result, PairError):
                self.errors[path] = str(result)
                problems.append(
                    f"{origins[path]}: {result}. Correct the path (it is relative to this "
                    "file), replace the image or remove the rows that use it."
                )
            else:
                self[path] = result
        return problems
