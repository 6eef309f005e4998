"""Reading an operation's rows pass after pass, so that no consumer runs out and every row is used equally often.

A consumer's first pass is its usual share. It doesn't keep that share, which may hold few rows or none:

    many rows   pass 0  | 0 | 1 | 2 |      each pass is dealt whole, and the shares move on
                pass 1  | 2 | 0 | 1 |
    few rows    pass 0  |0|1|2|            later, each consumer reads them all, beginning at a row of its own
                then    a b c d e f     c d e f a b     e f a b c d
"""

from functools import cache, cached_property

from hf_reshard.errors import DataError
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.pinned import Pinned
from hf_reshard.plan.shares import Rank, Share, Turn, share, share_in_pass
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.cycle import Cycle
from hf_reshard.streams.sequence import InSequence

FEWEST_ROWS_A_SHARE: Pinned[int] = 4  # with fewer than this for each consumer, rows are few
_STALLED_ROWS, _STALLED_PASSES = 100_000, 20


def endless(
    op: Op, context: ReadContext, levels: Share, in_passes: bool = False, first: Stream | None = None
) -> Stream:
    """A consumer's share of `op`, without end. With `in_passes`, the stream must be able to say which pass it is in.

    `first` is read in place of the first pass.
    """
    alone, passes = op.turn(context, levels).consumers == 1, Passes(op, context, levels)
    if context.blend_version == 1:
        return Cycle(lambda lap: first if first and not lap else op.open(context.for_pass(lap), levels))
    if not op.endless and op.repeats_inside(context, alone):
        if first:
            return InSequence([first, op.open(context.for_pass(1).but(endless=True), levels)])
        stream = op.open(context.but(endless=True), levels)
        if not in_passes or stream.lap(stream.span[0]) is not None:
            return stream
    return Cycle(lambda lap: first if first and not lap else passes.open(lap), cache(passes.require_rows), not alone)


def no_rows(context: ReadContext) -> DataError:
    if context.source_name is None:
        return DataError("this dataset is to repeat without end, but it has no rows; check its filters and splits")
    return DataError(
        f"blend source {context.source_name!r} has a weight but no rows (in this split); "
        'give the split a larger share, use split_by="rows", or drop the source'
    )


class Passes:
    """One consumer's passes over an operation. Only those after the first need a look at more than its share."""

    def __init__(self, op: Op, context: ReadContext, levels: Share) -> None:
        self._op, self._context, self._levels = op, context, levels

    def open(self, lap: int) -> Stream:
        op = self._op
        if not lap or op.turn(self._context, self._levels).consumers == 1:
            return op.open(self._context.for_pass(lap), self._levels)
        context, levels = self._later
        if not self.has_few_rows:
            return op.open(context.for_pass(lap), share_in_pass(levels, lap))
        whole, turn = op.open(context.for_pass(lap), ()), op.turn(context, levels)
        start, stop = whole.span
        middle = whole.advance(start, stop, op.count(context.quietly()) * turn.number // turn.consumers)[0]
        return Chain.of([SubStream(whole, (middle, stop)), SubStream(whole, (start, middle))])

    @cached_property
    def _later(self) -> tuple[ReadContext, Share]:
        """A rank that was split off repeats its own rows. If it has none, it shares in everyone's."""
        context = self._context
        if not self._op.per_rank or self._op.count(context.quietly(), 1):
            return context, self._levels
        return context.but(node=Rank()), share(context.node[:2]) + self._levels

    @cached_property
    def has_few_rows(self) -> bool:
        context, levels = self._later
        context, enough = context.quietly(), FEWEST_ROWS_A_SHARE * Turn.of(levels).consumers
        whole = self._op.open(context, ())
        if not levels or whole.endless:
            return False
        if whole.joins_rows:  # its size says nothing of its number of rows
            return self._op.count(context, enough) < enough
        return whole.size(*whole.span) < enough * whole.size_estimate().row

    def require_rows(self) -> None:
        if not self._op.count(self._later[0].quietly(), 1):
            raise no_rows(self._context)


class Stall:
    """Stops a step that would take rows from an endless stream for ever, and give none."""

    def __init__(self, op: Op, stream: Stream, what: str) -> None:
        self._op, self._stream, self._what, self._rows = op, stream, what, 0

    def note(self, taken: int, given: int) -> None:
        self._rows = 0 if given else self._rows + taken
        if self._rows > _STALLED_ROWS:
            one_pass = (self._op.size << SHIFT) // max(self._stream.size_estimate().row, 1)
            if self._rows > _STALLED_PASSES * one_pass:
                raise DataError(
                    f"this dataset repeats without end, but it has no rows: {self._what} the last {self._rows:,}"
                )
