"""One consumer's pass over a chain: it yields rows, and can say at any moment what is left."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, compress, islice, repeat
from operator import length_hint
from typing import Any

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.ops.context import Resolved
from hf_reshard.plan.shares import share
from hf_reshard.resume import tracking
from hf_reshard.resume.position import Piece, Position
from hf_reshard.resume.resumption import Resumption
from hf_reshard.resume.state import State
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.streams.chunk import Chunk, Cursor, Feed
from hf_reshard.streams.tally import Tally


class ConsumerPass:
    """Made for each iteration of a dataset, in the process that iterates."""

    def __init__(self, plan: ReadPlan, epoch: int, worker: tuple[int, int], saved: State | None = None) -> None:
        """`worker` is this worker's index and their number. `saved` is this consumer's own state, to go on from."""
        self._plan, self.epoch, self._worker, self._saved = plan, epoch, worker, saved
        self._algorithms = saved.algorithms if saved else plan.algorithms
        self._resolved, self.problems = Resolved(), ProblemLog()
        self._tracked: tracking.Tracked | None = None
        self._cursor: Callable[[], Cursor] = self._start
        self._cursor_past_next: Callable[[], Cursor | None] = lambda: None
        self.on_end: Callable[[], None] = lambda: None  # called once the last row has been read

    def _unread(self, consumer: tuple[int, int] | None = None) -> Position:
        """Of a rank's worker that begins an epoch; by default this one."""
        plan, mix = self._plan, self._plan.matcher.mix
        left, given = [Piece(*consumer or (plan.node.rank, self._worker[0]))], Tally() if mix else None
        return Position(plan.layout(self._worker[1]), left, self._resolved.used, mix=mix, given=given)

    def _open(self, arrow: bool) -> tracking.Tracked:
        plan, worker, unread = self._plan, self._worker, self._unread()
        settings = {"arrow": arrow, "resolved": self._resolved, "problems": self.problems}
        start = replace(unread, left=[])
        if self._saved:
            context = plan.context(self.epoch, blend_version=self._algorithms["blend"], **settings)
            return tracking.loaded(Resumption(plan.matcher.steps, plan.split_at, [self._saved]), context, worker, start)
        if plan.resumes_in(self.epoch):
            return tracking.resumed(plan.resumption, plan.context(self.epoch, **settings), worker, start)
        op, context = plan.bind(self.epoch, **settings)
        return tracking.whole(op.open(context, share(worker)), unread.left[0], start)

    def chunks(self, arrow: bool) -> Iterator[Chunk]:
        self._tracked = self._open(arrow)
        try:
            yield from self._tracked.stream.read(*self._tracked.stream.span)
            self.on_end()
        finally:
            self.problems.report()

    def rows(self, formatter: RowFormatter) -> Iterator[Any]:
        return _Flattened.of(self._rows_by_chunk(formatter))

    def _rows_by_chunk(self, formatter: RowFormatter) -> Generator[Iterator[Any], None, None]:
        before, dropped = self._start, list[bool]()
        for chunk in self.chunks(formatter.is_table):
            # What is left of `countdown` tells how far into a chunk the consumer is, at next to no cost for each row.
            countdown = repeat(True, len(chunk))
            self._cursor = partial(_reached, chunk.after, len(chunk), before, countdown, dropped)
            self._cursor_past_next = partial(_past_next, chunk.after, len(chunk), countdown)
            before = partial(chunk.after, len(chunk) - 1)
            shown = [compress(formatter.rows(chunk.data), countdown)]
            del chunk  # no name here may keep a shuffle window alive while the next one fills
            try:
                yield shown.pop()
            except GeneratorExit:
                dropped.extend(countdown)  # using it up ends this chunk too
                raise

    def _start(self) -> Cursor:
        assert self._tracked
        return self._tracked.stream.span[0]

    def batches(self, formatter: RowFormatter, size: int, drop_last: bool) -> Iterator[Any]:
        feed = Feed(self.chunks(formatter.is_table))
        while (chunk := feed.exactly(size)) and (len(chunk) == size or not drop_last):
            batch = formatter.batch(chunk.data)
            self._cursor = partial(chunk.after, len(chunk) - 1)
            yield batch

    def state(self) -> dict[str, Any]:
        """What is left after the rows that have been given."""
        if self._tracked is None and self._saved is not None:
            return self._saved.dump()
        if self._tracked is None and self._plan.resumes_in(self.epoch):
            self._tracked = self._open(False)
        # Before the first row nothing is opened, since that may need a scan.
        return self._state_at(self._cursor()) if self._tracked else self.unread(self._plan.node.rank, self._worker[0])

    def state_for_later(self) -> Callable[[], dict[str, Any]]:
        """Once a row has been given: the present `state`, which is written out only if it is asked for."""
        return partial(self._state_at, self._cursor())

    def state_past_error(self) -> dict[str, Any] | None:
        """After an error: what is left beyond the row that could not be decoded. None if the error was another."""
        cursor = self._cursor_past_next()
        return None if cursor is None else self._state_at(cursor)

    def _state_at(self, cursor: Cursor) -> dict[str, Any]:
        assert self._tracked
        return self._state(self._plan.node.rank, self._worker[0], self._tracked.position(cursor))

    def unread(self, rank: int, worker: int) -> dict[str, Any]:
        """The state that any consumer of the same layout has before a whole epoch."""
        return self._state(rank, worker, self._unread((rank, worker)))

    def _state(self, rank: int, worker: int, position: Position) -> dict[str, Any]:
        identity, layout = self._plan.matcher.identity, self._plan.layout(self._worker[1])
        return State(identity, self.epoch, layout, rank, worker, position, self._algorithms).dump()


class _Flattened(islice):
    """The rows of each chunk in turn. It behaves as a generator does, which took 5% of the time on small rows.

    It is an `islice` because that, too, gives nothing more once it has raised.
    """

    _parts: Generator[Iterator[Any], None, None]

    @classmethod
    def of(cls, parts: Generator[Iterator[Any], None, None]) -> _Flattened:
        rows = cls(chain.from_iterable(parts), None)
        rows._parts = parts
        return rows

    def close(self) -> None:
        self._parts.close()


def _reached(
    after: Callable[[int], Cursor],
    count: int,
    before: Callable[[], Cursor],
    countdown: Iterator[Any],
    dropped: list[bool],
) -> Cursor:
    """The cursor after the rows that a chunk of `count` has given. That is none only if its first was bad."""
    given = count - length_hint(countdown) - len(dropped)
    return after(given - 1) if given else before()


def _past_next(after: Callable[[int], Cursor], count: int, countdown: Iterator[Any]) -> Cursor | None:
    """The cursor after the next row of a chunk of `count`; None if it has given them all."""
    left = length_hint(countdown)
    return after(count - left) if left else None
