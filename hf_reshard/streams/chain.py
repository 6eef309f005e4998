"""Spans of streams, laid end to end."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate

from hf_reshard.streams.base import PROFILED_STREAMS, CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span


class Chain(Stream):
    """A cursor is [i] at the start of piece i, and [i, cursor] inside it.

    Pieces are made on demand. With `nominal`, each counts as that size, and none is made until it is read or cut.
    """

    def __init__(self, count: int, piece: Callable[[int], Stream], like: Sequence[Stream], nominal: int = 0) -> None:
        """`like` are streams that stand for the pieces' traits."""
        self.count, self.piece, self._like, self._nominal = count, lru_cache(maxsize=256)(piece), like, nominal
        self.span = [0], [count]
        self.cursors_comparable, self.countable, self.seekable = (
            all(getattr(stream, trait) for stream in like) for trait in ("cursors_comparable", "countable", "seekable")
        )
        self.joins_rows = any(stream.joins_rows for stream in like)

    @staticmethod
    def of(pieces: Sequence[Stream]) -> Stream:
        return pieces[0] if len(pieces) == 1 else Chain(len(pieces), pieces.__getitem__, pieces)

    @cached_property
    def _edges(self) -> Sequence[int]:
        if self._nominal:
            return range(0, (self.count + 1) * self._nominal, self._nominal)
        return [0, *accumulate(piece.size(*piece.span) for piece in map(self.piece, range(self.count)))]

    def numbers(self, a: Cursor, b: Cursor) -> range:
        return range(a[0], b[0] + len(b) - 1)

    def inner(self, number: int, a: Cursor, b: Cursor) -> Span:
        """The part of a piece that lies in a span."""
        start, stop = self.piece(number).span
        return a[1] if a[0] == number and len(a) > 1 else start, b[1] if b[0] == number else stop

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        for number in self.numbers(a, b):
            for chunk in self.piece(number).read(*self.inner(number, a, b)):
                yield chunk.tagged(number)

    def _offset(self, cursor: Cursor) -> int:
        number, edges = cursor[0], self._edges
        if len(cursor) == 1:
            return edges[number]
        piece, width = self.piece(number), edges[number + 1] - edges[number]
        done = piece.size(piece.span[0], cursor[1]) * width // max(piece.size(*piece.span), 1)
        return edges[number] + min(done, width)

    def size(self, a: Cursor, b: Cursor) -> int:
        return max(self._offset(b) - self._offset(a), 0)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        start, stop, edges = self._offset(a), self._offset(b), self._edges

        def point(fraction: Fraction, side: int) -> Cursor:
            if fraction == 0 or fraction < 1 and start >= stop:
                return a
            if fraction == 1:
                return b
            offset = between(start, stop, fraction)
            number = bisect_right(edges, offset) - 1
            first, last = max(edges[number], start), min(edges[number + 1], stop)
            inside = Fraction(offset - first, last - first)
            return [number, self.piece(number).cut(*self.inner(number, a, b), inside, inside, policy)[side]]

        return point(lo, 0), point(hi, 1)

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        total = 0
        for number in self.numbers(a, b) if limit != 0 else ():
            cursor, rows = self.piece(number).advance(*self.inner(number, a, b), limit and limit - total)
            if (total := total + rows) == limit:
                return [number, cursor], total
        return (a if limit == 0 else b), total

    def _by_piece(self, spans: Sequence[Span]) -> dict[int, list[Span]]:
        found: dict[int, list[Span]] = {}
        for a, b in spans:
            for number in self.numbers(a, b):
                found.setdefault(number, []).append(self.inner(number, a, b))
        return found

    def gather(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        for number, inner in self._by_piece(spans).items():
            for chunk in self.piece(number).gather(inner):
                yield chunk.tagged(number)

    def cost(self, spans: Sequence[Span]) -> int:
        return sum(self.piece(number).cost(inner) for number, inner in self._by_piece(spans).items())

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate.of(self._like[:PROFILED_STREAMS])
