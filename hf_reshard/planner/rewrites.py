"""The rules. Each changes how one segment is read, and none changes which rows it holds."""

from collections.abc import Callable
from dataclasses import replace

from hf_reshard.ops.base import Op
from hf_reshard.ops.selection import FirstEpoch
from hf_reshard.ops.shard import Reshard
from hf_reshard.ops.shuffle.dealing import Dealt
from hf_reshard.ops.shuffle.operation import Scatter, Shuffle
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.ops.step import Step
from hf_reshard.planner.segments import stacked, unstacked

HandDown = Callable[[Op, ShuffleRequest], Op]  # passes a shuffle on to an input of a segment's base


def pin_to_first_epoch(base: Op) -> Op:
    """A step that selects rows by their place does so in epoch 0. If it is shuffled, later epochs reorder those."""
    if not base.depends_on_order:
        return base
    pinned = FirstEpoch(base)
    if base.shuffle is None:
        return pinned
    return pinned.variant(later=Shuffle(Scatter(pinned.for_any_order(), base.shuffle), base.shuffle))


def push_shuffles_down(op: Op, request: ShuffleRequest | None, hand_down: HandDown) -> Op:
    """Each shuffle's shards are cut as near to the files as can be, so that a consumer filters only its own.

    `request` is from a shuffle above the segment. Of several, the lowest cuts the shards, with the others' seeds.
    """
    base, steps = unstacked(op)
    for step in reversed(steps):
        sharding = request.sharding if request else None
        if isinstance(step, Shuffle):
            request = step.request._replace(sharding=sharding)
        elif isinstance(step, Reshard) and request:
            request = request._replace(sharding=sharding or step.sharding)
    if request is None:
        return op
    if isinstance(base, Dealt):
        base = replace(base, outer=request)
    elif base.lets_shuffles_through:
        base = base.with_inputs([hand_down(one, request) for one in base.inputs])
    else:
        base = Scatter(base.for_any_order(), request)
    return stacked(base, steps)


def drop_shuffles(op: Op) -> Op:
    """For a reader to whom order is nothing. Shuffles beneath the base stay, since its rows may depend on them."""
    base, steps = unstacked(op)
    return stacked(base.for_any_order(), (step for step in steps if not isinstance(step, Shuffle)))


def droppable_shuffle(op: Op) -> ShuffleRequest | None:
    """The topmost shuffle that `drop_shuffles` takes away, which may be the reshuffling of a selection."""
    base, steps = unstacked(op)
    if any(isinstance(step, Shuffle) for step in steps):
        return op.shuffle
    # Datasets side by side are dealt in their order of epoch 0. Saved states rest on that.
    return base.shuffle if isinstance(base, FirstEpoch) and isinstance(base.parent, Step) else None


def deal_by_row_number(op: Op, mixes: bool = True) -> Op:
    """For `open_rows` and `count`. Steps that map rows go above the numbering, so that counting doesn't run them."""
    base, steps = unstacked(op, lambda step: step.maps_rows)
    return op if base.deals_its_rows else stacked(numbered(base, mixes), steps)


def numbered(op: Op, mixes: bool = True) -> Dealt:
    """An operation that counts `op`'s rows, and gives them by number."""
    return Dealt(drop_shuffles(op), op.address, droppable_shuffle(op), mixes)
