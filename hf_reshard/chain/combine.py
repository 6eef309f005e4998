"""What operations on several datasets share, and the two simplest: end to end, and side by side."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean

import pyarrow as pa
from datasets import Features

from hf_reshard.chain.op import Op, trunk
from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.chain.sources import Table, file_sources
from hf_reshard.rows import Edit
from hf_reshard.schema import labels
from hf_reshard.schema.arrays import Misfit, conform_table, has_json
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.shape import Nested, merged
from hf_reshard.schema.unify import type_of, unify
from hf_reshard.source.blocks import Part
from hf_reshard.source.space import Holding, SizeEstimate
from hf_reshard.stages import orders
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.merge import Merge, Phase, Rules
from hf_reshard.stages.rowwise import edited
from hf_reshard.stages.side_by_side import SideBySide
from hf_reshard.stages.stage import Stage
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Counted, Inside, Mix, Supply, Work
from hf_reshard.work.shares import Share
from hf_reshard.work.shuffling import reseeded

_MOST_NESTING = 40  # of concatenations; a deeper one takes its parts as its own, to spare the stack
_MEASURED_SOURCES = 16  # of several, the first this many stand for all


@dataclass(frozen=True, eq=False)
class Combination(Op):
    """An operation on several datasets, whose rows get the union of their columns."""

    sources: tuple[Op, ...]

    starts_a_pipeline = True

    @property
    def all_sources(self) -> tuple[Op, ...]:
        """By the numbers that work has for them."""
        return self.sources

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.sources

    @cached_property
    def hints(self) -> Features:
        if all(source.hints == self.sources[0].hints for source in self.sources):
            return self.sources[0].hints
        return unify(merged(source.shape for source in self.sources))

    @cached_property
    def features(self) -> Features | None:
        return None if any(source.features is None for source in self.sources) else self.hints

    @cached_property
    def repeats_rows(self) -> bool:  # type: ignore[override]
        return share_files(self.sources)

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        return context.but(where=f"{context.where}/{number}")

    def size_estimate(self, pipeline: Pipeline) -> SizeEstimate:
        found = [source.size_estimate() for source in self._measured(pipeline)]
        rows, units, expansions, *_ = zip(*found, strict=True)
        return SizeEstimate(sum(rows) // len(rows), max(units), max(expansions), any(one.is_heavy for one in found))

    def row_bytes(self, pipeline: Pipeline) -> float:
        return fmean(source.row_bytes() for source in self._measured(pipeline))

    def holding(self, pipeline: Pipeline) -> Holding:
        return max(source.root.holding(source) for source in self._measured(pipeline))

    def _measured(self, pipeline: Pipeline) -> list[Pipeline]:
        return [pipeline.source(number) for number in range(min(len(self.sources), _MEASURED_SOURCES))]

    def gives_all(self, item: Mix) -> bool:
        """Whether its rows are simply those of all its sources' work."""
        return item.until == "all"

    @abstractmethod
    def merge(self, item: Mix, pipeline: Pipeline, context: ReadContext) -> Stage: ...

    def open_source(self, pipeline: Pipeline, context: ReadContext, number: int, work: Work) -> Stage:
        """A source's rows, with the columns of all."""
        return self.conformed(pipeline.source(number).open(work, self.of_source(context, number)), number, context)

    def describe(self) -> str:
        chains = "; ".join(".".join(step.describe() for step in trunk(source)) for source in self.sources)
        name, _, settings = super().describe().partition("(")
        return f"{name}([{chains}]{'' if settings == ')' else ', '}{settings}"

    def conformed(self, stage: Stage, number: int, context: ReadContext, label: dict[str, str] | None = None) -> Stage:
        """A source's rows under the common features, with `label`'s columns added."""
        source = self.all_sources[number]
        if context.tracer:
            stage = context.tracer.of_source(self, number, stage)
        if changes := labels.renumberings(source.hints, self.hints):
            renumber = Edit(
                lambda rows: [labels.renumbered_row(row, changes) for row in rows],
                lambda table: labels.renumbered_table(table, changes),
                source.types,
            )
            stage = edited(stage, renumber)
        common = self.features
        has_common_columns = common is None or (source.features == common and list(source.features) == list(common))
        if has_common_columns and not label:
            return stage
        return edited(stage, self._conforming(number, context, label or {}))

    def _conforming(self, number: int, context: ReadContext, label: dict[str, str]) -> Edit:
        source, common = self.all_sources[number], self.features or Features()
        schema = Schema(common, nested=source.nested if source.reads_json else Nested.UNION)
        changed = [name for name, own in (source.features or {}).items() if common and common[name] != own]
        # Going through Json text would turn a date or bytes into text, which rows need not suffer.
        turns_to_json = any(has_json(type_of(common[name])) for name in changed)
        in_arrow = self.features is not None and (context.arrow or not turns_to_json)
        blank = dict.fromkeys(common)

        def on_table(table: pa.Table) -> pa.Table:
            if not in_arrow or not set(table.column_names) <= blank.keys():
                raise Misfit
            for name, value in label.items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            return conform_table(table, schema.arrow)

        def on_dicts(rows: list[Row]) -> list[Row]:
            rows, misfits = [{**blank, **row, **label} for row in rows], list[str]()
            for name in changed:
                conform = schema.columns[name]
                for row in rows:
                    row[name] = None if row[name] is None else conform(row[name], misfits)
            if misfits:
                context.problems.drift(f"source {number}", misfits[0])
            return rows

        return Edit(on_dicts, on_table, source.types)

    def blocks_of_sources(self, part: Part) -> Op | None:
        sources = tuple(source for source in (op.with_blocks(part) for op in self.sources) if source)
        return replace(self, sources=sources) if len(sources) == len(self.sources) else None


def share_files(ops: Sequence[Op]) -> bool:
    """Whether two of the chains read the same file, or the same table."""

    def inputs(op: Op) -> set[object]:
        files = {file.url for source in file_sources(op) for file in source.files.files}
        return files | {tuple(one.ends) for one in op.walk() if isinstance(one, Table)}

    found = list(map(inputs, ops))
    return sum(map(len, found)) > len(set().union(*found))


@dataclass(frozen=True, eq=False)
class Concat(Combination):
    """Datasets end to end."""

    name = "concatenate"

    @staticmethod
    def of(sources: Sequence[Op]) -> "Concat":
        """A concatenation of concatenations is kept as it was written, up to a depth that only a loop reaches."""
        opened = (op.inputs if isinstance(op, Concat) and op.nesting >= _MOST_NESTING else [op] for op in sources)
        return Concat(tuple(op for parts in opened for op in parts))

    @cached_property
    def nesting(self) -> int:
        return 1 + max((op.nesting for op in self.sources if isinstance(op, Concat)), default=0)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        if self.endless:
            raise ValueError("a dataset that repeats without end can't be concatenated; take(n) rows of it first")
        parts = (
            Inside(source.work(self.of_source(context, number)), number) for number, source in enumerate(self.sources)
        )
        return deal(self.pipeline(context), tuple(part for part in parts if part.work), share)

    def merge(self, item: Mix, pipeline: Pipeline, context: ReadContext) -> Stage:
        """Once it is shuffled, its parts take turns."""
        weights = [item.weights[source.number] for source in item.sources]
        phase = Phase(0, orders.deficit([weight / sum(weights) for weight in weights]), list(range(len(weights))), None)

        def open_part(number: int, work: Work) -> Stage:
            return self.open_source(pipeline, context.shared_by(len(weights), item.weights[number]), number, work)

        return Merge(item, Rules([phase], pipeline.row_bytes()), open_part, context.drawn)

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_of_sources(part)


@dataclass(frozen=True, eq=False)
class Zip(Combination):
    """Datasets side by side: row n has the columns of each one's row n."""

    name = "side_by_side"
    depends_on_order = True
    repeats_rows = False

    @cached_property
    def hints(self) -> Features:
        return Features({name: feature for source in self.sources for name, feature in source.hints.items()})

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        pipeline, first = self.pipeline(context), context.but(epoch=0)
        supplies = tuple(Supply(n, source.work(self.of_source(first, n))) for n, source in enumerate(self.sources))
        return deal(pipeline, reseeded(pipeline, (Counted((Mix(supplies, "zipped"),), None),), context.epoch), share)

    def merge(self, item: Mix, pipeline: Pipeline, context: ReadContext) -> Stage:
        context = context.but(arrow=False)
        sources = [pipeline.source(one.number).open(one.work, context) for one in item.sources]
        join = partial(SideBySide, item, columns=self.hints)
        return context.tracer.side_by_side(self, sources, join) if context.tracer else join(sources)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to pair them" if consumers > 1 else None
