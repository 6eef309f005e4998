"""Leftover spans of streams, read as one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hf_reshard.plan import orders
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Span
from hf_reshard.streams.merge import Merge, MergeCursor


class InSequence(Merge):
    """They come one after another. If any but the last has no end, they are interleaved by size instead."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.interleaves = any(stream.endless for stream in streams[:-1])
        order: orders.Order = orders.in_sequence
        if self.interleaves:
            sizes = [max(stream.size(*stream.span), 1) for stream in streams]
            order = orders.deficit([size / sum(sizes) for size in sizes])
        super().__init__(streams, order)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        if self.interleaves:
            yield from super().read(a, b)
            return
        at = MergeCursor(*a)
        for number, span in spans_left(a, b).items():
            for chunk in self.streams[number].read(*span):
                # A stream that is alone needs no count of its rows, and 0.1.0's states hold none.
                chunk = Chunk(chunk.data, partial(_after, at, number, chunk.after, len(self.streams) > 1))
                at = MergeCursor(*chunk.end) if len(self.streams) > 1 else at
                waiting = [chunk]
                del chunk  # it may be a shuffle window, which must go before the next one fills
                yield waiting.pop()
            at = at._replace(dry=[*(at.dry or ()), number])

    def lap(self, cursor: Cursor) -> int | None:
        at = MergeCursor(*cursor)
        number = next((n for n in range(len(self.streams)) if n not in (at.dry or ())), None)
        return None if number is None or self.interleaves else self.streams[number].lap(at.cursors[number])


def spans_left(a: Cursor, b: Cursor) -> dict[int, Span]:
    """Of a span of a merge: the span of each stream that hasn't ended, by its number."""
    start, stop = MergeCursor(*a), MergeCursor(*b)
    spans = enumerate(zip(start.cursors, stop.cursors, strict=True))
    return {number: span for number, span in spans if number not in (start.dry or ())}


def _after(before: MergeCursor, number: int, after: Callable[[int], Cursor], counts: bool, row: int) -> Cursor:
    cursors, taken = list(before.cursors), list(before.taken or ())
    cursors[number] = after(row)
    taken[number] += (row + 1) * counts
    return list(MergeCursor(cursors, taken, before.dry))
