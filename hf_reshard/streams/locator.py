"""Counting a stream's rows, and finding one by its number."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import Any

from hf_reshard.progress import progress, scan_warning
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Cursor

Keep = Callable[[str, Callable[[], Any]], Any]
_MARKS = 1024


class RowLocator:
    """Counts a stream's rows up to `limit`, and finds the cursor before any of them, in at most one scan."""

    def __init__(self, open_stream: Callable[[], Stream], limit: int | None, share: Keep, save: Keep) -> None:
        """`share` keeps a result for the rank's other workers; `save` also puts it in the saved state."""
        self._open, self._limit, self._share, self.save = open_stream, limit, share, save
        self.used = False  # whether rows have been located, so that locating another costs no new scan

    @cached_property
    def stream(self) -> Stream:
        return self._open()

    def total(self) -> int:
        """The number of rows, or `limit` if there are more."""

        def count() -> int:
            stream = self.stream
            if stream.endless and self._limit is None:
                raise ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")
            if stream.seekable or stream.countable and self._limit is None:
                return stream.advance(*stream.span, self._limit)[1]
            return _row(self._marks[-1])

        return self.save(f"total-{self._limit}", count)

    def locate(self, row: int) -> Cursor:
        """The cursor that has `row` rows before it."""
        stream, self.used = self.stream, True
        if not row or stream.seekable:
            cursor, rows = stream.advance(*stream.span, row)
            # Past the last row, stop just after it: a stream's own end may be no place to start from.
            return cursor if rows == row else stream.advance(*stream.span, rows)[0]
        row = min(row, _row(self._marks[-1]))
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
