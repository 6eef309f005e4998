"""A stream addressed by row number."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.tally import Tally


class NumberedCursor(NamedTuple):
    """Stored with both fields."""

    row: int  # how many of the parent's rows lie before it; at an open end, None is stored instead
    inner: Cursor  # the parent's cursor, or None until it is needed


def at_row(row: int | None) -> Cursor:
    """A cursor of a `Numbered` stream, with `row` rows before it; for None, its open end."""
    return [row, None]


def first_row_number(chunk: Chunk) -> int:
    """Of a chunk from a `Numbered` stream."""
    return NumberedCursor(*chunk.after(0)).row - 1


class Numbered(Stream):
    """Cuts fall between rows of one unbroken reading, so they are exact even where the parent joins rows."""

    countable = seekable = True

    def __init__(self, parent: Stream, locator: RowLocator, start: int = 0, stop: int | None = None) -> None:
        """It holds `parent`'s rows `start` to `stop`, which `locator` finds."""
        self.parent, self._locator = parent, locator
        self.span, self._located = (at_row(start), at_row(stop)), dict[int, Cursor]()
        self.endless = parent.endless and stop is None

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        (row, start), (last, stop), locator = a, b, self._locator
        if last is not None and row >= last:
            return
        if start is None:
            start = locator.locate(row) if row else self.parent.span[0]
        if stop is None:
            # A known end spares read-ahead, but isn't worth a scan of its own.
            stop = locator.beyond(last) if locator.used and last is not None else self.parent.span[1]
        for chunk in self.parent.read(start, stop):
            data = chunk.data if last is None or row + len(chunk) <= last else chunk.data.slice(0, last - row)
            yield Chunk(data, partial(_after, row, chunk.after))
            if (row := row + len(data)) == last:
                return

    def rows(self, a: Cursor, b: Cursor) -> range:
        """The numbers of a span's rows. Unless its end was once reached, this counts them."""
        start, stop = NumberedCursor(*a), NumberedCursor(*b)
        if stop.inner is not None:
            last = stop.row
        else:
            last = self._locator.total() if stop.row is None else min(stop.row, self._locator.total())
        return range(start.row, max(last, start.row))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        rows = self.rows(a, b)
        if limit is None or limit > len(rows):
            return b, len(rows)
        return at_row(rows.start + limit) if limit else a, limit

    def tally(self, cursor: Cursor) -> Tally | None:
        row, inner = NumberedCursor(*cursor)
        if (start := self.parent.tally(self.parent.span[0])) is None or not row:
            return start
        if inner is None and row not in self._located:
            self._located[row] = self._locator.locate(row)
        return self.parent.tally(self._located[row] if inner is None else inner)

    def size(self, a: Cursor, b: Cursor) -> int:
        return len(self.rows(a, b)) * self.size_estimate().row

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        rows = self.rows(a, b)
        self._locator.used = True
        start, stop = (a if f == 0 else b if f == 1 else at_row(between(rows.start, rows.stop, f)) for f in (lo, hi))
        return start, stop

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()


def _after(first: int, after: Callable[[int], Cursor], row: int) -> Cursor:
    return [first + row + 1, after(row)]
