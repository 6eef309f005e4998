"""Stopping all ranks at the same step, with no count of the rows."""

import time
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any, TypeVar

from hf_reshard.errors import warn
from hf_reshard.training.group import Group

T = TypeVar("T")
_SECONDS_A_ROUND, _MOST_ROUNDS = 5, 12  # ranks that waited longer for one answer could run into the group's timeout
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
        """It reads the rest to count it. That stops after a minute, once it is clear that the warning is due."""
        given, left, is_done = self._steps * self._group.size, fetched, False
        for rounds in count(1):
            until = time.monotonic() + _SECONDS_A_ROUND
            while not is_done and time.monotonic() < until:
                is_done = not list(islice(self._batches, 1))
                left += not is_done
            unread, are_counting = self._group.total(left), self._group.total(not is_done)
            is_due = 100 * unread > given + unread
            if not are_counting or (is_due and rounds >= _MOST_ROUNDS):
                break
        if is_due:
            part = f"{unread / (given + unread):.1%}"
            part = f"more than {part} (counting them took too long)" if are_counting else part
            warn(
                f"lockstep stopped after {self._steps} steps with {part} of the batches unread; a dataset's "
                'loader() gives them all, with its default of even="rebalance"'
            )
