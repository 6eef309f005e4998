"""filter: keep the rows for which a function is true."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import truth
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import Stall
from hf_reshard.ops.function import Call, Calling
from hf_reshard.rows import DictRows
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Chunk, Feed, joined
from hf_reshard.streams.rowwise import PacedStage, Rowwise, Stage

_WATCHED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Filter(Calling):
    """Keeps the rows for which the function is true."""

    drops_rows = True

    def wrap(self, stream: Stream, context: ReadContext) -> Stream:
        call, keep = self.call, self._keep
        if stream.endless:
            keep = partial(self._keep_some, Stall(self, stream, "filter() has kept none of"))
        if call.batch_size:
            return Rowwise(stream, partial(_InBatches, keep, call.batch_size), drops=True)
        return Rowwise(stream, partial(_RowByRow, keep, call, context.held), drops=True)

    @property
    def needs_an_end(self) -> bool:
        return self.call.batch_size == sys.maxsize

    def _keep_some(self, stall: Stall, chunk: Chunk) -> Chunk:
        kept = self._keep(chunk)
        stall.note(len(chunk), len(kept))
        return kept

    def _keep(self, chunk: Chunk) -> Chunk:
        call = self.call
        if call.batch_size:
            mask = _flags(call.on_batch(chunk, call.formatter.batch(chunk.data)))
            if len(mask) != len(chunk):
                raise ValueError(f"a batched filter gave {len(mask)} answers for {len(chunk)} rows")
        else:
            rows = chunk.data.narrowed(call.columns) if call.columns and not call.formatter.is_table else chunk.data
            mask = call.on_rows(chunk, call.formatter.rows(rows))
            mask = [_flags(answer)[0] for answer in mask] if call.formatter.is_table else mask
        return chunk if all(mask) else chunk.keep(np.flatnonzero(np.frombuffer(bytes(map(truth, mask)), bool)))


class _InBatches(Stage):
    def __init__(self, keep: Callable[[Chunk], Chunk], size: int) -> None:
        super().__init__(keep)
        self._size, self._waiting, self._count = size, list[Chunk](), 0

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        feed = Feed([chunk])
        while part := feed.some(self._size - self._count):
            self._waiting.append(part)
            self._count += len(part)
            if self._count == self._size:
                yield from self.finish()

    def finish(self) -> list[Chunk]:
        batch, self._waiting, self._count = self._waiting, [], 0
        return [self.change(joined(batch))] if batch else []


class _RowByRow(PacedStage):
    """Rows that will wait in a shuffle window go on undecoded: decoding them again costs less than holding them.

    That would lose what a function changes in its rows, so the first few are watched for changes.
    """

    def __init__(self, keep: Callable[[Chunk], Chunk], call: Call, held: bool) -> None:
        super().__init__(keep, decode=call.by_handfuls and not held, limit=4096 if held else 1024)
        self._to_watch, self._by_handfuls = _WATCHED_ROWS if held and call.formatter.plain else 0, call.by_handfuls

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        if watched := min(self._to_watch, len(chunk)):
            head, self._to_watch = chunk.part(0, watched), self._to_watch - watched
            rows = head.dicts()
            yield self.change(Chunk(DictRows(rows), head.after))
            if rows != head.dicts():
                self.decode, self.limit, self._to_watch = self._by_handfuls, 1024, 0
        if watched < len(chunk):
            yield from super().push(chunk.part(watched))


def _flags(answer: Any) -> Sequence[Any]:
    if isinstance(answer, pa.Array | pa.ChunkedArray):
        return answer.to_pylist()
    if isinstance(answer, pa.Scalar):
        return [answer.as_py()]
    return list(answer) if hasattr(answer, "__len__") else [answer]
