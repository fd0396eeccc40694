"""Reads, checks and writes pairs files, and resolves their image paths."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

from sics.errors import InputError, refuse
from sics.io.files import write_lines
from sics.io.jsonl import in_line_order, read_rows, stream_rows, to_lines
from sics.io.spreadsheets import plain_name
from sics.photo_lists import is_photo_list, pair_photos, read_photo_list
from sics.preferences import bad_preferences
from sics.records import Pair, Rating, Verdict, ground_truth
from sics.references import as_reference, files_of
from sics.rubric import Rubric

PairsCheck = Callable[[list[Pair]], Iterable[str]]

DRAWN_GENERATOR = "sics-drawn-sample"


def read_pairs(path: str | Path, check: PairsCheck = lambda pairs: (), seed: int = 0) -> list[Pair]:
    """Read a pairs file. One `InputError` reports all invalid rows, with their line numbers.

    Args:
        path: A JSON Lines file with one pair per line, or a photo list (`.csv` or `.tsv`).
        check: A function that takes the valid pairs and returns a message per extra problem.
        seed: The random seed that pairs the photos of a photo list.

    Returns:
        The pairs in file order, with absolute image paths. The images are not opened.

    Example:
        >>> rated = [pair for pair in sics.read_pairs("pairs.jsonl") if pair.ratings]
    """
    folder = _folder_of(path := Path(path))
    if is_photo_list(path):
        pairs = [_resolve_images(pair, folder) for pair in pair_photos(read_photo_list(path), seed)]
        refuse(in_line_order(dict.fromkeys(check(pairs)), path))
        return pairs

    def find_problems(rows: list[Pair]) -> Iterable[str]:
        pairs = [_resolve_images(pair, folder) for pair in rows]
        return list(bad_preferences(pairs)) or check(pairs)

    return read_rows(path, Pair, find_problems)


def stream_pairs(path: Path) -> Iterator[Pair]:
    """Yield a file's pairs one at a time. One error at the end reports all invalid rows."""
    problems: list[str] = []
    folder = _folder_of(path)
    for pair in read_pairs(path) if is_photo_list(path) else stream_rows(path, Pair, problems):
        yield _resolve_images(pair, folder)
    refuse(problems)


def _folder_of(path: Path) -> Path:
    if path.suffix.lower() in (".xlsx", ".parquet"):
        raise InputError(
            f"{path} is a table. Convert it to pairs with `sics data import`. "
            "If it is a photo list, save it as CSV."
        )
    return path.parent


def _resolve_images(pair: Pair, folder: Path) -> Pair:
    references, resolve = pair.marked_references, partial(locate, folder=folder)
    if references == pair.reference:
        pair.reference = list(map(resolve, pair.reference))
    else:
        pair.marked_references = [as_reference(item).map_images(resolve) for item in references]
    pair.generated = pair.generated and locate(pair.generated, folder)
    return pair


def locate(image: Path, folder: Path) -> Path:
    """The absolute path of an image listed in a file in `folder`. Accepts Windows separators."""
    return folder.resolve() / os.path.expanduser(str(image).replace("\\", "/"))  # noqa: PTH111


def relative(image: Path, folder: Path) -> str:
    """The image's path relative to `folder`, with forward slashes."""
    return Path(os.path.relpath(image.parent.resolve(), folder.resolve()), image.name).as_posix()


def shared_ending(first: Path, second: Path) -> int:
    """The number of final parts that two paths have in common."""
    return sum(takewhile(bool, map(eq, first.parts[::-1], second.parts[::-1])))


def absolute_paths(path: Path) -> set[Path]:
    """The images that a pairs file names by an absolute path."""
    rows = [] if is_photo_list(path) else read_rows(path, Pair)
    return {file for pair in rows for file in pair_files(pair) if file.is_absolute()}


def pair_row(pair: Pair, folder: Path, absolute: Container[Path] = ()) -> dict[str, Any]:
    """The pair as a line of a pairs file in `folder`. Only the `absolute` paths stay absolute."""

    def written(image: Path) -> str:
        return image.as_posix() if image in absolute else relative(image, folder)

    row = pair.model_dump(mode="json", exclude_defaults=True)
    if references := pair.reference_items(written):
        row["reference"] = references if len(references) > 1 else references[0]
    if pair.generated:
        row["generated"] = written(pair.generated)
    return row


def write_pairs(path: str | Path, pairs: Iterable[Pair]) -> None:
    """Write a pairs file. An existing file is replaced only once the new one is complete.

    Args:
        path: The file to write. Image paths are stored relative to it.
        pairs: The pairs, in order.

    Example:
        >>> sics.write_pairs("dogs.jsonl", [pair for pair in pairs if pair.subject == "dog"])
    """
    write_lines(Path(path), (to_lines([pair_row(pair, Path(path).parent)]) for pair in pairs))


def pair_files(pair: Pair) -> list[Path]:
    """The pair's images, with the mask of each reference that has one."""
    return [file for item in (*pair.marked_references, pair.generated) for file in files_of(item)]


def is_drawn(pair: Pair) -> bool:
    """Whether the pair comes from the toy sample."""
    return pair.generator == DRAWN_GENERATOR


def dimension_scores(pair: Pair) -> dict[str, list[float]]:
    """The scores that count for each dimension, by its plain name."""
    given: dict[str, list[Rating]] = {}
    for rating in pair.ratings:
        for name, score in (rating.dimensions or {}).items():
            given.setdefault(plain_name(name), []).append(
                rating.model_copy(update={"score": score})
            )
    return {name: [r.score for r in ground_truth(ratings)] for name, ratings in given.items()}


def scale_of(rating: Rating, rubric: Rubric) -> tuple[float, float]:
    return rating.scale or rubric.scale


def off_scale(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[str]:
    for pair in pairs:
        for rating in pair.ratings:
            low, high = scale_of(rating, rubric)
            if not low <= rating.score <= high:
                yield (
                    f"{pair.origin}: the score {rating.score:g} of rater {rating.rater!r} is off "
                    f"the scale. Give a score from {low:g} to {high:g}."
                )


def model_rating(rater: str, verdict: Verdict, rubric: Rubric) -> Rating:
    """The rating for a verdict that has a score."""
    assert verdict.score is not None
    has_level = verdict.probabilities and verdict.level is not None
    return Rating(
        rater=rater,
        # The explanation refers to the most likely score.
        score=verdict.level if has_level else verdict.score,
        explanation=verdict.explanation,
        source="model",
        rubric=rubric.name,
        scale=rubric.scale,
        probabilities=verdict.probabilities,
        dimensions=verdict.dimensions,
        dimension_probabilities=verdict.dimension_probabilities,
    )
