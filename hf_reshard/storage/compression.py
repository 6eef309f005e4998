"""Reading a compressed file from any position. The index changes how soon it is reached, never what is there."""

from collections.abc import Callable, Iterator
from itertools import chain

from hf_reshard.errors import warn
from hf_reshard.sizes import KIB, MIB, format_size
from hf_reshard.storage import seek_points
from hf_reshard.storage.cells import CELL, PIECE, Output, Segment, decode, fetch, place
from hf_reshard.storage.codecs import history_bytes
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.frames import find_frame, frame_size, frame_size_to_reach
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import PerProcess

# Skipping this much costs less than looking for a way around it.
_SHORT_SKIP = 256 * KIB
_COSTLY_SKIP = 4 * MIB

_warned = PerProcess()


def segments(
    file: File,
    codec: str,
    index: Index,
    start: int = 0,
    stop: int | None = None,
    *,
    offsets: bool = False,
    read_size: int = MIB,
) -> Iterator[Segment]:
    """The segments that a read from the beginning would give, from the first with `hi >= start` to the file's end.

    `stop` is where the caller expects to leave off. With `offsets`, every segment knows its decompressed offset.
    """
    byte = max(start, 0) >> SHIFT
    if byte >= file.size:
        return
    last = file.size if stop is None else max(stop >> SHIFT, byte)
    until = min((last // CELL + 1) * CELL, file.size)
    outputs, offset = _open(file, codec, index, byte, offsets, lambda at: fetch(file, at, until, read_size))
    for segment in place(outputs, offset):
        if segment.hi >= start:
            yield segment


def _open(
    file: File, codec: str, index: Index, byte: int, offsets: bool, chunks: Callable[[int], Iterator[bytes]]
) -> tuple[Iterator[Output], int | None]:
    """Outputs from the best place at or before `byte`, and the decompressed offset of the first."""
    if byte > _SHORT_SKIP:
        seek = seek_points.seek_point(file, index, byte)
        if seek and seek.number is not None:
            if resumed := seek_points.resume(file, index, seek, chunks(seek.point.byte - 1)):
                return resumed
        elif seek and seek.serves:
            return decode(file, codec, chunks(seek.serves), seek.serves), seek.point.offset
        elif not seek and not offsets and (typical := frame_size_to_reach(byte, file, codec, index)) < file.size:
            at, held = find_frame(file, codec, byte, typical)
            if held:
                return decode(file, codec, chain([held], chunks(at + len(held))), at), None if at else 0
    if byte > _COSTLY_SKIP:
        _warned.get((file.location.rpartition("/")[0], codec), lambda: _warn_of_skip(file, codec, byte))
    return decode(file, codec, chunks(0), 0), 0


def _warn_of_skip(file: File, codec: str, byte: int) -> None:
    remedy = "Write such files in frames, as export() does"
    if codec == "gzip":
        remedy = "`hf-reshard index` adds seek points"
    if file.remote and not file.access.cache:
        remedy += "; with cache= it is fetched only once"
    warn(
        f"{file.location}: to start in the middle of this {codec} file, {format_size(byte)} of it must be read, "
        f"decompressed and dropped, and likewise in others like it. {remedy}"
    )


def restart(file: File, codec: str, index: Index, position: int) -> int:
    """About the compressed byte at which `segments` starts reading to reach `position`."""
    byte = min(position >> SHIFT, file.size)
    if byte <= _SHORT_SKIP:
        return 0
    if seek := seek_points.seek_point(file, index, byte):
        return seek.point.byte
    typical = frame_size(file, codec, index)
    return byte - byte % typical if typical < file.size else 0


def open_bytes(file: File, head: bytes, ratio: float) -> int:
    """What `segments` holds while it waits: the decoder's history, and one cell's output in parts and joined.

    `head` is the file's first bytes, and `ratio` how many bytes it gives for a stored one where it gives the most.
    """
    return int(history_bytes(head) + 2 * min(min(CELL, file.size) * ratio, PIECE))


def build_seek_points(file: File, codec: str, index: Index) -> None:
    """Keep the file's seek points in the index, unless they are there."""
    frame_size(file, codec, index)
    seek_points.build(file, codec, index)
