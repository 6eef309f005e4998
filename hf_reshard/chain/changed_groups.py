"""A group that was begun, and that a filter or map beneath it has since changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hf_reshard.errors import StateError
from hf_reshard.stages.chunk import joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.sequence import is_the_same_group
from hf_reshard.work.gathering import gathered
from hf_reshard.work.items import Earlier, Excerpt, Trimmed, Work, walk

if TYPE_CHECKING:
    from hf_reshard.chain.pipeline import Pipeline


def unread_of(pipeline: Pipeline, item: Excerpt, context: ReadContext) -> Work:
    """The rows of the files that its remaining rows were made of. It refuses if those can't be told."""
    if item.unread:
        return item.unread
    stage = pipeline.open(item.work, context.quietly().but(as_earlier=True, origins=True))
    made = list(stage.chunks()) if any(isinstance(inner, Earlier) for inner in walk(item.work)) else []
    if not is_the_same_group(item, made):
        raise StateError(
            "the batch or buffer that this state lies in now has other rows. Functions must be deterministic, and "
            "on_bad_rows the same. To block rows, leave the old functions as they were, and add a filter after them"
        )
    marks = [None, *map(joined(made).after, range(item.made))]
    by_row = list(map(stage.row, marks, marks[1:]))
    left = dict.fromkeys(one for work in by_row[item.start : item.stop] for one in work)
    gone = {one for work in by_row[: item.start] + by_row[item.stop :] for one in work}
    if gone & left.keys() or any(isinstance(one, Excerpt | Trimmed) for one in walk(tuple(left))):
        raise StateError(
            "the step that was added changes a batch or buffer that this state lies in, of which a document is partly "
            "given; put it after the step that joins the rows, or skip() the steps that hold the bad rows"
        )
    return gathered(pipeline, left)
