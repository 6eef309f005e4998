"""The same rows in another order.

A shuffle goes down to the source wherever it can, so that rows are mixed before any function sees them, and no order
depends on what a filter keeps. Rows that a step has made of several have no position. They are mixed in a buffer.
"""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from hf_reshard.seeds import small_seed
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.boxes import Box
from hf_reshard.work.by_size import size_of
from hf_reshard.work.finder import Finder
from hf_reshard.work.items import (
    Buffered,
    Counted,
    Earlier,
    Even,
    Excerpt,
    Grid,
    Inside,
    Item,
    Lanes,
    Mix,
    Passes,
    Quota,
    Shuffled,
    Spare,
    Stretches,
    Supply,
    Work,
    in_lap,
    is_endless,
    is_shuffled,
    walk,
    with_sources,
)
from hf_reshard.work.shares import Sharding
from hf_reshard.work.units import touched_units, unit_count

# A buffer's rows must all be made before its first is given, and again at a resume, so it is smaller than a pool.
_BUFFER_BYTES, _FEWEST_BUFFER_ROWS, _MOST_BUFFER_ROWS = 16 * MIB, 16, 10_000
_LARGEST_BUFFER_BYTES = 96 * MIB


class Mixing(NamedTuple):
    """A shuffle's settings."""

    seed: int
    buffer_size: int | None = None
    open_units: int | None = None
    sharding: Sharding = Sharding()
    sources: int = 1  # how many share the memory

    def seeded(self, *parts: object) -> "Mixing":
        return self._replace(seed=small_seed(self.seed, *parts))


def shuffled(finder: Finder, work: Work, how: Mixing) -> Work:
    """Each pass is shuffled by itself."""
    if len(work) == 1 and isinstance(work[0], Buffered):
        return shuffled(finder, work[0].work, how.seeded(work[0].seed))
    if any(item.level < finder.unshuffled_level and not isinstance(item, Spare) for item in work):
        return _buffered(finder, work, how)
    found: list[Item] = []
    for (lap, is_concatenated), run in groupby(work, lambda item: (item.lap, isinstance(item, Inside))):
        items, own = tuple(run), how.seeded(lap)
        if is_concatenated:
            found += in_lap(_mixed_parts(finder.at(0), items, own), lap)
        else:
            found += (one for item in items for one in _shuffled(finder, item, own))
    makes_groups = any(item.level < finder.joined_level and not isinstance(item, Spare) for item in found)
    return _buffered(finder, tuple(found), how) if makes_groups else tuple(found)


def _shuffled(top: Finder, item: Item, how: Mixing) -> Work:
    finder = top.at(item.level)
    match item:
        case Stretches():
            size = size_of(finder, (item,))
            grid = Grid(how.seed, unit_count(size, finder.size_estimate(), how.sharding), item.intervals)
            return (_whole(finder, grid, item, how),)
        case Shuffled():
            return (_regridded(finder, item, how),)
        case Mix():
            inner = how._replace(sources=how.sources * len(item.sources))
            return (with_sources(item, lambda n, work: shuffled(finder.source(n), work, inner.seeded(n))),)
        case Passes() if item.share:
            return (replace(item, then_shuffled=how[:3]),)
        case Passes() | Even():
            return (replace(item, work=shuffled(finder, item.work, how)),)
        case Counted() if not is_fixed(finder, item):
            return shuffled(finder, in_any_order(finder, item), how)
        case Counted():
            return _by_number(_where_fixed(top, item), item, how)
        case Buffered():
            return shuffled(finder, (item,), how)
        case Spare():
            return (item,)
    return _buffered(finder, (item,), how)


def _whole(finder: Finder, grid: Grid, old: Item, how: Mixing) -> Shuffled:
    item = Shuffled(grid, buffer_size=how.buffer_size, open_units=how.open_units, level=finder.level, lap=old.lap)
    return replace(item, boxes=(Box((0, grid.units), finder.units(item).all_slices),))


def _regridded(finder: Finder, item: Shuffled, how: Mixing) -> Shuffled:
    """Boxes that are only a part of their grid become the selection of a new one."""
    grid, seed = item.grid, small_seed(item.grid.seed, how.seed)
    if item.all_boxes == (Box((0, grid.units), finder.units(item).all_slices),):
        return _whole(finder, replace(grid, seed=seed), item, how)
    selection = Shuffled(grid, boxes=item.all_boxes)
    return _whole(finder, Grid(seed, len(touched_units(item.all_boxes)), selection=selection), item, how)


def _mixed_parts(finder: Finder, parts: Work, how: Mixing) -> Work:
    """A concatenation becomes a blend of its parts, weighed so that they end together."""
    works: dict[int, Work] = {}
    for part in parts:
        assert isinstance(part, Inside)
        works[part.source] = works.get(part.source, ()) + part.work
    rows = {number: _likely_rows(finder.source(number), work) for number, work in works.items()}
    weights = tuple(rows.get(number, 0) / sum(rows.values()) for number in range(max(rows) + 1))
    mix = Mix(tuple(Supply(number, works[number]) for number in sorted(works)), "all", weights=weights)
    return _shuffled(finder, mix, how)


def _likely_rows(finder: Finder, work: Work) -> float:
    return max(size_of(finder, work) / finder.size_estimate().row, 1)


def is_fixed(finder: Finder, item: Counted) -> bool:
    """Whether its rows would be others if its work were read in another order."""
    is_zipped = any(isinstance(inner, Mix) and inner.until == "zipped" for inner in item.work)
    return item.first_index is not None or is_zipped or any(inner.level < finder.joined_level for inner in item.work)


def _where_fixed(top: Finder, item: Counted) -> Finder:
    """Indices must reach their step in order."""
    return top.at(item.level + (item.first_index is not None))


def _by_number(finder: Finder, item: Counted, how: Mixing) -> Work:
    """The fallback: rows in a fixed order are a source of their own, whose positions are their numbers."""
    work: Work = (item,)
    is_mixed_already = is_shuffled(work) or finder.is_blend
    if is_mixed_already or is_endless(work):
        return _buffered(finder, work, how)
    rows = finder.count(work)
    if not rows:
        return ()
    grid = Grid(how.seed, 1, ((0, rows << SHIFT),), rows_of=work)
    space = finder.units(Shuffled(grid, level=finder.level)).space
    units = unit_count(space.size(0, space.end), space.size_estimate(), how.sharding)
    return (_whole(finder, replace(grid, units=units), item, how),)


def _buffered(finder: Finder, work: Work, how: Mixing) -> Work:
    row_bytes = finder.row_bytes() * how.sources
    if how.buffer_size:
        rows = min(how.buffer_size, max(int(_LARGEST_BUFFER_BYTES / row_bytes), 1))
    else:
        rows = min(max(int(_BUFFER_BYTES / row_bytes), _FEWEST_BUFFER_ROWS), _MOST_BUFFER_ROWS)
    return (Buffered(work, how.seed, rows, level=finder.level, lap=work[0].lap),) if work else ()


def in_any_order(finder: Finder, item: Counted) -> Work:
    """The same rows, as work that ends by itself, and so may be read in any order."""
    rows = finder.count((item,))
    work = finder.between(item.work, 0, rows, limit=rows)
    even = Even(work, rows, item.is_take, level=item.level, lap=item.lap)
    if finder.is_blend and not item.is_exact:
        return even, Spare(finder.between(item.work, rows, None, limit=rows))
    return (even,)


def reseeded(finder: Finder, work: Work, number: int) -> Work:
    """For a later epoch or pass: whatever is shuffled is shuffled anew, and the rest stays in order."""
    if not number or not is_shuffled(work):
        return work
    return tuple(one for item in work for one in _reseeded(finder, item, number))


def _reseeded(top: Finder, item: Item, number: int) -> Work:
    finder = top.at(item.level)
    inner = next((one for one in walk((item,)) if isinstance(one, Shuffled | Buffered)), None)
    match item:
        case _ if inner is None:
            return (item,)
        case Shuffled():
            return (_regridded(finder, item, Mixing(number, item.buffer_size, item.open_units)),)
        case Mix():
            return (with_sources(item, lambda source, work: reseeded(finder.source(source), work, number)),)
        case Lanes():
            return (with_sources(item, lambda _, work: reseeded(finder, work, number)),)
        case Inside():
            return (replace(item, work=reseeded(finder.source(item.source), item.work, number)),)
        case Passes():  # the number is hashed, or pass 2 of epoch 1 would be pass 1 of epoch 2
            return (replace(item, work=reseeded(finder, item.work, small_seed("passes", number))),)
        case Even() | Earlier():
            return (replace(item, work=reseeded(finder, item.work, number)),)
        case Buffered():
            return (replace(item, work=reseeded(finder, item.work, number), seed=small_seed(item.seed, number)),)
        case Counted() if not is_fixed(finder, item):
            return reseeded(finder, in_any_order(finder, item), number)
        case Counted():
            return _buffered(_where_fixed(top, item), (item,), _mixing_like(inner, number))
        case Quota() | Excerpt():
            return _buffered(finder, (item,), _mixing_like(inner, number))
    return (item,)


def _mixing_like(item: Shuffled | Buffered | None, number: int) -> Mixing:
    if isinstance(item, Shuffled):
        return Mixing(item.grid.seed, item.buffer_size).seeded(number)
    assert item
    return Mixing(item.seed, item.rows).seeded(number)
