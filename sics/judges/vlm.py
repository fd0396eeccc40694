"""A vision-language model in this process."""

import threading
from dataclasses import replace
from typing import Any

from sics.chat.protocol import ChatRequest
from sics.errors import PairError, attempt
from sics.judges.base import Judge, PickledWithoutWeights
from sics.judges.conversation import advance, converse, explained_fields
from sics.rubric import Prompting
from sics.runtime.torch_state import default_torch_state
from sics.scoring.runner import JudgeInput, Outcome
from sics.vlm.engine import Engine
from sics.vlm.subject_crop import load_cropper


class VlmJudge(PickledWithoutWeights, Judge):
    prompting: Prompting
    follows_rubrics = True

    def __init__(self, name: str, engine: Engine, identity: str | None = None) -> None:
        self.name = name
        self.identity = identity
        self.prompting = engine.inputs.prompting
        self.max_pixels = self.prompting.max_pixels
        self._engine = engine
        self._crop = load_cropper(self.prompting)
        self._lock = threading.Lock()

    @property
    def explain_adds(self) -> tuple[str, ...]:
        return explained_fields(self.prompting)

    @default_torch_state()
    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        pairs = [replace(pair, images=self._crop(pair.images, pair.marked)) for pair in pairs]
        with self._lock:
            return ask_engine(self._engine, self.prompting, pairs, explain)


def ask_engine(
    engine: Engine, prompting: Prompting, pairs: list[JudgeInput], explain: bool
) -> list[Outcome]:
    """Hold one conversation per pair. Each round of their requests is one batch."""
    conversations = [converse(prompting, pair, explain) for pair in pairs]
    steps: list[Any] = [attempt(next, conversation) for conversation in conversations]
    while waiting := [i for i, step in enumerate(steps) if isinstance(step, ChatRequest)]:
        for i, reply in zip(waiting, engine.complete([steps[i] for i in waiting]), strict=True):
            failed = isinstance(reply, PairError)
            steps[i] = reply if failed else attempt(advance, conversations[i], reply)
    return steps
