"""filter: keep the rows for which a function is true."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import truth
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import Stall
from hf_reshard.ops.function import Call, Calling, past_caught_errors
from hf_reshard.ops.verdicts import Recalling, Verdicts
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
        cache = context.scan_cache
        stall = Stall(self, stream, "filter() has kept none of") if stream.endless else None
        # An export's scan notes which rows were kept, where cursors are plain positions. See `verdicts`.
        key = self.address.key(context, "verdicts") if isinstance(stream.span[0], int) else None

        def live() -> Stage:
            verdicts = Verdicts() if key and cache.notes_verdicts else None
            if key and verdicts:
                cache.verdicts.setdefault(key, []).append(verdicts)
            keep = past_caught_errors(partial(self._keep, stall, verdicts), context.problems.caught)
            if self.call.batch_size:
                return _InBatches(keep, self.call.batch_size)
            return _RowByRow(keep, self.call, context.held, verdicts)

        known = cache.verdicts.get(key or "", [])
        if known and not cache.notes_verdicts and not any(one.is_void for one in known):
            return Rowwise(stream, partial(Recalling, known, live), drops=True)
        return Rowwise(stream, live, drops=True)

    def _keep(self, stall: Stall | None, verdicts: Verdicts | None, chunk: Chunk) -> Chunk:
        call = self.call
        if call.batch_size:
            mask = _flags(call.on_batch(chunk, call.formatter.batch(chunk.data)))
            if len(mask) != len(chunk):
                raise ValueError(f"a batched filter gave {len(mask)} answers for {len(chunk)} rows")
        else:
            rows = chunk.data.narrowed(call.columns) if call.columns and not call.formatter.is_table else chunk.data
            mask = call.on_rows(chunk, call.formatter.rows(rows))
            mask = [_flags(answer)[0] for answer in mask] if call.formatter.is_table else mask
        flags = bytes(map(truth, mask))
        kept = chunk.keep(np.flatnonzero(np.frombuffer(flags, bool))) if 0 in flags else chunk
        if verdicts:
            verdicts.note(chunk, flags)
        if stall:
            stall.note(len(chunk), len(kept))
        return kept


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

    So do rows whose `verdicts` are noted for a later reading. That would lose what a function changes in its rows,
    so the first few are watched for changes.
    """

    def __init__(self, keep: Callable[[Chunk], Chunk], call: Call, held: bool, verdicts: Verdicts | None) -> None:
        held, self._verdicts = held or verdicts is not None, verdicts
        super().__init__(keep, decode=call.by_handfuls and not held, limit=4096 if held else 1024)
        self._to_watch, self._by_handfuls = _WATCHED_ROWS if held and call.formatter.plain else 0, call.by_handfuls

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        if watched := min(self._to_watch, len(chunk)):
            head, self._to_watch = chunk.part(0, watched), self._to_watch - watched
            rows = head.dicts()
            yield self.change(Chunk(DictRows(rows), head.after))
            if rows != head.dicts():
                self.decode, self.limit, self._to_watch = self._by_handfuls, 1024, 0
                if self._verdicts:
                    self._verdicts.is_void = True
        if watched < len(chunk):
            yield from super().push(chunk.part(watched))


def _flags(answer: Any) -> Sequence[Any]:
    if isinstance(answer, pa.Array | pa.ChunkedArray):
        return answer.to_pylist()
    if isinstance(answer, pa.Scalar):
        return [answer.as_py()]
    return list(answer) if hasattr(answer, "__len__") else [answer]
