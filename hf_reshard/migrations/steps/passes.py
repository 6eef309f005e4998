"""`repeat`, and the passes of a blend's sources."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

from hf_reshard.chain.counting import endless_count
from hf_reshard.chain.pipeline import no_rows
from hf_reshard.chain.shuffle import Shuffle
from hf_reshard.migrations.steps.base import Context, Node, Step
from hf_reshard.migrations.streams.base import Stream, SubStream
from hf_reshard.migrations.streams.chain import Chain, Cycle, Onward, Repeated
from hf_reshard.migrations.streams.merge import InSequence
from hf_reshard.seeds import small_seed
from hf_reshard.work.items import Buffered, Mix, Passes, Work, with_sources
from hf_reshard.work.shares import Rank, Share, Turn, share, share_in_pass

_FEWEST_ROWS_A_SHARE = 4


@dataclass(eq=False)
class Repeat(Step):
    times: int | None  # None for no end
    resumed: Node | None = None  # the rest of an epoch, which takes the place of the first pass

    lets_shuffles_through = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.endless = self.times is None or (self.times > 0 and self.parent.endless)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.parent, self.resumed) if self.resumed else (self.parent,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self.variant(parent=inputs[0], resumed=inputs[1] if self.resumed else None)

    def _of_parent(self, context: Context) -> Context:
        return context.but(where="") if self.resumed else context

    def open(self, context: Context, levels: Share) -> Stream:
        first, context = (self.resumed or self.parent).open(context, levels), self._of_parent(context)
        if first.endless and self.times != 0:
            return first
        if self.times is None:
            return endless(self.parent, context, levels, first=first if self.resumed else None)
        passes = _Passes(self.parent, context, levels)

        def open_pass(number: int) -> Stream:
            """A consumer keeps its share, unless that would leave many of them without rows."""
            moves = number and context.blend_version > 1 and not self.per_rank and passes.has_few_rows
            own = share_in_pass(levels, number) if moves else levels
            return self.parent.open(context.for_pass(number), own) if number else first

        whole = open_pass(1) if self.resumed else first  # a whole pass, whose size stands for that of each
        like = [first, whole] if self.resumed else [first]
        stream = Repeated(self.times, open_pass, like, max(whole.size(*whole.span), 1))
        stream.level = self.live.level
        return stream

    def derived_count(self, context: Context, limit: int | None) -> int | None:
        if self.times == 0:
            return 0
        rows = self.parent.count(self._of_parent(context), limit)
        if self.times is not None:
            total = rows * (self.times - 1) + (self.resumed.count(context, limit) if self.resumed else rows)
            return total if limit is None else min(total, limit)
        if limit is None:
            raise endless_count()
        return limit if rows else None


def endless(op: Node, context: Context, levels: Share, in_passes: bool = False, first: Stream | None = None) -> Stream:
    """A consumer's share of `op`, without end. With `in_passes`, the stream must be able to say which pass it is in.

    `first` is read in place of the first pass.
    """
    alone, passes, level = op.turn(context, levels).consumers == 1, _Passes(op, context, levels), op.live.level
    first_pass = partial(context.conversion.first_pass, (context.path, level))
    onward = Onward(level, first_pass, partial(later_passes, op, context))
    if context.blend_version == 1:
        return Cycle(lambda lap: first if first and not lap else op.open(context.for_pass(lap), levels), onward)
    if not op.endless and op.repeats_inside(context, alone):
        if first:
            return InSequence([first, op.open(context.for_pass(1).but(endless=True), levels)])
        stream = op.open(context.but(endless=True), levels)
        if not in_passes or stream.lap(stream.span[0]) is not None:
            return stream
    require_rows = cache(passes.require_rows)
    return Cycle(lambda lap: first if first and not lap else passes.open(lap), onward, require_rows, not alone)


def later_passes(op: Node, context: Context, first: int) -> Work:
    """What the consumer at hand would be dealt today, from pass `first` on."""
    conversion = context.conversion
    ranks = () if op.live.per_rank else share(conversion.node[:2])
    levels = context.shards + ranks + conversion.workers
    live = op.live if context.shuffle_seed is None else Shuffle(op.live, small_seed(context.shuffle_seed))
    return _from_pass(live.endless_work(context.today.but(node=conversion.node), levels), first)


def _from_pass(work: Work, first: int) -> Work:
    match last := work[-1] if work else None:
        case Buffered():
            return (replace(last, work=_from_pass(last.work, first)),)
        case Mix():
            return (with_sources(last, lambda _, own: _from_pass(own, first), lap=first),)
        case Passes(stop=None):
            return (replace(last, first=first),)
    return work


class _Passes:
    """One consumer's passes over a step."""

    def __init__(self, op: Node, context: Context, levels: Share) -> None:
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
        middle = whole.advance(start, stop, op.count(context) * turn.number // turn.consumers)[0]
        return Chain.of([SubStream(whole, (middle, stop)), SubStream(whole, (start, middle))])

    @cached_property
    def _later(self) -> tuple[Context, Share]:
        """A rank that was split off repeats its own rows. If it has none, it shares in everyone's."""
        context = self._context
        if not self._op.per_rank or self._op.count(context, 1):
            return context, self._levels
        return context.but(node=Rank()), share(context.node[:2]) + self._levels

    @cached_property
    def has_few_rows(self) -> bool:
        context, levels = self._later
        enough, whole = _FEWEST_ROWS_A_SHARE * Turn.of(levels).consumers, self._op.open(context, ())
        if not levels or whole.endless:
            return False
        if whole.joins_rows:
            return self._op.count(context, enough) < enough
        return whole.size(*whole.span) < enough * whole.size_estimate().row

    def require_rows(self) -> None:
        if not self._op.count(self._later[0], 1):
            raise no_rows(self._context.today)
