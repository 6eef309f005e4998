"""Pass after pass over a stream, without end."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache

from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, SubStream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Chunk, Cursor, Span

_PASSES = 2**40


class Cycle(Stream):
    """An endless span can't be cut at a point, so it is cut lengthwise: each part takes a fraction of every pass.

    A cursor is [pass, cursor, end of this pass, fraction lo, fraction hi]; the open end is None.
    """

    endless = True

    def __init__(self, open_pass: Callable[[int], Stream]) -> None:
        self._pass = lru_cache(maxsize=4)(open_pass)
        first = self._pass(0)
        self.span = [0, *first.span, "0", "1"], None
        self.joins_rows, self.seekable = first.joins_rows, first.seekable

    def _part(self, number: int, a: Cursor) -> Span:
        stream = self._pass(number)
        if number == a[0]:
            return a[1], a[2]
        return (
            stream.span
            if a[3:] == ["0", "1"]
            else stream.cut(*stream.span, Fraction(a[3]), Fraction(a[4]), CutPolicy())
        )

    def _passes(self, a: Cursor, b: Cursor) -> Iterator[tuple[int, Cursor, Cursor, Cursor]]:
        for number in range(a[0], _PASSES if b is None else b[0] + 1):
            start, end = self._part(number, a)
            yield number, start, b[1] if b is not None and number == b[0] else end, end

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        idle = 0
        for number, start, stop, end in self._passes(a, b):
            idle += 1
            for chunk in self._pass(number).read(start, stop):
                idle = 0
                yield Chunk(chunk.data, lambda i, at=chunk.after, n=number, end=end: [n, at(i), end, *a[3:]])  # type: ignore[misc]
            if idle > 16 and b is None:  # a share with no rows; a shuffled one may be empty now and then by chance
                return

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        total = idle = 0
        for number, start, stop, end in self._passes(a, b) if limit != 0 else ():
            cursor, rows = self._pass(number).advance(start, stop, limit and limit - total)
            total, idle = total + rows, 0 if rows else idle + 1
            if total == limit or idle > 16 and b is None:
                return [number, cursor, end, *a[3:]], total
        return (a if limit == 0 else b), total

    def size(self, a: Cursor, b: Cursor) -> int:
        first = self._pass(0)
        one = int(first.size(*first.span) * (Fraction(a[4]) - Fraction(a[3])))
        if b is None:
            return one
        if a[0] == b[0]:
            return self._pass(a[0]).size(a[1], b[1])
        return self._pass(a[0]).size(a[1], a[2]) + one * (b[0] - a[0]) - self._pass(b[0]).size(b[1], b[2])

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        if b is None:
            first, width = Fraction(a[3]), Fraction(a[4]) - Fraction(a[3])
            rest = self._pass(a[0]).cut(a[1], a[2], lo, hi, policy)
            return [a[0], *rest, str(first + lo * width), str(first + hi * width)], None

        def piece(number: int) -> Stream:
            return SubStream(self._pass(a[0] + number), self._part(a[0] + number, a))

        passes = Chain(b[0] - a[0] + 1, piece, [], max(self.size(a, None), 1))
        points = passes.cut([0, a[1]], [b[0] - a[0], b[1]], lo, hi, policy)
        start, stop = ([a[0] + number, inner, passes.piece(number).span[1], *a[3:]] for number, inner in points)
        return start, stop

    def size_estimate(self) -> SizeEstimate:
        return self._pass(0).size_estimate()
