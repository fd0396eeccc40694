"""Finds images that are unreadable, duplicated, or also in a test file."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from sics.images.duplicates import ImageIndex
from sics.records import Pair, ground_truth
from sics.subjects import similar_name_key, subject_of

from .findings import Finding


class PairImages:
    """Each image of the pairs, decoded once."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.users: dict[Path, list[Pair]] = defaultdict(list)
        for pair in pairs:
            for image in dict.fromkeys(pair.images):
                self.users[image].append(pair)
        self.exact = ImageIndex()
        self.exact.check(pairs)
        self.errors, self.near = self.exact.errors, self.exact.pictures()

    def group_of(self, path: Path) -> int | Path:
        """The number that an image shares with its copies. A mask stands for itself."""
        return self.near.get(path, path)

    def closeness(self, paths: Iterable[Path]) -> str:
        return "exact" if len({self.exact[path] for path in paths}) == 1 else "near"


def check_images(pairs: Sequence[Pair], test: Sequence[Pair]) -> Iterator[Finding]:
    index = PairImages([*pairs, *test])
    for path, error in index.errors.items():
        yield Finding("unreadable image", error, index.users[path])
    yield from _leaks(pairs, test, index)
    readable = [p for p in pairs if p.images and index.errors.keys().isdisjoint(p.images)]
    yield from _subjects_with_two_names(readable, index)
    yield from _duplicates(readable, index)


def _leaks(pairs: Sequence[Pair], test: Sequence[Pair], index: PairImages) -> Iterator[Finding]:
    subjects = {similar_name_key(pair.subject) for pair in test if pair.subject}
    pairs_by_subject: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        for subject in filter(None, [pair.subject, *pair.other_subjects]):
            if similar_name_key(subject) in subjects:
                pairs_by_subject[subject].append(pair)
    for subject, leaked in pairs_by_subject.items():
        text = f"the subject {subject!r} is in the test file"
        yield Finding("leak", text, leaked, leaked[0].images)
    test_images = {index.near[i]: i for pair in test for i in pair.images if i in index.near}
    training_ids = set(map(id, pairs))
    for path, group in index.near.items():
        leaked = [pair for pair in index.users[path] if id(pair) in training_ids]
        if group in test_images and leaked:
            both = [path, test_images[group]]
            kind = "the same as" if index.closeness(both) == "exact" else "a near copy of"
            yield Finding("leak", f"{path.name} is {kind} the test's {both[1].name}", leaked, both)


def _groups(pairs: Iterable[Pair], key: Callable[[Pair], Hashable]) -> Iterator[list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[key(pair)].append(pair)
    return (group for group in groups.values() if len(group) > 1)


def _subjects_with_two_names(pairs: Sequence[Pair], index: PairImages) -> Iterator[Finding]:
    named, reported = [pair for pair in pairs if pair.subject and pair.reference], set()
    reasons: dict[str, Callable[[Pair], Hashable]] = {
        "share a reference": lambda pair: str(pair.reference_items(index.group_of)),
        "are spelled alike": lambda pair: similar_name_key(str(pair.subject)),
    }
    for reason, key in reasons.items():
        for group in _groups(named, key):
            by_subject = {subject_of(pair): pair for pair in group}
            if len(by_subject) > 1 and frozenset(by_subject) not in reported:
                reported.add(frozenset(by_subject))
                firsts = list(by_subject.values())
                text = f"{' and '.join(repr(pair.subject) for pair in firsts)} {reason}"
                yield Finding("subject with two names", text, firsts, [p.images[0] for p in firsts])


def _duplicates(pairs: Sequence[Pair], index: PairImages) -> Iterator[Finding]:
    def images_and_marks(pair: Pair) -> Hashable:
        return str(pair.reference_items(index.group_of)), index.near[pair.images[-1]]

    for group in _groups(pairs, images_and_marks):
        scores = sorted({rating.score for pair in group for rating in ground_truth(pair.ratings)})
        text = f"{len(group)} pairs show the same images"
        text += f", scored {scores[0]:g} to {scores[-1]:g}" if len(scores) > 1 else ""
        yield Finding("duplicate pair", text, group, [i for pair in group for i in pair.images])
    copies = defaultdict(list)
    for path in dict.fromkeys(image for pair in pairs for image in pair.images):
        copies[index.near[path]].append(path)
    generated = {pair.generated for pair in pairs}
    for paths in copies.values():
        # Many layouts keep a copy of the reference beside each output.
        if len(paths) > 1 and (index.closeness(paths) == "near" or generated.intersection(paths)):
            users = {id(pair): pair for path in paths for pair in index.users[path]}
            names = ", ".join(path.name for path in paths[:6]) + (", ..." if len(paths) > 6 else "")
            yield Finding(f"{index.closeness(paths)} duplicate", names, [*users.values()], paths)
