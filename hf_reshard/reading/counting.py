"""Counting a chain's rows, spread over processes or an executor."""

from concurrent.futures import Executor

from hf_reshard.processes import Portable, process_pool, run_all
from hf_reshard.progress import progress
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.sizes import MIB
from hf_reshard.work.shares import share


def count_rows(plan: ReadPlan, epoch: int, num_proc: int | None, executor: Executor | None) -> int:
    """Behind `ShardedDataset.count`."""
    op, context = plan.chain(epoch), plan.context(epoch).quietly()
    # Counts of shares add up only if no step joins rows; and a step that scans would do so again for each share.
    apart = op.ordered and not any(s.joins_rows or (s.inputs and s.scan(2)) for s in op.walk())
    with process_pool(num_proc if apart else None, executor if apart else None) as workers:
        if workers is None or op.endless or context.node.even:
            return op.count(context)
        parts = min(max(op.size // (256 * MIB), 4 * (num_proc or 4)), 4096)
        total = 0
        tasks = [(Portable(plan), epoch, part, parts) for part in range(parts)]
        with progress("Counting rows", parts, " parts") as bar:
            for rows in run_all(_count_share, tasks, workers):
                total += rows
                bar.update()
        return total


def _count_share(plan: Portable, epoch: int, part: int, parts: int) -> int:
    op, context = plan.value.chain(epoch), plan.value.context(epoch).quietly()
    return op.pipeline(context).count(op.work(context, share((part, parts))))
