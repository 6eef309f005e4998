"""What a dataset is to read: a chain, the rank that reads it, and the states that it resumes from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_reshard.chain.layout import Lanes
from hf_reshard.chain.op import Op
from hf_reshard.chain.repeat import Repeat
from hf_reshard.chain.resumed import Left, resumed_chain, split_at
from hf_reshard.chain.selections import Slice
from hf_reshard.errors import StateError
from hf_reshard.stages.context import ReadContext
from hf_reshard.state.collect import chain_of
from hf_reshard.state.matching import Matched, Matcher
from hf_reshard.state.state import Added, Layout, Saved, State
from hf_reshard.work.scan_cache import ScanCache
from hf_reshard.work.shares import Rank


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """Every dataset holds one."""

    op: Op
    node: Rank = Rank()
    resumes: tuple[Saved, ...] = ()
    allow_changes: bool = False
    scan_cache: ScanCache = field(default_factory=ScanCache)

    def __reduce__(self) -> tuple[Any, ...]:
        # Inputs go first, or pickling would recurse down the whole chain.
        return _unpickled, (list(self.op.walk()), self.node, self.resumes, self.allow_changes, self.scan_cache)

    def then(self, op: Op, **changes: Any) -> ReadPlan:
        return replace(self, op=op, scan_cache=ScanCache(), **changes)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.op)

    @cached_property
    def split_at(self) -> int | None:
        return split_at(self.op)

    def layout(self, workers: int) -> Layout:
        return Layout(self.node.world_size, workers, self.node.even, self.split_at)

    def context(self, epoch: int, **settings: Any) -> ReadContext:
        """`settings` are its fields."""
        return ReadContext(epoch, self.node, self.node.world_size, scan_cache=self.scan_cache).but(**settings)

    def chain(self, epoch: int) -> Op:
        """What gives an epoch's work."""
        return self._resumed_chain if self.resumes_in(epoch) else self.op

    # Resuming.

    def with_splits_of(self, states: list[Saved], allow_changes: bool = False) -> ReadPlan:
        """A run keeps the splits that it began with, also if an earlier release made them in another way."""
        op = chain_of(states, self.matcher, allow_changes)
        return self if op is self.op else self.then(op)

    def matched(self, state: Saved) -> State:
        """One consumer's `state` in the present format, once it is shown to be from this chain."""
        return self.matcher.matched([state.following(self.resumes)]).states[0]

    def resuming(self, states: list[Saved], allow_changes: bool) -> ReadPlan:
        """Steps may still be added, so they are checked again when reading begins."""
        self.matcher.check(states, allow_changes)
        return self.then(self.op, resumes=tuple(states), allow_changes=allow_changes)

    def resumes_in(self, epoch: int) -> bool:
        return bool(self.resumes) and epoch == self.resumes[0].epoch

    @cached_property
    def resumption(self) -> Matched:
        return self.matcher.matched(self.resumes, self.allow_changes, added=True)

    @cached_property
    def added(self) -> Added:
        """For the states that the resumed epoch saves."""
        first, steps = self.resumption.states[0], self.matcher.steps
        count = len(first.identity.steps)
        repeats = max((n for n in range(count, len(steps)) if isinstance(steps[n], Repeat)), default=count)
        done = (n for n in range(repeats, len(steps)) if isinstance(steps[n], Slice))
        return Added(first.added.after or (count if count < len(steps) else None), (*first.added.done, *done))

    @cached_property
    def _resumed_chain(self) -> Op:
        resumption, steps = self.resumption, self.matcher.steps
        first, states = resumption.states[0], resumption.states
        if all(state.work is None for state in states):
            return self.op
        count, layout = len(first.identity.steps), first.layout
        if layout.even != self.node.even and any(isinstance(step, Lanes) for step in steps[:count]):
            raise StateError(f"the states were saved with even={layout.even!r}, which lanes must keep")
        given = [source.given.rows for source in resumption.sources] if resumption.is_changed else None
        left = Left([state.work or () for state in states], layout.world_size, layout.workers, given)
        return resumed_chain(steps, count, self.split_at, left)


def _unpickled(ops: list[Op], *fields: Any) -> ReadPlan:
    return ReadPlan(ops[-1], *fields)
