"""What each worker of a loader does: it makes batches, and sends with each the state that follows it."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from hf_reshard.chain.function import Calling
from hf_reshard.chain.op import Op
from hf_reshard.clock import Clock, timed
from hf_reshard.errors import DataError, warn
from hf_reshard.formats.problems import Caught
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.tallies import Reached
from hf_reshard.rows.formatter import UNFORMATTED, RowFormatter
from hf_reshard.state.state import State
from hf_reshard.training.start import Start
from hf_reshard.work.items import ByLength


@dataclass
class Meters:
    """What a worker has met in its pass."""

    seconds: dict[str, float] = field(default_factory=dict)
    bad_rows: int = 0


@dataclass(frozen=True)
class WorkerMark:
    """Where one worker is after a batch."""

    worker: int
    at: Reached | Callable[[], dict[str, Any]]  # as a worker sends it, or what gives the state in this process
    meters: Meters = field(default_factory=Meters)
    tallies: Callable[[], State] | None = None  # where giving the state would first read a few bytes of the files

    def state(self, finish: Callable[[Reached], State]) -> dict[str, Any]:
        return finish(self.at).dump() if isinstance(self.at, Reached) else self.at()

    def tallied(self, finish: Callable[[Reached], State]) -> State:
        """As much of the state as `progress()` needs."""
        if isinstance(self.at, Reached):
            return finish(self.at)
        return self.tallies() if self.tallies else State.load(self.at())


@dataclass(frozen=True)
class Batching:
    """How rows become batches. The first three are the DataLoader's arguments."""

    size: int | None
    drop_last: bool
    collate: Callable[[Any], Any]
    formatter: RowFormatter
    by_length: ByLength | None
    sends_last_rows: bool  # in place of a short last batch

    @property
    def _decodes_late(self) -> bool:
        """Media stays encoded until its batch is made, since decoders can't be sent to another process."""
        return bool(self.formatter.encoded) and not self.formatter.is_table

    def rows_of(self, consumer: ConsumerPass) -> Iterator[Any]:
        consumer.by_length = self.by_length
        return consumer.rows(UNFORMATTED if self._decodes_late else self.formatter)

    def next_rows(self, consumer: ConsumerPass, rows: Iterator[Any]) -> list[Any]:
        """Those of one batch. Under `max_tokens`, `size` is 1, and a batch's first row tells how many follow."""
        found = list(islice(rows, self.size or 1))
        if found and self.by_length and self.by_length.max_tokens:
            found += islice(rows, consumer.rows_left_in_batch())
        return found

    def batch_of(self, rows: list[Any]) -> Any:
        rows = list(map(self.formatter.row, rows)) if self._decodes_late else rows
        return self.collate(rows if self.size else rows[0])


@dataclass(frozen=True)
class LastRows:
    """A worker's last item: the rows that fill no batch, if the ranks rebalance.

    It is sent even with no rows, since its mark tells of the bad rows after the last batch.
    """

    rows: list[Any] = field(default_factory=list)
    start: dict[str, Any] | None = None  # the worker's state before them, unless they are its only ones
    caught: Caught = field(default_factory=Caught)

    def __reduce__(self) -> tuple[Any, ...]:
        # As bytes, or torch would keep a file open for each tensor.
        return _unpickled_last_rows, (pickle.dumps((self.rows, self.start, self.caught)),)

    def state_before(self, left: int, batching: Batching, start: Start, number: int, workers: int) -> dict[str, Any]:
        """The state of the worker `number` before the last `left` of them. It reads the others again."""
        consumer = _consumer(start, number, workers, self.start, self.caught)
        deque(islice(batching.rows_of(consumer), len(self.rows) - left), 0)
        return consumer.state()


def _unpickled_last_rows(data: bytes) -> LastRows:
    return LastRows(*pickle.loads(data))


def only_batches(items: Iterator[tuple[Any, WorkerMark]]) -> Iterator[tuple[Any, WorkerMark]]:
    """It is no generator, which would end at the first batch that raises an error."""
    return filter(lambda item: not isinstance(item[0], LastRows), items)


class Metered(Iterator[tuple[Any, WorkerMark]]):
    """The items of some workers. It adds to `meters` a dict with each worker's latest."""

    def __init__(self, items: Iterator[tuple[Any, WorkerMark]], meters: list[dict[int, Meters]]) -> None:
        self._items, self._meters = items, dict[int, Meters]()
        meters.append(self._meters)

    def __next__(self) -> tuple[Any, WorkerMark]:
        item, mark = next(self._items)
        self._meters[mark.worker] = mark.meters
        return item, mark


class WorkerPass(Iterator[tuple[Any, WorkerMark]]):
    """One worker's batches. Its caller may catch an error and go on, as with a DataLoader over a list:

    an error in                   costs
    `collate_fn`, or decoding     that batch
    a `map` or `filter`           the row, or the batch that the function was given
    a file's row                  that row; later bad rows are skipped and counted, as under on_bad_rows="warn"
    anything else, or Ctrl-C      nothing, since reading begins again after the last batch
    the same place twice          the rest of this worker's share, which stays in the saved state
    """

    def __init__(self, start: Start, batching: Batching, index: int, count: int) -> None:
        """`count` is that of the workers, or 0 for a rank that reads by itself."""
        self._start, self._batching = start, batching
        self._workers, self._writes_states = count or 1, bool(count)
        self._clock = Clock()
        self._meters, self._earlier_bad_rows = Meters(self._clock.seconds), 0
        self._number = (index + start.first_worker) % self._workers  # workers swap shares, so batches keep their order
        self._finish = start.consumer(self._number, self._workers).state_of
        self._state: Callable[[], dict[str, Any]] | None = None  # after the last batch
        self._reading: tuple[ConsumerPass, Iterator[Any]] | None = None  # None at first, and after an error
        self._caught = Caught()
        self._last_error: str | None = None  # since the last batch
        self._has_ended = False

    def __next__(self) -> tuple[Any, WorkerMark]:
        if self._has_ended:
            raise StopIteration
        with self._clock:
            return self._next()

    def close(self) -> None:
        """Let go of the rows in hand. It can still go on."""
        self._reading = None

    def _next(self) -> tuple[Any, WorkerMark]:
        # While a batch is being made there is no reading to go on with, so whatever interrupts it loses no row.
        (consumer, rows), self._reading = self._reading or self._open(), None
        size = self._batching.size
        try:
            found = self._batching.next_rows(consumer, rows)
        except Exception as error:
            self._prepare_to_go_on(consumer, error)
            raise
        self._meters.bad_rows = self._earlier_bad_rows + consumer.problems.skipped
        mark = self._mark(consumer)
        is_short = len(found) < (size or 1)
        if is_short and self._batching.sends_last_rows:
            self._has_ended = True
            return LastRows(found, self._state and self._state(), consumer.problems.caught), mark
        if not found or (is_short and self._batching.drop_last):
            self._has_ended = True
            return LastRows(), mark
        state = partial(mark.state, self._finish)
        try:
            with timed("collating"):
                batch = self._batching.batch_of(found)
        except Exception:
            self._reading, self._state = (consumer, rows), state
            raise
        self._reading, self._state, self._last_error = (consumer, rows), state, None
        return batch, mark

    def _mark(self, consumer: ConsumerPass) -> WorkerMark:
        """A rank that reads by itself works the state out only if it is asked for."""
        at, meters = consumer.noted(), self._meters
        if not self._writes_states:
            return WorkerMark(self._number, lambda: consumer.state_at(at()), meters, lambda: consumer.tallied_at(at()))
        with timed("noting the state"):
            return WorkerMark(self._number, consumer.reached(at()), Meters(dict(meters.seconds), meters.bad_rows))

    def _open(self) -> tuple[ConsumerPass, Iterator[Any]]:
        self._earlier_bad_rows = self._meters.bad_rows
        consumer = _consumer(self._start, self._number, self._workers, self._state and self._state(), self._caught)
        return consumer, self._batching.rows_of(consumer)

    def _prepare_to_go_on(self, consumer: ConsumerPass, error: Exception) -> None:
        if state := consumer.state_past_error():
            self._state = state.copy
            return
        if repr(error) == self._last_error and repr(error) in self._caught.unexplained:
            self._has_ended = True
            warn(f"this worker can't get past {error!r}; the rest of its rows are left out of this pass")
        self._last_error = repr(error)
        self._caught.unexplained.append(repr(error))
        self._caught.has_bad_row |= isinstance(error, DataError)


def _consumer(start: Start, number: int, workers: int, state: dict[str, Any] | None, caught: Caught) -> ConsumerPass:
    consumer = start.consumer(number, workers, start.plan.matched(State.load(state)) if state else None)
    if caught and not _numbers_rows_of_a_function(start.plan.op):
        consumer.problems.caught = caught
    return consumer


def _numbers_rows_of_a_function(op: Op) -> bool:
    """Then no row may be passed over: later rows would get its number, and `take` would reach past its end."""
    numbering = (step for step in op.walk() if step.depends_on_order)
    return any(isinstance(inner, Calling) for step in numbering for own in step.inputs for inner in own.walk())
