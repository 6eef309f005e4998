"""Exact byte ranges of a file, wherever it lives."""

import io
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from hf_reshard.clock import timed
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import remote
from hf_reshard.storage.files import File, changed
from hf_reshard.storage.members import checksum_of, read_member
from hf_reshard.storage.meter import record
from hf_reshard.storage.threads import RANGES_AT_ONCE, ahead, gradually_ahead

READ_AHEAD_BYTES = 256 * KIB  # smaller reads are made only once they are wanted
_FIRST_REMOTE_READ = MIB
_LARGE_PART = 256 * KIB


def read(file: File, start: int, stop: int) -> bytes:
    """Bytes `start` to `stop` of the version that was listed, clamped to its size."""
    start, stop = max(start, 0), min(stop, file.size)
    if start >= stop:
        return b""
    if file.content is not None:
        return file.content[start:stop]
    if file.member:
        return read_member(read, file.member, start, stop)
    with timed("reading"):
        return b"".join(remote.read_parts(file, start, stop)) if file.remote else _read_local(file, start, stop)


def reader_of(file: File) -> Callable[[int, int], bytes]:
    """`read` for many small reads of one file. The local files that were used last stay open, which halves the time."""
    if file.remote or file.member or file.content is not None or not file.version:
        return partial(read, file)
    path, size, modified = file.url, file.size, int(file.version)

    def read_kept(start: int, stop: int) -> bytes:
        try:
            opened = _kept_open(path, modified)
        except FileNotFoundError:
            raise changed(file) from None
        data = os.pread(opened.descriptor, stop - start, start)
        status = os.fstat(opened.descriptor)
        if len(data) < stop - start or status.st_mtime_ns != modified or status.st_size != size:
            return read(file, start, stop)  # which reads on, or says that the file has changed
        record(stop - start)
        return data

    return read_kept


class _OpenFile:
    """It is closed once no thread uses it."""

    def __init__(self, path: str, modified: int) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


_kept_open = lru_cache(maxsize=64)(_OpenFile)


def verify(file: File) -> None:
    """After all of a file's rows were read: compare its checksum, if it has one that no decompressor has seen."""
    if file.member and file.member.view == "stored":
        checksum_of(read, file.member).finish()


def _read_local(file: File, start: int, stop: int) -> bytes:
    try:
        descriptor = os.open(file.url, os.O_RDONLY)
    except FileNotFoundError:
        raise changed(file) from None
    try:
        data = os.pread(descriptor, stop - start, start)
        # One call gives at most 2 GiB.
        while len(data) < stop - start and (more := os.pread(descriptor, stop - start - len(data), start + len(data))):
            data += more
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    if len(data) < stop - start or status.st_size != file.size or file.version not in (str(status.st_mtime_ns), ""):
        raise changed(file)
    record(len(data))
    return data


def blocks(file: File, start: int, stop: int, size: int, any_sizes: bool = False) -> Iterator[bytes]:
    """Consecutive reads of up to `size` bytes. Of a remote file, the next are fetched while the caller works.

    With `any_sizes`, a remote read that came in large parts is given in those, which spares copying it.
    """
    stop = min(stop, file.size)
    is_fetched = file.remote and file.content is None

    def ranges(at: int) -> Iterator[tuple[int, int]]:
        for step in read_sizes(file, size):
            if at >= stop:
                return
            yield at, min(at + step, stop)
            at += step

    def fetch(span: tuple[int, int]) -> list[bytes]:
        with timed("reading"):
            parts = remote.read_parts(file, *span) if is_fetched and not file.member else [read(file, *span)]
        return parts if any_sizes and len(parts) * _LARGE_PART <= span[1] - span[0] else [b"".join(parts)]

    depth = 0
    if is_fetched and size >= READ_AHEAD_BYTES:
        depth = 4 if size >= 4 * MIB else 1  # large reads mean a lone reading, which can afford several in flight
    reached = max(start, 0)
    for parts in gradually_ahead(fetch, ranges(reached), depth):
        for part in parts:
            if depth and file.member and file.member.view == "stored":  # these reads may have ended out of order
                checksum_of(read, file.member).note(reached, part)
            reached += len(part)
            yield part


def read_sizes(file: File, largest: int) -> Iterator[int]:
    """The sizes of successive reads. Remote ones start small, so that a look at the first rows costs little."""
    size = _FIRST_REMOTE_READ if file.remote else largest
    while True:
        yield min(size, largest)
        size = min(2 * size, largest)


def coalesced(ranges: Sequence[tuple[int, int]], gap: int = 4 * KIB) -> list[tuple[int, int]]:
    """Ranges joined across gaps that cost less than a request."""
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if joined and start - joined[-1][1] <= gap:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


class Seekable(io.RawIOBase):
    """A position within `file`, for a subclass to `read` from."""

    def __init__(self, file: File) -> None:
        self.file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.file.size)[whence]
        if position < 0:
            raise OSError(f"{self.file.location}: can't seek to {position}, before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class RangeFile(Seekable):
    """A seekable file object that fetches exactly what is asked for, less what it was given to hold."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._held: list[tuple[int, bytes]] = []

    def hold(self, start: int, data: bytes) -> None:
        """Serve reads from `data`, the file's bytes from `start` on."""
        self._held.append((start, data))

    def fetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Hold these ranges, and no others. Neighbours are one read, and what is held already isn't read again."""
        wanted = coalesced(ranges)
        self._held = [(at, data) for at, data in self._held if any(a < at + len(data) and at < b for a, b in wanted)]
        missing = []
        for start, stop in wanted:
            for at, data in sorted(self._held, key=lambda held: held[0]):
                if at < stop and start < at + len(data):
                    missing.append((start, at))
                    start = at + len(data)
            missing.append((start, stop))
        missing = [(start, stop) for start, stop in missing if start < stop]
        depth = RANGES_AT_ONCE if self.file.remote and len(missing) > 1 else 0
        self._held += ahead(lambda span: (span[0], read(self.file, *span)), missing, depth)

    def between(self, start: int, stop: int) -> bytes:
        self.seek(start)
        return self.read(max(stop - start, 0))

    def read(self, size: int | None = -1) -> bytes:
        stop = self.file.size if size is None or size < 0 else min(self._position + size, self.file.size)
        parts = []
        while self._position < stop:
            parts.append(self._part(self._position, stop))
            self._position += len(parts[-1])
        return b"".join(parts)

    def _part(self, start: int, stop: int) -> bytes:
        held = tuple(self._held)
        for at, data in held:
            if at <= start < at + len(data):
                return data[start - at : stop - at]
        # A span in the middle is fetched again, since leaving it out would cost a second request.
        return read(
            self.file, start, min((at for at, data in held if start < at < stop <= at + len(data)), default=stop)
        )

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
