"""Counting work's rows, and finding some by their numbers. `take`, `skip`, `even=` and sizes all rest on these two.

Where the steps give one row for each row, the items themselves answer: by arithmetic, footers or newlines. Otherwise
the rows must be read, once, into one of the tables in `tables.py`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, TypeGuard

from hf_reshard.chain.tables import table_for
from hf_reshard.chain.token_index import TokenIndex
from hf_reshard.formats.base import Interval
from hf_reshard.source.scan import Scan
from hf_reshard.source.space import Space
from hf_reshard.stages.orders import apportion
from hf_reshard.work.boxes import ALL_KEYS, Box
from hf_reshard.work.dealing import has_equal_passes, one_pass
from hf_reshard.work.items import (
    Buffered,
    Counted,
    Even,
    Excerpt,
    Inside,
    Item,
    Lanes,
    Limited,
    Mix,
    Passes,
    Quota,
    Shuffled,
    Spare,
    Stretches,
    Trimmed,
    Work,
    is_endless,
)
from hf_reshard.work.shares import RoundRobin

if TYPE_CHECKING:
    from hf_reshard.chain.pipeline import Pipeline


def endless_count() -> ValueError:
    return ValueError("this needs the number of rows, and repeat(None) has no end; take(n) rows first")


def _runs(pipeline: Pipeline, work: Work) -> list[Work]:
    """Each item that can answer for itself, and each run of those whose rows a later step changes in number."""
    runs: list[Work] = []
    for answers, run in groupby(work, lambda item: item.level >= pipeline.counted_level):
        items = tuple(run)
        runs += [(item,) for item in items] if answers else [items]
    return runs


def count(pipeline: Pipeline, work: Work, limit: int | None) -> int:
    if limit is None and is_endless(work):
        raise endless_count()
    total = 0
    for run in _runs(pipeline, work):
        if total == limit:
            break
        total += _count_run(pipeline, run, None if limit is None else limit - total)
    return total


def _count_run(pipeline: Pipeline, run: Work, limit: int | None) -> int:
    item, counter = run[0], pipeline.at(pipeline.counted_level)
    rows = _count_item(pipeline.at(item.level), item, limit) if item.level >= counter.level else None
    if rows is None:
        counter = pipeline.at(max(item.level, counter.level))
        rows = (TokenIndex.of(counter, run) or table_for(counter, run, limit)).total()
    return rows if limit is None else min(rows, limit)


def _count_item(pipeline: Pipeline, item: Item, limit: int | None) -> int | None:
    """None if only reading can tell."""
    match item:
        case Stretches() if pipeline.space.countable:
            return _advance(pipeline, pipeline.space, item.intervals, limit)[1]
        case Shuffled():
            return _count_boxes(pipeline, item, limit)
        case Counted(is_exact=False):
            known = [rows for rows in (item.rows, limit) if rows is not None]
            return pipeline.count(item.work, min(known, default=None))
        case Limited():
            return item.rows
        case Excerpt():
            return item.stop - item.start
        case Spare():
            return 0
        case Buffered() | Trimmed():
            return pipeline.count(item.work, limit)
        case Inside():
            return pipeline.source(item.source).count(item.work, limit)
        case Lanes():
            return sum(pipeline.count(lane.work, limit) for lane in item.sources)
        case Mix() if pipeline.root.gives_all(item):
            return sum(pipeline.source(source.number).count(source.work, limit) for source in item.sources)
        case Passes(rows=int(rows), stop=int(stop)):
            return RoundRobin.rows_of(item.share, stop * rows) - RoundRobin.rows_of(item.share, item.first * rows)
        case Passes() if has_equal_passes(pipeline, item):
            rows = pipeline.count(item.work, limit)
            if item.stop is not None:
                return rows * (item.stop - item.first)
            return limit if rows else 0
    return None


def _count_boxes(pipeline: Pipeline, item: Shuffled, limit: int | None) -> int | None:
    grid, boxes, units = item.grid, item.all_boxes, pipeline.units(item)
    if grid.selection and boxes == (Box((0, grid.units), units.all_slices),):
        return pipeline.count((replace(grid.selection, level=item.level),), limit)
    if grid.selection or not units.space.countable or any(box.keys != ALL_KEYS for box in boxes):
        return None
    intervals: Iterable[Interval] = grid.intervals
    if boxes != (Box((0, grid.units)),):
        intervals = (one for box in boxes for unit in range(*box.units) for one in units.intervals(unit, box.slices))
    return _advance(pipeline, units.space, intervals, limit)[1]


def _advance(pipeline: Pipeline, space: Space, intervals: Iterable[Interval], limit: int | None) -> tuple[int, int]:
    """As `Space.advance`, over several intervals. An interval of files that has been counted isn't read again."""
    known = pipeline.context.scan_cache.counts if isinstance(space, Scan) else {}
    position = total = 0
    for lo, hi in intervals:
        if total == limit:
            break
        most = None if limit is None else limit - total
        key = (pipeline.path, lo, hi)
        position, rows = hi, known.get(key)
        if rows is None or (most is not None and rows >= most):
            position, rows = space.advance(lo, hi, most)
        if rows != most:
            known[key] = rows
        total += rows
    return position, total


def between(pipeline: Pipeline, work: Work, lo: int, hi: int | None, in_order: bool, limit: int | None) -> Work:
    """As `Finder.between`."""
    limit = max(limit or 0, lo if hi is None else hi)
    runs = _runs(pipeline, work)
    found, before = list[Item](), 0
    for number, run in enumerate(runs):
        if hi is None and before >= lo:  # all the rest is wanted, and needs no count
            return (*found, *(item for later in runs[number:] for item in later))
        if hi is not None and before >= hi:
            break
        stop = None if hi is None else hi - before
        rows = _count_run(pipeline, run, limit - before)
        found += _between_in_run(pipeline, run, rows, max(lo - before, 0), stop, in_order, limit - before)
        before += rows
    return tuple(found)


def _between_in_run(
    pipeline: Pipeline, run: Work, rows: int, lo: int, hi: int | None, in_order: bool, limit: int
) -> Work:
    """`rows` is the run's count, which stopped at `limit`."""
    ends_there = rows < limit and not _may_hold_more(pipeline, run)
    if hi is None:
        return () if lo >= rows and ends_there else _of_run(pipeline, run, min(lo, rows), None, in_order, limit)
    hi = min(hi, rows)
    if lo >= hi:
        return ()
    return run if (lo, hi) == (0, rows) and ends_there else _of_run(pipeline, run, lo, hi, in_order, limit)


def _may_hold_more(pipeline: Pipeline, run: Work) -> bool:
    """Whether work is left after its last row: tokens that fill no row, or the rest of a blend's longer sources."""
    return run[0].level < pipeline.joined_level or any(isinstance(item, Mix) and item.until != "all" for item in run)


def _of_run(pipeline: Pipeline, run: Work, lo: int, hi: int | None, in_order: bool, limit: int) -> Work:
    item, counter = run[0], pipeline.at(pipeline.counted_level)
    found = _of_item(pipeline.at(item.level), item, lo, hi, in_order, limit) if item.level >= counter.level else None
    if found is not None:
        return found
    counter = pipeline.at(max(item.level, counter.level))
    found = (TokenIndex.of(counter, run) or table_for(counter, run, limit, in_order)).between(lo, hi)
    if hi is not None and any(inner.level < counter.joined_level for inner in found):
        # It must not be joined with the work beside it, nor cut but between these rows.
        return (Counted(found, hi - lo, is_exact=True, level=counter.level, lap=item.lap),)
    return found


def _of_item(pipeline: Pipeline, item: Item, lo: int, hi: int | None, in_order: bool, limit: int) -> Work | None:
    """None if only reading can tell."""
    match item:
        case Stretches() if pipeline.space.countable:
            start = _advance(pipeline, pipeline.space, item.intervals, lo)[0]
            stop = pipeline.space.end if hi is None else _advance(pipeline, pipeline.space, item.intervals, hi)[0]
            return item.within(start, stop)
        case Counted():
            end = item.rows if hi is None else hi
            work = pipeline.between(item.work, lo, hi, limit=limit if item.rows is None else min(limit, item.rows))
            if hi is not None and len(work) == 1 and _is_only_a_count(work[0], item.level):
                work = work[0].work
            index = None if item.first_index is None else item.first_index + lo
            rows = None if end is None else end - lo
            is_exact = item.is_exact or hi is not None
            return (replace(item, work=work, rows=rows, first_index=index, is_exact=is_exact),)
        case Even(rows=int(rows)) if not in_order:
            work = pipeline.between(item.work, lo, hi, False, rows)
            return (replace(item, work=work, rows=(rows if hi is None else hi) - lo),)
        case Quota() if not lo and hi is not None:
            return (replace(item, rows=hi),)
        case Excerpt():
            return _of_excerpt(pipeline, item, lo, hi)
        case Inside():
            return (replace(item, work=pipeline.source(item.source).between(item.work, lo, hi, in_order, limit)),)
        case Buffered() if not in_order:
            return (replace(item, work=pipeline.between(item.work, lo, hi, False, limit)),)
        case Mix() if not in_order and pipeline.root.gives_all(item):
            return _of_sources(pipeline, item, lo, hi)
        case Passes(rows=None) if has_equal_passes(pipeline, item):
            return _of_passes(pipeline, item, lo, hi, in_order, limit)
    return None


def _is_only_a_count(item: Item, level: int) -> TypeGuard[Counted]:
    return isinstance(item, Counted) and item.level == level and item.first_index is None and not item.is_take


def _of_sources(pipeline: Pipeline, item: Mix, lo: int, hi: int | None) -> Work:
    """Each source gives its part of the rows."""
    counts = [pipeline.source(source.number).count(source.work) for source in item.sources]
    starts = apportion(counts, lo)
    stops = counts if hi is None else apportion(counts, hi)
    supplies = (
        source._replace(work=pipeline.source(source.number).between(source.work, start, stop, False, rows))
        for source, start, stop, rows in zip(item.sources, starts, stops, counts, strict=True)
    )
    return (replace(item, sources=tuple(supplies), until="all"),)


def _of_passes(pipeline: Pipeline, item: Passes, lo: int, hi: int | None, in_order: bool, limit: int) -> Work:
    """The end of a pass, whole passes, and the start of one."""
    rows = pipeline.count(item.work, limit + 1)  # if there are more, all that is wanted lies in the first pass

    def part(number: int, start: int, stop: int | None) -> Work:
        work = one_pass(pipeline, item, item.first + number)
        return pipeline.between(work, start, stop, in_order, min(rows, limit))

    if not rows:
        return ()
    first, start = divmod(lo, rows)
    last, stop = (None, 0) if hi is None else divmod(hi, rows)
    if first == last:
        return part(first, start, stop)
    head = part(first, start, None) if start else ()
    whole = replace(item, first=item.first + first + bool(start), stop=item.stop if last is None else item.first + last)
    middle = (whole,) if whole.first != whole.stop else ()
    tail = part(last or 0, 0, stop) if stop else ()
    return head + middle + tail


def first_rows(pipeline: Pipeline, work: Work, rows: int) -> Work:
    """For padding: so many of the first rows, which begin again if there are too few."""
    total = pipeline.count(work, rows)
    whole, more = divmod(rows, total) if total else (0, 0)
    return pipeline.between(work, 0, total, False) * whole + pipeline.between(work, 0, more, False)


def is_direct(pipeline: Pipeline, work: Work) -> bool:
    """Whether any row can be found by its number without reading rows."""
    for run in _runs(pipeline, work):
        item = run[0]
        if item.level < pipeline.counted_level:
            found = TokenIndex.of(pipeline.at(pipeline.counted_level), run) is not None
        elif isinstance(item, Counted | Inside):
            own = pipeline.source(item.source) if isinstance(item, Inside) else pipeline.at(item.level)
            found = is_direct(own, item.work)
        else:
            found = isinstance(item, Stretches) and pipeline.space.countable
        if not found:
            return False
    return True


def _of_excerpt(pipeline: Pipeline, item: Excerpt, lo: int, hi: int | None) -> Work:
    """The rows that it was made of are cut with it, since a change of the mix goes on from those."""
    start = item.start + lo
    stop = item.stop if hi is None else item.start + hi
    if start >= stop:
        return ()
    unread = item.unread and pipeline.at(item.level - 1).between(item.unread, lo, hi if stop < item.stop else None)
    return (replace(item, start=start, stop=stop, unread=unread),)
