"""resume_from: a chain whose first steps are replaced by the work that a job had left of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from hf_reshard.chain.blend.changes import NewMix
from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.layout import Lanes, Split
from hf_reshard.chain.op import Op, Step, trunk
from hf_reshard.chain.repeat import Repeat
from hf_reshard.stages.context import ReadContext
from hf_reshard.work import items
from hf_reshard.work.dealing import deal
from hf_reshard.work.gathering import gathered
from hf_reshard.work.items import Excerpt, Mix, Work, is_endless, walk
from hf_reshard.work.shares import Share, share


class Left(NamedTuple):
    """What a job had left."""

    works: list[Work]  # each consumer's, by `rank * workers + worker`
    ranks: int
    workers: int
    given: list[int] | None  # if its blend has been changed: the rows that each source had given, the dropped ones last


@dataclass(frozen=True, eq=False)
class Resumed(Step):
    """What is left of `parent`, for all ranks together."""

    left: Left
    _whole: list[Work] = field(init=False, default_factory=list)  # it is gathered once

    name = "resume_from"
    per_rank = ordered = False

    def settings(self) -> dict[str, Any]:
        return {"consumers": len(self.left.works)}

    @cached_property
    def endless(self) -> bool:
        return any(map(is_endless, self.left.works)) if self.left.given is None else self.parent.endless

    def work(self, context: ReadContext, levels: Share = ()) -> Work:
        layout = [count for _, count in share((0, self.left.ranks), (0, self.left.workers))]
        if self.left.given is None and [count for _, count in levels] == layout:  # each goes on as it would have
            number = 0
            for index, count in levels:
                number = number * count + index
            return self.left.works[number]
        return deal(self.pipeline(context), self.work_by_rows(context), levels)

    def work_by_rows(self, context: ReadContext) -> Work:
        if not self._whole:
            work = tuple(item for own in self.left.works for item in own)
            given = self.left.given
            whole = gathered(self.pipeline(context), work) if given is None else self._changed(work, given, context)
            self._whole.append(whole)
        return self._whole[0]

    def _changed(self, work: Work, given: list[int], context: ReadContext) -> Work:
        steps = trunk(self.parent)
        assert isinstance(steps[0], Blend)
        begun = {number for number, rows in enumerate(given[: len(steps[0].all_sources)]) if rows}
        in_groups = walk(tuple(item for item in work if isinstance(item, Excerpt)), into_sources=False)
        begun.update(source.number for item in in_groups if isinstance(item, Mix) for source in item.sources)
        # Plain work knows the row of the schedule that was reached, with the rows that `skip` passed over.
        mixes = [item for item in work if isinstance(item, Mix)]
        row = mixes[0].row + sum(mix.given for mix in mixes) if mixes else 0
        return NewMix(steps, self.pipeline(context), context, frozenset(begun)).work(work, max(sum(given), row))


def unsplit(op: Op) -> list[Op]:
    """A chain's steps, apart from split_by_node."""
    return [step for step in trunk(op) if not step.splits_by_node]


def split_at(op: Op) -> int | None:
    """How many steps come before split_by_node."""
    return next((number for number, step in enumerate(trunk(op)) if step.splits_by_node), None)


def rebuilt(steps: Sequence[Op], split_at: int | None) -> Op:
    """A chain of `steps`, with its split after `split_at` of them."""
    op = steps[0]
    for number, step in enumerate(steps[1:], 1):
        assert isinstance(step, Step)
        parent = Split(op) if number == split_at else op
        op = step if parent is step.parent else step.on(parent)
    return Split(op) if split_at == len(steps) else op


def resumed_chain(steps: Sequence[Op], count: int, split_at: int | None, left: Left) -> Op:
    """`steps` with what is `left` in place of the first `count`."""
    op: Op = Resumed(rebuilt(steps[:count], None), left)
    lanes = next((step for step in steps[:count] if isinstance(step, Lanes)), None)
    # It holds every rank's rows, so a split that lay beneath it comes just above it.
    splits_after = count if steps[0].per_rank else None
    if split_at is not None:
        splits_after = max(split_at, count)
    if lanes and left.given is not None:
        op, splits_after = lanes.on(Split(op)), None
    if splits_after == count:
        has_lanes = any(isinstance(item, items.Lanes) for work in left.works for item in work)
        op = Split(op, is_even_already=has_lanes)
    for number, step in enumerate(steps[count:], count):
        assert isinstance(step, Step)
        op = Repeat(rebuilt(steps[:number], split_at), step.times, op) if isinstance(step, Repeat) else step.on(op)
        op = Split(op) if number + 1 == splits_after else op
    return op
