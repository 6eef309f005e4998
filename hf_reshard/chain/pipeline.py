"""Reading work: a source, and the steps of a chain that change its rows.

Each item says, by its `level`, how many of those steps it includes. It is opened, and the others are put on top.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import count, groupby
from typing import Any

from hf_reshard.chain import counting, probes
from hf_reshard.chain.changed_groups import unread_of
from hf_reshard.chain.tables import MOST_MARKS
from hf_reshard.errors import DataError
from hf_reshard.rows import Rows
from hf_reshard.source.space import DocumentPlace, NumberedRows, SizeEstimate, Space
from hf_reshard.stages import orders
from hf_reshard.stages.by_length import LengthWindows, is_begun_window
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.groups import Buffers
from hf_reshard.stages.merge import Merge, Phase, Rules
from hf_reshard.stages.pool import Pools
from hf_reshard.stages.sequence import Again, Limit, Sequence, Whole, Wrapped
from hf_reshard.stages.source import InOrder, documents_of, origins_of
from hf_reshard.stages.stage import Stage
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import items
from hf_reshard.work.dealing import deal, one_pass
from hf_reshard.work.items import Grid, Item, Work, is_endless
from hf_reshard.work.units import Units

_MOST_EMPTY_PASSES = 16  # in a row, before it is checked that there are rows at all
_FEWEST_REPLAYED_ROWS = 1000  # in a unit of the fallback, since a whole batch must be made again to begin anywhere


class Pipeline:
    """It is the `Finder` that dealing and shuffling ask."""

    def __init__(self, root: Any, steps: list[Any], context: ReadContext) -> None:
        """`root` is an `Origin` or a `Combination`, and `steps` are `RowStep`s."""
        self.root, self.steps, self.context, self.path = root, steps, context, context.where
        self.level = len(steps)
        self._lower: dict[int, Pipeline] = {}
        self._sources: dict[int, Pipeline] = {}
        self._units: dict[Grid, Units] = {}

    @staticmethod
    def of(op: Any, context: ReadContext) -> Pipeline:
        steps = []
        while not op.starts_a_pipeline:
            if op.changes_rows:
                steps.append(op)
            op = op.parent
        return Pipeline(op, steps[::-1], context)

    def at(self, level: int) -> Pipeline:
        if level == self.level:
            return self
        if level not in self._lower:
            self._lower[level] = Pipeline(self.root, self.steps[:level], self.context)
            self._lower[level]._lower, self._lower[level]._sources = self._lower, self._sources
        return self._lower[level]

    def source(self, number: int) -> Pipeline:
        if number not in self._sources:
            self._sources[number] = self.root.all_sources[number].pipeline(self.root.of_source(self.context, number))
        return self._sources[number]

    # What it is like.

    @cached_property
    def space(self) -> Space:
        return self.at(0).space if self.level else self.root.space(self.context)

    @property
    def is_blend(self) -> bool:
        return self.root.name == "blend"

    @property
    def has_schedule(self) -> bool:
        return self.is_blend and bool(self.root.schedule)

    @cached_property
    def counted_level(self) -> int:
        return max((step.level for step in self.steps if not step.maps_rows), default=0)

    @cached_property
    def joined_level(self) -> int:
        return max((step.level for step in self.steps if step.joins_rows), default=0)

    @cached_property
    def unshuffled_level(self) -> int:
        return max((step.level for step in self.steps if not step.lets_shuffles_through), default=0)

    @cached_property
    def wrapped_level(self) -> int:
        return max((step.level for step in self.steps if step.name == "pack" and not step.best_fit), default=0)

    @cached_property
    def grouped_level(self) -> int:
        return max((step.level for step in self.steps if step.name == "batch" and step.by), default=0)

    def packed_rows(self, work: Work) -> int:
        return probes.packed_rows(self, work)

    def first_group_rows(self, work: Work) -> int:
        return probes.first_group_rows(self, work)

    def size_estimate(self) -> SizeEstimate:
        return self.at(0)._size_estimate

    @cached_property
    def _size_estimate(self) -> SizeEstimate:
        return self.root.size_estimate(self)

    def row_bytes(self) -> float:
        size = self.root.row_bytes(self)
        for step in self.steps:
            size = step.row_bytes(size)
        return max(size, 1.0)

    def units(self, item: items.Shuffled) -> Units:
        if item.grid not in self._units:
            # A sample cuts files in another way, which must not move the rows that a shuffle beneath it selects.
            context = self.context.but(sampling=False, tracer=None)
            self._units[item.grid] = Units(item.grid, self._space_of(item.grid, context))
        return self._units[item.grid]

    def _source_space(self, context: ReadContext) -> Space:
        space = self.root.space(context)
        return context.tracer.space(self.root, space) if context.tracer else space

    def _space_of(self, grid: Grid, context: ReadContext) -> Space:
        while grid.selection:
            grid = grid.selection.grid
        if not grid.rows_of:
            return self._source_space(context)
        work, rows = grid.rows_of, grid.intervals[-1][1] >> SHIFT
        is_direct = counting.is_direct(self, work)

        def from_row(start: int, stop: int) -> Iterator[Chunk]:
            """Where finding their end would mean making the rows once more, they are counted as they come."""
            found = self.between(work, start, stop if is_direct else None, limit=rows)
            wanted = items.Counted(found, stop - start, level=self.level)
            return self.open((wanted,), context).chunks()

        def read(start: int, stop: int) -> Iterator[Rows]:
            return (chunk.data for chunk in from_row(start, stop))

        def origins(numbers: list[int]) -> list[list[DocumentPlace]]:
            return origins_of([documents_of(next(from_row(n, n + 1)).after(0)) for n in numbers])

        if context.tracer and not context.tracer.has_values:
            read = partial(context.tracer.rows_in_order, (self.path, work), partial(read, 0, rows))
        row = max(int(self.row_bytes()), 1) << SHIFT
        if is_direct:
            estimate = self.size_estimate()._replace(row=row, expansion=1.0, is_compact=False)
        else:
            estimate = SizeEstimate(row, max(_FEWEST_REPLAYED_ROWS, rows // MOST_MARKS) * row, is_heavy=True)
        return NumberedRows(rows, read, estimate, origins, self.root.holding(self))

    def count(self, work: Work, limit: int | None = None) -> int:
        return counting.count(self, work, limit)

    def between(self, work: Work, lo: int, hi: int | None, in_order: bool = True, limit: int | None = None) -> Work:
        return counting.between(self, work, lo, hi, in_order, limit)

    # Reading.

    def open(self, work: Work, context: ReadContext | None = None) -> Stage:
        """The rows of `work`, after all the steps."""
        entry = max((item.level for item in work), default=0)
        contexts = [context or self.context]
        for step in reversed(self.steps[entry:]):
            contexts.append(step.parent_context(contexts[-1]))
        stage = self.at(entry)._in_sequence(work, contexts.pop())
        endless = is_endless(work)
        for step in self.steps[entry:]:
            own = contexts.pop()
            make = partial(own.tracer.stage, step) if own.tracer else step.stage
            stage = make(stage, self, own, endless)
        return stage

    def open_by_length(self, work: Work, how: items.ByLength, context: ReadContext) -> Stage:
        """The same rows in batches of like length. `how` has no work."""
        begun = work[:1] if is_begun_window(work, how) else ()

        def open_part(part: Work) -> Stage:
            if part is begun:
                return self.open(part, context)
            return LengthWindows(how, self.open(part, context.but(held=True)), context, self.row_bytes())

        return Sequence.of([begun, work[len(begun) :]], open_part)

    def _in_sequence(self, work: Work, context: ReadContext) -> Stage:
        """Items of this level, each by itself, and runs of items of lower levels, each through the steps between."""
        runs: list[Work] = []
        for is_own, run in groupby(work, lambda item: item.level == self.level):
            own = tuple(run)
            runs += [(item,) for item in own] if is_own else [own]

        def open_run(run: Work) -> Stage:
            return self._open_item(run[0], context) if run[0].level == self.level else self.open(run, context)

        return open_run(runs[0]) if len(runs) == 1 else Sequence.of(runs, open_run)

    def _open_item(self, item: Item, context: ReadContext) -> Stage:
        match item:
            case items.Stretches():
                return InOrder(item, self._source_space(context))
            case items.Shuffled():
                return Pools(item, self.units(item), partial(self._space_of, item.grid), context)
            case items.Mix():
                return self.root.merge(item, self, context)
            case items.Inside():
                return Wrapped(item, self.root.open_source(self, context, item.source, item.work))
            case items.Lanes():
                return self._lanes(item, context)
            case items.Passes():
                return self._passes(item, context)
            case items.Counted():
                return Limit(item, self.open(item.work, context.alone()))
            case items.Limited():
                return Limit(item, self.open(item.work, context))
            case items.Buffered():
                return Buffers(item, self.open(item.work, context.but(held=True)), context)
            case items.ByLength():
                return LengthWindows(item, self.open(item.work, context.but(held=True)), context, None)
            case items.Excerpt():
                again = self.open(item.work, context.but(reads_again=True, drawn=Counter()))
                return Again(item, again, context.drawn, lambda: self.open(unread_of(self, item, context), context))
            case items.Earlier():
                return (self.at(self.level - 1) if context.as_earlier else self).open(item.work, context)
            case items.Trimmed():
                return Whole(item, self.open(item.work, context.but(reads_again=True, drawn=Counter())))
            case items.Padding():
                return self.open(self._padding(item), context)
        assert isinstance(item, items.Spare)
        return Whole(item, self.open(()))

    def _lanes(self, item: items.Lanes, context: ReadContext) -> Stage:
        lanes = len(item.sources)

        def open_lane(_: int, work: Work) -> Stage:
            return self.open(work, context.shared_by(lanes, 1.0).but(consumers=item.count, memory=1 / item.count))

        phase = Phase(0, orders.turns(item.batch_size), list(range(lanes)), None)
        return Merge(item, Rules([phase], self.row_bytes()), open_lane, None)

    def _passes(self, item: items.Passes, context: ReadContext) -> Stage:
        def between(first: int | None, stop: int | None) -> Work:
            first = item.first if first is None else first
            stop = item.stop if stop is None else stop
            is_empty = first == stop and (stop != item.stop or not item.share)  # else it says that its share is done
            return () if is_empty else (replace(item, first=first, stop=stop),)

        def after_none(passes: int) -> None:
            if item.stop is None and passes == _MOST_EMPTY_PASSES and not self.count(item.work, 1):
                raise no_rows(context)

        numbers = count(item.first) if item.stop is None else range(item.first, item.stop)
        return Sequence(numbers, lambda number: self.open(one_pass(self, item, number), context), between, after_none)

    def _padding(self, item: items.Padding) -> Work:
        (index, ranks), *workers = item.share
        rows = [self.count(deal(self, item.work, ((rank, ranks), *workers))) for rank in range(ranks)]
        return counting.first_rows(self, item.work, max(rows) - rows[index])


def no_rows(context: ReadContext) -> DataError:
    if context.source_name is None:
        return DataError("this dataset is to repeat without end, but it has no rows; check its filters and splits")
    return DataError(
        f"blend source {context.source_name!r} has a weight but no rows (in this split); "
        'give the split a larger share, use split_by="rows", or drop the source'
    )
