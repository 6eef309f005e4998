"""What operations on several datasets share, and the two simplest: end to end, and side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import pyarrow as pa
from datasets import Features

from hf_reshard.ops.base import Op, reordered, spread
from hf_reshard.ops.context import ReadContext
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.shares import Share
from hf_reshard.rows import DictRows, Edit
from hf_reshard.schema.arrays import Misfit, conform_table, has_json
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.shape import Nested, merged
from hf_reshard.schema.unify import type_of, unify
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between, edited
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.numbered import Numbered


@dataclass(frozen=True, eq=False)
class Combination(Op):
    sources: tuple[Op, ...]

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.sources

    @cached_property
    def hints(self) -> Features:
        if all(source.hints == self.sources[0].hints for source in self.sources):
            return self.sources[0].hints
        return unify(merged(source.shape for source in self.sources))

    @property
    def features(self) -> Features | None:
        return None if any(source.features is None for source in self.sources) else self.hints

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        return context.but(where=f"{context.where}/{number}")

    def listing(self) -> str:
        return "[" + "; ".join(".".join(step.describe() for step in trunk(source)) for source in self.sources) + "]"

    def conformed(
        self, stream: Stream, number: int, context: ReadContext, label: dict[str, str] | None = None
    ) -> Stream:
        """A source's rows under the common features, with `label`'s columns added."""
        source, features, label = self.sources[number], self.features, label or {}
        own = source.features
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
            for path in misfits[:1]:
                context.problems.drift(f"source {number}", path)
            return rows

        return edited(stream, Edit(on_dicts, on_table, source.types))

    def blocks_of_sources(self, part: Part) -> Op | None:
        sources = tuple(source for source in (op.with_blocks(part) for op in self.sources) if source)
        return replace(self, sources=sources) if len(sources) == len(self.sources) else None


def trunk(op: Op) -> list[Op]:
    """The steps from the nearest source or combination up to `op`."""
    return [*trunk(op.inputs[0]), op] if op.inputs and not isinstance(op, Combination) else [op]


@dataclass(frozen=True, eq=False)
class Concat(Combination):
    def open(self, context: ReadContext, share: Share) -> Stream:
        inner = context.in_order()
        streams = [source.open(self.of_source(inner, number), ()) for number, source in enumerate(self.sources)]
        if any(stream.endless for stream in streams):
            raise ValueError("a dataset that repeats without end can't be concatenated; take(n) rows of it first")
        return spread(
            Chain.of([self.conformed(s, number, context) for number, s in enumerate(streams)]), context, share
        )

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_of_sources(part)

    def describe(self) -> str:
        return f"concatenate({self.listing()})"


@dataclass(frozen=True, eq=False)
class Zip(Combination):
    depends_on_order = True

    @cached_property
    def hints(self) -> Features:
        return Features({name: feature for source in self.sources for name, feature in source.hints.items()})

    def open(self, context: ReadContext, share: Share) -> Stream:
        def zipped(first: ReadContext) -> Stream:
            contexts = [self.of_source(first.but(arrow=False), number) for number in range(len(self.sources))]
            pairs = list(zip(self.sources, contexts, strict=True))
            return _Zipped([Numbered(op.open(r, ()), op.locator(r, None)) for op, r in pairs], self.hints)

        return reordered(self, context, share, zipped)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows, to pair them" if consumers > 1 else None

    def describe(self) -> str:
        return f"side_by_side({self.listing()})"


class _Zipped(Stream):
    """A cursor is each stream's cursor. A stream that ends early gives nulls."""

    def __init__(self, streams: list[Numbered], features: Features) -> None:
        self._streams, self._blank = streams, dict.fromkeys(features)
        self.span = [stream.span[0] for stream in streams], [stream.span[1] for stream in streams]

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        feeds = [Feed(stream.read(*span)) for stream, *span in zip(self._streams, a, b, strict=True)]
        while any(parts := [feed.exactly(256) for feed in feeds]):
            rows = [dict(self._blank) for _ in range(max(len(part or ()) for part in parts))]
            for part in filter(None, parts):
                for row, more in zip(rows, part.data.dicts(), strict=False):
                    row.update(more)

            def after(i: int, parts: list[Chunk | None] = parts, before: Cursor = a) -> Cursor:
                return [p.after(min(i, len(p) - 1)) if p else at for p, at in zip(parts, before, strict=True)]

            a = after(len(rows) - 1)
            yield Chunk(DictRows(rows), after)

    def _ends(self, a: Cursor, b: Cursor) -> list[int]:
        return [x[0] + stream.advance(x, y, None)[1] for stream, x, y in zip(self._streams, a, b, strict=True)]

    def size(self, a: Cursor, b: Cursor) -> int:
        return sum(stream.size(*span) for stream, *span in zip(self._streams, a, b, strict=True))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        ends, first = self._ends(a, b), max(cursor[0] for cursor in a)
        start, stop = ([[min(between(first, max(ends), f), end), None] for end in ends] for f in (lo, hi))
        return a if lo == 0 else start, b if hi == 1 else stop

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate.of(self._streams)
