"""Pages that are one file each and work offline."""

import base64
import io
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL.Image import Image

from sics.errors import ImageError
from sics.images import load_image

REPORT_FILE = "report.html"
PICTURE_URL = "data:image/jpeg;base64,"
_PREVIEW_PIXELS = 200 * 200


def render(package: str, template: str, /, **values: object) -> str:
    """A template of that package, which may extend `page.html`. Every value is escaped."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("sics")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return templates.get_template(template).render(values)


def preview(path: Path) -> str | None:
    """A small copy as a `data:` URL, if the image can be read."""
    try:
        return picture_url(load_image(path, _PREVIEW_PIXELS))
    except (ImageError, OSError):
        return None


def picture_url(image: Image) -> str:
    image.save(buffer := io.BytesIO(), "jpeg", quality=80)
    return PICTURE_URL + base64.b64encode(buffer.getvalue()).decode()
