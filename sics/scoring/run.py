"""Scores many pairs with a cache, and writes scores files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

from sics.errors import NoScoreError, PairError
from sics.io.files import write_lines
from sics.io.jsonl import to_lines
from sics.judges.base import Judge, JudgeInput, Outcome, Question
from sics.judges.named_subjects import join_subjects, split_by_subject
from sics.pairs import stream_pairs
from sics.records import Pair, Score, Verdict
from sics.references import Reference
from sics.runtime.logs import log, printable, progress
from sics.scoring.cache import VerdictCache

NO_SCORE = "no score"
UNASKED = "not asked"


class ScoringRequest(NamedTuple):
    """The fields of a pair that scoring needs. It uses much less memory than a `Pair`."""

    id: str
    origin: str
    reference: tuple[str | Reference, ...]
    generated: str | None
    prompt: str | None = None

    @classmethod
    def of(cls, pair: Pair) -> Self:
        generated = str(pair.generated) if pair.generated else None
        references = (r if isinstance(r, Reference) else str(r) for r in pair.marked_references)
        return cls(pair.id, pair.origin, tuple(references), generated, pair.prompt)


class ScoringRun:
    """Scores all `jobs` on construction. Iterate over it for one row per job, in input order.

    Each named subject of a pair is one question, which is asked and cached separately. At most
    `limit` questions are sent to the judge. A `thrifty` run also caches replies without a score,
    to avoid paying for them again, and logs no summary: its caller does that.
    """

    def __init__(
        self,
        judge: Judge,
        jobs: Sequence[ScoringRequest],
        explain: bool,
        cache: bool = True,
        limit: int | None = None,
        thrifty: bool = False,
    ) -> None:
        self.asked = self.unasked = 0
        self._judge, self._requests = judge, jobs
        self._limit, self._thrifty = limit, thrifty
        self._verdicts = [""] * len(jobs)  # as JSON, which is smaller
        self._failures: dict[int, str | None] = {}
        self._cache_hits = 0
        self._copies: set[int] = set()
        self._explain_adds = (
            judge.explain_adds if cache and judge.identity and not explain else None
        )
        self._questions: list[tuple[int, str | None]] = []  # a request's index, and a subject
        self._unfinished: dict[int, dict[str | None, Verdict]] = {}
        title = "Reading the cache" if limit == 0 else f"Scoring with {judge.name}"
        with (
            closing(VerdictCache(judge.identity if cache else None, explain)) as self._cache,
            progress(title, len(jobs), "pair", delay=2 if limit == 0 else 0) as self._bar,
        ):
            keys: dict[int, str] = {}
            for index, outcome in judge.judge_each(self._uncached_pairs(keys), explain):
                key = keys.pop(index)
                if thrifty and isinstance(outcome, NoScoreError):
                    error, text = str(outcome), outcome.explanation
                    outcome = Verdict(score=None, error=error, explanation=text, method=NO_SCORE)
                if isinstance(outcome, Verdict):
                    self._cache.put(key, outcome)
                self._record(index, outcome)
        if not thrifty:
            self._log_summary()

    @property
    def unscored(self) -> int:
        return len(self._failures)

    def __iter__(self) -> Iterator[Score]:
        for request, verdict in zip(self._requests, self._verdicts, strict=True):
            yield Score(id=request.id, **vars(Verdict.model_validate_json(verdict)))

    def _uncached_pairs(self, keys: dict[int, str]) -> Iterator[tuple[int, JudgeInput]]:
        for index, pair in enumerate(self._judge.load(self._list_questions())):
            if isinstance(pair, PairError):
                self._record(index, pair)
                continue
            if pair.is_copy:
                self._copies.add(index)
            cached = self._cache.get(key := self._cache.key(pair.images, pair.prompt, pair.marked))
            cached = cached or self._from_explained(pair)
            if cached and (self._thrifty or cached.score is not None):
                self._cache_hits += 1
                self._record(index, cached)
            elif self.asked == self._limit:
                self.unasked += 1
                skipped = Verdict(score=None, error="over the cap on calls", method=UNASKED)
                self._record(index, skipped)
            else:
                self.asked += 1
                keys[index] = key
                yield index, pair

    def _from_explained(self, pair: JudgeInput) -> Verdict | None:
        """A cached verdict that was made with `explain`, as it would have been without it."""
        if self._explain_adds is None:
            return None
        cached = self._cache.get(self._cache.key(pair.images, pair.prompt, pair.marked, True))
        return cached and cached.model_copy(update=dict.fromkeys(self._explain_adds))

    def _list_questions(self) -> Iterator[Question]:
        requests = self._requests
        # Sort by reference, so that each reference is still in the judge's cache when needed.
        for index in sorted(
            range(len(requests)), key=lambda i: (*map(str, requests[i].reference),)
        ):
            if generated := requests[index].generated:
                for name, references in split_by_subject(requests[index].reference).items():
                    self._questions.append((index, name))
                    yield references, generated, requests[index].prompt
            else:
                self._finish(index, self._judge.verdict(PairError("no generated image")))

    def _record(self, question: int, outcome: Outcome) -> None:
        if isinstance(outcome, PairError):
            outcome = PairError(printable(outcome))
        index, name = self._questions[question]
        verdicts = self._unfinished.setdefault(index, {})
        verdicts[name] = self._judge.verdict(outcome)
        verdicts[name].is_copy = question in self._copies
        if len(verdicts) == len(names := split_by_subject(self._requests[index].reference)):
            del self._unfinished[index]
            self._finish(index, join_subjects({name: verdicts[name] for name in names}))

    def _finish(self, index: int, verdict: Verdict) -> None:
        if verdict.score is None and verdict.method != UNASKED:
            self._failures[index] = verdict.error
        self._verdicts[index] = verdict.model_dump_json(exclude_defaults=True)
        self._bar.update()

    def _log_summary(self) -> None:
        judge, total = self._judge, len(self._requests)
        if self._cache_hits:
            verdicts = max(total, len(self._questions))
            log.info(f"{self._cache_hits} of {verdicts} verdicts came from the cache.")
        if judge.usage and judge.usage.prompt_tokens:
            log.info(f"The endpoint counted {judge.usage}.")
        if self._failures:
            first = min(self._failures)
            log.warning(
                f"{self.unscored} of {total} pairs have no score from {judge.name}. "
                f"The first is {self._requests[first].origin}: {self._failures[first]}"
            )


def score_pairs(
    judge: Judge, pairs: Iterable[Pair] | str | Path, *, explain: bool = False, cache: bool = True
) -> list[Score]:
    """Score many pairs, and cache the verdicts on disk.

    Args:
        judge: A judge, such as one from `sics.load_judge`.
        pairs: The pairs, or the path of a pairs file.
        explain: Whether to add explanations.
        cache: Whether to reuse cached verdicts and store each new one as it arrives.

    Returns:
        One row per pair, in order. If a pair has no score, its `error` says why.

    Example:
        >>> scores = sics.score_pairs(sics.load_judge("lite"), "pairs.jsonl")
    """
    pairs = stream_pairs(Path(pairs)) if isinstance(pairs, str | Path) else pairs
    return list(ScoringRun(judge, list(map(ScoringRequest.of, pairs)), explain, cache))


def scores_path(folder: Path, judge: str) -> Path:
    """The path of a judge's scores file in a report folder."""
    return folder / "scores" / f"{quote(judge, safe='')}.jsonl"


def score_lines(scores: Iterable[Score]) -> Iterator[str]:
    return (to_lines([score.model_dump()]) for score in scores)


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    write_lines(path, score_lines(scores))
