"""Starting in the middle of a gzip member.

indexed_gzip finds the boundaries of deflate blocks and the 32 KiB of history that each needs. They are kept one
by one, so a reader fetches only the point it starts from, and then decompresses with ISA-L, three times as fast.
"""

import struct
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from isal import igzip_lib

from hf_reshard.errors import printable
from hf_reshard.sizes import MIB
from hf_reshard.storage.cells import CELL, corrupt, decode, drain
from hf_reshard.storage.files import File
from hf_reshard.storage.reading import RangeFile

# The layout of an exported index, as documented in indexed_gzip's zran.h.
_HEADER = struct.Struct("<5sBBQQIII")
_POINT = struct.Struct("<QQBB")
_TRAILER_SIZE = 8


class Point(NamedTuple):
    """A deflate block starts `bits` bits before compressed byte `byte`, at decompressed `offset`."""

    byte: int
    bits: int
    offset: int


def require_library(file: File) -> None:
    try:
        import indexed_gzip  # noqa: F401
    except ImportError as error:
        message = f'Seek points for {printable(file.location)} need: pip install "hf_reshard[gzip-index]"'
        raise ImportError(message) from error


def find_points(source: RangeFile, spacing: int) -> Iterator[tuple[Point, bytes]]:
    """Points about `spacing` decompressed bytes apart, each with its history."""
    import indexed_gzip

    with tempfile.NamedTemporaryFile() as exported:
        options = {"spacing": spacing, "readbuf_size": 4 * MIB, "drop_handles": False}
        with indexed_gzip.IndexedGzipFile(fileobj=source, **options) as stream:
            stream.build_full_index()
            stream.export_index(exported.name)
        magic, version, _, _, _, _, window_size, count = _HEADER.unpack(exported.read(_HEADER.size))
        if (magic, version) != (b"GZIDX", 1):
            raise ImportError('This indexed_gzip writes an unknown index format: pip install "indexed-gzip<1.11"')
        for byte, offset, bits, has_window in _POINT.iter_unpack(exported.read(count * _POINT.size)):
            if has_window:
                yield Point(byte, bits, offset), exported.read(window_size)


def inflate_from(file: File, point: Point, window: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The decompressed bytes from `point` to the end of the file. `chunks` begin at the byte before the point."""
    member = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE, zdict=window)
    at = point.byte - 1
    for chunk in chunks:
        for start in range(0, len(chunk), 4 * CELL):
            data = chunk[start : start + 4 * CELL]
            first, at = at < point.byte, at + len(data)
            yield from drain(member, _align(data[0], point.bits) + data[1:] if first else data, file, "gzip", at)
            if member.eof:
                rest = chain([member.unused_data + chunk[start + 4 * CELL :]], chunks)
                next_member = at - len(member.unused_data) + _TRAILER_SIZE
                for output in decode(file, "gzip", _without(_TRAILER_SIZE, rest), next_member):
                    yield output.data
                return
    raise corrupt(file, "gzip", at)


def _without(count: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[count:]
        count = max(0, count - len(chunk))


# Two deflate blocks that give no output, as (value, width) fields, lowest bit first (RFC 1951, section 3.2).
_EMPTY_FIXED = [(0, 1), (1, 2), (0, 7)]  # 10 bits
_EMPTY_DYNAMIC = [  # 95 bits
    *[(0, 1), (2, 2), (0, 5), (1, 5), (15, 4)],
    *[(int(symbol in (1, 18)), 3) for symbol in (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)],
    *[(0, 1), (1, 1), (127, 7), (1, 1), (106, 7), (0, 1), (0, 1), (0, 1)],
    (1, 1),
]


def _align(byte: int, bits: int) -> bytes:
    """Whole bytes that end with the top `bits` bits of `byte`: empty blocks stand in for zlib's `inflatePrime`."""
    fields = list(_EMPTY_DYNAMIC) if bits % 2 else []
    while (sum(width for _, width in fields) + bits) % 8:
        fields += _EMPTY_FIXED
    value = size = 0
    for field, width in [*fields, (byte >> (8 - bits), bits)]:
        value, size = value | (field << size), size + width
    return value.to_bytes(size // 8, "little")
