"""batch: neighbouring rows become one row of lists."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from datasets import Features, List

from hf_reshard.chain.layout import joined_work
from hf_reshard.chain.op import RowStep, has_a_steady_order, repeats_inside
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.rows import DictRows
from hf_reshard.schema.convert import columns_from_rows
from hf_reshard.stages.chunk import Chunk, Feed, joined
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.groups import Groups, Made
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share

_LIKELY_GROUP_ROWS = 32


@dataclass(frozen=True, eq=False)
class Batch(RowStep):
    """`batch_size` rows at a time, or with `by` each run of rows that agree in those columns."""

    batch_size: int | None
    by: tuple[str, ...]
    drop_last: bool

    joins_rows = True
    acts_on_single_rows = lets_shuffles_through = False
    runs_in_lanes = False  # its batches are the consumer's own, which lanes fill in turn

    def stage(self, parent: Stage, pipeline: Pipeline, context: ReadContext, is_endless: bool) -> Stage:
        return _Batches(parent, self, context)

    def parent_context(self, context: ReadContext) -> ReadContext:
        return context.but(arrow=False)

    def row_bytes(self, parents: float) -> float:
        return parents * (self.batch_size or _LIKELY_GROUP_ROWS)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        return joined_work(self, context, share) if self.by else super().work(context, share)

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        if not self.by and repeats_inside(self.parent):
            return self.parent.endless_work(context, share)
        return super().endless_work(context, share)

    @property
    def passes_splits(self) -> bool:  # type: ignore[override]
        return not has_a_steady_order(self.parent)

    @cached_property
    def features(self) -> Features | None:
        return self.parent.features and self.hints

    @cached_property
    def hints(self) -> Features:
        return Features({name: List(feature) for name, feature in self.parent.hints.items()})

    def settings(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "by_column": self.by, "drop_last_batch": self.drop_last}


class _Batches(Groups):
    def __init__(self, parent: Stage, op: Batch, context: ReadContext) -> None:
        super().__init__(parent, op.level, context)
        self._op = op

    def next_group(self, feed: Feed) -> Chunk | None:
        if self._op.by:
            return self._equal(feed)
        group = feed.exactly(self._op.batch_size or 1)
        is_short = group is not None and len(group) != self._op.batch_size
        return None if is_short and self._op.drop_last else group

    def apply(self, group: Chunk, number: int) -> Made:
        return Made(DictRows([columns_from_rows(group.dicts())]))

    def _equal(self, feed: Feed) -> Chunk | None:
        """The next rows that agree in the `by` columns."""
        parts, key = [], None
        while part := feed.some(256):
            keys = [[row[name] for name in self._op.by] for row in part.data.dicts()]
            key = keys[0] if key is None else key
            same = next((number for number, other in enumerate(keys) if other != key), len(keys))
            if same:
                parts.append(part.part(0, same))
            if same < len(keys):
                feed.give_back(len(keys) - same)
                break
        return joined(parts) if parts else None
