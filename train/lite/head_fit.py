"""Fits the head of a lite judge, by one logistic loss per threshold between levels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from sics.lite.model import ASPECTS, HEAD_SHAPES, RESPECT_OF_MEASURE, AspectHead
from sics.preferences import STEEPNESS

_USED = np.array([np.isin(RESPECT_OF_MEASURE, respects) for respects in ASPECTS.values()])
# An aspect other than the first starts high, where it limits only the pairs that are worst in it.
_FIRST_BIAS = 4.0
# The aspects that only limit the score must be steep, so their weights are penalised less.
_PENALTIES = np.array([[3.0]] + [[0.3]] * (len(ASPECTS) - 1))
_START_PENALTY, _THRESHOLD_PENALTY = 20.0, 3.0
_PREFERENCE_WEIGHT = 2
_HIGH_RATING = 0.7
_SMOOTHING = 1e-3


@dataclass(frozen=True)
class HeadData:
    measures: np.ndarray
    above: np.ndarray
    """For each threshold, the probability that the pair's level is above it."""
    weights: np.ndarray
    """For each threshold. It is 0 where the label does not decide the side."""
    is_copy: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class PreferenceData:
    rows: np.ndarray
    """For each preference, the indices of its two pairs in the `HeadData`."""
    shares: np.ndarray
    """The share of the votes that went to the first pair."""

    def among(self, kept: np.ndarray) -> Self:
        """The preferences of the rows that a mask keeps, with their new indices."""
        inside = kept[self.rows].all(1)
        return type(self)((kept.cumsum() - 1)[self.rows[inside]], self.shares[inside])

    def loss(self, expected: np.ndarray) -> tuple[float, np.ndarray]:
        """The Bradley–Terry loss of expected scores from 0 to 1, and its gradient."""
        # A pair that is in many comparisons counts about as much as one rated pair.
        weights = _PREFERENCE_WEIGHT / np.bincount(self.rows.ravel())[self.rows].mean(1).clip(2)
        lead = STEEPNESS * (expected[self.rows] @ [1, -1])
        by_lead = STEEPNESS * weights * (expit(lead) - self.shares)
        gradient = np.bincount(self.rows.ravel(), np.outer(by_lead, [1, -1]).ravel(), len(expected))
        return weights @ (np.logaddexp(0, lead) - self.shares * lead), gradient


def fit_head(
    data: HeadData, preferences: PreferenceData, start: AspectHead | None = None
) -> AspectHead:
    """With `start`, each parameter is pulled towards its value there, and not towards 0."""
    natural = data[~data.is_copy]
    means, spreads = natural.measures.mean(0), data.measures.std(0) + 1e-6
    high = natural.above.mean(1) >= min(_HIGH_RATING, natural.above.mean(1).max())
    typical, cuts = np.median(natural.measures[high], 0), data.above.shape[1]
    free, width = next(shape for shape in HEAD_SHAPES.values() if shape[1] == len(means))
    used = _USED[:free, :width]
    sections = np.cumsum([used.sum(), free - 1])
    first = np.r_[[0.2] * used.sum(), [_FIRST_BIAS] * (free - 1), -cuts / 2, [1.0] * (cuts - 1)]
    others = len(first) - used.sum()
    centre = np.r_[np.zeros(used.sum()), first[-others:]]
    # Preferences alone leave the thresholds free, so they stay evenly spaced.
    hold = 0 if natural.weights.any() else _THRESHOLD_PENALTY
    penalties = np.r_[(_PENALTIES[:free] * used)[used], [0] * (free - 1), [hold] * cuts]
    if start:
        means, spreads, typical = start.means, start.spreads, start.typical
        steps = np.diff(start.thresholds, prepend=0)
        first = centre = np.r_[start.weights[used], start.biases[1:], steps]
        penalties = np.r_[[_START_PENALTY] * sections[1], [_THRESHOLD_PENALTY] * cuts]
    inputs = (data.measures - means) / spreads
    targets = data.above.clip(_SMOOTHING, 1 - _SMOOTHING)

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        nonzero, biases, steps = np.split(values, sections)
        (weights := np.zeros(used.shape))[used] = nonzero
        return weights, np.r_[0, biases], steps.cumsum()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases, thresholds = unpack(values)
        aspects = inputs @ weights.T + biases
        minimum = -logsumexp(-aspects, axis=1, keepdims=True)
        logits = minimum - thresholds
        above = expit(logits)
        cost = (data.weights * (np.logaddexp(0, logits) - targets * logits)).sum()
        by_logit = data.weights * (above - targets)
        if len(preferences.shares):
            preference_cost, by_score = preferences.loss(above.mean(1))
            cost += preference_cost
            by_logit += by_score[:, None] * above * (1 - above) / cuts
        by_aspect = by_logit.sum(1, keepdims=True) * np.exp(minimum - aspects)
        gradient = np.r_[
            (by_aspect.T @ inputs)[used],
            by_aspect.sum(0)[1:],
            -by_logit.sum(0)[::-1].cumsum()[::-1],
        ]
        pull = penalties * (values - centre)
        return cost + pull @ (values - centre), gradient + 2 * pull

    bounds = [(0, None)] * used.sum() + [(None, None)] * free + [(1e-3, None)] * (cuts - 1)
    fitted = minimize(loss, first, jac=True, bounds=bounds).x
    return AspectHead(means, spreads, *unpack(fitted), typical)
