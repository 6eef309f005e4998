"""Exact numbers of shuffled rows, for `even=` and sized blends.

Numbering the rows in their shuffled order would mean reading them all. Instead the unshuffled rows are cut in shards,
whose rows can be counted without parsing. The shards are permuted, and a consumer's row numbers are a stretch of them.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from hf_reshard.ops.base import ALL_ROWS
from hf_reshard.ops.context import Address, ReadContext
from hf_reshard.ops.shuffle.operation import windowed
from hf_reshard.ops.shuffle.shards import ShuffleRequest, permuted_shards, scattered, shard_count, shard_layout
from hf_reshard.ops.step import Unnumbered
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, permutation
from hf_reshard.plan.shares import Share
from hf_reshard.progress import progress
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.chunk import Cursor
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.numbered import Numbered

# The shards are small enough that the rows which are wanted take many.
FEWEST_DEALT_SHARDS: Pinned[int] = 1024
SHARDS_IN_A_DRAW: Pinned[int] = 64


@dataclass(frozen=True, eq=False)
class Dealt(Unnumbered):
    """Counts its parent's rows, and gives them by number. The planner has dropped the parent's shuffles."""

    origin: Address  # of the chain before they were dropped
    dropped: ShuffleRequest | None  # the topmost of them, which this operation does in its own way
    mixes: bool = True  # False if the reader needs the rows in no order
    outer: ShuffleRequest | None = None  # of a shuffle further up, which wants the rows scattered

    name = "deal_by_row_number"

    def settings(self) -> dict[str, Any]:
        return {"seed": self.dropped.seed, "buffer_size": self.dropped.rows} if self.dropped else {}

    @property
    def address(self) -> Address:
        return self.origin._replace(any_order=True)

    def _unshuffled(self, context: ReadContext) -> ReadContext:
        """The rows' numbers must not depend on the epoch, or one count would not do for all."""
        return context.but(shuffle_seed=None, epoch=0 if self.dropped else context.epoch)

    def open(self, context: ReadContext, share: Share) -> Stream:
        return self.parent.open(context, share)

    def locator(self, context: ReadContext, limit: int | None) -> RowLocator:
        return self.parent.borrowed_locator(context, limit) or super().locator(context, limit)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        context = self._unshuffled(context)
        if limit is None and self.dropped:
            stream = self.open(context.quietly(), ())
            if _can_be_dealt(stream) and not stream.countable:  # counted by shards, so that one scan serves both
                key = self.address.key(context, "count")
                return context.scanned(key, lambda: sum(self._shard_rows(context, stream, 0, None)))
        return super().count(context, limit)

    def open_rows(self, context: ReadContext, lo: int, hi: int, limit: int | None, pick: int) -> Stream:
        def numbered(held: bool) -> Stream:
            inner = self._unshuffled(context).but(held=held)
            stream = self.open(inner, ())
            if self.dropped and _can_be_dealt(stream):
                return self._of_shards(inner, stream, derive(self.dropped.seed, pick), lo, hi, limit)
            locator = self.locator(inner, limit)
            if hi == ALL_ROWS:
                stream = SubStream(stream, (locator.save(f"row-{lo}", partial(locator.locate, lo)), stream.span[1]))
            else:
                locator.scan_with_team()
                stream = Numbered(stream, locator, lo, hi)
            return _scattered(stream, self.outer, context) if self.outer else stream

        if not self.dropped or not self.mixes:
            return numbered(context.held)
        request = self.dropped._replace(sharding=self.outer.sharding if self.outer else None)
        return windowed(context, request, partial(_scattered, numbered(True), request))

    def _of_shards(
        self, context: ReadContext, stream: Stream, seed: int, lo: int, hi: int, limit: int | None
    ) -> Stream:
        """Rows `lo` to `hi` of the shards in `seed`'s order."""
        quiet = self.open(context.quietly(), ())
        count = _dealt_shard_count(quiet, limit)

        def bounds() -> list[Cursor]:
            shards, rows = permuted_shards(quiet, count, seed), self._shard_rows(context, quiet, seed, limit)
            if limit is None:
                rows = [rows[number] for number in permutation(seed, count).tolist()]
            starts = [0, *accumulate(rows)]

            def cursor_at(row: int) -> Cursor:
                slot = min(bisect_right(starts, row), len(rows)) - 1
                return shards.advance([slot], shards.span[1], row - starts[slot])[0]

            return [cursor_at(lo), shards.span[1] if hi == ALL_ROWS else cursor_at(hi)]

        start, stop = context.scanned(self.address.key(context, f"rows-{lo}-{hi}-{limit}-{seed}"), bounds)
        return SubStream(permuted_shards(stream, count, seed), (start, stop))

    def _shard_rows(self, context: ReadContext, stream: Stream, seed: int, limit: int | None) -> list[int]:
        """Rows in each shard: all in their own order, or in `seed`'s order until there are `limit`."""
        cache, name = context.scan_cache, f"shard-rows-{limit}-{limit and seed}"
        is_shared = cache.team_size and not stream.countable  # else the index has the answer, or will have

        def count() -> list[int]:
            shards = permuted_shards(stream, _dealt_shard_count(stream, limit), None if limit is None else seed)
            rows, left = list[int](), limit

            def rows_of(first: int, most: int | None, number: int) -> int:
                return shards.advance([first + number], [first + number + 1], most)[1]

            with progress("Counting rows", limit, " rows") as bar:
                while (first := len(rows)) < shards.count and left != 0:
                    # A team counts several shards at once. With a limit, few enough that little is read in vain.
                    some = shards.count if limit is None else max(first // 4, cache.team_size)
                    some, own = min(some, shards.count - first), partial(rows_of, first, left)
                    for found in cache.together(own, some) if is_shared else [own(0)]:
                        rows.append(min(found, left or found))
                        bar.update(rows[-1])
                        if (left := left and left - rows[-1]) == 0:
                            break
            return rows

        return cache.get(self.address.key(context, name), count if is_shared else partial(stream.remember, name, count))


def _can_be_dealt(stream: Stream) -> bool:
    return not stream.joins_rows and not stream.endless


def _dealt_shard_count(stream: Stream, limit: int | None) -> int:
    """Enough shards that `limit` rows come from many of them."""
    rows = stream.size(*stream.span) // max(stream.size_estimate().row, 1)
    return shard_count(stream, max(FEWEST_DEALT_SHARDS, SHARDS_IN_A_DRAW * rows // limit if limit else 0))


def _scattered(stream: Stream, request: ShuffleRequest, context: ReadContext) -> Stream:
    """All of a stream that is one consumer's already."""
    assert context.shuffle_seed is not None
    return scattered(stream, (), context.shuffle_seed, lambda own, _: shard_layout(own, request, 0, context.sources))
