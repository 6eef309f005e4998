"""A source's rows, shuffled: pool after pool, each in the order of its rows' keys. `work/boxes.py` has the picture.

A pool's rows stay undecoded. Nothing is drawn from a running generator, so a resume reads one pool again, and goes on
at a key.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from hf_reshard.formats.base import Interval
from hf_reshard.rows import Rows, interleave
from hf_reshard.sizes import MIB, POOL_BYTES
from hf_reshard.source.space import Located, Space
from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.source import SourceMark
from hf_reshard.stages.stage import Stage
from hf_reshard.storage.threads import REQUESTS_AT_ONCE, ahead
from hf_reshard.work.boxes import (
    ALL_SLICES,
    KEYS,
    SLICES,
    Box,
    Boxes,
    clipped,
    folded,
    joined_pools,
    keys_of,
    next_pool,
    short_key,
    tidied,
)
from hf_reshard.work.gathering import ascending
from hf_reshard.work.items import Shuffled, Stretches, Work
from hf_reshard.work.units import Units

_CHUNK_ROWS, _CHUNK_BYTES = 4096, 2 * MIB
_FEWEST_CHUNKS_A_POOL = 4  # a chunk may be a copy of its rows, and each of a blend's sources holds one or two


class Round(NamedTuple):
    """One pool of a reading."""

    number: int
    pool: Boxes
    later: Shuffled  # what is left after it


class PoolMark(NamedTuple):
    round: Round
    key: int  # the rows with smaller keys are given
    inner: SourceMark


def _rounds(item: Shuffled) -> Iterator[Round]:
    number = 0
    while item.all_boxes:
        if item.pool:
            pool, item = item.pool, replace(item, pool=())
        elif item.boxes:
            assert item.places and item.pool_slices
            pool, boxes = next_pool(item.boxes, item.places, item.pool_slices)
            item = replace(item, boxes=boxes)
        else:
            pool, item = item.last_pool, replace(item, last_pool=())
        yield Round(number, pool, item)
        number += 1


def _of_pools(item: Shuffled, pools: list[Boxes]) -> Work:
    """Work that gives just these pools, in one item if it can."""
    blank = replace(item, pool=(), boxes=(), last_pool=())
    if len(pools) > 1:
        joined = replace(blank, pool=pools[0], boxes=joined_pools(pools[1:-1]), last_pool=pools[-1])
        if [round.pool for round in _rounds(joined)] == pools:
            return (joined,)
    return tuple(replace(blank, pool=pool) for pool in pools if pool)


class Pools(Stage):
    def __init__(self, item: Shuffled, units: Units, space_for: Callable[[ReadContext], Space], context: ReadContext):
        if item.places is None:
            places, slices = units.pool_shape(item, context.consumers, context.memory)
            item = replace(item, places=places, pool_slices=slices)
        self._item, self._units, self._space_for, self._context = item, units, space_for, context

    def chunks(self) -> Iterator[Chunk]:
        context, item = self._context, self._item
        loader = context.left_open.pop(self._units, None) or _Loader(self._units, self._space_for, context, item)
        if context.reads_again:
            context.left_open[self._units] = loader
        chunk_bytes = min(_CHUNK_BYTES, POOL_BYTES * context.memory / _FEWEST_CHUNKS_A_POOL)
        step = int(min(max(chunk_bytes / self._units.space.size_estimate().waiting_bytes, 1), _CHUNK_ROWS))
        for round in _rounds(item):
            pool = loader.load(round)
            order = pool.order(round.pool)
            for start in range(0, len(order), step):
                rows = pool.rows(order[start : start + step])
                marks = partial(_mark, self._units.space, round, pool.places, order[start:])
                yield Chunk(rows.copied() if context.reads_again else rows, marks)
                del rows
            del pool  # it must go before the next one fills

    def work(self, start: Mark, stop: Mark) -> Work:
        item, number = self._item, 0  # what is left at `start`, and the number of its first round
        if start is not None:
            pool = tidied(clipped(start.round.pool, keys=(start.key, KEYS)))
            item = replace(start.round.later, pool=pool)
            number = start.round.number + (not pool)
        if stop is None or stop.round.number < number:
            return (item,) if stop is None and item.all_boxes else ()
        *pools, last = (round.pool for round in islice(_rounds(item), stop.round.number - number + 1))
        return _of_pools(item, [*pools, clipped(last, keys=(0, stop.key))])

    def row(self, before: Mark, after: Mark) -> Work:
        if self._item.level:
            return self.work(before, after)
        return (Stretches(((after.inner.position, after.inner.position + 1),), lap=self._item.lap),)


class _Places(NamedTuple):
    """Of a pool's rows, in the order in which they were read."""

    keys: np.ndarray
    offsets: np.ndarray
    firsts: list[int]  # as in `Located`, for each part that was read
    ends: np.ndarray  # how many rows there are up to the end of each part


def _mark(space: Space, round: Round, places: _Places, order: np.ndarray, row: int) -> PoolMark:
    number = order.item(row)
    position = places.firsts[places.ends.searchsorted(number, "right")] + places.offsets.item(number)
    key = KEYS if row + 1 == len(order) else short_key(places.keys.item(number), places.keys.item(order.item(row + 1)))
    return PoolMark(round, key, SourceMark(position, space))


class _Pool:
    """The rows of some boxes, whatever their keys."""

    def __init__(self, seed: int, by_box: list[list[Located]]) -> None:
        parts = [part for own in by_box for part in own]
        sizes = [len(part.offsets) for part in parts]
        self._box_ends = np.cumsum([sum(len(part.offsets) for part in own) for own in by_box]).tolist()
        nothing = np.empty(0, np.uint64)
        keys = keys_of(seed, np.concatenate([nothing, *(folded(part.first, part.offsets) for part in parts)]))
        offsets = np.concatenate([nothing, *(part.offsets for part in parts)])
        self.places = _Places(keys, offsets, [part.first for part in parts], np.cumsum(sizes))
        # Rows of one family, such as lines of JSON, are joined in one strand.
        families: dict[Hashable, int] = {}
        strand_of = [families.setdefault(part.rows.family, len(families)) for part in parts]
        members: list[list[Rows]] = [[] for _ in families]
        for strand, part in zip(strand_of, parts, strict=True):
            members[strand].append(part.rows)
        self._strands = [first.joined(later).compacted() for first, *later in members]
        if len(members) > 1:
            self._strand_of = np.repeat(strand_of, sizes)
            self._number_in_strand = np.empty(len(keys), np.intp)
            for strand, rows in enumerate(self._strands):
                self._number_in_strand[self._strand_of == strand] = np.arange(len(rows))

    def order(self, boxes: Boxes) -> np.ndarray:
        """The numbers of the rows that have the boxes' keys, by key."""
        keys, wanted, start = self.places.keys, [], 0
        for box, stop in zip(boxes, self._box_ends, strict=True):
            wanted.append((box.keys[0] <= keys[start:stop]) & (keys[start:stop] < box.keys[1]))
            start = stop
        numbers = np.flatnonzero(np.concatenate(wanted))
        return numbers[np.argsort(keys[numbers])]

    def rows(self, numbers: np.ndarray) -> Rows:
        if len(self._strands) == 1:
            return self._strands[0].take(numbers)
        used, order = np.unique(self._strand_of[numbers], return_inverse=True)
        inner = self._number_in_strand[numbers]
        return interleave([self._strands[strand].take(inner[order == n]) for n, strand in enumerate(used)], order)


@dataclass
class _OpenUnit:
    """A unit that is being read, some slices at a time."""

    found: Iterator[Located]
    next_slice: int
    last_slice: int  # where the reading ends
    waiting: list[Located] = field(default_factory=list)  # rows that were read, and lie in later slices

    def until(self, position: int) -> list[Located]:
        parts = []
        while (part := self.waiting.pop() if self.waiting else next(self.found, None)) is not None:
            before = part.rows_before(position)
            if before:
                parts.append(part.part(0, before))
            if before < len(part.offsets):
                self.waiting.append(part.part(before, len(part.offsets)))
                break
        return parts


class _Loader:
    """Reads pools. It keeps units open from one to the next, so that a compressed file is read once."""

    def __init__(self, units: Units, space_for: Callable[[ReadContext], Space], context: ReadContext, item: Shuffled):
        self._units, self._keeps_last = units, context.reads_again
        self._space = space_for(context.but(held=True))  # for units that end in the pool
        self._crowded = space_for(context.but(held=True, streams=context.streams * (item.places or 1)))
        self._open: dict[int, _OpenUnit] = {}
        self._last: tuple[list[Box], _Pool] | None = None  # after a group that was read again

    def load(self, round: Round) -> _Pool:
        shape = [Box(box.units, box.slices) for box in round.pool]
        last = self._last
        self._last = None
        if last and last[0] == shape:
            pool = last[1]
        else:
            del last
            readings = [list(self._readings(box, round.later.all_boxes)) for box in round.pool]
            depth = REQUESTS_AT_ONCE if self._space.is_remote else 0
            found = ahead(lambda read: read(), (read for own in readings for read in own), depth)
            pool = _Pool(self._units.grid.seed, [[part for _ in own for part in next(found)] for own in readings])
        if self._keeps_last and not round.later.all_boxes:
            self._last = shape, pool
        return pool

    def _readings(self, box: Box, later: Boxes) -> Iterator[Callable[[], list[Located]]]:
        units = self._units
        needs_no_open_units = box.slices == ALL_SLICES or units.space.size_estimate().is_compact
        if needs_no_open_units and not units.grid.selection:  # then neighbours are one reading
            intervals = (one for unit in range(*box.units) for one in units.intervals(unit, box.slices))
            yield from (partial(self._whole, one) for run in ascending(intervals) for one in run)
            return
        last_slice = box.slices[1]
        for other in later:
            if other.slices[0] == last_slice and other.units[0] < box.units[1] and box.units[0] < other.units[1]:
                last_slice = other.slices[1]
        if units.space.size_estimate().is_heavy and self._keeps_last:  # whoever follows may go on with them
            last_slice = SLICES
        yield from (partial(self._some_slices, unit, box, last_slice) for unit in range(*box.units))

    def _whole(self, interval: Interval) -> list[Located]:
        return list(self._space.read([interval]))

    def _some_slices(self, unit: int, box: Box, last_slice: int) -> list[Located]:
        units, (first, stop) = self._units, box.slices
        reading = self._open.pop(unit, None)
        if reading is None or reading.next_slice != first or reading.last_slice < stop:
            intervals = units.intervals(unit, (first, last_slice))
            reading = _OpenUnit(self._crowded.read(intervals) if intervals else iter(()), first, last_slice)
        intervals = units.intervals(unit, box.slices)
        parts = reading.until(intervals[-1][1]) if intervals else []
        if stop < reading.last_slice:
            reading.next_slice, self._open[unit] = stop, reading
        if not units.grid.selection:
            return parts
        masks = [(part, units.selected(unit, part)) for part in parts]
        return [part.take(np.flatnonzero(mask)) for part, mask in masks if mask.any()]
