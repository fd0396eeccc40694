"""Scores many pairs with a cache, and writes scores files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

from sics.errors import InputError, NoScoreError, PairError
from sics.io.files import digest, write_lines
from sics.io.jsonl import to_lines
from sics.io.outputs import JsonRow, Work, current_work
from sics.judges.base import Judge, JudgeInput, Outcome, Question, Usage
from sics.judges.named_subjects import join_subjects, split_by_subject
from sics.pairs import stream_pairs
from sics.records import Pair, Score, Verdict
from sics.references import Reference
from sics.runtime.logs import log, printable, progress
from sics.scoring.cache import VerdictCache
from sics.scoring.distributed import current_ranks, gather

NO_SCORE = "no score"
UNASKED = "not asked"

_ROWS_PER_EXCHANGE = 1024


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

    In a command with several ranks, each scores its share, and all get every row and the totals.
    """

    def __init__(
        self,
        judge: Judge,
        jobs: Sequence[ScoringRequest],
        explain: bool,
        cache: bool = True,
        limit: int | None = None,
        thrifty: bool = False,
        work: Work | None = None,
    ) -> None:
        if judge.served_as:
            work = work or current_work(is_asking=limit != 0, is_new=not cache)
            work = work and work.model_copy(update={"id": digest(work.id, judge.served_as)})
            cache = cache and bool(work)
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
        self._skipped: list[int] = []  # a request's index, per question over the limit
        ranks, usage = current_ranks(), judge.usage and replace(judge.usage)
        share: Sequence[int] = range(len(jobs))
        title = "Reading the cache" if limit == 0 else f"Scoring with {judge.name}"
        if ranks.count > 1:
            self._check_ranks_agree(explain)
            shares = split_by_reference(jobs, ranks.count)
            share, title = shares[ranks.index], f"{title} (1 of {ranks.count} processes)"
            if limit:
                due = ScoringRun(judge, jobs, explain, cache, limit=0, thrifty=True)._skipped
                # This rank's part of the calls that a single process would make.
                self._limit = sum(map(set(share).__contains__, self._in_order(due)[:limit]))
        identity = judge.identity if cache else None
        with (
            closing(
                VerdictCache(identity, explain, work if judge.served_as else None)
            ) as self._cache,
            progress(title, len(share), "pair", delay=2 if limit == 0 else 0) as self._bar,
        ):
            self._score(share, explain)
        self._question_count = len(self._questions)
        if ranks.count > 1:
            self._exchange_rows(shares)
            self._exchange_totals(usage)
        if not thrifty:
            self._log_summary()

    @property
    def unscored(self) -> int:
        return len(self._failures)

    def __iter__(self) -> Iterator[Score]:
        for request, verdict in zip(self._requests, self._verdicts, strict=True):
            yield Score(id=request.id, **vars(Verdict.model_validate_json(verdict)))

    def _score(self, share: Sequence[int], explain: bool) -> None:
        keys: dict[int, str] = {}
        for index, outcome in self._judge.judge_each(self._uncached_pairs(share, keys), explain):
            key = keys.pop(index)
            if self._thrifty and isinstance(outcome, NoScoreError):
                error, text = str(outcome), outcome.explanation
                outcome = Verdict(score=None, error=error, explanation=text, method=NO_SCORE)
            if isinstance(outcome, Verdict):
                self._cache.put(key, outcome)
            self._record(index, outcome)

    def _uncached_pairs(
        self, share: Sequence[int], keys: dict[int, str]
    ) -> Iterator[tuple[int, JudgeInput]]:
        for index, pair in enumerate(self._judge.load(self._list_questions(share))):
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
                self._skipped.append(self._questions[index][0])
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

    def _in_order(self, indices: Iterable[int]) -> list[int]:
        """Sort by reference, so that each reference is still in the judge's cache when needed."""
        return sorted(sorted(indices), key=lambda index: _reference_of(self._requests[index]))

    def _list_questions(self, share: Sequence[int]) -> Iterator[Question]:
        requests = self._requests
        for index in self._in_order(share):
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

    def _check_ranks_agree(self, explain: bool) -> None:
        work = digest(self._judge.name, self._judge.identity, explain, self._limit)
        for start in range(0, len(self._requests), _ROWS_PER_EXCHANGE):
            work = digest(work, self._requests[start : start + _ROWS_PER_EXCHANGE])
        if len(set(gather(work))) > 1:
            raise InputError(
                "the processes have different pairs, judges or precisions. Every node needs the "
                "same files at the same paths, and the same kind of GPU or the same --precision."
            )

    def _exchange_rows(self, shares: Sequence[Sequence[int]]) -> None:
        """In parts, because a collective holds several copies of what it sends."""
        for start in range(0, max(map(len, shares)), _ROWS_PER_EXCHANGE):
            own = shares[current_ranks().index][start : start + _ROWS_PER_EXCHANGE]
            for rows in gather({index: self._verdicts[index] for index in own}):
                for index, verdict in rows.items():
                    self._verdicts[index] = verdict

    def _exchange_totals(self, usage_before: Usage | None) -> None:
        counts = self.asked, self.unasked, self._cache_hits, self._question_count
        totals = map(sum, zip(*gather(counts), strict=True))
        self.asked, self.unasked, self._cache_hits, self._question_count = totals
        self._failures = {i: error for part in gather(self._failures) for i, error in part.items()}
        self._skipped = [index for part in gather(self._skipped) for index in part]
        if usage_before and (usage := self._judge.usage):
            for name, before in vars(usage_before).items():
                setattr(usage, name, before + sum(gather(getattr(usage, name) - before)))

    def _log_summary(self) -> None:
        judge, total = self._judge, len(self._requests)
        if self._cache_hits:
            verdicts = max(total, self._question_count)
            advice = (
                " If the server's model has changed, add --overwrite." if judge.served_as else ""
            )
            log.info(f"{self._cache_hits} of {verdicts} verdicts came from the cache.{advice}")
        if judge.usage and judge.usage.prompt_tokens:
            log.info(f"The endpoint counted {judge.usage}.")
        if self._failures:
            first = min(self._failures)
            log.warning(
                f"{self.unscored} of {total} pairs have no score from {judge.name}. "
                f"The first is {self._requests[first].origin}: {self._failures[first]}"
            )


def split_by_reference(requests: Sequence[ScoringRequest], count: int) -> list[list[int]]:
    """The requests' indices, in `count` shares of nearly the same size.

    A reference's pairs stay together, so that it is encoded once, unless they exceed one share.
    """
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        groups[_reference_of(request)].append(index)
    size = -(-len(requests) // count)
    parts = (
        group[at : at + size] for group in groups.values() for at in range(0, len(group), size)
    )
    shares: list[list[int]] = [[] for _ in range(count)]
    for part in sorted(parts, key=len, reverse=True):
        min(shares, key=len).extend(part)
    return shares


def _reference_of(request: ScoringRequest) -> tuple[str, ...]:
    return tuple(map(str, request.reference))


def score_pairs(
    judge: Judge,
    pairs: Iterable[Pair] | str | Path,
    *,
    explain: bool = False,
    cache: bool = True,
    work: str | None = None,
) -> list[Score]:
    """Score many pairs, and cache the verdicts on disk.

    Args:
        judge: A judge, such as one from `sics.load_judge`.
        pairs: The pairs, or the path of a pairs file.
        explain: Whether to add explanations.
        cache: Whether to reuse cached verdicts and store each new one as it arrives.
        work: A name for this piece of work. A server other than `sics serve` cannot show which
            weights it runs, so only calls with the same name share its verdicts.

    Returns:
        One row per pair, in order. If a pair has no score, its `error` says why.

    Example:
        >>> scores = sics.score_pairs(sics.load_judge("lite"), "pairs.jsonl")
    """
    pairs = stream_pairs(Path(pairs)) if isinstance(pairs, str | Path) else pairs
    requests, named = list(map(ScoringRequest.of, pairs)), Work(id=work) if work else None
    return list(ScoringRun(judge, requests, explain, cache, work=named))


def scores_path(folder: Path, judge: str) -> Path:
    """The path of a judge's scores file in a report folder."""
    return folder / "scores" / f"{quote(judge, safe='')}.jsonl"


def planned_scores(ids: Iterable[str], judge: Judge) -> Iterator[JsonRow]:
    """The rows that a scores file would have if the judge scored every pair, with scores of 0."""
    return ({"id": name, "score": 0, "judge": judge.name} for name in ids)


def score_lines(scores: Iterable[Score]) -> Iterator[str]:
    return (to_lines([score.model_dump()]) for score in scores)


def write_scores(path: Path, scores: Iterable[Score]) -> None:
    write_lines(path, score_lines(scores))
