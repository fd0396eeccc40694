"""Keeps the answers in the rated pairs file itself, so that it is complete at every moment."""

import os
from collections.abc import Container, Sequence
from pathlib import Path

from sics.errors import InputError
from sics.io.files import staged
from sics.io.jsonl import to_lines
from sics.io.outputs import protect
from sics.pairs import pair_files, pair_row, read_pairs
from sics.preferences import Preference, choices_in, preferences_of, set_preferences
from sics.records import Pair, Rating
from sics.rubric import Rubric, load_rubric
from sics.subjects import subject_key

from .questions import RatingQuestion

Answer = Rating | Preference
ANSWERED_AT = "rated_at"


class AnswerStore:
    """The file has the pairs that were answered, with their labels, and all that it had before."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        path: Path,
        rubric: Rubric | None = None,
        overwrite: bool = False,
        absolute: Container[Path] = (),
    ) -> None:
        self._absolute = absolute
        self._pairs, self._path = {pair.id: pair for pair in pairs}, path
        self._rubric, self._overwrite = rubric or load_rubric(), overwrite
        self._lines: dict[str, str] = {}
        self._rivals: dict[str, set[str]] = {}
        self._kept: set[str] = set()
        """The pairs that stay in the file even with no answer, such as those of a teacher."""

    def resume(self) -> None:
        """Read the answers that the file already has."""
        rows = self._saved()
        for saved in rows:
            pair = self._pairs.setdefault(saved.id, saved)  # it stays, although it is not asked
            pair.others.update(saved.others | pair.others)
            for name in "subject", "other_subjects", "generator", "prompt":
                setattr(pair, name, getattr(pair, name) or getattr(saved, name))
            pair.ratings = saved.ratings
            set_preferences(pair, preferences_of(saved))
            self._remember(pair)
        answered = {pair.id for pair in self.rated}
        self._kept = {
            saved.id
            for saved in rows
            if saved.id not in answered or any(r.source != "human" for r in saved.ratings)
        }

    def _saved(self) -> list[Pair]:
        path = self._path
        try:
            rows = read_pairs(path) if path.exists() and path.stat().st_size else []
        except InputError as error:
            protect(path, f"cannot be resumed ({error.problems[0].rstrip('.')})", self._overwrite)
            return []
        shared = [saved for saved in rows if saved.id in self._pairs]
        other = [saved.id for saved in shared if _files(self._pairs[saved.id]) != _files(saved)]
        if rows and len(other) == len(shared):
            protect(path, "has none of these pairs, and its labels would be lost", self._overwrite)
            return []
        if other:
            raise InputError(f"{path} has other images for {other[0]!r}. Choose another --out.")
        return rows

    @property
    def rated(self) -> list[Pair]:
        wanted = {name for name, rivals in self._rivals.items() for name in (name, *rivals)}
        return [pair for name, pair in self._pairs.items() if name in wanted or name in self._kept]

    def answers(self, question: RatingQuestion) -> dict[str, Answer]:
        """People's answers, by the key of the rater's name."""
        given: list[Answer] = [r for r in question.pairs[0].ratings if self._is_under_rubric(r)]
        if len(question.pairs) > 1:
            given = [choice.preference for choice in choices_in(question.pairs)]
        return {subject_key(label.rater): label for label in given if label.source == "human"}

    def save(self, question: RatingQuestion, rater: str, answer: Answer | None) -> None:
        """Replace the rater's answer, or remove it. If the write fails, nothing changes."""
        pair, old = question.pairs[0], self.answers(question).get(rater)
        ratings, preferences = pair.ratings, preferences_of(pair)
        pair.ratings = [r for r in [*ratings, answer] if isinstance(r, Rating) and r is not old]
        kept = [preference for preference in preferences if preference != old]
        set_preferences(pair, [*kept, answer] if isinstance(answer, Preference) else kept)
        try:
            self._remember(pair)
            self._write()
        except BaseException:
            pair.ratings = ratings
            set_preferences(pair, preferences)
            self._remember(pair)
            raise

    def _is_under_rubric(self, rating: Rating) -> bool:
        """A rating under another rubric answers another question, so it is never replaced."""
        if rating.rubric:
            return rating.rubric == self._rubric.name
        return set(self._rubric.dimensions) <= set(rating.dimensions or ())

    def _remember(self, pair: Pair) -> None:
        self._lines.pop(pair.id, None)
        self._rivals.pop(pair.id, None)
        preferences = preferences_of(pair)
        if preferences or any(rating.source == "human" for rating in pair.ratings):
            self._rivals[pair.id] = {preference.against for preference in preferences}

    def _write(self) -> None:
        folder, pairs = self._path.parent, self.rated
        for pair in pairs:
            if pair.id not in self._lines:
                self._lines[pair.id] = to_lines([pair_row(pair, folder, self._absolute)])
        with (
            staged(folder, self._path.name) as scratch,
            (scratch / self._path.name).open("wb") as file,
        ):
            file.writelines(self._lines[pair.id].encode() for pair in pairs)
            file.flush()
            os.fsync(file.fileno())


def _files(pair: Pair) -> list[Path]:
    return [path.resolve() for path in pair_files(pair)]
