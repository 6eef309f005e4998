"""Spans of streams, laid end to end."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from hf_reshard.streams.base import PROFILED_STREAMS, CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.tally import FinishedParts, Tally

_MOST_OFFSETS = 2048


class ChainCursor(NamedTuple):
    """Stored as [piece] at the start of a piece, and as [piece, inner] inside it."""

    piece: int
    inner: Cursor = None


def in_piece(piece: int, after: Callable[[int], Cursor], row: int) -> Cursor:
    """The chain's cursor after a row of a chunk, whose own cursors `after` gives."""
    return [piece, after(row)]


class Chain(Stream):
    """`count` streams in a row, where `piece(n)` opens the n-th.

    Sizing or cutting the chain opens them all, unless it is given a `nominal` size for each to count as.
    """

    def __init__(self, count: int, piece: Callable[[int], Stream], like: Sequence[Stream], nominal: int = 0) -> None:
        """`like` are streams that stand for the pieces' traits."""
        self.count, self.piece, self._like, self._nominal = count, lru_cache(maxsize=256)(piece), like, nominal
        self.span, self._finished = ([0], [count]), FinishedParts()
        self._offsets: dict[int, tuple[int, Cursor]] = {}  # by a cursor's id, which stays its own while it is held here
        self.cursors_comparable, self.countable, self.seekable = (
            all(getattr(stream, trait) for stream in like) for trait in ("cursors_comparable", "countable", "seekable")
        )
        self.joins_rows = any(stream.joins_rows for stream in like)

    @staticmethod
    def of(pieces: Sequence[Stream]) -> Stream:
        return pieces[0] if len(pieces) == 1 else Chain(len(pieces), pieces.__getitem__, pieces)

    @cached_property
    def _edges(self) -> Sequence[int]:
        """The size of all before each piece, and then of the whole."""
        if self._nominal:
            return range(0, (self.count + 1) * self._nominal, self._nominal)
        return [0, *accumulate(piece.size(*piece.span) for piece in map(self.piece, range(self.count)))]

    def numbers(self, a: Cursor, b: Cursor) -> range:
        """The pieces that a span touches."""
        start, stop = ChainCursor(*a), ChainCursor(*b)
        return range(start.piece, stop.piece + (stop.inner is not None))

    def with_rows(self, a: Cursor, b: Cursor) -> Iterable[int]:
        """Those of them that may hold a row."""
        return self.numbers(a, b)

    def inner(self, number: int, a: Cursor, b: Cursor) -> Span:
        """The part of a piece that lies in a span."""
        (first, last), start, stop = self.piece(number).span, ChainCursor(*a), ChainCursor(*b)
        if start.piece == number and start.inner is not None:
            first = start.inner
        return first, stop.inner if stop.piece == number else last

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        for number in self.with_rows(a, b):
            piece, chunk = self.piece(number), None
            for chunk in piece.read(*self.inner(number, a, b)):
                yield Chunk(chunk.data, partial(in_piece, number, chunk.after))
            if chunk:
                self._finished.note(number, piece.tally_between(piece.span[0], chunk.end))

    def tally(self, cursor: Cursor) -> Tally | None:
        number, inner = ChainCursor(*cursor)
        if not self.count:
            return Tally()
        piece = self.piece(min(number, self.count - 1))
        own = piece.tally_between(piece.span[0], piece.span[0] if inner is None else inner)
        return None if own is None else self._finished.before(number) + own

    def _offset(self, cursor: Cursor) -> int:
        """The size of all before a cursor."""
        (number, inner), edges = ChainCursor(*cursor), self._edges
        if inner is None:
            return edges[number]
        if isinstance(inner, int):
            return self._offset_inside(number, inner)
        # Nested cursors share their parts, and measuring each part anew took four times as long for every level.
        if (known := self._offsets.get(id(cursor))) is None:
            if len(self._offsets) >= _MOST_OFFSETS:
                self._offsets.clear()
            known = self._offsets[id(cursor)] = self._offset_inside(number, inner), cursor
        return known[0]

    def _offset_inside(self, number: int, inner: Cursor) -> int:
        edges = self._edges
        piece, width = self.piece(number), edges[number + 1] - edges[number]
        done = piece.size(piece.span[0], inner) * width // max(piece.size(*piece.span), 1)
        return edges[number] + min(done, width)

    def size(self, a: Cursor, b: Cursor) -> int:
        return max(self._offset(b) - self._offset(a), 0)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        start, stop, edges = self._offset(a), self._offset(b), self._edges

        def sides(fraction: Fraction) -> Span:
            """The cut at `fraction`: as the start of a span, and as the end of one."""
            if fraction == 0 or fraction < 1 and start >= stop:
                return a, a
            if fraction == 1:
                return b, b
            offset = between(start, stop, fraction)
            number = bisect_right(edges, offset) - 1
            first, last = max(edges[number], start), min(edges[number + 1], stop)
            inside = Fraction(offset - first, last - first)
            as_start, as_end = self.piece(number).cut(*self.inner(number, a, b), inside, inside, policy)
            return [number, as_start], [number, as_end]

        return sides(lo) if lo == hi else (sides(lo)[0], sides(hi)[1])

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        total = 0
        for number in self.with_rows(a, b) if limit != 0 else ():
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
                yield Chunk(chunk.data, partial(in_piece, number, chunk.after))

    def cost(self, spans: Sequence[Span]) -> int:
        return sum(self.piece(number).cost(inner) for number, inner in self._by_piece(spans).items())

    def size_estimate(self) -> SizeEstimate:
        return self._size_estimate

    @cached_property
    def _size_estimate(self) -> SizeEstimate:
        return SizeEstimate.of(self._like[:PROFILED_STREAMS])
