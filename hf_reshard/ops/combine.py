"""What operations on several datasets share, and the two simplest: end to end, and side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyarrow as pa
from datasets import Features

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import trunk
from hf_reshard.pinned import Pinned
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.rows import Edit
from hf_reshard.schema import labels
from hf_reshard.schema.arrays import Misfit, conform_table, has_json
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.shape import Nested, merged
from hf_reshard.schema.unify import type_of, unify
from hf_reshard.streams.base import Stream, narrow
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.numbered import Numbered
from hf_reshard.streams.rowwise import edited
from hf_reshard.streams.zipped import Zipped

MOST_NESTING: Pinned[int] = 40  # of concatenations; a deeper one takes its parts as its own, to spare the stack


@dataclass(frozen=True, eq=False)
class Combination(Op):
    """An operation on several datasets, whose rows get the union of their columns."""

    sources: tuple[Op, ...]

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

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        return context.but(where=f"{context.where}/{number}")

    def with_inputs(self, inputs: Sequence[Op]) -> Self:
        return self.variant(sources=tuple(inputs))

    def describe(self) -> str:
        chains = "; ".join(".".join(step.describe() for step in trunk(source)) for source in self.sources)
        name, _, settings = super().describe().partition("(")
        return f"{name}([{chains}]{'' if settings == ')' else ', '}{settings}"

    def conformed(
        self, stream: Stream, number: int, context: ReadContext, label: dict[str, str] | None = None
    ) -> Stream:
        """A source's rows under the common features, with `label`'s columns added."""
        source, features, label = self.sources[number], self.features, label or {}
        own = source.features
        if changes := labels.renumberings(source.hints, self.hints):
            renumber = Edit(
                lambda rows: [labels.renumbered_row(row, changes) for row in rows],
                lambda table: labels.renumbered_table(table, changes),
                source.types,
            )
            stream = edited(stream, renumber)
        if not label and (features is None or own == features and list(own or ()) == list(features)):
            return stream
        schema = Schema(features or Features(), nested=source.nested if source.reads_json else Nested.UNION)
        changed = [name for name in own or () if features is not None and features[name] != (own or {})[name]]
        # Going through Json text would turn a date or bytes into text, which rows need not suffer.
        in_arrow = features is not None and (context.arrow or not any(has_json(type_of(features[n])) for n in changed))
        blank = dict.fromkeys(features or ())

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

        return edited(stream, Edit(on_dicts, on_table, source.types))

    def blocks_of_sources(self, part: Part) -> Op | None:
        sources = tuple(source for source in (op.with_blocks(part) for op in self.sources) if source)
        return replace(self, sources=sources) if len(sources) == len(self.sources) else None


@dataclass(frozen=True, eq=False)
class Concat(Combination):
    """Datasets end to end."""

    name = "concatenate"

    @staticmethod
    def of(sources: Sequence[Op]) -> "Concat":
        """Nesting shapes a shuffle's order, so it is kept, up to a depth that only a loop reaches."""
        opened = (op.inputs if isinstance(op, Concat) and op.nesting >= MOST_NESTING else [op] for op in sources)
        return Concat(tuple(op for parts in opened for op in parts))

    @cached_property
    def nesting(self) -> int:
        return 1 + max((op.nesting for op in self.sources if isinstance(op, Concat)), default=0)

    def open(self, context: ReadContext, share: Share) -> Stream:
        streams = [source.open(self.of_source(context, number), ()) for number, source in enumerate(self.sources)]
        if any(stream.endless for stream in streams):
            raise ValueError("a dataset that repeats without end can't be concatenated; take(n) rows of it first")
        return narrow(Chain.of([self.conformed(s, number, context) for number, s in enumerate(streams)]), share)

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_of_sources(part)


@dataclass(frozen=True, eq=False)
class Zip(Combination):
    """Datasets side by side: row n has the columns of each one's row n."""

    name = "side_by_side"
    depends_on_order = True

    @cached_property
    def hints(self) -> Features:
        return Features({name: feature for source in self.sources for name, feature in source.hints.items()})

    def open(self, context: ReadContext, share: Share) -> Stream:
        streams = []
        for number, source in enumerate(self.sources):
            inner = self.of_source(context.but(arrow=False), number)
            streams.append(Numbered(source.open(inner, ()), source.locator(inner, None)))
        return narrow(Zipped(streams, self.hints), share)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to pair them" if consumers > 1 else None
