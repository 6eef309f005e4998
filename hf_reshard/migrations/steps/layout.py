"""The steps that share rows out: split_by_node, lanes and shard."""

from dataclasses import dataclass
from fractions import Fraction

from hf_reshard.chain import layout
from hf_reshard.migrations.steps.base import Context, Conversion, Node, Scatterer, Step
from hf_reshard.migrations.streams.base import Cursor, Stream, SubStream, narrow, narrow_rows, wrapped
from hf_reshard.migrations.streams.chain import Chain
from hf_reshard.migrations.streams.merge import Merge, MergeCursor
from hf_reshard.migrations.tidying import with_one_end
from hf_reshard.source.space import CutPolicy
from hf_reshard.stages import orders
from hf_reshard.work import items
from hf_reshard.work.items import Supply, Work
from hf_reshard.work.shares import Share, Turn, lanes_of, share


@dataclass(eq=False)
class Split(Step):
    is_even_already: bool = False  # whether the parent has a share for each rank, as it has for resumed lanes

    name = "split_by_node"
    splits_by_node, is_numbered = True, False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.per_rank = True

    @staticmethod
    def of(parent: Node, is_even_already: bool = False) -> "Split":
        return Split(parent.live, parent, is_even_already)

    def settings(self) -> dict[str, object]:
        return {}

    def _is_even(self, context: Context) -> bool:
        _, ranks, even = context.node
        is_asked = bool(even) and (ranks > 1 or even == layout.EVEN_WORKERS)
        return is_asked and not self.parent.endless and not self.is_even_already

    def open(self, context: Context, workers: Share) -> Stream:
        rank, ranks, even = context.node
        context = context.but(turn=Turn.of(share((rank, ranks)) + workers))
        if not self._is_even(context):
            return self.parent.open(context, share((rank, ranks)) + workers)
        total = self.parent.count(context)
        rows = total // ranks if even == "drop" else -(-total // ranks)
        lo, hi = narrow_rows(rank * rows, (rank + 1) * rows, workers)
        return self.parent.open_wrapping(context, lo, hi, total) or Chain.of(
            [self.parent.open_rows(context, *part, None, context.epoch) for part in wrapped(lo, hi, total)]
        )

    def repeats_inside(self, context: Context, alone: bool) -> bool:
        return not self._is_even(context) and self.parent.repeats_inside(context, alone)

    def open_scattered(self, context: Context, workers: Share, seed: int, scatter: Scatterer) -> Stream:
        if self._is_even(context):
            return scatter(self.open(context, workers), ())
        return super().open_scattered(context, workers, seed, scatter)


@dataclass(eq=False)
class Lanes(Step):
    live: layout.Lanes

    lets_shuffles_through = True

    def numbers(self, rank: int, ranks: int, workers: Share) -> range:
        return lanes_of(self.live.lanes, share((rank, ranks)) + workers)

    def open(self, context: Context, workers: Share) -> Stream:
        streams = {}
        for lane in self.numbers(*context.node[:2], workers):
            node = context.node._replace(rank=lane, world_size=self.live.lanes)
            streams[lane] = self.parent.open(context.but(node=node), ())
        return InLanes(self, context, streams, [(context.lanes or {}).get(lane, 0) for lane in streams])


class InLanes(Merge):
    def __init__(self, op: Lanes, context: Context, streams: dict[int, Stream], taken: list[int]) -> None:
        super().__init__(list(streams.values()), orders.turns(op.live.batch_size), taken=taken)
        self._op, self._context, self._numbers = op, context, list(streams)

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        conversion, live, start = self._context.conversion, self._op.live, MergeCursor(*a)
        if not conversion.keeps_lanes and not in_order:
            return super().work(a, b, False)
        lanes = []
        for place, (stream, span) in enumerate(self.spans(a, b)):
            work = self._of_lane(conversion, self._numbers[place], stream, span, in_order)
            lanes.append(Supply(self._numbers[place], work, (), (start.taken or [])[place], place in (start.dry or ())))
        return (items.Lanes(tuple(lanes), live.lanes, live.batch_size, level=live.level),)

    def _of_lane(
        self, conversion: Conversion, lane: int, stream: Stream, span: tuple[Cursor, Cursor], in_order: bool
    ) -> Work:
        """A lane's later passes are dealt to it as to a rank."""
        node, workers = conversion.node, conversion.workers
        conversion.node, conversion.workers = node._replace(rank=lane, world_size=self._op.live.lanes), ()
        work = stream.work(*span, in_order)
        conversion.node, conversion.workers = node, workers
        return with_one_end(self._op.pipeline(self._context), work)


@dataclass(eq=False)
class Shard(Step):
    live: layout.Shard

    def open(self, context: Context, inner: Share) -> Stream:
        live, shards = self.live, self.live.parent.num_shards
        own = share((live.index, live.parts))
        context = context.but(shards=own + context.shards)
        stream = None if live.contiguous or shards <= live.parts else self.parent.open(context, ())
        if stream is None or stream.endless or stream.joins_rows:
            return self.parent.open(context, own + inner)
        numbers, size = range(live.index, shards, live.parts), max(stream.size(*stream.span) // shards, 1)

        def piece(slot: int) -> Stream:
            lo, hi = Fraction(numbers[slot], shards), Fraction(numbers[slot] + 1, shards)
            return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(size * shards // live.parts)))

        return narrow(Chain(len(numbers), piece, [stream], size), inner)


@dataclass(eq=False)
class EqualShard(Shard):
    live: layout.EqualShard

    def open(self, context: Context, inner: Share) -> Stream:
        live = self.live
        if self.endless or context.blend_version == 1:
            return super().open(context, inner)
        if live.counts_first:
            each = -(-self.parent.count(context) // live.parts)
            return self._rows(context, *narrow_rows(live.index * each, (live.index + 1) * each, inner))

        def padding() -> Stream:
            streams = (self.parent.open(context, share((index, live.parts)) + inner) for index in range(live.parts))
            rows = [stream.advance(*stream.span, None)[1] for stream in streams]
            return self._rows(context, 0, max(rows) - rows[live.index])

        own = super().open(context, inner)
        return Chain(2, lambda number: padding() if number else own, [own], max(own.size(*own.span), 1))

    def _rows(self, context: Context, lo: int, hi: int) -> Stream:
        """Their numbers start again after the last row."""
        total = self.parent.count(context, None if self.live.counts_first else hi)
        limit = None if self.live.counts_first else total
        parts = wrapped(lo, hi, total)
        return Chain.of([self.parent.open_rows(context, *part, limit, context.epoch) for part in parts])
