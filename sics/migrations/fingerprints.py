"""The fingerprints in the first release's judges. It ignored ICC profiles and sample ranges."""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from PIL import Image

from sics.images.fingerprints import FINGERPRINT_PIXELS, fingerprint
from sics.images.loading import FORMATS, load_sizes
from sics.images.pixels import FULL_RANGES, profile_transform, to_rgb
from sics.io.files import digest
from sics.subjects import subject_fingerprint


def released_fingerprint(path: Path) -> str | None:
    """What the first release stored for this file, if it loaded the file with other colours."""
    # That release could not load a file that Pillow cannot open, so it stored nothing for it.
    with suppress(Exception), Image.open(path, formats=FORMATS) as header:
        if header.mode in FULL_RANGES or profile_transform(header):
            images = load_sizes(path, [FINGERPRINT_PIXELS], convert=to_rgb)
            return fingerprint(images[FINGERPRINT_PIXELS])
    return None


def is_fingerprinted(name: str, fingerprints: Set[str]) -> bool:
    """Whether a judge has this subject. The first release did not normalise the names."""
    spellings = {name, *(normalize(form, name) for form in ("NFC", "NFD"))}
    released = (digest(spelling.casefold()) for spelling in spellings)
    return not fingerprints.isdisjoint([subject_fingerprint(name), *released])
