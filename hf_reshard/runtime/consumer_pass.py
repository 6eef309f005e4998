"""One consumer's pass over a chain: it yields rows, and can say at any moment what is left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.context import ReadContext, Resolved
from hf_reshard.plan.shares import share
from hf_reshard.resume.identity import unsplit
from hf_reshard.resume.pieces import Pieces
from hf_reshard.resume.rest import Rest, rebuilt
from hf_reshard.resume.state import ALGORITHMS, Piece, State
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.streams.chunk import Chunk, Cursor, Feed


class ConsumerPass:
    """Made for each iteration of a dataset, in the process that iterates."""

    def __init__(self, plan: ReadPlan, epoch: int, worker: tuple[int, int], saved: State | None = None) -> None:
        """`worker` is this worker's index and their number. `saved` is this consumer's own state, to go on from."""
        self._plan, self.epoch, self._worker, self._saved = plan, epoch, worker, saved
        self._layout = self._origin = plan.layout(worker[1])
        self._after_resume: str | None = None
        self._resolved = Resolved()
        self._stream: Pieces | None = None
        self._cursor: Callable[[], Cursor] = self._start

    def _open(self, arrow: bool) -> tuple[Pieces, ReadContext]:
        plan, saved = self._plan, self._saved
        op, context = plan.bind(self.epoch, arrow=arrow, resolved=self._resolved)
        steps = unsplit(plan.chain(self.epoch))
        rest = next((step for step in reversed(steps) if isinstance(step, Rest)), None)
        if rest and rest is not steps[-1]:
            # Steps were added after resume_from(), so cursors mean something only beside the same states.
            self._after_resume, rest = rest.hash, None
        if saved is not None:
            if saved.after_resume != self._after_resume:
                raise StateError(
                    "the state is from another chain of operations: where steps follow resume_from(), a state fits "
                    "only those steps after resume_from() of the same states"
                )
            self._origin = saved.origin
            if self._after_resume:
                return Rest.of(op, [saved], context.where).stream(context, saved.left), context
            return Rest.of(rebuilt(unsplit(plan.op), saved.origin.split_at), [saved]).stream(
                context, saved.left
            ), context
        stream = op.open(context, share(self._worker))
        if rest:
            self._origin = rest.origin
            assert isinstance(stream, Pieces)
            return stream, context
        return Pieces([Piece(plan.node.rank, self._worker[0])], [stream]), context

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
        """What is left after the rows that have been given."""
        plan, (worker, _) = self._plan, self._worker
        if self._stream is None and self._saved is not None:
            return self._saved.dump()
        if self._stream is None and plan.resumes:
            self._stream = self._open(False)[0]
        # Before the first row nothing is opened, since that may need a scan.
        left = [Piece(plan.node.rank, worker)] if self._stream is None else self._stream.left(self._cursor())
        earlier = self._saved or next(iter(plan.resumes), None)
        return State(
            identity=plan.identity,
            epoch=self.epoch,
            layout=self._layout,
            rank=plan.node.rank,
            worker=worker,
            origin=self._origin,
            left=left,
            resolved=self._resolved.used,
            algorithms=earlier.algorithms if earlier else ALGORITHMS,
            after_resume=self._after_resume,
        ).dump()


def _reached(
    after: Callable[[int], Cursor], count: int, countdown: Iterator[Any], before: Callable[[], Cursor]
) -> Cursor:
    """A chunk has given no row only if its first was bad."""
    given = count - length_hint(countdown)
    return after(given - 1) if given else before()
