"""reshard and shard."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from hf_reshard.ops.base import RowStep, Step, spread
from hf_reshard.ops.context import ReadContext
from hf_reshard.plan.shares import Sharding, Share, share
from hf_reshard.streams.base import CutPolicy, Stream, SubStream
from hf_reshard.streams.chain import Chain


@dataclass(frozen=True, eq=False)
class Reshard(RowStep):
    """Sets the size of what a shuffle permutes. Shares don't depend on it."""

    sharding: Sharding

    only_reorders = True

    def over(self, context: ReadContext, open_parent: Callable[[ReadContext], Stream]) -> Stream:
        # Only for a shuffle above: one beneath has given its order, and a take() may have selected by it.
        return open_parent(context.but(sharding=context.sharding or self.sharding) if context.scatter else context)

    @property
    def num_shards(self) -> int:
        return self.sharding.count(self.size)

    def describe(self) -> str:
        return f"reshard(num_shards={self.sharding.num_shards}, shard_size={self.sharding.shard_size})"


def open_share(op: Step, context: ReadContext, outer: Share, inner: Share) -> Stream:
    """The `inner` share of a parent's `outer` share. A shuffle above stays within the outer one."""
    if context.scatter:
        return spread(op.parent.open(context.in_order(), outer), context, inner)
    return op.parent.open(context.in_order(), outer + inner)


@dataclass(frozen=True, eq=False)
class Shard(Step):
    count_: int
    index: int
    contiguous: bool = True

    def open(self, context: ReadContext, inner: Share) -> Stream:
        shards = self.parent.num_shards
        if self.contiguous or shards <= self.count_:
            return open_share(self, context, share((self.index, self.count_)), inner)
        stream = self.parent.open(context.in_order(), ())
        if stream.endless or stream.joins_rows:
            return open_share(self, context, share((self.index, self.count_)), inner)
        numbers, size = range(self.index, shards, self.count_), max(stream.size(*stream.span) // shards, 1)

        def piece(slot: int) -> Stream:
            lo, hi = Fraction(numbers[slot], shards), Fraction(numbers[slot] + 1, shards)
            return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(size * shards // self.count_)))

        return spread(Chain(len(numbers), piece, [stream], size), context, inner)

    @property
    def num_shards(self) -> int:
        return max(len(range(self.index, self.parent.num_shards, self.count_)), 1)

    def describe(self) -> str:
        return f"shard({self.count_}, {self.index}, contiguous={self.contiguous})"
