"""Finding where frames (zstd frames, gzip members, bz2 and xz streams) start, without an index."""

from collections.abc import Iterator
from itertools import chain

from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.cells import CELL, CorruptStream, decode, fetch
from hf_reshard.storage.codecs import FRAME_MAGIC, stated_size
from hf_reshard.storage.files import File
from hf_reshard.storage.index import Index
from hf_reshard.storage.reading import blocks, read

LARGEST_FRAME = 16 * MIB
_LONGEST_SEARCH = 4 * LARGEST_FRAME
_MAGIC_SIZE, _HEADER_SIZE = 10, 18
_SEEK_TABLE_END = b"\xb1\xea\x92\x8f"  # of seekable zstd
# Chance bytes can pass for one raw zstd block, of 128 KiB at most, but not for what must follow it too.
_PROOF = 192 * KIB


def frame_size(file: File, codec: str, index: Index) -> int:
    """The compressed size of the first frame with data, if it ends within 16 MiB and more follow; else the file's."""
    return index.once(file, "frame-size", lambda: _measure(file, codec))


def frame_size_to_reach(byte: int, file: File, codec: str, index: Index) -> int:
    """As `frame_size`, but the file's size if finding out would cost over an eighth of reading up to `byte`."""
    is_cheap = byte // 8 >= LARGEST_FRAME or index.get(file, "frame-size") is not None
    if is_cheap or _head_with_a_second_magic(blocks(file, 0, byte // 8, MIB), codec):
        return frame_size(file, codec, index)
    return file.size


def may_have_frames(file: File, codec: str, decoded: float, depth: int) -> bool:
    """A quick guess, from what zstd states or else from the first `depth` bytes. The file holds about `decoded`."""
    if codec == "zstd":
        if stated := stated_size(read(file, 0, _HEADER_SIZE)):
            return stated < 0.6 * decoded
        if read(file, file.size - len(_SEEK_TABLE_END), file.size) == _SEEK_TABLE_END:
            return True
    return _head_with_a_second_magic(blocks(file, 0, depth, MIB), codec) is not None


def _head_with_a_second_magic(chunks: Iterator[bytes], codec: str) -> bytes | None:
    """Searching is far cheaper than decoding, and most files have no second magic number at all."""
    head = bytearray()
    for chunk in chunks:
        head += chunk
        if FRAME_MAGIC[codec].search(head, max(1, len(head) - len(chunk) - _MAGIC_SIZE)):
            return bytes(head)
        if len(head) > LARGEST_FRAME + _MAGIC_SIZE:
            break
    return None


def _measure(file: File, codec: str) -> int:
    chunks = fetch(file, 0, 0, MIB)
    if (head := _head_with_a_second_magic(chunks, codec)) is None:
        return file.size
    first, end = None, 0
    for output in decode(file, codec, chain([head], chunks), 0):
        if first is None and output.data:
            first = output.frame
        if output.frame == first:
            end = output.stop
            if end > LARGEST_FRAME:
                break
        elif first is not None and output.data:
            return end - first
    return file.size


def find_frame(file: File, codec: str, byte: int, typical: int) -> tuple[int, bytes]:
    """The last frame that starts at or before `byte`, and the bytes already read from there; else (0, b"")."""
    step = max(typical // 2, CELL)
    at = max(byte - step, 0)
    held = read(file, at, byte + _PROOF + CELL)
    unsearched = byte - at + 1
    while True:
        hits = [match.start() for match in FRAME_MAGIC[codec].finditer(held, 0, unsearched + _MAGIC_SIZE)]
        for hit in reversed(hits):
            if hit < unsearched and _is_frame(file, codec, at + hit, held[hit : hit + _PROOF + CELL]):
                return at + hit, held[hit:]
        if at == 0:
            return 0, held
        if len(held) > _LONGEST_SEARCH:
            return 0, b""
        unsearched = min(at, max(step, len(held) // 3))
        held = read(file, at - unsearched, at) + held
        at -= unsearched


class _Enough(Exception):
    """The bytes at hand ran out before the file did."""


def _is_frame(file: File, codec: str, at: int, data: bytes) -> bool:
    def chunks() -> Iterator[bytes]:
        yield data
        if at + len(data) < file.size:
            raise _Enough

    try:
        for _ in decode(file, codec, chunks(), at):
            continue
    except CorruptStream:
        return False
    except _Enough:
        return True
    return True
