"""A judge behind an OpenAI-compatible endpoint."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

from sics.chat.endpoint import Complete, Endpoint
from sics.chat.protocol import ChatRequest, Usage
from sics.judges.base import Judge
from sics.judges.conversation import advance, converse, explained_fields
from sics.records import Verdict
from sics.rubric import Prompting, Rubric
from sics.scoring.runner import JudgeInput, Task


class EndpointJudge(Judge):
    prompting: Prompting
    usage: Usage

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, metadata = endpoint, endpoint.metadata
        self.name, self.prompting, self.usage = endpoint.name, endpoint.prompting, endpoint.usage
        self.identity, self.served_as = endpoint.identity, endpoint.served_as
        self.max_pixels, self.batch_size = self.prompting.max_pixels, endpoint.concurrency
        self.trained_for = self.rubric if metadata and metadata.get("trained", True) else None
        self.follows_rubrics = metadata.get("kind") != "lite"

    @property
    def explain_adds(self) -> tuple[str, ...]:
        if not self.follows_rubrics:
            return "explanation", "picture"
        return explained_fields(self.prompting, self._endpoint.can_prefill)

    def as_task(self, explain: bool = False) -> Task:
        return replace(super().as_task(explain), concurrent=True)

    def judge_pair(self, pair: JudgeInput, explain: bool) -> Verdict:
        # A chat request cannot tell a server that crops which thing the subject is.
        crops_to_subject = pair.marked and self.prompting.subject_crop
        if not self.follows_rubrics or (crops_to_subject and self.rubric == self.trained_for):
            return self._ask_score_route(pair, explain)

        def dialogue(complete: Complete, can_prefill: bool) -> Verdict:
            conversation = converse(self.prompting, pair, explain, can_prefill)
            step: ChatRequest | Verdict = next(conversation)
            while isinstance(step, ChatRequest):
                step = advance(conversation, complete(step))
            return step

        return self._endpoint.talk(dialogue, as_json=not self.prompting.rubric.verbatim)

    def _ask_score_route(self, pair: JudgeInput, explain: bool) -> Verdict:
        *references, generated = map(self._endpoint.image_url, pair.images)
        body: dict[str, Any] = {"model": self.name, "reference": references, "generated": generated}
        if pair.marked:  # they are already cut, so each box is the whole image
            boxes = ([0, 0, *image.size] for image in pair.references)
            body["reference"] = [{"image": url, "box": next(boxes)} for url in references]
        body |= {"explain": explain} | ({"prompt": pair.prompt} if pair.prompt else {})
        return Verdict.model_validate_json(self._endpoint.client.post("/score", body))

    def _with_rubric(self, rubric: Rubric, change: object) -> Self:
        """Another rubric may use other features, so it finds out for itself what is rejected."""
        other = super()._with_rubric(rubric, change)
        other._endpoint = copy(self._endpoint)
        return other
