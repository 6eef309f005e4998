"""Taking a span of a consumer's stream apart, into what it holds of each source of the blend beneath."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from hf_reshard.ops.blend.stream import Blended
from hf_reshard.ops.shuffle.window import WindowShuffle
from hf_reshard.resume.position import Spare
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Cursor, Span
from hf_reshard.streams.cycle import Cycle
from hf_reshard.streams.grouped import GroupCursor, InGroups

Outward = Callable[[Cursor], Cursor]  # from a cursor of an inner stream to that of the consumer's


class Tangled(Exception):
    """The stream cuts the blend in shards, or numbers its rows, so a span is no longer a span of each source."""


@dataclass
class Unfolded:
    """What `add` has found."""

    sources: Spare = field(default_factory=list)
    groups: list[Span] = field(default_factory=list)  # batches and the like that were begun, as spans of the stream
    blends: list[Blended] = field(default_factory=list)

    def add(self, stream: Stream, a: Cursor, b: Cursor, outward: Outward = lambda cursor: cursor) -> None:
        stream = stream.origin()
        if isinstance(stream, Blended):
            self.blends.append(stream)
            self.sources += stream.left(a, b)
        elif isinstance(stream, InGroups):
            self._add_groups(stream, a, b, outward)
        elif isinstance(stream, Cycle):
            for lap in stream.laps(a, b):
                self.add(lap.stream, *lap.span, _then(lap.cursor, outward))
                if b is None:  # the blend that goes on repeats its sources itself
                    break
                lap.has_rows = True
        elif type(stream) is Chain and stream.count <= 2:  # the rows of a rank, and its padding
            for number in stream.numbers(a, b):
                self.add(stream.piece(number), *stream.inner(number, a, b), _then(_in_piece(number), outward))
        else:
            raise Tangled

    def _add_groups(self, stream: InGroups, a: Cursor, b: Cursor, outward: Outward) -> None:
        first, last = GroupCursor(*a), GroupCursor(*b)
        if first.in_group_of(last):
            if not self._add_window(stream, first, first.given, last.given):
                self.groups.append((outward(a), outward(b)))
            return
        if first.inside and not self._add_window(stream, first, first.given, first.made):
            self.groups.append((outward(a), outward([first.following])))
        self.add(stream.parent, *first.whole_groups_until(last), lambda cursor: outward([cursor]))
        if last.inside and not self._add_window(stream, last, 0, last.given):
            self.groups.append((outward([last.start]), outward(b)))

    def _add_window(self, stream: InGroups, place: GroupCursor, lo: int, hi: int) -> bool:
        """The rows `lo` to `hi` of a group, if it is a shuffle window whose rows can be traced to their sources."""
        blend, a, b = stream.parent.beneath(place.start, place.end)
        if not isinstance(stream, WindowShuffle) or not isinstance(blend, Blended):
            return False
        if (order := blend.order(a, b, place.taken)) is None:
            return False
        unread = np.zeros(place.taken, bool)
        unread[stream.places(place)[lo:hi]] = True
        self.blends.append(blend)
        self.sources += blend.left(a, b, order, unread)
        return True


def _in_piece(number: int) -> Outward:
    return lambda cursor: [number, cursor]


def _then(first: Outward, second: Outward) -> Outward:
    return lambda cursor: second(first(cursor))
