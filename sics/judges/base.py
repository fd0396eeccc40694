"""The interface that every judge has."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

from sics.chat.prompts import check_references
from sics.chat.protocol import Usage
from sics.errors import InputError, PairError, attempt
from sics.images.loading import ImageSource
from sics.images.pixels import Array
from sics.io.files import digest
from sics.records import Verdict
from sics.references import Reference
from sics.rubric import DEFAULT_MAX_PIXELS, Prompting, Rubric
from sics.scoring.runner import JudgeInput, Outcome, Runner, ScoringRequest, Task, require_generated
from sics.statistics import rescale

References = ImageSource | Reference | Sequence[ImageSource | Reference] | None
PairTuple = tuple[References, ImageSource] | tuple[References, ImageSource, str | None]
"""The third item is the prompt that the image was generated from."""

_INSIST = "An earlier reply left out the score. Give the score this time, even if you are unsure."
_ROUNDING = 0.01


class Judge:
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

    def score_batch(self, pairs: Iterable[PairTuple], *, explain: bool = False) -> list[Verdict]:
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
        requests = (ScoringRequest(tuple(as_batch(pair[0])), *pair[1:]) for pair in pairs)
        # A list tells the runner which files come again. A generator may be too long to hold.
        given = list(requests) if isinstance(pairs, Sequence) else requests
        Runner(self.as_task(explain)).run(given, verdicts.__setitem__)
        return [verdicts[position] for position in range(len(verdicts))]

    def as_task(self, explain: bool = False) -> Task:
        """What the runner needs to score pairs with this judge."""
        return Task(
            self.name,
            lambda pairs: list(map(_as_outcome, self.judge_batch(list(pairs), explain))),
            self.max_pixels,
            self.batch_size,
            check=self._check_request,
            reads_prompt=self.reads_prompt,
            identity=self.identity,
            served_as=self.served_as,
            explain=explain,
            explain_adds=self.explain_adds,
            usage=self.usage,
            keep_batch_size=partial(setattr, self, "batch_size"),
        )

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

    def _check_request(self, request: ScoringRequest) -> None:
        require_generated(request)
        if self.reads_prompt and not request.prompt:
            raise PairError(f'{self.name} needs the "prompt" that the image was generated from')
        self._check_references(len(request.reference))

    def _check_references(self, count: int) -> None:
        """Raise `PairError` if this judge cannot take that many references."""
        if self.rubric:
            check_references(self.rubric, count)
        elif not count:
            raise PairError(f"{self.name} needs a reference image")


class PickledWithoutWeights:
    """A pickle holds the arguments and the public attributes. The weights are loaded again."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        judge = super().__new__(cls)
        judge._arguments = arguments, options
        return judge

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, options = self._arguments
        settings = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return partial(type(self), **options), arguments, settings

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def _as_outcome(result: Outcome | float) -> Outcome:
    return result if isinstance(result, Outcome) else Verdict(score=float(result))


def as_batch(references: References) -> list[ImageSource | Reference]:
    """The items of a sequence or of a stacked array. Any other value is the only item."""
    if references is None:
        return []
    if isinstance(references, str | bytes):
        return [references]
    stacked = isinstance(references, Array) and len(references.shape) == 4
    return list(references) if stacked or isinstance(references, Sequence) else [references]  # type: ignore[arg-type]


def share_of_scale(judge: Judge, score: float) -> float:
    """A score from 0 to 1. A judge with no rubric gives a cosine, and a negative one counts as 0.

    A score beyond the scale is refused, because clipping would make different scores equal.
    """
    share = rescale(score, judge.rubric.scale if judge.rubric else (0, 1), (0, 1))
    if not (0 if judge.rubric else -1) - _ROUNDING <= share <= 1 + _ROUNDING:
        raise off_its_scale(judge, score)
    return min(max(share, 0), 1)


def off_its_scale(judge: Judge, score: float) -> InputError:
    low, high = judge.rubric.scale if judge.rubric else (0, 1)
    return InputError(
        f"{judge.name} gave {score:g}, but its scale is taken to be {low} to {high}. Map its "
        "scores onto that, or set its trained_for to a rubric with its scale, such as "
        'sics.load_rubric("sics").'
    )
