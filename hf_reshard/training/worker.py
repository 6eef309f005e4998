"""What each worker of a loader does: it makes batches, and sends with each the state that follows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from hf_reshard.chain.function import Calling
from hf_reshard.chain.op import Op
from hf_reshard.errors import DataError, warn
from hf_reshard.formats.problems import Caught
from hf_reshard.processes import Portable
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.state.state import State
from hf_reshard.training.start import Start
from hf_reshard.work.scan_cache import worker


@dataclass(frozen=True)
class Mark:
    """Where one worker is after a batch."""

    worker: int
    state: Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class Batching:
    """The DataLoader's arguments that say how rows become batches."""

    size: int | None
    drop_last: bool
    collate: Callable[[Any], Any]


class MarkedBatches(torch.utils.data.IterableDataset):
    """What the DataLoader that runs the workers is given. Its items are (batch, `Mark`)."""

    def __init__(self, start: Start, formatter: RowFormatter, batching: Batching) -> None:
        self.start, self._formatter, self._batching = start, formatter, batching
        self.epoch = torch.tensor(start.epoch).share_memory_()  # persistent workers see this change

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "start": Portable(self.start)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {**state, "start": state["start"].value}

    def __iter__(self) -> Iterator[tuple[Any, Mark]]:
        epoch = int(self.epoch)
        start = self.start if epoch == self.start.epoch else self.start.at(epoch)
        return _WorkerPass(start, self._formatter, self._batching)


class _WorkerPass(Iterator[tuple[Any, Mark]]):
    """One worker's batches. Its caller may catch an error and go on, as with a DataLoader over a list:

    an error in                   costs
    `collate_fn`, or decoding     that batch
    a `map` or `filter`           the row, or the batch that the function was given
    a file's row                  that row; later bad rows are skipped and counted, as under on_bad_rows="warn"
    anything else, or Ctrl-C      nothing, since reading begins again after the last batch
    the same place twice          the rest of this worker's share, which stays in the saved state
    """

    def __init__(self, start: Start, formatter: RowFormatter, batching: Batching) -> None:
        self._start, self._formatter, self._batching = start, formatter, batching
        self._index, self._workers = worker()
        self._state: Callable[[], dict[str, Any]] | None = None  # after the last batch
        self._reading: tuple[ConsumerPass, Iterator[Any]] | None = None  # None at first, and after an error
        self._caught = Caught()
        self._last_error: str | None = None  # since the last batch
        self._is_stuck = False

    def __next__(self) -> tuple[Any, Mark]:
        if self._is_stuck:
            raise StopIteration
        # While a batch is being made there is no reading to go on with, so whatever interrupts it loses no row.
        (consumer, rows), self._reading = self._reading or self._open(), None
        size = self._batching.size
        try:
            found = list(islice(rows, size or 1))
        except Exception as error:
            self._prepare_to_go_on(consumer, error)
            raise
        if not found or self._batching.drop_last and len(found) != size:
            self._reading = consumer, rows
            raise StopIteration
        state = consumer.state_for_later()
        try:
            batch = self._batching.collate(found if size else found[0])
        except Exception:
            self._reading, self._state = (consumer, rows), state
            raise
        self._reading, self._state, self._last_error = (consumer, rows), state, None
        return batch, Mark(self._index, state().copy if self._workers else state)

    def _open(self) -> tuple[ConsumerPass, Iterator[Any]]:
        saved = self._state and self._start.plan.matched(State.load(self._state()))
        consumer = self._start.consumer(self._index, self._workers or 1, saved)
        if self._caught and not _numbers_rows_of_a_function(self._start.plan.op):
            consumer.problems.caught = self._caught
        return consumer, consumer.rows(self._formatter)

    def _prepare_to_go_on(self, consumer: ConsumerPass, error: Exception) -> None:
        if state := consumer.state_past_error():
            self._state = state.copy
            return
        if repr(error) == self._last_error and repr(error) in self._caught.unexplained:
            self._is_stuck = True
            warn(f"this worker can't get past {error!r}; the rest of its rows are left out of this pass")
        self._last_error = repr(error)
        self._caught.unexplained.append(repr(error))
        self._caught.has_bad_row |= isinstance(error, DataError)


def _numbers_rows_of_a_function(op: Op) -> bool:
    """Then no row may be passed over: later rows would get its number, and `take` would reach past its end."""
    numbering = (step for step in op.walk() if step.depends_on_order)
    return any(isinstance(inner, Calling) for step in numbering for own in step.inputs for inner in own.walk())
