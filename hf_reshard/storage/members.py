"""The bytes of a file inside a zip archive, read from the archive by range."""

from __future__ import annotations

import struct
import threading
import zlib
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from hf_reshard.clock import timed
from hf_reshard.errors import DataError, printable
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import File, Member
from hf_reshard.storage.threads import PerProcess

Read = Callable[[File, int, int], bytes]

GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FEWEST_BLOCK_BYTES, _MOST_BLOCKS, _KEPT_BLOCKS = 256 * KIB, 256, 8
_KEPT_MEMBERS, _KEPT_CHECKSUMS = 16, 4096
INFLATED_BYTES = 24 * MIB  # about what the blocks and decoders of one kept member take
_LARGEST_GAP = 512  # before a read, that is fetched to keep a checksum going: a format's magic, or padding
_state = PerProcess()


def read_member(read: Read, member: Member, start: int, stop: int) -> bytes:
    """`read` reads the archive."""
    if member.view == "inflated":
        return _state.get("inflated", lambda: lru_cache(_KEPT_MEMBERS)(_Inflated))(read, member).read(start, stop)
    head, tail = b"", b""
    if member.view == "gzip":  # whose checksum is that of a zip
        head = GZIP_HEADER
        tail = struct.pack("<II", member.crc, member.size % 2**32)
    lo, hi = (min(max(at - len(head), 0), member.stored) for at in (start, stop))
    data = b""
    if lo < hi:
        first = _data_start(read, member)
        data = read(member.archive, first + lo, first + hi)
    if member.view == "stored":
        checksum_of(read, member).note(start, data)
    after = len(head) + member.stored
    return head[start:stop] + data + tail[max(start - after, 0) : max(stop - after, 0)]


@lru_cache(maxsize=4096)
def _data_start(read: Read, member: Member) -> int:
    """Only the member's own header says how long it is."""
    header = read(member.archive, member.offset, member.offset + _LOCAL_HEADER.size)
    magic, *lengths = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
    start = member.offset + _LOCAL_HEADER.size + sum(lengths)
    if magic != b"PK\x03\x04" or start + member.stored > member.archive.size:
        raise _damaged(member, "no member is where its directory says")
    return start


def _damaged(member: Member, cause: object) -> DataError:
    return DataError(printable(f"{member.archive.name}, byte {member.offset}: a damaged zip archive ({cause})"))


def checksum_of(read: Read, member: Member) -> _Checksum:
    return _state.get("checksums", lambda: lru_cache(_KEPT_CHECKSUMS)(_Checksum))(read, member)


class _Checksum:
    """Of a member that is stored as it is. It follows reads from the start on, and is compared at the end."""

    def __init__(self, read: Read, member: Member) -> None:
        self._read, self._member, self._lock = read, member, threading.Lock()
        self._reached = self._crc = 0

    def note(self, start: int, data: bytes) -> None:
        with self._lock:
            if 0 < start - self._reached <= _LARGEST_GAP:
                self._read_until(start)
            if start <= self._reached < start + len(data):
                self._crc = zlib.crc32(memoryview(data)[self._reached - start :], self._crc)
                self._reached = start + len(data)
            if self._reached == self._member.size and self._crc != self._member.crc:
                raise _damaged(self._member, "a member has another checksum than its directory says")

    def finish(self) -> None:
        """Read what the reader passed over, such as a footer."""
        with self._lock:
            self._read_until(self._member.size)
        self.note(0, b"")

    def _read_until(self, stop: int) -> None:
        start = _data_start(self._read, self._member)
        for at in range(self._reached, stop, 8 * MIB):
            data = self._read(self._member.archive, start + at, start + min(at + 8 * MIB, stop))
            self._reached = at + len(data)
            self._crc = zlib.crc32(data, self._crc)


class _Inflated:
    """Any range of a deflated member, as Parquet needs. The decoder is copied at each block, to start there again."""

    def __init__(self, read: Read, member: Member) -> None:
        self._read, self._member, self._lock = read, member, threading.Lock()
        self._step = max(member.stored // _MOST_BLOCKS, _FEWEST_BLOCK_BYTES)
        # Before each block: its offset, where the stored bytes go on, the checksum so far, and the decoder.
        self._points: list[tuple[int, int, int, Any]] = [(0, 0, 0, zlib.decompressobj(-15))]
        self._blocks: dict[int, bytes] = {}  # the last one used comes last

    def _block(self, number: int) -> bytes:
        """An `lru_cache` would tie this object in a cycle, and keep its megabytes until the garbage is collected."""
        self._blocks[number] = self._blocks.pop(number, b"") or self._inflate(number)
        if len(self._blocks) > max(min(_KEPT_BLOCKS, 32 * MIB // self._step), 2):
            del self._blocks[next(iter(self._blocks))]
        return self._blocks[number]

    def _inflate(self, number: int) -> bytes:
        member, (offset, at, crc, decoder) = self._member, self._points[number]
        start, decoder = _data_start(self._read, member) + at, decoder.copy()
        stored = self._read(member.archive, start, start + min(self._step, member.stored - at))
        try:
            with timed("decompressing"):
                data = decoder.decompress(stored, 8 * self._step)
        except zlib.error as error:
            raise _damaged(member, error) from None
        point = offset + len(data), at + len(stored) - len(decoder.unconsumed_tail), zlib.crc32(data, crc), decoder
        if point[:2] == (offset, at) or (point[0] >= member.size and point[2] != member.crc):
            raise _damaged(member, "a member has another size or checksum than its directory says")
        if number + 1 == len(self._points):
            self._points.append(point)
        return data

    def read(self, start: int, stop: int) -> bytes:
        parts = []
        with self._lock:
            while start < stop:
                number = bisect_right(self._points, start, key=lambda point: point[0]) - 1
                offset = self._points[number][0]
                parts.append(self._block(number)[start - offset : stop - offset])
                start += len(parts[-1])
        return b"".join(parts)
