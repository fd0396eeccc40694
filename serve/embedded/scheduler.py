"""Runs the waiting requests as one batch, on the single thread that owns the model."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sics.chat.prompts import before_explanation, before_score, check_references
from sics.chat.protocol import ChatRequest, Completion, Token
from sics.errors import PairError, attempt
from sics.judges.lite import LiteJudge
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
_SCORE_PREFIX = before_score("score-first")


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


class LiteScheduler(Scheduler):
    """A lite judge behind `/v1/score` and the chat route. It reads images, and no text."""

    def __init__(self, judge: LiteJudge) -> None:
        self._judge = judge
        super().__init__()

    def _run(self, jobs: list[PendingRequest]) -> None:
        pairs, explain = zip(*(_as_score_request(job.request) for job in jobs), strict=True)
        verdicts = self._judge.judge_batch(list(pairs), any(explain))
        for job, verdict in zip(jobs, verdicts, strict=True):
            if isinstance(verdict, PairError):
                job.report(verdict)
            elif isinstance(job.request, ScoreRequest):
                if not job.request.explain:
                    verdict.explanation = verdict.picture = None
                job.report(verdict)
            else:
                job.report(attempt(self._chat_reply, job.request, verdict))

    def submit(self, job: PendingRequest) -> None:
        references = _as_score_request(job.request).pair.references
        check_references(self._judge.trained_for, len(references))
        super().submit(job)

    def _chat_reply(self, request: ChatRequest, verdict: Verdict) -> Completion:
        """The verdict as a chat completion, for OpenAI clients, which can request nothing else."""
        if _wants_picture(request):
            return Completion(str(verdict.picture), finish_reason="stop")
        levels = list(map(str, self._judge.trained_for.levels))
        if request.prefill not in ("", _SCORE_PREFIX) or list(request.choices) not in ([], levels):
            raise PairError("a lite judge can only write a score on its own rubric's scale")
        logprobs = [math.log(max(p, 1e-300)) for p in verdict.probabilities or ()]
        likeliest = sorted(zip(levels, logprobs, strict=True), key=lambda item: -item[1])
        tokens = [Token(*likeliest[0], likeliest[: request.top_logprobs or 0])]
        if not request.choices:
            prefix = [] if request.prefill else [Token(_SCORE_PREFIX, 0, [])]
            tokens = [*prefix, *tokens, Token("}", 0, [])]
        text = "".join(token.text for token in tokens)
        return Completion(text, tokens, "stop", completion_tokens=len(tokens))


def _as_score_request(request: ChatRequest | ScoreRequest) -> ScoreRequest:
    if isinstance(request, ScoreRequest):
        return request
    return ScoreRequest(JudgeInput(request.images), _wants_picture(request))


def _wants_picture(request: ChatRequest) -> bool:
    return request.prefill.endswith(before_explanation().removeprefix("{"))
