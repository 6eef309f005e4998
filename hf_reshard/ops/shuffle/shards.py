"""Shards in a random order, several read at a time."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import permutation
from hf_reshard.plan.shares import Sharding, Share
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, SubStream, between, narrow
from hf_reshard.streams.chain import Chain
from hf_reshard.streams.chunk import Chunk, Cursor, Span, joined

# How many shards are permuted. Starting one costs as much as parsing 100 small rows, so unless the user has chosen
# their size, they are no smaller than USUAL_SHARD_BYTES, as long as that leaves enough in all and for each rank.
MOST_SHARDS: Pinned[int] = 2**21
FEWEST_SHARD_ROWS: Pinned[int] = 16
USUAL_SHARD_BYTES: Pinned[int] = 256 * KIB
ENOUGH_SHARDS: Pinned[int] = 128
ENOUGH_SHARDS_A_RANK: Pinned[int] = 32
WHOLE_UNIT_SHARDS: Pinned[int] = 4  # a row group or compressed file of up to this many shards is not cut
MOST_MEASURED_SHARDS: Pinned[int] = 128  # whole units make shards uneven; among more than this, it evens out

# How many shards are open at a time: one for every ROWS_AN_OPEN_SHARD rows of the window, within these limits.
ROWS_AN_OPEN_SHARD: Pinned[int] = 128
FEWEST_OPEN_SHARDS: Pinned[int] = 10
MOST_OPEN_SHARDS: Pinned[int] = 64
HEAVY_UNIT_BYTES: Pinned[int] = 8 * MIB  # larger units take much memory when open, so the fewest are

# How large a slice of a shard is. One round, a slice from each open shard, should about fill a window.
FEWEST_SLICE_ROWS: Pinned[int] = 8
ROUND_BYTES: Pinned[int] = 64 * MIB

_EXACT = CutPolicy()


class ShuffleRequest(NamedTuple):
    """A shuffle's request to the steps beneath it: give the rows in a seeded, widely spread order."""

    seed: int
    rows: int  # in a window
    streams: int | None = None  # shards read at a time; None for automatic


def shard_count(stream: Stream, wanted: int) -> int:
    """No more shards than can be read without waste."""
    size_estimate = stream.size_estimate()
    return max(
        min(
            wanted,
            round(stream.size(*stream.span) / max(size_estimate.unit, FEWEST_SHARD_ROWS * size_estimate.row, 1)),
            MOST_SHARDS,
        ),
        1,
    )


def permuted_shards(stream: Stream, count: int, seed: int | None) -> Chain:
    """A stream cut in `count` shards, which are permuted unless `seed` is None."""
    nominal = max(stream.size(*stream.span) // count, 1)
    order = range(count) if seed is None else permutation(seed, count)

    def shard(slot: int) -> Stream:
        lo, hi = Fraction(int(order[slot]), count), Fraction(int(order[slot]) + 1, count)
        return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy(WHOLE_UNIT_SHARDS * nominal, firm=True)))

    return Chain(count, shard, [stream], 0 if count <= MOST_MEASURED_SHARDS else nominal)


def scattered(stream: Stream, scatter: ShuffleRequest, sharding: Sharding, share: Share, fanout: int = 1) -> Stream:
    if stream.joins_rows or stream.endless:
        return narrow(stream, rotated(share, scatter.seed))
    size, size_estimate = stream.size(*stream.span), stream.size_estimate()
    wanted = sharding.count(size >> SHIFT)
    if sharding == Sharding():
        # Only the outermost level of a share may count here, or a rank's rows would depend on its workers.
        ranks = share[0][1] if share else 0
        wanted = min(wanted, max(size // (USUAL_SHARD_BYTES << SHIFT), ENOUGH_SHARDS, ENOUGH_SHARDS_A_RANK * ranks))
    shards = permuted_shards(stream, shard_count(stream, wanted), scatter.seed)
    most_open = FEWEST_OPEN_SHARDS if size_estimate.unit > HEAVY_UNIT_BYTES << SHIFT else MOST_OPEN_SHARDS
    automatic = min(max(scatter.rows // ROWS_AN_OPEN_SHARD, FEWEST_OPEN_SHARDS), most_open)
    width = max((scatter.streams or automatic) // fanout, 1)
    slice_rows = max(scatter.rows // width, FEWEST_SLICE_ROWS)
    piece = min(slice_rows * size_estimate.row, int((ROUND_BYTES << SHIFT) / width / size_estimate.expansion))
    rounds = -(-size // shards.count // max(piece, 1)) if stream.cursors_comparable and width > 1 else 1
    return InterleavedShards(shards, narrow(shards, share).span, width if rounds > 1 else 1, max(rounds, 1))


def rotated(share: Share, seed: int) -> Share:
    """Another consumer's share: where rows can't be scattered, an epoch can at least hand them to someone else."""
    return (((share[0][0] + seed) % share[0][1], share[0][1]), *share[1:]) if share else share


class _OpenShard:
    """A shard of a plain stream that is being read a slice at a time."""

    def __init__(self, stream: Stream, span: Span) -> None:
        self._stream, self._chunks = stream, stream.read(*span)
        self._chunk: Chunk | None = None
        self._used = 0

    def next_cursor(self) -> Cursor | None:
        """The cursor after its next row, if it has one."""
        if self._chunk is None:
            self._chunk, self._used = next(self._chunks, None), 0
        return None if self._chunk is None else self._chunk.after(self._used)

    def until(self, fraction: Fraction, tag: int) -> Iterator[Chunk]:
        """Its next rows, up to a cut at `fraction` of the shard, with their cursors tagged."""
        end = self._stream.cut(*self._stream.span, fraction, fraction, _EXACT)[1]
        while self._chunk is not None or self.next_cursor() is not None:
            chunk, start = self._chunk, self._used
            assert chunk is not None
            stop = self._used = max(chunk.count_until(end), start)
            if finished := stop == len(chunk.data):
                self._chunk = None
            if stop > start:
                yield Chunk(chunk.data.slice(start, stop), partial(_tagged, tag, chunk.after, start))
            if not finished:
                return
            del chunk


def _tagged(tag: int, after: Callable[[int], Cursor], start: int, row: int) -> Cursor:
    return [tag, after(start + row)]


class InterleavedShards(Chain):
    """Groups of `width` shards. Each shard is cut in `rounds` slices, and a group gives one slice of each in turn.

    It is a chain of those slices, read so that each shard is one reading rather than many.
    """

    def __init__(self, shards: Chain, span: Span, width: int, rounds: int) -> None:
        self._numbers, self._width, self._rounds = shards.numbers(*span), width, rounds
        self._shard = lru_cache(maxsize=2 * width)(
            lambda n: SubStream(shards.piece(self._numbers[n]), shards.inner(self._numbers[n], *span))
        )
        count = len(self._numbers) * rounds
        super().__init__(count, self._slice, [shards], max(shards.size(*span) // max(count, 1), 1))
        self.cursors_comparable = False

    def _place(self, number: int) -> tuple[range, int, int]:
        """A slice's group of shards, its round, and its shard."""
        first = number // (self._width * self._rounds) * self._width
        group = range(first, min(first + self._width, len(self._numbers)))
        turn, lane = divmod(number - first * self._rounds, len(group))
        return group, turn, first + lane

    def _slice(self, number: int) -> Stream:
        _, turn, shard = self._place(number)
        stream = self._shard(shard)
        if self._rounds == 1:
            return stream
        lo, hi = Fraction(turn, self._rounds), Fraction(turn + 1, self._rounds)
        return SubStream(stream, stream.cut(*stream.span, lo, hi, CutPolicy()))

    def _stretches(self, a: Cursor, b: Cursor) -> Iterator[dict[int, range]]:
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
        if len(slices) == self._rounds and (a[0] < slices[0] or len(a) == 1) and slices[-1] < b[0]:
            return self._shard(shard).span
        return self.inner(slices[0], a, b)[0], self.inner(slices[-1], a, b)[1]

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        if self._rounds == 1:
            yield from super().read(a, b)
            return
        size_estimate = self.size_estimate()
        enough = min(self._width * self._nominal, (4 * MIB << SHIFT) / size_estimate.expansion) / size_estimate.row
        enough = min(enough, 2500)
        for group in self._stretches(a, b):
            shards = [_OpenShard(self._shard(n), self._whole(n, slices, a, b)) for n, slices in group.items()]
            first, stop = next((slices.start, slices.stop) for slices in group.values())
            members = self._place(first)[0]
            parts, held, number, idle, turn = list[Chunk](), 0, first, 0, -1
            while number < stop:
                if turn != (turn := (number - members.start * self._rounds) // len(members)):
                    fraction = Fraction(turn + 1, self._rounds)
                idle += 1
                for part in shards[(number - first) % len(shards)].until(fraction, number):
                    parts.append(part)
                    held, idle = held + len(part.data), 0
                    if held >= enough:  # slices go on together, since each chunk costs every step above a little
                        yield joined(parts)
                        parts, held = [], 0
                number += 1
                if idle > 8 * len(shards):
                    number, idle = max(min(map(self._next_with_rows, group.values(), shards)), number), 0
            if parts:
                yield joined(parts)

    def _next_with_rows(self, slices: range, shard: _OpenShard) -> int:
        """The slice that holds a shard's next row. In a file that compresses 1000:1, billions may be empty."""
        if (cursor := shard.next_cursor()) is None:
            return slices.stop
        turn = bisect_left(slices, cursor, key=lambda number: self.piece(number).span[1])
        return slices[turn] if turn < len(slices) else slices.stop

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if not self.seekable and limit is not None:
            return Stream.advance(self, a, b, limit)
        total = 0
        for group in self._stretches(a, b) if limit != 0 else ():
            rows = sum(self._shard(s).advance(*self._whole(s, slices, a, b), None)[1] for s, slices in group.items())
            if limit is not None and total + rows >= limit:
                first = next(iter(group.values())).start
                return super().advance(a if a[0] == first else [first], b, limit - total)[0], limit
            total += rows
        return (a if limit == 0 else b), total

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        step = self._width * self._rounds
        if self._rounds == 1 or not super().size_estimate().unit or step * self._nominal > policy.size:
            return super().cut(a, b, lo, hi, policy if self._rounds == 1 else CutPolicy())

        def point(fraction: Fraction) -> Cursor:
            """A cut inside a group would start each of its units twice."""
            edge = round(between(a[0], b[0], fraction) / step) * step
            return (
                a if fraction < 1 and (edge <= a[0] or fraction == 0) else b if edge > b[0] or fraction == 1 else [edge]
            )

        return point(lo), point(hi)

    def size_estimate(self) -> SizeEstimate:
        size_estimate = super().size_estimate()
        return size_estimate._replace(unit=self._width * self._rounds * self._nominal if size_estimate.unit else 0)
