"""The remote bytes that were read, kept on a local disk for all of one user's processes. Losing them costs only time.

    <folder>/hf_reshard-<uid>/size                              the bytes that the entries take, or more
    <folder>/hf_reshard-<uid>/v1/ab/ab12….7/29360128-29491200   a range of the file whose key is ab12…, in its region 7

An entry is exactly a range that was fetched, so nothing is fetched for the cache's sake. A read takes what it can from
any entries, and fetches the gaps. An entry begins with a checksum for each of its pages, so a few of its bytes can be
checked without reading them all. Its modification time says when it was last used.
"""

import os
import re
import shutil
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from hf_reshard.errors import warn
from hf_reshard.sizes import KIB, MIB, parse_size
from hf_reshard.storage.files import File, is_remote
from hf_reshard.storage.filesystems import local_path
from hf_reshard.storage.index import key_of
from hf_reshard.storage.threads import PerProcess, note_a_read

Fetch = Callable[[File, int, int], list[bytes]]

_REGION = 4 * MIB  # no entry crosses a multiple of it, so a read has only a short list of entries to look through
_PAGE = 32 * KIB
_DISK_BLOCK = 4 * KIB
_SHARE_OF_FREE_SPACE = 0.5
_KEPT_SHARE = 0.9  # of the limit, once it is reached. Evicting lists every entry, so it is done seldom.
_LOCK_SECONDS = 5.0  # a process that waits longer, while another evicts, leaves its entry out
_FSSPEC_CACHES = ("filecache", "simplecache", "blockcache")
_warned = PerProcess()


def without_fsspec_cache(url: str) -> str:
    """fsspec's caches fetch whole files and don't see them change, so ours stands in for them."""
    return re.sub(f"^({'|'.join(_FSSPEC_CACHES)})::", "", url)


@dataclass(frozen=True)
class Cache:
    folder: str
    limit: int | None = None

    @staticmethod
    def of(folder: Any, size: Any, storage_options: Mapping[str, Any]) -> "Cache | None":
        """From the loader's options."""
        if folder is None:
            named = (storage_options.get(name, {}).get("cache_storage") for name in _FSSPEC_CACHES)
            folder = next((one for one in named if isinstance(one, str | os.PathLike) and one != "TMP"), None)
        if folder is None:
            if size is not None:
                raise ValueError("cache_size= limits the folder that cache= names, so give that too")
            return None
        path = os.fspath(folder).removeprefix("file://") if isinstance(folder, str | os.PathLike) else ""
        if not path or is_remote(path):
            raise ValueError('cache= must be a folder on this machine, such as "/nvme/data"')
        return Cache(local_path(path), None if size is None else parse_size(size, "cache_size"))

    @cached_property
    def _root(self) -> str:
        return f"{self.folder}/hf_reshard-{os.getuid()}"

    def read(self, file: File, start: int, stop: int, fetch: Fetch) -> list[bytes]:
        """A range, in parts. What isn't here is fetched and kept."""
        if not file.version:
            self._warn(f"the server gives no version of {file.location}, so such files aren't kept in the cache")
        if not file.version or not self._is_usable():
            return fetch(file, start, stop)
        key, parts, reached = _key_of(file), list[bytes](), start
        note_a_read(is_quick=stop - start < 2 * MIB)  # any fetch takes that back
        for at, data in [*self._held(key, start, stop), (stop, b"")]:
            if reached < at:
                parts.append(b"".join(fetch(file, reached, at)))
                self._keep(key, reached, parts[-1])
            parts += [data] if data else []
            reached = at + len(data)
        return parts

    def holds(self, file: File, start: int, stop: int) -> bool:
        """Whether a range is all here, by the entries' names."""
        for folder, reached, end in self._regions(_key_of(file), start, stop):
            for first, last in _entries_in(folder):
                reached = max(reached, last) if first <= reached else reached
            if reached < end:
                return False
        return True

    def _is_usable(self) -> bool:
        """Only a folder that is this user's alone: others could read its entries, or plant their own."""
        try:
            if not os.path.isdir(self._root):
                os.makedirs(self.folder, 0o700, exist_ok=True)
                os.makedirs(self._root, 0o700, exist_ok=True)
            status = os.lstat(self._root)
            if status.st_uid != os.getuid():
                raise PermissionError(f"{self._root} belongs to another user")
            if status.st_mode & 0o077:
                os.chmod(self._root, 0o700)
        except OSError as error:
            self._warn(f"the cache at {self.folder} can't be used ({error}), so bytes will be fetched again")
            return False
        return True

    def _warn(self, message: str) -> None:
        _warned.get((self.folder, message[:12]), lambda: warn(message))

    def _regions(self, key: str, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
        """The folder of each region that a range touches, and the range's part in it."""
        for number in range(start // _REGION, (stop - 1) // _REGION + 1):
            folder = f"{self._root}/v1/{key[:2]}/{key}.{number}"
            yield folder, max(start, number * _REGION), min(stop, (number + 1) * _REGION)

    # Reading.

    def _held(self, key: str, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """The parts of a range that entries hold, in order, each with its place."""
        for folder, reached, end in self._regions(key, start, stop):
            for first, last in _entries_in(folder):
                lo, hi = max(first, reached), min(last, end)
                if lo < hi and (data := _read_entry(folder, first, last, lo, hi)):
                    yield lo, data
                    reached = hi

    # Writing.

    def _keep(self, key: str, start: int, data: bytes) -> None:
        try:
            for folder, first, last in self._regions(key, start, start + len(data)):
                self._add(folder, first, last, memoryview(data)[first - start : last - start])
        except Timeout:
            pass
        except OSError as error:
            self._warn(f"writing to the cache at {self.folder} failed ({error}), so some bytes will be fetched again")

    def _add(self, folder: str, first: int, last: int, data: memoryview) -> None:
        """It appears whole or not at all. What a killed process leaves in `v1` is evicted as an entry is."""
        path = f"{folder}/{first}-{last}"
        size = _on_disk(len(data) + 8 * _pages_in(len(data)))
        if self.limit is not None and size > self.limit:
            return
        os.makedirs(f"{self._root}/v1", 0o700, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(".tmp", dir=f"{self._root}/v1")
        try:
            with open(descriptor, "wb") as stream:
                stream.write(_checksums(path, 0, _pages(b"", data, b"")))
                stream.write(data)
            with FileLock(f"{self._root}/lock", mode=0o600).acquire(_LOCK_SECONDS, poll_interval=0.001):
                self._make_room(size, temporary)
                for one in (os.path.dirname(folder), folder):
                    os.makedirs(one, 0o700, exist_ok=True)
                os.replace(temporary, path)
                _touch(path)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _make_room(self, size: int, temporary: str) -> None:
        """Under the lock. The total is noted before the entry appears, so a kill can only leave it too high."""
        with open(os.open(f"{self._root}/size", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as note:
            noted = note.read()
            used = int(noted) if len(noted) == 20 and noted.isdigit() else None
            if used is None or used + size > self._limit_at(used):
                used = self._evict(size, temporary)
            note.seek(0)
            note.truncate(note.write(b"%020d" % (used + size)))

    def _limit_at(self, used: int) -> int:
        return self.limit or int((shutil.disk_usage(self._root).free + used) * _SHARE_OF_FREE_SPACE)

    def _evict(self, room: int, temporary: str) -> int:
        """Remove the entries that were used longest ago, if `room` bytes more wouldn't fit. It gives what is left."""
        found = []
        for folder, _, names in os.walk(f"{self._root}/v1"):
            for path in {f"{folder}/{name}" for name in names} - {temporary}:
                with suppress(OSError):
                    status = os.stat(path)
                    found.append((status.st_mtime_ns, _on_disk(status.st_size), path))
        used = sum(size for _, size, _ in found)
        limit = self._limit_at(used)
        if used + room > limit:
            for _, size, path in sorted(found):
                if used + room <= limit * _KEPT_SHARE:
                    break
                with suppress(OSError):
                    os.unlink(path)
                    if not path.endswith(".tmp"):
                        os.rmdir(os.path.dirname(path))  # if that was its last
                used -= size
        return used


@lru_cache(maxsize=2048)
def _key_of(file: File) -> str:
    return key_of(file, "bytes")


def _entries_in(folder: str) -> list[tuple[int, int]]:
    try:
        ends = (name.partition("-") for name in os.listdir(folder))
    except OSError:
        return []
    return sorted((int(first), int(last)) for first, _, last in ends if first.isdecimal() and last.isdecimal())


def _read_entry(folder: str, first: int, last: int, lo: int, hi: int) -> bytes | None:
    """The file's bytes `lo` to `hi`. None if the entry has gone or is damaged."""
    path, page = f"{folder}/{first}-{last}", (lo - first) // _PAGE
    begin = page * _PAGE
    end = min(_pages_in(hi - first) * _PAGE, last - first)
    edges = [8 * _pages_in(last - first) + at for at in (begin, lo - first, hi - first, end)]
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            stored = os.pread(descriptor, 8 * _pages_in(end - begin), 8 * page)
            # The rest of the first and last pages is read apart, so that the wanted bytes need no copy.
            before, data, after = (os.pread(descriptor, stop - start, start) for start, stop in pairwise(edges))
        finally:
            os.close(descriptor)
        if len(data) == hi - lo and stored == _checksums(path, page, _pages(before, data, after)):
            with suppress(OSError):  # a cache that can't be written still serves
                _touch(path)
            return data
        os.unlink(path)
    return None


def _pages(before: bytes, data: bytes | memoryview, after: bytes) -> list[bytes | memoryview]:
    """Of the three together. The first and the last are each less than a page."""
    view = memoryview(data)
    pages: list[bytes | memoryview] = [view[max(at, 0) : at + _PAGE] for at in range(-len(before), len(view), _PAGE)]
    pages[0] = before + pages[0]
    pages[-1] = bytes(pages[-1]) + after
    return pages


def _checksums(path: str, first_page: int, pages: list[bytes | memoryview]) -> bytes:
    """They cover the entry's name and each page's number, so bytes in the wrong place are damage too."""
    seed = xxhash.xxh32_intdigest("/".join(path.split("/")[-2:]).encode()) + first_page
    sums = [xxhash.xxh3_64_intdigest(page, seed + number) for number, page in enumerate(pages)]
    return struct.pack(f"<{len(sums)}Q", *sums)


def _pages_in(size: int) -> int:
    return -(-size // _PAGE)


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


def _touch(path: str) -> None:
    os.utime(path, ns=(time.time_ns(),) * 2)  # the kernel's own time moves only every few milliseconds
