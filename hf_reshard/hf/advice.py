"""Warnings about chains that run, but not as their author is likely to expect."""

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.pack import Pack
from hf_reshard.errors import warn


def warn_of_unmixed_documents(op: Op) -> None:
    """For a shuffle of `op`. It can't reach beneath `pack`, so sorted data would stay sorted."""
    blend = trunk(op)[0]
    if not isinstance(blend, Blend):
        return
    steps = (step for source in blend.sources for step in trunk(source))
    if any(isinstance(step, Pack) and not step.is_shuffled for step in steps):
        warn(
            "shuffle() after blend(pack=) mixes sequences only inside its buffer, so sorted sources stay nearly in "
            "order; pass seed= to blend(), which shuffles documents over all files before they are packed"
        )


def warn_of_stages_by_rank(op: Op, is_even: bool) -> None:
    """For a split of `op`. Rows that are dealt by number go to the ranks in stretches, and with them the stages."""
    blend, *above = trunk(op)
    if not isinstance(blend, Blend) or not blend.schedule:
        return
    is_numbered = any(step.depends_on_order and step.changes_rows for step in above)
    is_counted = is_even and not op.endless and any(step.drops_rows or step.joins_rows for step in above)
    if is_numbered or is_counted:
        warn(
            "the ranks get stretches of this blend, so they won't go through its schedule together: "
            "with_indices=True, and even= after a filter, deal rows by number. Put that step after split_by_node()"
        )
