"""A chain, and the parts in which it is written. A part is one task; parts end to end are the chain's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hf_reshard.export.workers import Workers
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext, Resolved
from hf_reshard.ops.one_order import InOneOrder
from hf_reshard.ops.source import file_sources
from hf_reshard.ops.table import Table
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import share
from hf_reshard.planner import planned
from hf_reshard.planner.segments import stacked, unstacked
from hf_reshard.resume import version1
from hf_reshard.runtime.processes import pool
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.runtime.scanning_ahead import scan_in_processes
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.streams.base import Stream, row_count

JOINED_PART_BYTES = 256_000_000
SMALLEST_PART_BYTES = 16_000_000
MOST_PARTS = 4096
_SCAN_PARTS_ON_AN_EXECUTOR = 16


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
    resolved: Resolved = field(default_factory=Resolved)  # what scans found, so that no part repeats one
    blend_version: int | None = None  # where it isn't the plan's own: to finish what an earlier release began

    def __post_init__(self) -> None:
        if self.plan.op.endless:
            raise ValueError("this dataset repeats without end, so it can't be written or collected; take(n) rows")

    def bind(self, problems: ProblemLog | None = None) -> tuple[Op, ReadContext]:
        problems, version = problems or ProblemLog(quiet=True), self.blend_version or self.plan.algorithms["blend"]
        return self.plan.bind(self.epoch, arrow=True, resolved=self.resolved, problems=problems, blend_version=version)

    def open(self, cut: Cut, number: int, problems: ProblemLog) -> Stream:
        op, context = self.bind(problems)
        if cut.by_rows or cut.parts > 1 and not _keeps_order(op):
            chain = self.plan.resumption.chain if self.plan.resumes_in(self.epoch) else self.plan.op
            base, maps = unstacked(chain, lambda step: step.maps_rows)
            op = planned(stacked(InOneOrder(base), maps))  # so that finding the parts doesn't run the maps
        return op.open(context, share((number, cut.parts)))

    def scan_ahead(self, cut: Cut, workers: Workers) -> None:
        """Find once where the parts begin, which each would otherwise do for itself."""
        if cut.parts > 1:
            self._measured(cut, workers)

    def _measured(self, cut: Cut, workers: Workers) -> int:
        """Of the last part: its rows if it is cut `by_rows`, and else its stored bytes. The workers share its scans."""
        measure = partial(_measure, self.epoch, self.blend_version, cut)
        with pool(workers.num_proc, workers.executor) as executor:
            if executor is None:
                return measure(self.plan)
            return scan_in_processes(self.plan, measure, executor, workers.count or _SCAN_PARTS_ON_AN_EXECUTOR)

    def inputs(self) -> list[File]:
        return [file.on_storage for op in file_sources(self.plan.op) for file in op.files.files]

    def identity(self) -> dict[str, Any]:
        """What decides the rows, short of its `provenance`. Steps are hashed, since their arguments may be private."""
        plan, text = self.plan, version1.identity_of(self.plan.op)
        ends = [end for op in plan.op.walk() if isinstance(op, Table) for end in op.ends]
        # Manifests from 0.1.0 hold all but "settings", in the words of state format 1.
        steps = derive(text.steps, plan.split_at, [state.dump() for state in plan.resumes], ends)
        hashes = {"steps": f"{steps:x}", "settings": f"{derive(plan.matcher.identity.steps):x}"}
        return {"input files": text.files, **hashes, "epoch": self.epoch, "rank": list(plan.node)}

    def by_rows(self, files: int, workers: Workers) -> Cut:
        """One part for each of `files` files, unless there are fewer rows."""
        rows = self._measured(Cut(by_rows=True), workers)
        return Cut(max(min(files, rows), 1), by_rows=True)

    def by_bytes(self, shard_size: int, workers: Workers) -> Cut:
        """As many parts as keep the workers busy. Each is written as files of about `shard_size`."""
        op, context = self.bind()
        joins, count = any(step.joins_rows for step in op.walk()), workers.count
        is_whole = self.plan.resumes or any(step.holds_its_rows for step in op.walk())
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


def _measure(epoch: int, blend_version: int | None, cut: Cut, plan: ReadPlan) -> int:
    stream = Epoch(plan, epoch, blend_version=blend_version).open(cut, cut.parts - 1, ProblemLog(quiet=True))
    return row_count(stream) if cut.by_rows else stream.size(*stream.span) >> SHIFT


def _keeps_order(op: Op) -> bool:
    """Whether its shares, end to end, are one reading."""
    return op.ordered and not op.shuffle


def _can_be_cut_where_it_joins(op: Op, context: ReadContext) -> bool:
    """Of a chain that joins rows: whether it keeps its order, and finding its parts needs no rows parsed.

    A cut changes such a chain's rows, so another rule here would change what its exports hold.
    """
    counted = (parent for step in op.walk() if step.scan(2) != step.scan(1) for parent in step.inputs)
    return _keeps_order(op) and all(parent.open(context, ()).seekable for parent in counted)
