"""Namesakes: subjects of different files that have one name, and no reference in common."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from sics.errors import InputError
from sics.images.duplicates import ImageIndex
from sics.records import Pair
from sics.subjects import subject_key

Namesakes = Literal["same", "different"]


def settle_namesakes(
    files: Sequence[Sequence[Pair]],
    choice: Namesakes | None,
    index: ImageIndex,
    held_out: Sequence[Pair] = (),
) -> None:
    """Refuse namesakes unless the user has said what they are. Rename those that differ.

    A name that `held_out` has stays as it is, because any of its bearers may be the held-out one.
    """
    if choice == "same":
        return
    kept = {subject_key(pair.subject) for pair in held_out if pair.subject}
    by_name: dict[str, dict[int, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for number, file in enumerate(files):
        for pair in file:
            if pair.subject and pair.reference and subject_key(pair.subject) not in kept:
                by_name[subject_key(pair.subject)][number].append(pair)
    doubtful = {name: by_file for name, by_file in by_name.items() if _link(by_file, str)[1:]}
    index.check([p for by_file in doubtful.values() for pairs in by_file.values() for p in pairs])
    pictures = index.pictures() if doubtful else {}
    linked = {n: _link(by_file, lambda i: pictures.get(i, i)) for n, by_file in doubtful.items()}
    if not choice and (names := sorted(name for name, groups in linked.items() if groups[1:])):
        raise InputError(
            f"several files use these subject names, with different references: "
            f"{', '.join(names):.300}. Add --namesakes same if each name is one subject, or "
            "--namesakes different if each file means its own."
        )
    prefixes = {
        (number, name): f"{min(group) + 1}/"
        for name, groups in linked.items()
        for group in sorted(groups, key=min)[1:]
        for number in group
    }

    def renamed(name: str, number: int) -> str:
        return prefixes.get((number, subject_key(name)), "") + name

    for number, file in enumerate(files):
        for pair in file:
            pair.subject = pair.subject and renamed(pair.subject, number)
            pair.other_subjects = [renamed(name, number) for name in pair.other_subjects]


def _link(by_file: Mapping[int, list[Pair]], key: Callable[[Path], Hashable]) -> list[set[int]]:
    """Group the files that are connected by a shared reference."""
    groups: list[tuple[set[int], set[Hashable]]] = []
    for number, pairs in by_file.items():
        files, images = {number}, {key(image) for pair in pairs for image in pair.reference}
        for group in [group for group in groups if group[1] & images]:
            groups.remove(group)
            files, images = files | group[0], images | group[1]
        groups.append((files, images))
    return [files for files, _ in groups]
