"""Rows that can be had by number: a sample in memory, a `Dataset`, mock data."""

from collections.abc import Callable, Iterator
from fractions import Fraction

from hf_reshard.rows import Rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span


class Counted(Stream):
    """The base of streams that know their number of rows, and can begin at any. A cursor is a row number."""

    cursors_comparable = countable = seekable = True

    def __init__(self, count: int, row_bytes: int) -> None:
        self.span, self._row_bytes = (0, count), max(row_bytes, 1)

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        rows = b - a if limit is None else min(b - a, limit)
        return a + rows, rows

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return between(a, b, lo), between(a, b, hi)

    def size(self, a: Cursor, b: Cursor) -> int:
        return (b - a) * self._row_bytes << SHIFT

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate(self._row_bytes << SHIFT)


class Listed(Counted):
    """`rows(start, stop)` gives any stretch of its rows."""

    def __init__(self, count: int, rows: Callable[[int, int], Rows], row_bytes: int) -> None:
        super().__init__(count, row_bytes)
        self._rows = rows

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        step = max(min(MIB // self._row_bytes, 1000), 1)
        for start in range(a, b, step):
            yield Chunk(self._rows(start, min(start + step, b)), (start + 1).__add__)
