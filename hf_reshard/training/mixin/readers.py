"""Two ways for ranks to get their rows, in equal steps and with no count."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from hf_reshard.training.group import Group
from hf_reshard.training.steps import filled

T = TypeVar("T")


def lent(batches: Iterator[T], group: Group | None) -> Generator[T, None, list[T]]:
    """Each rank reads its own share, and one that has run out is lent batches by the others.

    It returns the last batches, which are fewer than the ranks, to all of them. None is kept from step to step, so a
    loader's state stays exact.
    """
    if group is None:
        yield from batches
        return []
    while True:
        own = list(islice(batches, 1))
        has_batch = group.numbers(len(own))
        dry = [rank for rank in range(group.size) if not has_batch[rank]]
        lenders = [rank for rank in range(group.size) if has_batch[rank]]
        spare = _borrowed(batches, group, lenders, len(dry))
        if len(spare) < len(dry):
            return [group.broadcast(own, rank)[0] for rank in lenders] + spare
        yield own[0] if own else spare[dry.index(group.rank)]


def _borrowed(batches: Iterator[T], group: Group, lenders: list[int], count: int) -> list[T]:
    """Up to `count` more batches, from the `lenders` in turn."""
    found, turns = list[T](), list(lenders)
    while turns and len(found) < count:
        lender = turns.pop(0)
        if batch := group.broadcast(list(islice(batches, 1)) if group.rank == lender else None, lender):
            found += batch
            turns.append(lender)
    return found


class OneReader:
    """For rows whose order matters: the first rank reads them, and tells the others all the rows of each step.

    It has the methods of a loader, and all ranks must call them.
    """

    def __init__(self, dataset: Any, rows_a_step: int, group: Group | None, is_counted: bool, **options: Any) -> None:
        even = "drop" if is_counted else False  # a single rank drops nothing, but has a length
        self._is_reader = group is None or group.rank == 0
        options["num_workers"] = min(options["num_workers"], 1)  # several would take turns between their shares
        if not self._is_reader:
            options = {"allow_changes": options.get("allow_changes", False)}
        self._loader = dataset.split_by_node(0, 1, even=even).loader(rows_a_step, even=even, collate_fn=list, **options)
        self._group, self._is_counted = group, is_counted

    def _told(self, compute: Callable[[], Any]) -> Any:
        value = compute() if self._is_reader else None
        return self._group.broadcast(value) if self._group else value

    def __iter__(self) -> Iterator[list[Any]]:
        steps = iter(self._loader) if self._is_reader else iter(())
        epoch = self.epoch
        if not self._is_reader:  # it reads nothing, but takes the random number that a DataLoader takes in an epoch
            self._loader.set_epoch(epoch)
            iter(self._loader)
        return iter(partial(self._told, partial(next, steps, None)), None)

    def __len__(self) -> int:
        if not self._is_counted:
            raise TypeError("the number of steps isn't known")
        return self._told(self._loader.__len__)

    @property
    def epoch(self) -> int:
        return self._told(lambda: self._loader.epoch)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def steps_left(self) -> int:
        return self._told(self._loader.steps_left)

    def look_ahead(self) -> None:
        self._loader.look_ahead()

    def stop_workers(self) -> None:
        self._loader.stop_workers()

    def state_dict(self) -> dict[str, str]:
        return self._told(self._loader.state_dict)

    def load_state_dict(self, state_dict: Any) -> None:
        self._loader.load_state_dict(state_dict)

    def skip(self, steps: int) -> None:
        self._told(partial(self._loader.skip, steps))

    def progress(self) -> Any:
        return self._told(self._loader.progress)


def own_part(rows: Sequence[T], group: Group | None) -> list[T]:
    """This rank's equal part of a step's rows. Fewer rows than there are ranks may come twice for that."""
    rank, ranks = (group.rank, group.size) if group else (0, 1)
    each = -(-len(rows) // ranks)
    return filled(rows, each * ranks)[rank * each : (rank + 1) * each]
