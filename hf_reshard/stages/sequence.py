"""Stages over other stages that change no row: one after another, up to a limit, or only a part of a group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hf_reshard.stages.chunk import Chunk, Mark, joined
from hf_reshard.stages.groups import GroupMark
from hf_reshard.stages.stage import Drawn, Stage, beneath, drawn_until
from hf_reshard.work.items import Counted, Excerpt, Item, Limited, Work, Wrapper, in_lap


class SequenceMark(NamedTuple):
    number: int
    stage: Stage
    inner: Mark


class Sequence(Stage):
    """Stages one after another. Each is opened when it is reached."""

    def __init__(
        self,
        numbers: Iterable[int],
        open_stage: Callable[[int], Stage],
        between: Callable[[int | None, int | None], Work],
        after_none: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`between(a, b)` is the work of the stages numbered a to b, where None stands for the start or the end.

        `after_none` is told, after a stage without rows, how many such have come in a row.
        """
        self._numbers, self._open, self._between, self._after_none = numbers, open_stage, between, after_none

    @staticmethod
    def of(works: list[Work], open_work: Callable[[Work], Stage]) -> Sequence:
        def between(first: int | None, stop: int | None) -> Work:
            return tuple(item for work in works[first:stop] for item in work)

        return Sequence(range(len(works)), lambda number: open_work(works[number]), between)

    def chunks(self) -> Iterator[Chunk]:
        empty = 0
        for number in self._numbers:
            stage, empty = self._open(number), empty + 1
            for chunk in map(partial(_in_sequence, number, stage), stage.chunks()):
                empty = 0
                yield chunk
                del chunk  # it may hold a pool, which must go before the next one fills
            if empty:
                self._after_none(empty)

    def work(self, start: Mark, stop: Mark) -> Work:
        if start is not None and stop is not None and start.number == stop.number:
            return start.stage.work(start.inner, stop.inner)
        head = () if start is None else start.stage.work(start.inner, None)
        tail = () if stop is None else stop.stage.work(None, stop.inner)
        return head + self._between(None if start is None else start.number + 1, stop and stop.number) + tail

    def row(self, before: Mark, after: Mark) -> Work:
        return after.stage.row(before.inner if before and before.number == after.number else None, after.inner)


def _in_sequence(number: int, stage: Stage, chunk: Chunk) -> Chunk:
    return chunk.marked(lambda _, inner: SequenceMark(number, stage, inner))


class Wrapped(Stage):
    """The rows of an item's inner work, after some `change` to each chunk."""

    def __init__(self, item: Wrapper, inner: Stage, change: Callable[[Chunk], Chunk] = lambda chunk: chunk) -> None:
        self._item, self._inner, self._change = item, inner, change

    def chunks(self) -> Iterator[Chunk]:
        return map(self._change, self._inner.chunks())

    def work(self, start: Mark, stop: Mark) -> Work:
        return self._wrapped(self._inner.work(start, stop))

    def row(self, before: Mark, after: Mark) -> Work:
        return self._wrapped(self._inner.row(before, after))

    def _wrapped(self, work: Work) -> Work:
        return (replace(self._item, work=work),) if work else ()


class ItemMark(NamedTuple):
    item: Item
    inner: Mark


class Whole(Stage):
    """An item of one row, such as a `Trimmed` document. Its marks name it, for the stage above."""

    def __init__(self, item: Item, inner: Stage) -> None:
        self._item, self._inner = item, inner

    def chunks(self) -> Iterator[Chunk]:
        return (chunk.marked(lambda _, inner: ItemMark(self._item, inner)) for chunk in self._inner.chunks())

    def work(self, start: Mark, stop: Mark) -> Work:
        return (self._item,) if start is None else ()


class CountMark(NamedTuple):
    rows: int  # that have been given
    row_index: int | None  # for a step that is given indices
    inner: Mark


class Limit(Stage):
    """Counts the rows, and ends when there are enough."""

    def __init__(self, item: Limited, inner: Stage) -> None:
        self._item, self._inner = item, inner
        self._first_index = item.first_index if isinstance(item, Counted) else None

    def chunks(self) -> Iterator[Chunk]:
        limit, given = self._item.rows, 0
        if limit == 0:
            return
        for chunk in self._inner.chunks():
            chunk = chunk.part(0, None if limit is None else limit - given).marked(partial(self._mark, given))
            given += len(chunk)
            yield chunk
            del chunk
            if given == limit:
                return

    def _mark(self, before: int, row: int, inner: Mark) -> CountMark:
        index = None if self._first_index is None else self._first_index + before + row
        return CountMark(before + row + 1, index, inner)

    def work(self, start: Mark, stop: Mark) -> Work:
        item, given = self._item, start.rows if start else 0
        end = stop.rows if stop else item.rows
        inner = self._inner.work(start and start.inner, stop and stop.inner)
        item = replace(item, work=inner, rows=None if end is None else end - given)
        if isinstance(item, Counted):
            first_index = None if item.first_index is None else item.first_index + given
            item = replace(item, first_index=first_index, is_exact=item.is_exact or stop is not None)
        return (item,)

    def row(self, before: Mark, after: Mark) -> Work:
        if self._first_index is not None:
            return self.work(before, after)
        return self._inner.row(before and before.inner, after.inner)


class _ExcerptMark(NamedTuple):
    inner: Mark
    before: Drawn  # what the blend had drawn before this excerpt
    gone: Drawn  # and for the group's earlier rows

    def drawn(self) -> Drawn:
        return self.before + drawn_until(self.inner) - self.gone


class Again(Stage):
    """Makes a group again, and gives the rows of it that are left."""

    def __init__(self, item: Excerpt, inner: Stage, drawn: Drawn, instead: Callable[[], Stage]) -> None:
        """`instead` is for when the group has other rows now, since a step beneath it has changed."""
        self._item, self._inner, self._drawn, self._instead = item, inner, drawn, instead
        self._start: Mark = None
        self._stop: Mark = None

    def chunks(self) -> Iterator[Chunk]:
        item, made = self._item, list(self._inner.chunks())
        if not is_the_same_group(item, made):
            self._inner = self._instead()
            yield from self._inner.chunks()
            return
        group, before = joined(made), Counter(self._drawn)
        self._start = group.after(item.start - 1) if item.start else None
        self._stop = group.after(item.stop - 1)
        gone = drawn_until(self._start)
        self._drawn.update(drawn_until(self._stop) - gone)
        yield group.part(item.start, item.stop).marked(lambda _, inner: _ExcerptMark(inner, before, gone))

    def _inner_marks(self, start: Mark, stop: Mark) -> tuple[Mark, Mark]:
        if self._stop is None:
            return start, stop
        return start.inner if start else self._start, stop.inner if stop else self._stop

    def work(self, start: Mark, stop: Mark) -> Work:
        if start is None and stop is None:
            return (self._item,)
        return in_lap(self._inner.work(*self._inner_marks(start, stop)), self._item.lap)

    def row(self, before: Mark, after: Mark) -> Work:
        return in_lap(self._inner.row(*self._inner_marks(before, after)), self._item.lap)


def is_the_same_group(item: Excerpt, made: list[Chunk]) -> bool:
    if sum(map(len, made)) != item.made:
        return False
    mark = beneath(made[-1].end, GroupMark) if item.check else None
    return mark is None or mark.group.how.check == item.check
