"""Where a grid's units and slices lie, and how many of them there should be.

The numbers here decide order, and so which rows `shuffle().take(n)` selects. No saved state depends on them.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np

from hf_reshard.errors import warn
from hf_reshard.formats.base import Interval
from hf_reshard.sizes import KIB, MIB, POOL_BYTES, format_size
from hf_reshard.source.space import CutPolicy, Located, SizeEstimate, Space, apart_from_rows
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.boxes import ALL_KEYS, ALL_SLICES, SLICES, Box, Range, common, folded, keys_of, length, unit_order
from hf_reshard.work.items import Grid, Shuffled
from hf_reshard.work.shares import Sharding

_SMALLEST_POOL_BYTES = 128 * KIB

# A batch's variety follows the number of units that the whole job has open.
_JOB_PLACES, _MOST_PLACES = 2048, 1024
_HEAVY_JOB_PLACES, _MOST_HEAVY_PLACES = 600, 64  # each takes megabytes, and a resume reads it from its start
_FEWEST_PLACES = 8
_OPEN_BYTES = 208 * MIB  # for all that a consumer has open. It holds even where that leaves fewer places.
_MOST_COMPACT_PLACES = 256  # at 1,024, opening a token file's slices took five times as long as packing them

_FEWEST_UNITS, _MOST_UNITS = 128, 2**18
_MOST_POOL_SLICES = 2**48  # more than any grid has, and a number that JSON keeps exact
_FEWEST_UNIT_ROWS = 16
_SMALL_UNIT_BYTES, _USUAL_UNIT_BYTES = 64 * KIB, MIB  # small ones, until there are enough for all places
_UNITS_A_HEAVY_FILE = 16  # each may have to read the file's footer
_WHOLE_UNITS = 4  # a row group or compressed file of up to this many units is not cut
_MOST_MEASURED_UNITS = 128  # those make units uneven; among more than this, it evens out


def unit_count(size: int, estimate: SizeEstimate, sharding: Sharding) -> int:
    """It follows from sizes alone, so it is the same in every layout."""
    stored = size >> SHIFT
    if sharding != Sharding():
        wanted = sharding.count(stored)
    else:
        small = _SMALL_UNIT_BYTES * (4 if estimate.is_compact else 1)
        wanted = max(min(stored // small, _JOB_PLACES), stored // _USUAL_UNIT_BYTES, _FEWEST_UNITS)
        if estimate.is_heavy:
            wanted = max(wanted, min(estimate.files, _JOB_PLACES))
            wanted = min(wanted, max(_UNITS_A_HEAVY_FILE * estimate.files, _JOB_PLACES))
    smallest = max(estimate.unit, _FEWEST_UNIT_ROWS * estimate.row, 1)
    return max(min(wanted, round(size / smallest), _MOST_UNITS), 1)


def most_places(space: Space, consumers: int) -> int:
    """How many units a consumer has open."""
    estimate = space.size_estimate()
    in_job, most = (_HEAVY_JOB_PLACES, _MOST_HEAVY_PLACES) if estimate.is_heavy else (_JOB_PLACES, _MOST_PLACES)
    if estimate.is_compact:
        most = _MOST_COMPACT_PLACES
    if each := space.holding().open_bytes:
        most = min(most, max(_OPEN_BYTES // each, 1))
    return min(max(math.ceil(in_job / consumers), _FEWEST_PLACES), most)


class Units:
    """A grid over a space. Units are named by their number in the permuted order."""

    def __init__(self, grid: Grid, space: Space) -> None:
        self.grid, self.space = grid, space
        self._selected = grid.selection.all_boxes if grid.selection else ()
        self._parent = Units(grid.selection.grid, space) if grid.selection else None
        self._starts = [0, *accumulate(hi - lo for lo, hi in grid.intervals)]  # with the intervals laid end to end
        self._edge = lru_cache(maxsize=4 * _MOST_PLACES)(self._find_edge)

    @cached_property
    def _order(self) -> np.ndarray:
        """Each unit's number in the order of the files, or in the parent grid."""
        order = unit_order(self.grid.seed, self.grid.units)
        return touched_units(self._selected)[order] if self._parent else order

    @cached_property
    def unit_size(self) -> int:
        """On average, with the rows that a selection leaves out."""
        if self._parent:
            return self._parent.unit_size
        return max(sum(self.space.size(*interval) for interval in self.grid.intervals) // self.grid.units, 1)

    @cached_property
    def all_slices(self) -> Range:
        """Those that may hold a row."""
        return _hull([box.slices for box in self._selected]) if self._parent else ALL_SLICES

    @cached_property
    def density(self) -> float:
        """The part of the rows in `all_slices` that are selected."""
        if not self._parent:
            return 1.0
        selected = sum((box.units[1] - box.units[0]) * box.part_of_a_unit for box in self._selected)
        return self._parent.density * selected / (self.grid.units * Box((0, 1), self.all_slices).part_of_a_unit)

    def relative_sizes(self) -> np.ndarray | float:
        """Of each unit, where they are few and uneven."""
        if self.grid.units > _MOST_MEASURED_UNITS or not self.space.size_estimate().unit:
            return 1.0
        intervals = (self.intervals(unit, ALL_SLICES) for unit in range(self.grid.units))
        return np.array([sum(self.space.size(*one) for one in own) / self.unit_size for own in intervals]) + 1e-9

    def pool_shape(self, item: Shuffled, consumers: int, memory: float) -> tuple[int, int]:
        """The `places` and `slices` of its pools, for a reading that has the part `memory` of a consumer's."""
        estimate = self.space.size_estimate()
        expansion = 1.0 if estimate.is_compact else estimate.expansion * self.space.holding().swelling
        size = int(max(POOL_BYTES * memory, _SMALLEST_POOL_BYTES) / expansion) << SHIFT
        if item.buffer_size:
            size = min(size, item.buffer_size * estimate.row)
        places = self._places(item, consumers, memory, size // estimate.row)
        slices = min(max(size * SLICES // self.unit_size, 1), _MOST_POOL_SLICES)
        # Open units read about a pool ahead. So two pools' rows take no more memory as one, which is thrice as fast.
        in_all = sum(length(box.units) * length(box.slices) for box in item.all_boxes)
        is_one_pool = in_all <= 2 * slices and not item.buffer_size and not estimate.is_heavy
        if slices < in_all and not item.open_units:
            self._warn_of_few_places(item, consumers, slices // SLICES)
        return places, max(in_all, slices) if is_one_pool else slices

    def _warn_of_few_places(self, item: Shuffled, consumers: int, whole_units: int) -> None:
        """A pool mixes the units that are open, or else the `whole_units` that fit in it."""
        most = max(most_places(self.space, consumers), whole_units)
        if most * consumers < _FEWEST_PLACES and most < len(touched_units(item.all_boxes)):
            each = format_size(self.space.holding().open_bytes)
            warn(
                f"reading at one place of these files takes {each}, so a shuffle mixes only {most} at a time; use more "
                "workers, pass max_buffer_input_shards= if memory allows, or export() the rows in smaller files"
            )

    def _places(self, item: Shuffled, consumers: int, memory: float, pool_rows: int) -> int:
        units = len(touched_units(item.all_boxes))
        usual = min(most_places(self.space, consumers), max(pool_rows, _FEWEST_PLACES) / memory)
        places = max(round((item.open_units or usual) * memory), 1)
        if units <= places:
            return places
        # Units are opened in equal numbers, or the epoch would end on the few that are left over, and mix badly.
        turns = math.ceil(units / places)
        return math.ceil(units / turns)

    def intervals(self, unit: int, slices: Range) -> list[Interval]:
        """Where some slices of a unit lie."""
        number = self._order.item(unit)
        if self._parent:
            return self._parent.intervals(number, common(slices, _hull([box.slices for box in self._boxes_of(number)])))
        first, last = self._edge(number), self._edge(number + 1)
        lo, hi = (first + (last - first) * edge // SLICES for edge in slices)
        found = []
        while lo < hi:
            index = bisect_right(self._starts, lo) - 1
            interval, stop = self.grid.intervals[index], min(hi, self._starts[index + 1])
            shift = interval[0] - self._starts[index]
            found.append((apart_from_rows(lo + shift, interval), apart_from_rows(stop + shift, interval)))
            lo = stop
        return found

    def _find_edge(self, number: int) -> int:
        """Where a unit begins, with the intervals laid end to end. It is moved to a row group's edge if one is near."""
        if number == self.grid.units:
            return self._starts[-1]
        point = Fraction(self._starts[-1] * number, self.grid.units)
        index = bisect_right(self._starts, point) - 1
        lo, hi = self.grid.intervals[index]
        inside = (point - self._starts[index]) / (hi - lo)
        policy = CutPolicy(_WHOLE_UNITS * self.unit_size, firm=True)
        return self._starts[index] + self.space.cut(lo, hi, inside, inside, policy)[0] - lo

    def _boxes_of(self, parents_unit: int) -> list[Box]:
        return [box for box in self._selected if box.units[0] <= parents_unit < box.units[1]]

    def selected(self, unit: int, found: Located) -> np.ndarray:
        """For some rows of a unit, whether each is in the grid's selection."""
        if not self._parent:
            return np.ones(len(found.offsets), bool)
        number = self._order.item(unit)
        mask = np.zeros(len(found.offsets), bool)
        for box in self._boxes_of(number):
            if intervals := self._parent.intervals(number, box.slices):
                rows = slice(found.rows_before(intervals[0][0]), found.rows_before(intervals[-1][1]))
                if box.keys == ALL_KEYS:
                    mask[rows] = True
                else:
                    keys = keys_of(self._parent.grid.seed, folded(found.first, found.offsets[rows]))
                    mask[rows] |= (box.keys[0] <= keys) & (keys < box.keys[1])
        return mask & self._parent.selected(number, found)


def touched_units(boxes: tuple[Box, ...]) -> np.ndarray:
    return np.unique(np.concatenate([np.arange(*box.units) for box in boxes]))


def _hull(ranges: list[Range]) -> Range:
    return min(lo for lo, _ in ranges), max(hi for _, hi in ranges)
