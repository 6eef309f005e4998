"""A few rows on their way down a chain, each with the cursor that follows it."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

from hf_reshard.formats.base import Data, take
from hf_reshard.schema.arrays import concat_tables
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import to_rows

# JSON-able. Each stream defines its own; a cursor is a point between two rows.
Cursor = Any
Span = tuple[Cursor, Cursor]


@dataclass(slots=True)
class Chunk:
    """Never empty. Cursors are computed only when asked for, so a row costs nothing to track."""

    data: Data
    after: Callable[[int], Cursor]  # the cursor just after row i; it must not depend on where chunks end

    def __len__(self) -> int:
        return len(self.data)

    @property
    def rows(self) -> list[Row]:
        return self.data if isinstance(self.data, list) else to_rows(self.data)

    @property
    def end(self) -> Cursor:
        return self.after(len(self.data) - 1)

    def part(self, start: int, stop: int | None = None) -> Chunk:
        after = self.after
        return Chunk(self.data[start:stop], (lambda i: after(start + i)) if start else after)

    def keep(self, kept: Any) -> Chunk:
        after = self.after
        return Chunk(take(self.data, kept), lambda i: after(int(kept[i])))

    def tagged(self, tag: int) -> Chunk:
        after = self.after
        return Chunk(self.data, lambda i: [tag, after(i)])


def concat(parts: list[Data]) -> Data:
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, list) for part in parts):
        return concat_tables(parts)
    return list(chain.from_iterable(part if isinstance(part, list) else to_rows(part) for part in parts))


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


def paced(chunks: Iterable[Chunk], most: int = 1024) -> Iterator[Chunk]:
    """Chunks cut to about 20 ms of downstream work, so a slow function runs little ahead of what is consumed."""
    feed, size = Feed(chunks), 1
    while chunk := feed.some(size):
        started = time.perf_counter()
        yield chunk
        quick = time.perf_counter() - started < 0.02
        size = min(size * 2, most) if quick else max(size // 2, 1)
