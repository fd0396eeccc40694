"""The interface that every judge has."""

from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from PIL.Image import Image

from sics.chat.prompts import check_references
from sics.errors import InputError, PairError, attempt
from sics.images.copies import is_copy
from sics.images.loading import ImageSource
from sics.images.pixels import Array
from sics.io.files import digest
from sics.judges.named_subjects import check_names, join_subjects, split_by_subject
from sics.records import Verdict
from sics.references import Reference, all_cut, as_reference, load_reference, uncut
from sics.rubric import DEFAULT_MAX_PIXELS, Prompting, Rubric
from sics.runtime.threads import prefetch_map

References = ImageSource | Reference | Sequence[ImageSource | Reference] | None
Outcome = Verdict | PairError
Question = tuple[References, ImageSource] | tuple[References, ImageSource, str | None]
"""The third item is the prompt that the image was generated from."""

_IMAGE_CACHE_SIZE = 16
_INSIST = "An earlier reply left out the score. Give the score this time, even if you are unsure."


@dataclass(frozen=True)
class JudgeInput(Sequence[Image]):
    """One pair as a judge receives it: upright RGB images within the judge's pixel budget.

    It is also a sequence of its images, because subclasses from earlier releases expect that.

    Attributes:
        images: The references, then the generated image.
        prompt: The text that the image was generated from, if the judge `reads_prompt`.
        marked: Whether each reference was cut to a box or a mask. The generated image is whole.
        is_copy: Whether the generated image is a copy of a reference. The verdict gets this too.

    Example:
        >>> same_size = pair.references[0].size == pair.generated.size
    """

    images: Sequence[Image]
    prompt: str | None = None
    marked: bool = False
    is_copy: bool = False

    @property
    def references(self) -> Sequence[Image]:
        return self.images[:-1]

    @property
    def generated(self) -> Image:
        return self.images[-1]

    def __getitem__(self, index: Any) -> Any:
        return self.images[index]

    def __len__(self) -> int:
        return len(self.images)


def prompt_of(images: Sequence[Image]) -> str | None:
    return images.prompt if isinstance(images, JudgeInput) else None


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __str__(self) -> str:
        return f"{self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"


class Judge(ABC):
    """Scores a generated image against its references. `sics.load_judge` returns one.

    To write your own, subclass it and define `judge_pair`, or `judge_batch` for a batched model.

    Example:
        >>> class SameSize(sics.Judge):
        ...     def judge_pair(self, pair, explain):
        ...         return sics.Verdict(score=float(pair.generated.size == pair.references[0].size))
        >>> SameSize().score("ref.png", "out.png").score
    """

    name: str
    """Written into each verdict. The default is the name of the class."""
    max_pixels: int = DEFAULT_MAX_PIXELS
    batch_size = 16
    identity: str | None = None
    """The cache key. It must change whenever verdicts could change. None disables the cache."""
    served_as: str | None = None
    """Set if `identity` cannot tell the weights. Verdicts are then reused only for one output."""
    prompting: Prompting | None = None
    """How a chat model is prompted. None for other judges."""
    usage: Usage | None = None
    """The tokens that an endpoint has counted so far."""
    trained_for: Rubric | None = None
    """The rubric that it is known to have been trained on."""
    follows_rubrics = False
    """Whether it reads the rubric's text, so that `under` can give it another rubric."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = getattr(cls, "name", cls.__name__)

    @property
    def rubric(self) -> Rubric | None:
        """The rubric that defines the scale of its scores. None for a baseline."""
        return self.prompting.rubric if self.prompting else self.trained_for

    @property
    def learned(self) -> tuple[Rubric, ...]:
        """All the rubrics that it is known to have been trained on. `under` chooses among them."""
        if not self.trained_for:
            return ()
        return (self.prompting and self.prompting.learned) or (self.trained_for,)

    @property
    def reads_prompt(self) -> bool:
        return bool(self.rubric and self.rubric.roles.prompt is not None)

    @property
    def explain_adds(self) -> tuple[str, ...] | None:
        """The verdict's fields that `explain` fills in. None if it may also change the score."""
        return None

    def score(
        self,
        reference: References,
        generated: ImageSource,
        *,
        explain: bool = False,
        prompt: str | None = None,
    ) -> Verdict:
        """Score one pair.

        Args:
            reference: An image or a list of images. Each is a path, bytes, a PIL image, a NumPy
                array, a torch tensor or a `Reference`. Pass None if the rubric takes no reference.
            generated: The image to judge.
            explain: Whether to add an explanation.
            prompt: The text that the image was generated from, if the rubric reads it.

        Returns:
            The verdict. If the pair cannot be scored, `score` is None and `error` says why.

        Example:
            >>> judge.score("ref.png", "out.png", explain=True).score
        """
        return self.score_batch([(reference, generated, prompt)], explain=explain)[0]

    def score_batch(self, pairs: Iterable[Question], *, explain: bool = False) -> list[Verdict]:
        """Score several pairs. Nothing is stored on disk.

        Args:
            pairs: Tuples of `(reference, generated)` or `(reference, generated, prompt)`, with
                the values that `score` takes.
            explain: Whether to add explanations.

        Returns:
            One verdict per pair, in order.

        Example:
            >>> verdicts = judge.score_batch(("ref.png", image) for image in images)
        """
        verdicts: dict[int, Verdict] = {}
        copies: dict[int, bool] = {}
        names: list[list[str | None]] = []

        def one_per_subject() -> Iterator[Question]:
            for pair in pairs:
                subjects = split_by_subject(as_batch(pair[0]))
                names.append(list(subjects))
                prompt = pair[2] if len(pair) > 2 else None
                yield from ((references, pair[1], prompt) for references in subjects.values())

        def usable() -> Iterator[tuple[int, JudgeInput]]:
            for index, pair in enumerate(self.load(one_per_subject())):
                if isinstance(pair, PairError):
                    verdicts[index] = self.verdict(pair)
                else:
                    copies[index] = pair.is_copy
                    yield index, pair

        for index, outcome in self.judge_each(usable(), explain):
            verdicts[index] = self.verdict(outcome)
            verdicts[index].is_copy = copies[index]
        in_order = (verdicts[index] for index in range(len(verdicts)))
        return [join_subjects({name: next(in_order) for name in row}) for row in names]

    def insisting(self) -> Self:
        """A copy whose prompt insists on a score, to retry a pair that got none."""
        assert self.prompting
        rubric = self.prompting.rubric
        text = f"{rubric.text}\n{_INSIST}"
        return self._with_rubric(rubric.model_copy(update={"text": text}), _INSIST)

    def under(self, rubric: Rubric) -> Self:
        """This chat model with another rubric, regardless of the one it was trained on."""
        return self if rubric == self.rubric else self._with_rubric(rubric, rubric)

    def known_as(self, name: str) -> Self:
        """Where the weights are unknown, another name from the user means another model."""
        if not self.served_as:
            return self
        other = copy(self)
        other.served_as = digest(self.served_as, name)
        return other

    def _with_rubric(self, rubric: Rubric, change: object) -> Self:
        assert self.prompting
        other = copy(self)
        other.prompting = self.prompting.with_rubric(rubric)
        other.identity = self.identity and digest(self.identity, change)
        return other

    def load(self, pairs: Iterable[Question]) -> Iterator[JudgeInput | PairError]:
        """Each pair's images, decoded in threads ahead of the model."""
        read = lru_cache(_IMAGE_CACHE_SIZE)(partial(load_reference, max_pixels=self.max_pixels))
        return prefetch_map(partial(attempt, self._load, read), pairs, 2 * self.batch_size)

    def _load(self, read: Callable[[Reference], Image], pair: Question) -> JudgeInput:
        references, prompt = as_batch(pair[0]), pair[2] if len(pair) > 2 else None
        if self.reads_prompt and not prompt:
            raise PairError(f'{self.name} needs the "prompt" that the image was generated from')
        self._check_references(len(references))
        check_names(references)
        if isinstance(pair[1], Reference):
            raise PairError("only a reference can have marks. Give the generated image by itself.")

        def load(source: Reference) -> Image:
            return read(source) if _is_on_disk(source) else load_reference(source, self.max_pixels)

        images = [load(as_reference(source)) for source in [*references, pair[1]]]
        copied = is_copy([*images[:-1], *map(load, uncut(references))], images[-1])
        return JudgeInput(
            images, prompt if self.reads_prompt else None, all_cut(references), copied
        )

    def judge_each(
        self, pairs: Iterator[tuple[int, JudgeInput]], explain: bool
    ) -> Iterator[tuple[int, Outcome]]:
        """Each numbered pair's outcome as soon as it is known, in any order."""
        while batch := dict(islice(pairs, self.batch_size)):
            yield from zip(batch, self._judge(list(batch.values()), explain), strict=True)

    def verdict(self, outcome: Outcome) -> Verdict:
        if isinstance(outcome, PairError):
            outcome = Verdict(score=None, error=str(outcome))
        return outcome.model_copy(update={"judge": self.name})

    def judge_pair(self, pair: JudgeInput, explain: bool) -> Verdict | float:
        """Define this in a subclass. Callers use `score`, which loads the images first.

        Args:
            pair: The loaded images.
            explain: Whether the caller wants an explanation.

        Returns:
            A verdict, or only its score. Raise `PairError` to leave this pair unscored.

        Example:
            >>> def judge_pair(self, pair, explain):
            ...     return my_model(pair.references[0], pair.generated)
        """
        raise InputError(f"{type(self).__name__} must define judge_pair or judge_batch.")

    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        """Define this in place of `judge_pair` to score up to `batch_size` pairs in one call.

        Args:
            pairs: The loaded pairs.
            explain: Whether the caller wants explanations.

        Returns:
            For each pair, in order, a `Verdict`, only its score, or a `PairError`.

        Example:
            >>> def judge_batch(self, pairs, explain):
            ...     return [sics.Verdict(score=score) for score in my_model(pairs)]
        """
        return [_as_outcome(attempt(self.judge_pair, pair, explain)) for pair in pairs]

    def _judge(self, pairs: Sequence[Sequence[Image]], explain: bool) -> list[Outcome]:
        """Subclasses from earlier releases override this, and their callers pass plain lists."""
        inputs = [pair if isinstance(pair, JudgeInput) else JudgeInput([*pair]) for pair in pairs]
        return list(map(_as_outcome, self.judge_batch(inputs, explain)))

    def _check_references(self, count: int) -> None:
        """Raise `PairError` if this judge cannot take that many references."""
        if self.rubric:
            check_references(self.rubric, count)
        elif not count:
            raise PairError(f"{self.name} needs a reference image")


def _as_outcome(result: Outcome | float) -> Outcome:
    return result if isinstance(result, Outcome) else Verdict(score=float(result))


def _is_on_disk(source: Reference) -> bool:
    return isinstance(source.image, str | Path) and isinstance(source.mask, str | Path | None)


def as_batch(references: References) -> list[ImageSource | Reference]:
    """The items of a sequence or of a stacked array. Any other value is the only item."""
    if references is None:
        return []
    if isinstance(references, str | bytes):
        return [references]
    stacked = isinstance(references, Array) and len(references.shape) == 4
    return list(references) if stacked or isinstance(references, Sequence) else [references]  # type: ignore[arg-type]
