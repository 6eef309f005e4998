"""filter: keep the rows for which a function is true."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import pyarrow as pa

from hf_reshard.ops.function import Call, Calling
from hf_reshard.ops.streams.base import Rowwise, Stream
from hf_reshard.ops.streams.chunk import Chunk, Feed


@dataclass(frozen=True, eq=False)
class Filter(Calling):
    label: str = "filter"

    def wrap(self, stream: Stream) -> Stream:
        return _Filtered(stream, self.call)

    def describe(self) -> str:
        return f"{self.label}({', '.join(self.call.arguments())})"


class _Filtered(Rowwise):
    def __init__(self, parent: Stream, call: Call) -> None:
        super().__init__(parent, self._keep, drops=True, slow=call.batch_size is None)
        self._call = call

    def _applied(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        if size := self._call.batch_size:
            feed = Feed(chunks)
            chunks = iter(lambda: feed.exactly(size), None)
        return super()._applied(chunks)

    def _keep(self, chunk: Chunk) -> Chunk:
        call = self._call
        if call.batch_size:
            mask = _flags(call.on_batch(chunk)[1])
            if len(mask) != len(chunk):
                raise ValueError(f"a batched filter gave {len(mask)} answers for {len(chunk)} rows")
        else:
            mask = call.on_rows(chunk)[1]
            mask = [_flags(answer)[0] for answer in mask] if call.view.is_table else mask
        if not isinstance(chunk.data, list):
            return chunk.keep(list(compress(range(len(mask)), mask)))
        # Which rows were kept matters only if a cursor is asked for.
        kept, after = cache(lambda: list(compress(range(len(mask)), mask))), chunk.after
        return Chunk(list(compress(chunk.data, mask)), lambda i: after(kept()[i]))


def _flags(answer: Any) -> Sequence[Any]:
    if isinstance(answer, pa.Array | pa.ChunkedArray):
        return answer.to_pylist()
    if isinstance(answer, pa.Scalar):
        return [answer.as_py()]
    return list(answer) if hasattr(answer, "__len__") else [answer]
