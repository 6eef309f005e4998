"""A sample of a blend that is drawn source by source: how many rows each source owes, and from which of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.blend.portions import Portion
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step
from hf_reshard.plan.seeds import uniform
from hf_reshard.plan.shares import Share, narrow_rows
from hf_reshard.streams.base import Stream


def rows_by_source(blend: Blend, context: ReadContext, n: int, seed: int) -> list[int]:
    """`n` rows, or all that the blend has, divided by each source's part of it. The seed decides the rounding."""
    totals = None if blend.rows_wanted is None and not blend.schedule else blend.source_totals(context)
    parts: Sequence[float] | None = totals or blend.weights
    if parts is None or totals is None and blend.strategy == "all_exhausted_without_replacement":
        # The blend holds every row once, so the sources count by their estimated numbers of rows.
        streams = [op.for_sample().open(blend.of_source(context, i), ()) for i, op in enumerate(blend.sources)]
        parts = [stream.size(*stream.span) / stream.size_estimate().row for stream in streams]
    wanted = min(n, sum(totals)) if totals else n
    edges = np.cumsum(np.array(parts, float) / sum(parts))[:-1]
    points = (np.arange(wanted) + uniform(seed, 1)) / max(wanted, 1)  # evenly spaced between 0 and 1
    return np.bincount(np.searchsorted(edges, points), minlength=len(parts)).tolist()


def selection(blend: Blend, context: ReadContext, number: int) -> Op:
    """The rows that a source gives to the blend, each once."""
    if blend.rows_wanted is None:
        return blend.sources[number]
    wanted = blend.source_totals(context)[number]
    op = blend.supply(context, number, "portion", (), Portion(wanted)).op(blend.sources[number])
    return _Selection(op, op.count(blend.of_source(context, number).but(epoch=0), wanted))


@dataclass(frozen=True, eq=False)
class _Selection(Step):
    """The `rows` rows that a sized blend takes from a source."""

    rows: int

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.parent.open_rows(context, *narrow_rows(0, self.rows, share), self.rows, 0)

    def for_sample(self) -> Op:
        return self.with_inputs([self.parent.for_sample()])
