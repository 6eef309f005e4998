"""Choosing how to draw: exactly where the budget allows, else by random windows or by units."""

from __future__ import annotations

from fractions import Fraction

from hf_reshard.errors import warn
from hf_reshard.ops.sample.pool import Drawn, Pool
from hf_reshard.ops.sample.task import FEW_PLACES, POOL_SURPLUS, USABLE_BUDGET, WINDOW, Task
from hf_reshard.ops.sample.units import by_units, part_read
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import distinct
from hf_reshard.sizes import KIB, format_size
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.chunk import Span

# Drawing by row number is tried if its likely cost, and the footers, are within these parts of the budget.
BY_NUMBER_HOPE: Pinned[float] = 1.5
BY_NUMBER_FOOTERS: Pinned[float] = 0.5
# Row groups this small are read through windows, as text is.
NEGLIGIBLE_UNIT_BYTES: Pinned[int] = 4 * KIB
NEGLIGIBLE_UNIT_ROWS: Pinned[int] = 4
# Beyond its window, a reading finishes its last row and may pay for a header. CSV also looks back for quotes.
EXTRA_ROWS: Pinned[int] = 4
EXTRA_BYTES: Pinned[int] = 2 * KIB
CSV_EXTRA_TIMES: Pinned[int] = 4
EXTRA_UNITS: Pinned[int] = 2
# Windows have their full size up to this many, and together always room for a surplus of rows.
MOST_FULL_WINDOWS: Pinned[int] = 2000
WINDOW_SURPLUS: Pinned[int] = 4
RESERVED_SURPLUS: Pinned[int] = 2  # the budget for this many times the rows is never spent on opening windows
# Under a filter the windows will probably have to grow, so at first they get only these parts of the budget.
FILTERED_OPENING_PART: Pinned[float] = 1 / 8
FILTERED_READING_PART: Pinned[float] = 1 / 4
GROWTH_SURPLUS: Pinned[float] = 1.5  # windows grow to where they should hold this many times the rows
MOST_WINDOW_GROWTH: Pinned[int] = 16  # times, in one step


def draw(task: Task) -> Drawn:
    """The task's rows, by the fairest way that its budget allows."""
    size_estimate, n = task.size_estimate, task.n
    if not task.size:
        return _by_pass(task)
    part = part_read(task)
    if task.columnar and task.stream.seekable:
        files = task.files
        footers = files.reader(files.at(task.stream.span[0])).overhead * len(files.files) << SHIFT if files else 0
        likely = min(task.size, n * max(size_estimate.unit, size_estimate.row)) * part
        if (
            likely <= BY_NUMBER_HOPE * task.budget
            and footers <= BY_NUMBER_FOOTERS * task.budget
            and (drawn := _by_number(task, footers))
        ):
            return drawn
    if task.size * part <= task.budget:
        return _by_pass(task)
    negligible = max(NEGLIGIBLE_UNIT_BYTES << SHIFT, NEGLIGIBLE_UNIT_ROWS * size_estimate.row) if task.columnar else 0
    in_units = size_estimate.unit > negligible
    drawn = by_units(task, part) if in_units else _by_windows(task)
    if drawn.places < min(FEW_PLACES, n // 2):
        warn(
            f"max_bytes={format_size(task.max_bytes or 0)} reaches only {drawn.places} place(s), so this sample of "
            f"{n} rows is clustered; raise max_bytes, or pass max_bytes=None"
        )
    return drawn


def _by_pass(task: Task) -> Drawn:
    picks = Pool(task.seed, task.n).add(task.stream.read(*task.stream.span)).spread(task.n)
    return Drawn(picks, "exactly uniform, in one pass over the data", len(picks))


def _by_number(task: Task, footers: int) -> Drawn | None:
    """Draw row numbers, and read just those rows. None if that and the `footers` would cost more than the budget."""
    stream, spans, passed = task.stream, [], 0
    cursor, end = stream.span
    for number in sorted(distinct(task.seed, task.n, stream.advance(cursor, end, None)[1])):
        start = stream.advance(cursor, end, number - passed)[0]
        cursor, passed = stream.advance(start, end, 1)[0], number + 1
        spans.append((start, cursor))
    if task.files and task.max_bytes is not None and stream.cost(spans) + footers > task.budget:
        return None
    picks = Pool(task.seed, task.n).add(stream.gather(spans)).spread(task.n)
    return Drawn(picks, "exactly uniform, by row number", len(picks))


def _by_windows(task: Task) -> Drawn:
    """Read `count` windows of `width` positions, each costing `extra` to open. They grow until they hold `n` rows."""
    stream, n, row, files = task.stream, task.n, task.size_estimate.row, task.files
    quoted = files and any(one and one.looks_back for one in files.formats)
    extra = (EXTRA_ROWS * row + (EXTRA_BYTES << SHIFT)) * (CSV_EXTRA_TIMES if quoted else 1)
    extra += EXTRA_UNITS * task.size_estimate.unit
    usable = USABLE_BUDGET * task.budget
    for_opening = usable - RESERVED_SURPLUS * n * row if stream.countable else usable * FILTERED_OPENING_PART
    count = max(min(n, int(for_opening // extra)), 1)
    width = max(WINDOW * min(n, MOST_FULL_WINDOWS) // count, WINDOW_SURPLUS * n * row // count)
    width = width if stream.countable else min(width, int(usable * FILTERED_READING_PART / count))
    pool, spans, covered, spent = Pool(task.seed, POOL_SURPLUS * n), list[Span](), Fraction(0), 0
    while pool.offered < n and covered < 1:
        width = min(width, int((usable - spent) // count) - extra)
        if width <= 0:
            raise task.too_few(pool.offered)
        reach = min(covered + Fraction(width * count, task.size), Fraction(1))
        spans += (more := task.windows(stream.span, count, covered, reach, "windows"))
        pool.add(stream.gather(more))
        covered, spent = reach, spent + count * (width + extra)
        growth = min(GROWTH_SURPLUS * n / max(pool.offered, 1) - 1, MOST_WINDOW_GROWTH)
        width = int(covered * task.size / count * growth) + 1
    picks = pool.spread(n)
    return Drawn(picks, f"rows that start in {count} random windows", min(task.places(picks, spans), count))
