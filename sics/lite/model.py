"""What a lite judge learns: the matcher, which measures two subjects' similarity, and the head.

In the ordinal head, each aspect is a weighted sum of measures, and the worst limits the score.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import ndimage
from scipy.special import expit, logsumexp

from sics.lite.backbone import unit
from sics.lite.features import SubjectFeatures
from sics.lite.localiser import as_grid, patch_centres

_VERSION_2_MEASURES = {
    "details": ("embedding", "matched", "best parts", "contained", "distinct"),
    "shape": ("neighbours agree", "layout", "shading"),
    "colour": ("colour", "colour pattern", "tint", "worst colours"),
    "colour if aligned": ("aligned tint", "aligned chroma", "aligned colour pattern"),
    "damage": ("undamaged", "sharpness kept", "aligned damage"),
}
MEASURES = {
    **{name: respect for respect, names in _VERSION_2_MEASURES.items() for name in names},
    "aligned part kept": "part",
}
"""The respect that each describes. In each, higher means more similar."""
MEASURE_NAMES = tuple(MEASURES)

_MUTUAL_SHARPNESS = 20
_BACKGROUND_WEIGHT = 0.1
_PART_SHARE = 0.3
_PART_SPREADS = 0.8, 2.5
_MATCH_SHARE = 0.75
_RUNNER_UP_SHARE = 0.04
_NEIGHBOURHOOD = 1.2
_LAB_WEIGHTS = np.array([0.5, 1, 1], np.float32)
"""Lightness counts for half, since the lighting changes it."""
_JUST_NOTICEABLE = 0.02
_FAINT_COLOUR = 0.1
_WARM, _MOST_CAST = np.array([0, 0.45, 0.89]), 0.25
_HALF_ALIGNED, _ALIGNMENT_SHARPNESS = -5.2, 3
_DAMAGE_TOLERANCE = 0.1
_VARIANCE_FLOOR = 0.1


@dataclass(frozen=True)
class Projection:
    """Shrinks the directions of highest variance, which hide what is specific to a subject."""

    centre: np.ndarray
    directions: np.ndarray
    """One column per direction. Its squared length is the share that is removed."""

    @classmethod
    def fit(cls, centre: np.ndarray, covariance: np.ndarray, count: int) -> Self:
        variances, axes = np.linalg.eigh(covariance)
        variances = variances[::-1].clip(0) + _VARIANCE_FLOOR * max(variances.mean(), 1e-9)
        count = min(count, len(variances) - 1)
        removed = 1 - np.sqrt(variances[count] / variances[:count])
        directions = (axes[:, ::-1][:, :count] * np.sqrt(removed)).astype(np.float16)
        return cls(centre.astype(np.float32), directions.astype(np.float32))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors.astype(np.float32) - self.centre
        return unit(centred - centred @ self.directions @ self.directions.T)


@dataclass(frozen=True)
class Matcher:
    """What is learned about the features, before any pair is measured."""

    patches: Projection
    embeddings: Projection
    damage: np.ndarray
    """For each kind of damage, weights for `damage_inputs` that give about 1 if it is there."""

    def cosines(self, reference: SubjectFeatures, generated: SubjectFeatures) -> np.ndarray:
        """The similarity of each reference patch (rows) to each generated patch (columns)."""
        return np.asarray(self.patches(reference.patches) @ self.patches(generated.patches).T)

    def measure(
        self,
        reference: SubjectFeatures,
        generated: SubjectFeatures,
        cosines: np.ndarray,
        version: int,
    ) -> np.ndarray:
        """The `MEASURES`, in order. Version 2 lacks the last."""
        weights, best = reference.weights, cosines.max(1)
        # Two patches are paired to the degree that they are each other's best match.
        powers = np.exp(_MUTUAL_SHARPNESS * (cosines - cosines.max()))
        mutual = powers / powers.sum(0) * (powers / powers.sum(1, keepdims=True))
        paired = mutual * weights[:, None] * (generated.subject + _BACKGROUND_WEIGHT)
        strongest = np.argsort(-paired, axis=None)[: round(_MATCH_SHARE * len(weights))]
        rows, columns = np.unravel_index(strongest, paired.shape)
        shares = paired[rows, columns] / paired[rows, columns].sum()
        neighbours = _neighbours(len(weights))
        supported = (paired * (neighbours @ mutual @ neighbours.T)).sum()
        runner_up = np.quantile(cosines, 1 - _RUNNER_UP_SHARE, axis=1)
        layout = np.log(supported / paired.sum() + 1e-5)
        # The closer the two poses are, the less a difference can be due to light or viewpoint.
        aligned = expit(_ALIGNMENT_SHARPNESS * (layout - _HALF_ALIGNED))

        first, second = reference.colours[rows], generated.colours[columns]
        chromas = [shares @ _chroma(colours) + _JUST_NOTICEABLE for colours in (first, second)]
        # After the chromas, because no light explains a grey image.
        if version > 2:
            second = second - _cast_of_light(reference, generated, shares @ (second - first))
        distance = shares @ np.linalg.norm((first - second) * _LAB_WEIGHTS, axis=1)
        changes = colour_change(first, second)
        pattern = _concordance(first[:, 1:], second[:, 1:], shares)

        blur = shares @ (reference.sharpness[rows] - generated.sharpness[columns])
        before, after = (self.damage @ damage_inputs(image) for image in (reference, generated))
        damage = (after - before.clip(0) - _DAMAGE_TOLERANCE).clip(0).sum()
        measures = {
            "embedding": self.embeddings(reference.embedding)
            @ self.embeddings(generated.embedding),
            "matched": weights @ best,
            "best parts": -_mean_of_lowest(-best, weights),
            "contained": max(weights @ best, generated.weights @ cosines.max(0)),
            "distinct": weights @ (best - runner_up),
            "neighbours agree": np.log(supported + 1e-6),
            "layout": layout,
            "shading": _concordance(first[:, :1], second[:, :1], shares),
            "colour": -np.log(distance + _JUST_NOTICEABLE),
            "colour pattern": pattern,
            "tint": -shares @ changes,
            "worst colours": _mean_of_lowest(-changes, shares),
            "aligned tint": aligned * -shares @ changes,
            "aligned chroma": aligned * min(0, np.log(chromas[1] / chromas[0])),
            "aligned colour pattern": aligned * (pattern - 1),
            "undamaged": -damage,
            "sharpness kept": -max(0, blur),
            "aligned damage": aligned * -damage,
        }
        if version > 2:
            measures["aligned part kept"] = aligned * -_missing_part(reference.subject, best)
        return np.array([measures[name] for name in MEASURE_NAMES[: len(measures)]], float)


def _cast_of_light(
    reference: SubjectFeatures, generated: SubjectFeatures, change: np.ndarray
) -> np.ndarray:
    """The part of a change in colour that warmer or cooler light explains.

    Light also colours the surroundings, so only as much is excused as they have changed too.
    """
    before, after = (
        np.average(image.colours, 0, (1 - image.subject) ** 4 + 1e-6)
        for image in (reference, generated)
    )
    allowed = np.clip((after - before) @ _WARM, -_MOST_CAST, _MOST_CAST)
    return np.asarray(_WARM * np.clip(change @ _WARM, min(allowed, 0), max(allowed, 0)))


def _missing_part(subject: np.ndarray, best: np.ndarray) -> float:
    """How much worse an inner part of the subject, such as a logo, is matched than its surround."""
    inside, matched = as_grid(subject), as_grid(subject * best)
    part, surround = (
        ndimage.gaussian_filter(matched, spread) / (ndimage.gaussian_filter(inside, spread) + 1e-3)
        for spread in _PART_SPREADS
    )
    depth = ndimage.minimum_filter(inside, 3, mode="constant")
    depth *= ndimage.uniform_filter(inside, 5, mode="constant") ** 2
    return float((depth * (surround - part)).max())


def damage_inputs(features: SubjectFeatures) -> np.ndarray:
    mean_patch = features.weights @ features.patches.astype(np.float32)
    return np.concatenate([unit(mean_patch), features.embedding, [1]])


def colour_change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The difference in hue and saturation of CIELAB colours, from 0 to about 1."""
    chromas = _chroma(first) + _chroma(second)
    return np.asarray(_chroma(first - second) / (chromas + _FAINT_COLOUR))


def _chroma(colours: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(colours[..., 1:], axis=-1))


def _concordance(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> float:
    """1 if the matched values vary alike, whatever their means are."""
    first, second = first - shares @ first, second - shares @ second
    spread = shares @ (first**2 + second**2).sum(1)
    return float((2 * shares @ (first * second).sum(1) + 1e-3) / (spread + 1e-3))


def _mean_of_lowest(values: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean of the lowest values, over `_PART_SHARE` of the weight."""
    order = values.argsort()
    included = np.diff(weights[order].cumsum().clip(max=_PART_SHARE), prepend=0)
    return float(values[order] @ included / _PART_SHARE)


@cache
def _neighbours(count: int) -> np.ndarray:
    """For each patch, weights that average the patches around it."""
    centres = patch_centres(count)
    distances = ((centres[:, None] - centres) ** 2).sum(-1) * count
    near = np.exp(-distances / (2 * _NEIGHBOURHOOD**2)) * (distances > 0) * (distances < 30)
    return np.asarray(near / near.sum(1, keepdims=True).clip(1e-12))


RESPECT_OF_MEASURE = np.array([*MEASURES.values()])
ASPECTS = {
    "likeness": ("details", "shape", "colour"),
    "colour": ("colour", "colour if aligned"),
    "damage": ("damage",),
    "part": ("part",),
}
"""The respects whose measures each aspect may use."""
HEAD_SHAPES = {2: (3, 18), 3: (len(ASPECTS), len(MEASURES))}
"""By version, the numbers of aspects and of measures. A later version only adds some."""


@dataclass(frozen=True)
class AspectHead:
    means: np.ndarray
    spreads: np.ndarray
    weights: np.ndarray
    """One row per aspect. They are non-negative: a lower measure never raises the score."""
    biases: np.ndarray
    thresholds: np.ndarray
    typical: np.ndarray
    """The median measures of the training pairs that have high ratings."""

    def aspects(self, measures: np.ndarray) -> np.ndarray:
        return np.asarray((measures - self.means) / self.spreads @ self.weights.T + self.biases)

    def __call__(self, measures: np.ndarray, ceiling: float = 1) -> np.ndarray:
        """Each level's probability. A `ceiling`, as a fraction of the scale, is one more aspect."""
        soft_minimum = -logsumexp(-self.aspects(measures), axis=-1, keepdims=True)
        if ceiling < 1:
            values = np.linspace(self.thresholds[0] - 10, self.thresholds[-1] + 10, 500)
            scores = expit(values[:, None] - self.thresholds).mean(1)
            soft_minimum = -np.logaddexp(-soft_minimum, -np.interp(ceiling, scores, values))
        return np.diff(expit(self.thresholds - soft_minimum), prepend=0, append=1)


@dataclass(frozen=True)
class LiteParameters:
    """All that a lite judge has learned."""

    matcher: Matcher
    head: AspectHead
    probe: np.ndarray | None = None
    """From version 3, the weights that outline a reference's subject."""
    person_prompts: np.ndarray | None = None
    """Text embeddings that tell whether a subject is a person, if the encoder has a text tower."""

    def save(self, path: Path) -> None:
        arrays = vars(self.head) | {"damage": self.matcher.damage}
        arrays |= {
            name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)
        }
        for name in ("patches", "embeddings"):
            projection = getattr(self.matcher, name)
            arrays[f"{name}.centre"] = projection.centre
            arrays[f"{name}.directions"] = projection.directions.astype(np.float16)
        save_file({name: np.ascontiguousarray(value) for name, value in arrays.items()}, path)

    @classmethod
    def load(cls, path: Path, version: int) -> Self:
        arrays = load_file(path)

        def projection(name: str) -> Projection:
            directions = arrays.pop(f"{name}.directions").astype(np.float32)
            return Projection(arrays.pop(f"{name}.centre"), directions)

        try:
            matcher = Matcher(projection("patches"), projection("embeddings"), arrays.pop("damage"))
            probe = arrays.pop("probe") if version > 2 else None
            prompts = arrays.pop("person_prompts", None)
            head = AspectHead(**arrays)
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"{path.name} is not the head of a version {version} lite judge"
            ) from error
        if head.weights.shape != HEAD_SHAPES[version]:
            raise ValueError(f"{path.name} was trained on other measures than this release uses")
        return cls(matcher, head, probe, prompts)
