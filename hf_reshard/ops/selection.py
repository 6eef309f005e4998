"""What the planner puts around a step that selects rows by their place, such as `take`."""

from dataclasses import dataclass

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Unnumbered
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream
from hf_reshard.streams.locator import RowLocator


@dataclass(frozen=True, eq=False)
class FirstEpoch(Unnumbered):
    """The step sees its input as that is alone in epoch 0, so it selects the same rows whatever is built on top."""

    later: Op | None = None  # what later epochs read instead: the same rows, shuffled again

    name = "in_first_epoch"

    def describe(self) -> str:
        return f"{self.name}({'reshuffled in later ones' if self.later else ''})"

    def open(self, context: ReadContext, share: Share) -> Stream:
        if context.epoch and self.later:
            return self.later.open(context, share)
        return self.parent.open(context.but(epoch=0, sources=1), share)

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        return self.parent.derived_count(context.but(epoch=0, sources=1), limit)

    def borrowed_locator(self, context: ReadContext, limit: int | None) -> RowLocator | None:
        return self.parent.borrowed_locator(context.but(epoch=0, sources=1), limit)

    def for_any_order(self) -> Op:
        return self.variant(parent=self.parent.for_any_order(), later=None)
