"""The training batches that `Trainer` is given. At each step, those of all ranks have one size."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

from hf_reshard.stages.pack.row_shape import IGNORED_LABEL
from hf_reshard.training.group import Group
from hf_reshard.training.mixin.readers import OneReader, own_part
from hf_reshard.training.steps import filled

CollateFunction = Callable[[list[Any]], Any]


class TrainingBatches(ABC):
    """It has no `set_epoch`, since its loader keeps the epoch: after a change of ranks, `Trainer` can't tell it."""

    def __init__(self, loader: Any, to_device: Callable[[Any], Any]) -> None:
        self.loader, self._to_device = loader, to_device

    def __iter__(self) -> Iterator[Any]:
        return map(self._to_device, self._batches())

    @abstractmethod
    def _batches(self) -> Iterator[Any]: ...

    def __len__(self) -> int:
        return len(self.loader)

    def steps_left(self) -> int:
        return self.loader.steps_left()

    def state(self) -> dict[str, str]:
        self.loader.look_ahead()  # so that a state at an epoch's last step is that of the next epoch
        return self.loader.state_dict()

    def loaded(self, state: Any, batches_done: int) -> Self:
        """`batches_done` counts those of the whole run."""
        self.loader.load_state_dict(state)
        return self


class BatchesFromShares(TrainingBatches):
    """Each rank reads its own share."""

    def __init__(
        self,
        dataset: Any,
        size: int,
        ranks: Group | None,
        collate: CollateFunction,
        to_device: Callable[[Any], Any],
        options: dict[str, Any],
    ) -> None:
        """`options` are the loader's."""
        collate = options.pop("collate_fn", collate)
        options["even"] = options["even"] or "rebalance"  # a trainer's ranks can't take steps of their own
        # The other kinds of `even` end in batches of one size by themselves.
        if ranks and options["even"] == "lockstep" and not options.get("max_tokens"):
            collate = partial(_collate_filled, collate, size)
        super().__init__(dataset.loader(size, collate_fn=collate, **options), to_device)

    def _batches(self) -> Iterator[Any]:
        yield from self.loader


def _collate_filled(collate: CollateFunction, size: int, rows: list[Any]) -> Any:
    return collate(filled(rows, size))


def targets_in(batch: Any) -> int:
    """How many values a loss is the mean of: the batch's labels that count, or without those its rows."""
    labels = batch.get("shift_labels", batch.get("labels"))
    return len(next(iter(batch.values()))) if labels is None else int((labels != IGNORED_LABEL).sum())


class Repeats(NamedTuple):
    """How a trainer that generates wants its prompts. For `prompts=2, copies=3, uses=2` on two ranks:

    step    rank 0    rank 1
    0       a a a     b b b       it generates for these, and compares each prompt's completions
    1       a a a     b b b       it ignores these, and trains on more of those completions
    2       c c c     d d d
    """

    prompts: int  # rows of the dataset in a step of all ranks
    copies: int = 1
    uses: int = 1

    def copied(self, rows: list[Any]) -> list[Any]:
        """Each copy is a row of its own, since a trainer may change it."""
        return [copy.deepcopy(row) if number else row for row in rows for number in range(self.copies)]


class BatchesInOrder(TrainingBatches):
    """The steps hold the rows in the dataset's own order, as a `Dataset`'s sampler would deal them."""

    def __init__(
        self,
        reader: OneReader,
        repeats: Repeats,
        ranks: Group | None,
        collate: CollateFunction,
        to_device: Callable[[Any], Any],
    ) -> None:
        super().__init__(reader, to_device)
        self._repeats, self._ranks, self._collate = repeats, ranks, collate
        self._uses_done = 0  # of the first prompts after a resume
        self._state_before: dict[str, str] | None = None  # the present prompts, while they have uses left

    def _batches(self) -> Iterator[Any]:
        steps, uses = iter(self.loader), self._repeats.uses
        while True:
            before = self.loader.state_dict() if uses > 1 else None
            if (rows := next(steps, None)) is None:
                return
            batch = self._collate(own_part(self._repeats.copied(rows), self._ranks))
            first, self._uses_done = self._uses_done, 0
            for use in range(first, uses):
                self._state_before = before if use + 1 < uses else None
                yield batch

    def __len__(self) -> int:
        return len(self.loader) * self._repeats.uses

    def steps_left(self) -> int:
        return self.loader.steps_left() * self._repeats.uses - self._uses_done

    def state(self) -> dict[str, str]:
        """A checkpoint holds no completions, so prompts that have uses left are read again."""
        return self._state_before or super().state()

    def loaded(self, state: Any, batches_done: int) -> Self:
        self._uses_done = batches_done % self._repeats.uses  # as the trainer itself works it out
        return super().loaded(state, batches_done)
