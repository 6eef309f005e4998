"""Opening one consumer's stream, and saying at any of its cursors what is left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.node import Lanes
from hf_reshard.ops.repeat import Repeat
from hf_reshard.ops.slice import Slice
from hf_reshard.plan.shares import Turn, share
from hf_reshard.resume.chains import is_skip
from hf_reshard.resume.lanes import lanes_among
from hf_reshard.resume.pieces import Pieces
from hf_reshard.resume.position import Basis, Lane, Layout, Piece, Position
from hf_reshard.resume.resumption import Resumption
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.merge import Merge, MergeCursor
from hf_reshard.streams.tally import Tally


@dataclass(frozen=True)
class Tracked:
    """A consumer's stream, and how to turn any of its cursors into the position that a state holds."""

    stream: Stream
    start: Position  # all but what changes as rows are given
    left: Callable[[Cursor], list[Piece] | dict[int, Lane]]

    def position(self, cursor: Cursor) -> Position:
        left, given = self.left(cursor), self.start.given
        if given is not None:
            since = self.stream.tally(cursor)
            given = None if since is None else given + since
        if isinstance(left, dict):
            return replace(self.start, lanes=left, given=given)
        return replace(self.start, left=left, given=given)


def whole(stream: Stream, piece: Piece, start: Position) -> Tracked:
    """For a stream that is all of one piece."""
    pieces = Pieces([piece], [stream])
    return Tracked(pieces, start, lambda cursor: pieces.left(cursor, pieces.span[1]))


def loaded(resumption: Resumption, context: ReadContext, worker: tuple[int, int], start: Position) -> Tracked:
    """For a consumer that goes on from its own state."""
    [saved], rest = [state.position for state in resumption.states], resumption.rest
    given = rest.given(context) if start.mix else None
    start = replace(start, origin=rest.remains.origin, added_at=saved.added_at, done=saved.done, spare=saved.spare)
    if rest.remains.lanes is None:
        pieces = rest.stream(context, saved.left, [])
        return Tracked(pieces, replace(start, given=given), lambda cursor: pieces.left(cursor, pieces.span[1]))
    stream = resumption.planned.open(resumption.context(context), share(worker))
    left = _left_by_lane(stream, lanes_among(resumption.steps), context, worker)
    assert left
    return Tracked(stream, replace(start, given=given), left)


def resumed(resumption: Resumption, context: ReadContext, worker: tuple[int, int], start: Position) -> Tracked:
    """For a consumer that is dealt its part of what all had left."""
    layout, context = start.origin, resumption.context(context)
    stream, added = resumption.planned.open(context, share(worker)), resumption.steps[resumption.count :]
    turn, given = Turn.of(share(context.node[:2], worker)), resumption.rest.given(context) if start.mix else None
    saved_steps, added_at = resumption.count + len(resumption.done), resumption.states[0].position.added_at
    slices = _slices(added)
    start = replace(
        start,
        origin=resumption.remains.origin,
        added_at=added_at or (saved_steps if added else None),
        done=(*resumption.done, *(saved_steps + number for number in slices)),
        given=given
        if given is None or not turn.number
        else Tally(),  # only the first consumer carries the earlier rows
    )
    if all(step.keeps_cursors or is_skip(step) or step.shares_rows_out for step in added):
        origin = stream.origin()
        if isinstance(origin, Pieces) and not lanes_among(added):
            start = replace(start, spare=origin.spare[turn.number :: turn.consumers])
            return Tracked(stream, start, lambda cursor: origin.left(cursor, stream.span[1]))
        if by_lane := _left_by_lane(stream, lanes_among(resumption.steps), context, worker):
            spare = _lane_pieces(origin)[0].spare
            return Tracked(stream, replace(start, spare=spare[turn.number :: turn.consumers]), by_lane)
    # The cursors are those of the added steps, and mean something only above the same `Rest`.
    basis = Basis(
        Layout(layout.world_size, layout.workers, layout.even, resumption.split_at),
        context.blend_version,
        context.where,
        beneath=resumption.remains,
        steps_beneath=resumption.count,
        slices=tuple((resumption.count + number, *bounds) for number, bounds in slices.items()),
    )
    return whole(stream, Piece(context.node.rank, worker[0], basis=basis), start)


def _slices(added: list[Op]) -> dict[int, tuple[int, int | None]]:
    """Each skip() and take() that does its work once, by its place among the added steps."""
    first = max((number for number, step in enumerate(added) if isinstance(step, Repeat)), default=0)
    return {
        number: (step.start, step.stop)
        for number, step in enumerate(added)
        if number >= first and isinstance(step, Slice)
        if isinstance(step.start, int) and isinstance(step.stop, int | None)
    }


def _lane_pieces(merge: Stream) -> list[Pieces]:
    """Empty unless it is a merge of lanes that each have the cursors of their pieces."""
    lanes = [stream.origin() for stream in merge.streams] if type(merge) is Merge else []
    return [lane for lane in lanes if isinstance(lane, Pieces)]


def _left_by_lane(
    stream: Stream, lanes: Lanes | None, context: ReadContext, worker: tuple[int, int]
) -> Callable[[Cursor], dict[int, Lane]] | None:
    """None unless the consumer reads whole lanes."""
    pieces = _lane_pieces(stream.origin())
    numbers = lanes.numbers(*context.node[:2], share(worker)) if lanes else ()
    if not pieces or len(pieces) != len(numbers):
        return None

    def left(cursor: Cursor) -> dict[int, Lane]:
        cursors, taken, _ = MergeCursor(*cursor)
        found = zip(numbers, pieces, cursors, taken or (), strict=True)
        return {number: Lane(rows, own.left(inner, own.span[1])) for number, own, inner, rows in found}

    return left
