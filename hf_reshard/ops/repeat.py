"""repeat: pass after pass, each reshuffled."""

from dataclasses import dataclass

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.cycle import Cycle


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """Each consumer repeats its own share."""

    times: int | None  # None for no end

    lets_shuffles_through = True
    ordered = False

    def open(self, context: ReadContext, share: Share) -> Stream:
        def open_pass(number: int) -> Stream:
            return self.parent.open(context.for_pass(number), share)

        first = open_pass(0)
        if first.endless and self.times != 0:
            return first
        if self.times is None:
            return Cycle(open_pass)
        return Chain(self.times, open_pass, [first], max(first.size(*first.span), 1))

    def derived_count(self, context: ReadContext, limit: int | None) -> int:
        rows = self.parent.count(context, limit) if self.times != 0 else 0
        if self.times is None and limit is None and rows:
            raise ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")
        total = rows * self.times if self.times is not None else rows and (limit or 0)
        return total if limit is None else min(total, limit)

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)

    @property
    def endless(self) -> bool:
        return self.times is None or self.times > 0 and self.parent.endless
