"""Runs of whole records from an interval of a text file.

A record is the bytes of one row, or of one blank line. The file comes in segments, which end anywhere. `runs` gives
the records that end in each segment as one `RecordRun`, and keeps the rest for the next:

    segments    aaaa$bbbb$cc | cc$dddd$e | eee$          $ is a record's end
    runs        a, b           c, d        e
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from hf_reshard.formats.base import spread
from hf_reshard.formats.framing import Framing, Offsets
from hf_reshard.storage.cells import Segment
from hf_reshard.storage.files import SHIFT

# Says where in a segment framing starts: (the index of that byte, the position of the record there). It gives None if
# framing starts in a later segment, and the position `MID_RECORD` if no record is known to start at that byte.
Begin = Callable[[Segment], tuple[int, int] | None]
MID_RECORD = -1
_ZERO = np.zeros(1, np.int64)


class Places:
    """Where a run's records lie. It holds none of the run's bytes."""

    __slots__ = ("_length", "_lo", "_width", "ends", "first", "offset", "shift")

    def __init__(self, first: int, offset: int | None, ends: Offsets, shift: int, lo: int, width: int, length: int):
        """`first` is the first record's position, and `offset` its offset in the decompressed file, if that is known.

        Each later record follows a record end in one segment, which therefore gives its position. That segment starts
        at `shift` in the run's bytes, and spreads its `length` bytes over `width` positions from `lo` on.
        """
        self.first, self.offset, self.ends, self.shift = first, offset, ends, shift
        self._lo, self._width, self._length = lo, width, length

    @staticmethod
    def of(first: int, offset: int | None, ends: Offsets, shift: int, segment: Segment) -> Places:
        return Places(first, offset, ends, shift, segment.lo, segment.hi - segment.lo, len(segment.data))

    @property
    def segment_end(self) -> int:
        return self._lo + self._width

    def start(self, record: int) -> int:
        """The record's offset in the run's bytes."""
        return self.ends.item(record - 1) if record else 0

    def position(self, record: int) -> int:
        if not record:
            return self.first
        return self._lo + (self.ends.item(record - 1) - self.shift) * self._width // self._length

    def offsets(self) -> np.ndarray:
        """How far each record lies beyond the first."""
        found = np.zeros(len(self.ends), np.uint64)
        if len(found) > 1:
            found[1:] = spread(self.ends[:-1] - self.shift, self._width, self._length)
            found[1:] += np.uint64((self._lo - self.first) % 2**64)
        return found

    def place(self, record: int) -> int:
        """The record's offset in the decompressed file."""
        assert self.offset is not None
        return self.offset + self.start(record)

    def records_before(self, position: int) -> int:
        if self.first >= position:
            return 0
        least = max(-(-(position - self._lo) * self._length // self._width), 1) + self.shift
        return len(self.ends) if least >= self.ends.item(-1) else int(self.ends.searchsorted(least)) + 1

    def part(self, first: int, stop: int) -> Places:
        start = self.start(first)
        offset = None if self.offset is None else self.offset + start
        ends = self.ends[first:stop] - start if start else self.ends[first:stop]
        return Places(self.position(first), offset, ends, self.shift - start, self._lo, self._width, self._length)

    def with_ends(self, ends: Offsets) -> Places:
        """The same bytes, framed another way."""
        return Places(self.first, self.offset, ends, self.shift, self._lo, self._width, self._length)

    def describe(self, record: int) -> str:
        if self.offset is None:
            return f"near compressed byte {self.position(record) >> SHIFT}"
        return f"byte {self.place(record)}"

    def describe_start(self, start: int) -> str:
        """As `describe`, of the record that starts at this offset in the run."""
        return self.describe(int(self.ends.searchsorted(start, "right")))


class RecordRun:
    """Whole records, as they are in the file."""

    def __init__(self, view: memoryview, places: Places, problem: str | None = None, unended: bool = False) -> None:
        """`problem` is for one record that can't be parsed at all. An `unended` one is what follows the last end."""
        self.view, self.places, self.ends, self.problem, self.unended = view, places, places.ends, problem, unended
        self.starts = np.concatenate((_ZERO, self.ends[:-1]))

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def data(self) -> bytes:
        """A copy, where `view` won't do."""
        return bytes(self.view)

    def records(self) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def part(self, first: int, stop: int) -> RecordRun:
        """The records numbered `first` to `stop`."""
        if (first, stop) == (0, len(self)):
            return self
        return RecordRun(self.view[self.places.start(first) : self.places.start(stop)], self.places.part(first, stop))

    def parts(self, most_bytes: int, most_records: int) -> Iterator[RecordRun]:
        """The same records in runs of about `most_bytes` at most, or of one record."""
        if len(self.view) <= 2 * most_bytes and len(self) <= most_records:
            yield self
            return
        first = 0
        while first < len(self):
            fitting = int(self.ends.searchsorted(self.places.start(first) + most_bytes, "right"))
            stop = max(min(fitting, first + most_records), first + 1)
            yield self.part(first, stop)
            first = stop


def runs(
    segments: Iterator[Segment],
    framing: Framing,
    lo: int,
    hi: int,
    begin: Begin,
    max_row_bytes: int,
) -> Iterator[RecordRun]:
    """The records whose positions lie in [lo, hi). One over `max_row_bytes` comes alone, as a run with a `problem`."""
    pending: list[memoryview] = []  # the start of a record that hasn't ended; not kept if the record is someone else's
    # Of that record: its bytes so far, its position and offset, and whether it is ours.
    size, first, offset, wanted = 0, None, None, False
    for segment in segments:
        data, skip = memoryview(segment.data), 0
        if first is None:
            if (found := begin(segment)) is None:
                continue
            skip, first = found
            data, wanted = data[skip:], first >= lo
            offset = None if segment.offset is None else segment.offset + skip
            if first >= hi:
                return
        ends = framing.feed(cast(bytes, data.obj), skip, len(segment.data)) if data else _ZERO[:0]
        size += ends.item(0) if len(ends) else len(data)
        if wanted and size > max_row_bytes + 2:  # the line end doesn't count
            yield _too_long(Places.of(first, offset, _ZERO, 0, segment), max_row_bytes)
            pending, wanted = [], False
        if not len(ends):
            if wanted:
                pending.append(data)
            elif segment.hi >= hi:
                return
            continue
        start, stop = 0 if wanted else ends.item(0), ends.item(-1)
        if not wanted:
            first, ends = segment.position_of(skip + start), ends[1:]
            offset = None if segment.offset is None else segment.offset + skip + start
        body = memoryview(b"".join([*pending, data[:stop]])) if pending else data[start:stop]
        pending, held = [], len(body) - stop  # `held` turns an index in `data` to one in `body`
        if len(ends):
            places = Places.of(first, offset, ends + held if held else ends, held - skip, segment)
            if (low := places.records_before(lo)) < (high := places.records_before(hi)):
                if high - low < len(ends):
                    body = body[places.start(low) : places.start(high)]
                    places = places.part(low, high)
                yield from _within_limit(RecordRun(body, places), max_row_bytes)
        first = segment.position_of(skip + stop)
        if first >= hi or framing.finished:
            return
        offset = None if segment.offset is None else segment.offset + skip + stop
        size, wanted = len(data) - stop, first >= lo
        pending = [data[stop:]] if wanted and size else []
        del body  # a row may be megabytes long, and the next one comes now
    if wanted and first is not None:
        body = memoryview(b"".join(pending))
        places = Places.of(first, offset, np.array([len(body)]), len(body), segment)
        problem = framing.unfinished()
        if problem or 0 < size <= max_row_bytes:
            yield RecordRun(body, places, problem, unended=True)
        elif size:
            yield _too_long(places, max_row_bytes)


def _within_limit(run: RecordRun, max_row_bytes: int) -> Iterator[RecordRun]:
    first = 0
    if len(run.view) > max_row_bytes:
        for record in np.flatnonzero(run.ends - run.starts > max_row_bytes + 2).tolist():
            if first < record:
                yield run.part(first, record)
            first = record + 1
            yield _too_long(run.places.part(record, first), max_row_bytes)
    if first < len(run):
        yield run.part(first, len(run))


def _too_long(places: Places, max_row_bytes: int) -> RecordRun:
    return RecordRun(memoryview(b""), places, f"a row is longer than max_row_bytes={max_row_bytes}")
