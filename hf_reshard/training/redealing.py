"""Dealing what is left of an epoch to all consumers again, once most ranks have run out.

Over half of the ranks have then read their shares, so each round leaves at most half of the bytes. A round begins
new workers, which read their pools and the starts of compressed files again. So a small rest is lent instead.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from hf_reshard.chain.blend.operation import STRATEGIES, Blend
from hf_reshard.chain.layout import EqualShard, Lanes
from hf_reshard.chain.op import Op
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.state.state import State
from hf_reshard.work.by_size import size_of
from hf_reshard.work.dealing import deal
from hf_reshard.work.gathering import gathered
from hf_reshard.work.items import Work
from hf_reshard.work.shares import share
from hf_reshard.work.text import load_work

# A rank may lend a rest of up to this many batches a worker, or this part of the steps that the epoch has had.
_FEW_BATCHES, _SMALL_PART = 16, 1 / 32


class Redealer:
    """For one pass of one rank. States and work are as they are saved."""

    def __init__(self, plan: ReadPlan, epoch: int, workers: int) -> None:
        self._plan, self._workers = plan, workers
        self._pipeline = plan.op.pipeline(plan.context(epoch).quietly())

    @cached_property
    def can_deal(self) -> bool:
        return not any(map(_is_bound_to_its_shares, self._plan.op.walk()))

    @cached_property
    def _ends_leave_nothing(self) -> bool:
        """Else a consumer that has ended may have tokens that fill no row, or the place in a source that is paused."""
        return not any(op.joins_rows or isinstance(op, Blend) for op in self._plan.op.walk())

    def batches_left(self, before: list[Any], after: list[Any], batches: int) -> int:
        """About how many more some works have, at the rate at which the last few `batches` used them up."""
        earlier, now = (sum(size_of(self._pipeline, load_work(work)) for work in works) for works in (before, after))
        return now * batches // (earlier - now) if earlier > now else 0

    def is_worthwhile(self, most_batches: int, step: int) -> bool:
        """`most_batches` are those of the rank that has the most."""
        return most_batches > max(_FEW_BATCHES * self._workers, _SMALL_PART * step)

    def gathered(self, works: list[Any]) -> Work:
        return gathered(self._pipeline, (item for work in works for item in load_work(work)))

    def with_share(self, saved: dict[str, Any], whole: Work, is_in_whole: bool, has_given_all: bool) -> State:
        """One worker's state, with its share of the `whole`.

        A rank that has run out keeps its own work. That has fewer rows than a batch, however many bytes it has.
        """
        state = State.load(saved)
        is_gone = is_in_whole or has_given_all and self._ends_leave_nothing
        levels = share(self._plan.node[:2], (state.worker, self._workers))
        return replace(state, work=(*(() if is_gone else state.work or ()), *deal(self._pipeline, whole, levels)))


def _is_bound_to_its_shares(op: Op) -> bool:
    """Lanes are never cut. Where a blend ends with a source, or begins a stage, follows each consumer's own rows."""
    if isinstance(op, Blend):
        return bool(op.schedule) or op.rows_wanted is None and STRATEGIES[op.strategy] != "drained"
    return isinstance(op, Lanes | EqualShard)
