"""blend: sources merged by weight, in Megatron's order, inside every consumer."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from datasets import Features, Value

from hf_reshard.errors import DataError, warn
from hf_reshard.ops.base import Op
from hf_reshard.ops.combine import Combination
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step
from hf_reshard.plan import orders
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Share, narrow_rows, wrapped
from hf_reshard.streams.base import Stream
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.cycle import Cycle
from hf_reshard.streams.merge import Merge

STRATEGIES = {"first_exhausted": "first", "all_exhausted": "lapped", "all_exhausted_without_replacement": "drained"}


@dataclass(frozen=True, eq=False)
class Blend(Combination):
    """Each consumer merges its own share of every source, so any layout has the weights."""

    names: tuple[str, ...]
    weights: tuple[float, ...] | None  # they add up to 1; None for by row count
    strategy: str
    in_sequence: bool = False
    source_column: str | None = None
    rows_wanted: int | None = None  # the size of a sized blend
    margin: float | None = None
    shares: tuple[Fraction, ...] | None = None  # the weights, exactly

    lets_shuffles_through = deals_its_rows = True
    ordered = False

    def settings(self) -> dict[str, Any]:
        """Without the sources' names, which may be paths on one machine."""
        end = {"stopping_strategy": self.strategy} if self.rows_wanted is None else {"size": self.rows_wanted}
        return {"weights": self.weights, "in_sequence": self.in_sequence, **end, "margin": self.margin}

    @property
    def counting_packs_all(self) -> bool:
        return self.rows_wanted is None and super().counting_packs_all

    @cached_property
    def hints(self) -> Features:
        hints = super().hints
        return Features({**hints, self.source_column: Value("string")}) if self.source_column else hints

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        count = 1 if self.in_sequence else len(self.sources)
        changes = {"sources": context.sources * count, "streams": context.streams * count}
        return super().of_source(context, number).but(shuffle_seed=context.seed_for(number), **changes)

    def rows(self, context: ReadContext, number: int, limit: int | None = None) -> int:
        """In one pass over a source."""
        return self.sources[number].count(self.of_source(context, number).but(epoch=0), limit)

    def _weights(self, context: ReadContext) -> tuple[float, ...]:
        if self.weights is not None:
            return self.weights
        rows = [self.rows(context, number) for number in range(len(self.sources))]
        return tuple(max(count, 1e-9) / max(sum(rows), 1) for count in rows)

    def source_totals(self, context: ReadContext) -> list[int]:
        """How many rows each source gives to one process that reads the whole blend."""
        if (size := self.rows_wanted) is not None and self.margin is not None:
            shares = self.shares or map(Fraction, self._weights(context))
            return [math.ceil(size * share * Fraction(str(self.margin))) for share in shares]
        if size is not None:
            return list(orders.deficit_counts(self._weights(context), size))
        rows = [self.rows(context, number) for number in range(len(self.sources))]
        if STRATEGIES[self.strategy] == "drained":
            return rows
        for number, count in enumerate(rows):
            self._require_rows(number, count)
        return orders.steps_until_dry(self._weights(context), rows, STRATEGIES[self.strategy] == "lapped")

    def _require_rows(self, number: int, rows: int) -> None:
        if not rows:
            raise DataError(
                f"blend source {self.names[number]!r} has a weight but no rows (in this split); "
                'give the split a larger share, use split_by="rows", or drop the source'
            )

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        if self.rows_wanted is None and limit is not None:
            return None
        total = sum(self.source_totals(context))
        return total if limit is None else min(total, limit)

    def labelled(self, stream: Stream, number: int, context: ReadContext) -> Stream:
        """A source's rows with the blend's columns, and its name in `source_column`."""
        return self.conformed(
            stream, number, context, {self.source_column: self.names[number]} if self.source_column else None
        )

    def selection(self, context: ReadContext, number: int) -> Op:
        """The rows that a source gives, each once."""
        if self.rows_wanted is None:
            return self.sources[number]
        return _Selection(self.sources[number], self.rows(context, number, self.source_totals(context)[number]))

    def _merge(self, context: ReadContext, streams: list[Stream], until: str) -> Stream:
        def on_stop(dry: int, left: list[float]) -> None:
            if not self.rows(context, dry, 1):
                self._require_rows(dry, 0)
            unread = [f"{part:.0%} of {self.names[n]!r}" for n, part in enumerate(left) if part >= 0.005 and n != dry]
            if unread and not context.problems.quiet:
                warn(
                    f"the blend ended with source {self.names[dry]!r}, leaving about {', '.join(unread[:8])} unread; "
                    'pass sizes=, or stopping_strategy="all_exhausted"'
                )

        streams = [self.labelled(stream, number, context) for number, stream in enumerate(streams)]
        return Merge(
            streams, orders.in_sequence if self.in_sequence else orders.deficit(self._weights(context)), until, on_stop
        )

    def open(self, context: ReadContext, share: Share) -> Stream:
        if self.rows_wanted is not None:
            return self.open_rows(
                context, *narrow_rows(0, sum(self.source_totals(context)), share), None, context.epoch
            )
        until = STRATEGIES[self.strategy]

        def source(number: int) -> Stream:
            inner, op = self.of_source(context, number), self.sources[number]
            return Cycle(lambda n: op.open(inner.for_pass(n), share)) if until == "lapped" else op.open(inner, share)

        return self._merge(context, [source(number) for number in range(len(self.sources))], until)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """Each source's total is dealt in proportion, so the consumers' rows together are the same in any layout."""
        totals = self.source_totals(context)
        starts, stops = orders.apportion(totals, lo), orders.apportion(totals, hi)
        streams = []
        for number, (total, start, stop) in enumerate(zip(totals, starts, stops, strict=True)):
            if pick and (self.sources[number].shuffle or context.shuffle_seed is not None):
                shift = derive(pick, number) % max(total, 1)  # a later epoch hands a consumer other rows
                start, stop = start + shift, stop + shift
            streams.append(Chain.of([self._portion(context, number, total, *r) for r in wrapped(start, stop, total)]))
        return self._merge(context, streams, "drained")

    def _portion(self, context: ReadContext, number: int, total: int, lo: int, hi: int) -> Stream:
        """Part of a source's `total` rows, which are some whole passes over it and then a part of one.

        Dealt row by row rather than pass by pass: a consumer owns a stretch of the source, and repeats that.
        """
        op, inner = self.sources[number], self.of_source(context, number)
        rows = self.rows(context, number, total)
        self._require_rows(number, rows)
        whole, extra = divmod(total, rows)

        def reached(count: int, lap_number: int) -> int:
            """How far into the source one pass is, once `count` rows have been dealt over all passes."""
            if count < extra * (whole + 1):
                row, laps = divmod(count, whole + 1)
            else:
                row, laps = divmod(count - extra, whole)
            return min(row + (lap_number < laps), rows if lap_number < whole else extra)

        def open_pass(n: int) -> Stream:
            # A blend's rows are the same in every pass and epoch, even where its source's wouldn't be.
            own = inner.for_pass(n).but(epoch=0) if op.numbers_follow_epoch else inner.for_pass(n)
            return op.open_rows(own, reached(lo, n), reached(hi, n), rows, 0)

        passes, first = whole + bool(extra), open_pass(0)
        return (
            first
            if passes == 1
            else Chain(passes, open_pass, [first], max((hi - lo) * first.size_estimate().row // passes, 1))
        )

    def with_blocks(self, part: Part) -> Op | None:
        return self.blocks_of_sources(part) if self.rows_wanted is None else None

    def scan(self, consumers: int) -> str | None:
        if self.rows_wanted is not None:
            return "counts each source's rows, up to its total"
        return "counts all rows, to weigh the sources" if self.weights is None and not self.in_sequence else None

    @property
    def endless(self) -> bool:
        return self.rows_wanted is None and (all if self.strategy == "first_exhausted" else any)(
            op.endless for op in self.sources
        )


@dataclass(frozen=True, eq=False)
class _Selection(Step):
    """The `rows` rows that a sized blend takes from a source."""

    rows: int

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.parent.open_rows(context, *narrow_rows(0, self.rows, share), self.rows, 0)

    def for_sample(self) -> Op:
        return self.with_inputs([self.parent.for_sample()])
