"""Makes extra training examples: new pairs of the same images, labelled by a lite judge."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np

from sics.chat.prompts import Reply
from sics.lite.config import HEAD_FILE, judge_files, load_lite_config
from sics.lite.faces import shows_person
from sics.lite.model import LiteParameters
from sics.rubric import load_rubric
from sics.runtime.logs import log, tracked

from ..data.dataset import TrainExample, TrainingData
from ..job import TrainingJob
from .features import SearchFeatures
from .fit import AspectFit

_SAME_SUBJECT_SHARE = 0.5
_LOOKALIKE_SHARE = 0.3
_CANDIDATES = 48


def pseudo_labelled_pairs(job: TrainingJob, seen: TrainingData) -> list[TrainExample]:
    """New pairs of the images in `seen`, for every epoch. No validation example is used.

    The teacher is `lite@3`, adapted to the examples. For another rubric, a new head is fitted. It
    compares the subjects that it found in the examples, so a new pair costs no further encoding.
    """
    data, ranks, plan = job.data, job.ranks, job.batch_plan
    if not plan.pairings:
        return []
    config = load_lite_config({"seed": job.recipe.seed, "edited_photos": 0})
    shipped = LiteParameters.load(judge_files("lite@3").folder / HEAD_FILE, 3)
    features = SearchFeatures(*config.fetch(), shipped.probe, config.seed)
    features.max_pixels = job.recipe.max_pixels
    paths = {key: path for path, key in data.prints.items()}

    # The question under which the teacher sees each image: a reference alone, or else its pair.
    questions: dict[Path, tuple[str, ...]] = {}
    for item, shown in zip(data.train, seen.train, strict=True):
        for side, names in zip(item.sides, shown.sides, strict=True):
            keys = tuple(data.fingerprints(side))
            questions.setdefault(names.images[-1], keys)
            questions |= {n: (key, key) for n, key in zip(names.images, keys[:-1], strict=False)}
    views = features.view(
        ranks.share([*questions.values()]),
        lambda key: data.decoded.get(paths[key], features.max_pixels),
        "Finding subjects",
    )
    subjects = dict(zip(questions, ranks.concatenate([v.generated for v in views]), strict=True))

    def label() -> list[TrainExample]:
        is_identity = data.info.rubric == load_rubric()
        start = shipped if is_identity else None
        teacher = AspectFit(replace(data, validation=[]), features, config, start).weights
        embeddings = {image: features.get(key).embedding for image, key in subjects.items()}
        prompts = shipped.person_prompts if is_identity else None
        # The head sees neither faces nor text. So people and edited copies get no pseudo-labels.
        unfit = _edited_copies(seen)
        if prompts is not None:
            unfit |= {image for image, one in embeddings.items() if shows_person(one, prompts)}
        usable = {image: one for image, one in embeddings.items() if image not in unfit}
        labelled = []
        pairs = islice(_sample_pairs(job, seen, usable), count := plan.pairings * plan.epochs)
        for subject, pair in tracked([*pairs], "Pseudo-labelling", "pair", delay=2):
            reference, generated = (features.get(subjects[image]) for image in pair)
            cosines = teacher.matcher.cosines(reference, generated)
            measures = teacher.matcher.measure(reference, generated, cosines, 3)
            soft = teacher.head(measures[None])[0]
            reply = Reply(data.info.rubric.levels[int(soft.argmax())])
            labelled.append(
                TrainExample("pairing", "pairing", subject, pair, reply, (*soft.tolist(),))
            )
        if not labelled:
            log.warning("the teacher cannot label these images, so the examples repeat instead.")
        return labelled or [*islice(cycle(seen.train), count)]

    return ranks.run_on_main(label)


def _edited_copies(data: TrainingData) -> set[Path]:
    """The images that a rule scored below the top, and that are no photo of another subject."""
    owners, top = defaultdict(set), data.info.rubric.scale[1]
    for item in data.train:
        for image in item.images:
            owners[image].add(item.subject_key)
    low = (item.images[-1] for item in data.train if item.constructed and item.reply.score < top)
    return {image for image in low if len(owners[image]) == 1}


def _sample_pairs(
    job: TrainingJob, data: TrainingData, embeddings: Mapping[Path, np.ndarray]
) -> Iterator[tuple[str, tuple[Path, Path]]]:
    """Pair random references with an image of the same subject, a lookalike or a random image."""
    random = Random(job.recipe.seed)
    by_subject: dict[str, dict[str, Path]] = defaultdict(dict)
    for item in data.train:
        for path in filter(embeddings.__contains__, item.images):
            by_subject[item.subject_key][data.prints[path]] = path
    images = {subject: list(paths.values()) for subject, paths in by_subject.items()}
    subjects, weights = list(images), [len(paths) ** 0.5 for paths in images.values()]
    while subjects:
        (subject,) = random.choices(subjects, weights)
        reference = random.choice(images[subject])
        for _ in range(job.recipe.group_size):
            draw, names = random.random(), random.choices(subjects, weights, k=_CANDIDATES)
            candidates = [random.choice(images[name]) for name in names]
            # A look-alike is of another subject, or the nearest image would often be the same one.
            others = [c for c, name in zip(candidates, names, strict=True) if name != subject]
            candidates = others or candidates
            if draw < _SAME_SUBJECT_SHARE:
                candidates = [random.choice(images[subject])]
            elif draw < _SAME_SUBJECT_SHARE + _LOOKALIKE_SHARE:
                candidates.sort(key=lambda image: -float(embeddings[image] @ embeddings[reference]))
            yield subject, (reference, candidates[0])
