"""Stages that take rows a group at a time: a batch, a batched `map`, a shuffle's buffer, best-fit packing.

A group that is part way through is saved as the work that it was made of, and how many of its rows are gone.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from hf_reshard.rows import Rows
from hf_reshard.seeds import permutation
from hf_reshard.stages.chunk import Chunk, Feed, Mark
from hf_reshard.stages.stage import Drawn, Stage, drawn_until
from hf_reshard.work.items import Buffered, Excerpt, Work


@dataclass(frozen=True, eq=False)
class _Group:
    number: int
    start: Mark  # these two are marks of the stage beneath
    stop: Mark
    made: int  # how many rows it gives
    after_input: Callable[[int], Mark] | None  # if each of them comes from the row at its own place
    edges: Sequence[int]  # if they are batches: how many rows there are up to the end of each


class GroupMark(NamedTuple):
    group: _Group
    given: int

    @property
    def inner(self) -> Mark:
        return self.group.stop

    def drawn(self) -> Drawn:
        """Rows that can't be told apart in the group count once it has been given."""
        if self.given == self.group.made:
            return drawn_until(self.group.stop)
        return drawn_until(self.group.after_input(self.given - 1) if self.group.after_input else self.group.start)


class Groups(Stage):
    def __init__(self, parent: Stage, level: int) -> None:
        """`level` is that of the rows that it gives."""
        self.parent, self._level = parent, level
        self.is_aligned = False  # set by `apply`: whether `Excerpt.unread` should be noted of the last group
        self.edges: Sequence[int] = ()  # set by `apply`, as in `_Group`

    @abstractmethod
    def next_group(self, feed: Feed) -> Chunk | None:
        """The rows that the next group is made of; None at the end."""

    @abstractmethod
    def apply(self, group: Chunk, number: int) -> Rows:
        """The rows that a group gives."""

    def whole_groups(self, work: Work, number: int) -> Work:
        """What gives the groups from `number` on, which are made of `work`."""
        return work

    def _work_of_a_group(self, work: Work, number: int) -> Work:
        return self.whole_groups(work, number)

    def chunks(self) -> Iterator[Chunk]:
        feed, start, number = Feed(self.parent.chunks()), None, 0
        while inputs := self.next_group(feed):
            rows = self.apply(inputs, number)
            after_input = inputs.after if self.is_aligned else None
            group = _Group(number, start, inputs.end, len(rows), after_input, self.edges)
            start, number, made = group.stop, number + 1, [Chunk(rows, partial(_mark, group))]
            del inputs, rows
            if group.made:
                yield made.pop()  # no name here may keep a buffer alive once its reader is done with it

    def work(self, start: Mark, stop: Mark) -> Work:
        if start and stop and start.group is stop.group:
            return self._excerpt(start.group, start.given, stop.given)
        head = self._excerpt(start.group, start.given, start.group.made) if start else ()
        tail = self._excerpt(stop.group, 0, stop.given) if stop else ()
        if stop and stop.group.number == (start.group.number + 1 if start else 0):
            return head + tail
        body = self.parent.work(start and start.group.stop, stop and stop.group.start)
        return head + self.whole_groups(body, start.group.number + 1 if start else 0) + tail

    def _excerpt(self, group: _Group, start: int, stop: int) -> Work:
        if start == stop:
            return ()
        work = self._work_of_a_group(self.parent.work(group.start, group.stop), group.number)
        unread: Work = ()
        if group.after_input:
            unread = self.parent.work(
                group.after_input(start - 1) if start else group.start, group.after_input(stop - 1)
            )
        return (Excerpt(work, start, stop, group.made, unread, level=self._level, lap=work[0].lap),)


def _mark(group: _Group, row: int) -> GroupMark:
    return GroupMark(group, row + 1)


class Buffers(Groups):
    def __init__(self, item: Buffered, parent: Stage) -> None:
        super().__init__(parent, item.level)
        self._item = item

    def next_group(self, feed: Feed) -> Chunk | None:
        return feed.exactly(self._item.rows)

    def apply(self, group: Chunk, number: int) -> Rows:
        return group.data.take(permutation(self._item.seed + self._item.buffers + number, len(group)))

    def whole_groups(self, work: Work, number: int) -> Work:
        return (replace(self._item, work=work, buffers=self._item.buffers + number),) if work else ()
