"""Warnings about chains that run, but not as their author is likely to expect."""

from hf_reshard.errors import warn
from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.pack.operation import Pack
from hf_reshard.ops.step import trunk
from hf_reshard.planner.segments import unstacked


def warn_of_unmixed_documents(op: Op) -> None:
    """For a shuffle of `op`. It can't permute shards beneath `pack`, so sorted data would stay sorted."""
    blend = trunk(op)[0]
    if not isinstance(blend, Blend):
        return
    packs = [unstacked(source)[0] for source in blend.sources]
    if any(isinstance(pack, Pack) and pack.shuffle is None for pack in packs):
        warn(
            "shuffle() after blend(pack=) mixes sequences only inside its window, so sorted sources stay nearly in "
            "order; pass seed= to blend(), which shuffles documents over all shards before they are packed"
        )


def warn_of_stages_by_rank(op: Op, is_even: bool) -> None:
    """For a split of `op`. Rows that are dealt by number go to the ranks in stretches, and with them the stages."""
    blend, *above = trunk(op)
    if not isinstance(blend, Blend) or not blend.schedule:
        return
    is_numbered = any(step.depends_on_order for step in above if step.name != "skip")
    if is_numbered or is_even and not op.endless and not all(step.maps_rows for step in above):
        warn(
            "the ranks get stretches of this blend, so they won't go through its schedule together: take(), "
            "with_indices=True, and even= after a filter or shuffle deal rows by number. Use blend(sizes=, seed=), or "
            "put that step after split_by_node()"
        )
