"""What the judges that run a model in this process share."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from PIL.Image import Image

from sics.judges.base import Judge, Outcome
from sics.runtime.batches import in_batches_that_fit


class InProcessJudge(Judge):
    """Its pickle holds no weights: they are loaded again."""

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

    def _judge(self, pairs: Sequence[Sequence[Image]], explain: bool) -> list[Outcome]:
        outcomes, size = in_batches_that_fit(partial(super()._judge, explain=explain), pairs)
        if size < len(pairs):
            self.batch_size = size
        return outcomes


class TorchJudge(InProcessJudge):
    """It ignores the caller's torch state."""

    def _judge(self, pairs: Sequence[Sequence[Image]], explain: bool) -> list[Outcome]:
        from sics.runtime.torch_state import default_torch_state

        with default_torch_state():
            return super()._judge(pairs, explain)
