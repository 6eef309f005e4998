"""Runs of whole records from an interval of a text file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hf_reshard.formats.framing import Framing, Lines, Offsets
from hf_reshard.storage.compression import Segment

Begin = Callable[[Segment], tuple[int, int] | None]


@dataclass(slots=True)
class Run:
    """Whole records. Each but the first follows a record end in `segment`, which therefore gives its position."""

    data: bytes
    first: int  # position of the first record
    offset: int | None  # of data[0] in the decompressed file
    segment: Segment
    shift: int  # index of segment.data[0] in data
    newline: bytes | None  # if records are plain lines
    _ends: Offsets | None = None
    problem: str | None = None  # set on a single record that can't be parsed at all

    @property
    def ends(self) -> Offsets:
        if self._ends is None:
            assert self.newline
            ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == self.newline[0]) + 1
            self._ends = ends if self.data.endswith(self.newline) else np.append(ends, len(self.data))
        return self._ends

    @property
    def starts(self) -> Offsets:
        return np.concatenate(([0], self.ends[:-1]))

    def start(self, record: int) -> int:
        return int(self.ends[record - 1]) if record else 0

    def position(self, record: int) -> int:
        if not record:
            return self.first
        data, lo, hi, _ = self.segment  # `_position`, spelled out: a shuffle searches rows by position
        return lo + (self.ends.item(record - 1) - self.shift) * (hi - lo) // len(data)

    def place(self, record: int) -> int:
        assert self.offset is not None
        return self.offset + self.start(record)

    def records(self) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def boundary(self, position: int) -> int:
        """Where in `data` the first record at or after `position` starts."""
        if self.first >= position:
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
        first = _position(self.segment, start - self.shift) if start else self.first
        ends = None if self.newline else self.ends[(self.ends > start) & (self.ends <= stop)] - start
        offset = None if self.offset is None else self.offset + start
        return Run(self.data[start:stop], first, offset, self.segment, self.shift - start, self.newline, ends)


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
        if start < end:
            yield from _within_limit(run.part(start, end), max_row_bytes)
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
            if start < run.start(record):
                yield run.part(start, run.start(record))
            start = int(run.ends[record])
            long = run.part(run.start(record), start)
            yield Run(b"", long.first, long.offset, run.segment, 0, None, problem=_too_long(max_row_bytes))
    if start < len(run.data):
        yield run.part(start, len(run.data))


def _too_long(max_row_bytes: int) -> str:
    return f"a row is longer than max_row_bytes={max_row_bytes}"
