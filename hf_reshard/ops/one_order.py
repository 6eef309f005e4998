"""Shares that, end to end, are one reading of a shuffle or a blend. Exports are cut in these."""

from dataclasses import dataclass

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Unnumbered
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream, narrow
from hf_reshard.streams.numbered import Numbered


@dataclass(frozen=True, eq=False)
class InOneOrder(Unnumbered):
    """Its shares have equal numbers of rows. Finding where they begin may take one reading of the parent."""

    ordered = True

    def open(self, context: ReadContext, share: Share) -> Stream:
        locator = self.parent.locator(context, None)
        if share:
            locator.scan_with_team()
        return narrow(Numbered(self.parent.open(context, ()), locator), share)
