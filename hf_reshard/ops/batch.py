"""batch: neighbouring rows become one row of lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from datasets import Features, List

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Joining
from hf_reshard.plan.shares import Share
from hf_reshard.rows import DictRows
from hf_reshard.schema.convert import columns_from_rows
from hf_reshard.streams.base import Joined, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, joined


@dataclass(frozen=True, eq=False)
class Batch(Joining):
    """`batch_size` rows at a time, or with `by` each run of rows that agree in those columns."""

    batch_size: int | None
    by: tuple[str, ...]
    drop_last: bool

    keeps_cursors = True
    runs_in_lanes = False  # its batches are the consumer's own, which lanes fill in turn

    def open(self, context: ReadContext, share: Share) -> Stream:
        return _Batched(self.open_parent(context, share), self)

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        return not self.by and self.parent.repeats_inside(context, alone)

    @cached_property
    def features(self) -> Features | None:
        return self.parent.features and self.hints

    @cached_property
    def hints(self) -> Features:
        return Features({name: List(feature) for name, feature in self.parent.hints.items()})

    def settings(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "by_column": self.by, "drop_last_batch": self.drop_last}


class _Batched(Joined):
    def __init__(self, parent: Stream, op: Batch) -> None:
        super().__init__(parent)
        self._op = op

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        op, feed = self._op, Feed(self.parent.read(a, b))
        while group := (self._equal(feed) if op.by else feed.exactly(op.batch_size or 1)):
            if op.by or not op.drop_last or len(group) == op.batch_size:
                yield Chunk(DictRows([columns_from_rows(group.dicts())]), lambda _, end=group.end: end)  # type: ignore[misc]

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
