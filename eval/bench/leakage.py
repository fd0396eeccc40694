"""Finds the subjects and images of a leaderboard that a judge was trained on."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sics.errors import InputError, attempt
from sics.images.fingerprints import FINGERPRINT_PIXELS, fingerprint
from sics.images.loading import load_image
from sics.judge_folder import TrainedOn
from sics.judges.specs import stated_training
from sics.migrations.fingerprints import is_fingerprinted, released_fingerprint
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

from .cases import Groups
from .leaderboard import TrainingOverlap
from .outputs import ModelOutputs
from .suites.base import Case

FIELD = "judge training"


def read_fingerprints(
    folders: Mapping[str, str | Path], judges: Collection[str]
) -> dict[str, TrainedOn]:
    """The training data of the judge folder behind each named judge."""
    fingerprints = {}
    for name, folder in folders.items():
        if name not in judges:
            raise InputError(f"--trained: no judge is named {name!r}. Write --judge NAME=URL.")
        fingerprints[name] = stated_training(folder)
    return fingerprints


def find_training_overlaps(
    trained: Mapping[str, TrainedOn], cases: Sequence[Case], entries: Sequence[ModelOutputs]
) -> tuple[dict[str, TrainingOverlap], Groups]:
    """Each judge's overlap, if it has any, and a breakdown into seen and unseen subjects.

    The entries must have been inspected with `fingerprints`.
    """
    if not trained:
        return {}, {}
    scored = [cases[index] for index in {o.case for entry in entries for o in entry.outputs}]
    paths = list(dict.fromkeys(path for case in scored for path in case.references))
    results = prefetch_map(partial(attempt, _fingerprints), paths, 4)
    checked = zip(tracked(paths, "Checking references", "image", delay=2), results, strict=True)
    keys = {path: result for path, result in checked if isinstance(result, set)}
    overlaps = {}
    for name, data in trained.items():
        subjects, images = set(data.seen.subjects), set(data.seen.images)
        references = {path for path in keys if keys[path] & images}
        outputs = {e.name: [o for o in e.outputs if o.fingerprint in images] for e in entries}
        seen = {name for name in {c.subject for c in scored} if is_fingerprinted(name, subjects)}
        seen |= {case.subject for case in scored if references.intersection(case.references)}
        seen |= {cases[output.case].subject for found in outputs.values() for output in found}
        if seen:
            counts = {model: len(found) for model, found in outputs.items() if found}
            overlaps[name] = TrainingOverlap(
                subjects=sorted(seen), references=len(references), images=counts
            )
    return overlaps, _seen_and_unseen(overlaps, cases)


def seen_outputs(
    trained: Mapping[str, TrainedOn], entries: Sequence[ModelOutputs]
) -> dict[str, NDArray[np.bool_]]:
    """Whether a judge has seen each image. A copy of a seen reference is ranked as a copy."""
    images = {image for data in trained.values() for image in data.seen.images}
    return {
        entry.name: np.array([o.fingerprint in images and not o.is_copy for o in entry.outputs])
        for entry in entries
    }


def _fingerprints(path: Path) -> set[str | None]:
    return {fingerprint(load_image(path, FINGERPRINT_PIXELS)), released_fingerprint(path)}


def _seen_and_unseen(overlaps: Mapping[str, TrainingOverlap], cases: Sequence[Case]) -> Groups:
    subjects = {subject for overlap in overlaps.values() for subject in overlap.subjects}
    groups = {
        name: [index for index, case in enumerate(cases) if (case.subject in subjects) == seen]
        for name, seen in {"unseen subjects": False, "seen subjects": True}.items()
    }
    return {FIELD: groups} if all(groups.values()) else {}
