"""Whether a pair can be shown to a rater or a model. Every `data` command and `rate` ask here."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from PIL.Image import Image

from sics.chat.prompts import check_references
from sics.errors import PairError, attempt
from sics.images.fingerprints import FINGERPRINT_PIXELS, Fingerprints
from sics.images.loading import load_image
from sics.records import Pair
from sics.references import Reference, is_cut, load_reference
from sics.rubric import Rubric
from sics.subjects import check_names


class QuickFingerprints(Fingerprints):
    """For a caller that only needs to know which images cannot be read."""

    def load(self, path: Path) -> Image:
        return load_image(path, 64 * 64)


def incomplete(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[str]:
    """A message for each thing that the rubric shows and a pair lacks. Images are not read."""
    for pair in pairs:
        if not pair.generated:
            yield f'{pair.origin}: no "generated" image. Add its path.'
        if error := attempt(check_references, rubric, len(pair.reference)):
            yield f'{pair.origin}: {error}. Correct its "reference", or give another --rubric.'
        if rubric.roles.prompt is not None and not pair.prompt:
            yield f'{pair.origin}: the {rubric.name} rubric shows the prompt. Add its "prompt".'


def unreadable(pairs: Sequence[Pair], index: Fingerprints | None = None) -> list[str]:
    """A message for each image, box or mask that cannot be used. `index` gets the good images."""
    index = QuickFingerprints() if index is None else index
    return [*index.check(pairs), *unusable_references(pairs)]


def unusable_references(pairs: Sequence[Pair]) -> Iterator[str]:
    """A message for each row whose boxes, masks or names cannot be used."""

    @cache
    def problem(reference: Reference | Path) -> str | None:
        result = attempt(load_reference, reference, FINGERPRINT_PIXELS)
        return str(result) if isinstance(result, PairError) else None

    for pair in pairs:
        references = pair.marked_references
        errors = [attempt(check_names, references), *map(problem, filter(is_cut, references))]
        yield from (f"{pair.origin}: {error}" for error in errors if error)
