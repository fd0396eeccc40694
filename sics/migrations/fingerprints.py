"""The fingerprints in the first release's judges. It ignored ICC profiles and sample ranges."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from sics.images.fingerprints import FINGERPRINT_PIXELS, fingerprint
from sics.images.loading import FORMATS, load_sizes
from sics.images.pixels import FULL_RANGES, profile_transform, to_rgb


def released_fingerprint(path: Path) -> str | None:
    """What the first release stored for this file, if it loaded the file with other colours."""
    # That release could not load a file that Pillow cannot open, so it stored nothing for it.
    with suppress(Exception), Image.open(path, formats=FORMATS) as header:
        if header.mode in FULL_RANGES or profile_transform(header):
            images = load_sizes(path, [FINGERPRINT_PIXELS], convert=to_rgb)
            return fingerprint(images[FINGERPRINT_PIXELS])
    return None
