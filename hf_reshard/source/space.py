"""Rows that each have a position. It is all that the core needs of a source: which rows start in these intervals?"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.formats.base import Interval
from hf_reshard.rows import Rows
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT

DocumentPlace = dict[str, Any]  # a document's "file", and its "place" there


class CutPolicy(NamedTuple):
    """How a cut treats a row group or a compressed file that it falls in."""

    size: int = 0  # up to this size, it stays whole
    firm: bool = False  # so does a larger one that can only be read from its start
    outward: bool = False  # widen the interval to hold it, rather than move the cut to its nearer edge


class SizeEstimate(NamedTuple):
    """Estimates that are the same in every process. Sizes are in positions."""

    row: int
    unit: int = 0  # what is best read whole, such as a row group; 0 where reading can start at any row
    expansion: float = 1.0  # bytes in memory for each stored byte
    is_heavy: bool = False  # whether an open reading holds megabytes, as a decompressor does
    files: int = 1
    is_compact: bool = False  # whether its rows wait in a pool just as they are stored, as token files' do

    @property
    def row_bytes(self) -> float:
        """In memory."""
        return self.row * self.expansion / 2**SHIFT

    @property
    def waiting_bytes(self) -> float:
        """What a row takes in a pool."""
        return self.row / 2**SHIFT if self.is_compact else self.row_bytes


class Holding(NamedTuple):
    """What limits a shuffle's memory. It may take a look at the files that no other reading needs."""

    open_bytes: int = 0  # of one reading that waits: a decompressor's window, a page of each column, an Arrow batch
    swelling: float = 1.0  # how many times more the files are known to hold than `SizeEstimate` says


class Located(NamedTuple):
    """Some rows in the order of their positions, never none."""

    rows: Rows
    first: int  # positions have over 64 bits, so they are kept as a number
    offsets: np.ndarray  # and how far beyond it each row lies

    def position(self, row: int) -> int:
        return self.first + self.offsets.item(row)

    def rows_before(self, position: int) -> int:
        offset = position - self.first
        if offset > self.offsets.item(-1):
            return len(self.offsets)
        return int(self.offsets.searchsorted(np.uint64(offset))) if offset > 0 else 0

    def part(self, start: int, stop: int) -> Located:
        if (start, stop) == (0, len(self.offsets)):
            return self
        return Located(self.rows.slice(start, stop), self.first, self.offsets[start:stop])

    def take(self, numbers: np.ndarray) -> Located:
        return Located(self.rows.take(numbers), self.first, self.offsets[numbers])


class Space(ABC):
    """Its positions run from 0 to `end`."""

    end: int
    countable = True  # whether rows can be counted and found without parsing them
    is_remote = False

    @abstractmethod
    def read(self, intervals: Sequence[Interval]) -> Iterator[Located]:
        """The intervals are in order, and don't overlap."""

    @abstractmethod
    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        """Of a `countable` space: pass over up to `limit` rows. It gives the position after them, and their number."""

    @abstractmethod
    def size(self, lo: int, hi: int) -> int:
        """What an interval holds, in stored bytes times 2**SHIFT."""

    @abstractmethod
    def size_estimate(self) -> SizeEstimate:
        """It may read the heads of a few files."""

    def holding(self) -> Holding:
        return Holding()

    def name_of(self, position: int) -> tuple[str, int]:
        """Of the row there. It stays the same when other files are added, and splits rest on it."""
        return "", position

    @property
    def identity(self) -> int:
        """It is the same for spaces whose `origins` are."""
        return id(self)

    def origins(self, positions: Sequence[int]) -> dict[int, list[DocumentPlace]]:
        """Of the rows at these positions, which rise."""
        return {position: [{"file": None, "place": position >> SHIFT}] for position in positions}

    def cut(self, lo: int, hi: int, first: Fraction, last: Fraction, policy: CutPolicy) -> Interval:
        """The part of an interval between two fractions of its size."""
        return between(lo, hi, first), between(lo, hi, last)

    def cost(self, intervals: Sequence[Interval]) -> int:
        """About how much `read` would fetch if the index were empty, in the unit of `size`."""
        return sum(self.size(*interval) for interval in intervals)


class NumberedRows(Space):
    """Rows that can be had by number: a `Dataset`, mock data, a sample. Row n lies at "byte" n."""

    def __init__(
        self,
        count: int,
        rows: Callable[[int, int], Iterator[Rows]],
        estimate: SizeEstimate,
        origins_of: Callable[[list[int]], list[list[DocumentPlace]]] | None = None,
        holding: Holding | None = None,
    ) -> None:
        """`rows(start, stop)` gives those rows, in any number of parts. `origins_of` is for rows made of files."""
        self.end = count << SHIFT
        self._rows = rows
        self._estimate = estimate
        self._origins_of, self._holding = origins_of, holding or Holding()

    def holding(self) -> Holding:
        return self._holding

    def origins(self, positions: Sequence[int]) -> dict[int, list[DocumentPlace]]:
        if self._origins_of is None:
            return super().origins(positions)
        return dict(zip(positions, self._origins_of([position >> SHIFT for position in positions]), strict=True))

    @staticmethod
    def in_memory(count: int, rows: Callable[[int, int], Rows], row_bytes: int) -> NumberedRows:
        step = max(min(MIB // max(row_bytes, 1), 1000), 1)

        def parts(start: int, stop: int) -> Iterator[Rows]:
            return (rows(first, min(first + step, stop)) for first in range(start, stop, step))

        return NumberedRows(count, parts, SizeEstimate(max(row_bytes, 1) << SHIFT, expansion=1 + 64 / (row_bytes + 1)))

    def read(self, intervals: Sequence[Interval]) -> Iterator[Located]:
        for lo, hi in intervals:
            number, stop = _rows_before(lo), _rows_before(hi)
            if number >= stop:
                continue
            for rows in self._rows(number, stop):
                yield Located(rows, number << SHIFT, np.arange(len(rows), dtype=np.uint64) << np.uint64(SHIFT))
                number += len(rows)

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        rows = _rows_before(hi) - _rows_before(lo)
        if limit is None or limit >= rows:
            return hi, rows
        return (_rows_before(lo) + limit) << SHIFT, limit

    def size(self, lo: int, hi: int) -> int:
        return ((hi - lo) * self._estimate.row) >> SHIFT

    def size_estimate(self) -> SizeEstimate:
        return self._estimate


def _rows_before(position: int) -> int:
    return -(-position >> SHIFT)


def apart_from_rows(point: int, interval: Interval) -> int:
    """For a point that arithmetic gave in an interval. Only the place just after a row may lie 1 past a whole byte.

    A tar's reader goes on from there without walking the headers before it.
    """
    return point + (point % (1 << SHIFT) == 1 and point not in interval)


def between(lo: int, hi: int, fraction: Fraction) -> int:
    """The whole number that lies `fraction` of the way from `lo` to `hi`, rounded down."""
    numerator, denominator = fraction.as_integer_ratio()
    return lo + (hi - lo) * numerator // denominator
