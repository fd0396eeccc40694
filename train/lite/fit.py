"""Fits a lite judge on the examples, and on edited copies of their images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from random import Random
from typing import Any, NamedTuple, Self

import numpy as np
from PIL.Image import Image

from sics.lite.config import CrossValidation, LiteConfig
from sics.lite.features import SubjectFeatures
from sics.lite.model import LiteParameters, Matcher, Projection, damage_inputs
from sics.runtime.logs import tracked
from sics.runtime.threads import map_on_cores
from sics.statistics import kendall, preference_accuracy

from ..data.dataset import TrainExample, TrainingData, is_preference
from .edited_copies import DAMAGE_KINDS, ERASED, HARMLESS, SCENE, EditedCopy, plan_copies
from .features import PairFeatures, PairView, chunks
from .head_fit import HeadData, PreferenceData, fit_head

_MATCHER_IMAGES = 4000
_CHUNK = 64
# These four are fractions of the rubric's range.
_DEGRADED_SCORE, _ERASED_SCORE, _SAME_SUBJECT, _RULE_TOLERANCE = 0.2, 0.4, 0.8, 0.2
# A rated pair has the weight 1.
_RULE_WEIGHT, _OTHER_IMAGE_WEIGHT = 0.15, 0.05
# Every third patch is enough, and three times as quick.
_PATCH_STEP = 3
_TOTAL_VARIANCE_SHARE = 0.2
_DAMAGE_PENALTY = 0.3


@dataclass
class MatcherSums:
    """Sums over images, which add up across folds and take constant memory."""

    patches: Any = 0
    embeddings: Any = 0
    differences: Any = 0
    """Between the embeddings of two images of one subject."""
    damage: Any = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(value + vars(other)[name] for name, value in vars(self).items()))

    def add_images(self, images: list[SubjectFeatures]) -> None:
        self.patches += _moments(np.concatenate([i.patches[::_PATCH_STEP] for i in images]))
        self.embeddings += _moments(np.stack([image.embedding for image in images]))

    def add_differences(self, differences: np.ndarray) -> None:
        self.differences += _moments(differences)

    def add_damage(self, images: list[SubjectFeatures], edits: list[str]) -> None:
        targets = [[edit == kind for kind in DAMAGE_KINDS] for edit in edits]
        self.damage += _moments(np.c_[[damage_inputs(image) for image in images], targets])

    def fit(self, directions: int) -> Matcher:
        centre, covariance = _statistics(self.embeddings)
        # What differs between two images of one subject is its pose, light and background.
        nuisance = _TOTAL_VARIANCE_SHARE * covariance
        if np.ndim(self.differences):
            nuisance += self.differences[:-1, :-1] / self.differences[-1, -1]
        width = len(self.damage) - len(DAMAGE_KINDS) - 1
        products, targets = self.damage[:width, :width], self.damage[:width, width:-1]
        damage = np.linalg.solve(products + _DAMAGE_PENALTY * np.eye(len(targets)), targets)
        return Matcher(
            Projection.fit(*_statistics(self.patches), directions),
            Projection.fit(centre, nuisance, directions),
            damage.T.astype(np.float32),
        )


def _moments(rows: np.ndarray) -> np.ndarray:
    """The summed outer products, the sum and the count of the rows, in one matrix."""
    padded = np.pad(rows.astype(np.float32), [(0, 0), (0, 1)], constant_values=1)
    return np.asarray(padded.T @ padded, float)


def _statistics(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = moments[-1, :-1] / moments[-1, -1]
    return centre, moments[:-1, :-1] / moments[-1, -1] - np.outer(centre, centre)


class _TrainingPair(NamedTuple):
    images: tuple[str, ...]
    """Fingerprints: the references, then the generated image."""
    subject: str
    fold: int
    probabilities: Sequence[float]
    """All are 0 for a side of a preference."""
    constructed: bool
    copy: EditedCopy | None = None

    def edited(
        self, references: Sequence[str], copy: EditedCopy, probabilities: Sequence[float]
    ) -> "_TrainingPair":
        """A constructed pair of the same subject and fold."""
        images = *references, copy.key
        return _TrainingPair(images, self.subject, self.fold, probabilities, True, copy)

    def threshold_weights(self) -> np.ndarray:
        """How much the pair counts for each threshold between two levels."""
        cuts = len(self.probabilities) - 1
        if not self.constructed:
            return np.full(cuts, float(any(self.probabilities)))
        # A rule gives only a rough score: a look-alike is a 1, a 2 or a 3.
        distances = np.abs(np.arange(cuts) + 0.5 - np.argmax(self.probabilities))
        is_exact = self.copy is not None and self.copy.edit in HARMLESS
        decided = distances > (0 if is_exact else round(_RULE_TOLERANCE * cuts))
        is_other_image = self.copy and self.copy.is_degraded and self.copy.source != self.images[0]
        return np.asarray(decided * (_OTHER_IMAGE_WEIGHT if is_other_image else _RULE_WEIGHT))


class AspectFit:
    """The fitted parameters, and their cross-validation over subjects.

    A matcher is biased towards the images that it was fitted on. So the head learns from measures
    that are each computed with a matcher fitted on the other folds.
    """

    def __init__(
        self,
        data: TrainingData,
        features: PairFeatures,
        config: LiteConfig,
        start: LiteParameters | None = None,
    ) -> None:
        """A `start` keeps its matcher, and its head is only adapted."""
        self._data, self._features, self._config = data, features, config
        self._levels = data.info.rubric.levels
        self._paths = {data.prints[path]: path for item in data.items for path in item.images}
        self._copies: dict[str, EditedCopy] = {}
        self._views: dict[tuple[str, ...], PairView] = {}
        self._fold = assign_folds(data.items, config)
        self.fold_of = {item.id: self._fold[item.fold_key] for item in data.items}
        examples, preferences = self._read_examples()
        self._view([pair.images for pair in examples], "Finding subjects")
        pairs = [*examples, *self._pair_with_copies(examples), *self._pair_with_scenes(examples)]
        self._copies = {pair.copy.key: pair.copy for pair in pairs if pair.copy}
        self._view([pair.images for pair in pairs if pair.copy], "Editing copies")
        folds = np.array([pair.fold for pair in pairs])
        count = len(set(self._fold.values()))

        if start:
            matcher, self._matchers = start.matcher, [start.matcher] * count
        else:
            sums = [self._sum_fold([*compress(pairs, folds == fold)]) for fold in range(count)]
            others = (sum(sums[:fold] + sums[fold + 1 :], MatcherSums()) for fold in range(count))
            self._matchers = [fold_sums.fit(config.directions) for fold_sums in others]
            matcher = sum(sums, MatcherSums()).fit(config.directions)
        rows, first_head = self._head_data(pairs), start.head if start else None

        held_out = np.empty((len(pairs), len(self._levels)))
        self.fold_weights: list[LiteParameters] = []
        """For each fold, a judge that was fitted on the others."""
        for fold, fold_matcher in enumerate(self._matchers):
            test = folds == fold
            head = fit_head(rows[~test], preferences.among(~test), first_head)
            held_out[test] = head(rows.measures[test])
            self.fold_weights.append(LiteParameters(fold_matcher, head, features.probe))
        self.validation = self._validate(examples, preferences, held_out @ self._levels, count)
        head = fit_head(rows, preferences, first_head)
        self.weights = LiteParameters(matcher, head, features.probe)

    def predict(self, items: Sequence[TrainExample]) -> np.ndarray:
        """Each level's probability, for new pairs of the fitted subjects."""
        pairs = list(map(self._as_pair, items))
        self._view([pair.images for pair in pairs], "Finding subjects")
        return self.weights.head(self._measure(pairs))

    def _view(self, pairs: Sequence[tuple[str, ...]], title: str) -> None:
        self._views |= zip(pairs, self._features.view(pairs, self._load, title), strict=True)

    def _load(self, key: str) -> Image:
        if not (copy := self._copies.get(key)):
            return self._data.decoded.get(self._paths[key], self._features.max_pixels)
        host = self._load(copy.host) if copy.host else None
        return copy.draw(self._load(copy.source), self._subject_of(copy.source), host)

    def _subject_of(self, key: str) -> SubjectFeatures:
        return self._features.get(self._views[key, key].generated)

    def _as_pair(self, item: TrainExample) -> _TrainingPair:
        targets = item.target_probabilities(self._levels)
        images, fold = tuple(self._data.fingerprints(item)), self._fold[item.fold_key]
        return _TrainingPair(images, item.subject_key, fold, targets, item.constructed)

    def _read_examples(self) -> tuple[list[_TrainingPair], PreferenceData]:
        """The rated pairs, then each distinct pair of the preferences."""
        pairs = [self._as_pair(item) for item in self._data.items if item.preference is None]
        places: dict[object, int] = {}
        rows, shares = [], []
        for item in filter(is_preference, self._data.items):
            for side in item.sides:
                if (key := (side.subject_key, side.images)) not in places:
                    places[key] = len(pairs)
                    pairs.append(self._as_pair(side))
                rows.append(places[key])
            shares.append(item.preference)
        return pairs, PreferenceData(np.array(rows, int).reshape(-1, 2), np.array(shares, float))

    def _shows_same_subject(self, pair: _TrainingPair) -> bool:
        return bool(
            np.linspace(0, 1, len(self._levels)) @ pair.probabilities > _SAME_SUBJECT - 1e-6
        )

    def _pair_with_copies(self, examples: Sequence[_TrainingPair]) -> Iterator[_TrainingPair]:
        """Each copy is paired with its source, and with another image of the same subject."""
        random = Random(self._config.seed)
        shuffled = random.sample(examples, len(examples))
        owners = {key: pair for pair in shuffled for key in pair.images[:-1]}
        partners: dict[str, str] = {}
        for pair in filter(self._shows_same_subject, shuffled):
            first, second = pair.images[0], pair.images[-1]
            owners.setdefault(second, pair)
            partners |= {first: second, second: first}
        sources = random.sample(sorted(owners), min(len(owners), self._config.edited_photos or 0))
        self._view([(key, key) for key in sources], "Finding subjects")
        top, one_hot = len(self._levels) - 1, np.eye(len(self._levels)).tolist()
        erases = self._features.version > 2
        for copy in plan_copies(sources, self._subject_of, self._config.seed, erases):
            score = _ERASED_SCORE if copy.edit == ERASED else _DEGRADED_SCORE
            targets = one_hot[round(score * top) if copy.is_degraded else top]
            partner = partners.get(copy.source) if copy.is_degraded else None
            for reference in filter(None, [copy.source, partner]):
                yield owners[copy.source].edited([reference], copy, targets)

    def _pair_with_scenes(self, examples: Sequence[_TrainingPair]) -> Iterator[_TrainingPair]:
        """An example keeps its score when its subject stands in another subject's photo. Such a
        scene without the subject scores 0, so that the search does not lift whatever it finds."""
        random, lowest = Random(self._config.seed), np.eye(len(self._levels))[0].tolist()
        scored = [pair for pair in examples if any(pair.probabilities)]
        count = min(len(scored), self._config.edited_photos or 0)
        chosen = random.sample(scored, count if self._features.version > 2 else 0)
        self._view([(pair.images[-1],) * 2 for pair in chosen], "Finding subjects")
        for pair in chosen:
            if not (others := [other for other in chosen if other.subject != pair.subject]):
                continue
            host, stranger = random.choices(others, k=2)
            copy = EditedCopy(pair.images[-1], SCENE, random.getrandbits(32), host=host.images[0])
            yield pair.edited(pair.images[:-1], copy, pair.probabilities)
            if stranger.subject != host.subject:
                yield stranger.edited(stranger.images[:-1], copy, lowest)

    def _sum_fold(self, pairs: Sequence[_TrainingPair]) -> MatcherSums:
        natural, get = [pair for pair in pairs if not pair.copy], self._features.get
        views = [self._views[pair.images] for pair in natural]
        keys = sorted({key for view in views for key in (*view.references, view.generated)})
        limit = _MATCHER_IMAGES // self._config.folds
        keys = Random(self._config.seed).sample(keys, min(len(keys), limit))
        sums = MatcherSums()
        for chunk in chunks(keys, _CHUNK):
            sums.add_images(images := list(map(get, chunk)))
            sums.add_damage(images, [""] * len(images))
        edits = {self._views[p.images].generated: p.copy.edit for p in pairs if p.copy}
        for chunk in chunks([*edits], _CHUNK):
            sums.add_damage(list(map(get, chunk)), [edits[key] for key in chunk])
        same = [*compress(views, map(self._shows_same_subject, natural))]
        for some in chunks(same, _CHUNK):
            ends = [get(v.references[0]).embedding - get(v.generated).embedding for v in some]
            sums.add_differences(np.array(ends))
        return sums

    def _measure(self, pairs: Sequence[_TrainingPair]) -> np.ndarray:
        def measure(pair: _TrainingPair) -> np.ndarray:
            view, matcher = self._views[pair.images], self._matchers[pair.fold]
            generated, *references = map(self._features.get, [view.generated, *view.references])
            version = self._features.version
            each = [
                matcher.measure(
                    reference, generated, matcher.cosines(reference, generated), version
                )
                for reference in references
            ]
            return np.asarray(np.mean(each, 0))

        batches = tracked(chunks(pairs, _CHUNK), "Matching", "batch", delay=2)
        return np.array([row for batch in batches for row in map_on_cores(measure, batch)])

    def _head_data(self, pairs: Sequence[_TrainingPair]) -> HeadData:
        above = 1 - np.cumsum([pair.probabilities for pair in pairs], 1)[:, :-1]
        weights = np.array([pair.threshold_weights() for pair in pairs])
        is_copy = np.array([bool(pair.copy) for pair in pairs])
        return HeadData(self._measure(pairs), above, weights, is_copy)

    def _validate(
        self,
        examples: Sequence[_TrainingPair],
        preferences: PreferenceData,
        scores: np.ndarray,
        folds: int,
    ) -> CrossValidation:
        """On the rated examples, or on the constructed ones if there are no others."""
        scored = [row for row, pair in enumerate(examples) if any(pair.probabilities)]
        rows = [row for row in scored if not examples[row].constructed] or scored
        labels = np.array([np.dot(examples[row].probabilities, self._levels) for row in rows])
        leads = scores[preferences.rows] @ [1, -1]
        return CrossValidation(
            folds=folds,
            over=self._data.info.split_by,
            kendall=kendall(scores[rows], labels),
            mae=np.abs(scores[rows] - labels).mean() if rows else None,
            preference_accuracy=preference_accuracy(leads, preferences.shares),
        )


def assign_folds(items: Sequence[TrainExample], config: LiteConfig) -> dict[str, int]:
    """The fold of each `fold_key`. The largest are dealt out first, to keep the folds even."""
    random, sizes = Random(config.seed), Counter(item.fold_key for item in items)
    by_size = sorted(sizes, key=lambda name: (-sizes[name], random.random()))
    return {name: index % config.folds for index, name in enumerate(by_size)}
