"""A tar file's bytes, taken in order: read, or passed over."""

from collections.abc import Iterator
from typing import Protocol

from hf_reshard.formats.content import Content
from hf_reshard.sizes import KIB
from hf_reshard.storage import reading
from hf_reshard.storage.cells import Segment
from hf_reshard.storage.files import SHIFT, File

_MARGIN = KIB  # the small members of one sample may be a block or two longer than those of the last
_LARGEST_FIRST_READ = 8 * KIB  # where more lay between two gaps, it held an image that was a little too small to skip


class ByteStream(Protocol):
    @property
    def offset(self) -> int:
        """Of the next byte, once decompressed."""

    def position(self) -> int:
        """Of the next byte."""

    def read(self, size: int) -> bytes:
        """Fewer only at the file's end."""

    def skip(self, size: int) -> None: ...

    def expect_all(self) -> None:
        """Says that every byte is wanted from here on."""


class Plain:
    """Reads grow while little is passed over, and begin small again after a gap of `worth_skipping` bytes.

    They then begin at about what lay between the last two such gaps, so that a sample's headers take one request.
    """

    def __init__(self, file: File, offset: int, stop: int, read_size: int, worth_skipping: int) -> None:
        """The caller expects to leave off at offset `stop`."""
        self._file, self._stop, self._read_size, self._worth_skipping = file, stop, read_size, worth_skipping
        self._smallest = self._step = 4 * KIB if file.remote else 512
        self._held, self._start, self.offset = b"", offset, offset
        self._wanted_from = 0  # the offset after the last gap
        self._after_large_gap = offset
        self._blocks: Iterator[bytes] | None = None

    def position(self) -> int:
        return self.offset << SHIFT

    def expect_all(self) -> None:
        if self._blocks is None:
            start = max(self._start + len(self._held), self.offset)
            self._blocks = reading.blocks(self._file, start, self._stop, self._read_size)
            self._start, self._held = (self._start, self._held) if start > self.offset else (start, b"")

    def read(self, size: int) -> bytes:
        at = self.offset - self._start
        data = self._held[at : at + size]
        self.offset += size
        return data if len(data) == size else self._completed(data)

    def _completed(self, data: bytes) -> bytes:
        """With the bytes up to `offset` that weren't held."""
        parts, stop = [data], min(self.offset, self._file.size)
        start = max(self._start + len(self._held), self._wanted_from)
        while (end := self._start + len(self._held)) < stop:
            if block := next(self._blocks, b"") if self._blocks else b"":
                self._start, self._held = end, block
            else:
                self._start = max(end, start)
                more = max(min(self._step, self._stop - self._start), stop - self._start + self._smallest)
                self._held = reading.read(self._file, self._start, self._start + more)
                self._step = min(2 * self._step, self._read_size)
                if not self._held:
                    break
            parts.append(self._held[max(start - self._start, 0) : max(stop - self._start, 0)])
        return b"".join(parts)

    def skip(self, size: int) -> None:
        if size >= self._worth_skipping:
            between_gaps = self.offset - self._after_large_gap
            self._step = min(between_gaps + _MARGIN, _LARGEST_FIRST_READ)
            self._after_large_gap = self.offset + size
        self.offset = self._wanted_from = self.offset + size


class Packed:
    """Of a compressed file, from the byte at a position on."""

    def __init__(self, content: Content, lo: int, hi: int, read_size: int, offsets: bool) -> None:
        """Without `offsets`, `offset` may count from where decompression began."""
        self._segments = content.segments(lo, hi, read_size, read_size, offsets)
        self._segment, self._at, self._before = Segment(b"", lo, lo, 0), 0, 0
        if self._has_more() and lo > self._segment.lo:
            self._at = self._segment.index_at(lo)

    @property
    def offset(self) -> int:
        return self._before + self._at

    def _has_more(self) -> bool:
        while self._at >= len(self._segment.data):
            if (segment := next(self._segments, None)) is None:
                return False
            length = len(self._segment.data)
            self._before = self._before + length if segment.offset is None else segment.offset
            self._segment, self._at = segment, self._at - length
        return True

    def position(self) -> int:
        if not self._has_more():
            return self._segment.hi
        data, lo, hi, _ = self._segment
        return lo + self._at * (hi - lo) // len(data)

    def read(self, size: int) -> bytes:
        parts = []
        while size and self._has_more():
            parts.append(self._segment.data[self._at : self._at + size])
            self._at += len(parts[-1])
            size = size - len(parts[-1])
        return b"".join(parts)

    def skip(self, size: int) -> None:
        self._at += size

    def expect_all(self) -> None:
        """All is decompressed in any case."""
