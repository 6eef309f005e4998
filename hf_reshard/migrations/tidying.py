"""An earlier state comes apart in many small items. These put them together."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from hf_reshard.storage.files import SHIFT
from hf_reshard.work.boxes import Box
from hf_reshard.work.finder import Finder
from hf_reshard.work.gathering import ascending, gathered
from hf_reshard.work.items import Inside, Item, Mix, Passes, Shuffled, Stretches, Supply, Work, in_lap, is_endless

_LISTED_PASSES = 64
_MOST_UNITS, _SMALLEST_UNIT = 2048, 16 << SHIFT


def compacted(work: Work) -> Work:
    """The same rows in fewer items, and in any order."""
    families: dict[Hashable, list[Item]] = {}
    for number, item in enumerate(work):
        family = _family(item)
        key = number if family is None else (type(item).__name__, item.level, item.lap, family)
        families.setdefault(key, []).append(item)
    return tuple(one for items in families.values() for one in _merged(items))


def _family(item: Item) -> Hashable:
    """None for an item that stays as it is."""
    match item:
        case Stretches():
            return True
        case Inside():
            return item.source
        case Mix(until="all"):
            return item.weights
        case Shuffled() if item.grid.rows_of and item.all_boxes == (Box((0, item.grid.units)),):
            return item.grid.rows_of
    return None


def _merged(items: list[Any]) -> Work:
    first = items[0]
    match first:
        case Stretches():
            runs = ascending(interval for item in items for interval in item.intervals)
            return tuple(replace(first, intervals=run) for run in runs)
        case Inside():
            return (replace(first, work=compacted(tuple(inner for item in items for inner in item.work))),)
        case Mix(until="all"):
            works: dict[int, Work] = {}
            for source in (source for item in items for source in item.sources):
                works[source.number] = works.get(source.number, ()) + source.work
            return (replace(first, sources=tuple(Supply(number, compacted(own)) for number, own in works.items())),)
        case Shuffled() if _family(first):
            found = []
            for run in ascending(interval for item in items for interval in item.grid.intervals):
                units = min(max(sum(hi - lo for lo, hi in run) // _SMALLEST_UNIT, 1), _MOST_UNITS)
                grid = replace(first.grid, intervals=run, units=units)
                found.append(replace(first, grid=grid, boxes=(Box((0, units)),)))
            return tuple(found)
    return tuple(items)


def with_one_end(finder: Finder, work: Work) -> Work:
    """Endless pieces were read in turns. Now work is read in order, so they become one."""
    return gathered(finder, work) if is_endless(work[:-1]) else work


def whole_passes(laps: range, work_of: Callable[[int], Work], level: int, keeps_apart: bool, in_order: bool) -> Work:
    """Of a consumer's passes, which may be millions, only the first few are spelt out.

    The others all get its rows of the last. They begin at a round number, on which consumers agree without talking.
    With `keeps_apart`, a step that joins rows begins anew in each pass.
    """
    later = laps.stop if in_order else min(-(-(laps.start or 1) // _LISTED_PASSES) * _LISTED_PASSES, laps.stop)
    found = list[Item]()
    for lap in range(laps.start, later):
        work = in_lap(work_of(lap), lap)
        found += [Passes(work, lap, lap + 1, level=level)] if work and keeps_apart and not in_order else work
    if later < laps.stop and (work := in_lap(work_of(laps.stop - 1), 0)):
        found.append(Passes(work, later, laps.stop, level=level))
    return tuple(found)
