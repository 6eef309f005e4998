"""Streams that take their parent's rows a group at a time: a shuffle window, a batch for a user's function."""

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction

from hf_reshard.rows import Rows
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span


class Grouped(Stream):
    """Between groups a cursor is [parent's cursor]. Inside one it is [onward, start, end, given, made, taken]:

    the group is the `taken` parent rows from `start` to `end`; they made `made` rows, of which `given` are gone.
    Reading goes on from `onward`, or from `end` if that is None.
    """

    def __init__(self, parent: Stream) -> None:
        self.parent = parent
        self.span = [parent.span[0]], [parent.span[1]]
        self.joins_rows, self.endless = parent.joins_rows, parent.endless

    @abstractmethod
    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None: ...

    @abstractmethod
    def apply(self, group: Chunk, start: Cursor) -> Rows: ...

    def _made(self, group: Chunk, start: Cursor, onward: Cursor = None) -> Chunk:
        data, end, taken = self.apply(group, start), group.end, len(group)
        made, done = len(data), [end if onward is None else onward]
        return Chunk(data, lambda i: done if i + 1 == made else [onward, start, end, i + 1, made, taken])

    def _again(self, feed: Feed, cursor: Cursor) -> Chunk:
        onward, start, _, _, made, taken = cursor
        group = feed.exactly(taken)
        chunk = group and self._made(group, start, onward)
        if chunk is None or len(chunk) != made:
            raise RuntimeError("the same rows gave another result when read again; functions must be deterministic")
        return chunk

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return filter(len, self._read(a, b))

    def _read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        parent = self.parent
        if same_group(a, b):
            if a[3] < b[3]:
                yield self._again(Feed(parent.read(a[1], a[2])), a).part(a[3], b[3])
            return
        start, stop = middle(a, b)
        if len(a) > 1 and a[0] is None:
            feed = Feed(parent.read(a[1], stop))  # one reading, so that a row group isn't started twice
            yield self._again(feed, a).part(a[3])
        else:
            if len(a) > 1:
                yield self._again(Feed(parent.read(a[1], a[2])), a).part(a[3])
            feed = Feed(parent.read(start, stop))
        while group := self.next_group(feed, start):
            made, start = [self._made(group, start)], group.end
            del group
            yield made.pop()  # no name here may keep a window alive once its reader is done with it
        if len(b) > 1:
            yield self._again(Feed(parent.read(b[1], b[2])), b).part(0, b[3])

    def _sizes(self, a: Cursor, b: Cursor) -> tuple[int, int, int]:
        """Of the rest of a's group, of the whole groups between, and of the start of b's group."""

        def part(cursor: Cursor, rows: int) -> int:
            return max(self.parent.size(cursor[1], cursor[2]) // cursor[4], 1) * rows

        if same_group(a, b):
            return part(a, b[3] - a[3]), 0, 0
        head, tail = part(a, a[4] - a[3]) if len(a) > 1 else 0, part(b, b[3]) if len(b) > 1 else 0
        return head, self.parent.size(*middle(a, b)), tail

    def size(self, a: Cursor, b: Cursor) -> int:
        head, body, tail = self._sizes(a, b)
        return body if self.endless and b == self.span[1] else head + body + tail

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        if self.endless and b == self.span[1]:
            start, stop = self.parent.cut(*middle(a, b), lo, hi, policy)
            return [start, *a[1:]] if lo == 0 else [start], [stop]
        head, body, tail = self._sizes(a, b)

        def point(fraction: Fraction, side: int) -> Cursor:
            offset = between(0, head + body + tail, fraction)
            if fraction == 1 or offset == 0:
                return b if fraction == 1 else a
            if offset < head:
                last = b[3] if same_group(a, b) else a[4]
                return [*a[:3], between(a[3], last, Fraction(offset, head)), *a[4:]]
            if offset < head + body:
                inside = Fraction(offset - head, body)
                return [self.parent.cut(*middle(a, b), inside, inside, policy)[side]]
            return [*b[:3], between(0, b[3], Fraction(offset - head - body, tail)), *b[4:]]

        return point(lo, 0), point(hi, 1)

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()


def same_group(a: Cursor, b: Cursor) -> bool:
    """Whether both cursors are inside one group: a window, a batch, or a document that is being packed."""
    return len(a) > 1 and a[1:3] == b[1:3]


def middle(a: Cursor, b: Cursor) -> Span:
    """The parent's span between the groups that two cursors are in."""
    return a[2] if len(a) > 1 and a[0] is None else a[0], b[1] if len(b) > 1 else b[0]
