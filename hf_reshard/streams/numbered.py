"""A stream addressed by row number, and the ruler that finds a row."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

from hf_reshard.progress import progress, scan_warning
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span

Keep = Callable[[str, Callable[[], Any]], Any]
_MARKS = 1024


class RowLocator:
    """Counts a stream's rows up to `limit`, and finds the cursor before any of them, in at most one scan."""

    def __init__(self, open_stream: Callable[[], Stream], limit: int | None, share: Keep, save: Keep) -> None:
        """`share` keeps a result for the rank's other workers; `save` also puts it in the saved state."""
        self._open, self._limit, self._share, self.save = open_stream, limit, share, save
        self.used = False

    @cached_property
    def stream(self) -> Stream:
        return self._open()

    def total(self) -> int:
        def count() -> int:
            stream = self.stream
            if stream.endless and self._limit is None:
                raise ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")
            if stream.seekable or stream.countable and self._limit is None:
                return stream.advance(*stream.span, self._limit)[1]
            return self._marks[-1][0]

        return self.save(f"total-{self._limit}", count)

    def locate(self, row: int) -> Cursor:
        stream, self.used = self.stream, True
        if not row or stream.seekable:
            cursor, rows = stream.advance(*stream.span, row)
            # Past the last row, stop just after it: a stream's own end may be no place to start from.
            return cursor if rows == row else stream.advance(*stream.span, rows)[0]
        row = min(row, self._marks[-1][0])
        before, cursor = self._marks[bisect_right(self._marks, row, key=_row) - 1]
        return stream.advance(cursor, stream.span[1], row - before)[0]

    def beyond(self, row: int) -> Cursor:
        """A cursor at or a little past `row`."""
        if self.stream.seekable:
            return self.locate(row)
        number = bisect_left(self._marks, row, key=_row)
        return self._marks[number][1] if number < len(self._marks) else self.stream.span[1]

    @cached_property
    def _marks(self) -> list[list[Any]]:
        return self._share(f"marks-{self._limit}", self._scan)

    def _scan(self) -> list[list[Any]]:
        """[row, cursor] at even steps, which double whenever the list is full; the last is the end."""
        stream, limit = self.stream, self._limit
        marks, total, step = [[0, stream.span[0]]], 0, 1 if limit is None else max(limit // _MARKS, 1)
        if limit is None:
            scan_warning(stream.size(*stream.span) >> SHIFT, "counting rows through a filter or function")
        last = None
        with progress("Counting rows", limit, " rows") as bar:
            for chunk in stream.read(*stream.span) if limit != 0 else ():
                rows = len(chunk) if limit is None else min(len(chunk), limit - total)
                while (total + rows) // step > 2 * _MARKS:
                    marks, step = marks[::2], 2 * step
                marks += [
                    [row, chunk.after(row - total - 1)] for row in range(marks[-1][0] + step, total + rows + 1, step)
                ]
                total, last = total + rows, (chunk, rows - 1)
                bar.update(rows)
                if total == limit:
                    break
        return [*marks, [total, last[0].after(last[1])]] if last else marks


def _row(mark: list[Any]) -> int:
    return mark[0]


class Numbered(Stream):
    """A cursor is [row number, the parent's cursor], either of which may be None until it is needed.

    Cuts fall between rows of one unbroken reading, so they are exact even where the parent's own are lossy.
    """

    def __init__(self, parent: Stream, locator: RowLocator, start: int = 0, stop: int | None = None) -> None:
        self.parent, self._locator = parent, locator
        self.span = [start, None], [stop, None]
        self.countable = self.seekable = True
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
            yield Chunk(data, lambda i, after=chunk.after, first=row: [first + i + 1, after(i)])  # type: ignore[misc]
            if (row := row + len(data)) == last:
                return

    def _last(self, b: Cursor) -> int:
        return b[0] if b[1] is not None else self._locator.total() if b[0] is None else min(b[0], self._locator.total())

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        rows = max(self._last(b) - a[0], 0)
        return (b, rows) if limit is None or limit > rows else ([a[0] + limit, None] if limit else a, limit)

    def size(self, a: Cursor, b: Cursor) -> int:
        return max(self._last(b) - a[0], 0) * self.size_estimate().row

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        last = max(self._last(b), a[0])
        self._locator.used = True
        start, stop = (a if f == 0 else b if f == 1 else [between(a[0], last, f), None] for f in (lo, hi))
        return start, stop

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()
