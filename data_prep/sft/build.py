"""Builds a folder of chat examples from pairs files and photo lists."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from sics.dataset import DatasetInfo
from sics.errors import InputError, refuse
from sics.images.duplicates import ImageIndex
from sics.pairs import read_pairs
from sics.preferences import choices_in, labelled, preferences_of, set_preferences
from sics.records import SELECTED_FOR, Pair
from sics.runtime.logs import log

from ..namesakes import Namesakes, settle_namesakes
from ..usable import unreadable
from .dataset_files import BuildOptions, claim_dataset, write_dataset
from .examples import (
    SEVERAL_SUBJECTS,
    RubricNames,
    Rubrics,
    has_several_subjects,
    unusable,
)
from .split import name_subjects, split_pairs

DEFAULT_VALIDATION_SHARE = 0.1


def build_dataset(
    pairs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    validation_share: float = DEFAULT_VALIDATION_SHARE,
    test_share: float = 0.0,
    test: str | Path | None = None,
    rubric: RubricNames = None,
    seed: int = 0,
    skip_unrated: bool = False,
    soft_targets: bool = False,
    balance: bool = False,
    sharegpt: bool = False,
    namesakes: Namesakes | None = None,
    overwrite: bool = False,
) -> DatasetInfo:
    """Turn rated pairs into chat examples, split by subject.

    Args:
        pairs: A pairs file with ratings or preferences, a photo list, or a list of such files.
        out: The folder for `train.jsonl`, `validation.jsonl` and any `test.jsonl`.
        validation_share: The fraction of the pairs to hold out for validation.
        test_share: The fraction to hold out as a test split.
        test: A file of test pairs, instead of `test_share`. Its subjects and images are not
            trained on.
        rubric: A rubric's name or file, or a list of them. By default, each rating has the
            shipped rubric that it names, or else `sics`.
        seed: The random seed for the split, and for pairing the photos of a photo list.
        skip_unrated: Drop pairs that have no rating, instead of raising `InputError`.
        soft_targets: Train the score on all raters' votes, instead of their median.
        balance: Repeat training pairs that have rare scores.
        sharegpt: Also write ShareGPT files, for other trainers.
        namesakes: Whether subjects of different files that have one name and no shared reference
            are the `same` or `different`. By default they raise `InputError`.
        overwrite: Allow other work in `out` to be replaced.

    Returns:
        The size and subjects of each split, and the ids of the dropped pairs.

    Example:
        >>> info = sics.build_dataset("pairs.jsonl", "data", test_share=0.2)
        >>> info.splits["train"].pairs
    """
    if test and test_share:
        raise InputError("give either --test or --test-share, not both.")
    if not (validation_share >= 0 and test_share >= 0 and validation_share + test_share < 1):
        raise InputError("held-out shares must be fractions, such as 0.1, with a sum below 1.")
    sources = [Path(pairs)] if isinstance(pairs, str | PathLike) else list(map(Path, pairs))
    if not sources or len({path.resolve() for path in sources}) < len(sources):
        raise InputError("give one or more pairs files or photo lists, each of them once.")
    inputs, out = [*sources, Path(test)] if test else sources, Path(out)
    with claim_dataset(out, inputs, overwrite):
        rubrics, index = Rubrics(rubric), ImageIndex()
        files = _read_all(inputs, rubrics, index, skip_unrated, seed)
        _make_ids_unique(files[: len(sources)])
        with_labels = list(map(labelled, files))
        rated = [pair for file in with_labels[: len(sources)] for pair in file]
        test_pairs = [pair for file in with_labels[len(sources) :] for pair in file]
        _check_labels(rated, rubrics, soft_targets)
        if several := [pair.id for pair in rated if has_several_subjects(pair)]:
            log.warning(
                "To train on a pair with several subjects, give each its own row and rating."
            )
            rated = [pair for pair in rated if not has_several_subjects(pair)]
        settle_namesakes(with_labels[: len(sources)], namesakes, index, held_out=test_pairs)
        name_subjects([*test_pairs, *rated], index)
        shares = {"validation_share": validation_share, "test_share": test_share}
        try:
            split = split_pairs(rated, index.pictures(), test=test_pairs, seed=seed, **shares)
        except InputError as error:
            raise InputError(f"{', '.join(map(str, sources))}: {error}") from error
        if split.unit != "subject":
            log.info(f"There is one subject, so the pairs are split by {split.unit}.")
        if split.test and all(pair.others.get(SELECTED_FOR) for pair in split.test):
            raise InputError(
                "the test pairs were all picked by `sics data select --mode doubtful`, so they are "
                "no fair test. Give a random or stratified sample as --test."
            )
        used = {id(pair) for file in with_labels for pair in file}
        if unrated := [pair.id for file in files for pair in file if id(pair) not in used]:
            split.dropped["no rating"] = unrated
        if several:
            split.dropped[SEVERAL_SUBJECTS] = several
        first, *_ = rubrics.group(split.train)
        options = BuildOptions(first, seed, soft_targets, balance, sharegpt, rubrics)
        return write_dataset(split, options, out)


def _read_all(
    files: list[Path], rubrics: Rubrics, index: ImageIndex, skip_unrated: bool, seed: int
) -> list[list[Pair]]:
    def check(pairs: list[Pair]) -> list[str]:
        used = labelled(pairs) if skip_unrated else pairs
        groups = rubrics.group(rubrics.one_per_pair(used))
        problems = [text for rubric, group in groups.items() for text in unusable(group, rubric)]
        return [*problems, *unreadable(used, index)]

    pairs_per_file = []
    problems: list[str] = []
    for file in files:
        try:
            pairs_per_file.append(rubrics.one_per_pair(read_pairs(file, check, seed)))
        except InputError as error:
            problems += error.problems
    refuse(problems)
    return pairs_per_file


def _check_labels(pairs: Sequence[Pair], rubrics: Rubrics, soft_targets: bool) -> None:
    for rubric in rubrics.group(pairs):
        if soft_targets and not rubric.has_probabilities:
            raise InputError(f"soft targets need a scale within 0 to 10, unlike {rubric.name}'s.")
    for first, second, *_ in choices_in(pairs):
        rubric = rubrics.of(first)
        if rubric.dimensions or not rubric.has_probabilities:
            raise InputError(f"preferences need one score within 0 to 10, unlike {rubric.name}'s.")
        shows_prompt = rubric.roles.prompt is not None
        if rubrics.of(second) != rubric or (shows_prompt and first.prompt != second.prompt):
            raise InputError(
                f"{first.origin}: it is compared with {second.id!r}, which has another rubric or "
                "prompt. Remove the preference."
            )


def _make_ids_unique(files: Sequence[Sequence[Pair]]) -> None:
    if len({pair.id for file in files for pair in file}) < sum(map(len, files)):
        log.info("The files share ids, so each id now starts with the number of its file.")
        for number, file in enumerate(files, start=1):
            for pair in file:
                pair.id = f"{number}/{pair.id}"
                for preference in (preferences := preferences_of(pair)):
                    preference.against = f"{number}/{preference.against}"
                set_preferences(pair, preferences)
