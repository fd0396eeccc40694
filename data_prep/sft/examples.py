"""Converts a rated pair to a chat example."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean, median_low
from typing import Any

import numpy as np

from sics.chat.prompts import Reply, assistant, build_messages
from sics.errors import InputError
from sics.images.fingerprints import FINGERPRINT_PIXELS, fingerprint
from sics.io.files import staged
from sics.io.yaml_config import shipped_configs
from sics.pairs import off_scale, relative, scale_of
from sics.preferences import PairChoice, labelled, set_preferences
from sics.records import Message, Pair, Rating, ground_truth
from sics.references import Reference, is_cut, load_reference
from sics.rubric import Rubric, load_rubric
from sics.statistics import nearest_whole
from sics.subjects import split_by_subject

from ..usable import incomplete

MAX_USES = 4
CUT_FOLDER = "cut-references"
SEVERAL_SUBJECTS = "one rating for several named subjects"
RubricNames = str | Path | Sequence[str | Path] | None


def target(ratings: Sequence[Rating], dimensions: Sequence[str] = ()) -> Reply:
    """The median score, with the explanation of a rater who gave it. Ties round down."""
    ratings = ground_truth(ratings)
    median = median_low(rating.score for rating in ratings)
    explanation = next(
        (r.explanation for r in ratings if r.score == median and r.explanation), None
    )
    if not dimensions:
        return Reply(int(nearest_whole(median)), explanation)
    levels = {name: target(_on_dimension(ratings, name)).score for name in dimensions}
    return Reply(int(nearest_whole(fmean(levels.values()))), explanation, tuple(levels.items()))


def _on_dimension(ratings: Sequence[Rating], name: str) -> list[Rating]:
    """The ratings, as if they were of this dimension alone."""
    alone = []
    for rating in ratings:
        score = (rating.dimensions or {})[name]
        probabilities = (rating.dimension_probabilities or {}).get(name)
        alone.append(rating.model_copy(update={"score": score, "probabilities": probabilities}))
    return alone


def soft_target(ratings: Sequence[Rating], rubric: Rubric) -> list[float]:
    """The mean of the raters' votes: a teacher's probabilities, or the levels nearest a score."""
    votes = [
        np.divide(probabilities, sum(probabilities))
        if (probabilities := rating.probabilities) and len(probabilities) == len(rubric.levels)
        else (1 - np.abs(np.array(rubric.levels) - rating.score)).clip(0)
        for rating in ground_truth(ratings)
    ]
    return [round(share, 6) for share in np.mean(votes, axis=0).tolist()]


def balanced(pairs: Sequence[Pair], seed: int) -> list[Pair]:
    """Repeat pairs with rare scores, up to the count of the most common score."""
    by_level = defaultdict(list)
    for pair in pairs:
        if pair.ratings:
            by_level[target(pair.ratings).score].append(pair)
    largest, random, repeats = max(map(len, by_level.values()), default=0), Random(seed), []
    ids = {pair.id for pair in pairs}
    for group in by_level.values():
        random.shuffle(group)
        for index in range(len(group), min(largest, MAX_USES * len(group))):
            name = (pair := group[index % len(group)]).id
            while name in ids:
                name += "+"
            ids.add(name)
            repeats.append(pair.model_copy(update={"id": name}))
    return [*pairs, *repeats]


def sharegpt_row(pair: Pair, rubric: Rubric) -> dict[str, Any]:
    """A ShareGPT row. Paths are absolute: other trainers do not resolve them from the file."""
    (message,) = _messages(pair, rubric)
    reply = target(pair.ratings, rubric.dimensions).text("score-first") if pair.ratings else "{}"
    prompt = "".join(part.get("text", "<image>") for part in message["content"])
    turns = {"human": prompt, "gpt": reply}
    return {
        "id": pair.id,
        "subject": pair.subject,
        "images": [str(image.resolve()) for image in pair.images],
        "conversations": [{"from": role, "value": text} for role, text in turns.items()],
    }


def example_row(pair: Pair, rubric: Rubric, folder: Path, soft: bool = False) -> dict[str, Any]:
    """The pair as a line of an examples file in `folder`."""
    row: dict[str, Any] = {
        "id": pair.id,
        "subject": pair.subject,
        "images": [relative(image, folder) for image in pair.images],
        **_prompt_fields(pair, rubric),
        "completion": [assistant(target(pair.ratings, rubric.dimensions).text("score-first"))],
    }
    if soft and rubric.dimensions:
        row["dimension_probabilities"] = {
            name: soft_target(_on_dimension(pair.ratings, name), rubric)
            for name in rubric.dimensions
        }
    elif soft:
        row["probabilities"] = soft_target(pair.ratings, rubric)
    if all(rating.source == "constructed" for rating in pair.ratings):
        row["constructed"] = True
    return row


def preference_row(votes: Sequence[PairChoice], rubric: Rubric, folder: Path) -> dict[str, Any]:
    """One comparison as a line of an examples file. It has no reply to learn."""
    first, second = votes[0].first, votes[0].second
    return {
        "id": votes[0].id,
        "subject": first.subject,
        "images": [relative(image, folder) for image in [*first.images, second.images[-1]]],
        **_prompt_fields(first, rubric),
        "completion": [],
        "preference": round(fmean(choice.share for choice in votes), 6),
    }


def _messages(pair: Pair, rubric: Rubric) -> list[Message]:
    return build_messages(rubric, "score-first", len(pair.reference), pair.prompt)


def _prompt_fields(pair: Pair, rubric: Rubric) -> dict[str, Any]:
    shown = {} if rubric.roles.prompt is None else {"generation_prompt": pair.prompt}
    return {"prompt": _messages(pair, rubric), **shown}


def unusable(pairs: Sequence[Pair], rubric: Rubric, need_rating: bool = True) -> Iterator[str]:
    """The reasons why these pairs cannot be examples for this rubric. Images are not read."""
    yield from off_scale(pairs, rubric)
    yield from incomplete(pairs, rubric)
    has_label = {pair.id for pair in labelled(pairs)}
    for pair in pairs:
        if need_rating and pair.id not in has_label:
            yield (
                f'{pair.origin}: no rating. Add "ratings": '
                '[{"rater": "a", "score": 3, "source": "human"}], or build with --skip-unrated.'
            )
        for rating in pair.ratings:
            if scale_of(rating, rubric) != rubric.scale or rating.rubric not in (None, rubric.name):
                yield (
                    f"{pair.origin}: rater {rating.rater!r} used another rubric or scale than "
                    f"{rubric.name} ({rubric.scale[0]} to {rubric.scale[1]}). "
                    "Give that rubric with --rubric, or remove the rating."
                )
            elif wrong := ", ".join(_unusable_dimensions(rating, rubric)):
                yield (
                    f"{pair.origin}: rater {rating.rater!r} gave no score from {rubric.scale[0]} "
                    f'to {rubric.scale[1]} for {wrong}. Correct the rating\'s "dimensions".'
                )


def _unusable_dimensions(rating: Rating, rubric: Rubric) -> list[str]:
    scores, (low, high) = rating.dimensions or {}, rubric.scale
    return [name for name in rubric.dimensions if not low <= scores.get(name, low - 1) <= high]


def has_several_subjects(pair: Pair) -> bool:
    return len(split_by_subject(pair.marked_references)) > 1


def with_cut_references(pairs: Sequence[Pair], out: Path) -> list[Pair]:
    """Save each box or mask's cut-out in `out`, and return pairs that use those images."""

    @cache
    def save(reference: Reference | Path) -> Path:
        image = load_reference(reference, FINGERPRINT_PIXELS)
        path = out.resolve() / CUT_FOLDER / f"{fingerprint(image)}.png"
        with staged(path.parent) as scratch:
            image.save(scratch / path.name, compress_level=1)
        return path

    def apply(pair: Pair) -> Pair:
        if not any(map(is_cut, given := pair.marked_references)):
            return pair
        sources = zip(given, pair.reference, strict=True)
        paths = [save(reference) if is_cut(reference) else path for reference, path in sources]
        return pair.model_copy(update={"reference": paths})

    return list(map(apply, pairs))


class Rubrics:
    """The given rubrics. If none is given, a rating may name any shipped one."""

    def __init__(self, given: RubricNames) -> None:
        names = [given] if isinstance(given, str | Path) else list(given or [])
        loaded = list(map(load_rubric, names)) or [load_rubric()]
        self._default, self._known = loaded[0], {rubric.name: rubric for rubric in loaded}
        self._shipped = set() if names else set(shipped_configs("rubrics"))
        if any(self._known[rubric.name] != rubric for rubric in loaded):
            raise InputError("two of the rubrics have the same name. Rename one of them.")

    def of_rating(self, rating: Rating) -> Rubric:
        """A rating that names no known rubric gets the default."""
        if (name := rating.rubric or "") in self._shipped and name not in self._known:
            self._known[name] = load_rubric(name)
        return self._known.get(name, self._default)

    def of(self, pair: Pair) -> Rubric:
        return self.of_rating(pair.ratings[0]) if pair.ratings else self._default

    def group(self, pairs: Iterable[Pair]) -> dict[Rubric, list[Pair]]:
        """The pairs by rubric: the given rubrics in their order, and then the others."""
        groups: dict[str, list[Pair]] = {name: [] for name in self._known}
        for pair in pairs:
            groups.setdefault(self.of(pair).name, []).append(pair)
        used = {self._known[name]: group for name, group in groups.items() if group}
        return used or {self._default: []}

    def one_per_pair(self, pairs: Iterable[Pair]) -> list[Pair]:
        """A pair that was rated by several rubrics becomes one pair per rubric."""
        result = []
        for pair in pairs:
            ratings: dict[str, list[Rating]] = {}
            for rating in pair.ratings:
                ratings.setdefault(self.of_rating(rating).name, []).append(rating)
            if len(ratings) < 2:
                result.append(pair)
                continue
            for index, (name, own) in enumerate(ratings.items()):
                result.append(copy := pair.model_copy(update={"ratings": own}))
                if index:
                    copy.id = f"{pair.id}/{name}"
                    set_preferences(copy, [])
        return result
