"""split_by_node: a rank's share, equal numbers of rows, and lanes."""

import math
from dataclasses import dataclass
from functools import cached_property

from hf_reshard.ops.base import Run, Step, spread
from hf_reshard.ops.shard import open_share
from hf_reshard.ops.streams.base import Stream, Through
from hf_reshard.ops.streams.merge import Merge
from hf_reshard.plan import orders
from hf_reshard.plan.shares import Share, narrow_rows, share


@dataclass(frozen=True, eq=False)
class Split(Step):
    """Marks where a chain is split. Which rank it is for comes with the run, so any rank's rows can be rebuilt."""

    def open(self, run: Run, inner: Share) -> Stream:
        rank, world_size, even = run.node
        if not even or world_size == 1 or self.parent.endless:
            return open_share(self, run, share((rank, world_size)), inner)
        total = self.parent.count(run.in_order())
        rows = total // world_size if even == "drop" else -(-total // world_size)
        lo, hi = narrow_rows(rank * rows, (rank + 1) * rows, inner)
        return spread(self.parent.open_range(run.in_order(), lo, hi, total), run, ())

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

    def open(self, run: Run, workers: Share) -> Stream:
        numbers, streams, taken = self.numbers(*run.node[:2], workers), [], []
        for lane in numbers:
            node = run.node._replace(rank=lane, world_size=self.lanes)
            stream = self.parent.open(run.but(node=node, streams=run.streams * len(numbers)), ())
            cursor, rows = (run.lanes or {}).get(lane, (stream.span[0], 0))
            streams.append(Through(stream, (cursor, stream.span[1])))
            taken.append(rows)
        merge = Merge(streams, orders.turns(self.batch_size))
        merge.span[0][1] = taken
        return merge

    @property
    def ordered(self) -> bool:
        return False

    def describe(self) -> str:
        return f"lanes({self.lanes}, batch_size={self.batch_size})"
