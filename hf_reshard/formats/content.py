"""A text file's bytes from any position: decompressed, and recoded where its encoding isn't built on ASCII."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hf_reshard.errors import DataError
from hf_reshard.sizes import KIB
from hf_reshard.storage import compression, reading
from hf_reshard.storage.cells import Segment
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index

_CELL = 64 * KIB
RECODED_CELL_BYTES = 64 * KIB  # recoded text takes its positions from stretches of this size


@dataclass(frozen=True)
class Content:
    """A text file's bytes, whether they are stored plain, compressed or in a wide encoding."""

    file: File
    index: Index
    codec: str | None = None
    recode: str | None = None
    held: bytes = b""  # the file's first bytes, where they have been fetched already

    @property
    def direct(self) -> bool:
        """Whether a position is a byte offset, so that reading can start anywhere."""
        return not self.codec and not self.recode

    def head(self, size: int) -> bytes:
        pieces, total = [], 0
        for segment in self.segments(0, size << SHIFT if self.direct else 0, size, size):
            pieces.append(segment.data)
            total += len(segment.data)
            if total >= size:
                break
        return b"".join(pieces)[:size]

    def segments(
        self, lo: int, hi: int, read_size: int, size: int, offsets: bool = False, newline: bytes | None = None
    ) -> Iterator[Segment]:
        """From the last byte before `lo`, or earlier, to the file's end. Reads shrink once they are past `hi`.

        Where it costs little, a segment ends with `newline`, so that no line has to be put together from two.
        """
        if self.recode:
            return self._recoded(read_size)
        if self.codec and self._small is not None:
            return (segment for segment in self._small if segment.hi >= lo)
        if self.codec:
            return compression.segments(
                self.file, self.codec, self.index, lo, hi, offsets=offsets, read_size=max(read_size, _CELL)
            )
        return self._plain(max(-(-lo >> SHIFT) - 1, 0), -(-hi >> SHIFT), read_size, size, newline)

    @cached_property
    def _small(self) -> list[Segment] | None:
        """A small compressed file is fetched once, for the look at its head and for its rows."""
        if self.file.size > _CELL or not self.codec:
            return None
        found, size = [], 0
        for segment in compression.segments(self.file, self.codec, self.index, offsets=True):
            found.append(segment)
            if (size := size + len(segment.data)) > 8 * _CELL:
                return None
        return found

    def _plain(self, offset: int, stop: int, read_size: int, size: int, newline: bytes | None) -> Iterator[Segment]:
        file, cache = self.file, self.file.access.cache
        is_long = file.remote and stop - offset > read_size > size  # a shuffle's short readings gain nothing from this
        first_to_fetch = max(offset, len(self.held))  # the held bytes may have come with the listing, past the cache
        is_cached = is_long and cache and cache.holds(file, first_to_fetch, min(stop, file.size))
        by_lines = bool(newline and (is_cached or not file.remote))
        for block in self._blocks(offset, stop, size if is_cached else read_size, newline, by_lines):
            for data in [block] if by_lines else _slices(block, size, newline):
                yield Segment(data, offset << SHIFT, (offset + len(data)) << SHIFT, offset)
                offset += len(data)

    def _blocks(self, start: int, stop: int, read_size: int, newline: bytes | None, by_lines: bool) -> Iterator[Any]:
        """`by_lines` is for bytes that are quick to reach: each block then ends with a `newline` where it can."""
        file = self.file
        if start < len(self.held):
            yield self.held[start:]
            start = len(self.held)
        # The last row runs past `stop`. A request costs more than a few bytes do, so ask for those along with it.
        step = (
            min(max((stop - start) // 50, KIB), 64 * KIB)
            if file.remote
            else min(max((stop - start) // 32, 256), 4 * KIB)
        )
        stop = min(max(stop + step, start), file.size)
        first, size = start, min(read_size, 256 * KIB)
        while newline and by_lines and start + size * 3 // 2 < stop:
            block = reading.read(file, start, start + size)
            whole = block.rfind(newline, size - size // 32) + 1 or size  # the rest is read again
            yield memoryview(block)[:whole]
            start += whole
            size = min(max((start - first) // 2, size), read_size)  # a reading that is dropped wastes a small part
        if start < stop:
            yield from reading.blocks(
                file, start, stop, stop - start if by_lines else read_size, any_sizes=bool(newline)
            )
        while stop < file.size:
            step = min(step * (4 if file.remote else 3), max(read_size, 256 * KIB))
            yield reading.read(file, stop, stop + step)
            stop += step

    def _recoded(self, read_size: int) -> Iterator[Segment]:
        assert self.recode
        decoder = codecs.getincrementaldecoder(self.recode)()
        offset = 0
        end = self.file.size << SHIFT
        # Fixed cells, whatever was held or however much is read at a time: positions must not depend on either.
        cell = RECODED_CELL_BYTES
        raw = Content(self.file, self.index, self.codec).segments(0, end, max(read_size // cell, 1) * cell, cell)
        try:
            for segment in raw:
                if data := decoder.decode(segment.data).encode():
                    yield Segment(data, segment.lo, segment.hi - 1, offset)
                    offset += len(data)
            decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise DataError(
                f"{self.file.name}, near byte {offset}: not valid {self.recode} ({error}); state encoding="
            ) from None


def _slices(block: bytes, size: int, newline: bytes | None) -> Iterator[bytes]:
    """Of up to `size` bytes, each ending with `newline` if one is near its end."""
    start = 0
    while start < len(block):
        stop = start + size
        if newline and stop < len(block):
            stop = block.rfind(newline, stop - size // 8, stop) + 1 or stop
        yield block[start:stop]
        start = stop
