"""The stream that a consumer reads: the pieces that it has left. A run that wasn't resumed has one."""

from collections.abc import Iterator

from hf_reshard.plan import orders
from hf_reshard.resume.state import Piece
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Chunk, Cursor
from hf_reshard.streams.merge import Merge, MergeCursor


class Pieces(Merge):
    """They come one after another, or if they have no end, interleaved by size."""

    def __init__(self, pieces: list[Piece], streams: list[Stream]) -> None:
        order: orders.Order = orders.in_sequence
        if any(stream.endless for stream in streams):
            sizes = [max(stream.size(*stream.span), 1) for stream in streams]
            order = orders.deficit([size / sum(sizes) for size in sizes])
        super().__init__(streams, order)
        self._pieces = pieces

    def left(self, cursor: Cursor) -> list[Piece]:
        """What remains after one of this stream's cursors."""
        reached = MergeCursor(*cursor)
        return [
            piece._replace(start=reached.cursors[number], stop=self.streams[number].span[1])
            for number, piece in enumerate(self._pieces)
            if number not in (reached.dry or ())
        ]

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        if len(self.streams) != 1:
            return super().read(a, b)
        [start], [stop] = MergeCursor(*a).cursors, MergeCursor(*b).cursors
        return map(_alone, self.streams[0].read(start, stop))


def _alone(chunk: Chunk) -> Chunk:
    """One piece needs no merging, only a merge's cursors."""
    after = chunk.after
    return Chunk(chunk.data, lambda i: list(MergeCursor([after(i)], [0], [])))
