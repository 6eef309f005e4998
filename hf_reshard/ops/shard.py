"""reshard and shard."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from hf_reshard.ops.base import RowStep, Run, Step, spread
from hf_reshard.ops.streams.base import Grain, Stream, Through
from hf_reshard.ops.streams.chain import Chain
from hf_reshard.plan.shares import Sharding, Share, share


@dataclass(frozen=True, eq=False)
class Reshard(RowStep):
    """Sets the size of what a shuffle permutes. Shares don't depend on it."""

    sharding: Sharding

    def over(self, run: Run, open_parent: Callable[[Run], Stream]) -> Stream:
        # Only for a shuffle above: one beneath has given its order, and a take() may have selected by it.
        return open_parent(run.but(sharding=run.sharding or self.sharding) if run.scatter else run)

    @property
    def num_shards(self) -> int:
        return self.sharding.count(self.size)

    def describe(self) -> str:
        return f"reshard(num_shards={self.sharding.num_shards}, shard_size={self.sharding.shard_size})"


def open_share(op: Step, run: Run, outer: Share, inner: Share) -> Stream:
    """The `inner` share of a parent's `outer` share. A shuffle above stays within the outer one."""
    if run.scatter:
        return spread(op.parent.open(run.in_order(), outer), run, inner)
    return op.parent.open(run.in_order(), outer + inner)


@dataclass(frozen=True, eq=False)
class Shard(Step):
    count_: int
    index: int
    contiguous: bool = True

    def open(self, run: Run, inner: Share) -> Stream:
        shards = self.parent.num_shards
        if self.contiguous or shards <= self.count_:
            return open_share(self, run, share((self.index, self.count_)), inner)
        stream = self.parent.open(run.in_order(), ())
        if stream.endless or stream.lossy:
            return open_share(self, run, share((self.index, self.count_)), inner)
        numbers, size = range(self.index, shards, self.count_), max(stream.size(*stream.span) // shards, 1)

        def piece(slot: int) -> Stream:
            lo, hi = Fraction(numbers[slot], shards), Fraction(numbers[slot] + 1, shards)
            return Through(stream, stream.cut(*stream.span, lo, hi, Grain(size * shards // self.count_)))

        return spread(Chain(len(numbers), piece, [stream], size), run, inner)

    @property
    def num_shards(self) -> int:
        return max(len(range(self.index, self.parent.num_shards, self.count_)), 1)

    def describe(self) -> str:
        return f"shard({self.count_}, {self.index}, contiguous={self.contiguous})"
