"""repeat: pass after pass, each reshuffled."""

from dataclasses import dataclass

from hf_reshard.ops.base import Op, Step
from hf_reshard.ops.context import ReadContext
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.cycle import Cycle


def lap(context: ReadContext, number: int) -> ReadContext:
    """Each pass is shuffled as another epoch would be."""
    if not number:
        return context
    scatter = context.scatter and context.scatter._replace(seed=derive(context.scatter.seed, number))
    return context.but(epoch=derive(context.epoch, number), scatter=scatter)


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    times: int | None

    def open(self, context: ReadContext, share: Share) -> Stream:
        def open_pass(number: int) -> Stream:
            # Shuffled or not, the rows are the same; but open_rows() would mix passes if it took the shuffle over.
            return self.parent.open(lap(context.but(unshuffled=False), number), share)

        first = open_pass(0)
        if first.endless and self.times != 0:
            return first
        if self.times is None:
            return Cycle(open_pass)
        return Chain(self.times, open_pass, [first], max(first.size(*first.span), 1))

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        rows = self.parent.count(context, limit) if self.times != 0 else 0
        if self.times is None and limit is None and rows:
            raise ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")
        total = rows * self.times if self.times is not None else rows and (limit or 0)
        return total if limit is None else min(total, limit)

    @property
    def ordered(self) -> bool:
        return False

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)

    @property
    def endless(self) -> bool:
        return self.times is None or self.times > 0 and self.parent.endless

    def describe(self) -> str:
        return f"repeat({self.times})"
