"""A chain, and the parts in which it is written. A part is one task; parts end to end are the chain's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext, Resolved
from hf_reshard.ops.source import file_sources
from hf_reshard.ops.table import Table
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import narrow_rows, share
from hf_reshard.resume import version1
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.streams.base import Stream
from hf_reshard.streams.numbered import Numbered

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
        if cut.rows is None:
            return op.open(context, share((number, cut.parts)))
        return Numbered(
            op.open(context, ()), op.locator(context, None), *narrow_rows(0, cut.rows, share((number, cut.parts)))
        )

    def inputs(self) -> list[File]:
        return [file for op in file_sources(self.plan.op) for file in op.files.files]

    def identity(self) -> dict[str, Any]:
        """What decides the rows, short of functions' bodies. Steps are hashed, since their arguments may be private."""
        plan, text = self.plan, version1.identity_of(self.plan.op)
        ends = [end for op in plan.op.walk() if isinstance(op, Table) for end in op.ends]
        # Manifests from 0.1.0 hold all but "settings", in the words of state format 1.
        steps = derive(text.steps, plan.split_at, [state.dump() for state in plan.resumes], ends)
        hashes = {"steps": f"{steps:x}", "settings": f"{derive(plan.matcher.identity.steps):x}"}
        return {"input files": text.files, **hashes, "epoch": self.epoch, "rank": list(plan.node)}

    def by_rows(self, files: int) -> Cut:
        op, context = self.bind()
        total = op.locator(context, None).total()
        return Cut(max(min(files, total), 1), total)

    def by_bytes(self, shard_size: int, workers: int | None) -> Cut:
        """`workers` is None for an executor, whose size can't be known."""
        op, context = self.bind()
        joins = any(step.joins_rows for step in op.walk())
        if workers == 1 and not joins or self.plan.resumes or not _divisible(op, context):
            return Cut()
        stream = op.open(context, ())
        size = stream.size(*stream.span) >> SHIFT
        if joins:  # a cut changes the rows, so only the data may decide where cuts fall
            parts = -(-size // JOINED_PART_BYTES)
        elif workers is None:
            parts = size // shard_size
        else:  # each part ends in a short file, so parts are few: whole rounds of the processes
            rounds = max(size // (4 * shard_size * workers), 1)
            parts = min(rounds * workers, size // min(shard_size, SMALLEST_PART_BYTES))
        return Cut(max(min(parts, MOST_PARTS), 1))


def _divisible(op: Op, context: ReadContext) -> bool:
    """Whether shares keep the order of one reading, and can be found without running the chain to count its rows."""
    if not op.ordered or op.shuffle or any(step.holds_its_rows for step in op.walk()):
        return False
    counted = (parent for step in op.walk() if step.scan(2) != step.scan(1) for parent in step.inputs)
    return all(parent.open(context, ()).seekable for parent in counted)
