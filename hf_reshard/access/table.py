"""All that `indexed()` finds of one epoch: a lookup, and each row's id."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from hf_reshard.access.columns import Column, Folder
from hf_reshard.access.lookups import GroupLookup, Lookup
from hf_reshard.access.traced import Traced
from hf_reshard.access.tracing import Tracer
from hf_reshard.chain.columns import Cast
from hf_reshard.chain.combine import Zip
from hf_reshard.chain.filter import Filter
from hf_reshard.chain.op import Op, Origin, Step, trunk, unstacked
from hf_reshard.chain.sources import Source
from hf_reshard.chain.token_index import is_indexed
from hf_reshard.errors import warn
from hf_reshard.progress import progress
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.stages.context import ReadContext


@dataclass(frozen=True)
class RowTable:
    lookup: Lookup
    length: int
    ids: Column | None  # None if each row's id is its number
    folder: Folder

    @property
    def exists(self) -> bool:
        """It doesn't in a copy that has outlived the process which made it, or that is on another machine."""
        return os.path.isdir(self.folder.path)

    @staticmethod
    def of(plan: ReadPlan, epoch: int) -> RowTable:
        if plan.op.endless:
            raise ValueError("a dataset that repeats without end has no length; take(n) rows before indexed()")
        folder, steps, context = Folder.new(), _steps_that_run(plan.op), plan.context(epoch)
        tracer = Tracer(ReadContext(epoch, plan.node), folder, has_values=any(map(_needs_values, steps)))
        may_need_few_files = plan.op.per_rank or any(step.depends_on_order for step in steps)
        if not may_need_few_files:
            for source in (tracer.lookup(op) for op in steps if isinstance(op, Source)):
                source.find_all()
        if (source := _source_of_the_same_rows(plan, context)) is not None:
            return RowTable(tracer.lookup(plan.op), tracer.lookup(source).count, None, folder)
        ids = _traced_ids(plan, context, tracer, folder)
        for lookup in (tracer.lookup(step) for step in steps if step.joins_rows and step.name == "map"):
            _warn_of_whole_batches(lookup)
        return RowTable(tracer.lookup(plan.op), len(ids), ids, folder)


def _steps_that_run(op: Op) -> list[Op]:
    """A sample has its rows already, so nothing beneath it runs."""
    base, steps = unstacked(op, lambda step: not isinstance(step, Origin))
    beneath = () if isinstance(base, Origin) else base.inputs
    return [*(step for source in beneath for step in _steps_that_run(source)), base, *steps]


def _needs_values(op: Op) -> bool:
    """Whether it takes the rows' values to tell which rows a step gives."""
    if isinstance(op, Step) and op.joins_rows:
        source, *between = trunk(op.parent)
        return not is_indexed(op, source) or any(step.changes_rows or step.starts_a_pipeline for step in between)
    return isinstance(op, Filter | Zip) or (isinstance(op, Cast) and op.drops_rows)


def _source_of_the_same_rows(plan: ReadPlan, context: ReadContext) -> Source | None:
    """If the chain gives one row for each row of its files, in their order."""
    base, _ = unstacked(plan.op, lambda step: step.maps_rows and step.acts_on_single_rows)
    is_whole = isinstance(base, Source) and not base.parts and not plan.resumes and base.space(context).countable
    return base if isinstance(base, Source) and is_whole else None


def _traced_ids(plan: ReadPlan, context: ReadContext, tracer: Tracer, folder: Folder) -> Column:
    traced = context.but(tracer=tracer)
    context = context if tracer.has_values else traced  # then counting, too, needs no row read
    work, ids, largest = plan.chain(context.epoch).work(context), folder.column(), 0
    with progress("Ordering rows", None, " rows") as bar:
        for chunk in plan.op.pipeline(context).open(work, traced).chunks():
            own = Traced.of(chunk.data).ids
            ids.extend(own)
            largest = max(largest, own.max())
            bar.update(len(own))
    context.problems.report()
    return ids.narrowed(np.uint32) if largest < 2**32 else ids


def _warn_of_whole_batches(lookup: GroupLookup) -> None:
    if groups := len(lookup.first_inputs):
        warn(
            f"a batched map() gives other rows for one row alone, so a random row costs its whole batch of about "
            f"{len(lookup.inputs) // groups:,}; pad in a collate_fn, use pack() to join rows, or export() the result"
        )
