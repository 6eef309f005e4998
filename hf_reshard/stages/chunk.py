"""A few rows on their way up a chain."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from hf_reshard.rows import Rows, concat
from hf_reshard.schema.conform import Row

# A point just after a row. Only the stage that made it looks inside, and it is never stored.
Mark = Any


@dataclass(slots=True)
class Chunk:
    """Some rows, never none. Marks are made only when asked for, so a row costs nothing to track."""

    data: Rows
    after: Callable[[int], Mark]  # the mark after row i. It holds no row, so it may be kept.

    def __len__(self) -> int:
        return len(self.data)

    def dicts(self) -> list[Row]:
        return list(self.data.dicts())

    @property
    def end(self) -> Mark:
        return self.after(len(self.data) - 1)

    def part(self, start: int, stop: int | None = None) -> Chunk:
        """Its rows `start` to `stop`."""
        count = len(self.data)
        stop = count if stop is None else min(stop, count)
        if (start, stop) == (0, count):
            return self
        return Chunk(self.data.slice(start, stop), self.afters_from(start))

    def afters_from(self, start: int) -> Callable[[int], Mark]:
        """`after` for a chunk that begins at this one's row `start`."""
        after = self.after
        return (lambda i: after(start + i)) if start else after

    def keep(self, kept: Any) -> Chunk:
        """Only the rows with the numbers `kept`."""
        after, numbers = self.after, np.asarray(kept, np.intp)
        return Chunk(self.data.take(numbers), lambda i: after(numbers.item(i)))

    def marked(self, wrap: Callable[[int, Mark], Mark]) -> Chunk:
        """The same rows, with `wrap(i, mark)` as the mark after row i."""
        after = self.after
        return Chunk(self.data, lambda i: wrap(i, after(i)))


def joined(chunks: list[Chunk]) -> Chunk:
    """Chunks of one stage as one."""
    if len(chunks) == 1:
        return chunks[0]
    starts = [0, *accumulate(map(len, chunks))]
    afters = [chunk.after for chunk in chunks]

    def after(i: int) -> Mark:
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

    def next_mark(self) -> Mark | None:
        """The mark after the next row, if there is one."""
        return self._held.after(self._used) if self.peek() and self._held else None

    def some(self, most: int) -> Chunk | None:
        """Up to `most` rows, from one chunk; None at the end."""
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
