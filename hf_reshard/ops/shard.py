"""reshard and shard."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import RowStep, Step
from hf_reshard.plan.shares import Sharding, Share, share
from hf_reshard.streams.base import CutPolicy, Stream, SubStream, narrow
from hf_reshard.streams.chain import Chain


@dataclass(frozen=True, eq=False)
class Reshard(RowStep):
    """Sets the size of the shards that a shuffle above it permutes. The planner reads it; shares don't depend on it."""

    sharding: Sharding

    only_reorders = True

    def settings(self) -> dict[str, Any]:
        return dict(vars(self.sharding))

    def wrap(self, stream: Stream, context: ReadContext) -> Stream:
        return stream

    @property
    def num_shards(self) -> int:
        return self.sharding.count(self.size)


@dataclass(frozen=True, eq=False)
class Shard(Step):
    """One of `parts` parts. A shuffle above it stays within that part."""

    parts: int
    index: int
    contiguous: bool = True  # else every `parts`-th of the parent's shards

    def settings(self) -> dict[str, Any]:
        return {"num_shards": self.parts, "index": self.index, "contiguous": self.contiguous}

    def open(self, context: ReadContext, inner: Share) -> Stream:
        shards = self.parent.num_shards
        stream = None if self.contiguous or shards <= self.parts else self.parent.open(context, ())
        if stream is None or stream.endless or stream.joins_rows:
            return self.parent.open(context, share((self.index, self.parts)) + inner)
        numbers, size = range(self.index, shards, self.parts), max(stream.size(*stream.span) // shards, 1)

        def piece(slot: int) -> Stream:
            lo, hi = Fraction(numbers[slot], shards), Fraction(numbers[slot] + 1, shards)
            return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(size * shards // self.parts)))

        return narrow(Chain(len(numbers), piece, [stream], size), inner)

    @property
    def num_shards(self) -> int:
        return max(len(range(self.index, self.parent.num_shards, self.parts)), 1)
