"""Writes a leaderboard's verdicts as a pairs file, to train a judge on."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sics.errors import InputError
from sics.io.files import file_digest, write_lines
from sics.io.jsonl import read_json, to_lines
from sics.io.outputs import JsonRow
from sics.pairs import model_rating, pair_row
from sics.records import Pair, Rating, Verdict
from sics.rubric import Rubric
from sics.subjects import split_by_subject

from .cases import own_fields
from .leaderboard import Leaderboard, PairsFile
from .outputs import ModelOutputs
from .suites.base import LEADERBOARD_FILE, PAIRS_FILE, Case


def owns_pairs(out: Path) -> bool:
    """False if `out` has a pairs file that no leaderboard wrote, or that was edited since."""
    if not (out / PAIRS_FILE).exists():
        return True
    with suppress(InputError):
        written = read_json(out / LEADERBOARD_FILE, Leaderboard).pairs
        return bool(written and written.digest == file_digest(out / PAIRS_FILE))
    return False


def planned_pairs(
    entries: Sequence[ModelOutputs],
    cases: Sequence[Case],
    teachers: Collection[str],
    tasks: Collection[str],
) -> Iterator[JsonRow]:
    """The ratings that the file would have if every teacher answered every question."""
    for output in (output for entry in entries for output in entry.outputs if output.path):
        ratings = [
            {"rater": teacher, "source": "model", "rubric": ask.of.name}
            for task, ask in cases[output.case].asks.items()
            if task in tasks and isinstance(ask.of, Rubric)
            for _ in split_by_subject(ask.references)
            for teacher in teachers
        ]
        yield {"id": "", "generated": str(Path(str(output.path)).absolute()), "ratings": ratings}


def write_training_pairs(
    entries: Sequence[ModelOutputs],
    cases: Sequence[Case],
    teachers: Collection[str],
    out: Path,
    scratch: Path,
) -> PairsFile | None:
    """Write the file in `scratch`, with paths that are relative to `out`, where it will go."""
    count, path = 0, scratch / PAIRS_FILE

    def lines() -> Iterator[str]:
        nonlocal count
        for pair in (pair for entry in entries for pair in _pairs(entry, cases, teachers)):
            count += 1
            yield to_lines([pair_row(pair, out)])

    write_lines(path, lines())
    if not count:
        path.unlink()
    return PairsFile(count=count, digest=str(file_digest(path))) if count else None


def _pairs(entry: ModelOutputs, cases: Sequence[Case], teachers: Collection[str]) -> Iterator[Pair]:
    """One pair per image, rubric and named subject, with a rating from each teacher."""
    for output in entry.outputs:
        case = cases[output.case]
        ratings: dict[tuple[str, str | None], list[Rating]] = defaultdict(list)
        for ask, judge, verdict in output.verdicts():
            if isinstance(rubric := case.asks[ask].of, Rubric) and judge in teachers:
                for name, own in _by_subject(verdict, rubric):
                    ratings[ask, name].append(model_rating(judge, own, rubric))
        for (ask, name), given in ratings.items():
            subjects = split_by_subject(case.asks[ask].references)
            image = f"{entry.name}/{case.id}_{output.sample}"
            fields = {
                "id": "/".join(filter(None, [image, given[0].rubric, name])),
                "reference": subjects[name],
                "generated": output.path,
                "subject": name or case.subject,
                "other_subjects": [other for other in subjects if other != name],
                "generator": entry.name,
                "prompt": output.prompt or case.prompt,
                "ratings": given,
            }
            yield Pair.model_validate(fields | own_fields(case, [*fields, "preferences"]))


def _by_subject(verdict: Verdict, rubric: Rubric) -> Iterator[tuple[str | None, Verdict]]:
    """The verdicts that have a score. Only the lowest subject's has more than that score."""
    if verdict.score is None:
        return
    lowest = verdict.lowest_subject or next(iter(verdict.subjects or ()), None)
    yield lowest, verdict
    for name, score in (verdict.subjects or {}).items():
        if name != lowest and not rubric.dimensions:
            yield name, Verdict(score=score)
