"""What every stream is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from hf_reshard.progress import progress
from hf_reshard.source.space import CutPolicy, SizeEstimate
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Counted, Work
from hf_reshard.work.shares import Share

# A point between two rows, as plain JSON. A stream's chunks have cursors for their marks.
Cursor = Any
Span = tuple[Cursor, Cursor]
NewStage = Callable[[Stage], Stage]

_MEASURED_STREAMS = 16  # of several streams, the first this many stand for all


class Stream(ABC):
    """Rows in a fixed order. Any two cursors from one reading, or from `cut`, bound a span that can be read alone."""

    span: Span  # the cursors at its start and at its end
    cursors_comparable = False  # its cursors compare with < as the rows do
    joins_rows = False  # a cut changes its rows
    order_matters = False  # it could have other rows if those beneath it came in another order
    countable = False  # counting a span parses no rows
    seekable = False  # nor does finding the n-th row
    endless = False

    @abstractmethod
    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        """What gives a span's rows. Unless `in_order`, what was shuffled may come in another order."""

    @abstractmethod
    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]: ...

    @abstractmethod
    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """The part of a span between two fractions of its size."""

    @abstractmethod
    def size(self, a: Cursor, b: Cursor) -> int:
        """In positions; for an endless span, the size of one pass."""

    @abstractmethod
    def size_estimate(self) -> SizeEstimate: ...

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        """Pass over up to `limit` rows: the cursor after them, and their number."""
        total = 0
        with progress("Converting a saved state", limit, " rows") as bar:
            for chunk in self.read(a, b) if limit != 0 else ():
                if limit is not None and total + len(chunk) >= limit:
                    return chunk.after(limit - total - 1), limit
                total += len(chunk)
                bar.update(len(chunk))
        return (a if limit == 0 else b), total

    def origin(self) -> Stream:
        """The stream that this one's cursors come from."""
        return self

    def lap(self, cursor: Cursor) -> int | None:
        """Of a stream that goes over its rows again and again: the number of the pass that a cursor is in."""
        return None

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        """Where a reading from `cursor` would begin that pass; None if its passes can't be told apart."""
        return None

    def beneath(self, a: Cursor, b: Cursor) -> tuple[Stream, Cursor, Cursor]:
        """The same span in the lowest stream that holds it whole."""
        origin = self.origin()
        return (self, a, b) if origin is self else origin.beneath(a, b)


class SubStream(Stream):
    """Another stream's rows, or those in a span of it, under the same cursors."""

    def __init__(self, parent: Stream, span: Span | None = None) -> None:
        self.parent, self.span = parent, parent.span if span is None else span
        self.cursors_comparable, self.endless = parent.cursors_comparable, parent.endless
        self.joins_rows, self.order_matters = parent.joins_rows, parent.order_matters
        self.countable, self.seekable = parent.countable, parent.seekable

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return self.parent.work(a, b, in_order)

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

    def origin(self) -> Stream:
        return self.parent.origin()

    def lap(self, cursor: Cursor) -> int | None:
        return self.parent.lap(cursor)

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        return self.parent.at_lap(cursor, lap)


class Through(SubStream):
    """Rows that pass through some of today's stages, which keep their cursors."""

    def __init__(self, parent: Stream, stages: list[NewStage], drops: bool = False) -> None:
        super().__init__(parent)
        self._stages, self._drops = stages, drops
        if drops:
            self.countable = self.seekable = False

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        stage: Stage = Given(self.parent.read(a, b))
        for over in self._stages:
            stage = over(stage)
        return stage.chunks()

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        return Stream.advance(self, a, b, limit) if self._drops else self.parent.advance(a, b, limit)


class Given(Stage):
    """A stream's chunks, for one of today's stages to read."""

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self._chunks = chunks

    def chunks(self) -> Iterator[Chunk]:
        return iter(self._chunks)

    def work(self, start: Cursor, stop: Cursor) -> Work:
        raise TypeError("its stream knows its work")


def estimate_of(streams: Iterable[Stream]) -> SizeEstimate:
    estimates = [stream.size_estimate() for stream in list(streams)[:_MEASURED_STREAMS]] or [SizeEstimate(1)]
    rows, units, expansions, *_ = zip(*estimates, strict=True)
    return SizeEstimate(sum(rows) // len(rows), max(units), max(expansions))


def cursors_in(stream: Stream, a: Cursor, b: Cursor) -> list[Cursor]:
    """`a`, and the cursor after each row of a span."""
    return [a, *(chunk.after(row) for chunk in stream.read(a, b) for row in range(len(chunk)))]


def by_itself(work: Work, level: int) -> Work:
    """Work that the step at `level` must not join with the work beside it."""
    return (Counted(work, None, level=level, lap=work[0].lap),) if work else ()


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


def narrow_rows(lo: int, hi: int, share: Share) -> tuple[int, int]:
    """A share of the rows `lo` to `hi`."""
    for index, count in share:
        lo, hi = lo + (hi - lo) * index // count, lo + (hi - lo) * (index + 1) // count
    return lo, hi


def wrapped(lo: int, hi: int, total: int) -> list[tuple[int, int]]:
    """Rows `lo` to `hi` of a list of `total` rows that starts again when it ends."""
    laps = range(lo // total, -(-hi // total)) if lo < hi and total else ()
    return [(max(lo - lap * total, 0), min(hi - lap * total, total)) for lap in laps]
