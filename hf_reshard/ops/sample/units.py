"""Drawing from data that is read in units: row groups, and compressed files without seek points."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from hf_reshard.errors import warn
from hf_reshard.ops.sample.pages import by_pages
from hf_reshard.ops.sample.pool import Drawn, Pool
from hf_reshard.ops.sample.task import FEW_PLACES, POOL_SURPLUS, USABLE_BUDGET, Task
from hf_reshard.pinned import Pinned
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.reading import ahead
from hf_reshard.streams.base import CutPolicy
from hf_reshard.streams.chunk import Chunk, Cursor, Span

AFFORDABLE_BUDGET: Pinned[float] = 0.9  # the part that counts when asking how many whole units it buys
SHRINK_MARGIN: Pinned[float] = 0.95  # a plan that is over its budget shrinks a little more than it must
COMPRESSED_HOPE: Pinned[int] = 4  # a compressed unit is read in part, so more are tried than seem affordable
LARGE_UNIT_BYTES: Pinned[int] = 2 * MIB  # of a larger row group, only some rows are taken
UNIT_SURPLUS: Pinned[int] = 3  # rows taken from such units for each one wanted
FEWEST_UNIT_ROWS: Pinned[int] = 2
MOST_PLACES_IN_A_UNIT: Pinned[int] = 64
MOST_HEADS: Pinned[int] = 1000
FILTERED_HEAD_SURPLUS: Pinned[int] = 32
TILES_A_UNIT: Pinned[int] = 4  # where a file among the others has no units, tiles of it stand in
MEASURED_UNITS: Pinned[int] = 4  # to learn what part of a unit `columns=` reads
# When the units held too few rows, more are drawn: enough for a surplus, within these numbers of times as many.
RETRY_SURPLUS: Pinned[int] = 2
LEAST_UNIT_GROWTH: Pinned[int] = 2
MOST_UNIT_GROWTH: Pinned[int] = 16
MOST_UNITS: Pinned[int] = 20_000
HEADS_BUDGET: Pinned[float] = 0.5  # a page's size is only guessed at, so the rest is kept in hand


class _Unit(NamedTuple):
    span: Span
    chance: int  # of being hit by one random point, as a number of positions
    hits: int = 1


def _unit_at(task: Task, point: Fraction) -> _Unit:
    stream, (first, last) = task.stream, task.stream.span
    if task.files and task.columnar and stream.seekable:
        # A file is drawn by its bytes, and a group in it by its rows, which the footer gives.
        number = task.files.at(stream.cut(first, last, point, point, CutPolicy())[0])
        a, b = max(task.files.starts[number], first), min(task.files.starts[number + 1], last)
        if rows := stream.advance(a, b, None)[1]:
            inside = (point * task.size - stream.size(first, a)) / max(stream.size(a, b), 1)
            row = stream.advance(a, b, min(max(int(inside * rows), 0), rows - 1) + 1)[0] - 1
            base = task.files.starts[number]
            lo, hi = task.files.reader(number).unit(row - base) or (a - base, b - base)
            span = max(base + lo, a), min(base + hi, b)
            return _Unit(span, stream.size(a, b) * stream.advance(*span, None)[1] // rows)
    span = stream.cut(first, last, point, point, CutPolicy(1, firm=True, outward=True))
    if not stream.size(*span):  # no unit here: plain text among other files, or a compressed file with small frames
        tiles = max(task.size // max(task.size_estimate.unit // TILES_A_UNIT, 1), 1)
        tile = int(point * tiles)
        span = stream.cut(first, last, Fraction(tile, tiles), Fraction(tile + 1, tiles), CutPolicy())
    return _Unit(span, stream.size(*span))


def _units(task: Task, points: Sequence[Fraction]) -> list[_Unit]:
    found = list(ahead(partial(_unit_at, task), points, 32 if task.files and task.files.remote else 0))
    hits = Counter(repr(unit.span) for unit in found)
    return [unit._replace(hits=hits[key]) for key, unit in {repr(unit.span): unit for unit in found}.items()]


def part_read(task: Task) -> float:
    """How much of the stored bytes a reading fetches: less than all with `columns=`."""
    if not task.columnar or not task.size_estimate.unit or task.budget >= task.size:
        return 1.0
    units = _units(task, [Fraction(2 * i + 1, 2 * MEASURED_UNITS) for i in range(MEASURED_UNITS)])
    return max(task.stream.cost([unit.span]) / max(task.stream.size(*unit.span), 1) for unit in units) or 1.0


def _planned(
    task: Task, count: int, spans_of: Callable[[Task, _Unit, int], list[Span]], budget: float
) -> tuple[list[_Unit], list[Span]]:
    """Units drawn by size, and what to read of them; fewer of them until that fits the budget."""
    while count:
        units = _units(task, task.points(count, ("units", count)))
        spans = [span for unit in units for span in spans_of(task, unit, count)]
        if (cost := task.stream.cost(spans)) <= budget:
            return units, spans
        count = min(int(SHRINK_MARGIN * count * budget / cost), count - 1)
    return [], []


def _part(task: Task, unit: _Unit, count: int, surplus: int) -> Fraction:
    """The part of a unit to take so that every row has the same chance, and there are `surplus` times enough."""
    rows = max(surplus * task.n // count, FEWEST_UNIT_ROWS) * unit.hits
    return min(Fraction(rows * task.size_estimate.row, max(unit.chance, 1)), Fraction(1))


def _whole(task: Task, unit: _Unit, count: int) -> list[Span]:
    return [unit.span]


def _some_rows(task: Task, unit: _Unit, count: int) -> list[Span]:
    places = min(-(-UNIT_SURPLUS * task.n * unit.hits // count), MOST_PLACES_IN_A_UNIT)
    return task.windows(unit.span, places, Fraction(0), _part(task, unit, count, UNIT_SURPLUS), repr(unit.span))


def _head(task: Task, unit: _Unit, count: int) -> list[Span]:
    part = _part(task, unit, count, UNIT_SURPLUS if task.stream.countable else FILTERED_HEAD_SURPLUS)
    return [task.stream.cut(*unit.span, Fraction(0), part, CutPolicy())]


def _by_heads(task: Task, affordable: int) -> Drawn | None:
    n = task.n
    units, spans = _planned(task, min(n, MOST_HEADS), _head, HEADS_BUDGET * task.budget)
    if len(units) <= affordable:
        return None
    pool = Pool(task.seed, POOL_SURPLUS * n).add(task.stream.gather(spans))
    if pool.offered < n:
        return None
    warn(
        f"whole row groups or files would buy only {affordable} places within max_bytes, so these rows are "
        f"from the heads of {len(units)}; if rows are sorted inside them, raise max_bytes, or write "
        "Parquet with a page index"
    )
    return Drawn(pool.spread(n), f"the heads of {len(units)} row groups or files, drawn by size", len(units))


def _rarity(units: list[_Unit], starts: list[Cursor], chunk: Chunk) -> float:
    """A large unit is drawn more often, so each of its rows must be taken less often."""
    unit = units[max(bisect_left(starts, chunk.after(0)) - 1, 0)]
    return unit.chance / unit.hits


def by_units(task: Task, part: float) -> Drawn:
    """Draw units by their size, and rows from those. `part` is how much of a unit a reading fetches."""
    stream, n = task.stream, task.n
    affordable = int(AFFORDABLE_BUDGET * task.budget / (task.size_estimate.unit * part))
    large = task.columnar and task.size_estimate.unit > LARGE_UNIT_BYTES << SHIFT
    is_short = large and affordable < min(FEW_PLACES, n) or not affordable
    if is_short and (drawn := by_pages(task) or _by_heads(task, affordable)):
        return drawn
    thin = large and stream.countable  # then a unit is read no further than the last row needed
    count = min(n, max(affordable, 1) * (1 if task.columnar else COMPRESSED_HOPE))
    budget, offered = USABLE_BUDGET * task.budget, 0
    while True:
        units, spans = _planned(task, count, _some_rows if thin else _whole, budget)
        if not units:
            raise task.too_few(offered)
        wholes = [unit.span for unit in units]
        scale = None if thin or not stream.cursors_comparable else partial(_rarity, units, [span[0] for span in wholes])
        pool = Pool(task.seed, n if scale else POOL_SURPLUS * n).add(stream.gather(spans), scale)
        if (offered := pool.offered) >= n:
            picks = pool.spread(n)
            return Drawn(
                picks, f"rows from {len(units)} row groups or files, drawn by size", task.places(picks, wholes)
            )
        budget -= stream.cost(spans)
        growth = max(min(RETRY_SURPLUS * n // max(offered, 1), MOST_UNIT_GROWTH), LEAST_UNIT_GROWTH)
        count, thin = min(count * growth, MOST_UNITS), False
        if stream.cost(wholes) > budget:
            raise task.too_few(offered)
