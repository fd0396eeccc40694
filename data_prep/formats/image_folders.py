"""Folders of references, and of the images that were generated from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from sics.errors import InputError, PairError
from sics.images.folders import images_in
from sics.io.spreadsheets import Fields
from sics.output_folders import name_folders, read_outputs, read_references
from sics.runtime.logs import log

from .base import ParsedSource


def read(
    outputs: Path, references: Path, pattern: str | None = None, among: Sequence[Path] = ()
) -> ParsedSource:
    """`among` are all the folders that are read together. They may have files of equal names."""
    return ParsedSource("images", _rows(outputs.resolve(), references, pattern, among or [outputs]))


def _rows(
    outputs: Path, references: Path, pattern: str | None, among: Sequence[Path]
) -> Iterator[tuple[str, Fields | PairError]]:
    if outputs.is_relative_to(references.resolve()):
        raise InputError(f"{outputs} is in the references' folder. Give the outputs their own.")
    photos, roots = read_references(references), [folder.resolve() for folder in among]
    found = read_outputs(outputs, photos, pattern, skip=[references])
    name = name_folders(roots)[roots.index(outputs)]
    uses = Counter(p.relative_to(root) for root in roots if roots[1:] for p in images_in(root))
    prefix = f"{name}/" if max(uses.values(), default=0) > 1 else ""
    for path, cause in (found.unmatched | found.ambiguous).items():
        yield str(path), PairError(f"{cause}. The subjects are in {references}")
    for path, subject, model, _ in found.files:
        fields = {"id": prefix + path.relative_to(outputs).as_posix(), "subject": subject}
        fields["generator"] = prefix + model if model else name
        yield str(path), {**fields, "reference": photos[subject][0], "generated": path}
    if doubtful := found.doubtful:
        log.warning(
            f"took {doubtful[0].path.name} for {doubtful[0].subject}, but its name has more words. "
            f"Such names: {len(doubtful)}. Check that they do not show other subjects."
        )
