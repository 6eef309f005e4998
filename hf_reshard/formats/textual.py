"""What JSON Lines, JSON, CSV and text share: finding an interval's records, reporting bad rows, and estimates."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.formats.base import Block, Estimate, FormatOptions, Interval, Probe, Request
from hf_reshard.formats.content import Content
from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.framing import Framing, Lines, Offsets
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import Begin, RecordRun, runs
from hf_reshard.formats.row_marks import RowMarks
from hf_reshard.pinned import Pinned
from hf_reshard.rows import DictRows
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import compression
from hf_reshard.storage.compression import Segment
from hf_reshard.storage.files import SHIFT

# A file's estimate comes from its head: this much of a plain file, or of a compressed one up to a decoded limit.
PLAIN_HEAD_BYTES: Pinned[int] = 32 * KIB
COMPRESSED_HEAD_BYTES: Pinned[int] = 64 * KIB
DECODED_HEAD_BYTES: Pinned[int] = 8 * MIB
# A shard that starts inside a frame rereads that frame's start; several frames a shard make that small.
FRAMES_A_UNIT: Pinned[int] = 8
SMALLEST_FRAME_BYTES: Pinned[int] = 64 * KIB


class Sizes(NamedTuple):
    """How many bytes a reading fetches, and parses, at a time."""

    read: int
    parse: int
    offsets: bool = False
    sampling: bool = False


class OpenedText(NamedTuple):
    """What a look at a text file's head found, for its reader."""

    content: Content
    encoding: Encoding
    options: FormatOptions
    start: int = 0  # the offset past any byte-order mark
    newline: bytes = b"\n"


class TextualReader(ABC):
    """The base of a `Reader` for text. A subclass gives `framing`, `parse` and `observe`."""

    columnar = False
    probe_bytes = 256 * KIB  # how much text a probe looks at at a time

    def __init__(self, text: OpenedText, start: int, kind: str) -> None:
        """Records begin at byte `start`. `kind` tells this way of framing the file from others, in the index."""
        content, options = text.content, text.options
        self.content, self.encoding, self.options, self.start = content, text.encoding, options, start
        self.file, self.index = content.file, content.index
        self.overhead = max(len(content.held), min(self.file.size, 64 * KIB) if content.codec else 0)
        self._end = self.file.size << SHIFT
        self._marks = RowMarks(self, f"marks-{kind}-{start}-{content.recode}-{options.max_row_bytes}")

    @abstractmethod
    def framing(self) -> Framing: ...

    @abstractmethod
    def parse(self, run: RecordRun, request: Request) -> Parsed: ...

    @abstractmethod
    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        """Add the rows to `shape`, passing over bad ones: reading reports those."""

    def blank(self, run: RecordRun) -> Offsets:
        """The records that hold no row."""
        view, starts, ends = run.view, run.starts, run.ends
        suspects = (np.frombuffer(view, np.uint8)[starts] <= 32).nonzero()[0]
        if not len(suspects):
            return suspects
        return suspects[np.array([not bytes(view[starts[i] : ends[i]]).strip() for i in suspects.tolist()], bool)]

    def read(self, lo: int, hi: int, request: Request) -> Iterator[Block]:
        size = self.block_bytes(request)
        sizes = Sizes(max(request.read_size(self.file), size), size, request.places, request.sampling)
        framing = self.framing()
        for whole in self.runs(lo, hi, sizes, framing):
            self.inspect(whole, framing, request.problems)
            # A compressed file gives megabytes at a time, and a short row grows to the schema's whole width.
            for run in whole.parts(size, request.most_rows):
                yield from self._blocks(self._parsed(run, request), run, request)

    def inspect(self, run: RecordRun, framing: Any, problems: ProblemLog) -> None:  # noqa: B027
        """A chance to warn of what `framing` noticed as it found these records."""

    def _parsed(self, run: RecordRun, request: Request) -> Parsed:
        return Parsed(DictRows([]), [], [(0, run.problem)]) if run.problem else self.parse(run, request)

    def _has_good_rows(self, request: Request) -> bool:
        """By the file's head. Asked only on the way to an error."""
        trial = replace(request, problems=ProblemLog(quiet=True), values_now=True)
        head = takewhile(lambda run: not run.problem, islice(self.runs(0, self._end), 4))
        return any(len(self.parse(run, trial).data) for run in head)

    def block_bytes(self, request: Request) -> int:
        """How much text is parsed at a time."""
        return request.parse_size

    def _blocks(self, parsed: Parsed, run: RecordRun, request: Request) -> Iterator[Block]:
        for path in parsed.drift:
            request.problems.drift(self.file.name, path)
        data, kept, places = parsed.data, parsed.kept, run.places
        if parsed.bad and request.on_bad_rows == "error":
            # The rows before a bad one are good, and a take() may need no more.
            assert kept is not None
            data = data.slice(0, bisect_left(kept, parsed.bad[0][0]))
        if len(data) and kept is None:
            yield Block(data, places.position, places.place, places.records_before)
        elif len(data):
            yield Block(data, partial(_via, places.position, kept), partial(_via, places.place, kept))
        for record, cause in parsed.bad:
            policy, lines = request.on_bad_rows, run.part(record, record + 1).data.rstrip().count(b"\n") + 1
            others_good = policy != "error" or bool(len(parsed.data)) or self._has_good_rows(request)
            where = f"{self.file.name}, {places.describe(record)}" + f" ({lines} lines)" * (lines > 1)
            request.problems.bad_row(where, cause, policy, others_good, lines)

    def runs(self, lo: int, hi: int, sizes: Sizes | None = None, framing: Framing | None = None) -> Iterator[RecordRun]:
        """The records that start in [lo, hi)."""
        framing, sizes = framing or self.framing(), sizes or self.scan_sizes()
        if isinstance(framing, Lines):
            return self.framed(lo, lo, hi, framing, self._begin_anywhere, sizes)
        # Whether a byte is inside quotes depends on all before it, so framing starts at a known record.
        origin = self._origin(lo, sizes.sampling)
        return self.framed(origin, lo, hi, framing, self._begin_at_record(origin), sizes)

    def _origin(self, lo: int, sampling: bool) -> int:
        """The position of a record at or shortly before `lo`."""
        if lo <= 4 * KIB + self.start << SHIFT or not self._can_seek():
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
        assert segment.offset is not None
        skip = self.start - segment.offset
        if skip > len(segment.data):
            return None
        return skip, segment.lo + skip * (segment.hi - segment.lo) // len(segment.data) if skip else 0

    def _begin_anywhere(self, segment: Segment) -> tuple[int, int] | None:
        if segment.offset is not None and (segment.offset < self.start or not segment.offset):
            return self._begin_at_start(segment)
        return 0, -1

    def _can_seek(self) -> bool:
        return not self.content.recode

    @property
    def counted(self) -> bool:
        return self._marks.complete

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        return self._marks.advance(lo, hi, limit)

    def scan(self, lo: int, hi: int, size: int, at_record: bool) -> Iterator[RecordRun]:
        if not at_record:
            return self.runs(lo, hi, self.scan_sizes(size))
        return self.framed(lo, lo, hi, self.framing(), self._begin_at_record(lo), self.scan_sizes(size))

    def rows_in(self, run: RecordRun) -> Offsets:
        return np.zeros(1, np.int64) if run.problem else np.delete(np.arange(len(run.ends)), self.blank(run))

    def unit(self, position: int) -> Interval | None:
        return None if self.content.direct else (0, self._end)

    def cost(self, lo: int, hi: int, request: Request) -> int:
        codec = self.content.codec
        start = lo >> SHIFT
        if not self.content.direct:
            start = compression.restart(self.file, codec, self.index, lo) if codec and self._can_seek() else 0
        return (hi >> SHIFT) - start

    def probe(self, probe: Probe) -> Shape:
        def within_limit() -> Iterator[RecordRun]:
            for lo, hi in probe.windows or [(0, self._end)]:
                for whole in self.probe_runs(lo, hi):
                    for run in whole.parts(self.probe_bytes, sys.maxsize) if not whole.problem else ():
                        yield run
                        probe.decoded += len(run.view)
                        if probe.decoded > probe.limit:
                            return

        shape = self.empty_shape()
        self.observe(within_limit(), shape, probe.nested)
        return shape

    def empty_shape(self) -> Shape:
        return Shape(fields={})

    @property
    def splittable(self) -> bool:
        """Whether any window can be read at once, with no scan and no index."""
        return self.content.direct and isinstance(self.framing(), Lines)

    @property
    def windowed(self) -> bool:
        """Whether a sample can read any window without reading all before it."""
        return self.splittable

    def probe_runs(self, lo: int, hi: int) -> Iterator[RecordRun]:
        return self.runs(lo, hi) if not lo or self.splittable else iter(())

    def estimated_rows(self, run: RecordRun) -> int:
        """Shuffled order rests on this count."""
        return len(self.rows_in(run))

    def estimate(self) -> Estimate:
        rows = size = reach = 0
        head = min(PLAIN_HEAD_BYTES, self.file.size) if self.content.direct else COMPRESSED_HEAD_BYTES
        for run in self.runs(0, head << SHIFT):
            rows, size = rows + self.estimated_rows(run), size + len(run.view)
            reach = run.places.segment_end
            if size > DECODED_HEAD_BYTES:
                break
        if self.content.direct:
            reach = 0 if self.windowed else self.file.size
            return Estimate(rows * (self.file.size - self.start) / max(size, 1), self.file.size, 0, reach)
        scale, codec = self._end / max(reach, 1), self.content.codec
        frame = compression.frame_size(self.file, codec, self.index) if codec and self._can_seek() else self.file.size
        unit = min(FRAMES_A_UNIT * max(frame, SMALLEST_FRAME_BYTES), self.file.size)
        return Estimate(rows * scale, size * scale, unit, 0 if isinstance(self.framing(), Lines) else self.file.size)

    def prepare(self) -> None:
        if self.content.codec:
            compression.build_seek_points(self.file, self.content.codec, self.index)
        self._marks.reaching(self._end, None)


class LineReader(TextualReader):
    """The base for a format with one record on each line. A subclass gives `parse` and `observe`."""

    def __init__(self, text: OpenedText) -> None:
        self.newline = text.newline
        super().__init__(text, text.start, type(self).__name__)

    def framing(self) -> Framing:
        return Lines(self.newline)


def _via(function: Callable[[int], int], kept: Any, row: int) -> int:
    return function(int(kept[row]))


def _begin_at(position: int, segment: Segment) -> tuple[int, int] | None:
    if segment.hi < position:
        return None
    return -(-(position - segment.lo) * len(segment.data) // (segment.hi - segment.lo)), position
