"""blend: sources merged by weight, in Megatron's order, inside every consumer."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

from datasets import Features, Value

from hf_reshard.chain.blend.ending import warn_of
from hf_reshard.chain.blend.sized import MOST_SCANNED_TOKENS, Portion, portion_of, sized_work
from hf_reshard.chain.combine import Combination, share_files
from hf_reshard.chain.op import Op
from hf_reshard.chain.pack import padding_counter
from hf_reshard.chain.pipeline import Pipeline, no_rows
from hf_reshard.errors import DataError, naming_source
from hf_reshard.source.blocks import Part
from hf_reshard.stages import orders, schedule
from hf_reshard.stages.context import ReadContext
from hf_reshard.stages.merge import Merge, NamedSource, Phase, Rules, Shortfall
from hf_reshard.stages.schedule import ScheduleStage, Weights
from hf_reshard.stages.stage import Stage
from hf_reshard.work.by_size import size_of
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Buffered, Mix, Passes, Shuffled, Supply, Work
from hf_reshard.work.shares import Share, Turn, share
from hf_reshard.work.shuffling import reseeded

# For each `stopping_strategy`: the `until` of a `Mix`.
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
    schedule: tuple[ScheduleStage, ...] = ()  # the stages after the first
    ramp: bool = False  # whether the weights move in a straight line from each stage to the next
    idle: tuple[tuple[str, Op], ...] = ()  # sources that never have a weight, by name. A resumed run keeps their place.
    listed: tuple[str, ...] = ()  # the names of all sources, in the order in which they were given
    seed: int | None = None  # with which it has shuffled the sources
    packs: bool = False  # whether it has then packed them
    looks_ahead: bool = False  # whether it ends right after a source's last row, as `interleave_datasets` does

    ordered = False
    name = "blend"

    def settings(self) -> dict[str, Any]:
        """Without the sources' names, which may be paths on one machine."""
        end = {"stopping_strategy": self.strategy} if self.rows_wanted is None else {"size": self.rows_wanted}
        found = {"weights": self.weights, "in_sequence": self.in_sequence, **end, "margin": self.margin}
        return {**found, "ramp" if self.ramp else "schedule": dict(self.schedule)}

    @cached_property
    def counting_packs_all(self) -> bool:
        return self.rows_wanted is None and super().counting_packs_all

    @cached_property
    def hints(self) -> Features:
        hints = super().hints
        return Features({**hints, self.source_column: Value("string")}) if self.source_column else hints

    @cached_property
    def endless(self) -> bool:
        sources = self.sources
        if self.schedule and STRATEGIES[self.strategy] == "drained":
            sources = tuple(op for op, weight in zip(sources, self.schedule[-1].weights, strict=True) if weight)
        every = all if self.strategy == "first_exhausted" else any
        return self.rows_wanted is None and every(op.endless for op in sources)

    @property
    def goes_on_across_passes(self) -> bool:  # type: ignore[override]
        """Whether, repeated without end, it keeps going with its weights rather than begin again."""
        return self.rows_wanted is None and STRATEGIES[self.strategy] != "drained"

    @cached_property
    def repeats_rows(self) -> bool:  # type: ignore[override]
        return self.rows_wanted is not None or STRATEGIES[self.strategy] == "lapped" or share_files(self.sources)

    def has_rows_enough(self, context: ReadContext) -> bool:
        """Whether it has a size, and fills that without giving any row twice."""
        if self.rows_wanted is None or share_files(self.sources):
            return False
        return all(self.rows(context, n, total) == total for n, total in enumerate(self.source_totals(context)))

    def scan(self, consumers: int) -> str | None:
        if self.weights is None and not self.in_sequence and len(self.names) > 1:
            return "counts all rows, to weigh the sources"
        if self.rows_wanted is not None:
            packed = f", but packs no more than {MOST_SCANNED_TOKENS:,} tokens of one for that" if self.packs else ""
            return f"counts each source's rows, up to its total{packed}"
        return None

    def with_blocks(self, part: Part) -> Op | None:
        blocks = self.blocks_of_sources(part) if self.rows_wanted is None else None
        idle = tuple((name, op.with_blocks(part) or op) for name, op in self.idle)
        return blocks and replace(blocks, idle=idle)  # type: ignore[call-arg]

    # Its sources.

    @cached_property
    def all_sources(self) -> tuple[Op, ...]:
        return self.sources + tuple(op for _, op in self.idle)

    @cached_property
    def all_names(self) -> tuple[str, ...]:
        return self.names + tuple(name for name, _ in self.idle)

    def of_source(self, context: ReadContext, number: int) -> ReadContext:
        return super().of_source(context, number).but(source_name=self.all_names[number])

    def labelled(self, stage: Stage, number: int, context: ReadContext) -> Stage:
        """A source's rows with the blend's columns, and its name in `source_column`."""
        label = {self.source_column: self.all_names[number]} if self.source_column else None
        return self.conformed(stage, number, context, label)

    def by_source(self, context: ReadContext) -> dict[str, Blend]:
        """A blend of each source alone. Under a size it has that source's rows, or an equal share if it has none."""
        sizes: list[int | None] = [None] * len(self.all_sources)
        if self.rows_wanted is not None:
            totals = self.source_totals(context) + [0] * len(self.idle)
            sizes = [total or -(-self.rows_wanted // len(totals)) for total in totals]
        strategy, label = "all_exhausted_without_replacement", self.source_column
        alone = {
            name: Blend((op,), (name,), (1.0,), strategy, source_column=label, rows_wanted=size)
            for name, op, size in zip(self.all_names, self.all_sources, sizes, strict=True)
        }
        return {name: alone[name] for name in self.listed if name in alone}

    # Its numbers of rows.

    def rows(self, context: ReadContext, number: int, limit: int | None = None) -> int:
        """In one pass over a source."""
        with naming_source(self.names[number], DataError):
            return self.sources[number].count(self.of_source(context, number).but(epoch=0), limit)

    def stages(self, context: ReadContext) -> list[ScheduleStage]:
        """All of them, from row 0. Without weights, finding the first counts every source's rows."""
        weights = self.weights or (1.0,)
        if len(weights) < len(self.sources):
            rows = [self.rows(context, number) for number in range(len(self.sources))]
            weights = tuple(max(count, 1e-9) / max(sum(rows), 1) for count in rows)
        return [ScheduleStage(0, weights), *self.schedule]

    def source_totals(self, context: ReadContext, row: int = 0) -> list[int]:
        """How many rows each source gives to a lone consumer; of a sized blend, from `row` on."""
        if self.rows_wanted is not None:
            by_stage = self.sized_totals(self.stages(context), row)
        else:
            rows = [self.rows(context, n) for n in range(len(self.sources))]
            until = STRATEGIES[self.strategy]
            if until == "drained" and not self.schedule:
                return rows
            if until != "drained" and 0 in rows:
                raise no_rows(self.of_source(context, rows.index(0)))
            by_stage = schedule.unsized_totals(self.stages(context), rows, until, self.looks_ahead, self.ramp)
        return list(map(sum, zip(*by_stage, strict=True)))

    def sized_totals(self, stages: list[ScheduleStage], row: int = 0) -> list[list[int]]:
        """For each stage, how many rows each source gives from `row` on. No source is read for this."""
        size = self.rows_wanted or 0
        if self.margin is not None:
            shares = self.shares or map(Fraction, stages[0].weights)
            totals = [math.ceil(size * part * Fraction(str(self.margin))) for part in shares]
            if not row:
                return [totals]
            size = sum(totals)
        return schedule.sized_totals(stages, size, row, self.ramp)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        if self.rows_wanted is None and limit is not None:
            return super().count(context, limit)
        total = sum(self.source_totals(context))
        return total if limit is None else min(total, limit)

    # Its work.

    def mix(self, context: ReadContext, supplies: list[Supply], until: str, row: int = 0) -> Mix:
        """Weights that took a count are written in it, so that a resume needs none."""
        weights = () if self.weights or self.in_sequence else self.stages(context)[0].weights
        turn = Turn.of(share(context.node[:2])) if self.per_rank else Turn()
        return Mix(tuple(supplies), until, row, turn, weights=weights, looks_ahead=self.looks_ahead)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        pipeline, until = self.pipeline(context), STRATEGIES[self.strategy]
        if self.rows_wanted is not None:  # it has the same rows in every epoch
            return deal(pipeline, reseeded(pipeline, self._sized(context.but(epoch=0)), context.epoch), share)
        if until == "lapped" and self.endless:
            return self.endless_work(context, share)
        supplies = []
        for number, op in enumerate(self.sources):
            own = self.of_source(context, number)
            again = later_passes(op, own, 1) if until == "lapped" else ()
            supplies.append(Supply(number, _in_any_pools(op.work(own)), again))
        return deal(pipeline, (self.mix(context, supplies, until),), share)

    def work_by_rows(self, context: ReadContext) -> Work:
        """Where an unsized blend ends must not depend on the shares, so it is given the size that it has alone."""
        return self.work(context) if self.rows_wanted is not None else self._sized(context)

    def _sized(self, context: ReadContext) -> Work:
        return context.once(self, lambda: sized_work(self.mix(context, [], "all"), self.portions(context)))

    def portions(self, context: ReadContext) -> list[Portion]:
        totals = self.source_totals(context)
        return [portion_of(op, self.of_source(context, n), totals[n]) for n, op in enumerate(self.sources)]

    def endless_work(self, context: ReadContext, share: Share) -> Work:
        if not self.goes_on_across_passes:
            return super().endless_work(context, share)
        supplies = []
        for number, op in enumerate(self.sources):
            own = self.of_source(context, number)
            supplies.append(Supply(number, _in_any_pools(op.work(own) if op.endless else op.endless_work(own, ()))))
        return deal(self.pipeline(context), (self.mix(context, supplies, "drained"),), share)

    # Reading it.

    def _stages_of(self, item: Mix, context: ReadContext) -> list[ScheduleStage]:
        if item.weights:
            return [ScheduleStage(0, item.weights), *(ScheduleStage(*stage) for stage in item.schedule)]
        return self.stages(context)

    def gives_all(self, item: Mix) -> bool:
        last = self.schedule[-1].weights if self.schedule else (1.0,) * len(self.sources)
        is_active = (source.number < len(last) and last[source.number] for source in item.sources if source.work)
        return item.until == "all" or (item.until == "drained" and all(is_active))

    def merge(self, item: Mix, pipeline: Pipeline, context: ReadContext) -> Stage:
        has_one_source = len(item.sources) == 1 and item.until == "all"
        stages = [] if self.in_sequence or has_one_source else self._stages_of(item, context)
        readings = 1 if self.in_sequence else len(item.sources)

        def open_supply(number: int, work: Work) -> Stage:
            weights = (stage.weights[number] for stage in stages if number < len(stage.weights))
            own = self.of_source(context.shared_by(readings, max(weights, default=1.0) or 1 / readings), number)
            stage = NamedSource(pipeline.source(number).open(work, own), self.all_names[number])
            return self.labelled(stage, number, context)

        on_shortfall = partial(self._on_shortfall, item, pipeline, context)
        ramp = item.ramp if item.weights else self.ramp
        phases = self._phases(item, stages, ramp)
        counters = dict(enumerate(map(padding_counter, self.all_sources)))
        rules = Rules(phases, pipeline.row_bytes(), on_shortfall, tuple(stages), ramp, counters)
        return Merge(item, rules, open_supply, context.drawn)

    def _phases(self, item: Mix, stages: list[ScheduleStage], ramp: bool) -> list[Phase]:
        """The stages that are left. Under "all", a last one gives whatever they have left over."""
        numbers = [source.number for source in item.sources]
        everyone = list(range(len(item.sources)))
        phases = []
        if not stages:
            active = [n for n in everyone if numbers[n] < len(self.sources) or item.until == "all"]
            return [Phase(0, orders.in_sequence, active, None)]
        stages = [ScheduleStage(row, _weights_of(numbers, weights)) for row, weights in stages]
        ramps, turn = schedule.ramps(stages, ramp), item.turn
        for number, steps in enumerate(schedule.steps_by_stage(stages, item.row, None, turn)):
            row, weights = stages[number]
            if moving := ramps[number]:
                start, active = max(item.row, row), moving.active
                order = moving.order(start - row, (item.row + turn.number - start) % turn.consumers, turn.consumers)
            else:
                active = [n for n in everyone if weights[n]]
                order = schedule.staggered(weights, turn) if active and steps != 0 else orders.in_sequence
            phases.append(Phase(number, order, active, steps))
        if item.until == "all":
            phases.append(Phase(len(phases), orders.turns(1), everyone, None))
        return phases[item.stage or 0 :]

    def _on_shortfall(self, item: Mix, pipeline: Pipeline, context: ReadContext, shortfall: Shortfall) -> None:
        if item.until == "first" and shortfall.dry is not None and not self.rows(context, shortfall.dry, 1):
            raise no_rows(self.of_source(context, shortfall.dry))
        has_promised = item.until == "first" or (item.until != "all" and self.shares and not self.in_sequence)
        if has_promised and not context.problems.quiet:
            whole = {source.number: source.work for source in item.sources}
            left = {
                self.all_names[n]: size_of(pipeline.source(n), work) / max(size_of(pipeline.source(n), whole[n]), 1)
                for n, work in shortfall.left.items()
                if n < len(self.sources)
            }
            read = {self.names[n]: rows for n, rows in shortfall.read.items() if n < len(self.sources)}
            dry = None if shortfall.dry is None else self.all_names[shortfall.dry]
            warn_of(dry, read, left, item.until, item.turn.consumers)


def _weights_of(numbers: list[int], weights: Weights) -> Weights:
    """A source whose number lies past the weights is idle."""
    return tuple(weights[number] if number < len(weights) else 0.0 for number in numbers)


def later_passes(op: Op, context: ReadContext, first: int) -> Work:
    """A source's endless work from pass `first` on, or from its start if its passes can't be told apart."""
    if op.endless:
        return ()
    return _from_pass(op.endless_work(context, ()), first)


def _from_pass(work: Work, first: int) -> Work:
    last = work[-1]
    if isinstance(last, Buffered):
        return (replace(last, work=_from_pass(last.work, first)),)
    return (replace(last, first=first),) if isinstance(last, Passes) else work


def _in_any_pools(work: Work) -> Work:
    """A `skip` leaves the pools of a lone consumer, which are too large for one source of many."""
    return tuple(item.with_boxes(item.all_boxes) if isinstance(item, Shuffled) else item for item in work)
