"""Streams that take their parent's rows a group at a time: a shuffle's window, a batch, a document that is packed."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.chain.pack import Pack
from hf_reshard.errors import StateError
from hf_reshard.migrations.streams.base import Cursor, Given, NewStage, Span, Stream, SubStream, by_itself
from hf_reshard.rows import Rows
from hf_reshard.source.space import CutPolicy, SizeEstimate, between
from hf_reshard.stages.chunk import Chunk, Feed
from hf_reshard.stages.groups import Groups
from hf_reshard.stages.pack.tokens import Tokens
from hf_reshard.work.items import Excerpt, Trimmed, Work

_DOCUMENTS_AT_ONCE = 64


class GroupCursor(NamedTuple):
    """Between groups it is stored as [onward] alone. `onward`, `start` and `end` are cursors of the parent."""

    onward: Cursor  # where reading goes on after this group; inside one, None means at `end`
    start: Cursor = None
    end: Cursor = None
    given: int = 0  # how many of the group's rows are gone
    made: int = 0  # how many rows the group gives
    taken: int = 0  # how many it took from the parent

    @property
    def inside(self) -> bool:
        return self.start is not None

    @property
    def following(self) -> Cursor:
        """The parent's cursor at which the next group starts."""
        return self.end if self.inside and self.onward is None else self.onward

    def with_given(self, given: int) -> Cursor:
        return list(self._replace(given=given))

    def in_group_of(self, other: GroupCursor) -> bool:
        return self.inside and (self.start, self.end) == (other.start, other.end)

    def whole_groups_until(self, stop: GroupCursor) -> Span:
        """The parent's span between the groups that this cursor and `stop` are in."""
        return self.following, stop.start if stop.inside else stop.onward


class InGroups(Stream):
    """The base of streams whose cursors are `GroupCursor`s."""

    def __init__(self, parent: Stream, level: int) -> None:
        self.parent, self.level = parent, level
        self.span = [parent.span[0]], [parent.span[1]]
        self.joins_rows, self.order_matters, self.endless = parent.joins_rows, parent.order_matters, parent.endless

    def lap(self, cursor: Cursor) -> int | None:
        return self.parent.lap(GroupCursor(*cursor).following)

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        inner = self.parent.at_lap(GroupCursor(*cursor).following, lap)
        return None if inner is None else [inner]

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()


class Grouped(InGroups):
    """A group is made anew from the parent's rows whenever a reading starts inside it."""

    @abstractmethod
    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None:
        """The parent's rows for the group that begins at `start`; None if there is none."""

    @abstractmethod
    def apply(self, group: Chunk, start: Cursor) -> Rows:
        """The rows that a group gives."""

    @abstractmethod
    def work_in(self, place: GroupCursor, lo: int, hi: int, in_order: bool) -> Work:
        """Of rows `lo` to `hi` of a group."""

    @abstractmethod
    def work_of_groups(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        """Of the whole groups that are made of a span of the parent."""

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        def part(place: GroupCursor, lo: int, hi: int) -> Work:
            return self.work_in(place, lo, hi, in_order) if lo < hi else ()

        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            return part(first, first.given, last.given)
        head = part(first, first.given, first.made)
        return head + self.work_of_groups(*first.whole_groups_until(last), in_order) + part(last, 0, last.given)

    def excerpt(self, work: Work, place: GroupCursor, lo: int, hi: int) -> Work:
        return (Excerpt(work, lo, hi, place.made, level=self.level, lap=work[0].lap),)

    def groups(self, a: Cursor, b: Cursor) -> Iterator[tuple[Chunk, Cursor]]:
        """Those that a span of the parent is taken in, each with its start."""
        feed = Feed(self.parent.read(a, b))
        while group := self.next_group(feed, a):
            yield group, a
            a = group.end

    def _made(self, group: Chunk, start: Cursor, onward: Cursor = None) -> Chunk:
        data = self.apply(group, start)
        place = GroupCursor(onward, start, group.end, 0, len(data), len(group))
        done = [place.end if onward is None else onward]
        return Chunk(data, lambda i: done if i + 1 == place.made else place.with_given(i + 1))

    def _group_at(self, place: GroupCursor) -> Chunk:
        group = self.next_group(Feed(self.parent.read(place.start, place.end)), place.start)
        chunk = group and self._made(group, place.start, place.onward)
        if chunk is None or len(chunk) != place.made:
            raise StateError("the batch or buffer that this state lies in now has other rows; did a filter change?")
        return chunk

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return filter(len, self._read(GroupCursor(*a), GroupCursor(*b)))

    def _read(self, first: GroupCursor, last: GroupCursor) -> Iterator[Chunk]:
        if first.in_group_of(last):
            if first.given < last.given:
                yield self._group_at(first).part(first.given, last.given)
            return
        if first.inside:
            yield self._group_at(first).part(first.given)
        for group, start in self.groups(*first.whole_groups_until(last)):
            yield self._made(group, start)
        if last.inside:
            yield self._group_at(last).part(0, last.given)

    def _sizes(self, first: GroupCursor, last: GroupCursor) -> tuple[int, int, int]:
        """Of the rest of `first`'s group, of the whole groups between, and of the start of `last`'s group."""

        def part(place: GroupCursor, rows: int) -> int:
            return max(self.parent.size(place.start, place.end) // place.made, 1) * rows if place.inside else 0

        if first.in_group_of(last):
            return part(first, last.given - first.given), 0, 0
        body = self.parent.size(*first.whole_groups_until(last))
        return part(first, first.made - first.given), body, part(last, last.given)

    def size(self, a: Cursor, b: Cursor) -> int:
        head, body, tail = self._sizes(GroupCursor(*a), GroupCursor(*b))
        return body if self.endless and b == self.span[1] else head + body + tail

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        first, last = GroupCursor(*a), GroupCursor(*b)
        if self.endless and b == self.span[1]:
            start, stop = self.parent.cut(*first.whole_groups_until(last), lo, hi, policy)
            return list(first._replace(onward=start)) if lo == 0 and first.inside else [start], [stop]
        head, body, tail = self._sizes(first, last)

        def sides(fraction: Fraction) -> Span:
            """The cut at `fraction`: as the start of a span, and as the end of one."""
            offset = between(0, head + body + tail, fraction)
            if fraction == 1 or offset == 0:
                point = b if fraction == 1 else a
            elif offset < head:
                until = last.given if first.in_group_of(last) else first.made
                point = first.with_given(between(first.given, until, Fraction(offset, head)))
            elif offset < head + body:
                inside = Fraction(offset - head, body)
                as_start, as_end = self.parent.cut(*first.whole_groups_until(last), inside, inside, policy)
                return [as_start], [as_end]
            else:
                point = last.with_given(between(0, last.given, Fraction(offset - head - body, tail)))
            return point, point

        return sides(lo) if lo == hi else (sides(lo)[0], sides(hi)[1])


class Regrouped(Grouped):
    """A batched `map`, or best-fit packing. Today's stage makes the same groups."""

    def __init__(
        self, parent: Stream, level: int, stage: Groups, joins_rows: bool, shown: Callable[[Chunk], Chunk] | None = None
    ) -> None:
        """`shown` gives a group as the stage is to see it."""
        super().__init__(parent, level)
        self._stage, self._shown = stage, shown
        self.joins_rows, self.order_matters = parent.joins_rows or joins_rows, True

    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None:
        return self._stage.next_group(feed)

    def apply(self, group: Chunk, start: Cursor) -> Rows:
        return self._stage.apply(self._shown(group) if self._shown else group, 0).rows

    def work_in(self, place: GroupCursor, lo: int, hi: int, in_order: bool) -> Work:
        return self.excerpt(self.parent.work(place.start, place.end, True), place, lo, hi)

    def work_of_groups(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        work = self.parent.work(a, b, in_order)
        return by_itself(work, self.level) if in_order else work


class Batched(SubStream):
    """`batch`. A batch's cursor is that of its last row."""

    def __init__(self, parent: Stream, level: int, stage: NewStage) -> None:
        super().__init__(parent)
        self._level, self._stage, self.joins_rows, self.order_matters = level, stage, True, True
        self.cursors_comparable = self.countable = self.seekable = False

    advance = Stream.advance

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        work = self.parent.work(a, b, in_order)
        return by_itself(work, self._level) if in_order else work

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        chunks = self._stage(Given(self.parent.read(a, b))).chunks()
        return (chunk.marked(lambda _, mark: mark.inner) for chunk in chunks)


Bracket = Callable[[int], list[Cursor]]  # for one of some documents: its cursor's `onward`, `start` and `end`


class Packed(InGroups):
    """A cursor is the first four fields of a `GroupCursor`: the group is one document, and `given` counts tokens."""

    def __init__(self, parent: Stream, pack: Pack) -> None:
        super().__init__(parent, pack.level)
        self._pack, self._overlap = pack, int(pack.shift_labels)
        self.joins_rows = self.order_matters = True

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        def tokens(place: GroupCursor, start: int, stop: int | None) -> Work:
            document = self.parent.work(place.start, place.end, True) if place.inside else ()
            return (Trimmed(document, start, stop, level=self.level - 1, lap=document[0].lap),) if document else ()

        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            work = tokens(first, first.given, last.given + self._overlap) if first.given < last.given else ()
        else:
            body = self.parent.work(*first.whole_groups_until(last), in_order)
            work = tokens(first, first.given, None) + body + tokens(last, 0, last.given + self._overlap)
        return by_itself(work, self.level) if in_order or last.inside else work

    def _documents(self, first: GroupCursor, last: GroupCursor) -> Iterator[tuple[Tokens, Bracket]]:
        """Some at a time, with their cursors."""
        spans = []
        if not first.in_group_of(last):
            spans = [(first.start, first.end, first.onward)] * first.inside
            spans.append((*first.whole_groups_until(last), None))
        for number, (before, end, onward) in enumerate(spans + [(last.start, last.end, None)] * last.inside):
            feed = Feed(self.parent.read(before, end))
            while chunk := feed.exactly(_DOCUMENTS_AT_ONCE):
                documents = self._pack.documents(chunk.data)
                if number == len(spans):  # the span ends inside this document
                    documents = documents.take(np.zeros(1, int), last.given + self._overlap)
                yield documents, partial(_bracket, onward, before, chunk.after)
                before = chunk.end

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        shape, overlap, tokens = self._pack.row_shape, self._overlap, Tokens.joined([])
        skip = GroupCursor(*a).given
        for documents, bracket in self._documents(GroupCursor(*a), GroupCursor(*b)):
            starts = documents.starts + (len(tokens.ids) - skip)
            tokens = Tokens.joined([tokens, documents.between(skip, len(documents.ids)) if skip else documents])
            skip = 0
            if ends := range(shape.seq_len, len(tokens.ids) - overlap + 1, shape.seq_len):
                rows, tokens = shape.full_rows(tokens), tokens.between(ends[-1], len(tokens.ids))
                yield Chunk(rows, partial(_cursor, ends, starts, bracket, overlap))

    def size(self, a: Cursor, b: Cursor) -> int:
        first, last = GroupCursor(*a), GroupCursor(*b)
        return 0 if first.in_group_of(last) else self.parent.size(*first.whole_groups_until(last))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Between documents. The rest of a document that has begun goes to the first part."""
        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            return b if lo == 1 else a, b if hi == 1 else a
        whole = first.whole_groups_until(last)
        start, stop = self.parent.cut(*whole, lo, hi, policy)
        if lo == 0 and start == whole[0]:
            begin = a
        else:
            begin = [start, first.start, first.end, first.given] if lo == 0 and first.inside else [start]
        return begin, b if hi == 1 else a if hi == 0 else [stop]


def _bracket(onward: Cursor, before: Cursor, after: Callable[[int], Cursor], number: int) -> list[Cursor]:
    return [onward, after(number - 1) if number else before, after(number)]


def _cursor(ends: range, starts: np.ndarray, bracket: Bracket, overlap: int, row: int) -> Cursor:
    """In the document that holds the row's last token. With labels, the next row starts on that token."""
    number = bisect_right(starts, ends[row] + overlap - 1) - 1
    return [*bracket(number), ends[row] - int(starts[number])]
