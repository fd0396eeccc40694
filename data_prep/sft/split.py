"""Splits pairs by subject, or one subject's by prompt or output, so that nothing leaks."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, product
from pathlib import Path
from random import Random

from sics import photo_lists
from sics.errors import InputError
from sics.io.spreadsheets import plain_name
from sics.preferences import labelled
from sics.records import Pair
from sics.subjects import SubjectSpellings, Unit, independent_groups, similar_name_key

HELD_OUT_SUBJECT = "a subject of the test file"
HELD_OUT_IMAGE = "a held-out image"
SECOND_NAME = "a held-out subject under another name"
OTHER_SIDE = "an image made from a subject of another split"
NO_RIVAL = "a comparison with a pair that was dropped"
_CLASSMATES_TOGETHER = 3


@dataclass
class Split:
    train: list[Pair]
    validation: list[Pair]
    test: list[Pair]
    dropped: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the pairs that were left out, by reason."""
    unit: Unit = "subject"
    groups: dict[str, str] = field(default_factory=dict)
    """If there is only one subject: the group of each pair, by its id."""


def name_subjects(pairs: Sequence[Pair], prints: Mapping[Path, str]) -> None:
    """Name each pair that has no subject after its reference's content.

    A reference that another pair names takes that name. Names that differ only in case become one.
    """
    spelling = SubjectSpellings()
    by_reference: dict[str, str] = {}
    for pair in pairs:
        pair.other_subjects = list(map(spelling, pair.other_subjects))
        if pair.subject:
            pair.subject = spelling(pair.subject)
            by_reference.setdefault(prints[pair.images[0]], pair.subject)
    for pair in pairs:
        reference = prints[pair.images[0]]
        pair.subject = pair.subject or by_reference.get(reference, f"reference-{reference[:12]}")


def split_pairs(
    pairs: Sequence[Pair],
    pictures: Mapping[Path, Hashable],
    *,
    validation_share: float,
    test_share: float,
    test: Sequence[Pair] = (),
    seed: int,
) -> Split:
    """Hold out whole subjects: about the given shares of the pairs, or the subjects of `test`.

    `pictures` has the same value for images that are copies of each other.
    """
    had_label = {id(pair) for pair in [*labelled(pairs), *labelled(test)]}
    test_subjects = {similar_name_key(str(pair.subject)) for pair in test}
    unseen = [
        test_subjects.isdisjoint(map(similar_name_key, [str(pair.subject), *pair.other_subjects]))
        for pair in pairs
    ]
    dropped = {HELD_OUT_SUBJECT: [p.id for p, new in zip(pairs, unseen, strict=True) if not new]}
    pairs = list(compress(pairs, unseen))
    shares = {"test": test_share, "validation": validation_share}
    unit, names = independent_groups(pairs)
    if unit != "subject":
        group_of = {pair.id: name for pair, name in zip(pairs, names, strict=True)}
        parts = _split_outputs(pairs, group_of, pictures, shares, test, seed)
        kept = {id(pair) for part in parts.values() for pair in part}
        dropped[HELD_OUT_IMAGE] = [pair.id for pair in pairs if id(pair) not in kept]
        dropped = {reason: ids for reason, ids in dropped.items() if ids}
        return Split(**parts, dropped=dropped, unit=unit, groups=group_of)
    groups = _group_subjects(pairs, 2 * sum(map(bool, shares.values())) + 1)
    splits = _assign_splits(Counter(groups[str(pair.subject)] for pair in pairs), shares, seed)
    split_of = {subject: splits[group] for subject, group in groups.items()}
    parts = {"test": list(test), "validation": [], "train": []}
    dropped[OTHER_SIDE] = []
    for pair in pairs:
        split = split_of[str(pair.subject)]
        if all(split_of.get(other, split) == split for other in pair.other_subjects):
            parts[split].append(pair)
        else:
            dropped[OTHER_SIDE].append(pair.id)

    def references(pair: Pair) -> str:
        return str(pair.reference_items(lambda path: pictures.get(path, path)))

    dropped |= {HELD_OUT_IMAGE: [], SECOND_NAME: []}
    held_out: set[Hashable] = set()
    for name, part in parts.items():
        aliases = {pair.subject for pair in part if pair.reference and references(pair) in held_out}
        parts[name] = []
        for pair in part:
            if not held_out.isdisjoint(pictures[image] for image in pair.images):
                dropped[HELD_OUT_IMAGE].append(pair.id)
            elif not aliases.isdisjoint([pair.subject, *pair.other_subjects]):
                dropped[SECOND_NAME].append(pair.id)
            else:
                parts[name].append(pair)
        held_out |= {pictures[image] for pair in parts[name] for image in pair.images}
        held_out |= set(map(references, parts[name]))
    # A pair that has only preferences needs the pair that it was compared with.
    alone = had_label - {id(pair) for part in parts.values() for pair in labelled(part)}
    dropped[NO_RIVAL] = [pair.id for part in parts.values() for pair in part if id(pair) in alone]
    parts = {name: [pair for pair in part if id(pair) not in alone] for name, part in parts.items()}
    if not parts["train"]:
        raise InputError(
            "no pair is left to train on, because each contains an image of a held-out subject. "
            "Add subjects that have images of their own, or try another seed."
        )
    dropped = {reason: ids for reason, ids in dropped.items() if ids}
    return Split(parts["train"], parts["validation"], parts["test"], dropped)


def _split_outputs(
    pairs: Sequence[Pair],
    group_of: Mapping[str, str],
    pictures: Mapping[Path, Hashable],
    shares: dict[str, float],
    test: Sequence[Pair],
    seed: int,
) -> dict[str, list[Pair]]:
    """One subject's references are in every split, but no output is in two."""
    sizes = Counter(group_of.values())
    if len(sizes) <= sum(map(bool, shares.values())):
        raise InputError(
            "there is one subject, and too few separate outputs to split. Outputs that were "
            "compared stay together. Add pairs of other outputs or subjects."
        )
    split_of = _assign_splits(sizes, shares, seed)
    parts = {"test": list(test), "validation": [], "train": []}
    held_out = {pictures[image] for pair in test for image in pair.images}
    pairs = [pair for pair in pairs if held_out.isdisjoint(map(pictures.get, pair.images))]
    for name, part in parts.items():
        own = (pair for pair in pairs if split_of[group_of[pair.id]] == name)
        part += labelled([pair for pair in own if pictures[pair.images[-1]] not in held_out])
        held_out |= {pictures[pair.images[-1]] for pair in part}
    if not parts["train"]:
        raise InputError("no pair is left to train on, because each has a held-out image.")
    return parts


def _group_subjects(pairs: Sequence[Pair], min_groups: int) -> dict[str, str]:
    """Each subject's group, which is held out whole.

    A photo list's subject is grouped with a few of its class. Held out alone, it would lose all
    its look-alikes, and keep only pairs with the top score.
    """
    alone = {str(pair.subject): str(pair.subject) for pair in pairs}
    by_class = defaultdict(set)
    for pair in pairs:
        if pair.generator == photo_lists.GENERATOR:
            by_class[plain_name(pair.others.get("class", ""))].add(str(pair.subject))
    groups = alone.copy()
    for names in map(sorted, by_class.values()):
        count = math.ceil(len(names) / _CLASSMATES_TOGETHER)
        groups |= {name: names[index % count] for index, name in enumerate(names)}
    return groups if len(set(groups.values())) >= min_groups else alone


def _assign_splits(sizes: Counter[str], shares: dict[str, float], seed: int) -> dict[str, str]:
    """Each subject's split. Each requested split gets at least one subject."""
    shares = {name: share for name, share in shares.items() if share}
    if len(sizes) <= len(shares):
        names = ", ".join(["train", *reversed(shares)])
        raise InputError(
            f"too few subjects to split: {len(sizes)} can be used, and each split ({names}) needs "
            'its own. Add pairs of other subjects, and name each pair\'s "subject".'
        )
    remaining = sorted(sizes)
    Random(seed).shuffle(remaining)
    split_of: dict[str, str] = {}
    for done, (name, share) in enumerate(shares.items()):
        missing = share * sizes.total()
        spare = len(remaining) - (len(shares) - done)
        taken: set[str] = set()
        # Subjects that fit go first, so that one large subject does not make up a whole split.
        for slack, subject in product((1, 2), remaining):
            if len(taken) < spare and subject not in taken and sizes[subject] <= slack * missing:
                taken.add(subject)
                missing -= sizes[subject]
        split_of |= dict.fromkeys(taken or [min(remaining, key=sizes.__getitem__)], name)
        remaining = [subject for subject in remaining if subject not in split_of]
    return split_of | dict.fromkeys(remaining, "train")
