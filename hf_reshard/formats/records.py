"""Runs of whole records from an interval of a text file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hf_reshard.formats.framing import Framing, Lines, Offsets
from hf_reshard.storage.compression import Segment
from hf_reshard.storage.files import SHIFT

Begin = Callable[[Segment], tuple[int, int] | None]


class Places:
    """Where a run's records lie. It holds none of the run's bytes, since cursors keep it for as long as they live."""

    __slots__ = ("_ends", "_find_ends", "_length", "_lo", "_shift", "_width", "first", "offset")

    def __init__(self, first: int, offset: int | None, segment: Segment, shift: int, ends: Callable[[], Offsets]):
        """Each record but the first follows a record end in `segment`, which therefore gives its position.

        `first` is the first record's position, and `offset` its offset in the decompressed file, if that is known.
        `shift` is where the segment starts in the run's bytes. `ends` is called if and when it is needed.
        """
        self.first, self.offset, self._shift, self._find_ends = first, offset, shift, ends
        self._lo, self._width, self._length = segment.lo, segment.hi - segment.lo, len(segment.data)
        self._ends: Offsets | None = None

    def measure_by(self, records: list[bytes]) -> None:
        """Find the ends from these, the run's records, and so let go of the run's own bytes."""
        self._find_ends = lambda: np.fromiter(map(len, records), np.int64, len(records)).cumsum()

    @property
    def ends(self) -> Offsets:
        if self._ends is None:
            self._ends, self._find_ends = self._find_ends(), _no_ends
        return self._ends

    def start(self, record: int) -> int:
        return self.ends.item(record - 1) if record else 0

    def position(self, record: int) -> int:
        if not record:
            return self.first
        return self._lo + (self.ends.item(record - 1) - self._shift) * self._width // self._length

    def place(self, record: int) -> int:
        assert self.offset is not None
        return self.offset + self.start(record)

    def describe(self, record: int) -> str:
        if self.offset is None:
            return f"near compressed byte {self.position(record) >> SHIFT}"
        return f"byte {self.place(record)}"


def _no_ends() -> Offsets:
    return np.empty(0, np.int64)


def _line_ends(data: bytes, newline: bytes) -> Offsets:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == newline[0]) + 1
    return ends if data.endswith(newline) else np.append(ends, len(data))


class Run:
    """Whole records, as they are in the file."""

    __slots__ = ("data", "newline", "places", "problem", "segment", "shift")

    def __init__(
        self,
        data: bytes,
        first: int,
        offset: int | None,
        segment: Segment,
        shift: int,
        newline: bytes | None,
        ends: Offsets | None = None,
        problem: str | None = None,
    ) -> None:
        """Plain lines have a `newline`, and others `ends`. `problem` is for one record that can't be parsed at all."""
        self.data, self.segment, self.shift, self.newline, self.problem = data, segment, shift, newline, problem
        find_ends = partial(_line_ends, data, newline or b"\n") if ends is None else lambda: ends
        self.places = Places(first, offset, segment, shift, find_ends)

    @property
    def ends(self) -> Offsets:
        return self.places.ends

    @property
    def starts(self) -> Offsets:
        return np.concatenate(([0], self.ends[:-1]))

    def records(self) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def boundary(self, position: int) -> int:
        """Where in `data` the first record at or after `position` starts."""
        if self.places.first >= position:
            return 0
        segment = self.segment
        least = max(-(-(position - segment.lo) * len(segment.data) // (segment.hi - segment.lo)), 1) + self.shift
        if least >= len(self.data):
            return len(self.data)
        if self.newline:
            return self.data.find(self.newline, max(least - 1, 0)) + 1 or len(self.data)
        return int(self.ends[np.searchsorted(self.ends, least)])

    def part(self, start: int, stop: int) -> Run:
        if (start, stop) == (0, len(self.data)):
            return self
        places = self.places
        first = _position(self.segment, start - self.shift) if start else places.first
        ends = None
        if not self.newline:
            ends = self.ends[slice(*np.searchsorted(self.ends, (start, stop), "right"))] - start
        offset = None if places.offset is None else places.offset + start
        return Run(self.data[start:stop], first, offset, self.segment, self.shift - start, self.newline, ends)

    def parts(self, most_bytes: int, most_records: int) -> Iterator[Run]:
        """The same records in runs of about `most_bytes` at most, or of one record."""
        if self.problem or len(self.data) <= min(2 * most_bytes, 2 * most_records):
            yield self
            return
        ends, start, record = self.ends, 0, 0
        while record < len(ends):
            fitting = int(np.searchsorted(ends, start + most_bytes, "right"))
            record = max(min(fitting, record + most_records), record + 1)
            yield self.part(start, stop := int(ends[record - 1]))
            start = stop


def _position(segment: Segment, index: int) -> int:
    return segment.lo + index * (segment.hi - segment.lo) // len(segment.data)


def runs(
    segments: Iterator[Segment],
    framing: Framing,
    lo: int,
    hi: int,
    begin: Begin,
    max_row_bytes: int,
) -> Iterator[Run]:
    """The records whose positions lie in [lo, hi).

    `begin(segment)` says where framing starts: None for a later segment, else (index, position of the record
    there), with position -1 if that is the middle of a record.
    """
    newline = framing.newline if isinstance(framing, Lines) else None
    pending: list[bytes] = []  # the start of a record that hasn't ended; not kept if the record is someone else's
    size, first, offset, wanted = 0, None, None, False
    for segment in segments:
        data, skip = segment.data, 0
        if first is None:
            if (found := begin(segment)) is None:
                continue
            skip, first = found
            data, wanted = data[skip:], first >= lo
            offset = None if segment.offset is None else segment.offset + skip
            if first >= hi:
                return
        ends = framing.feed(data) if data else np.empty(0, np.int64)
        size += int(ends[0]) if len(ends) else len(data)
        if wanted and size > max_row_bytes + 2:
            yield Run(b"", first, offset, segment, 0, newline, problem=_too_long(max_row_bytes))
            pending, wanted = [], False
        if not len(ends):
            if wanted:
                pending.append(data)
            elif segment.hi >= hi:
                return
            continue
        start, stop = 0 if wanted else int(ends[0]), int(ends[-1])
        if not wanted:
            first = _position(segment, skip + start)
            offset = None if segment.offset is None else segment.offset + skip + start
        body = b"".join([*pending, memoryview(data)[start:stop]])
        held = len(body) - stop
        known = None if newline else ends[ends > start] + held
        run = Run(body, first, offset, segment, held - skip, newline, known)
        start, end = run.boundary(lo), run.boundary(hi)
        run = run.part(start, end)
        del body, pending  # a shuffle keeps dozens of these generators waiting, and a row may be megabytes long
        if start < end:
            yield from _within_limit(run, max_row_bytes)
        first = _position(segment, skip + stop)
        if first >= hi or framing.finished:
            return
        offset = None if segment.offset is None else segment.offset + skip + stop
        size, wanted = len(data) - stop, first >= lo
        pending = [data[stop:]] if wanted else []
    if wanted and first is not None:
        body = b"".join(pending)
        problem = framing.unfinished() or (_too_long(max_row_bytes) if size > max_row_bytes else None)
        if body or problem:
            yield Run(body, first, offset, segment, len(body), newline, np.array([len(body)]), problem)


def _within_limit(run: Run, max_row_bytes: int) -> Iterator[Run]:
    start = 0
    if len(run.data) > max_row_bytes:
        for record in np.flatnonzero(run.ends - run.starts > max_row_bytes + 2).tolist():
            if start < run.places.start(record):
                yield run.part(start, run.places.start(record))
            start = int(run.ends[record])
            long = run.part(run.places.start(record), start).places
            yield Run(b"", long.first, long.offset, run.segment, 0, None, problem=_too_long(max_row_bytes))
    if start < len(run.data):
        yield run.part(start, len(run.data))


def _too_long(max_row_bytes: int) -> str:
    return f"a row is longer than max_row_bytes={max_row_bytes}"
