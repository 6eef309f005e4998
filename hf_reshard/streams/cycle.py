"""Pass after pass over a stream, without end."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, SubStream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Chunk, Cursor, Span

_PASSES = 2**40
_MOST_EMPTY_PASSES = 16  # in a row, before a share counts as having no rows; a shuffled one may be empty by chance


class CycleCursor(NamedTuple):
    """The open end of a cycle is None instead."""

    lap: int  # the number of the pass
    inner: Cursor
    lap_end: Cursor  # where this part of this pass ends
    lo: str = "0"  # of each later pass, it reads the part between these two fractions
    hi: str = "1"

    @property
    def fractions(self) -> tuple[Fraction, Fraction]:
        return Fraction(self.lo), Fraction(self.hi)

    def moved(self, lap: int, inner: Cursor, lap_end: Cursor) -> Cursor:
        return [lap, inner, lap_end, self.lo, self.hi]


class Cycle(Stream):
    """An endless span can't be cut at a point, so it is cut lengthwise: each part takes a fraction of every pass."""

    endless = True

    def __init__(self, open_pass: Callable[[int], Stream]) -> None:
        self._pass = lru_cache(maxsize=4)(open_pass)
        first = self._pass(0)
        self.span = list(CycleCursor(0, *first.span)), None
        self.joins_rows, self.seekable = first.joins_rows, first.seekable

    def _part(self, lap: int, start: CycleCursor) -> Span:
        """What a reading from `start` takes of a pass."""
        if lap == start.lap:
            return start.inner, start.lap_end
        stream = self._pass(lap)
        return stream.span if start.fractions == (0, 1) else stream.cut(*stream.span, *start.fractions, CutPolicy())

    def _passes(self, start: CycleCursor, b: Cursor) -> Iterator[tuple[int, Span, Cursor]]:
        """Each pass up to `b`: its number, the span to read, and its `lap_end`."""
        stop = CycleCursor(_PASSES, None, None) if b is None else CycleCursor(*b)
        for lap in range(start.lap, stop.lap + 1):
            first, lap_end = self._part(lap, start)
            yield lap, (first, stop.inner if lap == stop.lap else lap_end), lap_end

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        start, empty = CycleCursor(*a), 0
        for lap, span, lap_end in self._passes(start, b):
            empty += 1
            for chunk in self._pass(lap).read(*span):
                empty = 0
                yield Chunk(chunk.data, partial(_after, start, lap, lap_end, chunk.after))
            if empty > _MOST_EMPTY_PASSES and b is None:
                return

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        start, total, empty = CycleCursor(*a), 0, 0
        for lap, span, lap_end in self._passes(start, b) if limit != 0 else ():
            inner, rows = self._pass(lap).advance(*span, limit and limit - total)
            total, empty = total + rows, 0 if rows else empty + 1
            if total == limit or empty > _MOST_EMPTY_PASSES and b is None:
                return start.moved(lap, inner, lap_end), total
        return (a if limit == 0 else b), total

    def size(self, a: Cursor, b: Cursor) -> int:
        start, first = CycleCursor(*a), self._pass(0)
        lo, hi = start.fractions
        one_pass = int(first.size(*first.span) * (hi - lo))
        if b is None:
            return one_pass
        stop = CycleCursor(*b)
        if start.lap == stop.lap:
            return self._pass(start.lap).size(start.inner, stop.inner)
        left_at_start, left_at_stop = (self._pass(at.lap).size(at.inner, at.lap_end) for at in (start, stop))
        return left_at_start + one_pass * (stop.lap - start.lap) - left_at_stop

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        start = CycleCursor(*a)
        if b is None:
            first, last = start.fractions
            inner, lap_end = self._pass(start.lap).cut(start.inner, start.lap_end, lo, hi, policy)
            fractions = (str(first + fraction * (last - first)) for fraction in (lo, hi))
            return list(CycleCursor(start.lap, inner, lap_end, *fractions)), None

        def piece(number: int) -> Stream:
            return SubStream(self._pass(start.lap + number), self._part(start.lap + number, start))

        stop = CycleCursor(*b)
        later = stop.lap - start.lap
        passes = Chain(later + 1, piece, [], max(self.size(a, None), 1))
        points = passes.cut([0, start.inner], [later, stop.inner], lo, hi, policy)
        begin, end = (start.moved(start.lap + number, inner, passes.piece(number).span[1]) for number, inner in points)
        return begin, end

    def size_estimate(self) -> SizeEstimate:
        return self._pass(0).size_estimate()


def _after(start: CycleCursor, lap: int, lap_end: Cursor, after: Callable[[int], Cursor], row: int) -> Cursor:
    return start.moved(lap, after(row), lap_end)


def lap_of(cursor: Cursor) -> int:
    """The number of the pass that a cycle's cursor is in."""
    return CycleCursor(*cursor).lap
