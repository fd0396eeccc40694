"""A whole run of the runner: its cache, its progress bar, its ranks and its summary."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sics.chat.protocol import Usage
from sics.errors import InputError
from sics.io.files import digest
from sics.io.outputs import Work, current_work
from sics.judges.base import Judge
from sics.pairs import stream_pairs
from sics.records import Pair, Score, Verdict
from sics.references import files_of
from sics.runtime.logs import log, progress
from sics.scoring.cache import VerdictCache
from sics.scoring.distributed import current_ranks, gather
from sics.scoring.runner import NO_SCORE, UNASKED, Runner, ScoringRequest, Task
from sics.subjects import split_by_subject

_ROWS_PER_EXCHANGE = 1024


class ScoringRun:
    """Scores all `requests` on construction. Iterate over it for one row each, in input order.

    At most `limit` calls are made. With `keeps_refusals`, replies without a score are cached too,
    and no summary is logged: `CappedCalls` may ask again.

    In a command with several ranks, each scores its share, and all get every row and the totals.
    """

    def __init__(
        self,
        task: Task,
        requests: Sequence[ScoringRequest],
        cache: bool = True,
        limit: int | None = None,
        keeps_refusals: bool = False,
        work: Work | None = None,
    ) -> None:
        self._task, self._requests = task, requests
        self._verdicts = [""] * len(requests)  # as JSON, which is smaller
        self._failures: dict[int, str | None] = {}
        if task.served_as:
            work = work or current_work(is_asking=limit != 0, is_new=not cache)
            work = work and work.model_copy(update={"id": digest(work.id, task.served_as)})
            cache = cache and bool(work)
        self._continues = bool(task.served_as and work and (work.has_result or work.inherits))
        ranks, usage = current_ranks(), task.usage and replace(task.usage)
        share: Sequence[int] = range(len(requests))
        title = "Reading the cache" if limit == 0 else f"Scoring with {task.name}"
        if ranks.count > 1:
            self._check_ranks_agree(limit)
            shares = split_by_reference(requests, ranks.count)
            share, title = shares[ranks.index], f"{title} (1 of {ranks.count} processes)"
            if limit:
                due = ScoringRun(task, requests, cache, limit=0, keeps_refusals=True)._skipped
                # This rank's part of the calls that a single process would make.
                limit = sum(map(set(share).__contains__, self._in_order(due)[:limit]))
        order, identity = self._in_order(share), task.identity if cache else None
        with (
            closing(
                VerdictCache(identity, task.explain, work if task.served_as else None)
            ) as store,
            progress(title, len(share), "pair", delay=2 if limit == 0 else 0) as bar,
        ):

            def record(position: int, verdict: Verdict) -> None:
                if verdict.score is None and verdict.method != UNASKED:
                    self._failures[order[position]] = verdict.error
                self._verdicts[order[position]] = verdict.model_dump_json(exclude_defaults=True)
                bar.update()

            runner = Runner(task, store, limit, keeps_refusals=keeps_refusals)
            runner.run([requests[index] for index in order], record)
        self.asked, self._calls, self._cache_hits = runner.asked, runner.calls, runner.cache_hits
        self._skipped: list[int] = [order[position] for position in runner.unasked]
        if ranks.count > 1:
            self._exchange_rows(shares)
            self._exchange_totals(usage)
        if not keeps_refusals:
            self._log_summary()

    @property
    def unscored(self) -> int:
        return len(self._failures)

    @property
    def mixes_runs(self) -> bool:
        """Whether old and new verdicts come from a server that may have changed its weights."""
        return self._continues and 0 < self._cache_hits < self._calls

    @property
    def unasked(self) -> int:
        return len(self._skipped)

    def __iter__(self) -> Iterator[Score]:
        for request, verdict in zip(self._requests, self._verdicts, strict=True):
            yield Score(id=request.id, **vars(Verdict.model_validate_json(verdict)))

    def _in_order(self, indices: Iterable[int]) -> list[int]:
        """Sort by reference, so that each reference is still in the judge's cache when needed."""
        return sorted(sorted(indices), key=lambda index: _reference_of(self._requests[index]))

    def _check_ranks_agree(self, limit: int | None) -> None:
        work = digest(self._task.name, self._task.identity, self._task.explain, limit)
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
        counts = self.asked, self._calls, self._cache_hits
        totals = map(sum, zip(*gather(counts), strict=True))
        self.asked, self._calls, self._cache_hits = totals
        self._failures = {i: error for part in gather(self._failures) for i, error in part.items()}
        self._skipped = [index for part in gather(self._skipped) for index in part]
        if usage_before and (usage := self._task.usage):
            for name, before in vars(usage_before).items():
                setattr(usage, name, before + sum(gather(getattr(usage, name) - before)))

    def _log_summary(self) -> None:
        task, total = self._task, len(self._requests)
        if self._cache_hits:
            verdicts = max(total, self._calls)
            advice = (
                " If the server's model has changed, add --overwrite." if task.served_as else ""
            )
            log.info(f"{self._cache_hits} of {verdicts} verdicts came from the cache.{advice}")
        if task.usage and task.usage.prompt_tokens:
            log.info(f"The endpoint counted {task.usage}.")
        if self._failures:
            first = min(self._failures)
            log.warning(
                f"{self.unscored} of {total} pairs have no score from {task.name}. "
                f"The first is {self._requests[first].origin}: {self._failures[first]}"
            )


@dataclass
class CappedCalls:
    """Paid calls: cached, counted, capped, and repeated once after an unusable reply.

    With a `limit` of 0, it only reads the cache, and counts the calls that are due.
    """

    limit: int | None = None
    made: int = 0
    prevented: int = 0

    def score(self, judge: Judge, requests: Sequence[ScoringRequest]) -> dict[str, Score]:
        explain = judge.follows_rubrics
        return self.ask(
            judge.as_task(explain), lambda: judge.insisting().as_task(explain), requests
        )

    def ask(
        self, task: Task, insisting: Callable[[], Task], requests: Sequence[ScoringRequest]
    ) -> dict[str, Score]:
        """Each request's last answer, by its id. A cached answer, even unscored, needs no call."""
        rows = {row.id: row for row in self._run(task, requests)}
        if to_retry := [request for request in requests if rows[request.id].method == NO_SCORE]:
            for row in self._run(insisting(), to_retry):
                row.explanation = rows[row.id].explanation or row.explanation
                if row.method == UNASKED:
                    row.error = f"{rows[row.id].error}. Asking again is {row.error}"
                rows[row.id] = row
        return rows

    def _run(self, task: Task, requests: Sequence[ScoringRequest]) -> ScoringRun:
        left = None if self.limit is None else max(0, self.limit - self.made)
        run = ScoringRun(task, requests, limit=left, keeps_refusals=True)
        self.made += run.asked
        self.prevented += run.unasked
        return run


def report_missing(requests: Sequence[ScoringRequest]) -> bool:
    """Warn of missing files. Return whether nothing is left to score."""
    exists, scorable = cache(os.path.exists), False
    missing: dict[Path, None] = {}
    for request in requests:
        for references in split_by_subject(request.reference).values():
            paths = (path for item in (*references, request.generated) for path in files_of(item))
            missing |= (gone := dict.fromkeys(path for path in paths if not exists(path)))
            scorable = scorable or bool(request.generated and not gone)
    if missing and scorable:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        log.warning(f"cannot find {next(iter(missing))}{more}. The other pairs will be scored.")
    return bool(missing) and not scorable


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
    return list(ScoringRun(judge.as_task(explain), requests, cache, work=named))
