"""Showing that states are from a chain, and saying them in its terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.resume import version1
from hf_reshard.resume.chains import TANGLED, can_go_on_by_source
from hf_reshard.resume.identity import Identity, unsplit
from hf_reshard.resume.mix import Mix
from hf_reshard.resume.state import State
from hf_reshard.resume.version1_mix import recovered_mix

_CHANGES = "to go on with other weights or sources in a blend, use resume_from(states, allow_changes=True)"


@dataclass(frozen=True, eq=False)
class Matcher:
    """For the chain `op`."""

    op: Op

    @cached_property
    def steps(self) -> list[Op]:
        return unsplit(self.op)

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self.op)

    @cached_property
    def mix(self) -> Mix | None:
        return Mix.of(self.steps[0]) if isinstance(self.steps[0], Blend) else None

    def matched(
        self, states: Sequence[State], allow_changes: bool = False, *, added: bool = False, missing: bool = False
    ) -> tuple[list[State], Mix | None]:
        """The states in the present format, and their own mix if that has been changed.

        With `added`, the chain may have more steps. With `missing`, it may still lack those that the user adds after
        resume_from(): the ones after split_by_node(), or after the earlier resume_from().
        """
        first = states[0]
        here = version1.identity_of(self.op) if first.as_saved else self.identity
        left_out = _left_out(first, here)
        saved = first.identity._replace(steps=[s for n, s in enumerate(first.identity.steps) if n not in left_out])

        def renumbered(count: int) -> int:
            return count - sum(number < count for number in left_out)

        starts = [renumbered(n) for n in (first.layout.split_at, first.position.added_at) if n is not None]
        if missing and starts and len(here.steps) >= min(starts):
            saved = saved.first(len(here.steps))
        count = len(saved.steps)
        names, earlier = self._compared(states, saved, here.first(count) if added else here, allow_changes)

        def restated(state: State) -> State:
            old, split_at = state.position.renamed(names), state.layout.split_at
            position = replace(
                old,
                mix=self.mix,
                done=tuple(renumbered(number) for number in old.done if number not in left_out),
                added_at=old.added_at and renumbered(old.added_at),
                spare=[(name, piece) for name, piece in old.spare if self.mix and name in self.mix.marks],
            )
            layout = state.layout._replace(split_at=split_at and renumbered(split_at))
            return replace(state, identity=self.identity.first(count), layout=layout, position=position, as_saved=None)

        return list(map(restated, states)), earlier

    def matched_blend(self, states: Sequence[State]) -> list[State]:
        """For a report: states from this blend, changed or not, whatever steps follow it."""
        bare = [replace(s, identity=s.identity.first(1), position=replace(s.position, done=())) for s in states]
        return self.matched(bare, True, added=True)[0]

    def _compared(
        self, states: Sequence[State], saved: Identity, here: Identity, allow_changes: bool
    ) -> tuple[dict[str, str], Mix | None]:
        """The present name of each saved source, and the saved mix if it has been changed."""
        old, mix, blend = states[0].position.mix, self.mix, self.steps[0]
        is_reordered = old and mix and old.names != mix.names and set(old.names) == set(mix.names)
        if saved == here and not (allow_changes and is_reordered):
            if not old or not mix:
                return {}, None
            names = dict(zip(old.names, mix.names, strict=True))  # they may be paths on another machine
            unused = {mark.content: mark.name for mark in mix.idle if mark.name not in old.marks}
            gone = (mark for mark in old.idle if mark.name not in mix.marks)
            names |= {mark.name: unused[mark.content] for mark in gone if mark.content in unused}
            if any(state.position.spare for state in states):
                old.renamed(names).require_kept(mix)
            return names, None
        is_blend = mix and (old or states[0].as_saved and saved.steps[0].startswith("blend("))
        if not is_blend or not allow_changes:
            saved.require(here, _CHANGES if is_blend and saved.steps[1:] == here.steps[1:] else None)
        saved._replace(files=here.files, steps=[here.steps[0], *saved.steps[1:]]).require(here)
        assert mix and isinstance(blend, Blend)
        if not all(can_go_on_by_source(step) or step.shares_rows_out for step in self.steps[1 : len(saved.steps)]):
            raise StateError(TANGLED)
        old = old or recovered_mix(states, blend)
        if old.in_sequence != mix.in_sequence or mix.in_sequence and mix.rows_wanted is not None:
            raise StateError('a blend with mode="concatenate" can change only its sources, and only without sizes=')
        old.require_kept(mix)
        return {}, old


def _left_out(state: State, here: Identity) -> list[int]:
    """The numbers of the state's steps that have done their work, and that the chain no longer has."""
    found = list[int]()
    for number in state.position.done:
        place = number - len(found)
        if here.steps[place : place + 1] != [state.identity.steps[number]]:
            found.append(number)
    return found
