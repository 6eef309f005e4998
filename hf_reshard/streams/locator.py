"""Counting a stream's rows, and finding one by its number."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import Any

from hf_reshard.progress import scan_warning
from hf_reshard.runtime.scan_cache import ScanCache
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.marks import Marks, marks_found_together, marks_of, rows_before

Keep = Callable[[str, Callable[[], Any]], Any]


def endless_count() -> ValueError:
    """The error for counting rows that have no end."""
    return ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")


class RowLocator:
    """Counts a stream's rows up to `limit`, and finds the cursor before any of them, in at most one scan."""

    def __init__(
        self,
        open_stream: Callable[[], Stream],
        limit: int | None,
        cache: ScanCache,
        key: Callable[[str], str],
        keep: Keep | None = None,
    ) -> None:
        """`key` names a result in `cache`. `keep` stands for `cache.get` where a saved state is to hold the result."""
        self._open, self._limit, self._cache, self._key, self._keep = open_stream, limit, cache, key, keep or cache.get
        self.used = False  # whether rows have been located, so that locating another costs no new scan

    @cached_property
    def stream(self) -> Stream:
        return self._open()

    def save(self, name: str, compute: Callable[[], Any]) -> Any:
        """`compute()`, found once and kept under `name`."""
        return self._keep(self._key(name), compute)

    def total(self) -> int:
        """The number of rows, or `limit` if there are more."""

        def count() -> int:
            stream = self.stream
            if stream.endless and self._limit is None:
                raise endless_count()
            if stream.seekable or stream.countable and self._limit is None:
                return stream.advance(*stream.span, self._limit)[1]
            return rows_before(self.marks()[-1])

        return self.save(f"total-{self._limit}", count)

    def locate(self, row: int) -> Cursor:
        """The cursor that has `row` rows before it."""
        stream, self.used = self.stream, True
        if not row or stream.seekable:
            cursor, rows = stream.advance(*stream.span, row)
            # Past the last row, stop just after it: a stream's own end may be no place to start from.
            return cursor if rows == row else stream.advance(*stream.span, rows)[0]
        marks = self.marks()
        row = min(row, rows_before(marks[-1]))
        before, cursor = marks[bisect_right(marks, row, key=rows_before) - 1]
        stop = self.beyond(row) if stream.cursors_comparable else stream.span[1]
        return stream.advance(cursor, stop, row - before)[0]

    def beyond(self, row: int) -> Cursor:
        """A cursor at or a little past `row`."""
        if self.stream.seekable:
            return self.locate(row)
        number = bisect_left(marks := self.marks(), row, key=rows_before)
        return marks[number][1] if number < len(marks) else self.stream.span[1]

    def scan_with_team(self) -> None:
        """If a team is at hand, do now the scan that `locate` would need."""
        if self._cache.team_size and not self.stream.seekable:
            self.marks()

    def marks(self, find: Callable[[], Marks] | None = None) -> Marks:
        """`find` gives them in place of a scan."""
        return self._cache.get(self._key(f"marks-{self._limit}"), find or self._scan)

    def _scan(self) -> Marks:
        stream, limit = self.stream, self._limit
        if limit is None:
            size = stream.size(*stream.span) >> SHIFT
            scan_warning(size // max(self._cache.team_size, 1), "counting rows through a filter or function")
        if self._cache.team_size:
            return marks_found_together(stream, limit, self._cache)
        return marks_of(stream, stream.span, limit)
