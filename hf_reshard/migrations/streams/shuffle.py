"""The earlier shuffle. Shards were permuted, and read several at a time in slices. Windows of rows were then permuted.

the files        | A | B | C | D | E | F |
permuted         | E | B | F || A | D | C |
in slices          E1 B1 F1 E2 B2 F2  A1 D1 C1 A2 D2 C2
in windows        [E1 B1 F1][E2 B2 F2][A1 D1 C1][A2 D2 C2]
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from hf_reshard.migrations.streams.base import Cursor, Span, Stream, SubStream, cursors_in, narrow
from hf_reshard.migrations.streams.blend import Blended
from hf_reshard.migrations.streams.chain import Chain, ChainCursor, in_piece
from hf_reshard.migrations.streams.groups import GroupCursor, Grouped
from hf_reshard.migrations.tidying import compacted
from hf_reshard.rows import Rows
from hf_reshard.seeds import derive, permutation
from hf_reshard.sizes import KIB, MIB
from hf_reshard.source.space import CutPolicy, SizeEstimate, between
from hf_reshard.stages.chunk import Chunk, Feed, joined
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.items import Buffered, Work
from hf_reshard.work.shares import Sharding, Share

MOST_SHARDS = 2**21
_MOST_LISTED_SLICES = 4096  # in a file that compresses 1000:1, billions may be empty


class Request(NamedTuple):
    """A shuffle's settings, which are handed down to where the shards are cut."""

    seed: int
    rows: int  # in a window
    open_shards: int | None = None
    sharding: Sharding | None = None  # from a reshard() on the way down


class ShardLayout(NamedTuple):
    shards: int
    open_shards: int
    slices: int  # of each shard


def shard_count(stream: Stream, wanted: int) -> int:
    estimate = stream.size_estimate()
    smallest = max(estimate.unit, 16 * estimate.row, 1)
    return max(min(wanted, round(stream.size(*stream.span) / smallest), MOST_SHARDS), 1)


def usual_shards(size: int) -> int:
    """For so many stored bytes."""
    return max(min(size // 2, 1024), -(-size // (64 * MIB)), 1)


def shard_layout(stream: Stream, request: Request, ranks: int, sources: int) -> ShardLayout:
    """For a stream that `ranks` ranks share (0 if it isn't shared), and that is one of a blend's `sources`."""
    size, estimate = stream.size(*stream.span), stream.size_estimate()
    if request.sharding and request.sharding != Sharding():
        wanted = request.sharding.count(size >> SHIFT)
    else:
        wanted = min(usual_shards(size >> SHIFT), max(size // (256 * KIB << SHIFT), 128, 32 * ranks))
    shards = shard_count(stream, wanted)
    most_open = 10 if estimate.unit > 8 * MIB << SHIFT else 64
    width = max((request.open_shards or min(max(request.rows // 128, 10), most_open)) // sources, 1)
    slice_size = min(
        max(request.rows // width, 8) * estimate.row, int((64 * MIB << SHIFT) / width / estimate.expansion)
    )
    slices = -(-size // shards // max(slice_size, 1)) if stream.cursors_comparable and width > 1 else 1
    return ShardLayout(shards, width, slices) if slices > 1 else ShardLayout(shards, 1, 1)


def permuted_shards(stream: Stream, count: int, seed: int | None) -> Chain:
    """A stream cut in `count` shards, which are permuted unless `seed` is None."""
    nominal = max(stream.size(*stream.span) // count, 1)
    order = range(count) if seed is None else permutation(seed, count)

    def shard(slot: int) -> Stream:
        lo, hi = Fraction(int(order[slot]), count), Fraction(int(order[slot]) + 1, count)
        return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(4 * nominal, firm=True)))

    return Chain(count, shard, [stream], 0 if count <= 128 else nominal)


def rotated(share: Share, seed: int) -> Share:
    """Another rank's share, for rows that can't be scattered."""
    if not share:
        return share
    (index, count), *inner = share
    return ((index + seed) % count, count), *inner


def scattered(stream: Stream, share: Share, seed: int, layout: Callable[[Stream, int], ShardLayout]) -> Stream:
    """A consumer's share of a stream's permuted shards. `layout` is given the stream and the number of ranks."""
    if stream.joins_rows or stream.endless:
        return narrow(stream, rotated(share, seed))
    count, width, slices = layout(stream, share[0][1] if share else 0)
    shards = permuted_shards(stream, count, seed)
    return InSlices(shards, narrow(shards, share).span, width, slices)


class InSlices(Chain):
    """Groups of `width` shards. Each shard is cut in `rounds` slices, and a group gives one slice of each in turn."""

    def __init__(self, shards: Chain, span: Span, width: int, rounds: int) -> None:
        """`span` is the part of the permuted `shards` that this consumer reads."""
        self._numbers, self._width, self._rounds = shards.numbers(*span), width, rounds
        self._shard = lru_cache(maxsize=2 * width)(
            lambda n: SubStream(shards.piece(self._numbers[n]), shards.inner(self._numbers[n], *span))
        )
        count = len(self._numbers) * rounds
        super().__init__(count, self._slice, [shards], max(shards.size(*span) // max(count, 1), 1))
        self.cursors_comparable = False

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        if not in_order:
            shards = (shard for group in self._groups(a, b) for shard in group.items())
            works = (self._shard(n).work(*self._whole(n, slices, a, b), False) for n, slices in shards)
        else:
            numbers: range | list[int] = self.numbers(a, b)
            if len(numbers) > _MOST_LISTED_SLICES:
                numbers = list(dict.fromkeys(chunk.end[0] for chunk in self.read(a, b)))
            works = (self.piece(number).work(*self.inner(number, a, b), True) for number in numbers)
        return tuple(item for work in works for item in work)

    def _place(self, number: int) -> tuple[range, int, int]:
        """A slice's group of shards, its round, and its shard."""
        first = number // (self._width * self._rounds) * self._width
        group = range(first, min(first + self._width, len(self._numbers)))
        turn, member = divmod(number - first * self._rounds, len(group))
        return group, turn, first + member

    def _slice(self, number: int) -> Stream:
        _, turn, shard = self._place(number)
        stream = self._shard(shard)
        if self._rounds == 1:
            return stream
        lo, hi = Fraction(turn, self._rounds), Fraction(turn + 1, self._rounds)
        return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy()))

    def _groups(self, a: Cursor, b: Cursor) -> Iterator[dict[int, range]]:
        """For each group in a span: each shard's slices there."""
        numbers = self.numbers(a, b)
        number = numbers.start
        while number < numbers.stop:
            group = self._place(number)[0]
            stop = min(group.stop * self._rounds, numbers.stop)
            firsts = range(number, min(number + len(group), stop))
            yield {self._place(first)[2]: range(first, stop, len(group)) for first in firsts}
            number = stop

    def _whole(self, shard: int, slices: range, a: Cursor, b: Cursor) -> Span:
        """The span of a shard that its `slices` cover, between `a` and `b`."""
        start, stop = ChainCursor(*a), ChainCursor(*b)
        starts_before = start.piece < slices[0] or start.inner is None
        if len(slices) == self._rounds and starts_before and slices[-1] < stop.piece:
            return self._shard(shard).span
        return self.inner(slices[0], a, b)[0], self.inner(slices[-1], a, b)[1]

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        """Each shard is one reading. The one whose next row lies in the earliest slice gives the rows of that."""
        if self._rounds == 1:
            yield from super().read(a, b)
            return
        for group in self._groups(a, b):
            feeds = {n: Feed(self._shard(n).read(*self._whole(n, slices, a, b))) for n, slices in group.items()}
            due = {n: self._slice_with(feeds[n].next_mark(), group[n]) for n in group}
            while waiting := [(number, n) for n, number in due.items() if number is not None]:
                number, n = min(waiting)
                chunk, end = feeds[n].some(2**62), self.piece(number).span[1]
                assert chunk
                rows = max(bisect_right(range(len(chunk)), end, key=chunk.after), 1)
                feeds[n].give_back(len(chunk) - rows)
                yield Chunk(chunk.data.slice(0, rows), partial(in_piece, number, chunk.after))
                due[n] = self._slice_with(feeds[n].next_mark(), group[n][group[n].index(number) :])

    def _slice_with(self, cursor: Cursor, slices: range) -> int | None:
        """Of a shard's `slices`, the one with the row that ends at `cursor`."""
        if cursor is None:
            return None
        near = next((number for number in slices[:2] if cursor <= self.piece(number).span[1]), None)
        return slices[bisect_left(slices, cursor, key=lambda n: self.piece(n).span[1])] if near is None else near

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if not self.seekable and limit is not None:
            return Stream.advance(self, a, b, limit)
        total = 0
        for group in self._groups(a, b) if limit != 0 else ():
            rows = sum(self._shard(n).advance(*self._whole(n, slices, a, b), None)[1] for n, slices in group.items())
            if limit is not None and total + rows >= limit:
                first = next(iter(group.values())).start
                return super().advance(a if ChainCursor(*a).piece == first else [first], b, limit - total)[0], limit
            total += rows
        return (a if limit == 0 else b), total

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        step = self._width * self._rounds
        if self._rounds == 1 or not super().size_estimate().unit or step * self._nominal > policy.size:
            return super().cut(a, b, lo, hi, policy if self._rounds == 1 else CutPolicy())

        def point(fraction: Fraction) -> Cursor:
            """Between two groups."""
            first, last = ChainCursor(*a).piece, ChainCursor(*b).piece
            edge = round(between(first, last, fraction) / step) * step
            if fraction == 0 or (fraction < 1 and edge <= first):
                return a
            return b if fraction == 1 or edge > last else [edge]

        return point(lo), point(hi)

    def size_estimate(self) -> SizeEstimate:
        estimate = super().size_estimate()
        return estimate._replace(unit=self._width * self._rounds * self._nominal if estimate.unit else 0)


class Windows(Grouped):
    """A window ends after `rows` rows, or at about `max_bytes`. Its order follows from the cursor at its start."""

    def __init__(
        self,
        parent: Stream,
        level: int,
        seed: int,
        rows: int,
        max_bytes: int,
        shuffled: Callable[[Work], Work],
        skips_unpermuted: bool,
    ) -> None:
        """`shuffled` is today's shuffle. With `skips_unpermuted`, `advance` passes over rows in the parent's order."""
        super().__init__(parent, level)
        self._seed, self._rows, self._shuffled, self._skips_unpermuted = seed, rows, shuffled, skips_unpermuted
        self._reach = int((max_bytes << SHIFT) / parent.size_estimate().expansion)
        self.countable, self.seekable = parent.countable, skips_unpermuted and parent.seekable
        self._last: tuple[Span, list[Cursor], np.ndarray] | None = None  # a window, its rows' cursors, and their order

    def order(self, place: GroupCursor) -> np.ndarray:
        return permutation(derive(self._seed, place.start), place.taken)

    def work_in(self, place: GroupCursor, lo: int, hi: int, in_order: bool) -> Work:
        blend, a, b = self.parent.beneath(place.start, place.end)
        if not in_order and isinstance(blend, Blended):
            work = blend.work_by_source(a, b, place.taken, self.order(place)[lo:hi])
            if work is not None:
                return self._shuffled(work)
        if not in_order and hi - lo == 1 and not self.order_matters:
            return self._one_row(place, lo)
        return self.excerpt(self._buffer(place.start, place.end, place.taken), place, lo, hi)

    def _one_row(self, place: GroupCursor, row: int) -> Work:
        span = place.start, place.end
        if self._last is None or self._last[0] != span:
            self._last = span, cursors_in(self.parent, *span), self.order(place)
        _, cursors, order = self._last
        return self.parent.work(cursors[order[row]], cursors[order[row] + 1], False)

    def _buffer(self, a: Cursor, b: Cursor, rows: int) -> Work:
        """Today's buffer, with a window's seed, gives its rows in the same order."""
        work = self.parent.work(a, b, True)
        return (Buffered(work, derive(self._seed, a), rows, level=self.level, lap=work[0].lap),)

    def work_of_groups(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        if not in_order:
            return self._shuffled(compacted(self.parent.work(a, b, False)))
        return tuple(item for group, start in self.groups(a, b) for item in self._buffer(start, group.end, len(group)))

    def next_group(self, feed: Feed, start: Cursor) -> Chunk | None:
        chunks, wanted, size = list[Chunk](), self._rows, partial(self.parent.size, start)
        while wanted and (chunk := feed.some(wanted)):
            if size(chunk.end) > self._reach:
                near = bisect_right(range(len(chunk)), self._reach, key=partial(_size_after, size, chunk))
                feed.give_back(len(chunk) - near - 1)
                chunks.append(chunk.part(0, near + 1))
                break
            chunks.append(chunk)
            wanted -= len(chunk)
        return joined(chunks) if chunks else None

    def apply(self, group: Chunk, start: Cursor) -> Rows:
        return group.data.take(permutation(derive(self._seed, start), len(group)))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if limit is not None and not self._skips_unpermuted:
            return super().advance(a, b, limit)
        first, last = GroupCursor(*a), GroupCursor(*b)
        in_one_window = first.in_group_of(last)
        head = (last.given if in_one_window else first.made) - first.given
        if limit is not None and limit < head:
            return first.with_given(first.given + limit), limit
        if in_one_window:
            return b, head
        cursor, rows = self.parent.advance(*first.whole_groups_until(last), None if limit is None else limit - head)
        if head + rows == limit:
            return [cursor], head + rows
        if limit is not None and limit - head - rows < last.given:
            return last.with_given(limit - head - rows), limit
        return b, head + rows + last.given

    def size_estimate(self) -> SizeEstimate:
        estimate = self.parent.size_estimate()
        return estimate._replace(unit=max(estimate.unit, min(estimate.row * self._rows, self._reach)))


def _size_after(size: Callable[[Cursor], int], chunk: Chunk, row: int) -> int:
    return size(chunk.after(row))
