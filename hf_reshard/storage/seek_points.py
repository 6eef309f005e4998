"""The places in a compressed file where reading can start, as the index keeps them.

There are three kinds of entry. The last two exist only for gzip files with long members.

    seek-points       a row for each `SeekPoint`: serves, byte, bits, offset, number (-1 at a frame's start)
    gzip-cells        a row for each cell with output: compressed start and stop, decompressed offset and size
    gzip-windows-<n>  for eight points, the 32 KiB of history that each needs

A decoder that starts inside a member doesn't give its output in the same parts as one that began at the start. So
the table of cells is used to cut it as that one would, which keeps every position the same.
"""

import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import gzip_points
from hf_reshard.storage.cells import PIECE, Output, corrupt, decode
from hf_reshard.storage.files import File
from hf_reshard.storage.gzip_points import Point
from hf_reshard.storage.index import Index
from hf_reshard.storage.reading import RangeFile, blocks

_KIND = "seek-points"
_FRAME_SPACING = 128 * KIB
# Members shorter than this are cheap enough to read from their start.
_LONG_MEMBER = 4 * MIB
_POINT_SPACING = MIB
_MOST_POINTS = 2048
_POINTS_PER_PAGE = 8
_WINDOW = 32 * KIB
_POINT_COLUMNS, _CELL_COLUMNS = 5, 4


class SeekPoint(NamedTuple):
    """A frame's start or, with a `number`, a place inside a gzip member.

    Reading from `point` gives every segment from compressed byte `serves` on.
    """

    serves: int
    point: Point
    number: int | None


def seek_point(file: File, index: Index, byte: int) -> SeekPoint | None:
    """The last seek point that serves `byte`; None if the file has not been indexed."""
    stored = index.get_bytes(file, _KIND)
    if stored is None:
        return None
    table = _unpack(stored, _POINT_COLUMNS)
    serves, at, bits, offset, number = table[np.searchsorted(table[:, 0], byte, "right") - 1].tolist()
    return SeekPoint(serves, Point(at, bits, offset), None if number < 0 else number)


def resume(file: File, index: Index, seek: SeekPoint, chunks: Iterator[bytes]) -> tuple[Iterator[Output], int] | None:
    """The outputs from a point inside a gzip member and the offset of the first; None if the index lost a part."""
    assert seek.number is not None
    page, slot = divmod(seek.number, _POINTS_PER_PAGE)
    windows = index.get_bytes(file, f"gzip-windows-{page}")
    stored = index.get_bytes(file, "gzip-cells")
    if windows is None or stored is None:
        return None
    window = zlib.decompress(windows)[slot * _WINDOW : (slot + 1) * _WINDOW]
    table = _unpack(stored, _CELL_COLUMNS)
    table = table[np.searchsorted(table[:, 0], seek.serves) :]
    data = gzip_points.inflate_from(file, seek.point, window, chunks)
    return _recut(file, data, seek.point.offset, (row.tolist() for row in table)), int(table[0, 2])


def _recut(file: File, parts: Iterator[bytes], at: int, table: Iterable[list[int]]) -> Iterator[Output]:
    """Cut `parts`, which begin at decompressed offset `at`, as a read from the beginning did."""
    part = b""
    for start, stop, offset, size in table:
        for begin in range(offset, offset + size, PIECE):
            end, taken = min(begin + PIECE, offset + size), []
            while True:
                taken.append(part[max(begin - at, 0) : end - at])
                if at + len(part) >= end:
                    break
                at += len(part)
                if (following := next(parts, None)) is None:
                    raise corrupt(file, "gzip", start, "it is shorter than when it was indexed")
                part = following
            yield Output(b"".join(taken), start, stop, end < offset + size, -1)


def build(file: File, codec: str, index: Index) -> None:
    """Read the whole file, and keep its seek points unless they are all there."""
    with index.lock(file, _KIND):
        if _is_complete(file, index):
            return
        rows, table = _scan(file, codec)
        starts = [*(row[0] for row in rows), file.size]
        if codec == "gzip" and len(table) and max(b - a for a, b in pairwise(starts)) > _LONG_MEMBER:
            rows += _store_gzip_points(file, index, table)
        # Written last, so that an interrupted build leaves nothing that looks finished.
        index.put_bytes(file, _KIND, _pack(np.array(sorted(rows), dtype="<i8")))


def _is_complete(file: File, index: Index) -> bool:
    stored = index.get_bytes(file, _KIND)
    if stored is None:
        return False
    last = int(_unpack(stored, _POINT_COLUMNS)[:, 4].max())
    kinds = ["gzip-cells", *(f"gzip-windows-{page}" for page in range(last // _POINTS_PER_PAGE + 1))]
    return last < 0 or all(index.get_bytes(file, kind) is not None for kind in kinds)


def _scan(file: File, codec: str) -> tuple[list[list[int]], np.ndarray]:
    """A row for each frame start worth keeping, and (start, stop, offset, size) for each cell with output."""
    rows, table = [[0, 0, 0, 0, -1]], array("q")
    frame = offset = size = 0
    for output in decode(file, codec, blocks(file, 0, file.size, 4 * MIB), 0):
        if output.frame != frame:
            frame = output.frame
            if frame - rows[-1][0] >= _FRAME_SPACING:
                rows.append([frame, frame, 0, offset, -1])
        size += len(output.data)
        if size and not output.more:
            if codec == "gzip":
                table.extend((output.start, output.stop, offset, size))
            offset, size = offset + size, 0
    return rows, np.array(table, dtype="<i8").reshape(-1, _CELL_COLUMNS)


def _store_gzip_points(file: File, index: Index, table: np.ndarray) -> list[list[int]]:
    gzip_points.require_library(file)
    offsets = table[:, 2].tolist()
    spacing = min(max(_POINT_SPACING, offsets[-1] // _MOST_POINTS), 1 << 30)
    rows: list[list[int]] = []
    windows: list[bytes] = []

    def store_page() -> None:
        page = (len(rows) - 1) // _POINTS_PER_PAGE
        index.put_bytes(file, f"gzip-windows-{page}", zlib.compress(b"".join(windows), 1))
        windows.clear()

    for point, window in gzip_points.find_points(RangeFile(file), spacing):
        # A point between two cells may be the end of a member, where no block follows.
        cell = bisect_right(offsets, point.offset)
        if cell < len(offsets) and offsets[cell - 1] < point.offset:
            rows.append([int(table[cell, 0]), *point, len(rows)])
            windows.append(window)
            if len(windows) == _POINTS_PER_PAGE:
                store_page()
    if windows:
        store_page()
    index.put_bytes(file, "gzip-cells", _pack(table))
    return rows


def _pack(table: np.ndarray) -> bytes:
    return zlib.compress(np.diff(table, axis=0, prepend=0).astype("<i8").tobytes())


@lru_cache(maxsize=2)  # A sample seeks a thousand times in one file.
def _unpack(data: bytes, width: int) -> np.ndarray:
    return np.frombuffer(zlib.decompress(data), "<i8").reshape(-1, width).cumsum(axis=0)
