"""sample: n distinct rows in random order, the same for a seed in any layout."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hf_reshard.chain.blend.operation import Blend
from hf_reshard.chain.op import Op, Origin, Step, without_shuffles
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sample.draw import draw, from_each_file
from hf_reshard.chain.sample.task import Task
from hf_reshard.rows import DictRows
from hf_reshard.schema.conform import Row
from hf_reshard.seeds import derive, permutation, uniform
from hf_reshard.source.space import NumberedRows, Space
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.source import InOrder
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.meter import traffic
from hf_reshard.work.by_size import size_of
from hf_reshard.work.items import Counted, Even, Passes, Quota, Spare, Stretches, Work
from hf_reshard.work.shuffling import in_any_order, is_fixed


class Result(NamedTuple):
    """A sample's rows, and for `explain()` how they were drawn."""

    rows: list[Row]
    method: str
    places: int
    files: int | None  # None where rows can't be traced to files
    bytes_read: int = 0
    requests: int = 0


@dataclass(frozen=True, eq=False)
class Sample(Step, Origin):
    """The rows are drawn once in each process that reads them, and held in memory."""

    n: int | None
    seed: int
    per_file: int | None
    max_bytes: int | None
    _results: dict[Any, Result] = field(init=False, default_factory=dict)

    depends_on_order = ordered = True
    is_shuffled = False  # its order is its own
    level = 0

    def settings(self) -> dict[str, Any]:
        return {"n": self.n, "seed": self.seed, "per_file": self.per_file, "max_bytes": self.max_bytes}

    def result(self, context: ReadContext) -> Result:
        """The rows, and how they were drawn."""
        key = context.node if self.per_rank else None
        if key not in self._results:
            before = traffic()
            inner = context.alone().but(
                epoch=0, streams=8, arrow=False, held=False, sampling=True, where=f"{context.where}/sample", tracer=None
            )
            found = self._draw(self.parent, inner, self.n, derive("sample", self.seed), self.max_bytes)
            order = permutation(derive("order", self.seed), len(found.rows))[: self.n].tolist()
            spent = [now - then for now, then in zip(traffic(), before, strict=True)]
            self._results[key] = found._replace(
                rows=[found.rows[i] for i in order], bytes_read=spent[0], requests=spent[1]
            )
        return self._results[key]

    def _draw(self, op: Op, context: ReadContext, n: int | None, seed: int, max_bytes: int | None) -> Result:
        op = without_shuffles(op)
        if op.endless:
            raise ValueError("a dataset that repeats without end can't be sampled; sample before repeat()")
        if isinstance(op, Blend) and (self.per_file or (max_bytes is not None and op.size > max_bytes)):
            return self._draw_sources(op, context, n, seed, max_bytes)
        return self._draw_work(op.pipeline(context), op.work(context.but(sampling=False)), n, seed, max_bytes)

    def _draw_work(self, pipeline: Pipeline, work: Work, n: int | None, seed: int, max_bytes: int | None) -> Result:
        task = Task(pipeline, _without_limits(pipeline, work), n or 0, seed, max_bytes)
        drawn = from_each_file(task, self.per_file) if self.per_file else draw(task)
        files = len({task.files.at(pick.position or 0) for pick in drawn.picks}) if task.files else None
        return Result([pick.row for pick in drawn.picks], drawn.method, drawn.places, files)

    def _draw_sources(
        self, blend: Blend, context: ReadContext, n: int | None, seed: int, max_bytes: int | None
    ) -> Result:
        """Each row of the sample picks a source by its part of the blend, and the sources are sampled apart."""
        counts = _rows_by_source(blend, context, n or 0, seed)
        pipeline = blend.pipeline(context)
        results = []
        works = _selections(blend, context.but(sampling=False))
        for number, (count, work) in enumerate(zip(counts, works, strict=True)):
            if count or self.per_file:
                budget = max_bytes and max(max_bytes * count // max(sum(counts), 1), 1)
                source = without_shuffles(blend.sources[number])
                inner = blend.of_source(context, number)
                if isinstance(source, Blend) and blend.rows_wanted is None:
                    found = self._draw(source, inner, count, derive(seed, number), budget)
                else:
                    found = self._draw_work(pipeline.source(number), work, count, derive(seed, number), budget)
                space = _space_of(found.rows, 1)
                chunks = blend.labelled(InOrder(Stretches(((0, space.end),)), space), number, context).chunks()
                results.append(found._replace(rows=[row for chunk in chunks for row in chunk.data.dicts()]))
        files = [found.files for found in results]
        return Result(
            [row for found in results for row in found.rows],
            "by source: " + "; ".join(dict.fromkeys(found.method for found in results)),
            sum(found.places for found in results),
            None if None in files else sum(filter(None, files)),
        )

    def space(self, context: ReadContext) -> Space:
        return _space_of(self.result(context).rows, self.parent.pipeline(context).size_estimate().row >> SHIFT)


def _space_of(rows: list[Row], row_bytes: int) -> Space:
    return NumberedRows.in_memory(len(rows), lambda start, stop: DictRows(copy.deepcopy(rows[start:stop])), row_bytes)


def _without_limits(pipeline: Pipeline, work: Work) -> Work:
    """A `take` as the plain work that it comes to, in which a window can begin anywhere."""
    if len(work) == 1 and isinstance(work[0], Counted) and not is_fixed(pipeline.at(work[0].level), work[0]):
        work = in_any_order(pipeline.at(work[0].level), work[0])
    inner = (
        one for item in work for one in (_without_limits(pipeline, item.work) if isinstance(item, Even) else (item,))
    )
    return tuple(item for item in inner if not isinstance(item, Spare))


# A blend is drawn source by source: how many rows each source owes, and from which of its rows.


def _rows_by_source(blend: Blend, context: ReadContext, n: int, seed: int) -> list[int]:
    """`n` rows, or all that the blend has, divided by each source's part of it. The seed decides the rounding."""
    totals = None if blend.rows_wanted is None and not blend.schedule else blend.source_totals(context)
    parts: Sequence[float] | None = totals or blend.weights
    if parts is None or (totals is None and blend.strategy == "all_exhausted_without_replacement"):
        # The blend holds every row once, so the sources count by their estimated numbers of rows.
        pipelines = map(blend.pipeline(context).source, range(len(blend.sources)))
        works = _selections(blend, context)
        parts = [size_of(own, work) / own.size_estimate().row for own, work in zip(pipelines, works, strict=True)]
    wanted = min(n, sum(totals)) if totals else n
    edges = np.cumsum(np.array(parts, float) / sum(parts))[:-1]
    points = (np.arange(wanted) + uniform(seed, 1)) / max(wanted, 1)  # evenly spaced between 0 and 1
    return np.bincount(np.searchsorted(edges, points), minlength=len(parts)).tolist()


def _selections(blend: Blend, context: ReadContext) -> list[Work]:
    """The rows that each source gives to the blend, each once."""
    whole = [without_shuffles(op).work(blend.of_source(context, number)) for number, op in enumerate(blend.sources)]
    if blend.rows_wanted is None:
        return whole
    portions = [portion.work for portion in blend.portions(context)]
    has_all = (any(item.lap or isinstance(item, Passes | Quota) for item in work) for work in portions)
    return [every if is_all else work for every, work, is_all in zip(whole, portions, has_all, strict=True)]
