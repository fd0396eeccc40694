"""Hands out questions to raters, takes their answers, and measures their agreement."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StrictInt, StringConstraints

from sics.errors import PairError
from sics.preferences import Preference, choices_in, raters_agreement
from sics.records import Rating
from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.statistics import krippendorff_alpha
from sics.subjects import subject_key

from .questions import RatingQuestion
from .store import ANSWERED_AT, Answer, AnswerStore

# After this time, a question that is open in one window may go to another rater.
_LEASE_SECONDS = 120


class RaterRequest(BaseModel, extra="forbid"):
    rater: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    question: str | None = None
    score: StrictInt | None = None
    dimensions: dict[str, StrictInt] = {}
    choice: Literal["left", "right", "tie"] | None = None
    explanation: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] = ""


class QuestionQueue:
    """Each public method returns what the rater's page shows next."""

    def __init__(
        self, questions: Sequence[RatingQuestion], store: AnswerStore, rubric: Rubric
    ) -> None:
        self.questions = {question.token: question for question in questions}
        self._earlier = {question.token: set(store.answers(question)) for question in questions}
        """Who had answered in the input file. A new round asks the others again."""
        store.resume()
        self._store, self._rubric, self._lock = store, rubric, threading.Lock()
        self._answers = {question.token: store.answers(question) for question in questions}
        self._leases: dict[str, tuple[str, float]] = {}
        """By rater: the question that is open, and since when."""
        given = (answer for answers in self._answers.values() for answer in answers.values())
        self._names = {subject_key(answer.rater): answer.rater for answer in given}

    def resume(self, request: RaterRequest) -> dict[str, Any]:
        with self._lock:
            return self._view(subject_key(request.rater))

    def answer(self, request: RaterRequest) -> dict[str, Any]:
        """An answer that is sent twice is stored once."""
        if not (question := self.questions.get(request.question or "")):
            raise PairError("this server does not have that question. Reload the page.")
        with self._lock:
            name = self._names.setdefault(rater := subject_key(request.rater), request.rater)
            self._save(question, rater, self._read_answer(question, name, request))
            return self._view(rater)

    def undo(self, request: RaterRequest) -> dict[str, Any]:
        """Remove the rater's answer to the question, and show that question again."""
        with self._lock:
            rater, token = subject_key(request.rater), request.question or ""
            answer = self._answers.get(token, {}).get(rater)
            if not (answer and ANSWERED_AT in answer.others):
                return self._view(rater)
            self._save(self.questions[token], rater, None)
            self._leases[rater] = token, time.monotonic()
            return self._view(rater) | {"explanation": getattr(answer, "explanation", None)}

    def summary(self) -> list[str]:
        counts = defaultdict[str, int](int)
        for answers in self._answers.values():
            for rater in answers:
                counts[self._names[rater]] += 1
        answered = sum(map(self._is_answered, self._answers))
        by_rater = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        lines = [f"Answered: {answered} of {len(self.questions)}. By rater: {by_rater or 'none'}."]
        shared = [list(answers.values()) for answers in self._answers.values() if len(answers) > 1]
        choices = [c for c in choices_in(self._store.rated) if c.preference.source == "human"]
        ratings = [[a for a in answers if isinstance(a, Rating)] for answers in shared]
        start = f"Agreement on the {counted(len(shared), 'question')} that several raters answered:"
        if any(ratings):
            return [*lines, f"{start} {self._agreement(ratings)}"]
        if shared and (share := raters_agreement(choices)[0]) is not None:
            return [*lines, f"{start} two raters chose the same image {share:.0%} of the time."]
        return [
            *lines,
            "The agreement is unknown, because no two raters have a question in common.",
        ]

    def _agreement(self, ratings: Sequence[Sequence[Rating]]) -> str:
        def alpha(name: str) -> float | None:
            scores = [[(r.dimensions or {}).get(name, r.score) for r in given] for given in ratings]
            return krippendorff_alpha(scores)

        alphas = {name: alpha(name) for name in self._rubric.dimensions or [""]}
        if all(value is None for value in alphas.values()):
            return "every score was the same."
        figures = (
            ("unknown" if value is None else f"{value:.2f}") + (name and f" for {name}")
            for name, value in alphas.items()
        )
        return f"Krippendorff's α is {', '.join(figures)}. 1 is full, and 0 is chance."

    def _is_answered(self, token: str) -> bool:
        return not self._answers[token].keys() <= self._earlier[token]

    def _save(self, question: RatingQuestion, rater: str, answer: Answer | None) -> None:
        self._store.save(question, rater, answer)
        self._answers[question.token] = self._store.answers(question)

    def _read_answer(self, question: RatingQuestion, name: str, request: RaterRequest) -> Answer:
        fields: dict[str, Any] = {"rater": name, "source": "human"}
        fields[ANSWERED_AT] = datetime.now(UTC).isoformat(timespec="microseconds")
        fields |= {"explanation": request.explanation} if request.explanation else {}
        if len(question.pairs) == 1:
            return Rating(**self._read_scores(request), **fields)
        if not request.choice:
            raise PairError("choose left, right or tie")
        chosen = question.sides(subject_key(name))[request.choice == "right"]
        result = "win" if chosen is question.pairs[0] else "loss"
        fields["result"] = "tie" if request.choice == "tie" else result
        return Preference(against=question.pairs[1].id, **fields)

    def _read_scores(self, request: RaterRequest) -> dict[str, Any]:
        rubric = self._rubric
        scores = [request.dimensions.get(name) for name in rubric.dimensions] or [request.score]
        if not all(score in rubric.levels for score in scores):
            each = f" for each of {', '.join(rubric.dimensions)}" if rubric.dimensions else ""
            raise PairError(f"give a score from {rubric.scale[0]} to {rubric.scale[1]}{each}")
        return {
            "score": fmean(score or 0 for score in scores),
            "dimensions": {name: request.dimensions[name] for name in rubric.dimensions} or None,
            "rubric": rubric.name,
            "scale": rubric.scale,
        }

    def _view(self, rater: str) -> dict[str, Any]:
        own = {
            token: answers[rater] for token, answers in self._answers.items() if rater in answers
        }
        times = {t: str(a.others[ANSWERED_AT]) for t, a in own.items() if ANSWERED_AT in a.others}
        remaining = [
            token
            for token, question in self.questions.items()
            if token not in own and (question.is_shared or not self._is_answered(token))
        ]
        view = {"done": len(own), "left": len(remaining)}
        last = {"last": max(times, key=times.__getitem__, default=None)}
        if not (question := self._lease(rater, remaining)):
            return {**view, **last, "question": None, "summary": self.summary()}
        first, sides = question.pairs[0], question.sides(rater)
        references = range(len(first.reference))
        return {
            **view,
            **last,
            "question": question.token,
            "references": list(references),
            "outputs": [len(references) + (side is not first) for side in sides],
            "prompt": first.prompt if self._rubric.roles.prompt is not None else None,
        }

    def _lease(self, rater: str, remaining: Sequence[str]) -> RatingQuestion | None:
        """The rater's open question, or else the first one that no other rater has open."""
        now, (current, _) = time.monotonic(), self._leases.pop(rater, ("", 0))
        taken = {token for token, since in self._leases.values() if now - since < _LEASE_SECONDS}
        free = (t for t in remaining if self.questions[t].is_shared or t not in taken)
        if not (token := current if current in remaining else next(free, None)):
            return None
        self._leases[rater] = token, now
        return self.questions[token]
