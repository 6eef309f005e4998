"""A text file as records, none of them parsed: which start in an interval, how many there are, and what that costs.

Where a record is a line, reading can begin at any byte, and drops the rest of the line that it lands in. Where a
record may hold newlines, as in CSV and JSON documents, it must begin at a record that is known: one that the bytes
nearby prove (`nearby_record`), or else one that an earlier scan marked (`row_marks.py`).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.formats.base import Estimate, FormatOptions, Interval, Request
from hf_reshard.formats.content import Content
from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.framing import Framing, Lines, Offsets
from hf_reshard.formats.records import MID_RECORD, Begin, RecordRun, runs
from hf_reshard.formats.row_marks import RowMarks
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import compression
from hf_reshard.storage.cells import Segment
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.frames import frame_size

# A file's estimate comes from its head: this much of a plain file, or of a compressed one up to a decoded limit.
PLAIN_HEAD_BYTES = 32 * KIB
COMPRESSED_HEAD_BYTES = 64 * KIB
DECODED_HEAD_BYTES = 8 * MIB
# A shard that starts inside a frame rereads that frame's start; several frames a shard make that small.
FRAMES_A_UNIT = 8
SMALLEST_FRAME_BYTES = 64 * KIB


class Sizes(NamedTuple):
    """How many bytes a reading fetches, and parses, at a time."""

    read: int
    parse: int
    offsets: bool = False  # whether records must know their offsets in the decompressed file
    sampling: bool = False  # these two are as in `Request`
    at_rows: bool = False


class OpenedText(NamedTuple):
    """What a look at a text file's head found, for its reader."""

    content: Content
    encoding: Encoding
    options: FormatOptions
    start: int = 0  # the offset past any byte-order mark
    newline: bytes = b"\n"


class FramedText(ABC):
    """The half of a text format's `Reader` that needs no values. `TextualReader` adds parsing."""

    def __init__(self, text: OpenedText, start: int, kind: str) -> None:
        """Records begin at byte `start`. `kind` tells this way of framing the file from others, in the index."""
        content, options = text.content, text.options
        self.content, self.encoding, self.options, self.start = content, text.encoding, options, start
        self.file, self.index = content.file, content.index
        self.overhead = max(len(content.held), min(self.file.size, 64 * KIB) if content.codec else 0)
        self._end = self.file.size << SHIFT
        self._marks = RowMarks(self, f"marks-{kind}-{start}-{content.recode}-{options.max_row_bytes}")

    @abstractmethod
    def framing(self) -> Framing:
        """A new finder of record ends. It has state, so each reading needs its own."""

    def blank(self, run: RecordRun) -> Offsets:
        """The records that hold no row."""
        view, starts, ends = run.view, run.starts, run.ends
        suspects = (np.frombuffer(view, np.uint8)[starts] <= ord(" ")).nonzero()[0]
        if not len(suspects):
            return suspects
        return suspects[np.array([not bytes(view[starts[i] : ends[i]]).strip() for i in suspects.tolist()], bool)]

    def runs(self, lo: int, hi: int, sizes: Sizes | None = None, framing: Framing | None = None) -> Iterator[RecordRun]:
        """The records that start in [lo, hi)."""
        framing, sizes = framing or self.framing(), sizes or self.scan_sizes()
        if isinstance(framing, Lines):
            return self.framed(lo, lo, hi, framing, self._begin_anywhere, sizes)
        # Whether a byte is inside quotes depends on all before it, so framing starts at a known record.
        origin = lo if sizes.at_rows and self._can_seek() else self._origin(lo, sizes.sampling)
        return self.framed(origin, lo, hi, framing, self._begin_at_record(origin), sizes)

    def _origin(self, lo: int, sampling: bool) -> int:
        """The position of a record at or shortly before `lo`."""
        if lo <= (self.start + 4 * KIB) << SHIFT or not self._can_seek():
            return 0
        unmarked = self._marks.known()[-1][0] < lo
        if (sampling or unmarked) and (found := self.nearby_record(lo, sampling)) is not None:
            return found
        return self._marks.record_before(lo)

    def nearby_record(self, lo: int, sampling: bool) -> int | None:
        """As `_origin`, from the bytes just before `lo` alone; None if they don't settle it."""
        return 0 if sampling else None

    def framed(
        self, origin: int, lo: int, hi: int, framing: Framing, begin: Begin, sizes: Sizes
    ) -> Iterator[RecordRun]:
        """Frame from position `origin`, and give the records in [lo, hi)."""
        newline = framing.newline if isinstance(framing, Lines) else None
        segments = self.content.segments(origin, hi, sizes.read, sizes.parse, sizes.offsets, newline)
        return runs(segments, framing, lo, hi, begin, self.options.max_row_bytes)

    def scan_sizes(self, size: int = 256 * KIB) -> Sizes:
        return Sizes(16 * size if self.file.remote else size, size)

    def _begin_at_record(self, position: int) -> Begin:
        return partial(_begin_at, position) if position else self._begin_at_start

    def _begin_at_start(self, segment: Segment) -> tuple[int, int] | None:
        """A `Begin` at the file's first record, past any byte-order mark or header."""
        assert segment.offset is not None
        skip = self.start - segment.offset
        if skip > len(segment.data):
            return None
        return skip, (segment.position_of(skip) if skip else 0)

    def _begin_anywhere(self, segment: Segment) -> tuple[int, int] | None:
        """A `Begin` for lines: at the segment's first byte, unless the file's first record is still to come."""
        if segment.offset is not None and (segment.offset < self.start or not segment.offset):
            return self._begin_at_start(segment)
        return 0, MID_RECORD

    def _can_seek(self) -> bool:
        """Text that is recoded, as from UTF-16, is always read from its start."""
        return not self.content.recode

    @property
    def counted(self) -> bool:
        return self._marks.complete

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        return self._marks.advance(lo, hi, limit)

    def scan(self, lo: int, hi: int, size: int, at_record: bool) -> Iterator[RecordRun]:
        """As `runs`, about `size` bytes at a time, for counting. `at_record` says that a record starts at `lo`."""
        if not at_record:
            return self.runs(lo, hi, self.scan_sizes(size))
        return self.framed(lo, lo, hi, self.framing(), self._begin_at_record(lo), self.scan_sizes(size))

    def rows_in(self, run: RecordRun) -> Offsets:
        """The numbers of the records that hold a row, good or bad."""
        return np.zeros(1, np.int64) if run.problem else np.delete(np.arange(len(run.ends)), self.blank(run))

    def unit(self, position: int) -> Interval | None:
        return None if self.content.direct else (0, self._end)

    def cost(self, lo: int, hi: int, request: Request) -> int:
        codec = self.content.codec
        start = lo >> SHIFT
        if not self.content.direct:
            start = compression.restart(self.file, codec, self.index, lo) if codec and self._can_seek() else 0
        return (hi >> SHIFT) - start

    @property
    def splittable(self) -> bool:
        """Whether any window can be read at once, with no scan and no index."""
        return self.content.direct and isinstance(self.framing(), Lines)

    @property
    def windowed(self) -> bool:
        """Whether a sample can read any window without reading all before it."""
        return self.splittable

    def estimated_rows(self, run: RecordRun) -> int:
        """Shuffled order rests on this count."""
        return len(self.rows_in(run))

    def estimate(self) -> Estimate:
        found, codec = self.estimate_of_head(), self.content.codec
        if not codec or not self._can_seek():
            return found
        frame = frame_size(self.file, codec, self.index)
        return found._replace(unit=min(FRAMES_A_UNIT * max(frame, SMALLEST_FRAME_BYTES), self.file.size))

    def estimate_of_head(self) -> Estimate:
        """The rows and decoded bytes of the file's head, scaled up to the whole file. It looks for no frames."""
        rows = size = head_end = 0
        head = min(PLAIN_HEAD_BYTES, self.file.size) if self.content.direct else COMPRESSED_HEAD_BYTES
        for run in self.runs(0, head << SHIFT):
            rows += self.estimated_rows(run)
            size += len(run.view)
            head_end = run.places.segment_end
            if size > DECODED_HEAD_BYTES:
                break
        if self.content.direct:
            reach = 0 if self.windowed else self.file.size
            return Estimate(rows * (self.file.size - self.start) / max(size, 1), self.file.size, 0, reach)
        scale = self._end / max(head_end, 1)
        reach = 0 if isinstance(self.framing(), Lines) else self.file.size
        return Estimate(rows * scale, size * scale, self.file.size, reach)

    def positions(self) -> Iterator[tuple[int, np.ndarray]]:
        """Of all its rows, some at a time: a position, and how far beyond it each lies."""
        for run in self.runs(0, self._end, self.scan_sizes(MIB)):
            yield run.places.first, run.places.offsets()[self.rows_in(run)]

    def find_seek_points(self) -> None:
        if self.content.codec:
            compression.build_seek_points(self.file, self.content.codec, self.index)

    def prepare(self) -> None:
        self.find_seek_points()
        self._marks.reaching(self._end, None)


def _begin_at(position: int, segment: Segment) -> tuple[int, int] | None:
    """A `Begin` at the record that is known to start at `position`."""
    if segment.hi < position:
        return None
    return segment.index_at(position), position
