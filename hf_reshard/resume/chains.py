"""Putting a chain together again from its steps, as it was for some piece."""

from collections.abc import Sequence

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.continued import Continued, Onward
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.blend.spec import placed
from hf_reshard.ops.node import Split
from hf_reshard.ops.repeat import Repeat
from hf_reshard.ops.slice import Slice
from hf_reshard.ops.step import Step
from hf_reshard.plan.shares import Rank, Share

TANGLED = (
    "this blend can't be changed, because the states don't say where each source is. A later step numbers its rows or "
    "cuts it in shards: take(), repeat(n), shard(), with_indices=True, a shuffle() after split_by_node(), even= after "
    "a filter or shuffle, or a step added after resume_from(). Use blend(sizes=, seed=), and filter the sources"
)


def rebuilt(steps: Sequence[Op], split_at: int | None) -> Op:
    """A chain of `steps`, with its split after `split_at` of them."""
    op = steps[0]
    for number, step in enumerate(steps[1:], 1):
        assert isinstance(step, Step)
        parent = Split(op) if number == split_at else op
        op = step if parent is step.parent else step.on(parent)
    return Split(op) if split_at == len(steps) else op


def repeats_for_ever(step: Op) -> bool:
    return isinstance(step, Repeat) and step.times is None


def is_skip(step: Op) -> bool:
    return isinstance(step, Slice) and step.name == "skip"


def can_go_on_by_source(step: Op) -> bool:
    """Whether a step above a blend still means the same when the blend begins in mid-run."""
    is_local = step.acts_on_single_rows or step.only_reorders or step.joins_rows and not step.depends_on_order
    return is_local or repeats_for_ever(step) or is_skip(step)


def continued(
    steps: Sequence[Op], split_at: int | None, onward: Onward, dealing_to: tuple[Rank, Share] | None = None
) -> Op:
    """The chain with a `Continued` for its blend. That sees to repeating, and whatever was to be skipped is gone."""
    blend, above = steps[0], list[Op]()
    assert isinstance(blend, Blend)
    for step in steps[1:]:
        assert isinstance(step, Step)
        if not repeats_for_ever(step):
            above.append(Slice(step.parent) if is_skip(step) else step)
    split_at = split_at and split_at - sum(map(repeats_for_ever, steps[:split_at]))
    sources, shuffled_as = list(blend.sources), {}
    for number, pieces in enumerate(onward.pieces):
        for place in dict.fromkeys(piece.supply.place for piece in pieces if number not in blend.absent):
            shuffled_as[number, place] = len(sources)
            sources.append(placed(blend, blend.sources[number], *place))
    # A blank one takes the blend's fields and cached properties, so that the added sources change none of those.
    op = Continued(blend.sources[:1], (), None, "", onward=onward, shuffled_as=shuffled_as, dealing_to=dealing_to)
    return rebuilt([op.variant(**vars(blend) | {"sources": tuple(sources)}), *above], split_at)
