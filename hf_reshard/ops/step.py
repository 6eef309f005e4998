"""Operations on one parent: the base classes that most new operations start from."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from datasets import Features

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share, rotated
from hf_reshard.streams.base import Stream


@dataclass(frozen=True, eq=False)
class Step(Op):
    """An operation on one parent. Unless it says otherwise, its rows have the parent's columns."""

    parent: Op

    @property
    def inputs(self) -> tuple[Op, ...]:
        return (self.parent,)

    @cached_property
    def features(self) -> Features | None:
        return self.parent.features

    @cached_property
    def hints(self) -> Features:
        return self.features or self.parent.hints

    @cached_property
    def num_shards(self) -> int:
        return self.parent.num_shards

    @cached_property
    def depth(self) -> int:
        return self.parent.depth + 1

    def on(self, parent: Op) -> Self:
        """The same step on other rows."""
        return replace(self, parent=parent)

    def with_inputs(self, inputs: Sequence[Op]) -> Self:
        return self.variant(parent=inputs[0])

    def blocks_beneath(self, part: Part) -> Op | None:
        """`with_blocks`, for a step that may leave it to its parent."""
        parent = self.parent.with_blocks(part)
        return parent and self.on(parent)


@dataclass(frozen=True, eq=False)
class Unnumbered(Step):
    """A step that the user didn't ask for as one, and that therefore leaves the steps above it at their `depth`."""

    @cached_property
    def depth(self) -> int:
        return self.parent.depth


@dataclass(frozen=True, eq=False)
class RowStep(Step):
    """A step that changes or drops each row by itself, so it commutes with sharing and shuffling."""

    @property
    def acts_on_single_rows(self) -> bool:
        return True

    @abstractmethod
    def wrap(self, stream: Stream, context: ReadContext) -> Stream:
        """This step over its parent's stream."""

    def parent_context(self, context: ReadContext) -> ReadContext:
        return context

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self._over(context, lambda op, inner: op.open(inner, share))

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """The planner leaves only steps that have `maps_rows` above the operation that numbers the rows."""
        return self._over(context, lambda op, inner: op.open_rows(inner, lo, hi, limit, pick))

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        return self.lets_shuffles_through and not self.needs_an_end and self.parent.repeats_inside(context, alone)

    def _over(self, context: ReadContext, open_base: Callable[[Op, ReadContext], Stream]) -> Stream:
        """This step and those like it beneath, in a loop: hundreds of them would overflow the stack."""
        steps = [(self, context)]
        op: Op = self.parent
        context = self.parent_context(context)
        while isinstance(op, RowStep) and op.acts_on_single_rows:
            steps.append((op, context))
            context, op = op.parent_context(context), op.parent
        stream = open_base(op, context)
        for step, own_context in reversed(steps):
            stream = step.wrap(stream, own_context)
        return stream

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_beneath(part)


@dataclass(frozen=True, eq=False)
class Joining(Step):
    """A step that makes each row from neighbouring ones. A shuffle above mixes its rows, but can't scatter them."""

    joins_rows = True

    def open_parent(self, context: ReadContext, share: Share) -> Stream:
        return self.parent.open(context.but(arrow=False), share)

    def open_scattered(
        self, context: ReadContext, share: Share, seed: int, scatter: Callable[[Stream, Share], Stream]
    ) -> Stream:
        return self.open(context, rotated(share, seed))


def trunk(op: Op) -> list[Op]:
    """The nearest source or combination beneath `op`, and then every step up to `op`."""
    found = [op]
    while isinstance(op, Step):
        found.append(op := op.parent)
    return found[::-1]
