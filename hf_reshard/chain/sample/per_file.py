"""A few rows from every file."""

from __future__ import annotations

from hf_reshard.chain.sample.pool import Drawn, Pick
from hf_reshard.chain.sample.task import Task
from hf_reshard.progress import progress
from hf_reshard.seeds import derive, uniform
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT


def from_each_file(task: Task, per_file: int) -> Drawn:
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
                for chunk in task.read([(start, stop := min(start + width, end))]):
                    chunk = chunk.part(0, per_file - len(picks))
                    picks += [Pick.of(found, chunk, i) for i, found in enumerate(chunk.dicts())]
                    if len(picks) == per_file:
                        break
                start, width = stop, min(8 * width, max(width, 64 * MIB << SHIFT))
        return picks

    found = []
    with progress("Sampling", len(files.files), " files") as bar:
        for picks in files.map(some, files.pieces(first, last)):
            found.append(picks)
            bar.update()
    return Drawn(
        [pick for picks in found for pick in picks], f"up to {per_file} rows from each file", sum(map(bool, found))
    )
