"""A chain, the parts in which it is written, and where they run. Parts end to end are the chain's rows."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hf_reshard.chain import counting
from hf_reshard.chain.op import Op
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import file_sources
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.processes import process_pool
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reading.shared_scans import scan_in_processes
from hf_reshard.seeds import derive
from hf_reshard.sizes import whole_number
from hf_reshard.stages.context import ReadContext
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.work.by_size import size_of
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Counted, Work
from hf_reshard.work.shares import share

JOINED_PART_BYTES = 256_000_000
SMALLEST_PART_BYTES = 16_000_000
MOST_PARTS = 4096
_SCAN_PARTS_ON_AN_EXECUTOR = 16


@dataclass(frozen=True)
class Workers:
    """Where the parts run: here, in `num_proc` processes, or on the caller's executor."""

    num_proc: int | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.num_proc is not None:
            whole_number(self.num_proc, "num_proc", 1)
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError("executor= takes a concurrent.futures.Executor; for Dask, pass client.get_executor()")
        if self.executor is not None and self.num_proc is not None:
            raise ValueError("pass num_proc or executor, not both")

    @property
    def count(self) -> int | None:
        return (self.num_proc or 1) if self.executor is None else None


class Cut(NamedTuple):
    """How a chain is cut: into shares of its bytes where those keep its order, or else into equal numbers of rows."""

    parts: int = 1
    by_rows: bool = False  # even where bytes would do


@dataclass(frozen=True, eq=False)
class Epoch:
    """One epoch of a chain."""

    plan: ReadPlan
    epoch: int = 0
    tokens: dict[str, Any] = field(default_factory=dict, repr=False)  # for media stored on the Hub

    def __post_init__(self) -> None:
        if self.plan.op.endless:
            raise ValueError("this dataset repeats without end, so it can't be written or collected; take(n) rows")

    def pipeline(self, problems: ProblemLog | None = None) -> Pipeline:
        context = self.plan.context(self.epoch, arrow=True, problems=problems or ProblemLog(quiet=True))
        return self.plan.chain(self.epoch).pipeline(context)

    def work(self, cut: Cut, number: int) -> Work:
        """Of one part."""
        op = self.plan.chain(self.epoch)
        pipeline = self.pipeline()
        part = share((number, cut.parts))
        if not cut.by_rows and (cut.parts == 1 or op.ordered):
            return op.work(pipeline.context, part)
        whole = op.work(pipeline.context)
        level = max([pipeline.counted_level, *(item.level for item in whole)])  # finding the parts runs no later map
        return deal(pipeline, (Counted(whole, None, level=level),), part)

    def scan_ahead(self, cut: Cut, workers: Workers) -> None:
        """Find once where the parts begin, which each would otherwise do for itself."""
        if cut.parts > 1:
            self._measured(cut, workers)

    def _measured(self, cut: Cut, workers: Workers) -> int:
        """Of the last part: its rows if it is cut `by_rows`, and else its stored bytes. The workers share its scans."""
        measure = partial(_measure, self.epoch, cut)
        with process_pool(workers.num_proc, workers.executor) as executor:
            if executor is None:
                return measure(self.plan)
            return scan_in_processes(self.plan, measure, executor, workers.count or _SCAN_PARTS_ON_AN_EXECUTOR)

    def inputs(self) -> list[File]:
        return [file.on_storage for op in file_sources(self.plan.op) for file in op.files.files]

    def identity(self) -> dict[str, Any]:
        """What decides the rows, short of its `provenance`. Steps are hashed, since their arguments may be private."""
        plan, (files, steps) = self.plan, self.plan.matcher.identity
        chain = derive(steps, plan.split_at, [state.dump() for state in plan.resumes])
        return {"input files": files, "steps": f"{chain:x}", "epoch": self.epoch, "rank": list(plan.node)}

    def by_rows(self, files: int, workers: Workers) -> Cut:
        """One part for each of `files` files, unless there are fewer rows."""
        rows = self._measured(Cut(by_rows=True), workers)
        return Cut(max(min(files, rows), 1), by_rows=True)

    def by_bytes(self, shard_size: int, workers: Workers) -> Cut:
        """As many parts as keep the workers busy. Each is written as files of about `shard_size`."""
        op, context = self.plan.op, self.pipeline().context
        joins, count = any(step.joins_rows for step in op.walk()), workers.count
        is_whole = self.plan.resumes or any(step.name == "sample" for step in op.walk())
        if is_whole or (not _can_be_cut_where_it_joins(op, context) if joins else count == 1):
            return Cut()
        size = self._measured(Cut(), workers)
        if joins:  # a cut changes the rows, so only the data may decide where cuts fall
            parts = -(-size // JOINED_PART_BYTES)
        elif count is None:  # an executor, whose size can't be known
            parts = size // shard_size
        else:  # each part ends in a short file, so parts are few: whole rounds of the processes
            rounds = max(size // (4 * shard_size * count), 1)
            parts = min(rounds * count, size // min(shard_size, SMALLEST_PART_BYTES))
        return Cut(max(min(parts, MOST_PARTS), 1))


def _measure(epoch: int, cut: Cut, plan: ReadPlan) -> int:
    rows = Epoch(plan, epoch)
    pipeline, work = rows.pipeline(), rows.work(cut, cut.parts - 1)
    return pipeline.count(work) if cut.by_rows else size_of(pipeline, work) >> SHIFT


def _can_be_cut_where_it_joins(op: Op, context: ReadContext) -> bool:
    """Of a chain that joins rows: whether it keeps its order, and finding its parts needs no rows parsed.

    A cut changes such a chain's rows, so another rule here would change what its exports hold.
    """
    counted = (parent for step in op.walk() if step.scan(2) != step.scan(1) for parent in step.inputs)
    return op.ordered and all(counting.is_direct(one.pipeline(context), one.work(context)) for one in counted)
