"""Chooses the pairs that people rate, and the order and overlap of their questions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from sics.errors import InputError
from sics.io.files import digest
from sics.pairs import read_pairs
from sics.records import Pair
from sics.rubric import Rubric
from sics.runtime.logs import counted, log

from ..usable import incomplete, unreadable


def read_pairs_to_rate(path: Path, rubric: Rubric) -> list[Pair]:
    """Read the pairs, and refuse those that cannot be shown as the rubric asks.

    If they have different rubrics, as a benchmark's do, only those of this rubric are read.
    """

    def problems(rows: list[Pair]) -> list[str]:
        chosen = _of_rubric(rows, rubric)
        return [*incomplete(chosen, rubric), *unreadable(chosen)]

    rows = read_pairs(path, problems)
    if not (chosen := _of_rubric(rows, rubric)):
        names = ", ".join(sorted({name for pair in rows for name in _rubrics_of(pair)}))
        raise InputError(f"{path} has pairs of several rubrics. Name one with --rubric: {names}.")
    if others := len(rows) - len(chosen):
        log.info(f"Left out {counted(others, 'pair')} of other rubrics than {rubric.name}.")
    return chosen


def _rubrics_of(pair: Pair) -> frozenset[str]:
    return frozenset(rating.rubric for rating in pair.ratings if rating.rubric)


def _of_rubric(pairs: list[Pair], rubric: Rubric) -> list[Pair]:
    named = list(filter(None, map(_rubrics_of, pairs)))
    if not named or frozenset.intersection(*named):
        return pairs
    return [pair for pair in pairs if rubric.name in (_rubrics_of(pair) or [rubric.name])]


@dataclass(frozen=True)
class RatingQuestion:
    token: str
    """Its name in the browser, which says nothing about its files."""
    pairs: tuple[Pair, ...]
    """One pair to score, or two to choose between."""
    is_shared: bool

    def sides(self, rater: str) -> tuple[Pair, ...]:
        """The pairs from left to right. The order is random, and fixed for each rater."""
        return self.pairs[:: 1 if int(digest(self.token, rater), 16) % 2 else -1]


def plan_questions(
    pairs: Sequence[Pair], choose: bool, overlap: float, seed: int, shows_prompt: bool = False
) -> list[RatingQuestion]:
    """The shared questions are spread evenly, so raters who stop early still have some."""
    random = Random(seed)
    groups = [*_comparisons(pairs, random, shows_prompt)] if choose else [(p,) for p in pairs]
    random.shuffle(groups)
    return [
        RatingQuestion(
            digest([pair.id for pair in group])[:20],
            group,
            math.ceil(round((place + 1) * overlap, 9)) > math.ceil(round(place * overlap, 9)),
        )
        for place, group in enumerate(groups)
    ]


def _comparisons(
    pairs: Sequence[Pair], random: Random, same_prompt: bool
) -> Iterator[tuple[Pair, ...]]:
    """Each output is compared with two others of its reference, and of its prompt if possible."""
    by_prompt = defaultdict(list)
    groups: dict[object, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_prompt[tuple(pair.marked_references), pair.prompt].append(pair)
    for (references, prompt), group in by_prompt.items():
        groups[references, prompt if same_prompt or len(group) > 1 else None] += group
    for group in groups.values():
        ring = random.sample(group, len(group))
        for place in range(len(ring) if len(ring) > 2 else len(ring) - 1):
            yield tuple(sorted([ring[place - 1], ring[place]], key=lambda pair: pair.id))
