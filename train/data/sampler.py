"""Which examples make up each step, and which rank and forward pass takes each of them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from sics.errors import InputError
from sics.recipe import AUTO, Recipe
from sics.runtime.logs import log

_FEW_STEPS = 100
# What `auto` aims for, and its limits. None of these has been tuned on a 7B model.
_STEPS = 300
_MIN_EPOCHS, _MAX_EPOCHS = 3, 10
_MIN_BATCH, _MAX_BATCH = 4, 256
_USUAL_RATE, _USUAL_BATCH, _MAX_RATE = 1e-4, 16, 2e-4


@dataclass(frozen=True)
class BatchPlan:
    """The sizes of a run. It resolves the recipe's `auto` values."""

    recipe: Recipe
    examples: int
    processes: int

    @property
    def fitted_recipe(self) -> Recipe:
        """The recipe with a number for each `auto`."""
        values = {"global_batch_size": self.global_batch_size, "learning_rate": self.learning_rate}
        return self.recipe.model_copy(update=values | {"epochs": self._exact_epochs})

    @property
    def global_batch_size(self) -> int:
        """For `auto`, the largest that gives enough steps, with a power of 2 for each process."""
        recipe = self.recipe
        if recipe.global_batch_size != AUTO:
            return recipe.global_batch_size
        epochs = _MIN_EPOCHS if recipe.epochs == AUTO else recipe.epochs
        wanted = min(max(epochs * (self.examples + self.pairings) / _STEPS, _MIN_BATCH), _MAX_BATCH)
        each = 2 ** max(0, math.floor(math.log2(wanted / self.processes)))
        return self.processes * (each - each % min(each, recipe.batch_size))

    @property
    def learning_rate(self) -> float:
        """For `auto`, it grows with the square root of the batch size, as is usual for Adam."""
        if self.recipe.learning_rate != AUTO:
            return self.recipe.learning_rate
        rate = _USUAL_RATE * math.sqrt(self.global_batch_size / _USUAL_BATCH)
        return round(min(rate, _MAX_RATE), 6)

    @property
    def _exact_epochs(self) -> float:
        if self.recipe.epochs != AUTO:
            return self.recipe.epochs
        return min(max(math.ceil(_STEPS / self.steps_per_epoch), _MIN_EPOCHS), _MAX_EPOCHS)

    def check(self) -> None:
        """Refuse a global batch that does not split evenly."""
        total, processes, size = self.global_batch_size, self.processes, self.micro_batch_size
        if total % processes:
            raise InputError(
                f"global_batch_size ({total}) does not divide among {processes} processes. "
                f"Set it to a multiple of {processes}, or change the number of processes."
            )
        if total % (size * processes):
            fitting = max(n for n in range(1, size) if total % (n * processes) == 0)
            raise InputError(
                f"global_batch_size ({total}) must be a multiple of batch_size ({size}) times the "
                f"number of processes ({processes}). Set batch_size={fitting}."
            )

    @property
    def micro_batch_size(self) -> int:
        """The number of examples per forward pass."""
        return min(self.recipe.batch_size, self.global_batch_size // self.processes)

    @property
    def accumulation(self) -> int:
        return self.global_batch_size // (self.micro_batch_size * self.processes)

    @property
    def pairings(self) -> int:
        """The number of pseudo-labelled pairs that are added to the examples in each epoch."""
        return round(self.recipe.lite_pairs * self.examples)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil((self.examples + self.pairings) / self.global_batch_size)

    @property
    def epochs(self) -> int:
        """The number of epochs, including a partial last one."""
        return math.ceil(self.steps / self.steps_per_epoch)

    @property
    def steps(self) -> int:
        return self.recipe.max_steps or math.ceil(self._exact_epochs * self.steps_per_epoch)

    def validates_at(self, step: int) -> bool:
        return step == self.steps or step % (self.recipe.eval_steps or self.steps_per_epoch) == 0

    def warn_of_few_steps(self) -> None:
        if self.recipe.max_steps is None and self.steps < _FEW_STEPS:
            recipe = self.recipe.model_copy(update={"global_batch_size": AUTO, "epochs": AUTO})
            steps = replace(self, recipe=recipe).steps
            fix = f"global_batch_size=auto epochs=auto learning_rate=auto would give {steps}."
            log.warning(
                f"{self.examples} examples make only {self.steps} steps, which may be too few to "
                f"learn. {fix if steps > self.steps else 'Add pairs, or raise epochs.'}"
            )


@dataclass(frozen=True)
class GlobalBatchSampler:
    """One rank's batches of the current epoch, as indices.

    A step contains the same examples for any number of ranks. Accelerate would fill an epoch's
    last step with repeats; here a rank with nothing left gets an empty batch.
    """

    schedule: BatchPlan
    rank: int
    steps_done: Callable[[], int]
    references: Sequence[Hashable] = ()
    """The references of the examples, then of each epoch's pseudo-labelled pairs, for grouping."""

    def _starts(self) -> range:
        plan = self.schedule
        return range(0, plan.examples + plan.pairings, plan.micro_batch_size * plan.processes)

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[list[int]]:
        import torch

        schedule, size = self.schedule, self.schedule.micro_batch_size
        epoch = self.steps_done() // schedule.steps_per_epoch
        generator = torch.Generator().manual_seed(schedule.recipe.seed + epoch)
        order = torch.randperm(schedule.examples + schedule.pairings, generator=generator)
        order[order >= schedule.examples] += epoch * schedule.pairings
        indices = order.tolist()
        if schedule.recipe.group_size > 1:
            groups = self._groups(indices, schedule.recipe.group_size)
            shuffled = torch.randperm(len(groups), generator=generator)
            indices = [index for group in shuffled for index in groups[group]]
            for at in range(0, len(indices), schedule.global_batch_size):
                step = slice(at, at + schedule.global_batch_size)
                indices[step] = _fitted(self._groups(indices[step], size), size)
        for start in self._starts():
            yield indices[start + self.rank * size : start + (self.rank + 1) * size]

    def _groups(self, order: list[int], size: int) -> list[list[int]]:
        """Groups of up to `size` examples that have the same references."""
        sharing = defaultdict(list)
        for index in order:
            sharing[self.references[index]].append(index)
        return [ids[at : at + size] for ids in sharing.values() for at in range(0, len(ids), size)]


def _fitted(groups: list[list[int]], size: int) -> list[int]:
    """One step's examples, in an order in which few groups are split between forward passes."""
    if sum(map(len, groups)) <= size:
        return [index for group in groups for index in group]
    order: list[int] = []
    while groups:
        room = size - len(order) % size
        group = max(groups, key=lambda group: len(group) * (len(group) <= room))
        order += group[:room]
        del group[:room]
        groups = [*filter(None, groups)]
    return order
