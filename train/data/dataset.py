"""Reads and checks a folder of chat examples. It imports no torch, so errors appear quickly."""

import math
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryFile
from typing import Self

from PIL import Image

from sics.chat.prompts import Reply, build_messages, find_dimensions, parse_reply
from sics.dataset import TRAIN_FILE, VALIDATION_FILE, DatasetInfo, read_dataset_info
from sics.errors import InputError, PairError, refuse
from sics.images.fingerprints import FINGERPRINT_PIXELS, Fingerprints
from sics.images.loading import load_image, load_sizes
from sics.io.cache import cache_folder
from sics.io.files import digest
from sics.io.jsonl import in_line_order, stream_rows
from sics.judge_folder import TrainedOn
from sics.pairs import locate
from sics.recipe import Recipe
from sics.records import Example
from sics.rubric import Rubric
from sics.runtime.logs import log
from sics.runtime.ranks import Ranks
from sics.statistics import nearest_whole
from sics.subjects import subject_fingerprint, subject_key

MAX_BYTES = 8 * 2**30


class DecodedImages:
    """Raw pixels in a temporary file. An image that is not there is decoded again."""

    def __init__(self, budgets: Sequence[int] = ()) -> None:
        self.paths: set[Path] = set()
        """The files that this process has decoded."""
        self._budgets = budgets
        self._stored: dict[tuple[Path, int], tuple[int, tuple[int, int]]] = {}
        self._lock, self._free_bytes = threading.Lock(), 0
        if budgets:
            with suppress(OSError):
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._file = TemporaryFile(buffering=0, dir=cache_folder())  # noqa: SIM115
                self._free_bytes = min(MAX_BYTES, shutil.disk_usage(cache_folder()).free // 2)

    def decode(self, path: Path) -> Image.Image:
        """Return the image at the fingerprint size, and store it at each pixel budget."""
        budgets = self._budgets if self._free_bytes > 0 else ()
        images = load_sizes(path, [FINGERPRINT_PIXELS, *budgets])
        with self._lock, suppress(OSError):
            self.paths.add(path)
            for budget in images.keys() & self._budgets if self._free_bytes > 0 else ():
                start, pixels = self._file.seek(0, 2), images[budget].tobytes()
                self._free_bytes -= len(pixels)
                if self._file.write(pixels) == len(pixels):
                    self._stored[path, budget] = start, images[budget].size
        return images[FINGERPRINT_PIXELS]

    def get(self, path: Path, budget: int) -> Image.Image:
        if (path, budget) not in self._stored:
            return load_image(path, budget)
        start, size = self._stored[path, budget]
        self._file.seek(start)
        return Image.frombytes("RGB", size, self._file.read(3 * size[0] * size[1]))

    def release(self) -> None:
        """Free the disk space."""
        if self._stored:
            self._file.close()
        self._stored.clear()


@dataclass(frozen=True, slots=True)
class TrainExample:
    """An example without its prompt, which comes from the rubric and would waste memory."""

    id: str
    origin: str
    subject: str
    images: tuple[Path, ...]
    reply: Reply
    probabilities: tuple[float, ...] | None = None
    constructed: bool = False
    """Whether the score follows from a rule. Digests leave it out, as released ones did."""
    preference: float | None = None
    """If set, the last two images were compared, and the first got this share of the votes."""
    rubric: Rubric | None = None
    """Its own rubric, if the dataset has several."""
    prompt: str | None = None
    """The text that the image was generated from, if the rubric shows it."""
    dimension_probabilities: tuple[tuple[float, ...], ...] = ()
    group: str | None = None
    """Its prompt or output, if the dataset has one subject."""

    @property
    def sides(self) -> list[Self]:
        """The two pairs of a preference, or this example. A side's `reply` means nothing."""
        if self.preference is None:
            return [self]
        references = self.images[:-2]
        return [replace(self, images=(*references, image)) for image in self.images[-2:]]

    @property
    def subject_key(self) -> str:
        return subject_key(self.subject)

    @property
    def fold_key(self) -> str:
        """The examples that share it are in one fold of a cross-validation."""
        return self.group or self.subject_key

    def target_probabilities(self, levels: range) -> Sequence[float]:
        """The target probability of each level. All are 0 for a side of a preference."""
        if self.preference is not None:
            return [0.0] * len(levels)
        return self.probabilities or [float(level == self.reply.score) for level in levels]

    def targets(self, levels: range) -> Sequence[Sequence[float]]:
        """`target_probabilities` for each score of the reply."""
        hard = [[float(n == score) for n in levels] for _, score in self.reply.dimensions]
        return self.dimension_probabilities or hard or [self.target_probabilities(levels)]

    @property
    def rubric_details(self) -> tuple[object, ...]:
        """Empty if it has one score, shows no prompt, and has no rubric of its own."""
        details = self.rubric and self.rubric.name, self.prompt, self.reply.dimensions
        return (*details, self.dimension_probabilities) if any(details) else ()


@dataclass(frozen=True)
class TrainingData:
    info: DatasetInfo
    train: list[TrainExample]
    validation: list[TrainExample]
    prints: Fingerprints
    decoded: DecodedImages = field(default_factory=DecodedImages)

    @property
    def items(self) -> list[TrainExample]:
        return [*self.train, *self.validation]

    def fingerprints(self, item: TrainExample) -> list[str]:
        return [self.prints[image] for image in item.images]

    def trained_on(self, items: Sequence[TrainExample]) -> TrainedOn:
        return TrainedOn(
            subjects=sorted({subject_fingerprint(item.subject) for item in items}),
            images=sorted({key for item in items for key in self.fingerprints(item)}),
        )

    def as_used_by(self, recipe: Recipe) -> Self:
        """A copy with the recipe's `data_share` and `explanations` settings applied."""
        count = math.ceil(recipe.data_share * len(self.train))
        indices = sorted(Random(recipe.seed).sample(range(len(self.train)), count))
        train = [self.train[index] for index in indices]
        if not recipe.explanations:
            train = [replace(item, reply=replace(item.reply, explanation=None)) for item in train]
        return replace(self, train=train)

    def digest(self, items: Sequence[TrainExample]) -> str:
        """A hash of the items' contents. It does not depend on the paths of their files."""
        rows = [
            digest(item.subject, self.fingerprints(item), item.reply, *item.probabilities or ())
            + ("" if item.preference is None else f" {item.preference}")
            + (digest(item.rubric_details) if item.rubric_details else "")
            for item in items
        ]
        return digest(*(rubric.model_dump() for rubric in self.info.rubrics), rows)


def is_preference(item: TrainExample) -> bool:
    return item.preference is not None


def has_arbitrary_scale(items: Sequence[TrainExample]) -> bool:
    """Whether the examples fix only the order of the scores."""
    return all(map(is_preference, items))


def read_training_data(folder: Path, ranks: Ranks, budgets: Sequence[int] = ()) -> TrainingData:
    """Every rank reads the examples, and decodes its share of the images for these `budgets`."""
    if not (folder / TRAIN_FILE).is_file():
        raise InputError(
            f"{folder} is not a folder with a {TRAIN_FILE}. "
            "Make one with `sics data build PAIRS --out DIR`, and pass it as data=DIR."
        )
    info, fingerprints, decoded = read_dataset_info(folder), Fingerprints(), DecodedImages(budgets)
    problems: list[str] = []
    train, validation = (
        list(_read_items(path, info, problems)) if path.exists() else []
        for path in (folder / TRAIN_FILE, folder / VALIDATION_FILE)
    )
    first_use = {path: item for item in reversed([*train, *validation]) for path in item.images}
    shard = [replace(first_use[path], images=(path,)) for path in ranks.share(sorted(first_use))]
    problems += ranks.concatenate(fingerprints.check(shard, decoded.decode))
    refuse(in_line_order(problems, folder / TRAIN_FILE))
    for rank_fingerprints in ranks.gather(fingerprints):
        fingerprints |= rank_fingerprints
    return TrainingData(info, train, validation, fingerprints, decoded)


def check_fit(recipe: Recipe, data: TrainingData) -> None:
    """Refuse settings that do not work with this data."""
    weighted = recipe.digit_weight or recipe.squared_error_weight
    if weighted and not any(rubric.has_probabilities for rubric in data.info.rubrics):
        raise InputError(
            f"the {data.info.rubric.name} rubric's scale is not within 0 to 10. "
            "Set digit_weight=0 and squared_error_weight=0."
        )
    if recipe.reply_order == "explanation-first" and any(map(is_preference, data.items)):
        raise InputError("a preference has no explanation to put first. Use score-first.")
    explained = any(item.reply.explanation for item in data.train)
    if recipe.reply_order == "explanation-first" and not explained:
        raise InputError("no example has an explanation to put first. Set reply_order=score-first.")
    if (recipe.early_stopping or recipe.eval_steps) and not data.validation:
        raise InputError(
            f"early_stopping and eval_steps need a {VALIDATION_FILE}. Leave them out, or build "
            "the examples with a --validation-share above 0."
        )


def why_no_lite(items: Sequence[TrainExample]) -> str | None:
    if any(len(item.images) < 2 for item in items):
        return "a lite judge compares two images, and this rubric has no reference."
    if any(item.rubric_details for item in items):
        return "a lite judge learns one rubric, with one score, and does not read the prompt."
    groups, scores = {item.fold_key for item in items}, {item.reply.score for item in items}
    if len(groups) < 2 or (len(scores) < 2 and not any(map(is_preference, items))):
        return "a lite judge needs at least two subjects or outputs, and two different scores."
    return None


def drop_unusable_options(recipe: Recipe, data: TrainingData) -> Recipe:
    """Disable pseudo-labelled pairs and cropping where they make no sense for these examples."""
    no_pairs, no_crop = why_no_lite(data.train), None
    if data.info.split_by != "subject":
        no_pairs = no_pairs or "the examples have one subject."
    if not data.info.rubric.has_probabilities:
        no_pairs = "the rubric's scale is not within 0 to 10."
    if data.info.rubric.roles.reference is None:
        no_crop = "this rubric has no reference."
    elif any(item.rubric_details for item in data.train):
        no_crop = "a prompt, a dimension or a rubric may need the whole image."
    for key, off, cause in ("subject_crop", False, no_crop), ("lite_pairs", 0, no_pairs):
        if cause and getattr(recipe, key):
            log.warning(f"Training continues with {key}={str(off).lower()}, because {cause}")
            recipe = recipe.model_copy(update={key: off})
    return recipe


def _read_items(path: Path, info: DatasetInfo, problems: list[str]) -> Iterator[TrainExample]:
    locate_image = cache(lambda image: locate(Path(image), path.parent))
    rubrics = {None: info.rubric} | {rubric.name: rubric for rubric in info.rubrics}
    for row in stream_rows(path, Example, problems):
        try:
            if not (rubric := rubrics.get(row.rubric)):
                raise PairError(f"the dataset has no rubric {row.rubric!r}")
            reply = _checked_reply(row, rubric)
        except PairError as error:
            problems.append(f"{row.origin}: {error}. Make the examples with `sics data build`.")
            continue
        soft = row.dimension_probabilities or {}
        yield TrainExample(
            row.id,
            row.origin,
            row.subject,
            tuple(locate_image(str(image)) for image in row.images),
            reply,
            tuple(row.probabilities) if row.probabilities else None,
            row.constructed,
            row.preference,
            rubric if info.more_rubrics else None,
            None if rubric.roles.prompt is None else row.generation_prompt,
            tuple(tuple(soft[name]) for name in rubric.dimensions if soft),
            row.group,
        )


def _checked_reply(row: Example, rubric: Rubric) -> Reply:
    compares = row.preference is not None
    if compares and (rubric.dimensions or not rubric.has_probabilities):
        raise PairError("a preference needs a rubric with one score within 0 to 10")
    reply = Reply(rubric.scale[0]) if compares else _parse_completion(row, rubric)
    # A judge would fail silently if its training and scoring prompts differed.
    references = len(row.images) - 1 - compares
    if row.prompt != build_messages(rubric, "score-first", references, row.generation_prompt):
        raise PairError(f"the prompt does not match the {rubric.name} rubric")
    soft = row.dimension_probabilities or (
        {"score": row.probabilities} if row.probabilities else {}
    )
    sizes = {key: len(probabilities) for key, probabilities in soft.items()}
    levels = len(rubric.levels) if rubric.has_probabilities else 0
    if soft and sizes != dict.fromkeys(rubric.fields, levels):
        raise PairError("each score needs one probability per level, on a scale within 0 to 10")
    return reply


def _parse_completion(example: Example, rubric: Rubric) -> Reply:
    match example.completion:
        case [{"role": "assistant", "content": [{"text": str(text)}] | str(text)}]:
            pass
        case _:
            raise PairError("the completion is not one assistant message")
    if not rubric.dimensions:
        reply = parse_reply(text, rubric)
        return Reply(_whole(reply.score), reply.explanation)
    scores, explanation = find_dimensions(text, rubric)
    if missing := ", ".join(name for name in rubric.dimensions if name not in scores):
        raise PairError(f"the completion has no score on the scale for {missing}")
    levels = tuple((name, _whole(scores[name])) for name in rubric.dimensions)
    return Reply(int(nearest_whole(fmean(scores.values()))), explanation, levels)


def _whole(score: float) -> int:
    if not score.is_integer():
        raise PairError(f"the score {score:g} is not a whole number")
    return int(score)
