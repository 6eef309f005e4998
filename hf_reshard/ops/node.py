"""split_by_node: a rank's share, equal numbers of rows, and lanes."""

import math
from dataclasses import dataclass
from functools import cached_property

from hf_reshard.ops.base import Step, spread
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shard import open_share
from hf_reshard.plan import orders
from hf_reshard.plan.shares import Share, narrow_rows, share
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.merge import Merge


@dataclass(frozen=True, eq=False)
class Split(Step):
    """Marks where a chain is split. Which rank it is for comes with the run, so any rank's rows can be rebuilt."""

    def open(self, context: ReadContext, inner: Share) -> Stream:
        rank, world_size, even = context.node
        if not even or world_size == 1 or self.parent.endless:
            return open_share(self, context, share((rank, world_size)), inner)
        total = self.parent.count(context.in_order())
        rows = total // world_size if even == "drop" else -(-total // world_size)
        lo, hi = narrow_rows(rank * rows, (rank + 1) * rows, inner)
        return spread(self.parent.open_range(context.in_order(), lo, hi, total), context, ())

    @cached_property
    def depth(self) -> int:
        return self.parent.depth

    @cached_property
    def per_rank(self) -> bool:
        return True

    def describe(self) -> str:
        return "split_by_node()"


@dataclass(frozen=True, eq=False)
class Lanes(Step):
    """Runs its parent once for each of a consumer's lanes, as if each lane were a rank, and takes batches in turn."""

    lanes: int
    batch_size: int

    def numbers(self, rank: int, world_size: int, workers: Share) -> range:
        consumers = world_size * math.prod(count for _, count in workers)
        if self.lanes % consumers:
            raise ValueError(
                f"lanes={self.lanes} can't be dealt to {consumers} consumers (ranks x workers); they must divide it"
            )
        return range(*narrow_rows(0, self.lanes, ((rank, world_size), *workers)))

    def open(self, context: ReadContext, workers: Share) -> Stream:
        numbers, streams, taken = self.numbers(*context.node[:2], workers), [], []
        for lane in numbers:
            node = context.node._replace(rank=lane, world_size=self.lanes)
            stream = self.parent.open(context.but(node=node, streams=context.streams * len(numbers)), ())
            cursor, rows = (context.lanes or {}).get(lane, (stream.span[0], 0))
            streams.append(SubStream(stream, (cursor, stream.span[1])))
            taken.append(rows)
        merge = Merge(streams, orders.turns(self.batch_size))
        merge.span[0][1] = taken
        return merge

    @property
    def ordered(self) -> bool:
        return False

    def describe(self) -> str:
        return f"lanes({self.lanes}, batch_size={self.batch_size})"
