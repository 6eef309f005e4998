"""What a dataset is to read: a chain, the rank that reads it, and the states that it resumes from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import trunk
from hf_reshard.plan.shares import Rank
from hf_reshard.planner import planned
from hf_reshard.resume import version1
from hf_reshard.resume.identity import Identity, unsplit
from hf_reshard.resume.lanes import lane_cursors
from hf_reshard.resume.rest import Rest, rebuilt, resolved_in
from hf_reshard.resume.state import Layout, State
from hf_reshard.runtime.scan_cache import ScanCache

RESUMED = "resumed"  # the `where` of steps above a `Rest`, whose rows are not those of the same steps in other epochs


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """Every dataset holds one. `bind` gives what one epoch of it runs."""

    op: Op
    node: Rank = Rank()
    resumes: tuple[State, ...] = ()
    scan_cache: ScanCache = field(default_factory=ScanCache)

    def __reduce__(self) -> tuple[Any, ...]:
        # Inputs go first, or pickling would recurse down the whole chain.
        return _unpickled, (list(self.op.walk()), self.node, self.resumes, self.scan_cache)

    def then(self, op: Op, **changes: Any) -> ReadPlan:
        return replace(self, op=op, scan_cache=ScanCache(), **changes)

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self.op)

    def identity_like(self, state: State) -> Identity:
        """In the format of `state`'s."""
        return version1.identity_of(self.op) if state.as_saved else self.identity

    @cached_property
    def split_at(self) -> int | None:
        """How many steps come before split_by_node."""
        return next((number for number, step in enumerate(trunk(self.op)) if step.splits_by_node), None)

    def layout(self, workers: int) -> Layout:
        return Layout(self.node.world_size, workers, self.node.even, self.split_at)

    def matched(self, state: State) -> State:
        """`state` in the present format, once it is shown to be from this chain."""
        state.identity.require(self.identity_like(state))
        return replace(state, identity=self.identity, as_saved=None)

    def resuming(self, states: list[State]) -> ReadPlan:
        """The steps that came after split_by_node() may still be added, so they are checked when reading begins."""
        first, here = states[0], self.identity_like(states[0])
        if any(state.after_resume for state in states):
            raise StateError(
                "these states are from steps that were added after resume_from(), so they can't change their layout "
                "again; load each with load_state_dict(), on the same resume_from() and steps"
            )
        may_follow = first.layout.split_at is not None and len(here.steps) >= first.layout.split_at
        (first.identity.first(len(here.steps)) if may_follow else first.identity).require(here)
        return self.then(self.op, resumes=tuple(states))

    def chain(self, epoch: int) -> Op:
        """In the epoch that was resumed, the saved steps give only what was left."""
        return self._resumed_chain if self._resumes_in(epoch) else self.op

    def bind(self, epoch: int, **settings: Any) -> tuple[Op, ReadContext]:
        """The planned chain for an epoch, and the context to open it in. `settings` are fields of that."""
        context = ReadContext(epoch, self.node, scan_cache=self.scan_cache, **settings)
        if not self._resumes_in(epoch):
            return self._planned, context
        if self._lanes is not None:
            return self._planned, context.but(
                lanes=self._lanes, resolved=context.resolved.resuming(resolved_in(self.resumes))
            )
        return self._planned_rest, context.but(where=RESUMED)

    def _resumes_in(self, epoch: int) -> bool:
        return bool(self.resumes) and epoch == self.resumes[0].epoch

    @cached_property
    def _planned(self) -> Op:
        return planned(self.op)

    @cached_property
    def _planned_rest(self) -> Op:
        return planned(self._resumed_chain)

    @cached_property
    def _saved_steps(self) -> list[Op]:
        """The steps that the resumed states were saved from. Any others were added after resume_from()."""
        saved = self.resumes[0]
        saved.identity.require(self.identity_like(saved).first(len(saved.identity.steps)))
        return unsplit(self.op)[: len(saved.identity.steps)]

    @cached_property
    def _lanes(self) -> dict[int, Any] | None:
        lanes, even = lane_cursors(self._saved_steps, self.resumes), self.resumes[0].layout.even
        if lanes is not None and even != self.node.even:
            raise StateError(f"the states were saved with even={even!r}, which lanes must keep")
        return lanes

    @cached_property
    def _resumed_chain(self) -> Op:
        if self._lanes is not None:
            return self.op
        count = len(self._saved_steps)
        rest = Rest.of(rebuilt(self._saved_steps, self.resumes[0].origin.split_at), self.resumes)
        split_at = None if self.split_at is None else max(self.split_at - count, 0) + 1
        return rebuilt([rest, *unsplit(self.op)[count:]], split_at)


def _unpickled(ops: list[Op], *fields: Any) -> ReadPlan:
    return ReadPlan(ops[-1], *fields)
