"""A few rows on their way down a chain, each with the cursor that follows it."""

from __future__ import annotations

import sys
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

import numpy as np

from hf_reshard.rows import DictRows, Rows, concat, handfuls
from hf_reshard.schema.conform import Row

# JSON-able. Each stream defines its own; a cursor is a point between two rows.
Cursor = Any
Span = tuple[Cursor, Cursor]


@dataclass(slots=True)
class Chunk:
    """Never empty. Cursors are computed only when asked for, so a row costs nothing to track."""

    data: Rows
    after: Callable[[int], Cursor]  # the cursor just after row i; it must not depend on where chunks end
    rows_until: Callable[[Cursor], int] | None = None  # a quicker way to what `count_until` gives, within limits

    def __len__(self) -> int:
        return len(self.data)

    def dicts(self) -> list[Row]:
        return list(self.data.dicts())

    @property
    def end(self) -> Cursor:
        return self.after(len(self.data) - 1)

    def count_until(self, cursor: Cursor) -> int:
        """Of a chunk of a plain stream: how many of its rows lie before `cursor`."""
        if self.rows_until is None:
            return bisect_right(range(len(self.data)), cursor, key=self.after)
        return min(max(self.rows_until(cursor), 0), len(self.data))

    def part(self, start: int, stop: int | None = None) -> Chunk:
        after, count = self.after, len(self.data)
        stop = count if stop is None else min(stop, count)
        if (start, stop) == (0, count):
            return self
        return Chunk(self.data.slice(start, stop), (lambda i: after(start + i)) if start else after)

    def keep(self, kept: Any) -> Chunk:
        after, numbers = self.after, np.asarray(kept, np.intp)
        return Chunk(self.data.take(numbers), lambda i: after(numbers.item(i)))

    def tagged(self, tag: int) -> Chunk:
        after = self.after
        return Chunk(self.data, lambda i: [tag, after(i)])


def joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    starts, afters = [0, *accumulate(map(len, chunks))], [chunk.after for chunk in chunks]

    def after(i: int) -> Cursor:
        number = bisect_right(starts, i) - 1
        return afters[number](i - starts[number])

    return Chunk(concat([chunk.data for chunk in chunks]), after)


class Feed:
    """Hands out a reading's rows in whatever numbers they are asked for."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks = iter(chunks)
        self._held: Chunk | None = None
        self._used = 0

    def peek(self) -> tuple[Chunk, int] | None:
        """The chunk that holds the next row, and that row's index."""
        if self._held is None or self._used == len(self._held):
            self._held, self._used = None, 0  # let the old rows go before new ones are parsed
            self._held = next(self._chunks, None)
        return None if self._held is None else (self._held, self._used)

    def some(self, most: int) -> Chunk | None:
        if (found := self.peek()) is None:
            return None
        chunk, start = found
        self._used = min(start + most, len(chunk))
        return chunk if self._used - start == len(chunk) else chunk.part(start, self._used)

    def rest(self) -> Iterator[Chunk]:
        return iter(lambda: self.some(sys.maxsize), None)

    def give_back(self, rows: int) -> None:
        """Undo the taking of the last `rows` rows of the latest `some`."""
        self._used -= rows

    def exactly(self, count: int) -> Chunk | None:
        """`count` rows, or fewer at the end."""
        chunks = []
        while count and (chunk := self.some(count)):
            chunks.append(chunk)
            count -= len(chunk)
        return joined(chunks) if chunks else None


def paced(chunks: Iterable[Chunk], decode: bool, limit: int = 1024) -> Iterator[Chunk]:
    """Chunks cut to about 20 ms of downstream work, so a slow function runs little ahead of what is consumed.

    With `decode` they are dicts, a handful at most, and the rows before a bad one are given before it raises.
    """
    size = 1
    for chunk in chunks:
        start, count = 0, len(chunk)
        most = min(max(chunk.data.handful, 32), limit) if decode else limit
        rows = chunk.data.dicts() if decode else None
        while start < count:
            stop, started = min(start + min(size, most), count), time.perf_counter()
            if rows is None:
                yield chunk.part(start, stop)
            else:
                for some in handfuls(islice(rows, stop - start), stop - start):
                    yield Chunk(DictRows(some), lambda i, after=chunk.after, start=start: after(start + i))  # type: ignore[misc]
            quick = time.perf_counter() - started < 0.02
            start, size = stop, min(size * 2, most) if quick else max(size // 2, 1)
