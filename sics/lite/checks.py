"""A check compares one thing that the head cannot see, such as a face, and may limit the score."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL.Image import Image

from sics.lite.localiser import Box


class BoxedSubject(NamedTuple):
    fingerprint: str
    image: Image
    box: Box
    """The subject's extent in the image."""


class CheckResult(NamedTuple):
    ceiling: float
    """The highest score that the pair may get, as a fraction of the scale."""
    sentence: str


Check = Callable[[Sequence[BoxedSubject], BoxedSubject], CheckResult | None]
"""Takes the references and the generated image. None means that there was nothing to check."""
