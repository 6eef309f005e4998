"""Stopping all ranks at the same step, with no count of the rows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from hf_reshard.errors import warn
from hf_reshard.training.group import Group

T = TypeVar("T")
_PASSED_ON = ("state_dict", "load_state_dict", "progress", "dataset", "batch_size", "num_workers")


def lockstep(loader: Iterable[T], group: Any = None) -> Iterable[T]:
    """`loader`, stopping on all ranks as soon as one has no batch left. It needs no count of the rows.

    Every rank of `group`, the data-parallel process group, must iterate it; by default that is all ranks. Outside a
    job it gives `loader`'s own batches. It has the loader's `state_dict` and `load_state_dict`, and `set_epoch`.
    """
    return _Lockstep(loader, group)


class _Lockstep:
    def __init__(self, loader: Any, handle: Any) -> None:
        self._loader, self._handle = loader, handle
        self._group: Group | None = None
        # As attributes of its own, because `isinstance(…, Stateful)` doesn't ask `__getattr__`.
        vars(self).update({name: getattr(loader, name) for name in _PASSED_ON if hasattr(loader, name)})

    def set_epoch(self, epoch: int) -> None:
        """Of the loader, or else of its dataset."""
        for owner in self._loader, getattr(self._loader, "dataset", None):
            if method := getattr(owner, "set_epoch", None):
                method(epoch)
                return

    def __iter__(self) -> Iterator[Any]:
        self._group = self._group or Group.of(self._handle, "lockstep")
        batches = iter(self._loader)
        return InStep(batches, self._group) if self._group and self._group.size > 1 else batches


class InStep(Iterator[T]):
    """It is no generator, since one of those would end at the first batch that raises an error."""

    def __init__(self, batches: Iterator[T], group: Group) -> None:
        self._batches, self._group = batches, group
        self._steps, self._has_ended = 0, False

    def __next__(self) -> T:
        if self._has_ended:
            raise StopIteration
        batch = list(islice(self._batches, 1))
        if self._group.total(not batch):
            self._has_ended = True
            self._warn_of_unread(len(batch))
            raise StopIteration
        self._steps += 1
        return batch[0]

    def _warn_of_unread(self, fetched: int) -> None:
        """Counting what is left stops once it is clear that the warning is due."""
        given = self._steps * self._group.size
        left = self._group.total(fetched + sum(1 for _ in islice(self._batches, given // 99 + 1)))
        if 100 * left > given + left:
            warn(
                f"lockstep stopped after {self._steps} steps with at least {left / (given + left):.1%} of the batches "
                'unread; shuffle before split_by_node() to balance the ranks, or use even="drop"'
            )
