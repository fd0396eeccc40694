"""Distillation: teachers score and explain pairs, and their verdicts become ratings."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sics.errors import InputError
from sics.images.folders import images_in
from sics.io.jsonl import read_text
from sics.judges.base import Judge
from sics.pairs import model_rating
from sics.records import Pair, Rating, Score
from sics.rubric import Rubric
from sics.runtime.logs import printable
from sics.scoring.run import CappedCalls
from sics.scoring.runner import ScoringRequest

CAPTION_SUFFIX = ".txt"


@dataclass
class Labelling:
    """One call asks one teacher about one pair. A cached answer, even unscored, needs no call."""

    pairs: list[Pair]
    teachers: Mapping[str, Judge]
    also_rated: bool = False
    """Whether to label the pairs that people have rated too."""
    calls: int = 0

    def __post_init__(self) -> None:
        rubrics = {name: _rubric_of(name, judge) for name, judge in self.teachers.items()}
        if len(set(rubrics.values())) > 1:
            raise InputError(f"{' and '.join(rubrics)} do not share a rubric. Give one --rubric.")
        self._rubric = next(iter(rubrics.values()))

    @property
    def needs_references(self) -> bool:
        return self._rubric.roles.reference is not None

    def calls_due(self) -> dict[str, int]:
        """The number of calls per teacher, not counting retries for replies with no score."""
        due = {name: CappedCalls(0) for name in self.teachers}
        for name, calls in due.items():
            self._ask(name, self._pending(name), calls)
        return {name: calls.prevented for name, calls in due.items()}

    def planned(self) -> Iterator[Pair]:
        """The pairs as they would be if each teacher gave every rating. The scores are 0."""
        pending = {name: set(map(id, self._pending(name))) for name in self.teachers}
        for pair in self.pairs:
            due = [
                Rating(rater=name, score=0, source="model", rubric=self._rubric.name)
                for name in self.teachers
                if id(pair) in pending[name]
            ]
            yield pair.model_copy(update={"ratings": [*pair.ratings, *due]})

    def label(self, max_calls: int | None = None) -> Counter[str]:
        """Add the ratings. Returns how many were made, and why the others were not."""
        outcomes: Counter[str] = Counter()
        calls = CappedCalls(max_calls, self.calls)
        for name in self.teachers:
            pending = self._pending(name)
            rows, self.calls = self._ask(name, pending, calls), calls.made
            for pair in pending:
                outcomes[self._record(pair, name, rows[pair.id])] += 1
        return outcomes

    def _pending(self, name: str) -> list[Pair]:
        def is_pending(pair: Pair) -> bool:
            human_rated = any(rating.source == "human" for rating in pair.ratings)
            rubrics = {rating.rubric for rating in pair.ratings if rating.rater == name}
            labelled = not rubrics.isdisjoint([None, self._rubric.name])
            return not labelled and (self.also_rated or not human_rated)

        return list(filter(is_pending, self.pairs))

    def _ask(self, name: str, pairs: list[Pair], calls: CappedCalls) -> dict[str, Score]:
        requests = list(map(ScoringRequest.of, pairs))
        if not self.needs_references:
            requests = [request._replace(reference=()) for request in requests]
        return calls.score(self.teachers[name], requests)

    def _record(self, pair: Pair, name: str, row: Score) -> str:
        errors = pair.others.pop("unlabelled", None)
        errors = {k: v for k, v in errors.items() if k != name} if isinstance(errors, dict) else {}
        if row.score is None:
            errors[name] = row.error
        else:
            pair.ratings = [*pair.ratings, model_rating(name, row, self._rubric)]
        pair.others.update({"unlabelled": errors} if errors else {})
        return "rated" if row.score is not None else row.method or "failed"


def _rubric_of(name: str, judge: Judge) -> Rubric:
    if not judge.rubric:
        raise InputError(f"{name} gives no score on a rubric's scale, so it cannot be a teacher.")
    return judge.rubric


def read_image_set(folder: Path) -> list[Pair]:
    """One pair per image. `NAME.txt` beside `NAME.jpg` is its caption, and becomes its prompt."""
    pairs, root = [], folder.resolve()
    for image in images_in(folder, expected=[CAPTION_SUFFIX]):
        name, caption = image.relative_to(root), image.with_suffix(CAPTION_SUFFIX)
        if printable(name) != str(name):
            raise InputError(f"the name of {printable(image)} is not UTF-8 text. Rename it.")
        pairs.append(
            Pair(
                id=name.as_posix(),
                generated=image,
                subject=name.parent.as_posix() if name.parent.name else name.stem,
                prompt=" ".join(read_text(caption).split()) if caption.is_file() else None,
            )
        )
    return pairs
