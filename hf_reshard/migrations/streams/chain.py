"""Streams end to end: so many of them, or pass after pass without end."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from hf_reshard.migrations.streams.base import Cursor, Span, Stream, SubStream, estimate_of
from hf_reshard.migrations.tidying import whole_passes
from hf_reshard.source.space import CutPolicy, SizeEstimate, between
from hf_reshard.stages.chunk import Chunk
from hf_reshard.work.gathering import joined_parts
from hf_reshard.work.items import Work, in_lap

_MOST_OFFSETS = 2048
_MOST_EMPTY_PASSES = 16  # in a row, before a share counts as having no rows
MOST_OWED_PASSES = 8  # a consumer that lags further behind the others leaves the rest of its passes out


class ChainCursor(NamedTuple):
    """Stored as [piece] at the start of a piece, and as [piece, inner] inside it."""

    piece: int
    inner: Cursor = None


def in_piece(piece: int, after: Callable[[int], Cursor], row: int) -> Cursor:
    return [piece, after(row)]


class Chain(Stream):
    """`count` streams in a row, where `piece(n)` opens the n-th."""

    def __init__(self, count: int, piece: Callable[[int], Stream], like: Sequence[Stream], nominal: int = 0) -> None:
        """`like` are streams that stand for the pieces' traits. If given, `nominal` counts as each one's size."""
        self.count, self.piece, self._like, self._nominal = count, lru_cache(maxsize=256)(piece), like, nominal
        self.span = [0], [count]
        self._offsets: dict[int, tuple[int, Cursor]] = {}  # by a cursor's id, which stays its own while it is held here
        self.cursors_comparable = all(stream.cursors_comparable for stream in like)
        self.countable = all(stream.countable for stream in like)
        self.seekable = all(stream.seekable for stream in like)
        self.joins_rows = any(stream.joins_rows for stream in like)
        self.order_matters = any(stream.order_matters for stream in like)

    @staticmethod
    def of(pieces: Sequence[Stream]) -> Stream:
        return pieces[0] if len(pieces) == 1 else Chain(len(pieces), pieces.__getitem__, pieces)

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        works = (self.piece(number).work(*self.inner(number, a, b), in_order) for number in self.with_rows(a, b))
        return joined_parts(tuple(item for work in works for item in work))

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
            for chunk in self.piece(number).read(*self.inner(number, a, b)):
                yield Chunk(chunk.data, partial(in_piece, number, chunk.after))

    def _offset(self, cursor: Cursor) -> int:
        """The size of all before a cursor."""
        (number, inner), edges = ChainCursor(*cursor), self._edges
        if inner is None:
            return edges[number]
        # Nested cursors share their parts, and measuring each part anew takes four times as long for every level.
        if id(cursor) not in self._offsets:
            piece, width = self.piece(number), edges[number + 1] - edges[number]
            done = piece.size(piece.span[0], inner) * width // max(piece.size(*piece.span), 1)
            if len(self._offsets) >= _MOST_OFFSETS:
                self._offsets.clear()
            self._offsets[id(cursor)] = edges[number] + min(done, width), cursor
        return self._offsets[id(cursor)][0]

    def size(self, a: Cursor, b: Cursor) -> int:
        return max(self._offset(b) - self._offset(a), 0)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        start, stop, edges = self._offset(a), self._offset(b), self._edges

        def sides(fraction: Fraction) -> Span:
            """The cut at `fraction`: as the start of a span, and as the end of one."""
            if fraction == 0 or (fraction < 1 and start >= stop):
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
            total += rows
            if total == limit:
                return [number, cursor], total
        return (a if limit == 0 else b), total

    def size_estimate(self) -> SizeEstimate:
        return self._size_estimate

    @cached_property
    def _size_estimate(self) -> SizeEstimate:
        return estimate_of(self._like)


class Repeated(Chain):
    """Its pieces are passes."""

    level = 0

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        def of_pass(lap: int) -> Work:
            return in_lap(self.piece(lap).work(*self.inner(lap, a, b), in_order), lap)

        laps, stop = self.numbers(a, b), ChainCursor(*b).piece
        whole = whole_passes(range(laps.start + 1, stop), of_pass, self.level, self.joins_rows, in_order)
        return (of_pass(laps.start) if laps else ()) + whole + (of_pass(stop) if stop in laps[1:] else ())


class CycleCursor(NamedTuple):
    """The open end of a cycle is None instead."""

    lap: int  # the number of the pass
    inner: Cursor  # None before the pass has begun
    lap_end: Cursor  # where this part of this pass ends
    lo: str = "0"  # of each later pass, it reads the part between these two fractions
    hi: str = "1"

    @property
    def fractions(self) -> tuple[Fraction, Fraction]:
        return Fraction(self.lo), Fraction(self.hi)

    def moved(self, lap: int, inner: Cursor, lap_end: Cursor) -> Cursor:
        return [lap, inner, lap_end, self.lo, self.hi]


@dataclass
class Lap:
    """What a reading takes of one pass."""

    stream: Stream
    span: Span
    at: CycleCursor  # its start
    has_rows: bool = False  # set by whoever reads it

    def cursor(self, inner: Cursor) -> Cursor:
        return self.at.moved(self.at.lap, inner, self.at.lap_end)


class Onward(NamedTuple):
    """How a cycle goes on today."""

    level: int
    first_pass: Callable[[int], int]  # of those that are dealt anew, given the first that this consumer hasn't begun
    work: Callable[[int], Work]  # from that pass on


class Cycle(Stream):
    """An endless span can't be cut at a point, so it is cut lengthwise: each part takes a fraction of every pass."""

    endless = True

    def __init__(
        self,
        open_pass: Callable[[int], Stream],
        onward: Onward,
        require_rows: Callable[[], None] | None = None,
        uneven: bool = False,
    ) -> None:
        """After many empty passes it ends, or if it has `require_rows`, calls that and goes on.

        `uneven` says that later passes may be much larger than the first.
        """
        self._pass, self._onward = lru_cache(maxsize=4)(open_pass), onward
        self._require_rows, self._uneven = require_rows, uneven
        first = self._pass(0)
        self.span = list(CycleCursor(0, *first.span)), None
        self.joins_rows, self.order_matters = first.joins_rows, first.order_matters
        self.seekable, self._has_laps = first.seekable, not first.endless

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        start = CycleCursor(*a)
        if not self._has_laps:
            stop = self._part(0, start)[1] if b is None else self._begun(b).inner
            return self._pass(0).work(self._begun(a).inner, stop, in_order)
        if b is None:
            first = self._onward.first_pass(start.lap + (start.inner is not None))
            end = start.moved(min(first, start.lap + MOST_OWED_PASSES), None, None)
            return self.work(a, end, in_order) + self._onward.work(first)
        stop = CycleCursor(*b)
        if stop.fractions != start.fractions:  # its share was found to be empty on the way
            laps = list(self.laps(a, b))
            return tuple(item for lap in laps for item in in_lap(lap.stream.work(*lap.span, in_order), lap.at.lap))

        def of_pass(lap: int) -> Work:
            if lap == stop.lap and stop.inner is None:
                return ()
            first, last = self._part(lap, start)
            return in_lap(self._pass(lap).work(first, stop.inner if lap == stop.lap else last, in_order), lap)

        whole = whole_passes(range(start.lap + 1, stop.lap), of_pass, self._onward.level, self.joins_rows, in_order)
        return of_pass(start.lap) + whole + (of_pass(stop.lap) if stop.lap > start.lap else ())

    def beneath(self, a: Cursor, b: Cursor) -> tuple[Stream, Cursor, Cursor]:
        start, stop = self._begun(a), self._begun(b)
        return self._pass(start.lap).beneath(start.inner, stop.inner) if start.lap == stop.lap else (self, a, b)

    def lap(self, cursor: Cursor) -> int | None:
        return CycleCursor(*cursor).lap if self._has_laps else None

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        return CycleCursor(*cursor).moved(lap, None, None) if self._has_laps else None

    def _part(self, lap: int, start: CycleCursor) -> Span:
        """What a reading from `start` takes of a pass."""
        if lap == start.lap and start.inner is not None:
            return start.inner, start.lap_end
        stream = self._pass(lap)
        return stream.span if start.fractions == (0, 1) else stream.cut(*stream.span, *start.fractions, CutPolicy())

    def _begun(self, cursor: Cursor) -> CycleCursor:
        """The same point, with its `inner`."""
        at = CycleCursor(*cursor)
        return CycleCursor(*at.moved(at.lap, *self._part(at.lap, at)))

    def laps(self, a: Cursor, b: Cursor) -> Iterator[Lap]:
        """Each pass of a span."""
        start, stop = CycleCursor(*a), None if b is None else CycleCursor(*b)
        number = last_with_rows = start.lap
        while stop is None or number < stop.lap + (stop.inner is not None):
            at = self._begun(start if number == start.lap else start.moved(number, None, None))
            end = stop.inner if stop and number == stop.lap else at.lap_end
            lap = Lap(self._pass(number), (at.inner, end), at)
            yield lap
            last_with_rows, number = number if lap.has_rows else last_with_rows, number + 1
            is_starved = number - last_with_rows > _MOST_EMPTY_PASSES + 1
            if is_starved and (stop is None or stop.fractions != start.fractions):
                if self._require_rows is None:
                    return
                self._require_rows()
                # No row lies in this fraction of a pass. It goes on from there with whole passes.
                whole = self._pass(number)
                rest = whole.cut(*whole.span, start.fractions[0], Fraction(1), CutPolicy())
                start, last_with_rows = CycleCursor(number, *rest), number

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        for lap in self.laps(a, b):
            for chunk in lap.stream.read(*lap.span):
                lap.has_rows = True
                yield Chunk(chunk.data, partial(_after, lap, chunk.after))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        total, cursor = 0, a
        for lap in self.laps(a, b) if limit != 0 else ():
            inner, rows = lap.stream.advance(*lap.span, limit and limit - total)
            total, cursor, lap.has_rows = total + rows, lap.cursor(inner), bool(rows)
            if total == limit:
                return cursor, total
        return (cursor if limit == 0 or b is None else b), total

    def size(self, a: Cursor, b: Cursor) -> int:
        start, usual = self._begun(a), self._pass(int(self._uneven))
        lo, hi = start.fractions
        one_pass = int(usual.size(*usual.span) * (hi - lo))
        if b is None:
            return one_pass
        stop = self._begun(b)
        if start.lap == stop.lap:
            return self._pass(start.lap).size(start.inner, stop.inner)
        left_at_start, left_at_stop = (self._pass(at.lap).size(at.inner, at.lap_end) for at in (start, stop))
        last_pass = self._pass(stop.lap).size(*self._part(stop.lap, start)) if self._uneven else one_pass
        return left_at_start + one_pass * (stop.lap - start.lap - 1) + last_pass - left_at_stop

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        start = self._begun(a)
        if b is None:
            first, last = start.fractions
            inner, lap_end = self._pass(start.lap).cut(start.inner, start.lap_end, lo, hi, policy)
            fractions = (str(first + fraction * (last - first)) for fraction in (lo, hi))
            return list(CycleCursor(start.lap, inner, lap_end, *fractions)), None

        def piece(number: int) -> Stream:
            return SubStream(self._pass(start.lap + number), self._part(start.lap + number, start))

        stop = self._begun(b)
        later = stop.lap - start.lap
        nominal = 0 if self._uneven and later <= _MOST_EMPTY_PASSES else max(self.size(a, None), 1)
        passes = Chain(later + 1, piece, [], nominal)
        points = passes.cut([0, start.inner], [later, stop.inner], lo, hi, policy)
        begin, end = (start.moved(start.lap + number, inner, passes.piece(number).span[1]) for number, inner in points)
        return begin, end

    def size_estimate(self) -> SizeEstimate:
        return self._pass(0).size_estimate()


def _after(lap: Lap, after: Callable[[int], Cursor], row: int) -> Cursor:
    return lap.cursor(after(row))
