"""Counting rows and building the index, spread over processes or an executor."""

from concurrent.futures import Executor

from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.detect import open_reader
from hf_reshard.ops.batch import Joining
from hf_reshard.ops.files import Files
from hf_reshard.ops.map import BatchedMap
from hf_reshard.ops.parallel import Portable, pool, run_all
from hf_reshard.ops.probe import survey
from hf_reshard.ops.session import Plan
from hf_reshard.plan.shares import share
from hf_reshard.progress import progress
from hf_reshard.schema.shape import Nested
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index


def count_rows(plan: Plan, epoch: int, num_proc: int | None, executor: Executor | None) -> int:
    op, run = plan.bind(epoch)
    # Counts of shares add up only if no step joins rows; and a step that scans would do so again for each share.
    apart = op.ordered and not any(isinstance(s, Joining | BatchedMap) or s.inputs and s.scan(2) for s in op.walk())
    with pool(num_proc if apart else None, executor if apart else None) as workers:
        if workers is None or op.endless or run.node.even:
            return op.count(run)
        parts, total = min(max(op.size // (256 * MIB), 4 * (num_proc or 4)), 4096), 0
        tasks = [(Portable(plan), epoch, part, parts) for part in range(parts)]
        with progress("Counting rows", parts, " parts") as bar:
            for rows in run_all(_count_share, tasks, workers):
                total += rows
                bar.update()
        return total


def _count_share(plan: Portable, epoch: int, part: int, parts: int) -> int:
    op, run = plan.value.bind(epoch)
    stream = op.open(run.quietly(), share((part, parts)))
    return stream.advance(*stream.span, None)[1]


def build_index(files: Files, nested: Nested, executor: Executor | None) -> int:
    """Put counts, seek points and shapes in the index, and give the number of rows. What is there is not redone."""
    tasks, rows = [(file, files.options, files.index) for file in files.files if file.size], 0
    with progress("Indexing", files.starts[-1] >> SHIFT) as bar:
        for task, count in zip(tasks, run_all(_index_file, tasks, executor, threads=16 * files.remote), strict=True):
            rows += count
            bar.update(task[0].size)
    survey(files, nested, True, executor=executor)
    survey(files, nested, False)
    files.overall  # noqa: B018  (computing it stores it)
    return rows


def _index_file(file: File, options: FormatOptions, index: Index) -> int:
    reader = open_reader(file, options, index)
    reader.prepare()
    return reader.advance(0, file.size << SHIFT, None)[1]
