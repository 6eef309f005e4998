"""The shard that `accelerator.prepare` takes for a rank. Its ranks must end together, or a job hangs."""

from dataclasses import dataclass

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shard import Shard
from hf_reshard.plan.shares import Share, narrow_rows, share, wrapped
from hf_reshard.streams.base import Stream, row_count
from hf_reshard.streams.chain import Chain


@dataclass(frozen=True, eq=False)
class EqualShard(Shard):
    """All shards have as many rows, for which some come twice, as they do with a stock dataset."""

    counts_first: bool = False  # if not, a shard is as usual, and learns at its end how many rows it lacks

    name = "shard"

    def open(self, context: ReadContext, inner: Share) -> Stream:
        if self.endless or context.blend_version == 1:  # the latter for a run that 0.1.0 began
            return super().open(context, inner)
        if self.counts_first:
            each = -(-self.parent.count(context) // self.parts)
            return self._rows(context, *narrow_rows(self.index * each, (self.index + 1) * each, inner))

        def rows_of(index: int) -> int:
            stream = self.parent.open(context.quietly(), share((index, self.parts)) + inner)
            return row_count(stream)

        def padding() -> Stream:
            rows = list(map(rows_of, range(self.parts)))
            return self._rows(context, 0, max(rows) - rows[self.index])

        own = super().open(context, inner)
        return Chain(2, lambda number: padding() if number else own, [own], max(own.size(*own.span), 1))

    def _rows(self, context: ReadContext, lo: int, hi: int) -> Stream:
        """Their numbers start again after the last row."""
        total = self.parent.count(context, None if self.counts_first else hi)
        limit = None if self.counts_first else total
        return Chain.of(
            [self.parent.open_rows(context, *part, limit, context.epoch) for part in wrapped(lo, hi, total)]
        )
