"""Whether the pairs were really held out from a judge's training."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel

from sics.images.fingerprints import Fingerprints
from sics.judge_folder import TrainedOn
from sics.migrations.fingerprints import is_fingerprinted, released_fingerprint
from sics.records import IF_SET, Pair
from sics.runtime.threads import prefetch_map
from sics.statistics import Correlations, correlate

from .inputs import JudgeScores, RatedPairs
from .trust import HeldOut


class Overlap(BaseModel):
    subjects: list[str]
    images: int
    pairs: list[str]
    """The ids of the pairs with a subject or an image that the judge has seen."""
    outputs: int = 0
    """The number of pairs whose generated image it has seen."""
    unchecked: int
    """The number of pairs with a missing or unreadable image."""
    rest: Correlations
    """Agreement on the other pairs."""
    incomplete: Annotated[bool, IF_SET] = False
    """Whether the judge folder lacks the record of its validation examples."""


def held_out(overlap: Overlap | None) -> HeldOut:
    if not overlap:
        return "not checked"
    return (
        "no"
        if overlap.pairs
        else "partly checked"
        if overlap.unchecked or overlap.incomplete
        else "yes"
    )


def find_overlaps(
    rated: RatedPairs, judges: Mapping[str, JudgeScores], trained: Mapping[str, TrainedOn]
) -> dict[str, Overlap]:
    hashes = Fingerprints()
    if any(data.images for data in trained.values()):
        hashes.check(rated.labelled)
    released = prefetch_map(released_fingerprint, hashes, 8)
    keys = {path: {hashes[path], old} for path, old in zip(hashes, released, strict=True)}
    return {name: _overlap(rated, judges[name], trained[name], keys) for name in trained}


def _overlap(
    rated: RatedPairs, judged: JudgeScores, trained: TrainedOn, keys: Mapping[Path, set[str | None]]
) -> Overlap:
    subjects, images = set(trained.seen.subjects), set(trained.seen.images)
    matches = {path: images.intersection(keys[path]) for path in keys}

    def trained_subjects(pair: Pair) -> set[str]:
        names = filter(None, [pair.subject, *pair.other_subjects])
        return {name for name in names if is_fingerprinted(name, subjects)}

    def is_seen(pair: Pair) -> bool:
        return bool(trained_subjects(pair) or any(map(matches.get, pair.images)))

    pairs = rated.labelled
    seen = list(map(is_seen, pairs))
    rest = judged.scored & ~np.array(list(map(is_seen, rated.pairs)), bool)
    unchecked = sum(not (p.generated and all(i in keys for i in p.images)) for p in pairs)
    return Overlap(
        subjects=sorted({name for pair in pairs for name in trained_subjects(pair)}),
        images=len(set().union(*matches.values())),
        pairs=[pair.id for pair in compress(pairs, seen)],
        outputs=sum(bool(pair.generated and matches.get(pair.generated)) for pair in pairs),
        unchecked=unchecked if images else 0,
        rest=correlate(judged.scores[rest], rated.means[rest]),
        incomplete=trained.incomplete,
    )
