"""Showing that states are from a chain, and saying them in its terms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import starmap
from typing import Any, NamedTuple

from hf_reshard.chain.blend.changes import Renumbering
from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.edits import FUNCTIONS, Edits, length_like, places_in
from hf_reshard.chain.op import Op
from hf_reshard.chain.resumed import split_at, unsplit
from hf_reshard.errors import StateError
from hf_reshard.state.contents import Contents
from hf_reshard.state.identity import Identity, outline_of, steps_of, without_functions
from hf_reshard.state.sources import SavedSource, numbers_by_name, numbers_by_place, sources_of
from hf_reshard.state.state import Added, Saved, State
from hf_reshard.state.tally import Tally

CHANGES = "to go on with other weights, sources, filters or maps, use resume_from(states, allow_changes=True)"


@dataclass(frozen=True)
class Matched:
    """States as the chain at hand would have saved them, but for steps that it has added."""

    states: list[State]
    is_changed: bool  # whether their blend was another
    is_edited: bool  # whether filters or maps have been added or removed

    @cached_property
    def given(self) -> Tally:
        return reduce(Tally.plus, (state.given for state in self.states))

    @cached_property
    def sources(self) -> tuple[SavedSource, ...]:
        """With all consumers' rows. After the chain's own come those that it has dropped."""
        totals: dict[str, SavedSource] = {}
        for source in (source for state in self.states for source in state.sources):
            before = totals.get(source.name)
            totals[source.name] = before._replace(given=before.given.plus(source.given)) if before else source
        return tuple(totals.values())


class _Fit(NamedTuple):
    numbers: dict[int, int]  # the present number of each saved source
    is_changed: bool  # whether the blend has been changed
    length: int  # how many of the chain's steps stand for the saved ones


class _StepNumbers(NamedTuple):
    """From the numbers that a state has for its steps to the chain's."""

    places: dict[int, int]  # of those that are kept, counted without the ones that are left out
    left_out: list[int]
    length: int  # as in `_Fit`

    def of_step(self, old: int) -> int:
        """Of the first step that is kept from `old` on."""
        old -= sum(number < old for number in self.left_out)
        return next((new for number, new in sorted(self.places.items()) if number >= old), self.length)

    def of_split(self, old: int, present: int) -> int:
        """A step that was added right at the split may lie on either side."""
        return present if self.of_step(old - 1) < present <= self.of_step(old) else self.of_step(old)

    def of_added(self, added: Added) -> Added:
        done = tuple(self.of_step(number) for number in added.done if number not in self.left_out)
        return Added(added.after and self.of_step(added.after), done)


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
            steps = self._saved_steps(states[0])
            starts = (states[0].layout.split_at, states[0].added.after)
            count = length_like(outline_of(steps), self._outline) if allow_changes else len(self.steps)
            has_all_before = any(start is not None and start <= count for start in starts)
            self._fit(states, steps[:count] if has_all_before else steps, allow_changes, False)

    def fits(self, saved: Sequence[Saved], allow_changes: bool) -> bool:
        with suppress(StateError):
            self.check(saved, allow_changes)
            return True
        return False

    def matched(self, saved: Sequence[Saved], allow_changes: bool = False, *, added: bool = False) -> Matched:
        """With `added`, the chain may have more steps."""
        states = saved[0].in_present_format(saved, self.op, allow_changes)
        first, steps = states[0], self._saved_steps(states[0])
        numbers, is_changed, count = self._fit(states, steps, allow_changes, added)
        outline, saved_outline = self._outline[:count], outline_of(steps)
        edits = self._edits(outline, saved_outline, first, numbers)
        places = _StepNumbers(places_in(outline, saved_outline), self._left_out(first), count)
        names = [source.name for source in first.sources if source.files]
        is_renumbered = is_changed or any(numbers.get(old) != old for old in range(len(names)))

        def restated(state: State) -> State:
            work, split = state.work, state.layout.split_at
            if work and is_renumbered:
                work = Renumbering(numbers, names).of(work)
            if work and edits:
                work = edits.work(work)
            if split:
                split = places.of_split(split, self._split_at or 0) if edits else places.of_step(split)
            return replace(
                state,
                identity=self.identity.first(count),
                layout=state.layout._replace(split_at=split),
                work=work,
                sources=self._sources_after(state, numbers),
                added=places.of_added(state.added),
            )

        return Matched(list(map(restated, states)), is_changed, bool(edits))

    def _sources_after(self, state: State, numbers: dict[int, int]) -> tuple[SavedSource, ...]:
        """The chain's sources with what each has given, and then those that were dropped after they gave rows."""
        given = {numbers[old]: source.given for old, source in enumerate(state.sources) if old in numbers}
        present = [source._replace(given=given.get(number, Tally())) for number, source in enumerate(self.sources)]
        gone = (source for old, source in enumerate(state.sources) if old not in numbers and source.given.rows)
        return (*present, *(SavedSource(source.name, "", "", source.given) for source in gone))

    @cached_property
    def _outline(self) -> list[str]:
        return outline_of(self.identity.steps)

    @cached_property
    def _split_at(self) -> int | None:
        return split_at(self.op)

    def _edits(self, present: list[str], saved: list[str], state: State, numbers: dict[int, int]) -> Edits | None:
        """None if no filter or map has been added or removed. The first two arguments are outlines."""
        of_sources = {}
        for old, new in numbers.items():
            if state.sources[old].outline != self.sources[new].outline:
                source = self.steps[0].all_sources[new]  # type: ignore[attr-defined]
                own = outline_of(steps_of(source))
                before = state.sources[old].outline.split() or [word for word in own if word not in FUNCTIONS]
                of_sources[new] = Edits.of(unsplit(source), own, before)
        if present[1:] == saved[1:] and not of_sources:
            return None
        return replace(Edits.of(self.steps[: len(present)], present, saved), sources=of_sources)

    def with_present_names(self, saved: Sequence[Saved]) -> list[State]:
        """For a reader of their tallies alone. They may be of any mix, and of any later steps."""
        states = saved[0].with_present_sources(saved, self.op)
        first, blend = states[0], self.steps[0]
        if not first.sources or not isinstance(blend, Blend):
            first.identity.first(1).require(self.identity.first(1))
            return states
        if first.identity.first(1) == self.identity.first(1) and not self._is_reordered(first):
            numbers = numbers_by_place(first.sources, self.sources, len(blend.sources))
        else:
            numbers = numbers_by_name(first.sources, self.sources)

        def renamed(old: int, source: SavedSource) -> SavedSource:
            return source._replace(name=self.sources[numbers[old]].name) if old in numbers else source

        return [replace(state, sources=tuple(starmap(renamed, enumerate(state.sources)))) for state in states]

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

    def _saved_steps(self, state: State) -> list[Any]:
        left_out = self._left_out(state)
        return [step for number, step in enumerate(state.identity.steps) if number not in left_out]

    def _fit(self, states: Sequence[State], steps: list[Any], allow_changes: bool, added: bool) -> _Fit:
        """It refuses another chain."""
        first, blend = states[0], self.steps[0]
        saved, here = self._comparable(Identity(first.identity.files, steps), allow_changes, added)
        is_same = saved == here
        if allow_changes:
            is_same = not self._is_reordered(first) and (is_same or self._has_only_other_functions(first, saved, here))
        if is_same:
            numbers = numbers_by_place(
                first.sources, self.sources, len(blend.sources) if isinstance(blend, Blend) else 0
            )
        else:
            is_blend = bool(first.sources and self.sources)
            if not is_blend or not allow_changes:
                saved.require(here, CHANGES if is_blend and saved.steps[1:] == here.steps[1:] else None)
            Identity(here.files, [here.steps[0], *saved.steps[1:]]).require(here)  # only the blend itself may differ
            numbers = numbers_by_name(first.sources, self.sources)
        self.contents.require([mark for state in states for mark in state.contents], are_all_files=is_same)
        return _Fit(numbers, not is_same, len(here.steps))

    def _comparable(self, saved: Identity, allow_changes: bool, added: bool) -> tuple[Identity, Identity]:
        """The saved identity and the chain's, without the steps that were `added` at its end.

        Where only filters and maps differ, and may, the saved one takes the chain's.
        """
        here = self.identity.first(len(saved.steps)) if added else self.identity
        if saved.steps[1:] == here.steps[1:]:
            return saved, here
        edited = self.identity.first(length_like(self._outline, outline_of(saved.steps))) if added else here
        if without_functions(saved.steps[1:]) != without_functions(edited.steps[1:]):
            return saved, here
        if not allow_changes:
            saved.require(here, CHANGES)
        return saved._replace(steps=[saved.steps[0], *edited.steps[1:]]), edited

    def _has_only_other_functions(self, state: State, saved: Identity, here: Identity) -> bool:
        """In its blend's sources. A blend that has a size must then be filled anew, so that counts as changed."""
        blend = self.steps[0]
        if not isinstance(blend, Blend) or blend.rows_wanted is not None:
            return False
        old, new = (one._replace(steps=[{**one.steps[0], "sources": None}, *one.steps[1:]]) for one in (saved, here))
        contents = ([source.content for source in own[: len(blend.sources)]] for own in (state.sources, self.sources))
        return old == new and operator.eq(*contents)
