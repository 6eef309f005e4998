"""Streams that are addressed by their rows' numbers."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

from hf_reshard.chain.counting import endless_count
from hf_reshard.migrations.streams.base import Cursor, Span, Stream, estimate_of
from hf_reshard.rows import DictRows
from hf_reshard.source.space import CutPolicy, SizeEstimate, between
from hf_reshard.stages.chunk import Chunk, Feed
from hf_reshard.stages.sequence import CountMark
from hf_reshard.work.items import Counted, Even, Mix, Supply, Work

# Exact work for more rows than this could take hours to find, if they have no end or each needs its index.
_MOST_FOLLOWED_ROWS = 10**7

Kept = Callable[[str, Callable[[], Any]], Any]  # gives what the state holds under a name, or else computes it once


class Locator:
    """Counts a stream's rows up to `limit`, and finds the cursor before any of them."""

    def __init__(
        self, open_stream: Callable[[], Stream], limit: int | None, kept: Kept, found: list[tuple[int, Cursor]]
    ) -> None:
        """`found` gathers the rows that have been located, with their cursors."""
        self._open, self._limit, self.kept, self._found = open_stream, limit, kept, found

    @cached_property
    def stream(self) -> Stream:
        return self._open()

    def total(self) -> int:
        """The number of rows, or `limit` if there are more."""

        def count() -> int:
            if self.stream.endless and self._limit is None:
                raise endless_count()
            return self.stream.advance(*self.stream.span, self._limit)[1]

        return self.kept(f"total-{self._limit}", count)

    def locate(self, row: int, known: tuple[int, Cursor] | None = None) -> tuple[int, Cursor]:
        """`row`, or the number of rows if that is less, and the cursor there. `known` is another such pair."""
        stream, found = self.stream, self._found
        for pair in filter(None, [None if found else (0, stream.span[0]), known]):
            insort(found, pair, key=itemgetter(0))
        before, start = found[bisect_right(found, row, key=itemgetter(0)) - 1]
        cursor, rows = stream.advance(start, stream.span[1], row - before)
        if before + rows < row:  # a stream's own end may be no place to start from
            cursor = stream.advance(start, stream.span[1], rows)[0]
        insort(found, (before + rows, cursor), key=itemgetter(0))
        return before + rows, cursor


class NumberedCursor(NamedTuple):
    row: int  # how many of the parent's rows lie before it; at an open end, None is stored instead
    inner: Cursor  # the parent's cursor, or None if it wasn't needed


def with_indices(chunk: Chunk) -> Chunk:
    """Of a `Numbered` stream, as a step that is given indices must see it."""
    return chunk.marked(lambda _, cursor: CountMark(cursor[0], cursor[0] - 1, cursor))


class Numbered(Stream):
    """Cuts fall between rows of one unbroken reading."""

    countable = seekable = True
    gives_indices = is_take = False

    def __init__(self, parent: Stream, level: int, locator: Locator, start: int = 0, stop: int | None = None) -> None:
        """It holds `parent`'s rows `start` to `stop`, which `locator` finds."""
        self.parent, self._level, self._locator = parent, level, locator
        self.span = [start, None], [stop, None]
        self.endless, self.order_matters = parent.endless and stop is None, parent.order_matters

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        parent, level, (row, start), (last, stop) = self.parent, self._level, a, b
        if last is not None and row >= last:
            return ()
        start, index = self._start(a), row if self.gives_indices else None
        if last is None:
            rows = parent.size(start, parent.span[1]) // parent.size_estimate().row
            work = parent.work(start, parent.span[1], not parent.endless and rows <= _MOST_FOLLOWED_ROWS)
            return (Counted(work, None, first_index=index, level=level),)
        if stop is None and parent.endless and last - row > _MOST_FOLLOWED_ROWS:
            work = parent.work(start, parent.span[1], False)
            return (Counted(work, last - row, self.is_take, first_index=index, level=level),)
        if stop is None:
            last, stop = self._locator.locate(last, (row, start))
        if row >= last:
            return ()
        is_fixed = self.gives_indices or parent.order_matters
        work = parent.work(start, stop, in_order or is_fixed)
        if is_fixed:
            return (Counted(work, last - row, self.is_take, is_exact=True, first_index=index, level=level),)
        return (Even(work, last - row, is_take=True, level=level),) if self.is_take and not in_order else work

    def _start(self, cursor: Cursor) -> Cursor:
        row, inner = cursor
        return self._locator.locate(row)[1] if inner is None else inner

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        row, (last, stop) = a[0], b
        if last is not None and row >= last:
            return
        for chunk in self.parent.read(self._start(a), self.parent.span[1] if stop is None else stop):
            data = chunk.data if last is None or row + len(chunk) <= last else chunk.data.slice(0, last - row)
            yield Chunk(data, partial(_after, row, chunk.after))
            row += len(data)
            if row == last:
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
        return [rows.start + limit, None] if limit else a, limit

    def size(self, a: Cursor, b: Cursor) -> int:
        return len(self.rows(a, b)) * self.size_estimate().row

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        rows = self.rows(a, b)
        start, stop = (a if f == 0 else b if f == 1 else [between(rows.start, rows.stop, f), None] for f in (lo, hi))
        return start, stop

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()


def _after(first: int, after: Callable[[int], Cursor], row: int) -> Cursor:
    return [first + row + 1, after(row)]


class Zipped(Stream):
    """Streams side by side. A cursor is each stream's cursor."""

    order_matters = True

    def __init__(self, streams: list[Numbered], columns: Iterable[str]) -> None:
        self._streams, self._blank = streams, dict.fromkeys(columns)
        self.span = [stream.span[0] for stream in streams], [stream.span[1] for stream in streams]

    def _spans(self, a: Cursor, b: Cursor) -> list[tuple[Numbered, Cursor, Cursor]]:
        return list(zip(self._streams, a, b, strict=True))

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        works = [stream.work(start, stop, True) for stream, start, stop in self._spans(a, b)]
        supplies = tuple(Supply(number, work) for number, work in enumerate(works))
        return (Counted((Mix(supplies, "zipped"),), None),) if any(works) else ()

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        feeds = [Feed(stream.read(start, stop)) for stream, start, stop in self._spans(a, b)]
        while any(parts := [feed.exactly(256) for feed in feeds]):
            rows = [dict(self._blank) for _ in range(max(len(part or ()) for part in parts))]
            for part in filter(None, parts):
                for row, more in zip(rows, part.data.dicts(), strict=False):
                    row.update(more)
            chunk = Chunk(DictRows(rows), partial(_after_each, parts, a))
            a = chunk.end
            yield chunk

    def size(self, a: Cursor, b: Cursor) -> int:
        return sum(stream.size(start, stop) for stream, start, stop in self._spans(a, b))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        spans = [stream.rows(start, stop) for stream, start, stop in self._spans(a, b)]
        first, last = max(rows.start for rows in spans), max(rows.stop for rows in spans)
        start, stop = ([[min(between(first, last, f), rows.stop), None] for rows in spans] for f in (lo, hi))
        return a if lo == 0 else start, b if hi == 1 else stop

    def size_estimate(self) -> SizeEstimate:
        return estimate_of(self._streams)


def _after_each(parts: list[Chunk | None], before: Cursor, row: int) -> Cursor:
    return [part.after(min(row, len(part) - 1)) if part else at for part, at in zip(parts, before, strict=True)]
