"""filter: keep the rows for which a function is true."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import truth
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.function import Calling
from hf_reshard.rows import DictRows
from hf_reshard.streams.base import Rowwise, Stream
from hf_reshard.streams.chunk import Chunk, Feed, paced

_WATCHED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Filter(Calling):
    label: str = "filter"

    drops_rows = True

    def wrap(self, stream: Stream, context: ReadContext) -> Stream:
        return Rowwise(stream, partial(self._filtered, held=context.held), drops=True)

    def describe(self) -> str:
        return f"{self.label}({', '.join(self.call.arguments())})"

    def _filtered(self, chunks: Iterator[Chunk], held: bool) -> Iterator[Chunk]:
        """Rows that will wait in a shuffle window go on undecoded: decoding them again costs less than holding them."""
        call, feed = self.call, Feed(chunks)
        if size := call.batch_size:
            yield from (self._keep(batch) for batch in iter(lambda: feed.exactly(size), None))
            return
        if held and call.formatter.plain and (head := feed.exactly(_WATCHED_ROWS)):
            rows = head.dicts()
            yield self._keep(Chunk(DictRows(rows), head.after))
            held = rows == head.dicts()  # what a function changes in its rows would be lost with the dicts
        for chunk in paced(feed.rest(), decode=call.by_handfuls and not held, limit=4096 if held else 1024):
            yield self._keep(chunk)

    def _keep(self, chunk: Chunk) -> Chunk:
        call = self.call
        if call.batch_size:
            mask = _flags(call.on_batch(chunk)[1])
            if len(mask) != len(chunk):
                raise ValueError(f"a batched filter gave {len(mask)} answers for {len(chunk)} rows")
        else:
            rows = chunk.data.narrowed(call.columns) if call.columns and not call.formatter.is_table else chunk.data
            mask = call.on_rows(chunk, call.formatter.rows(rows))
            mask = [_flags(answer)[0] for answer in mask] if call.formatter.is_table else mask
        return chunk if all(mask) else chunk.keep(np.flatnonzero(np.frombuffer(bytes(map(truth, mask)), bool)))


def _flags(answer: Any) -> Sequence[Any]:
    if isinstance(answer, pa.Array | pa.ChunkedArray):
        return answer.to_pylist()
    if isinstance(answer, pa.Scalar):
        return [answer.as_py()]
    return list(answer) if hasattr(answer, "__len__") else [answer]
