"""Stages that take rows a group at a time: a batch, a batched `map`, a shuffle's buffer, best-fit packing.

A group that is part way through is saved as the work that it was made of, and how many of its rows are gone.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hf_reshard.rows import DictRows, Rows
from hf_reshard.seeds import permutation
from hf_reshard.stages.chunk import Chunk, Feed, Mark
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.stage import Drawn, Stage, drawn_until
from hf_reshard.work.items import Buffered, Excerpt, Work

_NONE = DictRows([])


class Made(NamedTuple):
    """The rows that a group gives."""

    rows: Rows
    inputs: Any = None  # for each, the numbers of the rows that it was made of; None for all of them
    is_aligned: bool = False  # whether each is made of the row at its own place
    edges: Sequence[int] = ()  # if they are batches: how many rows there are up to the end of each
    check: int = 0  # if their order follows from lengths: a hash of those


def hash_of_lengths(lengths: np.ndarray) -> int:
    return xxhash.xxh32_intdigest(lengths.astype("<i8").tobytes())


@dataclass(frozen=True, eq=False)
class _Group:
    number: int
    start: Mark  # these two are marks of the stage beneath
    stop: Mark
    made: int  # how many rows it gives
    taken: int  # and is made of
    after_input: Callable[[int], Mark]
    how: Made  # without its rows

    def before_input(self, number: int) -> Mark:
        return self.after_input(number - 1) if number else self.start

    def inputs_of(self, row: int) -> list[int]:
        if self.how.is_aligned:
            return [row]
        return list(range(self.taken)) if self.how.inputs is None else np.ravel(self.how.inputs[row]).tolist()


class GroupMark(NamedTuple):
    group: _Group
    given: int

    @property
    def inner(self) -> Mark:
        return self.group.stop

    def made_of(self) -> list[Mark]:
        return list(map(self.group.after_input, self.group.inputs_of(self.given - 1)))

    def drawn(self) -> Drawn:
        """Rows that can't be told apart in the group count once it has been given."""
        if self.given == self.group.made:
            return drawn_until(self.group.stop)
        return drawn_until(self.group.before_input(self.given if self.group.how.is_aligned else 0))


class Groups(Stage):
    def __init__(self, parent: Stage, level: int, context: ReadContext) -> None:
        """`level` is that of the rows that it gives."""
        self.parent, self._level, self._takes_apart = parent, level, context.as_earlier

    @abstractmethod
    def next_group(self, feed: Feed) -> Chunk | None:
        """The rows that the next group is made of; None at the end."""

    @abstractmethod
    def apply(self, group: Chunk, number: int) -> Made: ...

    def whole_groups(self, work: Work, number: int) -> Work:
        """What gives the groups from `number` on, which are made of `work`."""
        return work

    def _work_of_a_group(self, work: Work, number: int) -> Work:
        return self.whole_groups(work, number)

    def chunks(self) -> Iterator[Chunk]:
        feed, start, number = Feed(self.parent.chunks()), None, 0
        while inputs := self.next_group(feed):
            how = self.apply(inputs, number)
            without_rows = how._replace(rows=_NONE)
            group = _Group(number, start, inputs.end, len(how.rows), len(inputs), inputs.after, without_rows)
            start, number = group.stop, number + 1
            # No name here may keep a buffer alive once its reader is done with it, so the chunk waits in a list.
            made = [Chunk(how.rows, partial(_mark, group))]
            del inputs, how
            if group.made:
                yield made.pop()

    def work(self, start: Mark, stop: Mark) -> Work:
        """The rest of one group, the whole groups between, and the start of another."""
        if start and stop and start.group is stop.group:
            return self._excerpt(start.group, start.given, stop.given)
        head = self._excerpt(start.group, start.given, start.group.made) if start else ()
        tail = self._excerpt(stop.group, 0, stop.given) if stop else ()
        first_whole = start.group.number + 1 if start else 0
        if stop and stop.group.number == first_whole:
            return head + tail
        body = self.parent.work(start and start.group.stop, stop and stop.group.start)
        return head + self.whole_groups(body, first_whole) + tail

    def _excerpt(self, group: _Group, start: int, stop: int) -> Work:
        if start == stop:
            return ()
        work = self._work_of_a_group(self.parent.work(group.start, group.stop), group.number)
        unread = self.parent.work(group.before_input(start), group.before_input(stop)) if group.how.is_aligned else ()
        return (Excerpt(work, start, stop, group.made, unread, group.how.check, level=self._level, lap=work[0].lap),)

    def row(self, before: Mark, after: Mark) -> Work:
        group = after.group
        if not self._takes_apart or (group.made > 1 and group.how.inputs is None and not group.how.is_aligned):
            return self.work(before, after)
        marks = ((group.before_input(n), group.after_input(n)) for n in group.inputs_of(after.given - 1))
        return tuple(item for pair in marks for item in self.parent.row(*pair))


def _mark(group: _Group, row: int) -> GroupMark:
    return GroupMark(group, row + 1)


class Buffers(Groups):
    def __init__(self, item: Buffered, parent: Stage, context: ReadContext) -> None:
        super().__init__(parent, item.level, context)
        self._item = item

    def next_group(self, feed: Feed) -> Chunk | None:
        return feed.exactly(self._item.rows)

    def apply(self, group: Chunk, number: int) -> Made:
        order = permutation(self._item.seed + self._item.buffers + number, len(group))
        return Made(group.data.take(order), order)

    def whole_groups(self, work: Work, number: int) -> Work:
        return (replace(self._item, work=work, buffers=self._item.buffers + number),) if work else ()
