"""Choosing how to draw: in one pass or by row number, which are exact, or else from random windows."""

from __future__ import annotations

from hf_reshard.chain.sample.pool import Drawn, Pool
from hf_reshard.chain.sample.task import Task
from hf_reshard.chain.sample.windows import by_windows
from hf_reshard.errors import warn
from hf_reshard.seeds import distinct
from hf_reshard.sizes import format_size
from hf_reshard.storage.files import SHIFT

# Drawing by row number is tried if its likely cost, and the footers, are within these parts of the budget.
BY_NUMBER_HOPE = 1.5
BY_NUMBER_FOOTERS = 0.5
_FEW_PLACES = 100  # a sample from fewer places is clustered
_MEASURED_UNITS = 4


def draw(task: Task) -> Drawn:
    """The task's rows, by the fairest way that its budget allows."""
    size_estimate, n = task.size_estimate, task.n
    if not task.size:
        return _by_pass(task)
    part = _part_read(task)
    if task.columnar and task.countable:
        files = task.files
        footers = files.reader(files.at(task.span[0])).overhead * len(files.files) << SHIFT if files else 0
        likely = min(task.size, n * max(size_estimate.unit, size_estimate.row)) * part
        if (
            likely <= BY_NUMBER_HOPE * task.budget
            and footers <= BY_NUMBER_FOOTERS * task.budget
            and (drawn := _by_number(task, footers))
        ):
            return drawn
    if task.size * part <= task.budget:
        return _by_pass(task)
    drawn = by_windows(task)
    if drawn.places < min(_FEW_PLACES, n // 2):
        warn(
            f"max_bytes={format_size(task.max_bytes or 0)} reaches only {drawn.places} place(s), so this sample of "
            f"{n} rows is clustered; raise max_bytes, or pass max_bytes=None"
        )
    return drawn


def _by_pass(task: Task) -> Drawn:
    picks = Pool(task.seed, task.n).add(task.read()).spread(task.n)
    return Drawn(picks, "exactly uniform, in one pass over the data", len(picks))


def _by_number(task: Task, footers: int) -> Drawn | None:
    """Draw row numbers, and read just those rows. None if that and the `footers` would cost more than the budget."""
    assert task.space
    space, spans, passed = task.space, [], 0
    cursor, end = task.span
    for number in sorted(distinct(task.seed, task.n, space.advance(cursor, end, None)[1])):
        start = space.advance(cursor, end, number - passed)[0]
        cursor, passed = space.advance(start, end, 1)[0], number + 1
        spans.append((start, cursor))
    if task.files and task.max_bytes is not None and task.cost(spans) + footers > task.budget:
        return None
    picks = Pool(task.seed, task.n).add(task.read(spans)).spread(task.n)
    return Drawn(picks, "exactly uniform, by row number", len(picks))


def _part_read(task: Task) -> float:
    """How much of the stored bytes a reading fetches: less than all with `columns=`."""
    if not task.columnar or not task.size_estimate.unit or task.budget >= task.size:
        return 1.0
    units = task.typical_units(_MEASURED_UNITS)
    return max(task.cost([unit]) / max(task.size_of(unit), 1) for unit in units) or 1.0
