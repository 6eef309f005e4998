"""A state of format 1 or 2, until a dataset has matched it."""

from __future__ import annotations

import json
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op
from hf_reshard.chain.resumed import unsplit
from hf_reshard.errors import StateError
from hf_reshard.migrations.conversion import Consumer, Converted, converted
from hf_reshard.migrations.matching import Match, matched, warn_of_other_selections
from hf_reshard.migrations.positions import Basis, Piece, Position, PositionReader, Remains
from hf_reshard.migrations.steps.layout import Lanes
from hf_reshard.migrations.steps.resumed import RESUMED_IN_VERSION_1
from hf_reshard.migrations.streams.merge import MergeCursor
from hf_reshard.seeds import derive
from hf_reshard.state.identity import Identity
from hf_reshard.state.sources import SavedSource, sources_of
from hf_reshard.state.state import FORMAT_KEY, Added, Layout, Saved, State
from hf_reshard.state.tally import Tally
from hf_reshard.work.shares import share

_FIELDS = {
    1: ("files", "steps", "epoch", "layout", "rank", "worker", "origin", "position"),
    2: ("algorithms", "files", "steps", "epoch", "layout", "rank", "worker", "position"),
}
_RESUMED = "resume_from("  # format 1 had a last step of this name, if steps were added after resume_from()
_CHANGED_BLEND = {"step": "blend", "of": "an earlier release"}


def load_earlier_state(saved: Mapping[str, Any]) -> EarlierState:
    version = saved[FORMAT_KEY]
    own = json.loads(json.dumps({name: saved[name] for name in _FIELDS[version]}, default=operator.index))
    steps, text, after_resume = own["steps"], own["position"], None
    if version == 1:
        left, resolved = json.loads(text)
        layout, text = Layout(*own["layout"]), json.dumps({"origin": own["origin"], "left": left, "resolved": resolved})
        if steps[-1].startswith(_RESUMED):
            steps, after_resume = steps[:-1], steps[-1].removeprefix(_RESUMED).removesuffix(")")
    else:
        layout, own["checksum"] = Layout(**own["layout"]), saved["checksum"]
        fields = json.dumps([own[name] for name in _FIELDS[version]], sort_keys=True)
        if saved["checksum"] != xxhash.xxh64_hexdigest(fields.encode()):
            raise ValueError("its checksum doesn't match")
    consumer = int(own["epoch"]), layout, int(own["rank"]), int(own["worker"])
    blend_version, position = own.get("algorithms", {}).get("blend", 1), PositionReader({}).position(text)
    as_saved = {FORMAT_KEY: version, **own}
    return EarlierState(Identity(own["files"], steps), *consumer, as_saved, blend_version, text, position, after_resume)


@dataclass(frozen=True)
class EarlierState(Saved):
    as_saved: dict[str, Any]
    blend_version: int
    position_text: str
    position: Position
    after_resume: str | None  # of format 1: a hash of the pieces that resume_from() was given
    resumed: tuple[EarlierState, ...] = ()  # the states that those came from
    # Converting may read rows, so it is done once, and workers get the result.
    _converted: dict[Any, list[State]] = field(default_factory=dict, compare=False)

    def dump(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.as_saved))

    def following(self, resumed: Sequence[Saved]) -> Saved:
        earlier = tuple(state for state in resumed if isinstance(state, EarlierState))
        return replace(self, resumed=earlier) if self.after_resume else self

    def lacks_steps(self, op: Op) -> bool:
        count, starts = len(unsplit(op)), (self.layout.split_at, self.position.added_at)
        return count < len(self.identity.steps) and any(start is not None and start <= count for start in starts)

    @staticmethod
    def in_present_format(states: Sequence[EarlierState], op: Op, allow_changes: bool) -> list[State]:
        first = states[0]
        match = matched(first.identity, [state.position for state in states], op, allow_changes)
        key = len(states), json.dumps(Identity.of(match.steps[-1].live), sort_keys=True), match.earlier is None
        if key not in first._converted:
            consumers = [state._consumer(match) for state in states]
            is_whole = len(states) == first.layout.world_size * first.layout.workers and not match.earlier
            selects_others = warn_of_other_selections(match.steps)
            if is_whole and not selects_others and all(map(_is_unread, consumers)):
                found: Sequence[Converted | None] = [None] * len(states)
            else:
                found = converted(consumers, match, first.epoch, first.blend_version)
            first._converted[key] = [_state(*pair, match, first.epoch) for pair in zip(consumers, found, strict=True)]
        return first._converted[key]

    @staticmethod
    def with_present_sources(states: Sequence[EarlierState], op: Op) -> list[State]:
        first = states[0]
        if not isinstance(unsplit(op)[0], Blend):
            raise ValueError("these states are from an earlier release, which counted only the rows of a blend")
        if any(state.position.given is None for state in states):
            return EarlierState.in_present_format(states, op, True)
        bare = [replace(state.position, done=()) for state in states]
        match = matched(first.identity.first(1), bare, op, True)
        consumers = [state._consumer(match) for state in states]
        return [_state(one, Converted((), one.position.given or Counter()), match, first.epoch) for one in consumers]

    def _consumer(self, match: Match) -> Consumer:
        """With its sources' present names, and without the steps that the chain no longer has."""

        def renumbered(count: int) -> int:
            return count - sum(number < count for number in match.left_out)

        position = PositionReader(match.names).position(self.position_text)
        done = tuple(renumbered(number) for number in position.done if number not in match.left_out)
        position = replace(position, done=done, added_at=position.added_at and renumbered(position.added_at))
        layout = self.layout._replace(split_at=self.layout.split_at and renumbered(self.layout.split_at))
        return Consumer(layout, self.rank, self.worker, self._over_resumed(position, match))

    def _over_resumed(self, position: Position, match: Match) -> Position:
        """0.1.0 kept only a hash of what resume_from() was given."""
        if not self.after_resume:
            return position
        remains = _remains(self.resumed, match) if self.resumed else None
        if not remains or self.after_resume != f"{derive([piece[:4] for piece in remains.all_pieces]):016x}":
            raise StateError(
                "0.1.0 saved this state from steps that were added after resume_from(); load it with "
                "load_state_dict(), on the same resume_from() and steps, and resume from the states saved then"
            )
        count = len(self.resumed[0].identity.steps)
        basis = Basis(position.origin, 1, RESUMED_IN_VERSION_1, beneath=remains, steps_beneath=count)
        left = [piece._replace(basis=basis) for piece in position.left]
        return replace(position, origin=remains.origin, left=left, added_at=count)


def _is_unread(consumer: Consumer) -> bool:
    position = consumer.position
    return position.left == [Piece(consumer.rank, consumer.worker)] and position.origin == consumer.layout


def _state(consumer: Consumer, found: Converted | None, match: Match, epoch: int) -> State:
    identity, blend, position = Identity.of(match.steps[-1].live), match.steps[0].live, consumer.position
    sources: tuple[SavedSource, ...] = ()
    if isinstance(blend, Blend):
        given = found.given if found else Counter[str]()
        dropped = (
            SavedSource(name, "", "", Tally(rows)) for name, rows in given.items() if name not in blend.all_names
        )
        sources = (*(source._replace(given=Tally(given[source.name])) for source in sources_of(blend)), *dropped)
    if match.earlier:
        identity = identity._replace(steps=[_CHANGED_BLEND, *identity.steps[1:]])
    added = Added(position.added_at, position.done)
    work = found.work if found else None
    return State(identity, epoch, consumer.layout, consumer.rank, consumer.worker, work, (), sources, added)


def _remains(states: Sequence[EarlierState], match: Match) -> Remains:
    """Of the states of format 1 that resume_from() was given."""
    first, steps = states[0], match.steps[: len(states[0].identity.steps)]
    origin, (ranks, workers, _, _) = first.position.origin, first.layout
    resolved = {key: value for state in states for key, value in state.position.resolved.items()}
    lanes = next((step for step in steps if isinstance(step, Lanes)), None)
    if lanes is None or any(len(state.position.left) != 1 or state.position.left[0].start is None for state in states):
        pieces = {state.rank * workers + state.worker: state.position.left for state in states}
        return Remains(origin, ranks, workers, pieces, 1, resolved)
    pieces, taken = {}, {}
    for state in states:
        [piece] = state.position.left
        start, stop = MergeCursor(*piece.start), MergeCursor(*piece.stop)
        for place, lane in enumerate(lanes.numbers(state.rank, ranks, share((state.worker, workers)))):
            pieces[lane] = [Piece(lane, 0, start.cursors[place], stop.cursors[place])]
            taken[lane] = (start.taken or [])[place]
    count = lanes.live.lanes
    return Remains(origin._replace(world_size=count, workers=1), count, 1, pieces, 1, resolved, taken)
