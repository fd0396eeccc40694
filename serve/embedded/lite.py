"""A lite judge behind `/v1/score` and the chat route. It reads images, and no text."""

import math

from sics.chat.prompts import before_explanation, before_score, check_references
from sics.chat.types import ChatRequest, Completion, Token
from sics.errors import PairError, attempt
from sics.judges.lite import LiteJudge
from sics.records import Verdict
from sics.scoring.runner import JudgeInput

from .scheduler import PendingRequest, Scheduler, ScoreRequest

_SCORE_PREFIX = before_score("score-first")


class LiteScheduler(Scheduler):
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
