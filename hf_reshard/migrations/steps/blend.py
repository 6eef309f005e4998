"""A blend, as each consumer merged its own share of every source."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from hf_reshard.chain.blend.operation import STRATEGIES
from hf_reshard.chain.blend.operation import Blend as LiveBlend
from hf_reshard.migrations.positions import Portion, Reading, SourcePiece
from hf_reshard.migrations.steps.base import Address, Context, Node, Step
from hf_reshard.migrations.steps.passes import endless
from hf_reshard.migrations.steps.portions import open_portion, open_unwanted, portions_between, rows_in_a_pass
from hf_reshard.migrations.steps.rows import Combination
from hf_reshard.migrations.steps.shuffle import Shuffle
from hf_reshard.migrations.streams.base import Stream, Through, narrow_rows, within
from hf_reshard.migrations.streams.blend import Blended, Named, Strand, Terms
from hf_reshard.migrations.streams.merge import Merge, Staged
from hf_reshard.migrations.streams.shuffle import Request
from hf_reshard.migrations.streams.sources import Absent, Picked
from hf_reshard.seeds import derive
from hf_reshard.stages import orders, schedule
from hf_reshard.stages.schedule import ScheduleStage, Weights
from hf_reshard.work.shares import Rank, Share, Turn


@dataclass(eq=False)
class Gone(Node):
    """A source that the blend no longer has."""

    was_endless: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.endless = self.was_endless

    def open(self, context: Context, share: Share) -> Stream:
        return Absent()


@dataclass(eq=False)
class Blend(Combination):
    live: LiveBlend  # today's, which may have other sources and weights
    names: tuple[str, ...]
    weights: Weights | None
    shares: tuple[Fraction, ...] | None
    schedule: tuple[ScheduleStage, ...]
    strategy: str
    in_sequence: bool
    rows_wanted: int | None
    margin: float | None
    present: dict[str, Node]  # all of today's sources, by name
    gone: frozenset[int] = frozenset()

    lets_shuffles_through = deals_its_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        sources = self.sources[: len(self.names)]
        if self.schedule and STRATEGIES[self.strategy] == "drained":
            sources = tuple(op for op, weight in zip(sources, self.schedule[-1].weights, strict=True) if weight)
        every = all if self.strategy == "first_exhausted" else any
        self.endless = self.rows_wanted is None and every(op.endless for op in sources)

    # Its sources.

    def placed(self, source: Node, number: int, count: int) -> Node:
        """One of its sources as it would be if it were source `number` of `count`."""
        if self.live.seed is None or isinstance(source, Gone):
            return source
        shuffle = source.inputs[0] if self.live.packs else source
        assert isinstance(shuffle, Shuffle) and isinstance(source, Step)
        shuffle = replace(shuffle, request=Request(derive(self.live.seed, number), max(20_000 // count, 256)))
        return source.on(shuffle) if self.live.packs else shuffle

    def number_today(self, number: int) -> int | None:
        return None if number in self.gone else self.live.all_names.index(self.names[number])

    def of_source(self, context: Context, number: int) -> Context:
        count = 1 if self.in_sequence else len(self.names)
        return context.but(
            where=f"{context.where}/{number}",
            path=f"{context.path}/{self.number_today(number)}",
            shuffle_seed=context.seed_for(number),
            sources=context.sources * count,
            lap=0,
            endless=False,
        )

    def reading(
        self, context: Context, number: int, form: str, share: Share = (), portion: Portion | None = None
    ) -> Reading:
        own, node = self.of_source(context, number), context.node if self.per_rank else Rank()
        fields = own.epoch, own.shuffle_seed, own.sources, own.where, own.blend_version
        return Reading(form, (number, len(self.names)), share, portion, node, *fields, context.lap)

    def strand(self, context: Context, number: int, stream: Stream, pieces: list[SourcePiece]) -> Strand:
        today = self.number_today(number)
        labelled: Any = partial(self.live.labelled, number=today or 0, context=context.today)
        return Strand(self.names[number], today, Through(stream, [labelled]), pieces)

    def _whole_strand(self, context: Context, number: int, reading: Reading, stage: int = 0) -> Strand:
        own = self.of_source(context, number)
        stream = Absent() if number in self.gone else opened(reading, self.sources[number], own)
        return self.strand(context, number, stream, [SourcePiece(reading, stage)])

    # Its numbers of rows.

    def _rows(self, context: Context) -> list[int]:
        """In one pass over each source."""
        return [self.sources[n].count(self.of_source(context, n).but(epoch=0)) for n in range(len(self.names))]

    def stages(self, context: Context) -> list[ScheduleStage]:
        def by_rows() -> list[float]:
            rows = self._rows(context) if len(self.names) > 1 else [1]
            return [max(count, 1e-9) / max(sum(rows), 1) for count in rows]

        weights = self.weights or tuple(Address(0, False, self.per_rank).kept(context, "weights", by_rows))
        return [ScheduleStage(0, weights), *self.schedule]

    def _stage_totals(self, context: Context) -> list[list[int]]:
        """In each stage, how many rows each source gives to one process that reads the whole blend."""

        def until_dry() -> list[list[int]]:
            rows, until = self._rows(context), STRATEGIES[self.strategy]
            if until == "drained" and not self.schedule:
                return [rows]
            return schedule.unsized_totals(self.stages(context), rows, until, False)

        if self.rows_wanted is None:
            return Address(0, False, self.per_rank).kept(context, "totals", until_dry)
        if self.margin is None:
            return schedule.sized_totals(self.stages(context), self.rows_wanted)
        shares = self.shares or map(Fraction, self.stages(context)[0].weights)
        return [[math.ceil(self.rows_wanted * share * Fraction(str(self.margin))) for share in shares]]

    def source_totals(self, context: Context) -> list[int]:
        return list(map(sum, zip(*self._stage_totals(context), strict=True)))

    def derived_count(self, context: Context, limit: int | None) -> int | None:
        if self.rows_wanted is None and limit is not None:
            return None
        total = sum(self.source_totals(context))
        return total if limit is None else min(total, limit)

    # Reading it.

    @property
    def can_repeat_sources(self) -> bool:
        """Whether, repeated without end, it keeps going with its weights rather than begin again."""
        return self.rows_wanted is None and STRATEGIES[self.strategy] != "drained"

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        inside = (op.repeats_inside(self.of_source(context, n), alone) for n, op in enumerate(self.sources))
        return self.can_repeat_sources and (not alone or bool(self.schedule) or any(inside))

    def open(self, context: Context, share: Share) -> Stream:
        turn, until = self.turn(context, share), STRATEGIES[self.strategy]
        if self.rows_wanted is not None:
            rows = narrow_rows(0, sum(self.source_totals(context)), share)
            return self.open_rows(context.but(turn=turn), *rows, None, context.epoch)
        is_spread = context.blend_version > 1 and (turn.consumers > 1 or bool(self.schedule))
        is_endless = context.endless or (until == "lapped" and self.endless and is_spread)
        strands = []
        for number, op in enumerate(self.sources):
            form = "passes" if until == "lapped" else "share"
            if is_endless:
                form = "share" if op.endless else "endless"
            strands.append(self._whole_strand(context, number, self.reading(context, number, form, share)))
        return self.merged(context, strands, turn, "drained" if is_endless else until)

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        strands = []
        for stage, portions in enumerate(portions_between(self._stage_totals(context), lo, hi)):
            for number, portion in enumerate(portions):
                if pick and (self.sources[number].shuffle or context.shuffle_seed is not None):
                    shift = derive(pick, number) % max(portion.total, 1)  # other rows in each epoch
                    portion = portion._replace(lo=portion.lo + shift, hi=portion.hi + shift)
                reading = self.reading(context, number, "portion", (), portion)
                strands.append(self._whole_strand(context, number, reading, stage))
        return self.merged_by_stage(context, strands, context.turn, partial(self._unwanted, context))

    def _terms(self, context: Context, turn: Turn, until: str) -> Terms:
        weights = [] if self.in_sequence else [stage.weights for stage in self.stages(context)]
        phase = turn if context.blend_version > 1 else Turn()
        return Terms(self.pipeline(context), until, weights, bool(self.weights), phase)

    def merged(
        self, context: Context, strands: list[Strand], turn: Turn, until: str, row: int = 0, stop: int | None = None
    ) -> Blended:
        """For the blend's rows from `row` on, up to `stop` if it has a size."""
        terms = replace(self._terms(context, turn, until), row=row)

        def merge(streams: Sequence[Stream]) -> Stream:
            if len(terms.weights) <= 1 and stop is None:
                order = schedule.staggered(terms.weights[0], terms.turn) if terms.weights else orders.in_sequence
                return Merge(streams, order, until)
            steps = schedule.steps_by_stage(self.stages(context), row, stop, turn)
            return Staged(streams, list(zip(terms.weights, steps, strict=True)), terms.turn, until)

        return Blended(strands, merge, terms, partial(_note, context))

    def merged_by_stage(
        self, context: Context, strands: list[Strand], turn: Turn, unwanted: Callable[[], Iterator[Named]] | None = None
    ) -> Blended:
        """All that the strands hold: those of the first stage, one for each source, and then those of the next."""
        terms = replace(self._terms(context, turn, "drained"), is_numbered=True, unwanted=unwanted)
        order = _stage_after_stage(terms.weights, terms.turn) if terms.weights else orders.in_sequence

        def merge(streams: Sequence[Stream]) -> Stream:
            merged = Merge(streams, order)
            merged.joins_rows |= bool(self.schedule)
            return merged

        return Blended(strands, merge, terms, partial(_note, context))

    def _unwanted(self, context: Context) -> Iterator[Named]:
        """What the sources hold beyond their totals: the rest of a pass, and all later ones."""
        for number, wanted in enumerate(self.source_totals(context)):
            if number in self.gone:
                continue
            op, own, name = self.sources[number], self.of_source(context, number), self.names[number]
            reading = self.reading(context, number, "unwanted" if wanted else "share", (), Portion(wanted))
            yield name, SourcePiece(reading)
            if not op.endless:
                later = reading._replace(form="passes")
                passes = -(-wanted // rows_in_a_pass(_op_of(reading, op), own, wanted)) if wanted else 1
                stream = opened(later, op, own)
                yield name, SourcePiece(later, 0, stream.at_lap(stream.span[0], passes), stream.span[1])


def _note(context: Context, blended: Blended, given: Counter[str]) -> None:
    if not context.path:
        context.conversion.blends[blended] = given


def _op_of(reading: Reading, source: Node) -> Node:
    return source.for_quota(reading.portion.wanted) if reading.portion and reading.blend_version > 1 else source


def opened(reading: Reading, source: Node, context: Context, measured: bool = False) -> Stream:
    names = ("node", "epoch", "shuffle_seed", "sources", "where", "blend_version")
    op, context = _op_of(reading, source), context.but(**{name: getattr(reading, name) for name in names})
    if reading.form == "share":
        return op.open(context, reading.share)
    if reading.form in ("passes", "endless"):
        return endless(op, context, reading.share, in_passes=reading.form == "passes")
    assert reading.portion
    if reading.form == "portion":
        return open_portion(op, context, reading.portion, measured)
    return open_unwanted(op, context, reading.portion.wanted)


def opened_piece(piece: SourcePiece, source: Node, context: Context) -> Stream:
    stream = within(opened(piece.reading, source, context, measured=True), piece.start, piece.stop)
    return stream if piece.picks is None else Picked(stream, piece.picks)


def _stage_after_stage(stages: list[Weights], turn: Turn) -> orders.Order:
    """For a stream of each source in each stage: those of one stage by its weights, until they have all ended."""
    by_stage, count = [schedule.staggered(weights, turn) for weights in stages], len(stages[0])

    def order(taken: Sequence[int], live: Sequence[int], steps: int) -> np.ndarray:
        weighted = [divmod(stream, count) for stream in live if stages[stream // count][stream % count]]
        if not weighted:
            return orders.in_sequence(taken, live, steps)
        now = weighted[0][0]
        sources = [source for stage, source in weighted if stage == now]
        return now * count + by_stage[now](taken[now * count : (now + 1) * count], sources, steps)

    return order
