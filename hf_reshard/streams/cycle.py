"""Pass after pass over a stream, without end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, SubStream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.tally import FinishedParts, Tally

_MOST_EMPTY_PASSES = 16  # in a row, before a share counts as having no rows; a shuffled one may be empty by chance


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


class Cycle(Stream):
    """An endless span can't be cut at a point, so it is cut lengthwise: each part takes a fraction of every pass."""

    endless = True

    def __init__(
        self, open_pass: Callable[[int], Stream], require_rows: Callable[[], None] | None = None, uneven: bool = False
    ) -> None:
        """After many empty passes it ends, or if it has `require_rows`, calls that and goes on.

        `uneven` says that later passes may be much larger than the first.
        """
        self._pass, self._require_rows, self._uneven = lru_cache(maxsize=4)(open_pass), require_rows, uneven
        first = self._pass(0)
        self.span = list(CycleCursor(0, *first.span)), None
        self.joins_rows, self.seekable, self._has_laps = first.joins_rows, first.seekable, not first.endless
        self._finished = FinishedParts()

    def tally(self, cursor: Cursor) -> Tally | None:
        at = self._begun(cursor)
        stream = self._pass(at.lap)
        own = stream.tally_between(stream.span[0], at.inner)
        return None if own is None else self._finished.before(at.lap) + own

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
            yield (lap := Lap(self._pass(number), (at.inner, end), at))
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
                yield Chunk(chunk.data, partial(_after, lap.at, chunk.after))
            if lap.has_rows:
                self._finished.note(lap.at.lap, lap.stream.tally_between(lap.stream.span[0], chunk.end))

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
        # Measuring each pass is the only way to weigh a consumer's first share against whole passes.
        nominal = 0 if self._uneven and later <= _MOST_EMPTY_PASSES else max(self.size(a, None), 1)
        passes = Chain(later + 1, piece, [], nominal)
        points = passes.cut([0, start.inner], [later, stop.inner], lo, hi, policy)
        begin, end = (start.moved(start.lap + number, inner, passes.piece(number).span[1]) for number, inner in points)
        return begin, end

    def size_estimate(self) -> SizeEstimate:
        return self._pass(0).size_estimate()


def _after(at: CycleCursor, after: Callable[[int], Cursor], row: int) -> Cursor:
    return at.moved(at.lap, after(row), at.lap_end)
