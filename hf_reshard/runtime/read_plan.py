"""What a dataset is to read: a chain, the rank that reads it, and the states that it resumes from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import trunk
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank
from hf_reshard.planner import planned
from hf_reshard.resume.matching import Matcher
from hf_reshard.resume.position import Basis, Layout
from hf_reshard.resume.rest import RESUMED_IN_VERSION_1
from hf_reshard.resume.resumption import Resumption
from hf_reshard.resume.state import ALGORITHMS, State
from hf_reshard.runtime.scan_cache import ScanCache


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """Every dataset holds one. `bind` gives what one epoch of it runs."""

    op: Op
    node: Rank = Rank()
    resumes: tuple[State, ...] = ()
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
        """How many steps come before split_by_node."""
        return next((number for number, step in enumerate(trunk(self.op)) if step.splits_by_node), None)

    def layout(self, workers: int) -> Layout:
        return Layout(self.node.world_size, workers, self.node.even, self.split_at)

    def matched(self, state: State) -> State:
        """One consumer's `state` in the present format, once it is shown to be from this chain."""
        [state], _ = self.matcher.matched([state])
        if not state.after_resume:
            return state
        # 0.1.0 kept only a hash of what resume_from() was given.
        earlier = self.resumption if self.resumes else None
        if not earlier or state.after_resume != f"{derive([piece[:4] for piece in earlier.remains.all_pieces]):016x}":
            raise StateError("the state is from steps that follow resume_from(); call that first, with the same states")
        beneath, position = earlier.remains, state.position
        basis = Basis(position.origin, 1, RESUMED_IN_VERSION_1, beneath=beneath, steps_beneath=earlier.count)
        left = [piece._replace(basis=basis) for piece in position.left]
        position = replace(position, origin=beneath.origin, left=left, added_at=earlier.count)
        return replace(state, position=position, after_resume=None)

    def resuming(self, states: list[State], allow_changes: bool) -> ReadPlan:
        """Steps may still be added, so they are checked again when reading begins."""
        if any(state.after_resume for state in states):
            raise StateError(
                "0.1.0 saved these states from steps that were added after resume_from(); load each with "
                "load_state_dict(), on the same resume_from() and steps, and resume from the states saved then"
            )
        self.matcher.matched(states, allow_changes, missing=True)
        return self.then(self.op, resumes=tuple(states), allow_changes=allow_changes)

    @cached_property
    def resumption(self) -> Resumption:
        states, earlier_mix = self.matcher.matched(self.resumes, self.allow_changes, added=True)
        return Resumption(self.matcher.steps, self.split_at, states, earlier_mix)

    @property
    def algorithms(self) -> Mapping[str, int]:
        """A run keeps those that it began with."""
        return self.resumption.algorithms if self.resumes else ALGORITHMS

    def resumes_in(self, epoch: int) -> bool:
        return bool(self.resumes) and epoch == self.resumes[0].epoch

    def context(self, epoch: int, **settings: Any) -> ReadContext:
        """`settings` are its fields."""
        context = ReadContext(epoch, self.node, scan_cache=self.scan_cache, blend_version=self.algorithms["blend"])
        return context.but(**settings)

    def bind(self, epoch: int, **settings: Any) -> tuple[Op, ReadContext]:
        """The planned chain for an epoch, and the context to open it in."""
        context = self.context(epoch, **settings)
        if self.resumes_in(epoch):
            return self.resumption.planned, self.resumption.context(context)
        return self._planned, context

    @cached_property
    def _planned(self) -> Op:
        return planned(self.op)


def _unpickled(ops: list[Op], *fields: Any) -> ReadPlan:
    return ReadPlan(ops[-1], *fields)
