"""Makes extra training examples: new pairs of the same images, labelled by a lite judge."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from sics.chat.prompts import Reply
from sics.lite.config import load_lite_config

from ..data.dataset import TrainExample
from ..job import TrainingJob
from .features import ImageFeatures
from .fit import AspectFit

_SAME_SUBJECT_SHARE = 0.5
_LOOKALIKE_SHARE = 0.3
_CANDIDATES = 48


def pseudo_labelled_pairs(job: TrainingJob) -> list[TrainExample]:
    """New pairs for every epoch. The lite judge is fitted on the training examples only."""
    data, ranks, plan = job.data, job.ranks, job.batch_plan
    if not plan.pairings:
        return []
    # The new pairs have no edited copies, so their teacher need not learn from any.
    config = load_lite_config({"seed": job.recipe.seed, "edited_photos": 0})
    # It is of version 2, for which a new pair of encoded images costs no further encoding.
    features = ImageFeatures(*config.fetch())
    decoded = {path for item in data.train for path in item.images} & data.decoded.paths
    paths = {data.prints[path]: path for path in decoded}
    features.view(
        [[key] for key in paths],
        lambda key: data.decoded.get(paths[key], features.max_pixels),
        "Finding subjects",
    )
    ranks.wait()
    labelled = []
    if ranks.is_main:
        fit = AspectFit(replace(data, validation=[]), features, config)
        items = _sample_pairs(job, features, plan.pairings * plan.epochs)
        for item, probabilities in zip(items, fit.predict(items), strict=True):
            reply = Reply(data.info.rubric.levels[int(probabilities.argmax())])
            labelled.append(replace(item, reply=reply, probabilities=tuple(probabilities.tolist())))
    return ranks.gather(labelled)[0]


def _sample_pairs(job: TrainingJob, features: ImageFeatures, count: int) -> list[TrainExample]:
    """Pair random references with an image of the same subject, a lookalike or a random image."""
    random, fingerprints = Random(job.recipe.seed), job.data.prints
    by_subject: dict[str, dict[str, Path]] = defaultdict(dict)
    for item in job.data.train:
        by_subject[item.subject_key] |= {fingerprints[path]: path for path in item.images}
    images = {subject: list(paths.values()) for subject, paths in by_subject.items()}
    subjects, weights = list(images), [len(paths) ** 0.5 for paths in images.values()]

    @cache
    def embed(image: Path) -> np.ndarray:
        return features.get(fingerprints[image]).embedding

    items: list[TrainExample] = []
    while len(items) < count:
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
                candidates.sort(key=lambda image: -float(embed(image) @ embed(reference)))
            pair = reference, candidates[0]
            items.append(TrainExample("pairing", "pairing", subject, pair, Reply(0)))
    return items[:count]
