"""Showing that states are from a chain, and saying them in its terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hf_reshard.chain.blend.changes import Renumbering
from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op
from hf_reshard.chain.resumed import unsplit
from hf_reshard.errors import StateError
from hf_reshard.state.contents import Contents
from hf_reshard.state.identity import Identity
from hf_reshard.state.sources import SavedSource, numbers_by_name, numbers_by_place, sources_of
from hf_reshard.state.state import Added, Saved, State

CHANGES = "to go on with other weights or sources in a blend, use resume_from(states, allow_changes=True)"


@dataclass(frozen=True)
class Matched:
    """States as the chain at hand would have saved them, but for steps that it has added."""

    states: list[State]
    is_changed: bool  # whether their blend was another
    sources: tuple[SavedSource, ...]  # with all consumers' rows. After the chain's own come those that it has dropped.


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
    def sources(self) -> tuple[SavedSource, ...]:
        return sources_of(self.steps[0]) if isinstance(self.steps[0], Blend) else ()

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.op)

    def check(self, saved: Sequence[Saved], allow_changes: bool) -> None:
        """For a chain that may still lack the steps after split_by_node(), or after an earlier resume_from()."""
        if not saved[0].lacks_steps(self.op):
            states = saved[0].in_present_format(saved, self.op, allow_changes)
            steps, starts = self._saved_steps(states[0]), (states[0].layout.split_at, states[0].added.after)
            has_all_before = any(start is not None and start <= len(self.steps) for start in starts)
            self._numbers(states, steps[: len(self.steps)] if has_all_before else steps, allow_changes, False)

    def fits(self, saved: Sequence[Saved], allow_changes: bool) -> bool:
        with suppress(StateError):
            self.check(saved, allow_changes)
            return True
        return False

    def matched(self, saved: Sequence[Saved], allow_changes: bool = False, *, added: bool = False) -> Matched:
        """With `added`, the chain may have more steps."""
        states = saved[0].in_present_format(saved, self.op, allow_changes)
        first, steps = states[0], self._saved_steps(states[0])
        numbers, is_changed = self._numbers(states, steps, allow_changes, added)
        left_out, names = self._left_out(first), [source.name for source in first.sources if source.files]
        is_renumbered = is_changed or any(numbers.get(old) != old for old in range(len(names)))

        def new_number(count: int) -> int:
            return count - sum(number < count for number in left_out)

        def restated(state: State) -> State:
            given = {numbers[old]: source.given for old, source in enumerate(state.sources) if old in numbers}
            gone = (source for old, source in enumerate(state.sources) if old not in numbers and source.given)
            dropped, (after, done) = [SavedSource(one.name, "", "", one.given) for one in gone], state.added
            return replace(
                state,
                identity=self.identity.first(len(steps)),
                layout=state.layout._replace(split_at=state.layout.split_at and new_number(state.layout.split_at)),
                work=Renumbering(numbers, names).of(state.work) if state.work and is_renumbered else state.work,
                sources=(*(one._replace(given=given.get(n, 0)) for n, one in enumerate(self.sources)), *dropped),
                added=Added(after and new_number(after), tuple(new_number(n) for n in done if n not in left_out)),
            )

        matched = list(map(restated, states))
        kept = (
            one._replace(given=sum(state.sources[n].given for state in matched)) for n, one in enumerate(self.sources)
        )
        totals = Counter[str]()
        for source in (source for state in matched for source in state.sources[len(self.sources) :]):
            totals[source.name] += source.given
        return Matched(
            matched, is_changed, (*kept, *(SavedSource(name, "", "", rows) for name, rows in totals.items()))
        )

    def given(self, saved: Sequence[Saved]) -> list[SavedSource]:
        """Each state's sources by their present names, for states of any mix and any later steps."""
        states = saved[0].with_present_sources(saved, self.op)
        first, blend = states[0], self.steps[0]
        assert isinstance(blend, Blend)
        if not first.sources:
            first.identity.require(self.identity)
        if first.identity.first(1) == self.identity.first(1) and not self._is_reordered(first):
            numbers = numbers_by_place(first.sources, self.sources, len(blend.sources))
        else:
            numbers = numbers_by_name(first.sources, self.sources)
        return [
            source._replace(name=self.sources[numbers[old]].name) if old in numbers else source
            for state in states
            for old, source in enumerate(state.sources)
            if source.given
        ]

    def _is_reordered(self, state: State) -> bool:
        old_names, names = ([source.name for source in own if source.files] for own in (state.sources, self.sources))
        return old_names != names and set(old_names) == set(names)

    def _left_out(self, state: State) -> list[int]:
        """The numbers of the state's steps that have done their work, and that the chain no longer has."""
        found = list[int]()
        for number in state.added.done:
            place = number - len(found)
            if self.identity.steps[place : place + 1] != [state.identity.steps[number]]:
                found.append(number)
        return found

    def _saved_steps(self, state: State) -> list[object]:
        left_out = self._left_out(state)
        return [step for number, step in enumerate(state.identity.steps) if number not in left_out]

    def _numbers(
        self, states: Sequence[State], steps: list[object], allow_changes: bool, added: bool
    ) -> tuple[dict[int, int], bool]:
        """The present number of each saved source, and whether the blend has been changed. It refuses another chain."""
        first, blend = states[0], self.steps[0]
        saved, here = Identity(first.identity.files, steps), self.identity.first(len(steps)) if added else self.identity
        if saved == here and not (allow_changes and self._is_reordered(first)):
            used = len(blend.sources) if isinstance(blend, Blend) else 0
            numbers, is_changed = numbers_by_place(first.sources, self.sources, used), False
        else:
            is_blend = bool(first.sources and self.sources)
            if not is_blend or not allow_changes:
                saved.require(here, CHANGES if is_blend and saved.steps[1:] == here.steps[1:] else None)
            Identity(here.files, [here.steps[0], *saved.steps[1:]]).require(here)
            numbers, is_changed = numbers_by_name(first.sources, self.sources), True
        self.contents.require([mark for state in states for mark in state.contents], not is_changed)
        return numbers, is_changed
