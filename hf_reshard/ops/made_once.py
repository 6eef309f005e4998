"""Rows that a batched `map` has made, fixed as if they had been stored."""

from dataclasses import dataclass

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import SizeEstimate, Stream, narrow
from hf_reshard.streams.numbered import Numbered

_FEWEST_ROWS_A_SHARD = 1000  # to start reading anywhere, a whole batch must be made again


@dataclass(frozen=True, eq=False)
class MadeOnce(Step):
    """The rows of one unbroken reading in epoch 0, in every layout and epoch.

    A function that packs its batch gives other rows, and another number of them, when its batches are cut elsewhere.
    A trainer that has counted an epoch's steps would then leave some out.
    """

    name = "made_once"
    depends_on_order = True

    def open(self, context: ReadContext, share: Share) -> Stream:
        return narrow(_InLongStretches(self.parent.open(context, ()), self.parent.locator(context, None)), share)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows"


class _InLongStretches(Numbered):
    def size_estimate(self) -> SizeEstimate:
        estimate = super().size_estimate()
        return estimate._replace(unit=_FEWEST_ROWS_A_SHARD * estimate.row)
