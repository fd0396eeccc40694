"""Writes a dataset: the examples, their description and their card."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sics.dataset import (
    DATASET_FILE,
    TEST_FILE,
    TRAIN_FILE,
    VALIDATION_FILE,
    DatasetInfo,
    SplitInfo,
)
from sics.errors import InputError
from sics.io.files import staged, write_lines
from sics.io.jsonl import to_lines
from sics.io.outputs import Claim, claim
from sics.pairs import pair_row
from sics.preferences import PairChoice, by_comparison, choices_in
from sics.records import Pair, ground_truth
from sics.reports.tables import Cell, Table, escape_markdown
from sics.rubric import Rubric

from .examples import (
    CUT_FOLDER,
    Rubrics,
    balanced,
    example_row,
    preference_row,
    sharegpt_row,
    target,
    with_cut_references,
)
from .split import Split

CARD_FILE = "card.md"
_LLAMA_FACTORY_FILE = "dataset_info.json"
_SHAREGPT_FILES = {name: f"{name}.sharegpt.jsonl" for name in ("train", "validation", "test")}
_SHAREGPT_COLUMNS = {"messages": "conversations", "images": "images"}
_FILES = [DATASET_FILE, TRAIN_FILE, VALIDATION_FILE, TEST_FILE, CARD_FILE, _LLAMA_FACTORY_FILE]
_FILES += _SHAREGPT_FILES.values()


@dataclass(frozen=True)
class BuildOptions:
    rubric: Rubric
    """The judge's default."""
    seed: int
    soft_targets: bool
    balance: bool
    sharegpt: bool
    rubrics: Rubrics


def claim_dataset(out: Path, inputs: list[Path], overwrite: bool) -> AbstractContextManager[Claim]:
    files, folders = (out / name for name in _FILES), [out / CUT_FOLDER]
    return claim(*files, inputs=inputs, overwrite=overwrite, signature='"splits"', folders=folders)


def write_dataset(split: Split, form: BuildOptions, out: Path) -> DatasetInfo:
    parts = {"train": split.train, "validation": split.validation, "test": split.test}
    parts = {name: part for name, part in parts.items() if part}
    rubrics = form.rubrics.group(split.train)
    if unlearned := {form.rubrics.of(p).name for p in split.validation} - {r.name for r in rubrics}:
        raise InputError(
            f"only held-out subjects have ratings by {', '.join(sorted(unlearned))}. "
            "Add such ratings of other subjects, or try another --seed."
        )
    train = list(split.train)
    for group in rubrics.values() if form.balance else ():
        train += balanced(group, form.seed)[len(group) :]
    sources = {vote.source for votes in by_comparison(choices_in(split.train)) for vote in votes}
    sources |= {rating.source for pair in split.train for rating in ground_truth(pair.ratings)}
    info = DatasetInfo(
        rubric=form.rubric,
        label_sources=sorted(sources),
        seed=form.seed,
        soft_targets=form.soft_targets,
        repeats=len(train) - len(split.train),
        splits={name: _describe(part, list(rubrics)) for name, part in parts.items()},
        dropped=split.dropped,
        split_by=split.unit,
        more_rubrics=[rubric for rubric in rubrics if rubric != form.rubric],
    )
    texts: dict[str, Iterable[str]] = {
        DATASET_FILE: [info.model_dump_json(indent=2) + "\n"],
        CARD_FILE: (f"{line}\n" for line in _card(info, parts, form)),
    }
    registered = {}
    for name, part in (parts | {"train": train}).items():
        if name == "test":
            texts[TEST_FILE] = (to_lines([pair_row(pair, out)]) for pair in part)
            part = with_cut_references(part, out) if form.sharegpt else part
        else:
            part = with_cut_references(part, out)
            comparisons = by_comparison(choices_in(part[: len(parts[name])]))  # without the repeats
            part = [pair for pair in part if pair.ratings]
            file = TRAIN_FILE if name == "train" else VALIDATION_FILE
            texts[file] = _example_lines(
                part, comparisons, form, out, bool(info.more_rubrics), split.groups
            )
        if form.sharegpt:
            file = _SHAREGPT_FILES[name]
            texts[file] = (to_lines([sharegpt_row(pair, form.rubrics.of(pair))]) for pair in part)
            entry = {"file_name": file, "formatting": "sharegpt", "columns": _SHAREGPT_COLUMNS}
            registered[f"sics_{name}"] = entry
            texts[_LLAMA_FACTORY_FILE] = [json.dumps(registered, indent=2) + "\n"]
    # An earlier build's split may contain subjects that are now trained on.
    with staged(out, last=DATASET_FILE, remove=[out / name for name in _FILES]) as scratch:
        for name, lines in texts.items():
            write_lines(scratch / name, lines)
    return info


def _example_lines(
    pairs: Sequence[Pair],
    comparisons: Sequence[Sequence[PairChoice]],
    form: BuildOptions,
    out: Path,
    name_rubrics: bool,
    groups: Mapping[str, str],
) -> Iterator[str]:
    def line(row: dict[str, Any], pair: Pair) -> str:
        row |= {"group": groups[pair.id]} if groups else {}
        return to_lines([row | {"rubric": form.rubrics.of(pair).name} if name_rubrics else row])

    for pair in pairs:
        rubric = form.rubrics.of(pair)
        yield line(example_row(pair, rubric, out, form.soft_targets), pair)
    for votes in comparisons:
        rubric = form.rubrics.of(votes[0].first)
        yield line(preference_row(votes, rubric, out), votes[0].first)


def _describe(pairs: Sequence[Pair], rubrics: Sequence[Rubric]) -> SplitInfo:
    levels = Counter(target(pair.ratings).score for pair in pairs if pair.ratings)
    all_levels = sorted({level for rubric in rubrics for level in rubric.levels})
    return SplitInfo(
        pairs=len(pairs),
        subjects=sorted({str(pair.subject) for pair in pairs}),
        levels={level: levels[level] for level in all_levels},
        comparisons=len(by_comparison(choices_in(pairs))),
    )


def _card(info: DatasetInfo, parts: dict[str, list[Pair]], form: BuildOptions) -> Iterator[str]:
    low, high = info.rubric.scale
    title = f"the {escape_markdown(info.rubric.name)} rubric, scored {low} to {high}"
    yield f"# Examples for {f'{len(info.rubrics)} rubrics' if info.more_rubrics else title}\n"
    yield f"Split by {info.split_by}, with seed {info.seed}. A target is the raters' median."
    yield "Where people have rated a pair, only their ratings count."
    if info.soft_targets:
        yield "The score's digit is trained on the raters' votes."
    if comparisons := info.splits["train"].comparisons:
        yield f"{comparisons} training examples are preferences between two images."
    if info.repeats:
        yield f"To balance the levels, {info.repeats} more training examples repeat a pair."
    yield _section(
        "Splits",
        [
            "Split",
            "Pairs",
            "Subjects",
            *(f"Score {level}" for level in info.splits["train"].levels),
        ],
        ([name, s.pairs, len(s.subjects), *s.levels.values()] for name, s in info.splits.items()),
    )
    if info.more_rubrics:
        groups = list(map(form.rubrics.group, parts.values()))
        sizes: list[list[Cell]] = [
            [r.name, *(len(group.get(r, [])) for group in groups)] for r in info.rubrics
        ]
        yield _section("Rubrics", ["Rubric", *(f"Pairs in {name}" for name in parts)], sizes)
    ratings = [rating for part in parts.values() for pair in part for rating in pair.ratings]
    counts = Counter((r.source, r.rater) for r in ratings)
    explained = Counter((r.source, r.rater) for r in ratings if r.explanation)
    yield _section(
        "Ratings",
        ["Source", "Rater", "Ratings", "With an explanation"],
        ([*key, count, explained[key]] for key, count in sorted(counts.items())),
    )
    if info.dropped:
        dropped = ((reason, len(ids)) for reason, ids in info.dropped.items())
        yield _section("Dropped", ["Because of", "Pairs"], dropped)
    subjects = ([name, ", ".join(split.subjects)] for name, split in info.splits.items())
    yield _section("Subjects", ["Split", "Subjects"], subjects)


def _section(title: str, header: list[str], rows: Iterable[Sequence[Cell]]) -> str:
    return f"\n## {title}\n\n{Table(header, list(rows)).markdown().rstrip()}"
