"""Counting rows by reading them, so that any of them is then quick to find. What a scan finds is kept for the run.

`Parts` cuts the work, by size or in a shuffle's units, and counts each part. Ranks can do that together. Where a cut
would change the rows or their order, `Marks` reads it in one go, and notes what is left at even steps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from hf_reshard.progress import progress, scan_warning
from hf_reshard.source.space import CutPolicy
from hf_reshard.stages.chunk import Feed, Mark
from hf_reshard.stages.stage import Stage
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import by_size
from hf_reshard.work.boxes import ALL_KEYS, ALL_SLICES, Box
from hf_reshard.work.gathering import joined_parts
from hf_reshard.work.items import Counted, Excerpt, Inside, Item, Shuffled, Stretches, Work
from hf_reshard.work.text import dump_work, load_work, name_of

if TYPE_CHECKING:
    from hf_reshard.chain.pipeline import Pipeline

MOST_MARKS = 256
_USUAL_PARTS, _PARTS_TO_A_LIMIT = 1024, 64
_FEWEST_PART_ROWS = 32


def table_for(pipeline: Pipeline, work: Work, limit: int | None, in_order: bool = False) -> Parts | Marks:
    """Its `total` is that of all rows, or at least `limit`."""
    if not all(_is_cuttable(pipeline, item, in_order) for item in work):
        return Marks(pipeline, work, limit)
    parts: Parts
    match work:
        case (Shuffled() as item,) if item.all_boxes == (Box((0, item.grid.units)),):
            parts = _ByUnits(pipeline, item, limit)
        case _:
            parts = _BySize(pipeline, work, limit)
    return parts if parts.count > 1 else Marks(pipeline, work, limit)


def _is_cuttable(pipeline: Pipeline, item: Item, in_order: bool) -> bool:
    """Whether its parts by size have its rows; and with `in_order`, in its order."""
    if item.level < pipeline.joined_level:
        return False
    if isinstance(item, Inside):
        return all(_is_cuttable(pipeline.source(item.source), inner, in_order) for inner in item.work)
    if isinstance(item, Counted):
        return item.is_exact
    return isinstance(item, Stretches | Excerpt) or (isinstance(item, Shuffled) and not in_order)


class _Table(ABC):
    def __init__(self, pipeline: Pipeline, work: Work, limit: int | None) -> None:
        self._pipeline, self._work, self._limit = pipeline, work, limit
        self._cache = pipeline.context.scan_cache
        self._name = f"{type(self).__name__} {pipeline.path} {pipeline.level} {name_of(work)}"

    @abstractmethod
    def _scan(self) -> dict[str, Any]:
        """What it finds, as JSON. That has the number of rows as "total"."""

    def total(self) -> int:
        return self._found()["total"]

    def _found(self) -> dict[str, Any]:
        """An earlier scan will do if it went as far, or to the end."""
        for limit in self._cache.limits_of(self._name):
            found = self._cache.peek(f"{self._name} {limit}")
            went_as_far = limit is None or (self._limit is not None and limit >= self._limit)
            if went_as_far or found["total"] < limit:
                return found
        found = self._cache.get(f"{self._name} {self._limit}", self._scan)
        self._cache.limits_of(self._name).append(self._limit)
        return found

    def _open(self, work: Work) -> Stage:
        return self._pipeline.open(work, self._pipeline.context.for_a_scan())

    def _read_between(self, work: Work, lo: int, hi: int | None) -> Work:
        """Rows `lo` to `hi` of some work, found by reading it."""
        stage = self._open(work)
        feed = Feed(stage.chunks())
        start = _mark_after(feed, lo)
        return stage.work(start, None if hi is None else _mark_after(feed, hi - lo))

    def _warn_if_long(self) -> None:
        if self._limit is None:
            size = by_size.size_of(self._pipeline, self._work) >> SHIFT
            scan_warning(size // max(self._cache.team_size, 1), "counting rows through a filter or function")


def _mark_after(feed: Feed, rows: int) -> Mark:
    mark = None
    while rows and (chunk := feed.some(rows)):
        mark, rows = chunk.end, rows - len(chunk)
    return mark


class Marks(_Table):
    def _scan(self) -> dict[str, Any]:
        return next(self._cache.together(lambda _: self._read(), 1))

    def _read(self) -> dict[str, Any]:
        """The marks are at even steps, which double whenever there are too many."""
        self._warn_if_long()
        stage, limit = self._open(self._work), self._limit
        marks: list[tuple[int, Mark]] = [(0, None)]  # each with the number of rows before it
        total, step, last = 0, 16, None
        with progress("Counting rows", limit, " rows") as bar:
            if limit != 0:
                for chunk in stage.chunks():
                    rows = len(chunk) if limit is None else min(len(chunk), limit - total)
                    while (total + rows) // step > MOST_MARKS:
                        marks, step = marks[::2], 2 * step
                    due = range(marks[-1][0] + step, total + rows + 1, step)
                    marks += [(row, chunk.after(row - total - 1)) for row in due]
                    total, last = total + rows, chunk.after(rows - 1)
                    bar.update(rows)
                    del chunk
                    if total == limit:
                        break
        if marks[-1][0] < total:
            marks.append((total, last))
        return {
            "total": total,
            "rows": [row for row, _ in marks],
            "rests": [dump_work(stage.work(mark, None)) for _, mark in marks],
            "all": dump_work(stage.work(None, last)) if total else [],
        }

    def between(self, lo: int, hi: int | None) -> Work:
        found = self._found()
        if (lo, hi) == (0, found["total"]):
            return load_work(found["all"])
        number = bisect_right(found["rows"], lo) - 1
        row, rest = found["rows"][number], load_work(found["rests"][number])
        if hi is None:
            return rest if row == lo else self._read_between(rest, lo - row, None)
        # This reads all those rows, and every epoch asks for the same.
        name = f"{self._name} rows {lo} to {hi}"
        return load_work(self._cache.get(name, lambda: dump_work(self._read_between(rest, lo - row, hi - row))))


class Parts(_Table):
    count: int  # of its parts, when all rows are wanted

    @abstractmethod
    def _parts(self, first: int, stop: int, count: int) -> Work:
        """Parts `first` to `stop` of `count`."""

    def _count_for_scan(self) -> int:
        return self.count

    def _rows_of(self, numbers: range, count: int, most: int | None) -> Iterator[int]:
        """How many rows each of some parts has, up to `most`."""

        def rows_of(place: int) -> int:
            return self._rows_in(self._parts(numbers[place], numbers[place] + 1, count), most)

        return self._cache.together(rows_of, len(numbers))

    def _rows_in(self, part: Work, most: int | None) -> int:
        if all(_is_counted_unread(self._pipeline, item) for item in part):
            return self._pipeline.count(part, most)
        total = 0
        for chunk in self._open(part).chunks():
            total += len(chunk)
            if most is not None and total >= most:
                return most
        return total

    def _scan(self) -> dict[str, Any]:
        """With a limit, a team counts the parts in rounds, which are so small that little is read in vain."""
        self._warn_if_long()
        count, limit, team = self._count_for_scan(), self._limit, self._cache.team_size
        rows, total = list[int](), 0
        with progress("Counting rows", limit, " rows") as bar:
            while len(rows) < count and (limit is None or total < limit):
                stop = count if limit is None else min(len(rows) + _round_size(rows, limit - total, team), count)
                for own in self._rows_of(range(len(rows), stop), count, limit and limit - total):
                    rows.append(own)
                    total += own
                    bar.update(own)
                    if limit is not None and total >= limit:
                        break
        return {"total": total, "rows": rows, "count": count}

    def between(self, lo: int, hi: int | None) -> Work:
        found = self._found()
        rows, count = found["rows"], found["count"]
        starts = [0, *accumulate(rows)]

        def inside(number: int, start: int, stop: int | None) -> Work:
            part = self._parts(number, number + 1, count)
            was_read_whole = number < len(rows) - 1 or self._limit is None
            if not start and (stop is None or (stop == rows[number] and was_read_whole)):
                return part
            return self._read_between(part, start, stop)

        first = min(bisect_right(starts, lo), len(rows)) - 1
        last = count if hi is None else bisect_left(starts, hi) - 1
        if hi is not None and first == last:
            return inside(first, lo - starts[first], hi - starts[first])
        head = inside(first, lo - starts[first], None)
        middle = self._parts(first + 1, last, count) if first + 1 < last else ()
        tail = () if hi is None else inside(last, 0, hi - starts[last])
        return joined_parts(head + middle + tail)


def _round_size(counted: list[int], wanted: int, team: int) -> int:
    """How many more parts to count, for `wanted` more rows. Rounds double while the end seems far off."""
    if not team:
        return 1
    likely = wanted * len(counted) // max(sum(counted), 1)
    return max(min(likely // 2, len(counted)), len(counted) // 8, team)


class _BySize(Parts):
    def __init__(self, pipeline: Pipeline, work: Work, limit: int | None) -> None:
        super().__init__(pipeline, work, limit)
        estimate = pipeline.size_estimate()
        self._size, self._row_size = by_size.size_of(pipeline, work), estimate.row
        self._most_parts = max(self._size // max(estimate.unit, _FEWEST_PART_ROWS * estimate.row), 1)
        self.count = min(self._most_parts, _USUAL_PARTS)

    def _count_for_scan(self) -> int:
        """With a limit, the rows that are wanted lie in several parts."""
        enough = self._size * _PARTS_TO_A_LIMIT // (self._limit * self._row_size) if self._limit else 0
        return max(min(enough, self._most_parts), self.count)

    def _parts(self, first: int, stop: int, count: int) -> Work:
        policy = CutPolicy(2 * self._size // count, firm=True)
        return by_size.cut(self._pipeline, self._work, Fraction(first, count), Fraction(stop, count), policy)


class _ByUnits(Parts):
    def __init__(self, pipeline: Pipeline, item: Shuffled, limit: int | None) -> None:
        super().__init__(pipeline, (item,), limit)
        self._item, self.count = item, item.grid.units

    def _parts(self, first: int, stop: int, count: int) -> Work:
        return (self._item.with_boxes((Box((first, stop)),)),)

    def _rows_of(self, numbers: range, count: int, most: int | None) -> Iterator[int]:
        """A source's units are the same in every epoch, so all are counted just once, in the order of the files."""
        pipeline, item = self._pipeline, self._item
        if most is not None or item.grid.selection or item.grid.rows_of:
            return super()._rows_of(numbers, count, most)
        units = pipeline.at(item.level).units(item)
        in_file_order = sorted(numbers, key=lambda unit: units.intervals(unit, ALL_SLICES))

        def rows_of(place: int) -> int:
            return self._rows_in(self._parts(in_file_order[place], in_file_order[place] + 1, count), None)

        name = f"units {pipeline.path} {pipeline.level} {name_of((Shuffled(replace(item.grid, seed=0)),))}"
        rows = self._cache.get(name, lambda: list(self._cache.together(rows_of, count)))
        by_unit = dict(zip(in_file_order, rows, strict=True))
        return (by_unit[unit] for unit in numbers)


def _is_counted_unread(pipeline: Pipeline, item: Item) -> bool:
    """Whether it is boxes that footers or newlines can count."""
    if not isinstance(item, Shuffled) or item.grid.selection or item.level < pipeline.counted_level:
        return False
    has_all_keys = all(box.keys == ALL_KEYS for box in item.all_boxes)
    return has_all_keys and pipeline.at(item.level).units(item).space.countable
