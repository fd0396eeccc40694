"""Runs a model in batches: they fit in memory, change no result, and skip what was just done."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sics.errors import SicsError
from sics.runtime.logs import log

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_GPU_PASS_SIZE = 8
_REMEDIES = (
    "Stop other programs that use the device, try --precision bf16 or nf4 for a vision-language "
    "model, or use a larger device. `sics serve --tensor-parallel-size` splits a model over GPUs."
)


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError for a CPU and for MPS."""
    signs = ("out of memory", "can't allocate memory")
    by_text = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return by_text or isinstance(error, MemoryError)


@contextmanager
def explaining_no_room(what: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise SicsError(f"out of memory: {what} does not fit. {_REMEDIES}") from error


def in_batches_that_fit(
    run: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> tuple[list[Result], int]:
    """Run all the items at once, and halve the batch while memory runs out. Return its size too."""
    results: list[Result] = []
    size = len(items)
    while batch := items[len(results) :][:size]:
        with explaining_no_room("even one pair"):
            try:
                results += run(batch)
                continue
            except (MemoryError, RuntimeError) as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
        # Only here is the error gone, with the tensors that its traceback held.
        size = (len(batch) + 1) // 2
        log.warning(f"out of memory. Continuing with a batch size of {size}.")
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
    return results, size


def pass_size(device: "torch.device") -> int:
    """One image keeps a CPU busy."""
    return 1 if device.type == "cpu" else _GPU_PASS_SIZE


def in_passes(
    encode: Callable[..., Iterable[Result]],
    inputs: Sequence[Mapping[str, "torch.Tensor"]],
    device: "torch.device",
) -> list[Result]:
    """The result of each input, which is a batch of one. `encode` gives one result per row.

    A GPU chooses its kernels by the shape, and they round differently. So a short pass is filled
    up with copies.
    """
    import torch

    by_shape = defaultdict(list)
    for index, tensors in enumerate(inputs):
        by_shape[*(tensor.shape for tensor in tensors.values())].append(index)
    results: dict[int, Result] = {}
    size = pass_size(device)
    for indices in by_shape.values():
        for start in range(0, len(indices), size):
            part = indices[start : start + size]
            rows = [inputs[index] for index in part + part[:1] * (size - len(part))]
            batch = {name: torch.cat([row[name] for row in rows]).to(device) for name in rows[0]}
            results.update(zip(part, encode(**batch), strict=False))
    return [results[index] for index in range(len(inputs))]


class BatchCache(Generic[Result]):
    """`functools.lru_cache` for results that are computed in batches, and found by a given key."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._slot: Callable[[Hashable], list[Result]] = lru_cache(size)(lambda _: [])

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A pickled cache is empty."""
        return type(self), (self._size,)

    def find_all(
        self, items: Mapping[Any, Item], compute: Callable[[list[Item]], Iterable[Result]]
    ) -> dict[Any, Result]:
        """The result for each key. `compute` gets the items whose keys are new."""
        slots = {key: self._slot(key) for key in items}
        new = [key for key, slot in slots.items() if not slot]
        for key, result in zip(new, compute([items[key] for key in new]), strict=True):
            slots[key].append(result)
        return {key: slot[0] for key, slot in slots.items()}

    def find(self, key: Hashable, make: Callable[[], Result]) -> Result:
        if not (slot := self._slot(key)):
            slot.append(make())
        return slot[0]
