"""repeat: pass after pass, each reshuffled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import Passes, endless
from hf_reshard.ops.step import Step
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share, share_in_pass
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.locator import endless_count


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """`ops/endless.py` shows how the passes are shared out."""

    times: int | None  # None for no end
    resumed: Op | None = None  # the rest of an epoch, which takes the place of the first pass

    lets_shuffles_through = True
    ordered = False

    @property
    def inputs(self) -> tuple[Op, ...]:
        return (self.parent, self.resumed) if self.resumed else (self.parent,)

    def with_inputs(self, inputs: Sequence[Op]) -> Self:
        return self.variant(parent=inputs[0], resumed=inputs[1] if self.resumed else None)

    def settings(self) -> dict[str, Any]:
        return {"times": self.times}

    def _of_parent(self, context: ReadContext) -> ReadContext:
        """What was found about the rest of an epoch doesn't hold for whole passes."""
        return context.but(where="") if self.resumed else context

    def open(self, context: ReadContext, share: Share) -> Stream:
        first, context = (self.resumed or self.parent).open(context, share), self._of_parent(context)
        if first.endless and self.times != 0:
            return first
        if self.times is None:
            return endless(self.parent, context, share, first=first if self.resumed else None)
        passes = Passes(self.parent, context, share)

        def open_pass(number: int) -> Stream:
            """A consumer keeps its share, unless that would leave many of them without rows."""
            moves = number and context.blend_version > 1 and not self.per_rank and passes.has_few_rows
            own = share_in_pass(share, number) if moves else share
            return self.parent.open(context.for_pass(number), own) if number else first

        whole = open_pass(1) if self.resumed else first  # a whole pass, whose size stands for that of each
        like = [first, whole] if self.resumed else [first]
        return Chain(self.times, open_pass, like, max(whole.size(*whole.span), 1))

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        if self.times == 0:
            return 0
        rows = self.parent.count(self._of_parent(context), limit)
        if self.times is not None:
            total = rows * (self.times - 1) + (self.resumed.count(context, limit) if self.resumed else rows)
            return total if limit is None else min(total, limit)
        if limit is None:
            raise endless_count()
        return limit if rows else None  # only reading tells what passes without a row of their own give

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)

    @property
    def endless(self) -> bool:
        return self.times is None or self.times > 0 and self.parent.endless
