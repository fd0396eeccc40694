"""Picks pairs for people to rate, and filters pairs by thresholds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from sics.errors import InputError, PairError
from sics.io.spreadsheets import as_number, plain_name
from sics.pairs import dimension_scores
from sics.records import SELECTED_FOR, Pair, Rating, Score, ground_truth
from sics.subjects import subject_of

Opinions = dict[str, dict[str, Score | Rating]]
"""By judge, then by pair."""


def opinions_on(pairs: Sequence[Pair], scores: Mapping[str, Sequence[Score]]) -> Opinions:
    """Collect the model ratings in the pairs, and the rows of scores files."""
    opinions: Opinions = defaultdict(dict)
    ids = {pair.id for pair in pairs}
    for pair in pairs:
        for rating in pair.ratings:
            if rating.source == "model":
                opinions[rating.rater][pair.id] = rating
    for name, rows in scores.items():
        opinions[name] = {row.id: row for row in rows if row.id in ids and row.score is not None}
        if not opinions[name]:
            raise InputError(f"{name} has a score for none of these pairs. Check their ids.")
    return dict(opinions)


def most_worth_rating(pairs: Sequence[Pair], opinions: Opinions, count: int) -> list[Pair]:
    """Pick pairs with no human rating. Each pick lowers the priority of its subject's others."""
    doubts, ranks = defaultdict(list), _quantiles(opinions)
    for rows in opinions.values():
        for key, row in rows.items():
            if row.probabilities and len(row.probabilities) > 1:
                doubts[key].append(_spread(row.probabilities))
    if not doubts and len(opinions) < 2:
        raise InputError(
            "cannot tell which pairs are uncertain. Give a judge that has probabilities, or two "
            "judges, as --judge or --scores."
        )
    priority = {
        pair.id: {
            "doubt": round(fmean(doubts[pair.id] or [0]), 3),
            "disagreement": round(float(np.ptp(ranks[pair.id] or [0])), 3),
        }
        for pair in pairs
    }
    candidates = _unrated_by_people(pairs)
    taken: Counter[object] = Counter()
    order = {}
    for pair in sorted(candidates, key=lambda pair: -sum(priority[pair.id].values())):
        subject = subject_of(pair)
        taken[subject] += 1
        order[pair.id] = -sum(priority[pair.id].values()) / taken[subject], taken[subject]
    selected = sorted(candidates, key=lambda pair: order[pair.id])[:count]
    return [pair.model_copy(update={SELECTED_FOR: priority[pair.id]}) for pair in selected]


def at_random(pairs: Sequence[Pair], count: int, seed: int) -> list[Pair]:
    candidates = _unrated_by_people(pairs)
    return Random(seed).sample(candidates, min(count, len(candidates)))


def stratified(
    pairs: Sequence[Pair], opinions: Opinions, count: int, seed: int, by: Sequence[str]
) -> list[Pair]:
    """A sample in which each value of the fields, and each range of scores, keeps its share."""
    rows = {pair.id: {plain_name(name): value for name, value in pair} for pair in pairs}
    for name in by:
        if not any(row.get(plain_name(name)) is not None for row in rows.values()):
            raise InputError(f"--by {name}: no pair has that field.")
    fields, random = [*map(plain_name, by)] or ["subject", "generator"], Random(seed)
    quantiles = _quantiles(opinions)
    # Equal steps through this order take about the same share of any part of it.
    ordered = sorted(
        _unrated_by_people(pairs),
        key=lambda pair: (
            [str(rows[pair.id].get(field)) for field in fields],
            fmean(quantiles[pair.id] or [0]),
            random.random(),
        ),
    )
    count, start = min(count, len(ordered)), random.random()
    return [ordered[int((start + step) * len(ordered) / count)] for step in range(count)]


def with_scores(pairs: Sequence[Pair], scores: Mapping[str, Sequence[Score]]) -> list[Pair]:
    """Copies of the pairs, with each judge's score in the field `judge_scores`."""
    by_id: dict[str, dict[str, float]] = defaultdict(dict)
    for name, rows in scores.items():
        for row in rows:
            if row.score is not None:
                by_id[row.id][name] = row.score

    def add(pair: Pair) -> Pair:
        earlier = pair.others.get("judge_scores", {})
        if not (by_id[pair.id] and isinstance(earlier, dict)):
            return pair
        return pair.model_copy(update={"judge_scores": earlier | by_id[pair.id]})

    return list(map(add, pairs))


def _unrated_by_people(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if all(rating.source != "human" for rating in pair.ratings)]


def _quantiles(opinions: Opinions) -> dict[str, list[float]]:
    """Each pair's rank by each judge, from 0 to 1, so that different scales can be compared."""
    ranks = defaultdict(list)
    for rows in opinions.values():
        quantiles = (rankdata([row.score for row in rows.values()]) - 0.5) / len(rows)
        for key, quantile in zip(rows, quantiles, strict=True):
            ranks[key].append(quantile)
    return ranks


def _spread(probabilities: Sequence[float]) -> float:
    """The standard deviation: 0 for certainty, 1 for equal probabilities at the scale's ends."""
    levels, weights = np.linspace(-1, 1, len(probabilities)), np.array(probabilities)
    return float(np.sqrt(weights @ (levels - weights @ levels) ** 2))


@dataclass
class Dropped:
    below: int = 0
    no_value: int = 0
    above: int = 0


def at_least(
    pairs: Sequence[Pair],
    scores: Mapping[str, Sequence[Score]],
    thresholds: Mapping[str, float],
    maxima: Mapping[str, float] = {},
) -> tuple[list[Pair], dict[str, Dropped]]:
    """The pairs that meet every threshold, and how many fail each. A pair may fail several."""
    by_id = {name: {row.id: row for row in rows} for name, rows in scores.items()}
    dropped, passing = {name: Dropped() for name in [*thresholds, *maxima]}, []
    known: set[str] = set()
    for pair in pairs:
        pair_scores = {name: rows[pair.id] for name, rows in by_id.items() if pair.id in rows}
        values = _values(pair, pair_scores)
        known.update(values)
        passes = True
        for name, drop in dropped.items():
            if not (numbers := values.get(plain_name(name))):
                drop.no_value += 1
            elif fmean(numbers) < thresholds.get(name, -np.inf) - 1e-9:
                drop.below += 1
            elif fmean(numbers) > maxima.get(name, np.inf) + 1e-9:
                drop.above += 1
            else:
                continue
            passes = False
        if passes:
            passing.append(pair)
    for name in dropped:
        if plain_name(name) not in known:
            available = ", ".join(sorted(known)) or "none"
            raise InputError(f"no pair has {name!r}. They have: {available}.")
    return passing, dropped


def _values(pair: Pair, scores: Mapping[str, Score]) -> dict[str, list[float]]:
    values = defaultdict(list)
    rows: list[tuple[str, Rating | Score]] = [(rating.rater, rating) for rating in pair.ratings]
    for name, row in [*rows, *scores.items()]:
        if row.score is not None:
            values[plain_name(name)].append(row.score)
    for row in scores.values():
        for name, value in (row.dimensions or {}).items():
            values[plain_name(name)].append(value)
    # A scores file may be on any scale, so it is not averaged with the ratings.
    values.update(dimension_scores(pair))
    only_score = list(scores.values()) if len(scores) == 1 else []
    overall: Sequence[Rating | Score] = ground_truth(pair.ratings) or only_score
    if numbers := [row.score for row in overall if row.score is not None]:
        values["score"] = numbers
    for key, value in pair.others.items():
        with suppress(PairError):
            values.setdefault(plain_name(key), [] if (n := as_number(value)) is None else [n])
    return values
