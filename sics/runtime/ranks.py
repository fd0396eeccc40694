"""The processes of one command: how they share work, and how they fail together."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Self, TypeVar, cast

from sics.errors import InputError, SicsError
from sics.runtime.devices import gpu_count, has_gpu, refuse_unusable_gpu
from sics.runtime.logs import log

Value = TypeVar("Value")

RESUME = "Run the same command again to resume."

_TIMEOUT = timedelta(hours=1)
_FAILURES, _STATUS = "failures", "status"
_HEARTBEAT_SECONDS = 0.5
_MISSED_HEARTBEATS = 600


@dataclass(frozen=True)
class Ranks:
    """This process's rank and the number of ranks. The default is a single process."""

    index: int = 0
    count: int = 1
    local_index: int = 0
    local_count: int = 1

    @classmethod
    def join(cls) -> Self:
        """Connect to the other processes, if a launcher started this one."""
        if not launched():
            return cls()
        import torch

        local_index = int(os.environ["LOCAL_RANK"])
        if not torch.distributed.is_initialized():
            check_processes(local_count())
            if has_gpu():
                torch.cuda.set_device(local_index)
            torch.distributed.init_process_group("nccl" if has_gpu() else "gloo", timeout=_TIMEOUT)
        index, count = torch.distributed.get_rank(), torch.distributed.get_world_size()
        return cls(index, count, local_index, local_count())

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        """This rank's slice of the items. Joined in rank order, the slices give all the items."""
        start, end = (len(items) * rank // self.count for rank in (self.index, self.index + 1))
        return items[start:end]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, once every rank has reached this call."""
        values = [value] * self.count
        if self.count > 1:
            import torch

            torch.distributed.all_gather_object(values, value)
        return values

    def concatenate(self, values: Sequence[Value]) -> list[Value]:
        return [value for part in self.gather(values) for value in part]

    def run_on_main(self, function: Callable[[], Value]) -> Value:
        """Call the function on the main rank only, and return its result on every rank."""
        return cast(Value, self.gather(function() if self.is_main else None)[0])

    def wait(self) -> None:
        self.gather(None)


def launched() -> bool:
    return "LOCAL_RANK" in os.environ


def local_count() -> int:
    """How many processes a launcher started on this node. `deepspeed` sets LOCAL_SIZE."""
    return int(os.getenv("LOCAL_WORLD_SIZE") or os.getenv("LOCAL_SIZE") or 1)


def check_processes(processes: int) -> None:
    if processes > 1:
        refuse_unusable_gpu()
    gpus, cores = gpu_count(), os.cpu_count() or 1
    if gpus and processes > gpus:
        raise InputError(
            f"{processes} processes need {processes} GPUs, and this node has {gpus}. "
            "Lower --processes, or check CUDA_VISIBLE_DEVICES."
        )
    if not gpus and processes > cores:
        raise InputError(
            f"{processes} processes need {processes} GPUs or CPU cores, and this node has no GPU "
            f"and {cores} cores. Lower --processes, or run `sics doctor` if there should be GPUs."
        )


@contextmanager
def failing_together() -> Iterator[Ranks]:
    """Join the other ranks. The first to fail prints its error, and all exit with its status.

    A launcher stops only its own node's ranks, and leaves them running if it is itself killed.
    """
    ranks = Ranks.join()
    if not launched():
        yield ranks
        return
    import torch

    if not ranks.is_main:
        log.setLevel(logging.ERROR)
    # When torchrun restarts its ranks, the store still has the previous attempt's failure.
    store = torch.distributed.PrefixStore(
        f"sics/{os.getenv('TORCHELASTIC_RESTART_COUNT')}",
        torch.distributed.distributed_c10d._get_default_store(),
    )
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(ranks, store.clone(), done), daemon=True)
    watcher.start()
    try:
        yield ranks
        ranks.wait()
    except (Exception, SystemExit) as error:
        _report_and_exit(error, ranks, store)
    done.set()
    watcher.join()
    ranks.wait()  # rank 0 may hold the store, which the others' watchers need until now
    torch.distributed.destroy_process_group()


def _watch(ranks: Ranks, store: Any, done: threading.Event) -> None:
    """Exit if a rank has failed, or if the next rank is silent, as it is when its node is lost.

    It runs in a thread, because the main thread may be stuck in a collective with a dead rank.
    """
    watched, last, missed = (ranks.index + 1) % ranks.count, 0, 0
    while not done.wait(_HEARTBEAT_SECONDS):
        try:
            if store.check([_STATUS]):
                os._exit(int(store.get(_STATUS)))
            store.add(f"heartbeats/{ranks.index}", 1)
            beats = store.add(f"heartbeats/{watched}", 0)
        except RuntimeError:
            log.error(f"rank {ranks.index} lost contact with the main process. {RESUME}")
            os._exit(SicsError.status)
        last, missed = beats, missed + 1 if beats == last else 0
        if missed == _MISSED_HEARTBEATS:
            _report_and_exit(SicsError(f"rank {watched} does not answer. {RESUME}"), ranks, store)


def _report_and_exit(error: BaseException, ranks: Ranks, store: Any) -> NoReturn:
    status = error.status if isinstance(error, SicsError) else SicsError.status
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        status = error.code or 0
    elif isinstance(error, SystemExit):
        error = SicsError(str(error.code))
    # If the store is gone, another rank or the launcher has already ended.
    with suppress(RuntimeError):
        if store.add(_FAILURES, 1) == 1:
            if isinstance(error, Exception):
                print(file=sys.stderr)  # another rank's progress bar may be on this line
                expected = isinstance(error, SicsError | OSError)
                name_rank = not ranks.is_main and status != InputError.status
                where = f"rank {ranks.index}: " if name_rank else ""
                log.error(f"{where}{error}", exc_info=None if expected else error)
            store.set(_STATUS, str(status))
        status = int(store.get(_STATUS))
    # A normal exit would wait for collectives that will never end.
    os._exit(status)
