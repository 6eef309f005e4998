"""The two halves of the earlier shuffle, and its way of giving exact numbers of rows."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from hf_reshard.chain.shuffle import Shuffle as LiveShuffle
from hf_reshard.migrations.steps.base import ALL_ROWS, Address, Context, Node, Step
from hf_reshard.migrations.streams.base import Cursor, Stream, SubStream
from hf_reshard.migrations.streams.blend import Blended
from hf_reshard.migrations.streams.numbered import Numbered
from hf_reshard.migrations.streams.shuffle import (
    Request,
    ShardLayout,
    Windows,
    permuted_shards,
    scattered,
    shard_count,
    shard_layout,
)
from hf_reshard.seeds import derive, permutation, small_seed
from hf_reshard.sizes import MIB
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Share
from hf_reshard.work.shuffling import Mixing, shuffled


@dataclass(eq=False)
class Shuffle(Step):
    """Opened as it stands, it is only the windows. The planner puts a `Scatter` beneath it."""

    request: Request
    skips_unpermuted: bool = False  # see `Windows`

    name = "shuffle"
    only_reorders = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shuffle = self.request

    def settings(self) -> dict[str, Any]:
        request = self.request
        return {"seed": request.seed, "buffer_size": request.rows, "max_buffer_input_shards": request.open_shards}

    def open(self, context: Context, share: Share) -> Stream:
        return _windowed(
            self, context, self.request, lambda inner: self.parent.open(inner, share), self.skips_unpermuted
        )


def _windowed(
    op: Node, context: Context, request: Request, open_scattered: Callable[[Context], Stream], skips: bool = False
) -> Stream:
    seed, sources = derive(request.seed, context.epoch, context.shuffle_seed), context.sources
    size = context.kept(f"window/{sources}", lambda: max(96 * MIB // sources, MIB))

    def shuffled_today(work: Work) -> Work:
        asked = next((step for step in reversed(list(op.live.walk())) if isinstance(step, LiveShuffle)), None)
        how = Mixing(small_seed(seed), asked.buffer_size if asked else None, request.open_shards, sources=sources)
        return shuffled(op.pipeline(context), work, how) if work else ()

    stream = open_scattered(context.but(shuffle_seed=seed))
    return Windows(stream, op.live.level, seed, request.rows, size, shuffled_today, skips)


@dataclass(eq=False)
class Scatter(Step):
    """Cuts its parent in shards, and reads them in the order that the seed from the windows above gives."""

    request: Request

    is_numbered = False

    def open(self, context: Context, share: Share) -> Stream:
        seed = context.shuffle_seed
        assert seed is not None

        def scatter(stream: Stream, own_share: Share) -> Stream:
            return scattered(stream, own_share, seed, partial(self._layout, context))

        return self.parent.open_scattered(context.but(shuffle_seed=None), share, seed, scatter)

    def _layout(self, context: Context, stream: Stream, ranks: int) -> ShardLayout:
        compute = partial(shard_layout, stream, self.request, ranks, context.sources)
        if self.shuffle or self.per_rank:
            return compute()
        name = f"shards-{self.request.rows}-{ranks}-{context.sources}-{stream.size(*stream.span)}"
        return ShardLayout(*Address(self.depth, False, False).kept(context, name, compute))


@dataclass(eq=False)
class Dealt(Step):
    """Gives its parent's rows by number. The planner has dropped the parent's shuffles.

    The rows are cut in shards, which are permuted, and a consumer's row numbers are a stretch of those.
    """

    origin: Address  # of the chain before the shuffles were dropped
    dropped: Request | None  # the topmost of them
    outer: Request | None = None  # of a shuffle further up, which wants the rows scattered

    is_numbered = False

    @property
    def address(self) -> Address:
        return self.origin._replace(any_order=True)

    def _unshuffled(self, context: Context) -> Context:
        return context.but(shuffle_seed=None, epoch=0 if self.dropped else context.epoch)

    def open(self, context: Context, share: Share) -> Stream:
        return self.parent.open(context, share)

    def count(self, context: Context, limit: int | None = None) -> int:
        context = self._unshuffled(context)
        if limit is None and self.dropped:
            stream = self.open(context, ())
            if _can_be_dealt(stream) and not stream.countable:
                return self.address.kept(context, "count", lambda: sum(self._shard_rows(context, stream, 0, None)))
        return super().count(context, limit)

    def open_rows(self, context: Context, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        inner = self._unshuffled(context)
        stream = self.open(inner, ())
        if self.dropped and _can_be_dealt(stream):
            stream = self._of_shards(inner, stream, derive(self.dropped.seed, pick), lo, hi, limit)
        else:
            locator = self.locator(inner, limit)
            if hi == ALL_ROWS:
                stream = SubStream(stream, (locator.kept(f"row-{lo}", lambda: locator.locate(lo)[1]), stream.span[1]))
            else:
                stream = Numbered(stream, self.live.level, locator, lo, hi)
            stream = _scattered(stream, self.outer, context) if self.outer else stream
        if not self.dropped:
            return stream
        request = self.dropped._replace(sharding=self.outer.sharding if self.outer else None)
        return _windowed(self, context, request, partial(_scattered, stream, request))

    def _of_shards(self, context: Context, stream: Stream, seed: int, lo: int, hi: int, limit: int | None) -> Stream:
        """Rows `lo` to `hi` of the shards in `seed`'s order."""
        count, origin = _dealt_shard_count(stream, limit), stream.origin()
        shards = permuted_shards(stream, count, seed)

        def bounds() -> list[Cursor]:
            rows = self._shard_rows(context, stream, seed, limit)
            if limit is None:
                rows = [rows[number] for number in permutation(seed, count).tolist()]
            starts = [0, *accumulate(rows)]

            def cursor_at(row: int) -> Cursor:
                slot = min(bisect_right(starts, row), len(rows)) - 1
                return shards.advance([slot], shards.span[1], row - starts[slot])[0]

            return [cursor_at(lo), shards.span[1] if hi == ALL_ROWS else cursor_at(hi)]

        start, stop = self.address.kept(context, f"rows-{lo}-{hi}-{limit}-{seed}", bounds)
        kind = _InOrder if isinstance(origin, Blended) and origin.ends_early else SubStream
        return kind(shards, (start, stop))

    def _shard_rows(self, context: Context, stream: Stream, seed: int, limit: int | None) -> list[int]:
        """Rows in each shard: all in their own order, or in `seed`'s order until there are `limit`."""

        def count() -> list[int]:
            shards = permuted_shards(stream, _dealt_shard_count(stream, limit), None if limit is None else seed)
            rows, left = list[int](), limit
            while len(rows) < shards.count and left != 0:
                rows.append(shards.advance([len(rows)], [len(rows) + 1], left)[1])
                left = left and left - rows[-1]
            return rows

        return self.address.kept(context, f"shard-rows-{limit}-{limit and seed}", count)


class _InOrder(SubStream):
    """Shards of a blend, each of which ends where one of its sources does. Their rows were counted, and must stay."""

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return self.parent.work(a, b, True)


def _can_be_dealt(stream: Stream) -> bool:
    return not stream.joins_rows and not stream.endless


def _dealt_shard_count(stream: Stream, limit: int | None) -> int:
    rows = stream.size(*stream.span) // max(stream.size_estimate().row, 1)
    return shard_count(stream, max(1024, 64 * rows // limit if limit else 0))


def _scattered(stream: Stream, request: Request, context: Context) -> Stream:
    """All of a stream that is one consumer's already."""
    assert context.shuffle_seed is not None
    return scattered(stream, (), context.shuffle_seed, lambda own, _: shard_layout(own, request, 0, context.sources))
