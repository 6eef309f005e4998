"""The protocol that every stream follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.pinned import Pinned
from hf_reshard.plan.shares import Share
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.tally import Tally

PROFILED_STREAMS: Pinned[int] = 16  # of several streams, the first this many stand for all


class CutPolicy(NamedTuple):
    """How a cut treats a unit (a row group, a compressed file) that it falls in."""

    size: int = 0  # units up to this size stay whole
    firm: bool = False  # so do larger ones that can only be read from their start
    outward: bool = False  # widen the span to whole units, rather than move each cut to the nearer edge


class SizeEstimate(NamedTuple):
    """Estimates that are the same in every process. Sizes are in positions."""

    row: int
    unit: int = 0  # what is best read whole, such as a row group; 0 where reading can start at any row
    expansion: float = 1.0  # decoded bytes for each stored byte

    @staticmethod
    def of(streams: Iterable[Stream]) -> SizeEstimate:
        estimates = [stream.size_estimate() for stream in streams] or [SizeEstimate(1)]
        rows, units, expansions = zip(*estimates, strict=True)
        return SizeEstimate(sum(rows) // len(rows), max(units), max(expansions))


class Stream(ABC):
    """Rows in a fixed order. Any two cursors from one reading, or from `cut`, bound a span that can be read alone."""

    span: Span  # the cursors at its start and at its end
    cursors_comparable = False  # its cursors compare with < as the rows do, so a reading can be split at a cut
    joins_rows = False  # it joins neighbouring rows, so a cut changes them
    countable = False  # counting a span parses no rows
    seekable = False  # nor does finding the n-th row
    endless = False  # a reading of its whole span never ends

    @abstractmethod
    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        """The rows between two cursors."""

    @abstractmethod
    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """The part of a span between two fractions of its size. Neighbouring parts share no row and miss none."""

    @abstractmethod
    def size(self, a: Cursor, b: Cursor) -> int:
        """In positions; for an endless span, the size of one pass."""

    @abstractmethod
    def size_estimate(self) -> SizeEstimate:
        """It may read the heads of a few files."""

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        """Pass over up to `limit` rows: the cursor after them, and their number."""
        total = 0
        for chunk in self.read(a, b) if limit != 0 else ():
            if limit is not None and total + len(chunk) >= limit:
                return chunk.after(limit - total - 1), limit
            total += len(chunk)
        return (a if limit == 0 else b), total

    def gather(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        """The rows of many small spans, which are in order."""
        for span in spans:
            yield from self.read(*span)

    def cost(self, spans: Sequence[Span]) -> int:
        """About how many positions' worth `gather` would fetch if the index were empty."""
        return sum(self.size(*span) for span in spans)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """`compute()`, kept in the index if it is a fact about files alone."""
        return compute()

    def origin(self) -> Stream:
        """The stream that this one's cursors come from."""
        return self

    def lap(self, cursor: Cursor) -> int | None:
        """Of a stream that goes over its rows again and again: the number of the pass that a cursor is in."""
        return None

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        """Where a reading from `cursor` would begin that pass; None if its passes can't be told apart."""
        return None

    def tally(self, cursor: Cursor) -> Tally | None:
        """Of a blend, or a stream above one: the rows of each source that lie before a cursor. None if unknown."""
        return None

    def tally_between(self, a: Cursor, b: Cursor) -> Tally | None:
        if (after := self.tally(b)) is None or (before := self.tally(a)) is None:
            return None
        return after - before

    def source_names(self, a: Cursor, b: Cursor, rows: int) -> np.ndarray | None:
        """Of a blend: the source of each row in a span that was read. None unless it has `rows` rows."""
        return None

    def beneath(self, a: Cursor, b: Cursor) -> tuple[Stream, Cursor, Cursor]:
        """The same span in the lowest stream that holds it whole."""
        origin = self.origin()
        return (self, a, b) if origin is self else origin.beneath(a, b)


class SubStream(Stream):
    """Another stream's rows, or those in a span of it, under the same cursors."""

    def __init__(self, parent: Stream, span: Span | None = None) -> None:
        self.parent, self.span = parent, parent.span if span is None else span
        self.cursors_comparable = parent.cursors_comparable
        self.joins_rows, self.endless = parent.joins_rows, parent.endless
        self.countable, self.seekable = parent.countable, parent.seekable

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return self.parent.read(a, b)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return self.parent.cut(a, b, lo, hi, policy)

    def size(self, a: Cursor, b: Cursor) -> int:
        return self.parent.size(a, b)

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        return self.parent.advance(a, b, limit)

    def gather(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        return self.parent.gather(spans)

    def cost(self, spans: Sequence[Span]) -> int:
        return self.parent.cost(spans)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        return self.parent.remember(f"{key}-{self.span}", compute)

    def origin(self) -> Stream:
        return self.parent.origin()

    def lap(self, cursor: Cursor) -> int | None:
        return self.parent.lap(cursor)

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        return self.parent.at_lap(cursor, lap)

    def tally(self, cursor: Cursor) -> Tally | None:
        return self.parent.tally(cursor)


class Joined(SubStream):
    """The base of streams that make each row from several of their parent's, and so can count only by reading."""

    def __init__(self, parent: Stream) -> None:
        super().__init__(parent)
        self.joins_rows = True
        self.cursors_comparable = self.countable = self.seekable = False

    advance, gather, remember = Stream.advance, Stream.gather, Stream.remember


def row_count(stream: Stream) -> int:
    """Unless the stream is `countable`, this reads it."""
    return stream.advance(*stream.span, None)[1]


def narrow(stream: Stream, share: Share) -> Stream:
    """A consumer's share of a stream."""
    span = stream.span
    for index, count in share:
        policy = CutPolicy(-(-stream.size(*span) // count))
        span = stream.cut(*span, Fraction(index, count), Fraction(index + 1, count), policy)
    return SubStream(stream, span) if share else stream


def within(stream: Stream, start: Cursor, stop: Cursor) -> Stream:
    """A span of a stream, which has an end if it stops at some pass. Without a `start`, the whole stream."""
    if start is None:
        return stream
    span = SubStream(stream, (start, stop))
    span.endless = stream.endless and (stop == stream.span[1] or stream.at_lap(start, 0) is None)
    return span


def between(lo: int, hi: int, fraction: Fraction) -> int:
    """The whole number that lies `fraction` of the way from `lo` to `hi`, rounded down."""
    numerator, denominator = fraction.as_integer_ratio()
    return lo + (hi - lo) * numerator // denominator
