"""Positions in a compressed file, as a pure function of its bytes.

The compressed bytes are cut into cells: at every multiple of 64 KiB, and wherever a frame ends. A decoder is fed
one cell at a time and drained. What comes out takes the positions from the end of the frame's last cell that gave
output (or from the frame's start) to the end of this cell. Any reader that starts at a frame sees the same cells.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hf_reshard.clock import timed
from hf_reshard.errors import DataError, printable
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.codecs import Decoder, decoder
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.reading import blocks, read

CELL = 64 * KIB
PIECE = 8 * MIB
_DRAIN = 512 * KIB


class Segment(NamedTuple):
    """Decompressed bytes, spread evenly over positions `lo` to `hi` inclusive. `offset` is None where unknown."""

    data: bytes | memoryview  # a view is of the start of some bytes
    lo: int
    hi: int
    offset: int | None

    def position_of(self, index: int) -> int:
        """The position of `data[index]`."""
        return self.lo + index * (self.hi - self.lo) // len(self.data)

    def index_at(self, position: int) -> int:
        """The index in `data` of the first byte at or after `position`."""
        return -(-(position - self.lo) * len(self.data) // (self.hi - self.lo))


class Output(NamedTuple):
    """What a cell gave, or up to PIECE bytes of it. It stands for the compressed bytes `start` to `stop`."""

    data: bytes
    start: int
    stop: int
    more: bool  # This cell has more to give.
    frame: int


class CorruptStream(DataError):
    """Compressed bytes that don't decode."""


class CutStream(CorruptStream):
    """The file ends in the middle of a frame. All that came before is good."""


def corrupt(file: File, codec: str, at: int, cause: object = None) -> CorruptStream:
    """Without a `cause`, the file is cut short."""
    kind, cause = (CorruptStream, cause) if cause else (CutStream, "it ends in the middle of a frame")
    return kind(
        f"{printable(file.location)}, near byte {at}: the {codec} stream is truncated or corrupt ({cause}); "
        "download or write the file again"
    )


def fetch(file: File, start: int, stop: int, read_size: int) -> Iterator[bytes]:
    """The bytes from `start` to the end: large reads up to `stop`, then small ones that grow, made on demand."""
    yield from blocks(file, start, stop, read_size)
    at, size = max(start, stop), min(CELL, read_size)
    while at < file.size:
        yield read(file, at, at + size)
        at, size = at + size, min(2 * size, read_size)


def cells(chunks: Iterable[bytes], at: int) -> Iterator[bytes]:
    """`chunks`, which begin at byte `at`, cut at every multiple of CELL and nowhere else."""
    rest = b""
    for chunk in chunks:
        data, used = rest + chunk, 0
        while len(data) - used >= (size := CELL - at % CELL):
            yield data[used : used + size]
            used, at = used + size, at + size
        rest = data[used:]
    if rest:
        yield rest


def drain(frame: Decoder, data: bytes, file: File, codec: str, at: int) -> Iterator[bytes]:
    """All that `frame` gives for `data`, in bounded parts."""
    while not frame.eof:
        try:
            with timed("decompressing"):
                part = frame.decompress(data, _DRAIN)
        except MemoryError:
            raise
        except Exception as error:  # The four libraries share no base class.
            raise corrupt(file, codec, at, error) from None
        # `needs_input` can be true while output is still held back, so only an empty answer ends this.
        if not part:
            return
        yield part
        data = b""


def decode(file: File, codec: str, chunks: Iterable[bytes], at: int) -> Iterator[Output]:
    """The output of each cell from the frame at byte `at` on. The last of a frame is given even if it is empty."""
    frame: Decoder | None = None
    frame_start = start = at
    for cell in cells(chunks, at):
        at += len(cell)
        # No frame begins with a zero, and tapes and xz pad with them.
        while cell := cell if frame else cell.lstrip(b"\0"):
            if frame is None:
                frame = decoder(codec, file.location)
                frame_start = at - len(cell)
                start = frame_start
            parts, size = [], 0
            for part in drain(frame, cell, file, codec, at - len(cell)):
                parts.append(part)
                size += len(part)
                if size > PIECE:
                    size -= PIECE
                    piece = b"".join([*parts[:-1], part[:-size]])
                    parts = [part[-size:]]
                    yield Output(piece, start, at, True, frame_start)
                    del piece  # a shuffle has many of these readings open
            cell = frame.unused_data if frame.eof else b""
            if size or frame.eof:
                yield Output(b"".join(parts), start, at - len(cell), False, frame_start)
                start = at - len(cell)
            if frame.eof:
                frame = None
    if frame is not None:
        raise corrupt(file, codec, at)


def place(outputs: Iterable[Output], offset: int | None) -> Iterator[Segment]:
    """Give each output its positions."""
    taken = 0
    for output in outputs:
        if output.data:
            lo = (output.start << SHIFT) + taken
            end = output.stop << SHIFT
            # A piece can't take a share of its cell: where the cell ends is only known once it is drained.
            width = PIECE + 1 if output.more else end - lo
            yield Segment(output.data, lo, lo + width - 1, offset)
            taken = taken + width if output.more else 0
            if offset is not None:
                offset += len(output.data)
