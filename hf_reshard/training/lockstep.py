"""Stopping all ranks at the same step, with no count of the rows."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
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
    def __init__(self, loader: Any, group: Any) -> None:
        self._loader, self._group = loader, group
        # As attributes of its own, because `isinstance(…, Stateful)` doesn't ask `__getattr__`.
        vars(self).update({name: getattr(loader, name) for name in _PASSED_ON if hasattr(loader, name)})

    def set_epoch(self, epoch: int) -> None:
        """Of the loader, or else of its dataset."""
        for owner in self._loader, getattr(self._loader, "dataset", None):
            if method := getattr(owner, "set_epoch", None):
                method(epoch)
                return

    def __iter__(self) -> Iterator[Any]:
        return in_step(iter(self._loader), Group.of(self._group))


def in_step(batches: Iterator[T], group: Group | None) -> Iterator[T]:
    if not group or group.size == 1:
        yield from batches
        return
    for steps in count():
        batch = list(islice(batches, 1))
        if not group.total(not batch):
            yield batch.pop()
            continue
        # Counting what is left stops once it is clear that the warning is due.
        given = steps * group.size
        left = group.total(len(batch) + sum(1 for _ in islice(batches, given // 99 + 1)))
        if 100 * left > given + left:
            warn(
                f"lockstep stopped after {steps} steps with at least {left / (given + left):.1%} of the batches "
                'unread; shuffle before split_by_node() to balance the ranks, or use even="drop"'
            )
        return
