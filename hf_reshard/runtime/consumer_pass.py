"""One consumer's pass over a chain: it yields rows, and can say at any moment what is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.combine import trunk
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.node import Lanes
from hf_reshard.plan.shares import Rank, share
from hf_reshard.resume.rest import Known, Pieces, Rest, lane_cursors, rebuilt, rest_of, unsplit
from hf_reshard.resume.state import Identity, Layout, State
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed


@dataclass(frozen=True, eq=False)
class Plan:
    """A chain, the rank that reads it, and the states that it resumes from."""

    op: Op
    node: Rank = Rank()
    resumes: tuple[State, ...] = ()
    scan_cache: ScanCache = field(default_factory=ScanCache)

    def then(self, op: Op, **changes: Any) -> Plan:
        return replace(self, op=op, scan_cache=ScanCache(), **changes)

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self.op)

    def layout(self, workers: int) -> Layout:
        return Layout(self.node.world_size, workers, self.node.even, self.identity.split_at)

    def bind(self, epoch: int, **settings: Any) -> tuple[Op, ReadContext]:
        """The chain to run in an epoch. In the epoch that was resumed, the saved steps give only what was left."""
        context = ReadContext(epoch, self.node, scan_cache=self.scan_cache, **settings)
        if not self.resumes or epoch != self.resumes[0].epoch:
            return self.op, context
        saved, identity = self.resumes[0], self.identity
        count = len(saved.steps)
        saved.check_data(identity._replace(steps=identity.steps[:count]), saved.steps)
        steps = unsplit(self.op)
        if any(isinstance(step, Lanes) for step in steps[:count]):
            if saved.layout.even != self.node.even:
                raise StateError(f"the states were saved with even={saved.layout.even!r}, which lanes must keep")
            facts = {key: value for state in self.resumes for key, value in state.facts.items()}
            lanes = lane_cursors(rebuilt(steps[:count], None), self.resumes)
            return self.op, context.but(lanes=lanes, facts=Known(context.facts, facts))
        split_at = None if identity.split_at is None else max(identity.split_at - count, 0) + 1
        return rebuilt([rest_of(steps[:count], self.resumes), *steps[count:]], split_at), context


class ConsumerPass:
    def __init__(self, plan: Plan, epoch: int, worker: tuple[int, int], saved: State | None = None) -> None:
        self._plan, self.epoch, self._worker, self._saved = plan, epoch, worker, saved
        self._layout = plan.layout(worker[1])
        self._facts: dict[str, Any] = {}
        self._stream: Pieces | None = None
        self._cursor: Callable[[], Cursor] = self._start

    def _open(self, arrow: bool) -> tuple[Pieces, ReadContext]:
        plan, saved, worker = self._plan, self._saved, self._worker
        op, context = plan.bind(self.epoch, arrow=arrow, facts=self._facts)
        self._origin, self._steps = self._layout, plan.identity.steps
        rest = next((step for step in reversed(trunk(op)) if isinstance(step, Rest)), None)
        if rest and unsplit(op)[-1] is not rest:
            # Steps were added after resume_from(), so cursors mean something only beside the same states.
            self._steps, rest = [*self._steps, rest.describe()], None
        if saved is not None:
            saved.check_data(plan.identity._replace(steps=self._steps), saved.steps)
            self._origin = saved.origin
            own = (
                rest_of(unsplit(plan.op), [saved])
                if self._steps == plan.identity.steps
                else Rest(op, saved.epoch, saved.origin, saved.left, saved.facts)
            )
            return own.stream(context, saved.left), context
        stream: Stream = op.open(context, share(worker))
        if rest:
            self._origin = rest.origin
            assert isinstance(stream, Pieces)
            return stream, context
        return Pieces([[plan.node.rank, worker[0]]], [stream]), context

    def chunks(self, arrow: bool) -> Iterator[Chunk]:
        self._stream, context = self._open(arrow)
        try:
            yield from self._stream.read(*self._stream.span)
        finally:
            context.problems.report()

    def rows(self, formatter: RowFormatter) -> Iterator[Any]:
        before = self._start
        for chunk in self.chunks(formatter.is_table):
            # What is left of `countdown` tells how far into a chunk the consumer is, at next to no cost for each row.
            countdown = repeat(True, len(chunk))
            self._cursor = partial(_reached, chunk.after, len(chunk), countdown, before)
            before = partial(chunk.after, len(chunk) - 1)
            shown = compress(formatter.rows(chunk.data), countdown)
            del chunk
            yield from shown
            del shown

    def _start(self) -> Cursor:
        assert self._stream
        return self._stream.span[0]

    def batches(self, formatter: RowFormatter, size: int, drop_last: bool) -> Iterator[Any]:
        feed = Feed(self.chunks(formatter.is_table))
        while (chunk := feed.exactly(size)) and (len(chunk) == size or not drop_last):
            batch = formatter.batch(chunk.data)
            self._cursor = partial(chunk.after, len(chunk) - 1)
            yield batch

    def state(self) -> dict[str, Any]:
        plan, (worker, _) = self._plan, self._worker
        if self._stream is None and self._saved is not None:
            return self._saved.dump()
        if self._stream is None and plan.resumes:
            self._stream = self._open(False)[0]
        if self._stream is None:  # opening may need a scan, and nothing has been read
            self._origin, self._steps, left = self._layout, plan.identity.steps, [[plan.node.rank, worker, None, None]]
        else:
            left = self._stream.left(self._cursor())
        place = self._layout, plan.node.rank, worker, self._origin
        return State(plan.identity.files, self._steps, self.epoch, *place, left, self._facts).dump()


def _reached(
    after: Callable[[int], Cursor], count: int, countdown: Iterator[Any], before: Callable[[], Cursor]
) -> Cursor:
    """A chunk has given no row only if its first was bad."""
    given = count - length_hint(countdown)
    return after(given - 1) if given else before()
