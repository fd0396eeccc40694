"""Captions each image for the characteristics that it passed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sics.chat.endpoint import Endpoint
from sics.judges.base import Judge
from sics.pairs import dimension_scores
from sics.records import Pair, Score
from sics.scoring.run import CappedCalls
from sics.scoring.runner import NO_SCORE, UNASKED, ScoringRequest

from .tracks import CHARACTERISTICS, ORIGINAL, REASONING
from .writer import characteristic_caption, reasoning_caption, translation, write_texts

ALIGNMENT_RUBRIC = "caption-alignment"


@dataclass
class PassedImage:
    pair: Pair
    scores: dict[str, float]
    """Only those of the characteristics that it passed."""


def characteristic_scores(pair: Pair) -> dict[str, float]:
    """The raters' mean for each characteristic."""
    scores = dimension_scores(pair)
    return {name: fmean(scores[name]) for name in CHARACTERISTICS if name in scores}


def passed_images(pairs: Sequence[Pair], thresholds: Mapping[str, float]) -> list[PassedImage]:
    """The images that reach the threshold of at least one characteristic."""
    passed = []
    for pair in pairs:
        scores = characteristic_scores(pair).items()
        if own := {name: score for name, score in scores if score >= thresholds[name] - 1e-9}:
            passed.append(PassedImage(pair, own))
    return passed


@dataclass
class Caption:
    image: Pair
    track: str
    score: float | None
    """How well the image suits the track. For an existing caption, its alignment."""
    answer: Score
    blocked: bool = False
    """Whether it was not asked for, in which case `answer` is that of a caption that it needs."""
    translations: dict[str, Score] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.image.id + _id_suffix(self.track)

    @property
    def text(self) -> str | None:
        if self.answer.score is None:
            return None
        return self.image.prompt if self.track == ORIGINAL else self.answer.explanation

    @property
    def translated(self) -> dict[str, str | None]:
        return {code: row.explanation for code, row in self.translations.items() if not row.error}

    def as_pair(self) -> Pair:
        own = {
            "track": self.track,
            "track_score": self.score,
            "uncaptioned": self.answer.error,
            "translations": self.translated,
            "untranslated": {code: r.error for code, r in self.translations.items() if r.error},
        }
        pair = self.image.model_copy(update={"id": self.id, "prompt": self.text})
        for name, value in own.items():
            pair.others.pop(name, None)
            pair.others.update({name: value} if value else {})
        return pair


def is_caption(row: Pair) -> bool:
    """Whether `Caption.as_pair` wrote this row."""
    return row.id.endswith(_id_suffix(row.others.get("track")))


def _id_suffix(track: object) -> str:
    return f"#{track}"


@dataclass
class Captioning:
    """One call writes one caption, checks one existing caption, or translates one caption."""

    images: Sequence[PassedImage]
    writer: Endpoint
    checker: Judge
    min_alignment: float
    languages: Sequence[str] = ()

    def calls_due(self) -> int:
        """The most calls that `caption` will make, without the retries after unusable replies."""
        captions = self.caption(calls := CappedCalls(0))
        unwritten = [caption for caption in captions if caption.answer.method == UNASKED]
        return calls.prevented + sum(caption.blocked + len(self.languages) for caption in unwritten)

    def caption(self, calls: CappedCalls) -> list[Caption]:
        """Each image's captions in turn, including those that could not be written."""
        captions = self._by_characteristic(calls)
        captions += self._reasoning(captions, calls)
        captions += self._aligned_originals(calls)
        written = [caption for caption in captions if caption.text]
        for language in self.languages:
            work = [(c.image, translation(str(c.text), language)) for c in written]
            for caption, answer in zip(written, write_texts(self.writer, work, calls), strict=True):
                caption.translations[language] = answer
        places = {image.pair.id: place for place, image in enumerate(self.images)}
        return sorted(captions, key=lambda caption: places[caption.image.id])

    def _by_characteristic(self, calls: CappedCalls) -> list[Caption]:
        due = [(image.pair, *passed) for image in self.images for passed in image.scores.items()]
        work = [(pair, characteristic_caption(name)) for pair, name, _ in due]
        answers = write_texts(self.writer, work, calls)
        return [Caption(*about, answer) for about, answer in zip(due, answers, strict=True)]

    def _reasoning(self, parts: Sequence[Caption], calls: CappedCalls) -> list[Caption]:
        by_image = defaultdict(list)
        for part in parts:
            by_image[part.image.id].append(part)
        blocked, work, scores = [], [], []
        for own in by_image.values():
            score = max(part.score for part in own if part.score is not None)
            texts = {part.track: part.text for part in own if part.text}
            # If a part may yet come, a caption from the other parts would be paid for twice.
            awaited = [part for part in own if not part.text and part.answer.method != NO_SCORE]
            if awaited or not texts:
                cause = (awaited or own)[0]
                blocked.append(Caption(cause.image, REASONING, score, cause.answer, blocked=True))
            else:
                work.append((own[0].image, reasoning_caption(texts)))
                scores.append(score)
        answers = zip(work, scores, write_texts(self.writer, work, calls), strict=True)
        return blocked + [Caption(pair, REASONING, score, row) for (pair, _), score, row in answers]

    def _aligned_originals(self, calls: CappedCalls) -> list[Caption]:
        pairs = [image.pair for image in self.images if image.pair.prompt]
        requests = [ScoringRequest.of(pair)._replace(reference=()) for pair in pairs]
        checks = calls.score(self.checker, requests)
        captions = (Caption(p, ORIGINAL, checks[p.id].score, checks[p.id]) for p in pairs)
        return [c for c in captions if c.score is None or c.score >= self.min_alignment]
