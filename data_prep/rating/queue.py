"""Hands out questions to raters, takes their answers, and measures their agreement."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, combinations
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StrictInt, StringConstraints

from sics.errors import InputError, PairError
from sics.io.spreadsheets import plain_name
from sics.preferences import Preference, choices_in
from sics.records import Rating
from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.statistics import krippendorff_alpha
from sics.subjects import subject_key

from .questions import RatingQuestion
from .session import RatingSession
from .store import ANSWERED_AT, Answer, AnswerStore

# After this time, a question that is open in one window may go to another rater.
_LEASE_SECONDS = 120
# After this time, a question with an unreadable image is tried again.
_RETRY_SECONDS = 60
_ALREADY_ANSWERED = (
    "That pair already had an answer under your name, perhaps from another window. "
    "The first answer is kept. To change it, use Undo."
)


class NameTakenError(PairError):
    """The name differs only in its spelling from `name`, who may be another person."""

    def __init__(self, name: str) -> None:
        super().__init__(f"someone already rates as {name}. If that is not you, use another name")
        self.name = name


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
        self,
        questions: Sequence[RatingQuestion],
        store: AnswerStore,
        rubric: Rubric,
        session: RatingSession,
    ) -> None:
        self.questions = {question.token: question for question in questions}
        self._earlier = {question.token: set(store.answers(question)) for question in questions}
        """Who had answered in the input file. A new round asks the others again."""
        store.resume()
        self._store, self._rubric, self._lock = store, rubric, threading.Lock()
        self._answers = {question.token: store.answers(question) for question in questions}
        self._session, self._names = session, session.names
        given = (answer for answers in self._answers.values() for answer in answers.values())
        self._names.update({subject_key(answer.rater): answer.rater for answer in given})
        self._opened_at = dict.fromkeys(session.open, time.monotonic())
        self._failed_at: dict[str, float] = {}

    def resume(self, request: RaterRequest) -> dict[str, Any]:
        with self._lock:
            return self._view(self._identify(request))

    def answer(self, request: RaterRequest) -> dict[str, Any]:
        """An answer that is sent twice is stored once. No answer replaces another."""
        if not (question := self.questions.get(request.question or "")):
            raise PairError("this server does not have that question. Reload the page.")
        with self._lock:
            rater = self._identify(request)
            answer = self._read_answer(question, request.rater, request)
            if not (old := self._answers[question.token].get(rater)):
                self._save(question, rater, answer)
            elif old.model_dump(exclude={ANSWERED_AT}) != answer.model_dump(exclude={ANSWERED_AT}):
                return self._view(rater) | {"notice": _ALREADY_ANSWERED}
            return self._view(rater)

    def undo(self, request: RaterRequest) -> dict[str, Any]:
        """Take back an answer. The question is this rater's next, whoever else has answered it."""
        with self._lock:
            rater, token = self._identify(request), request.question or ""
            if token in self._own_times(rater):
                undone = self._session.undone.setdefault(rater, {})
                undone[token] = self._answers[token][rater].model_dump(mode="json")
                self._session.save()  # first, so that no crash leaves the answer in neither file
                self._save(self.questions[token], rater, None)
            return self._view(rater)

    def set_aside(self, token: str) -> None:
        """One of the question's images cannot be read, so nobody gets it for a while."""
        with self._lock:
            self._failed_at[token] = time.monotonic()

    def summary(self) -> list[str]:
        counts = defaultdict[str, int](int)
        for answers in self._answers.values():
            for rater in answers:
                counts[self._names[rater]] += 1
        answered = sum(map(self._is_answered, self._answers))
        by_rater = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        lines = [f"Answered: {answered} of {len(self.questions)}. By rater: {by_rater or 'none'}."]
        shared = [list(answers.values()) for answers in self._answers.values() if len(answers) > 1]
        ratings = [[a for a in answers if isinstance(a, Rating)] for answers in shared]
        start = f"Agreement on the {counted(len(shared), 'question')} that several raters answered:"
        if any(ratings):
            return [*lines, f"{start} {self._agreement(ratings)}"]
        if same := [
            first == second for s in self._shares() for first, second in combinations(s, 2)
        ]:
            figure = f"{fmean(same):.0%} of the time ({sum(same)} of {len(same)})"
            return [*lines, f"{start} two raters gave the same answer {figure}."]
        return [
            *lines,
            "The agreement is unknown, because no two raters have a question in common.",
        ]

    def _shares(self) -> Iterator[Iterable[float]]:
        """For each question: each person's choice, of which a tie is one."""
        for question in self.questions.values():
            choices = (c for c in choices_in(question.pairs) if c.source == "human")
            yield {subject_key(c.preference.rater): c.share for c in choices}.values()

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

    def _identify(self, request: RaterRequest) -> str:
        """`sics data import` would also take these spellings for one person."""
        if (name := request.rater) not in self._names.values():
            for other in self._names.values():
                if _loosely(other) == _loosely(name):
                    raise NameTakenError(other)
        self._names[rater := subject_key(name)] = name
        return rater

    def _own_times(self, rater: str) -> dict[str, str]:
        """When the rater gave each answer that can be taken back. The input file's cannot."""
        return {
            token: str(answers[rater].others[ANSWERED_AT])
            for token, answers in self._answers.items()
            if rater in answers.keys() - self._earlier[token]
            and ANSWERED_AT in answers[rater].others
        }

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
        own = {token for token, answers in self._answers.items() if rater in answers}
        undone = self._session.undone.get(rater, {})
        for token in own & undone.keys():
            del undone[token]
        remaining = [
            token
            for token, question in self.questions.items()
            if token not in own
            and (token in undone or question.is_shared or not self._is_answered(token))
        ]
        now, times = time.monotonic(), self._own_times(rater)
        failed = {token for token, at in self._failed_at.items() if now - at < _RETRY_SECONDS}
        readable = [token for token in remaining if token not in failed]
        view = {"done": len(own), "left": len(readable), "broken": len(remaining) - len(readable)}
        last = {"last": max(times, key=times.__getitem__, default=None)}
        question = self._lease(rater, readable)
        with suppress(OSError, InputError):  # on a full disk, the rater must still get a page
            self._session.save()
        if not question:
            return {**view, **last, "question": None, "summary": self.summary()}
        first, sides = question.pairs[0], question.sides(rater)
        references = range(len(first.reference))
        return {
            **view,
            **last,
            "question": question.token,
            "undone": _as_shown(undone[question.token], sides[0] is first)
            if question.token in undone
            else None,
            "explanation": undone.get(question.token, {}).get("explanation"),
            "references": list(references),
            "outputs": [len(references) + (side is not first) for side in sides],
            "prompt": first.prompt if self._rubric.roles.prompt is not None else None,
        }

    def _lease(self, rater: str, remaining: Sequence[str]) -> RatingQuestion | None:
        """The last question that the rater took back, or the open one, or one that nobody has."""
        now, opened, undone = time.monotonic(), self._session.open, self._session.undone
        own = [*reversed(undone.get(rater, {})), opened.pop(rater, "")]
        active = [name for name in opened if now - self._opened_at[name] < _LEASE_SECONDS]
        taken = {token for name in active for token in [opened[name], *undone.get(name, ())]}
        free = (t for t in remaining if self.questions[t].is_shared or t not in taken)
        if not (token := next(chain((t for t in own if t in remaining), free), None)):
            return None
        opened[rater], self._opened_at[rater] = token, now
        return self.questions[token]


def _loosely(name: str) -> str:
    return plain_name(name) or subject_key(name)


def _as_shown(answer: dict[str, Any], first_is_left: bool) -> str:
    """A stored answer in the page's words."""
    if (result := answer.get("result")) is None:
        scores = answer.get("dimensions") or {"": answer["score"]}
        return ", ".join(f"{name} {score:g}".strip() for name, score in scores.items())
    return "no difference" if result == "tie" else "AB"[(result == "win") != first_is_left]
