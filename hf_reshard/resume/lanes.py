"""resume_from for a chain with lanes. Lanes are fixed, so they move to a new layout whole."""

from collections.abc import Sequence

from hf_reshard.errors import StateError
from hf_reshard.ops.base import Op
from hf_reshard.ops.node import Lanes
from hf_reshard.plan.shares import share
from hf_reshard.resume.state import State
from hf_reshard.streams.chunk import Cursor


def lane_cursors(steps: Sequence[Op], states: Sequence[State]) -> dict[int, tuple[Cursor, int]] | None:
    """Each lane's cursor and number of rows given, by its number; None if `steps` have no lanes."""
    lanes = next((step for step in steps if isinstance(step, Lanes)), None)
    if lanes is None:
        return None
    if not all(step.keeps_cursors for step in steps[steps.index(lanes) + 1 :]):
        raise StateError(
            "with lanes, resume_from() can't follow a step after split_by_node() that counts this rank's rows, such as "
            "take(), skip() or with_indices=True; put that step before the split"
        )
    found: dict[int, tuple[Cursor, int]] = {}
    for state in states:
        numbers = lanes.numbers(state.rank, state.layout.world_size, share((state.worker, state.layout.workers)))
        for piece in state.left:
            if piece.start is not None:
                cursors, taken, _ = piece.start
                found.update(zip(numbers, zip(cursors, taken, strict=True), strict=True))
    return found
