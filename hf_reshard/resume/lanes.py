"""States of a chain with lanes. Lanes are fixed, so they move to a new layout whole."""

from collections.abc import Sequence

from hf_reshard.ops.base import Op
from hf_reshard.ops.node import Lanes
from hf_reshard.plan.shares import share
from hf_reshard.resume.position import Lane, Piece
from hf_reshard.resume.state import State
from hf_reshard.streams.merge import MergeCursor


def lanes_among(steps: Sequence[Op]) -> Lanes | None:
    return next((step for step in steps if isinstance(step, Lanes)), None)


def lanes_left(steps: Sequence[Op], states: Sequence[State]) -> dict[int, Lane] | None:
    """What each lane has left, by its number. None without lanes, or if later steps have cut them up."""
    lanes = lanes_among(steps)
    if lanes is None or not all(step.keeps_cursors for step in steps[steps.index(lanes) + 1 :]):
        return None
    found: dict[int, Lane] = {}
    for state in states:
        position = state.position
        if position.lanes:
            found |= position.lanes
            continue
        if position.added_at is not None or len(position.left) != 1 or position.left[0].basis:
            return None
        numbers = lanes.numbers(state.rank, state.layout.world_size, share((state.worker, state.layout.workers)))
        [piece] = position.left
        for place, number in enumerate(numbers):
            if piece.start is None:
                found[number] = Lane(0, [Piece(number, 0)])
            else:
                start, stop = MergeCursor(*piece.start), MergeCursor(*piece.stop)
                assert start.taken is not None
                found[number] = Lane(start.taken[place], [Piece(number, 0, start.cursors[place], stop.cursors[place])])
    return dict(sorted(found.items()))
