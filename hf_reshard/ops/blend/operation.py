"""blend: sources merged by weight, in Megatron's order, inside every consumer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

from datasets import Features, Value

from hf_reshard.ops.base import Op
from hf_reshard.ops.blend.ending import warn_of
from hf_reshard.ops.blend.portions import Portion, portions_between
from hf_reshard.ops.blend.stream import Blended, Left, Strand
from hf_reshard.ops.blend.supply import Absent, SourcePiece, Supply, pieces_beyond
from hf_reshard.ops.combine import Combination
from hf_reshard.ops.context import Address, ReadContext
from hf_reshard.ops.endless import no_rows
from hf_reshard.ops.pack.quotas import MOST_SCANNED_TOKENS
from hf_reshard.plan import orders, schedule
from hf_reshard.plan.blocks import Part
from hf_reshard.plan.schedule import Stage, Weights
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank, Share, Turn, narrow_rows
from hf_reshard.streams.base import Stream
from hf_reshard.streams.merge import Merge, Shortfall
from hf_reshard.streams.staged import Staged

# For each `stopping_strategy`: the `until` of a `Merge`.
STRATEGIES = {"first_exhausted": "first", "all_exhausted": "lapped", "all_exhausted_without_replacement": "drained"}


@dataclass(frozen=True, eq=False)
class Blend(Combination):
    """Each consumer merges its own share of every source, so any layout has the weights."""

    names: tuple[str, ...]
    weights: Weights | None  # None for by row count
    strategy: str
    in_sequence: bool = False
    source_column: str | None = None
    rows_wanted: int | None = None  # the size of a sized blend
    margin: float | None = None
    shares: tuple[Fraction, ...] | None = None  # the weights, exactly
    schedule: tuple[Stage, ...] = ()  # the stages after the first
    idle: tuple[tuple[str, Op], ...] = ()  # sources that never have a weight, by name. A resumed run keeps their place.
    listed: tuple[str, ...] = ()  # the names of all sources, in the order in which they were given
    seed: int | None = None  # with which it has shuffled the sources
    packs: bool = False  # whether it has then packed them
    absent: frozenset[int] = frozenset()  # in a saved run's blend: sources that were dropped since, and stand empty
    looks_ahead: bool = False  # whether it ends right after a source's last row, as `interleave_datasets` does

    lets_shuffles_through = deals_its_rows = True
    ordered = False
    name = "blend"

    def settings(self) -> dict[str, Any]:
        """Without the sources' names, which may be paths on one machine."""
        end = {"stopping_strategy": self.strategy} if self.rows_wanted is None else {"size": self.rows_wanted}
        found = {"weights": self.weights, "in_sequence": self.in_sequence, **end, "margin": self.margin}
        return {**found, "schedule": dict(self.schedule)}

    @property
    def counting_packs_all(self) -> bool:
        return self.rows_wanted is None and super().counting_packs_all

    @cached_property
    def hints(self) -> Features:
        hints = super().hints
        return Features({**hints, self.source_column: Value("string")}) if self.source_column else hints

    @property
    def endless(self) -> bool:
        sources = self.sources[: len(self.names)]
        if self.schedule and STRATEGIES[self.strategy] == "drained":
            sources = tuple(op for op, weight in zip(sources, self.schedule[-1].weights, strict=True) if weight)
        every = all if self.strategy == "first_exhausted" else any
        return self.rows_wanted is None and every(op.endless for op in sources)

    def scan(self, consumers: int) -> str | None:
        if self.weights is None and not self.in_sequence and len(self.names) > 1:
            return "counts all rows, to weigh the sources"
        if self.rows_wanted is not None:
            packed = f", but packs no more than {MOST_SCANNED_TOKENS:,} tokens of one for that" * self.packs
            return f"counts each source's rows, up to its total{packed}"
        return None

    def with_blocks(self, part: Part) -> Op | None:
        blocks = self.blocks_of_sources(part) if self.rows_wanted is None else None
        idle = tuple((name, op.with_blocks(part) or op) for name, op in self.idle)
        return blocks and replace(blocks, idle=idle)  # type: ignore[call-arg]

    # Its sources.

    @property
    def sources_by_name(self) -> dict[str, Op]:
        """With the idle ones."""
        return dict(zip(self.names, self.sources, strict=True)) | dict(self.idle)

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        count = 1 if self.in_sequence else len(self.names)
        changes = {"sources": context.sources * count, "streams": context.streams * count, "lap": 0, "endless": False}
        context = super().of_source(context, number)
        return context.but(shuffle_seed=context.seed_for(number), source_name=self.names[number], **changes)

    def supply(
        self, context: ReadContext, number: int, form: str, share: Share = (), portion: Portion | None = None
    ) -> Supply:
        """How the consumer with this context reads a source. `Supply` lists the forms."""
        own, node = self.of_source(context, number), context.node if self.per_rank else Rank()
        fields = own.epoch, own.shuffle_seed, own.sources, own.where, own.blend_version
        return Supply(form, (number, len(self.names)), share, portion, node, *fields, context.lap)

    def labelled(self, stream: Stream, number: int, context: ReadContext) -> Stream:
        """A source's rows with the blend's columns, and its name in `source_column`."""
        if number in self.absent:
            return stream
        return self.conformed(
            stream, number, context, {self.source_column: self.names[number]} if self.source_column else None
        )

    def _strand(self, context: ReadContext, number: int, supply: Supply, stage: int = 0) -> Strand:
        op = self.sources[number]
        stream = Absent() if number in self.absent else supply.open(op, self.of_source(context, number))
        return Strand(self.names[number], self.labelled(stream, number, context), [SourcePiece(supply, stage)])

    # Its numbers of rows.

    def rows(self, context: ReadContext, number: int, limit: int | None = None) -> int:
        """In one pass over a source."""
        return self.sources[number].count(self.of_source(context, number).but(epoch=0), limit)

    def _kept(self, context: ReadContext, name: str, compute: Callable[[], Any]) -> Any:
        """For the saved state, so that this blend can still be opened when one of its sources is gone."""
        return context.resolved.get(Address(0, False, self.per_rank).key(context, name), compute)

    def stages(self, context: ReadContext) -> list[Stage]:
        """All of them, from row 0. Without weights, finding the first counts every source's rows."""

        def by_rows() -> list[float]:
            if len(self.names) == 1:
                return [1.0]
            rows = [self.rows(context, number) for number in range(len(self.names))]
            return [max(count, 1e-9) / max(sum(rows), 1) for count in rows]

        return [Stage(0, self.weights or tuple(self._kept(context, "weights", by_rows))), *self.schedule]

    def stage_totals(self, context: ReadContext) -> list[list[int]]:
        """In each stage, how many rows each source gives to one process that reads the whole blend."""
        if self.rows_wanted is not None:
            return self.sized_totals(self.stages(context))

        def until_dry() -> list[list[int]]:
            rows, until = [self.rows(context, n) for n in range(len(self.names))], STRATEGIES[self.strategy]
            if until == "drained" and not self.schedule:
                return [rows]
            if until != "drained":
                for number, count in enumerate(rows):
                    self._require_rows(context, number, count)
            return schedule.unsized_totals(self.stages(context), rows, until, self.looks_ahead)

        return self._kept(context, "totals", until_dry)

    def sized_totals(self, stages: list[Stage]) -> list[list[int]]:
        """`stage_totals` of a sized blend, which needs no source to be read."""
        size = self.rows_wanted or 0
        if self.margin is None:
            return schedule.sized_totals(stages, size)
        shares = self.shares or map(Fraction, stages[0].weights)
        return [[math.ceil(size * share * Fraction(str(self.margin))) for share in shares]]

    def source_totals(self, context: ReadContext) -> list[int]:
        return list(map(sum, zip(*self.stage_totals(context), strict=True)))

    def _require_rows(self, context: ReadContext, number: int, rows: int) -> None:
        if not rows:
            raise no_rows(self.of_source(context, number))

    def derived_count(self, context: ReadContext, limit: int | None) -> int | None:
        if self.rows_wanted is None and limit is not None:
            return None
        total = sum(self.source_totals(context))
        return total if limit is None else min(total, limit)

    # Reading it.

    @property
    def can_repeat_sources(self) -> bool:
        """Whether, repeated without end, it keeps going with its weights rather than begin again."""
        return self.rows_wanted is None and STRATEGIES[self.strategy] != "drained"

    def repeats_inside(self, context: ReadContext, alone: bool) -> bool:
        inside = (op.repeats_inside(self.of_source(context, n), alone) for n, op in enumerate(self.sources))
        return self.can_repeat_sources and (not alone or bool(self.schedule) or any(inside))

    def open(self, context: ReadContext, share: Share) -> Stream:
        turn = self.turn(context, share)
        if self.rows_wanted is not None:
            rows = narrow_rows(0, sum(self.source_totals(context)), share)
            return self.open_rows(context.but(turn=turn), *rows, None, context.epoch)
        until = STRATEGIES[self.strategy]
        is_spread = context.blend_version > 1 and (turn.consumers > 1 or bool(self.schedule))
        is_endless = context.endless or until == "lapped" and self.endless and is_spread

        def form(op: Op) -> str:
            if is_endless:
                return "share" if op.endless else "endless"
            return "passes" if until == "lapped" else "share"

        strands = [
            self._strand(context, n, self.supply(context, n, form(op), share)) for n, op in enumerate(self.sources)
        ]
        return self.merged(context, strands, turn, "drained" if is_endless else until)

    def _stages_and_phase(self, context: ReadContext, turn: Turn) -> tuple[list[Stage], Turn]:
        """What decides a merge's order: the weights, if it has any, and the step at which this consumer begins."""
        return [] if self.in_sequence else self.stages(context), turn if context.blend_version > 1 else Turn()

    def merged(
        self, context: ReadContext, strands: list[Strand], turn: Turn, until: str, row: int = 0, stop: int | None = None
    ) -> Blended:
        """For the blend's rows from `row` on, up to `stop` if it has a size."""
        stages, phase = self._stages_and_phase(context, turn)

        def on_shortfall(shortfall: Shortfall) -> None:
            if until == "first" and shortfall.dry is not None:
                self._require_rows(context, shortfall.dry, self.rows(context, shortfall.dry, 1))
            has_promised = until == "first" or self.shares and not self.in_sequence
            if has_promised and not context.problems.quiet:
                warn_of(shortfall, self.names, until, turn.consumers)

        def merge(streams: Sequence[Stream]) -> Stream:
            if len(stages) <= 1 and stop is None:
                order = schedule.staggered(stages[0].weights, phase) if stages else orders.in_sequence
                return Merge(streams, order, until, on_shortfall, looks_ahead=self.looks_ahead)
            steps = schedule.steps_by_stage(stages, row, stop, turn)
            return Staged(
                streams, list(zip((s.weights for s in stages), steps, strict=True)), phase, until, on_shortfall
            )

        return Blended(strands, merge)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        """Each source's total is dealt in proportion, so the consumers' rows together are the same in any layout."""
        wanted, strands = self.source_totals(context), []
        for stage, portions in enumerate(portions_between(self.stage_totals(context), lo, hi)):
            for number, portion in enumerate(portions):
                is_shuffled = self.sources[number].shuffle or context.shuffle_seed is not None
                if pick and is_shuffled:  # other rows in each epoch
                    portion = portion.shifted(derive(pick, number))
                strands.append(
                    self._strand(context, number, self.supply(context, number, "portion", (), portion), stage)
                )
        return self.merged_by_stage(context, strands, context.turn, partial(self._unwanted, context, wanted))

    def merged_by_stage(
        self, context: ReadContext, strands: list[Strand], turn: Turn, unwanted: Callable[[], Left] | None = None
    ) -> Blended:
        """All that the strands hold: those of the first stage, one for each source, and then those of the next."""
        stages, phase = self._stages_and_phase(context, turn)
        order = schedule.stage_after_stage(stages, phase) if stages else orders.in_sequence

        def merge(streams: Sequence[Stream]) -> Stream:
            merged = Merge(streams, order)
            merged.joins_rows |= bool(self.schedule)  # as for `Staged`
            return merged

        return Blended(strands, merge, unwanted, numbered=True)

    def _unwanted(self, context: ReadContext, wanted: list[int]) -> Left:
        """What the sources hold beyond their totals, which a run can go on with if it changes its weights."""
        for number, (op, name, total) in enumerate(zip(self.sources, self.names, wanted, strict=True)):
            if number not in self.absent:
                supply = self.supply(context, number, "unwanted" if total else "share", (), Portion(total))
                yield from ((name, piece) for piece in pieces_beyond(supply, op, self.of_source(context, number)))
