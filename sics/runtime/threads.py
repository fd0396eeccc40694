"""Maps over an input in threads, and what the threads of a process share."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKERS = 4


def prefetch_map(
    function: Callable[[Item], Result], items: Iterable[Item], lead: int
) -> Iterator[Result]:
    """Yield the results in order. The next `lead` results are computed in the background."""
    remaining = iter(items)
    pool = ThreadPoolExecutor(_WORKERS)
    try:
        waiting = deque(pool.submit(function, item) for item in islice(remaining, lead))
        while waiting:
            waiting.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class SharedChange(ContextDecorator):
    """A change to the whole process, which lasts from the first thread's entry to the last exit."""

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._users, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@SharedChange
def _one_blas_thread() -> Any:
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def core_count() -> int:
    """The cores that this process may use. OMP_NUM_THREADS limits it, as it does for torch."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit)) if limit.isdecimal() else cores or 1)


def map_on_cores(function: Callable[..., Result], *items: Iterable[Any]) -> list[Result]:
    """`map`, with one thread per core. NumPy starts no threads of its own meanwhile."""
    with _one_blas_thread, ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(function, *items))


def as_finished(
    function: Callable[[Item], Result], items: Iterable[Item], limit: int
) -> Iterator[Result]:
    """Yield the results as they finish, with at most `limit` calls running at once."""
    finished: SimpleQueue[Future[Result]] = SimpleQueue()

    def call(item: Item) -> None:
        outcome: Future[Result] = Future()
        try:
            outcome.set_result(function(item))
        except Exception as error:
            outcome.set_exception(error)
        finished.put(outcome)

    running = 0
    for item in items:
        # A daemon, so that Ctrl-C need not wait for a slow server.
        threading.Thread(target=call, args=[item], daemon=True).start()
        running += 1
        while running == limit or not finished.empty():
            yield finished.get().result()
            running -= 1
    for _ in range(running):
        yield finished.get().result()


class MemoryBudget:
    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self._reset()
        if hasattr(os, "register_at_fork"):  # a forked worker has none of its parent's threads
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._used_bytes = 0
        self._queue, self._released = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free. Work that needs more than the total runs alone."""
        size = min(size, self.total_bytes)
        # A waiting thread blocks the queue, so that small requests cannot starve a large one.
        with self._queue, self._released:
            self._released.wait_for(lambda: self._used_bytes + size <= self.total_bytes)
            self._used_bytes += size
        try:
            yield
        finally:
            with self._released:
                self._used_bytes -= size
                self._released.notify()
