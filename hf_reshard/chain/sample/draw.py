"""Choosing how to draw: in one pass or by row number, which are exact; from random windows; or from every file."""

from __future__ import annotations

from hf_reshard.chain.sample.task import Draw, Pick, Reservoir, Task
from hf_reshard.chain.sample.windows import by_windows
from hf_reshard.errors import warn
from hf_reshard.progress import progress
from hf_reshard.seeds import derive, distinct, uniform
from hf_reshard.sizes import MIB, format_size
from hf_reshard.storage.files import SHIFT

# Drawing by row number is tried if its likely cost, and the footers, are within these parts of the budget.
BY_NUMBER_HOPE = 1.5
BY_NUMBER_FOOTERS = 0.5
_FEW_PLACES = 100  # a sample from fewer places is clustered
_MEASURED_UNITS = 4


def draw(task: Task) -> Draw:
    """The task's rows, by the fairest way that its budget allows."""
    size_estimate, n = task.size_estimate, task.n
    if not task.size:
        return _by_pass(task)
    part = _part_read(task)
    if task.columnar and task.countable:
        files = task.files
        footers = (files.reader(files.at(task.span[0])).overhead * len(files.files)) << SHIFT if files else 0
        likely = min(task.size, n * max(size_estimate.unit, size_estimate.row)) * part
        may_fit = likely <= BY_NUMBER_HOPE * task.budget and footers <= BY_NUMBER_FOOTERS * task.budget
        if may_fit and (drawn := _by_number(task, footers)):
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


def _by_pass(task: Task) -> Draw:
    picks = Reservoir(task.seed, task.n).add(task.read()).spread(task.n)
    return Draw(picks, "exactly uniform, in one pass over the data", len(picks))


def _by_number(task: Task, footers: int) -> Draw | None:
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
    picks = Reservoir(task.seed, task.n).add(task.read(spans)).spread(task.n)
    return Draw(picks, "exactly uniform, by row number", len(picks))


def _part_read(task: Task) -> float:
    """How much of the stored bytes a reading fetches: less than all with `columns=`."""
    if not task.columnar or not task.size_estimate.unit or task.budget >= task.size:
        return 1.0
    units = task.typical_units(_MEASURED_UNITS)
    return max(task.cost([unit]) / max(task.size_of(unit), 1) for unit in units) or 1.0


def from_each_file(task: Task, per_file: int) -> Draw:
    """Neighbouring rows from a random place in each file; from the start where going further would cost more."""
    if task.files is None:
        raise ValueError(
            "sample(per_file=) needs rows that come straight from files, not from a combination or a shuffled selection"
        )
    files, (first, last), row, seed = task.files, task.span, task.size_estimate.row, task.seed

    def some(piece: tuple[int, int, int]) -> list[Pick]:
        number, lo, hi = piece
        base = files.starts[number]
        lo, hi, picks = base + lo, base + hi, list[Pick]()
        reader = files.reader(number)
        point = lo + int(uniform(derive(seed, files.files[number].name), 1)[0] * (hi - lo))
        if unit := reader.unit(point - base):
            point = max(base + unit[0], lo)
        elif not getattr(reader, "splittable", True):
            point = lo
        for start, end in ((point, hi), (lo, point)):
            width = 2 * per_file * row
            while start < end and len(picks) < per_file:
                stop = min(start + width, end)
                for chunk in task.read([(start, stop)]):
                    chunk = chunk.part(0, per_file - len(picks))
                    picks += [Pick.of(found, chunk, i) for i, found in enumerate(chunk.dicts())]
                    if len(picks) == per_file:
                        break
                start = stop
                width = min(8 * width, max(width, (64 * MIB) << SHIFT))
        return picks

    found = []
    with progress("Sampling", len(files.files), " files") as bar:
        for picks in files.map(some, files.pieces(first, last)):
            found.append(picks)
            bar.update()
    return Draw(
        [pick for picks in found for pick in picks], f"up to {per_file} rows from each file", sum(map(bool, found))
    )
