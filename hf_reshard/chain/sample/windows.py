"""Drawing from random windows. Every position is equally likely to be in one, and so is every row.

    the data     |--------------|--------------|--------------|     cut into as many stretches as the budget allows
    the windows      ##             ##             ##               and in each, a window at a random place

What differs between formats is only the cost of getting to a window, and so how many there can be.
"""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from math import gcd
from typing import NamedTuple

from hf_reshard.chain.sample.task import Draw, Reservoir, Task
from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval
from hf_reshard.sizes import KIB, format_size
from hf_reshard.source import costs
from hf_reshard.source.space import CutPolicy
from hf_reshard.storage.files import SHIFT

USABLE_BUDGET = 0.8  # costs are estimates, so plans leave the rest unspent
POOL_SURPLUS = 4  # rows kept for each one wanted, so that the last choice can spread over the places
WINDOW = (16 * KIB) << SHIFT  # of text, where the budget allows
# Beyond its window, a reading finishes its last row and may pay for a header. CSV also looks back for quotes.
EXTRA_ROWS = 4
EXTRA_BYTES = 2 * KIB
CSV_EXTRA_TIMES = 4
# Windows have their full size up to this many, and together always room for a surplus of rows.
MOST_FULL_WINDOWS = 2000
WINDOW_SURPLUS = 4
RESERVED_SURPLUS = 2  # the budget for this many times the rows is never spent on opening windows
# Under a filter the windows will probably have to grow, so at first they get only these parts of the budget.
FILTERED_OPENING_PART = 1 / 8
FILTERED_READING_PART = 1 / 4
GROWTH_SURPLUS = 1.5  # windows grow to where they should hold this many times the rows
MOST_WINDOW_GROWTH = 16  # times, in one step
_PRICED_BUDGET = 0.9  # where costs are known, only the readers' look past each window's end is unplanned
_MEASURED_PLACES = 5
_PLANNING_ROUNDS = 4
_MARGIN = 0.95  # a plan aims a little below its budget, so that the next try fits


class _Plan(NamedTuple):
    """`windows` of `width` positions. Opening each costs `entry` more."""

    windows: int
    width: int
    entry: int
    evenly: bool = False


def by_windows(task: Task) -> Draw:
    """The windows grow until they hold enough rows."""
    count, width, entry, evenly = _plan_by_costs(task) if task.size_estimate.unit else _plan_for_text(task)
    usable = _PRICED_BUDGET * task.budget if evenly else _usable_for_text(task)
    pool = Reservoir(task.seed, POOL_SURPLUS * task.n)
    spans = list[Interval]()
    covered = Fraction(0)
    spent = 0
    while pool.offered < task.n and covered < 1:
        is_priced = evenly and not spans  # `_plan_by_costs` has made sure that the first windows fit
        width = width if is_priced else min(width, int((usable - spent) // count) - entry)
        if width <= 0:
            raise task.too_few(pool.offered)
        reach = min(covered + Fraction(width * count, task.size), Fraction(1))
        more = task.windows(count, covered, reach, evenly)
        spent += task.cost(more) if evenly else count * (width + entry)
        if spent > task.budget:
            raise task.too_few(pool.offered)
        pool.add(task.read(more))
        spans, covered = spans + more, reach
        growth = min(GROWTH_SURPLUS * task.n / max(pool.offered, 1) - 1, MOST_WINDOW_GROWTH)
        width = int(covered * task.size / count * growth) + 1
    picks = pool.spread(task.n)
    return Draw(picks, f"rows that start in {count} random windows", min(task.places(picks, spans), count))


def _usable_for_text(task: Task) -> float:
    """Up to half of the budget is left for walking tars' headers."""
    walks = costs.walk_bytes(task.files) << SHIFT if task.files else 0
    return USABLE_BUDGET * (task.budget - min(walks, task.budget / 2))


def _plan_for_text(task: Task) -> _Plan:
    """Plain text and tars can be read from any byte, so a window costs little more than its rows."""
    n, row, is_filtered = task.n, task.size_estimate.row, not task.countable
    looks_back = task.files and any(one and one.looks_back for one in task.files.formats)
    entry = (EXTRA_ROWS * row + (EXTRA_BYTES << SHIFT)) * (CSV_EXTRA_TIMES if looks_back else 1)
    reserved = RESERVED_SURPLUS * n * row
    if task.files and costs.walk_bytes(task.files):  # a tar's window begins at a header, and reads into the next row
        entry, reserved = 3 * row // 2, 3 * n * row // 2
    usable = _usable_for_text(task)
    for_opening = usable * FILTERED_OPENING_PART if is_filtered else usable - reserved
    count = max(min(n, int(for_opening // entry)), 1)
    if task.files:
        count = min(count, costs.affordable_walks(task.files, task.max_bytes or 0))
    width = max(WINDOW * min(n, MOST_FULL_WINDOWS) // count, WINDOW_SURPLUS * n * row // count)
    if is_filtered:
        width = min(width, int(usable * FILTERED_READING_PART / count))
    return _Plan(count, width, entry)


def _plan_by_costs(task: Task) -> _Plan:
    """A window in a row group or a compressed file costs its pages, or all that lies before it. So they are few."""
    entry = _mean_entry_cost(task)
    if 2 * entry > task.budget:  # the last rows of a file cost twice the mean, and they too must have their chance
        raise DataError(
            f"max_bytes={format_size(task.max_bytes or 0)} can't give every row a chance, since it takes up to "
            f"{format_size((2 * entry) >> SHIFT)} to reach one; raise max_bytes, or pass max_bytes=None"
        )
    is_filtered = not task.countable
    budget = _PRICED_BUDGET * task.budget * (2 * FILTERED_READING_PART if is_filtered else 1)
    # All windows together hold a surplus of rows, and under a filter as many as can be had.
    least = budget / 2 if is_filtered else min(WINDOW_SURPLUS * task.n * task.size_estimate.row, budget / 2)

    def width_for(count: int) -> int:
        # Rows far apart are a better sample, so a window is never tiny beside what it costs to get there.
        return max(int(least / count), entry // 8, 1)

    def cost_of(count: int) -> int:
        reach = min(Fraction(width_for(count) * count, task.size), Fraction(1))
        return task.cost(task.windows(count, Fraction(0), reach, evenly=True))

    hoped = min((budget - least) / (entry + 1), budget / (1.125 * entry + 1))
    count = _most_windows(task, int(hoped), cost_of, budget)
    return _Plan(count, width_for(count), entry, evenly=True)


def _mean_entry_cost(task: Task) -> int:
    """What it costs to read one row, measured at a few depths in the units around a few fixed points."""
    total = 0
    for number, unit in enumerate(task.typical_units(_MEASURED_PLACES)):
        depth = Fraction(2 * number + 1, 2 * _MEASURED_PLACES)
        rows = Fraction(2 * task.size_estimate.row, max(task.size_of(unit), 1))
        total += task.cost([task.cut(unit, depth, min(depth + rows, Fraction(1)), CutPolicy())])
    return total // _MEASURED_PLACES


def _most_windows(task: Task, count: int, cost_of: Callable[[int], int], budget: float) -> int:
    """How many windows fit the budget, starting from a guess. Windows in one unit share some of their cost."""
    units = max(round(task.size / task.size_estimate.unit), 1)
    best, tried = 0, set[int]()
    while not best or (len(tried) < _PLANNING_ROUNDS and best >= units):
        count = max(min(count, task.n), 1)
        while gcd(count, units) > 1:  # or evenly spaced windows would fall at the same depths in equal files
            count -= 1
        if count in tried:
            break
        tried.add(count)
        if (cost := cost_of(count)) <= budget:
            best = max(best, count)
        count = int(_MARGIN * count * budget / max(cost, 1))
    return max(best, 1)
