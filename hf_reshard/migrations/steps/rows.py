"""Sources, and the steps that change, join or select rows."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Self

from hf_reshard.chain.combine import Combination as LiveCombination
from hf_reshard.chain.function import Calling
from hf_reshard.chain.op import Origin, RowStep
from hf_reshard.chain.pack import Pack as LivePack
from hf_reshard.chain.selections import Bound
from hf_reshard.migrations.steps.base import Context, Node, Scatterer, Step
from hf_reshard.migrations.steps.passes import endless
from hf_reshard.migrations.streams.base import Cursor, Given, NewStage, Stream, SubStream, Through, narrow
from hf_reshard.migrations.streams.chain import Chain
from hf_reshard.migrations.streams.groups import Batched, Packed, Regrouped
from hf_reshard.migrations.streams.numbered import Numbered, Zipped, with_indices
from hf_reshard.migrations.streams.shuffle import rotated
from hf_reshard.migrations.streams.sources import ByNumber, InFiles
from hf_reshard.source.files import Files
from hf_reshard.source.scan import Scan
from hf_reshard.stages.groups import Groups
from hf_reshard.stages.stage import Stage
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.items import Inside, Stretches, Work
from hf_reshard.work.shares import Share


@dataclass(eq=False)
class Source(Node):
    """Files, a table, or mock data."""

    def open(self, context: Context, share: Share) -> Stream:
        return narrow(_stream_of(self, context), share)


@dataclass(eq=False)
class Sample(Step):
    depends_on_order = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shuffle = None  # its order is its own

    def open(self, context: Context, share: Share) -> Stream:
        return narrow(_stream_of(self, context), share)


class _MeasuredFiles(Files):
    """The old shuffles and shares rest on the first frames of several files."""

    may_have_frames = True


def _stream_of(op: Node, context: Context) -> Stream:
    def work(lo: int, hi: int, in_order: bool) -> Work:
        return (Stretches(((lo << SHIFT, hi << SHIFT),)),)

    assert isinstance(op.live, Origin)
    pipeline = op.pipeline(context)
    if isinstance(space := pipeline.space, Scan):
        files = space.files
        measured = _MeasuredFiles(files.files, files.options, files.index, files.loose)
        return InFiles(space.over(measured) if files.any_compressed else space)
    return ByNumber(space.end >> SHIFT, space.size_estimate().row >> SHIFT, pipeline, work)


def _new_stage(op: Node, context: Context) -> NewStage:
    live = op.live
    assert isinstance(live, RowStep)
    return lambda parent: live.stage(parent, op.pipeline(context), context.today, False)


def _groups(op: Node, context: Context) -> Groups:
    stage = _new_stage(op, context)(Given())
    assert isinstance(stage, Groups)
    return stage


@dataclass(eq=False)
class OnRows(Step):
    """`map`, `filter`, and changes to columns. A shuffle above them permutes shards beneath them."""

    lets_shuffles_through = True

    def __post_init__(self) -> None:
        super().__post_init__()
        live = self.live
        self.joins_rows, self.drops_rows, self.only_reorders = live.joins_rows, live.drops_rows, live.only_reorders
        self.acts_on_single_rows = not live.joins_rows
        self.needs_an_end = isinstance(live, Calling) and live.call.batch_size == sys.maxsize

    def open(self, context: Context, share: Share) -> Stream:
        return self._over(context, lambda op: op.open(context, share))

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        return self._over(context, lambda op: op.open_rows(context, lo, hi, limit, pick))

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        return not self.needs_an_end and self.parent.repeats_inside(context, alone)

    def _over(self, context: Context, open_base: Callable[[Node], Stream]) -> Stream:
        """This step and those like it beneath, in a loop: hundreds of them would overflow the stack."""
        if self.joins_rows:
            drops_last = getattr(self.live, "drop_last", False)
            return Regrouped(open_base(self.parent), self.live.level, _groups(self, context), drops_last)
        steps = list[Node]()
        base: Node = self
        while isinstance(base, OnRows) and base.acts_on_single_rows:
            steps.insert(0, base)
            base = base.parent
        stages = [_new_stage(step, context) for step in steps if not step.only_reorders]
        return Through(open_base(base), stages, any(step.drops_rows for step in steps))


@dataclass(eq=False)
class WithIndices(Step):
    """A function that is given its rows' numbers, or a split by blocks of those."""

    depends_on_order = True

    def open(self, context: Context, share: Share) -> Stream:
        live, parent = self.live, self.parent
        numbered = Numbered(parent.open(context, ()), live.level - 1, parent.locator(context, None))
        numbered.gives_indices = True
        if live.joins_rows:
            drops_last = getattr(live, "drop_last", False)
            return narrow(Regrouped(numbered, live.level, _groups(self, context), drops_last, with_indices), share)

        def over(stage: Stage) -> Stage:
            chunks = _new_stage(self, context)(Given(map(with_indices, stage.chunks()))).chunks()
            return Given(chunk.marked(lambda _, mark: mark.inner) for chunk in chunks)

        return narrow(Through(numbered, [over], live.drops_rows), share)


@dataclass(eq=False)
class _Joining(Step):
    """A shuffle above it mixes its rows, but can't scatter them."""

    joins_rows = True

    def open_scattered(self, context: Context, share: Share, seed: int, scatter: Scatterer) -> Stream:
        return self.open(context, rotated(share, seed))


@dataclass(eq=False)
class Batch(_Joining):
    def open(self, context: Context, share: Share) -> Stream:
        return Batched(self.parent.open(context, share), self.live.level, _new_stage(self, context))

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        return not self.settings()["by_column"] and self.parent.repeats_inside(context, alone)


@dataclass(eq=False)
class Pack(_Joining):
    live: LivePack

    drops_rows = True

    def open(self, context: Context, share: Share) -> Stream:
        if context.endless:
            parent = endless(self.parent, context.but(endless=False), share)
        else:
            parent = self.parent.open(context, share)
        if self.live.best_fit:
            return Regrouped(parent, self.live.level, _groups(self, context), joins_rows=True)
        return Packed(parent, self.live)

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        return not alone or self.parent.repeats_inside(context, alone) or not self.count(context, 1)


@dataclass(eq=False)
class Slice(Step):
    """The parent's rows `start` to `stop`."""

    start: Bound = 0
    stop: Bound | None = None
    any_order: bool = False  # then it is cut by bytes, and not by row numbers

    depends_on_order = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.endless = self.stop is None and self.parent.endless

    @property
    def is_skip(self) -> bool:
        return isinstance(self.start, int) and self.start >= 0 and self.stop is None

    def _row(self, context: Context, bound: Bound) -> int:
        if isinstance(bound, Fraction):
            return round(bound * self.parent.count(context)) if bound else 0
        return bound if bound >= 0 else max(self.parent.count(context) + bound, 0)

    def open(self, context: Context, share: Share) -> Stream:
        start = self._row(context, self.start)
        stop = None if self.stop is None else max(self._row(context, self.stop), start)
        stream, locator = self.parent.open(context, ()), self.parent.locator(context, start if stop is None else stop)
        if stop is not None and (not self.any_order or stream.joins_rows):
            numbered = Numbered(stream, self.live.level, locator, start, stop)
            numbered.is_take = self.pipeline(context).is_blend
            return narrow(numbered, share)

        def cursor_at(row: int) -> Cursor:
            return locator.kept(f"row-{row}", lambda: locator.locate(row)[1])

        span = cursor_at(start) if start else stream.span[0], stream.span[1] if stop is None else cursor_at(stop)
        part = SubStream(stream, span)
        part.endless = stream.endless and stop is None
        return narrow(part, share)

    def derived_count(self, context: Context, limit: int | None) -> int:
        start = self._row(context, self.start)
        ends = [] if limit is None else [start + limit]
        ends += [] if self.stop is None else [self._row(context, self.stop)]
        return max(self.parent.count(context, min(ends, default=None)) - start, 0)

    def for_any_order(self) -> Node:
        return self.variant(any_order=True)


@dataclass(eq=False)
class Combination(Node):
    live: LiveCombination
    sources: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.sources

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return self.variant(sources=tuple(inputs))

    def of_source(self, context: Context, number: int) -> Context:
        return context.but(where=f"{context.where}/{number}", path=f"{context.path}/{number}")


@dataclass(eq=False)
class Concat(Combination):
    def open(self, context: Context, share: Share) -> Stream:
        def part(number: int) -> Stream:
            conformed: Any = partial(self.live.conformed, number=number, context=context.today)
            return _Part(self.sources[number].open(self.of_source(context, number), ()), conformed, number)

        return narrow(Chain.of([part(number) for number in range(len(self.sources))]), share)


class _Part(Through):
    def __init__(self, parent: Stream, conformed: NewStage, number: int) -> None:
        super().__init__(parent, [conformed])
        self._number = number

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        work = self.parent.work(a, b, in_order)
        return (Inside(work, self._number),) if work else ()

    def origin(self) -> Stream:
        return self


@dataclass(eq=False)
class Zip(Combination):
    depends_on_order = True

    def open(self, context: Context, share: Share) -> Stream:
        streams = []
        for number, source in enumerate(self.sources):
            inner = self.of_source(context, number)
            streams.append(Numbered(source.open(inner, ()), source.live.level, source.locator(inner, None)))
        return narrow(Zipped(streams, self.live.hints), share)
