"""A segment with its plans: one to read it, one to count it, and one to give its rows by number."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.selection import FirstEpoch
from hf_reshard.ops.shuffle.operation import Shuffle
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.ops.step import Step, Unnumbered
from hf_reshard.plan.shares import Share
from hf_reshard.planner import packing, rewrites
from hf_reshard.planner.segments import stacked, unstacked
from hf_reshard.streams.base import Stream

Rewrite = Callable[[Op], Op]


def planned(op: Op) -> Planned:
    """What must be opened in place of `op`."""
    if isinstance(op, Planned):
        return op
    base, steps = unstacked(op)
    base = base.with_inputs([planned(one) for one in base.inputs])
    return Planned(stacked(rewrites.pin_to_first_epoch(base), steps))


@dataclass(frozen=True, eq=False)
class Planned(Unnumbered):
    """The operation above may use any of the three plans, and most use one, so each is made when it is first needed."""

    request: ShuffleRequest | None = None  # of a shuffle further up, which is on its way to the files
    first: Rewrite | None = None  # applied before it is planned for reading
    mixes: bool = True  # False if rows that are given by number are needed in no order

    only_reorders = True

    @cached_property
    def for_reading(self) -> Op:
        return rewrites.push_shuffles_down(self.first(self.parent) if self.first else self.parent, self.request, _under)

    @cached_property
    def for_dealing(self) -> Op:
        return rewrites.push_shuffles_down(rewrites.deal_by_row_number(self.parent, self.mixes), self.request, _under)

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.for_reading.open(context, share)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return self.for_dealing.open_rows(context, lo, hi, limit, pick)

    def open_wrapping(self, context: ReadContext, lo: int, hi: int, total: int) -> Stream | None:
        return self.parent.open_wrapping(context, lo, hi, total)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        counted, context = unstacked(self.parent, lambda step: step.maps_rows)[0], context.but(shuffle_seed=None)
        counted = packing.indexed(counted) or counted
        derived = counted.derived_count(context, limit)
        return rewrites.numbered(counted).count(context, limit) if derived is None else derived

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        base, steps = unstacked(self.parent)
        return not any(step.needs_an_end for step in steps) and base.repeats_inside(context, alone)

    def for_quota(self, rows: int) -> Op | None:
        if rows not in self._for_quota:
            self._for_quota[rows] = packing.for_quota(self.parent, rows, planned)
        return self._for_quota[rows]

    @cached_property
    def _for_quota(self) -> dict[int, Op | None]:
        return {}

    @property
    def numbers_follow_epoch(self) -> bool:
        return self.shuffle is not None and rewrites.droppable_shuffle(self.parent) is None

    def for_sample(self) -> Op:
        def first(op: Op) -> Op:
            return _down_to_the_files(lambda one: one.for_sample(), rewrites.drop_shuffles(op))

        return replace(self, first=first, mixes=False)


def _under(op: Op, request: ShuffleRequest) -> Op:
    return replace(planned(op), request=request)


def _down_to_the_files(change: Rewrite, op: Op) -> Op:
    """`change` applied to every operation that a shuffle above `op` would reach."""
    base, steps = unstacked(op)
    if base.lets_shuffles_through:
        first = partial(_down_to_the_files, change)
        base = base.with_inputs([replace(planned(one), first=first) for one in base.inputs])
    return stacked(change(base), map(change, steps))


def skipping_unpermuted(op: Op) -> Op:
    """For cutting what is left of an epoch in equal numbers of rows, where it doesn't matter which rows those are."""

    def change(one: Op) -> Op:
        if isinstance(one, FirstEpoch) and one.later:
            return one.variant(later=change(one.later))
        return one.variant(skips_unpermuted=True) if isinstance(one, Shuffle) else one

    return replace(planned(op), first=partial(_down_to_the_files, change))


def planned_steps(op: Op, context: ReadContext) -> list[Op]:
    """The operations that a reading of `op` runs, in the order in which a row passes them. For reports."""
    found, by_number = list[Op](), False
    op = planned(op)
    while True:
        if isinstance(op, Planned):
            op = op.for_dealing if by_number else op.for_reading
        found.append(op)
        if not isinstance(op, Step):
            return found[::-1]
        op, by_number = op.parent, op.splits_by_node and bool(context.node.even) and not op.endless
