"""Picks diverse prompts as PRISM-Bench did: by k-means, taking the prompt nearest each centre."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from sics.errors import InputError, PairError
from sics.io.jsonl import read_lines, read_rows
from sics.io.spreadsheets import CSV_SUFFIXES, Fields, as_number, read_csv
from sics.pairs import read_pairs
from sics.records import ExtensibleRecord, Pair, Row, Text
from sics.runtime.extras import require
from sics.runtime.logs import counted, log

from .tracks import by_track, suite_candidates

_RESTARTS = 4
_ITERATIONS = 30


def diverse_prompts(
    rows: Sequence[Pair],
    count: int,
    embedder: str,
    best: int | None = None,
    seed: int = 0,
    for_suite: bool = False,
) -> list[Pair]:
    """`count` rows of each track, from its `best` rows by `track_score`, in their own order."""
    if lacking := [row for row in rows if not row.prompt]:
        log.warning(
            f"left out {counted(len(lacking), 'row')} with no prompt, such as {lacking[0].origin}."
        )
    rows = [row for row in rows if row.prompt]
    tracks = by_track(suite_candidates(rows) if for_suite else rows)
    picked, embed = set(), None
    for track, pool in {name: _pool(own, best, seed) for name, own in tracks.items()}.items():
        if len(pool) > count:
            embed = embed or _load_embedder(embedder)
            vectors = embed([str(row.prompt) for row in pool])
            pool = [pool[index] for index in nearest_to_centres(vectors, count, seed)]
        if len(pool) < count:
            log.warning(f"{track or 'the file'} has only {counted(len(pool), 'distinct prompt')}.")
        picked |= {row.id for row in pool}
    return [row for row in rows if row.id in picked]


def _load_embedder(name: str) -> Callable[[Sequence[str]], np.ndarray]:
    require("local")
    from .embedding import PromptEmbedder

    return PromptEmbedder(name)


def _pool(rows: list[Pair], best: int | None, seed: int) -> list[Pair]:
    if best:
        # Scores from 1 to 10 have many ties, and a file's first rows may all be alike.
        rows = sorted(Random(seed).sample(rows, len(rows)), key=_track_score, reverse=True)
    distinct: dict[str, Pair] = {}
    for row in rows:
        distinct.setdefault(" ".join(str(row.prompt).split()), row)
    return list(distinct.values())[:best]


def _track_score(row: Pair) -> float:
    with suppress(PairError):
        if (score := as_number(row.others.get("track_score"))) is not None:
            return score
    raise InputError(f'{row.origin}: --best needs a number in "track_score".')


def nearest_to_centres(vectors: np.ndarray, count: int, seed: int) -> list[int]:
    """The indices of `count` distinct vectors, or of all the distinct ones if there are fewer."""
    distinct, indices = np.unique(vectors.round(4), axis=0, return_index=True)
    if len(distinct) <= count:
        return sorted(indices.tolist())
    random = np.random.default_rng(seed % 2**64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        starts = (_first_centres(distinct, count, random) for _ in range(_RESTARTS))
        runs = [kmeans2(distinct, start, _ITERATIONS, minit="matrix")[0] for start in starts]
    centres = min(runs, key=lambda run: np.square(vq(distinct, run)[1]).sum())
    # Two centres may have the same nearest vector.
    _, nearest = linear_sum_assignment(cdist(centres, distinct))
    return sorted(indices[nearest].tolist())


def _first_centres(vectors: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Greedy k-means++. SciPy's own takes a time that grows with the square of `count`."""
    points, trials = vectors.astype(float), 2 + int(np.log(count))
    squares = np.square(points).sum(1)
    chosen, gaps, odds = [], np.full(len(points), np.inf), None
    for _ in range(count):
        drawn = random.choice(len(points), trials, p=odds)
        distances = squares[drawn, None] + squares - 2 * points[drawn] @ points.T
        options = np.minimum(gaps, distances.clip(0))
        best = options.sum(1).argmin()
        chosen.append(drawn[best])
        gaps = options[best]
        odds = gaps / gaps.sum()
    return vectors[chosen]


class _PromptRow(Row, ExtensibleRecord):
    id: str = ""
    prompt: Text = None


def read_prompts(path: Path) -> list[Pair]:
    """A row without an id is named by its line. A row may lack a prompt, but not every row."""
    if (suffix := path.suffix.lower()) == ".txt":
        lines = enumerate(read_lines(path), start=1)
        rows = [_row(f"{path}:{n}", {"prompt": line}) for n, line in lines if line.strip()]
    elif suffix in CSV_SUFFIXES:
        rows = _table_rows(path)
    else:
        rows = _json_rows(path)
    if not any(row.prompt for row in rows):
        raise InputError(f'{path} has no "prompt". `sics data caption` writes prompts for images.')
    return rows


def _json_rows(path: Path) -> list[Pair]:
    rows = read_rows(path, _PromptRow)
    if any(row.id for row in rows):
        return read_pairs(path)
    return [_row(row.origin, row.others | {"prompt": row.prompt}) for row in rows]


def _table_rows(path: Path) -> list[Pair]:
    origins: dict[str, str] = {}

    def parse_row(origin: str, cells: Fields) -> Pair:
        row = _row(origin, cells)
        if (first := origins.setdefault(row.id, origin)) != origin:
            raise PairError(f"id {row.id!r} is already at {first}. Give each its own id.")
        return row

    return read_csv(path, {"prompt"}).parse(parse_row)


def _row(origin: str, fields: Fields) -> Pair:
    """Only a pairs file has images and ratings."""
    others = {name: value for name, value in fields.items() if name not in Pair.model_fields}
    name = fields.get("id") or origin.rpartition(":")[2]
    row = Pair.model_validate(others | {"id": name, "prompt": fields.get("prompt")})
    row._origin = origin
    return row
