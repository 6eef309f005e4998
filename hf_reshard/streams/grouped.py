"""Streams that take their parent's rows a group at a time: a shuffle window, a batch for a user's function."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hf_reshard.errors import StateError
from hf_reshard.rows import Rows
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.tally import Tally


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
    def reads_on(self) -> bool:
        """Whether the next group starts where this one ends, as it does unless the span was cut there."""
        return self.inside and self.onward is None

    @property
    def following(self) -> Cursor:
        """The parent's cursor at which the next group starts."""
        return self.end if self.reads_on else self.onward

    def with_given(self, given: int) -> Cursor:
        return list(self._replace(given=given))

    def in_group_of(self, other: GroupCursor) -> bool:
        return self.inside and (self.start, self.end) == (other.start, other.end)

    def whole_groups_until(self, stop: GroupCursor) -> Span:
        """The parent's span between the groups that this cursor and `stop` are in."""
        return self.following, stop.start if stop.inside else stop.onward


class InGroups(Stream):
    """The base of streams whose cursors are `GroupCursor`s."""

    parent: Stream

    def origin(self) -> Stream:
        return self

    def lap(self, cursor: Cursor) -> int | None:
        return self.parent.lap(GroupCursor(*cursor).following)

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor | None:
        inner = self.parent.at_lap(GroupCursor(*cursor).following, lap)
        return None if inner is None else [inner]

    def tally(self, cursor: Cursor) -> Tally | None:
        place = GroupCursor(*cursor)
        return self.parent.tally(place.end if place.inside else place.onward)


class Grouped(InGroups):
    """A group is made anew from the parent's rows whenever a reading starts inside it, so no cursor holds rows."""

    def __init__(self, parent: Stream, remembers: int = 0) -> None:
        """It `remembers` this many of the groups that it made anew, for a reader that cuts it in many spans."""
        self.parent = parent
        self._recent: deque[tuple[GroupCursor, Chunk]] = deque(maxlen=remembers)
        self._named: tuple[GroupCursor, np.ndarray | None] | None = None  # a group, and the source of each row
        self.span = [parent.span[0]], [parent.span[1]]
        self.joins_rows, self.endless = parent.joins_rows, parent.endless

    @abstractmethod
    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None:
        """The parent's rows for the group that begins at `start`; None if there is none."""

    @abstractmethod
    def apply(self, group: Chunk, start: Cursor) -> Rows:
        """The rows that a group gives."""

    def places(self, place: GroupCursor) -> np.ndarray:
        """Which of the rows that a group took are gone after each row that it gives."""
        return np.arange(place.taken)

    def tally(self, cursor: Cursor) -> Tally | None:
        place = GroupCursor(*cursor)
        if not place.inside or (before := self.parent.tally(place.start)) is None:
            return super().tally(cursor)
        if self._named is None or not place.in_group_of(self._named[0]):
            stream, a, b = self.parent.beneath(place.start, place.end)
            names = stream.source_names(a, b, place.taken)
            self._named = place, None if names is None else names[self.places(place)]
        if (names := self._named[1]) is not None:
            return before + Tally(names[: place.given * place.taken // place.made].tolist())
        held = self.parent.tally_between(place.start, place.end) or Tally()
        return before + Tally({name: round(rows * place.given / place.made) for name, rows in held.items()})

    def _made(self, group: Chunk, start: Cursor, onward: Cursor = None) -> Chunk:
        data = self.apply(group, start)
        place = GroupCursor(onward, start, group.end, 0, len(data), len(group))
        done = [place.end if onward is None else onward]
        return Chunk(data, lambda i: done if i + 1 == place.made else place.with_given(i + 1))

    def _group_at(self, place: GroupCursor) -> Chunk:
        """The whole group that a cursor is in."""
        place = place._replace(given=0)
        chunk = next((chunk for known, chunk in reversed(self._recent) if known == place), None)
        if chunk is None:
            chunk = self._made_again(place, Feed(self.parent.read(place.start, place.end)))
            self._recent.append((place, chunk))
        return Chunk(chunk.data.copied(), chunk.after) if self._recent else chunk

    def _made_again(self, place: GroupCursor, feed: Feed) -> Chunk:
        """As `_group_at`, from a `feed` that starts at that group."""
        group = feed.exactly(place.taken)
        if group and group.end != place.end and self.parent.size(place.end, group.end) > 0:
            raise StateError(
                "the shuffle window or batch that this state lies in now holds other rows: a filter, or "
                "on_bad_rows, leaves out rows that it held; resume from an earlier state"
            )
        chunk = group and self._made(group, place.start, place.onward)
        if chunk is None or len(chunk) != place.made:
            raise RuntimeError("the same rows gave another result when read again; functions must be deterministic")
        return chunk

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return filter(len, self._read(GroupCursor(*a), GroupCursor(*b)))

    def _read(self, first: GroupCursor, last: GroupCursor) -> Iterator[Chunk]:
        if first.in_group_of(last):
            if first.given < last.given:
                yield self._group_at(first).part(first.given, last.given)
            return
        start, stop = first.whole_groups_until(last)
        if first.reads_on and not self._recent.maxlen:
            feed = Feed(self.parent.read(first.start, stop))  # one reading, so that a row group isn't started twice
            yield self._made_again(first, feed).part(first.given)
        else:
            if first.inside:
                yield self._group_at(first).part(first.given)
            feed = Feed(self.parent.read(start, stop))
        while group := self.next_group(feed, start):
            made, start = [self._made(group, start)], group.end
            del group
            yield made.pop()  # no name here may keep a window alive once its reader is done with it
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

    def size_estimate(self) -> SizeEstimate:
        return self.parent.size_estimate()
