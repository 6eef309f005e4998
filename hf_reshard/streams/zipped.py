"""Streams side by side: each row has the columns of all."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from hf_reshard.rows import DictRows
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.numbered import Numbered, at_row


class Zipped(Stream):
    """A cursor is each stream's cursor. A stream that ends early gives nulls."""

    def __init__(self, streams: list[Numbered], columns: Iterable[str]) -> None:
        self._streams, self._blank = streams, dict.fromkeys(columns)
        self.span = [stream.span[0] for stream in streams], [stream.span[1] for stream in streams]

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        feeds = [Feed(stream.read(*span)) for stream, *span in zip(self._streams, a, b, strict=True)]
        while any(parts := [feed.exactly(256) for feed in feeds]):
            rows = [dict(self._blank) for _ in range(max(len(part or ()) for part in parts))]
            for part in filter(None, parts):
                for row, more in zip(rows, part.data.dicts(), strict=False):
                    row.update(more)

            def after(i: int, parts: list[Chunk | None] = parts, before: Cursor = a) -> Cursor:
                return [p.after(min(i, len(p) - 1)) if p else at for p, at in zip(parts, before, strict=True)]

            a = after(len(rows) - 1)
            yield Chunk(DictRows(rows), after)

    def size(self, a: Cursor, b: Cursor) -> int:
        return sum(stream.size(*span) for stream, *span in zip(self._streams, a, b, strict=True))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        spans = [stream.rows(*span) for stream, *span in zip(self._streams, a, b, strict=True)]
        first, last = max(rows.start for rows in spans), max(rows.stop for rows in spans)
        start, stop = ([at_row(min(between(first, last, f), rows.stop)) for rows in spans] for f in (lo, hi))
        return a if lo == 0 else start, b if hi == 1 else stop

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate.of(self._streams)
