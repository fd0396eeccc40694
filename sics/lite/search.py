"""Finds a reference's subject, and then searches another image for it, from DINOv2's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL.Image import Image
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.special import expit
from skimage.color import rgb2lab

from sics.lite.backbone import Tokens, unit
from sics.lite.localiser import Box, as_grid, centre_prior, main_subject, patch_centres

SIDE = 16
"""The localiser sees this many patches along each side of an image, or of a window in it."""

_CENTRE_SPREAD = 0.3
_MARKED_SHARE = 0.2
_LAB_WEIGHTS = np.array([0.3, 1, 1], np.float32) / 100

# Likeness, in cosines: of a patch to its nearest few, less a part of its colour's distance and of
# its greater likeness to the reference's background.
_NEAREST, _COLOUR_WEIGHT, _BACKGROUND_WEIGHT = 3, 0.3, 0.3
# A box must match this many patches of the subject. Its area and a changed shape count against it.
_PARTS, _AREA_COST, _SHAPE_COST = 48, 0.02, 0.03
_LEAST_PATCHES, _LEAST_PATCHES_CLOSER = 6, 25
# The outline lies halfway between the peak of the likeness and its floor, and near the box.
_CUT, _CUT_SHARPNESS, _OUTSIDE_COST, _FAR = 0.5, 10, 0.15, 0.6
# A find replaces the prominent thing if it overlaps less than this, and clearly fits better.
_SAME_THING, _CLEAR_LEAD, _ABSENT_BELOW, _POOR_FIT = 0.7, 0.03, 0.3, 0.35
# A closer window, in sides of the thing, and its limits in sides of the image.
_WINDOW, _SMALLEST_WINDOW, _ZOOM_BELOW = 1.8, 0.3, 0.7


@dataclass(frozen=True)
class Outline:
    """A thing in an image, as the localiser saw it in a window of that image."""

    window: Box
    patches: np.ndarray
    """Unit vectors."""
    attention: np.ndarray
    colours: np.ndarray
    shares: np.ndarray
    """Each patch's share of the thing, from 0 to 1."""
    box: Box
    """The thing's extent in the image."""

    @property
    def appearance(self) -> np.ndarray:
        return unit(self.shares**2 @ self.patches)

    @property
    def inside(self) -> np.ndarray:
        """Whether each patch surely belongs to the thing."""
        return self.shares >= min(0.7, self.shares.max())

    def part(self, shares: np.ndarray) -> Self:
        inside = np.argwhere(as_grid(shares) >= min(0.5, as_grid(shares).max()))[:, ::-1]
        ends = np.array([inside.min(0), inside.max(0) + 1]) / SIDE
        start, end = np.reshape(self.window, (2, 2))
        (left, top), (right, bottom) = (start + ends * (end - start)).tolist()
        return replace(self, shares=shares, box=(left, top, right, bottom))


def probe_inputs(seen: Outline) -> np.ndarray:
    """What the linear probe knows of each patch. The first column is the guess from attention."""
    patches, count = seen.patches, len(seen.patches)
    guess = main_subject(patches, seen.attention)
    columns = [
        guess,
        2 * patches @ unit(guess**4 @ patches),
        np.log(count * seen.attention + 1e-3) / 2,
        4 * ((patch_centres(count) - 0.5) ** 2).sum(1),
        np.ones(count),
    ]
    return np.column_stack([*columns, 4 * patches]).astype(np.float32)


def seen_in(view: Image, tokens: Tokens, window: Box) -> Outline:
    """All of a window, from the resized `view` of it."""
    assert tokens.attention is not None
    colours = rgb2lab(np.asarray(view.reduce(view.width // SIDE))).reshape(-1, 3) * _LAB_WEIGHTS
    patches = unit(tokens.patches.astype(np.float32))
    return Outline(window, patches, tokens.attention, colours, np.ones(len(patches)), window)


def prominent_thing(seen: Outline, probe: np.ndarray) -> Outline:
    """The probe corrects the guess where the subject fills the image, and has no background."""
    return largest_thing(seen, expit(probe_inputs(seen) @ probe))


def largest_thing(seen: Outline, shares: np.ndarray) -> Outline:
    """In a reference, a thing counts for more if it is near the middle."""
    return seen.part(_parts(shares, np.sqrt(centre_prior(len(shares), _CENTRE_SPREAD)), 0.5))


def _parts(shares: np.ndarray, weights: np.ndarray, least: float) -> np.ndarray:
    """Keep the connected parts that weigh at least this fraction of the heaviest."""
    parts, count = ndimage.label(as_grid(shares) > 0.5)
    if not count:
        return shares / shares.max()
    sizes = np.bincount(parts.ravel(), weights)[1:]
    kept = np.isin(parts, 1 + np.flatnonzero(sizes >= least * sizes.max()))
    return np.asarray(shares * ndimage.binary_dilation(kept, np.ones((3, 3))).ravel())


def _likeness(patches: np.ndarray, references: Sequence[Outline]) -> np.ndarray:
    """How much each patch is like the references' subject, and unlike their backgrounds."""
    each = []
    for reference in references:
        cosines = patches @ reference.patches.T
        subject = np.sort(cosines[:, reference.inside])[:, -_NEAREST:].mean(1)
        mean = patches @ reference.appearance
        background = cosines[:, reference.shares < 0.2].max(1, initial=0)
        each.append((subject + mean) / 2 - _BACKGROUND_WEIGHT * (background - subject).clip(0))
    return np.asarray(np.mean(each, 0))


def _best_box(seen: Outline, references: Sequence[Outline], least: float) -> np.ndarray:
    """The patches of the smallest box in which each part of the subject has a good match.

    A second thing of the same kind adds few better matches, so it stays outside.
    """
    rows = []
    for reference in references:
        inside = np.flatnonzero(reference.inside)
        parts = inside[np.linspace(0, len(inside) - 1, _PARTS // len(references)).astype(int)]
        colours = cdist(reference.colours[parts], seen.colours)
        rows.append(reference.patches[parts] @ seen.patches.T - _COLOUR_WEIGHT * colours)
    best = np.concatenate(rows, dtype=np.float32).T.reshape(SIDE, SIDE, -1)
    starts, ends = np.triu_indices(SIDE)
    for _ in ("rows", "columns"):
        spans = [np.maximum.accumulate(best[start:]) for start in range(SIDE)]
        best = np.concatenate(spans).swapaxes(0, 1)
    lengths = ends - starts + 1
    worth = best.mean(-1) - _AREA_COST * np.log(np.outer(lengths, lengths).clip(least))
    shapes = np.log(lengths / lengths[:, None] * _proportions(seen.window))
    worth -= (
        _SHAPE_COST * (shapes - np.mean([np.log(_proportions(r.box)) for r in references])) ** 2
    )
    chosen = np.unravel_index(worth.argmax(), worth.shape)
    down, across = ((starts[i] <= np.arange(SIDE)) & (np.arange(SIDE) <= ends[i]) for i in chosen)
    return np.outer(down, across)


def _proportions(box: Box) -> float:
    return (box[2] - box[0]) / (box[3] - box[1])


def _most_alike(seen: Outline, references: Sequence[Outline], least: float) -> Outline:
    """The thing in a window that is most like the references."""
    alike, core = _likeness(seen.patches, references), _best_box(seen, references, least)
    peak, floor = np.sort(alike[core.ravel()])[-_NEAREST:].mean(), np.quantile(alike, 0.25)
    level = (alike - floor) / max(peak - floor, 1e-6)
    # The box may cut the thing short. So the image's own patches decide where it ends.
    distance = ndimage.distance_transform_cdt(~core).ravel() / np.sqrt(core.sum())
    inside = core.ravel() & (level >= min(_CUT, level[core.ravel()].max()))
    outside = ~inside & ((distance > _FAR) | (level <= max(_CUT / 2, level.min())))
    cosines = seen.patches @ seen.patches.T - _COLOUR_WEIGHT * cdist(seen.colours, seen.colours)
    np.fill_diagonal(cosines, -1)
    near, far = (np.sort(cosines[:, seeds])[:, -_NEAREST:].mean(1) for seeds in (inside, outside))
    shares = np.maximum(
        inside, expit(_CUT_SHARPNESS * (near - far + _OUTSIDE_COST * (level - _CUT - distance)))
    )
    return seen.part(_parts(shares, core.ravel() * shares, 0.5))


def _overlap(first: Box, second: Box) -> float:
    """The intersection of two boxes over their union."""
    boxes = np.reshape([first, second], (2, 2, 2))
    common = (boxes[:, 1].min(0) - boxes[:, 0].max(0)).clip(0).prod()
    return float(common / ((boxes[:, 1] - boxes[:, 0]).prod(1).sum() - common))


def _fit(region: Outline, references: Sequence[Outline]) -> float:
    """High if the region has all of the subject, and nothing else."""
    each = []
    for reference in references:
        cosines = reference.patches[reference.inside] @ region.patches[region.inside].T
        each += [cosines.max(0).mean(), cosines.max(1).mean()]
    return float(np.mean(each))


def _beats(found: Outline, prominent: Outline, references: Sequence[Outline]) -> bool:
    to_beat = max(_fit(prominent, references) + _CLEAR_LEAD, _ABSENT_BELOW)
    return _overlap(found.box, prominent.box) < _SAME_THING and _fit(found, references) > to_beat


def search(prominent: Outline, references: Sequence[Outline]) -> tuple[Outline, Box | None]:
    """The prominent thing itself, unless another part of the image fits the references better.

    Also returns a window to look at closer. A small subject may show its fit only there.
    """
    found = _most_alike(prominent, references, _LEAST_PATCHES)
    if _beats(found, prominent, references):
        return found, _closer_window(found)
    return prominent, _closer_window(found) if _fit(prominent, references) < _POOR_FIT else None


def search_closer(
    closer: Outline, best: Outline, prominent: Outline, references: Sequence[Outline]
) -> Outline:
    """Outline the `best` find so far in a closer window, or find what the first look missed."""
    found = _most_alike(closer, references, _LEAST_PATCHES_CLOSER)
    return found if best is not prominent or _beats(found, prominent, references) else prominent


def subjects_of(prominent: Sequence[Outline], marked: bool) -> list[Outline]:
    """The subject in each reference, from the prominent thing of each.

    A reference that was cut to a box or a mask is all subject. Otherwise, the subject is the
    prominent thing that the other references have too.
    """
    if marked:
        return [
            replace(r, shares=np.maximum(r.shares, _MARKED_SHARE), box=r.window) for r in prominent
        ]
    if len(prominent) == 1:
        return [*prominent]

    def shared(one: Outline) -> float:
        return sum((one.patches[one.inside] @ other.patches.T).max(1).mean() for other in prominent)

    example = max(prominent, key=shared)
    return [other if other is example else search(other, [example])[0] for other in prominent]


def _closer_window(region: Outline) -> Box | None:
    """Where to look again, if the thing is too small to outline."""
    size, (low, high) = np.array(region.window[2:]), np.reshape(region.box, (2, 2))
    sides = np.minimum(max(_WINDOW * (high - low).max(), _SMALLEST_WINDOW * size.min()), size)
    if sides.prod() > _ZOOM_BELOW**2 * size.prod():
        return None
    start = np.clip((low + high - sides) / 2, 0, size - sides)
    (left, top), (right, bottom) = start.tolist(), np.minimum(start + sides, size).tolist()
    return left, top, right, bottom
