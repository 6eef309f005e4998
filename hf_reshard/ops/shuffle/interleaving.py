"""Reading several shards at a time, a slice of each in turn."""

from bisect import bisect_left
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, partial

from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, SubStream, between
from hf_reshard.streams.chain import Chain, ChainCursor, in_piece
from hf_reshard.streams.chunk import Chunk, Cursor, Span, joined

_EXACT = CutPolicy()


class _OpenShard:
    """A shard whose cursors are comparable, and which is being read a slice at a time."""

    def __init__(self, stream: Stream, span: Span) -> None:
        self._stream, self._chunks = stream, stream.read(*span)
        self._chunk: Chunk | None = None
        self._used = 0

    def next_cursor(self) -> Cursor | None:
        """The cursor after its next row, if it has one."""
        if self._chunk is None:
            self._chunk, self._used = next(self._chunks, None), 0
        return None if self._chunk is None else self._chunk.after(self._used)

    def until(self, fraction: Fraction, piece: int) -> Iterator[Chunk]:
        """Its next rows, up to a cut at `fraction` of the shard, as that `piece` of the chain."""
        end = self._stream.cut(*self._stream.span, fraction, fraction, _EXACT)[1]
        while self._chunk is not None or self.next_cursor() is not None:
            chunk, start = self._chunk, self._used
            assert chunk is not None
            stop = self._used = max(chunk.count_until(end), start)
            if finished := stop == len(chunk.data):
                self._chunk = None
            if stop > start:
                yield Chunk(chunk.data.slice(start, stop), partial(in_piece, piece, chunk.afters_from(start)))
            if not finished:
                return
            del chunk


class InterleavedShards(Chain):
    """Groups of `width` shards. Each shard is cut in `rounds` slices, and a group gives one slice of each in turn.

    It is a chain of those slices, read so that each shard is one reading rather than many.
    """

    def __init__(self, shards: Chain, span: Span, width: int, rounds: int) -> None:
        """`span` is the part of the permuted `shards` that this consumer reads."""
        self._numbers, self._width, self._rounds = shards.numbers(*span), width, rounds
        self._shard = lru_cache(maxsize=2 * width)(
            lambda n: SubStream(shards.piece(self._numbers[n]), shards.inner(self._numbers[n], *span))
        )
        count = len(self._numbers) * rounds
        super().__init__(count, self._slice, [shards], max(shards.size(*span) // max(count, 1), 1))
        self.cursors_comparable = False

    tally = Stream.tally  # its slices are cuts, whose cursors hold no counts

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
        start, stop = ChainCursor(*a), ChainCursor(*b)
        starts_before = start.piece < slices[0] or start.inner is None
        if len(slices) == self._rounds and starts_before and slices[-1] < stop.piece:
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
                return super().advance(a if ChainCursor(*a).piece == first else [first], b, limit - total)[0], limit
            total += rows
        return (a if limit == 0 else b), total

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        step = self._width * self._rounds
        if self._rounds == 1 or not super().size_estimate().unit or step * self._nominal > policy.size:
            return super().cut(a, b, lo, hi, policy if self._rounds == 1 else CutPolicy())

        def point(fraction: Fraction) -> Cursor:
            """A cut inside a group would start each of its units twice."""
            first, last = ChainCursor(*a).piece, ChainCursor(*b).piece
            edge = round(between(first, last, fraction) / step) * step
            if fraction == 0 or fraction < 1 and edge <= first:
                return a
            return b if fraction == 1 or edge > last else [edge]

        return point(lo), point(hi)

    def size_estimate(self) -> SizeEstimate:
        size_estimate = super().size_estimate()
        return size_estimate._replace(unit=self._width * self._rounds * self._nominal if size_estimate.unit else 0)
