"""Runs a task on many pairs: loads their images, reads the cache, batches and retries.

A `ScoringRequest` goes in and a `Verdict` comes out. The runner knows nothing of the model: a judge
gives it a `Task`, and so do the commands that ask a model for captions or annotations.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from PIL.Image import Image

from sics.chat.protocol import Usage
from sics.errors import NoScoreError, PairError, attempt
from sics.images.copies import COPY_THRESHOLD, copy_score
from sics.images.fingerprints import keep_fingerprint
from sics.images.loading import ImageSource
from sics.records import Pair, Verdict
from sics.references import Reference, all_cut, as_reference, load_reference, uncut
from sics.runtime.batches import in_batches_that_fit
from sics.runtime.logs import printable
from sics.runtime.threads import as_finished, prefetch_map
from sics.scoring.cache import VerdictCache
from sics.subjects import check_names, join_subjects, split_by_subject

NO_SCORE = "no score"
UNASKED = "not asked"

_RECENT_IMAGES = 16
_HELD_PIXELS = 64 * 2**20

Outcome = Verdict | PairError


class ScoringRequest(NamedTuple):
    """The fields of a pair that scoring needs. It uses much less memory than a `Pair`."""

    reference: tuple[ImageSource | Reference, ...]
    generated: ImageSource | None
    prompt: str | None = None
    id: str = ""
    origin: str = ""
    """Where the pair came from, for messages."""

    @classmethod
    def of(cls, pair: Pair) -> Self:
        generated = str(pair.generated) if pair.generated else None
        references = (r if isinstance(r, Reference) else str(r) for r in pair.marked_references)
        return cls(tuple(references), generated, pair.prompt, pair.id, pair.origin)


@dataclass(frozen=True)
class JudgeInput:
    """One pair as a judge receives it: upright RGB images within the judge's pixel budget.

    Attributes:
        images: The references, then the generated image. Pairs share them, so do not change them.
        prompt: The text that the image was generated from, if the judge `reads_prompt`.
        marked: Whether each reference was cut to a box or a mask. The generated image is whole.
        copy_score: How far the generated image is a copy of a reference, from 0 to 1.
        is_copy: Whether that is above 0.5. The verdict gets both.

    Example:
        >>> same_size = pair.references[0].size == pair.generated.size
    """

    images: Sequence[Image]
    prompt: str | None = None
    marked: bool = False
    copy_score: float | None = None

    @property
    def is_copy(self) -> bool:
        return (self.copy_score or 0) > COPY_THRESHOLD

    @property
    def references(self) -> Sequence[Image]:
        return self.images[:-1]

    @property
    def generated(self) -> Image:
        return self.images[-1]


def signed(verdict: Verdict, judge: str, copied: float | None) -> Verdict:
    """The verdict with what no model is asked for: the judge's name and the copy score."""
    update = {"judge": judge, "copy_score": copied, "is_copy": (copied or 0) > COPY_THRESHOLD}
    return verdict.model_copy(update=update)


def require_generated(request: ScoringRequest) -> None:
    if request.generated is None:
        raise PairError("no generated image")


@dataclass(frozen=True)
class Task:
    """One question for one model. `Judge` describes the fields that it also has."""

    name: str
    answer: Callable[[Sequence[JudgeInput]], Sequence[Outcome]]
    max_pixels: int
    batch_size: int = 1
    concurrent: bool = False
    """Whether each pair is a call of its own, with `batch_size` calls running at once."""
    check: Callable[[ScoringRequest], None] = require_generated
    """Raises `PairError` for a request that is not worth loading."""
    reads_prompt: bool = False
    identity: str | None = None
    served_as: str | None = None
    explain: bool = False
    explain_adds: tuple[str, ...] | None = None
    usage: Usage | None = None
    keep_batch_size: Callable[[int], None] = lambda size: None
    """Gets the smaller size that fitted after memory ran out."""


class _LazyImage:
    """The first thread that needs the image decodes and hashes it, and the others wait for that."""

    def __init__(self, source: Reference, max_pixels: int) -> None:
        self._source, self._max_pixels = source, max_pixels
        self._lock = threading.Lock()
        self._result: Image | PairError | None = None

    def get(self) -> Image:
        with self._lock:
            if self._result is None:
                image = attempt(load_reference, self._source, self._max_pixels)
                self._result = image if isinstance(image, PairError) else keep_fingerprint(image)
        if isinstance(self._result, PairError):
            raise PairError(str(self._result))
        return self._result


class _ImageFiles:
    """Shares each file's image between the pairs that show it.

    The `planned` requests tell which files come again. Those are held until their last use, as far
    as `_HELD_PIXELS` allows.
    """

    def __init__(self, max_pixels: int, planned: Iterable[ScoringRequest]) -> None:
        self._new = partial(_LazyImage, max_pixels=max_pixels)
        self._recent = lru_cache(_RECENT_IMAGES)(self._new)
        uses = Counter(
            _file_key(source)
            for request in planned
            for references in _subjects_of(request).values()
            for source in _sources_of(request._replace(reference=references))
        )
        self._uses_left = {key: count for key, count in uses.items() if key and count > 1}
        self._held: dict[object, _LazyImage] = {}
        self._capacity = _HELD_PIXELS // max_pixels

    def take(self, source: ImageSource | Reference) -> _LazyImage:
        if not (key := _file_key(source)):
            return self._new(as_reference(source))
        image = self._held.pop(key, None) or self._recent(as_reference(key))
        if (left := self._uses_left.pop(key, 1) - 1) > 0:
            self._uses_left[key] = left
            if len(self._held) < self._capacity:
                self._held[key] = image
        return image


def _file_key(source: ImageSource | Reference) -> str | Reference | None:
    """What identifies the loaded image. None for an image or a mask that is in memory."""
    if not isinstance(source, Reference):
        return str(source) if isinstance(source, str | Path) else None
    if source.box is None and source.mask is None:
        return _file_key(source.image)
    on_disk = isinstance(source.image, str | Path) and isinstance(source.mask, str | Path | None)
    return replace(source, name=None) if on_disk else None


def _subjects_of(request: ScoringRequest) -> dict[str | None, tuple[ImageSource | Reference, ...]]:
    if request.generated is None:
        return {None: request.reference}
    return {name: tuple(own) for name, own in split_by_subject(request.reference).items()}


def _sources_of(request: ScoringRequest) -> list[ImageSource | Reference]:
    """The images that the model sees, then the whole of each cut reference, to detect copies."""
    generated = [] if request.generated is None else [request.generated]
    return [*request.reference, *generated, *uncut(request.reference)]


@dataclass
class _Call:
    """One subject of one request: what is asked and cached as a unit."""

    position: int
    subject: str | None
    verdicts: dict[str | None, Verdict | None]
    """Those of all the request's subjects, in a dictionary that their calls share."""
    request: ScoringRequest
    """With only this subject's references."""
    sources: Sequence[_LazyImage]
    copy_score: float | None = None
    key: str = ""


class Runner:
    """Runs `task`, and makes at most `limit` calls to it.

    With `keeps_refusals`, a reply without a score is cached too, so that it is not paid for again.
    """

    def __init__(
        self,
        task: Task,
        cache: VerdictCache | None = None,
        limit: int | None = None,
        keeps_refusals: bool = False,
    ) -> None:
        self._task, self._cache = task, cache
        self._limit, self._keeps_refusals = limit, keeps_refusals
        self.calls = self.asked = self.cache_hits = 0
        self.unasked: list[int] = []
        """A request's position, for each of its calls that was over the limit."""

    def run(
        self, requests: Iterable[ScoringRequest], report: Callable[[int, Verdict], None]
    ) -> None:
        """Give `report` each request's position and verdict as soon as it is known."""

        def finish(call: _Call, outcome: Outcome) -> None:
            if isinstance(outcome, PairError):
                outcome = Verdict(score=None, error=printable(outcome))
            call.verdicts[call.subject] = signed(outcome, self._task.name, call.copy_score)
            done = {name: verdict for name, verdict in call.verdicts.items() if verdict}
            if len(done) == len(call.verdicts):
                report(call.position, join_subjects(done))

        def to_ask() -> Iterator[tuple[_Call, JudgeInput]]:
            calls, lead = self._list_calls(requests), 2 * self._task.batch_size
            for call, pair in prefetch_map(lambda c: (c, attempt(self._load, c)), calls, lead):
                self.calls += 1
                if isinstance(pair, PairError):
                    finish(call, pair)
                elif known := self._without_asking(call, pair):
                    finish(call, known)
                else:
                    self.asked += 1
                    yield call, pair

        for call, outcome in self._ask(to_ask()):
            if self._keeps_refusals and isinstance(outcome, NoScoreError):
                error, text = str(outcome), outcome.explanation
                outcome = Verdict(score=None, error=error, explanation=text, method=NO_SCORE)
            if self._cache and isinstance(outcome, Verdict):
                self._cache.put(call.key, outcome)
            finish(call, outcome)

    def _list_calls(self, requests: Iterable[ScoringRequest]) -> Iterator[_Call]:
        planned = requests if isinstance(requests, Sequence) else ()
        files = _ImageFiles(self._task.max_pixels, planned)
        for position, request in enumerate(requests):
            subjects = _subjects_of(request)
            verdicts: dict[str | None, Verdict | None] = dict.fromkeys(subjects)
            for name, references in subjects.items():
                own = request._replace(reference=references)
                yield _Call(position, name, verdicts, own, [*map(files.take, _sources_of(own))])

    def _load(self, call: _Call) -> JudgeInput:
        self._task.check(request := call.request)
        check_names(request.reference)
        if isinstance(request.generated, Reference):
            raise PairError("only a reference can have a box, a mask or a name.")
        images = [source.get() for source in call.sources]
        count = len(request.reference) + (request.generated is not None)
        shown, wholes = images[:count], images[count:]
        if request.reference and request.generated is not None:
            call.copy_score = copy_score([*shown[:-1], *wholes], shown[-1])
        prompt = request.prompt if self._task.reads_prompt else None
        return JudgeInput(shown, prompt, all_cut(request.reference), call.copy_score)

    def _without_asking(self, call: _Call, pair: JudgeInput) -> Verdict | None:
        if cache := self._cache:
            call.key = cache.key(pair.images, pair.prompt, pair.marked)
            cached = cache.get(call.key) or self._from_explained(cache, pair)
            if cached and (self._keeps_refusals or cached.score is not None):
                self.cache_hits += 1
                return cached
        if self.asked == self._limit:
            self.unasked.append(call.position)
            return Verdict(score=None, error="over the cap on calls", method=UNASKED)
        return None

    def _from_explained(self, cache: VerdictCache, pair: JudgeInput) -> Verdict | None:
        """A cached verdict that was made with `explain`, as it would have been without it."""
        if self._task.explain or self._task.explain_adds is None:
            return None
        cached = cache.get(cache.key(pair.images, pair.prompt, pair.marked, explained=True))
        return cached and cached.model_copy(update=dict.fromkeys(self._task.explain_adds))

    def _ask(self, due: Iterator[tuple[_Call, JudgeInput]]) -> Iterator[tuple[_Call, Outcome]]:
        task, size = self._task, self._task.batch_size

        def answer(batch: Sequence[tuple[_Call, JudgeInput]]) -> list[tuple[_Call, Outcome]]:
            calls, pairs = zip(*batch, strict=True)
            return list(zip(calls, task.answer(pairs), strict=True))

        if task.concurrent:  # a slow response does not delay the others
            yield from as_finished(lambda item: answer([item])[0], due, size)
            return
        while batch := list(islice(due, size)):
            answered, fitted = in_batches_that_fit(answer, batch)
            if fitted < len(batch):
                task.keep_batch_size(size := fitted)
            yield from answered
