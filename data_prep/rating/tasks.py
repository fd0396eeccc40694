"""Chooses and checks the pairs that people rate, in `sics rate` or in Label Studio."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sics.chat.prompts import check_references
from sics.errors import InputError, attempt
from sics.pairs import PairsCheck, read_pairs
from sics.records import Pair
from sics.rubric import Rubric
from sics.runtime.logs import counted, log


def read_pairs_to_rate(path: Path, rubric: Rubric, check: PairsCheck) -> list[Pair]:
    """Read the pairs, and refuse those that lack something that the rubric shows.

    If they have different rubrics, as a benchmark's do, only those of this rubric are read.
    """

    def problems(rows: list[Pair]) -> list[str]:
        chosen = _of_rubric(rows, rubric)
        return [*_incomplete(chosen, rubric), *check(chosen)]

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


def _incomplete(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[str]:
    for pair in pairs:
        if not pair.generated:
            yield f'{pair.origin}: no "generated" image. Add its path.'
        if error := attempt(check_references, rubric, len(pair.reference)):
            yield f'{pair.origin}: {error}. Correct its "reference", or give another --rubric.'
        if rubric.roles.prompt is not None and not pair.prompt:
            yield f'{pair.origin}: the {rubric.name} rubric shows the prompt. Add its "prompt".'
