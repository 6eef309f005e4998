"""A chain, and the parts in which it is written. A part is one task; parts end to end are the chain's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hf_reshard.formats.tally import Tally
from hf_reshard.ops.base import Op, Run
from hf_reshard.ops.batch import Joining
from hf_reshard.ops.map import BatchedMap
from hf_reshard.ops.sample import Sample
from hf_reshard.ops.session import Plan
from hf_reshard.ops.source import Source
from hf_reshard.ops.streams.base import Stream
from hf_reshard.ops.streams.numbered import Numbered
from hf_reshard.ops.table import Table
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import narrow_rows, share
from hf_reshard.storage.files import SHIFT, File

JOINED_PART_BYTES = 256_000_000
SMALLEST_PART_BYTES = 16_000_000
MOST_PARTS = 4096


class Cut(NamedTuple):
    """How a chain is cut: into shares of its bytes, or, given the number of `rows`, into equal numbers of them."""

    parts: int = 1
    rows: int | None = None


@dataclass(frozen=True, eq=False)
class Epoch:
    """One epoch of a chain."""

    plan: Plan
    epoch: int = 0
    tokens: dict[str, Any] = field(default_factory=dict, repr=False)  # for media stored on the Hub
    facts: dict[str, Any] = field(default_factory=dict)  # what scans found, so that no part repeats one

    def __post_init__(self) -> None:
        if self.plan.op.endless:
            raise ValueError("this dataset repeats without end, so it can't be written or collected; take(n) rows")

    def bind(self, tally: Tally | None = None) -> tuple[Op, Run]:
        return self.plan.bind(self.epoch, arrow=True, facts=self.facts, tally=tally or Tally(quiet=True))

    def open(self, cut: Cut, number: int, tally: Tally) -> Stream:
        op, run = self.bind(tally)
        if cut.rows is None:
            return op.open(run, share((number, cut.parts)))
        return Numbered(op.open(run, ()), op.ruler(run, None), *narrow_rows(0, cut.rows, share((number, cut.parts))))

    def inputs(self) -> list[File]:
        return [file for op in self.plan.op.walk() if isinstance(op, Source) for file in op.files.files]

    def identity(self) -> dict[str, Any]:
        """What decides the rows, short of functions' bodies. Steps are hashed, since their arguments may be private."""
        plan = self.plan
        # A table in memory has no file names to tell it from another of its length, so its ends stand in for them.
        tables = [op.dataset for op in plan.op.walk() if isinstance(op, Table)]
        ends = [repr(table[part].to_pylist()) for table in tables for part in (slice(16), slice(-16, None))]
        steps = derive(plan.identity.steps, plan.identity.split_at, [state.dump() for state in plan.resumes], ends)
        return {"input files": plan.identity.files, "steps": f"{steps:x}", "epoch": self.epoch, "rank": list(plan.node)}

    def by_rows(self, files: int) -> Cut:
        op, run = self.bind()
        total = op.ruler(run, None).total()
        return Cut(max(min(files, total), 1), total)

    def by_bytes(self, shard_size: int, workers: int | None) -> Cut:
        """`workers` is None for an executor, whose size can't be known."""
        op, run = self.bind()
        joins = any(isinstance(step, Joining | BatchedMap) for step in op.walk())
        if workers == 1 and not joins or self.plan.resumes or not _divisible(op, run):
            return Cut()
        stream = op.open(run, ())
        size = stream.size(*stream.span) >> SHIFT
        if joins:  # a cut changes the rows, so only the data may decide where cuts fall
            parts = -(-size // JOINED_PART_BYTES)
        elif workers is None:
            parts = size // shard_size
        else:  # each part ends in a short file, so parts are few: whole rounds of the processes
            rounds = max(size // (4 * shard_size * workers), 1)
            parts = min(rounds * workers, size // min(shard_size, SMALLEST_PART_BYTES))
        return Cut(max(min(parts, MOST_PARTS), 1))


def _divisible(op: Op, run: Run) -> bool:
    """Whether shares keep the order of one reading, and can be found without running the chain to count its rows."""
    if not op.ordered or op.shuffle or any(isinstance(step, Sample) for step in op.walk()):
        return False
    counted = (parent for step in op.walk() if step.scan(2) != step.scan(1) for parent in step.inputs)
    return all(parent.open(run, ()).seekable for parent in counted)
