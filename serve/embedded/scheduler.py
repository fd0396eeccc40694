"""Runs the waiting requests as one batch, on the single thread that owns the model."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sics.chat.types import Completion
from sics.errors import PairError
from sics.records import Verdict
from sics.runtime.batches import in_batches_that_fit
from sics.runtime.devices import Runtime
from sics.scoring.runner import JudgeInput
from sics.vlm.engine import Engine
from sics.vlm.loading import add_adapter
from sics.vlm.model_spec import ModelSpec

from ..config import base_name

MAX_BATCH = 16
_GATHER_SECONDS = 0.01


class ScoreRequest(NamedTuple):
    pair: JudgeInput
    explain: bool


@dataclass(eq=False)
class PendingRequest:
    model: str
    request: Any
    """A `ChatRequest`, or for a lite judge also a `ScoreRequest`."""
    report: Callable[[Completion | Verdict | Exception], None]
    """Called on the model's thread, after each token or with the error."""
    wanted: bool = True


class Scheduler(ABC):
    def __init__(self) -> None:
        self._waiting: list[PendingRequest] = []
        self._changed = threading.Condition()
        self._batch_size = MAX_BATCH
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: PendingRequest) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    def drop(self, job: PendingRequest) -> None:
        with self._changed:
            job.wanted = False
            if job in self._waiting:
                self._waiting.remove(job)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                jobs = [job for job in self._waiting if job.model == self._waiting[0].model]
                del jobs[self._batch_size :]
                self._waiting = [job for job in self._waiting if job not in jobs]
            try:
                if (size := in_batches_that_fit(self._run_batch, jobs)[1]) < len(jobs):
                    self._batch_size = size
            except Exception as error:  # the thread must outlive any one batch
                for job in jobs:
                    job.report(error)

    def _run_batch(self, jobs: Sequence[PendingRequest]) -> Sequence[PendingRequest]:
        self._run(list(jobs))
        return jobs

    @abstractmethod
    def _run(self, jobs: list[PendingRequest]) -> None:
        """Run the jobs, which are all for the same model, and report each result."""


class VlmScheduler(Scheduler):
    """The judges share the base model and the encoded images, and run one batch at a time."""

    def __init__(self, sources: Mapping[str, ModelSpec], runtime: Runtime) -> None:
        first = next(iter(sources.values()))
        longest = max(source.max_length for source in sources.values())
        engine = Engine.load(replace(first, max_length=longest), runtime)
        self._model = engine.model
        self._adapters = {next(iter(sources)): "default"} if first.adapter else {}
        for index, (name, source) in enumerate(list(sources.items())[1:]):
            assert source.adapter
            self._adapters[name] = f"judge{index}"
            add_adapter(self._model, source.adapter, self._adapters[name])
        self._model.eval()
        self._engines = {name: engine.fork() for name in {*sources, base_name(sources)}}
        super().__init__()

    def _run(self, jobs: list[PendingRequest]) -> None:
        def watch(index: int, completion: Completion) -> bool:
            jobs[index].report(completion)
            return jobs[index].wanted

        adapter = self._adapters.get(jobs[0].model)
        if adapter and adapter != self._model.active_adapter:
            self._model.set_adapter(adapter)
        with self._model.disable_adapter() if self._adapters and not adapter else nullcontext():
            results = self._engines[jobs[0].model].complete([job.request for job in jobs], watch)
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, PairError):
                job.report(result)
