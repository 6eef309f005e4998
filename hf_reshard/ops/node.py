"""split_by_node: a rank's share, equal numbers of rows, and lanes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step, Unnumbered
from hf_reshard.plan import orders
from hf_reshard.plan.shares import Share, Turn, narrow_rows, share, wrapped
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.merge import Merge

# For `Rank.even`: the only rank's workers get known numbers of rows too. Under "drop" and "pad" they go by bytes.
EVEN_WORKERS = "workers"


@dataclass(frozen=True, eq=False)
class Split(Unnumbered):
    """Marks where a chain is split. Which rank it is for comes with the context, so any rank's rows can be rebuilt."""

    is_even_already: bool = False  # whether the parent has a share for each rank, as it has for resumed lanes

    name = "split_by_node"
    splits_by_node = per_rank = True

    def _is_even(self, context: ReadContext) -> bool:
        is_asked = bool(context.node.even) and (context.node.world_size > 1 or context.node.even == EVEN_WORKERS)
        return is_asked and not self.parent.endless and not self.is_even_already

    def open(self, context: ReadContext, workers: Share) -> Stream:
        rank, world_size, even = context.node
        context = context.but(turn=Turn.of(share((rank, world_size)) + workers))
        if not self._is_even(context):
            return self.parent.open(context, share((rank, world_size)) + workers)
        total = self.parent.count(context)
        rows = total // world_size if even == "drop" else -(-total // world_size)
        lo, hi = narrow_rows(rank * rows, (rank + 1) * rows, workers)
        return self._numbered(context, lo, hi, total)

    def scan_ahead(self, context: ReadContext) -> None:
        """Do the scans that any rank's `open` would, and read as little else as can be."""
        if self._is_even(context):
            self._numbered(context, 0, min(total := self.parent.count(context), 1), total)
        else:
            parts = max(context.node.world_size, 2)
            self.parent.open(context, share((parts - 1, parts)))

    def _numbered(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream:
        return self.parent.open_wrapping(context, lo, hi, total) or Chain.of(
            [self.parent.open_rows(context, *part, None, context.epoch) for part in wrapped(lo, hi, total)]
        )

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        return not self._is_even(context) and self.parent.repeats_inside(context, alone)

    def open_scattered(
        self, context: ReadContext, workers: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        if self._is_even(context):  # workers must get their exact numbers of rows first
            return scatter(self.open(context, workers), ())
        return super().open_scattered(context, workers, seed, scatter)


@dataclass(frozen=True, eq=False)
class Lanes(Step):
    """Runs its parent once for each of a consumer's lanes, as if each lane were a rank, and takes batches in turn."""

    lanes: int
    batch_size: int

    shares_rows_out = lets_shuffles_through = True
    ordered = False

    def numbers(self, rank: int, world_size: int, workers: Share) -> range:
        """The lanes that one consumer reads."""
        consumers = world_size * math.prod(count for _, count in workers)
        if self.lanes % consumers:
            raise ValueError(
                f"lanes={self.lanes} can't be dealt to {consumers} consumers (ranks x workers); they must divide it"
            )
        return range(*narrow_rows(0, self.lanes, ((rank, world_size), *workers)))

    def open(self, context: ReadContext, workers: Share) -> Stream:
        numbers, streams = self.numbers(context.node.rank, context.node.world_size, workers), []
        for lane in numbers:
            node = context.node._replace(rank=lane, world_size=self.lanes)
            streams.append(self.parent.open(context.but(node=node, streams=context.streams * len(numbers)), ()))
        taken = [(context.lanes or {}).get(lane, 0) for lane in numbers]
        return Merge(streams, orders.turns(self.batch_size), taken=taken)
