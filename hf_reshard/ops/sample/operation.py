"""sample: n distinct rows in random order, the same for a seed in any layout."""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.operation import Blend
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.sample.draw import draw
from hf_reshard.ops.sample.of_blend import rows_by_source, selection
from hf_reshard.ops.sample.per_file import from_each_file
from hf_reshard.ops.sample.task import Task
from hf_reshard.ops.step import Step
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import Share
from hf_reshard.rows import DictRows
from hf_reshard.schema.conform import Row
from hf_reshard.source.scan import Scan
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.reading import traffic
from hf_reshard.streams.base import Stream, narrow
from hf_reshard.streams.listed import Listed


class Result(NamedTuple):
    """A sample's rows, and for `explain()` how they were drawn."""

    rows: list[Row]
    method: str
    places: int
    files: int | None  # None where rows can't be traced to files
    bytes_read: int = 0
    requests: int = 0


@dataclass(frozen=True, eq=False)
class Sample(Step):
    """The rows are drawn once in each process that reads them, and held in memory."""

    n: int | None
    seed: int
    per_file: int | None
    max_bytes: int | None
    _results: dict[Any, Result] = field(init=False, default_factory=dict)  # shared with its planned variants

    depends_on_order = holds_its_rows = ordered = True
    shuffle = None  # its order is its own

    def settings(self) -> dict[str, Any]:
        return {"n": self.n, "seed": self.seed, "per_file": self.per_file, "max_bytes": self.max_bytes}

    def result(self, context: ReadContext) -> Result:
        """The rows, and how they were drawn."""
        key = context.node if self.per_rank else None
        if key not in self._results:
            before = traffic()
            inner = context.but(streams=8, arrow=False, held=False)
            found = self._draw(self.parent, inner, self.n, derive("sample", self.seed), self.max_bytes)
            order = permutation(derive("order", self.seed), len(found.rows))[: self.n].tolist()
            spent = [now - then for now, then in zip(traffic(), before, strict=True)]
            self._results[key] = found._replace(
                rows=[found.rows[i] for i in order], bytes_read=spent[0], requests=spent[1]
            )
        return self._results[key]

    def _draw(self, op: Op, context: ReadContext, n: int | None, seed: int, max_bytes: int | None) -> Result:
        base = op
        while base.only_reorders:
            [base] = base.inputs
        if op.endless:
            raise ValueError("a dataset that repeats without end can't be sampled; sample before repeat()")
        if isinstance(base, Blend) and (self.per_file or max_bytes is not None and base.size > max_bytes):
            return self._draw_sources(base, context, n, seed, max_bytes)
        stream = op.for_sample().open(context, ())
        drawn = (
            from_each_file(stream, self.per_file, seed)
            if self.per_file
            else draw(Task(stream, n or 0, seed, max_bytes))
        )
        scan = stream.origin()
        files = len({scan.files.at(pick.cursor - 1) for pick in drawn.picks}) if isinstance(scan, Scan) else None
        return Result([pick.row for pick in drawn.picks], drawn.method, drawn.places, files)

    def _draw_sources(
        self, blend: Blend, context: ReadContext, n: int | None, seed: int, max_bytes: int | None
    ) -> Result:
        """Each row of the sample picks a source by its part of the blend, and the sources are sampled apart."""
        counts = rows_by_source(blend, context, n or 0, seed)
        results = []
        for number, count in enumerate(counts):
            if count or self.per_file:
                budget = max_bytes and max(max_bytes * count // max(sum(counts), 1), 1)
                source, inner = selection(blend, context, number), blend.of_source(context, number)
                found = self._draw(source, inner, count, derive(seed, number), budget)
                rows = Listed(len(found.rows), lambda a, b, rows=found.rows: DictRows(rows[a:b]), 1)  # type: ignore[misc]
                chunks: Any = blend.labelled(rows, number, context).read(*rows.span)
                results.append(found._replace(rows=[row for chunk in chunks for row in chunk.data.dicts()]))
        files = [found.files for found in results]
        return Result(
            [row for found in results for row in found.rows],
            "by source: " + "; ".join(dict.fromkeys(found.method for found in results)),
            sum(found.places for found in results),
            None if None in files else sum(filter(None, files)),
        )

    def open(self, context: ReadContext, share: Share) -> Stream:
        rows = self.result(context).rows
        size = self.parent.for_sample().open(context.quietly(), ()).size_estimate().row >> SHIFT
        return narrow(Listed(len(rows), lambda start, stop: DictRows(copy.deepcopy(rows[start:stop])), size), share)
