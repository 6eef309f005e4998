"""Streams that take turns, row by row."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from hf_reshard.migrations.streams.base import Cursor, Span, Stream, cursors_in, estimate_of
from hf_reshard.rows import interleave
from hf_reshard.source.space import CutPolicy, SizeEstimate, between
from hf_reshard.stages import orders
from hf_reshard.stages.chunk import Chunk, Feed, joined
from hf_reshard.stages.schedule import Weights, staggered
from hf_reshard.work.items import Work
from hf_reshard.work.shares import Turn

_MOST_STEPS = 1024  # in one chunk


class MergeCursor(NamedTuple):
    """An open end is stored as [cursors] alone. Any other end was once reached, so everything before it is read."""

    cursors: list[Cursor]  # one for each stream
    taken: list[int] | None = None  # how many rows each has given
    dry: list[int] | None = None  # the numbers of the streams that were found to have ended

    @property
    def is_open_end(self) -> bool:
        return self.taken is None


class Merge(Stream):
    """`until` says when a reading to an open end stops, as it does for a `Mix`."""

    def __init__(
        self, streams: Sequence[Stream], order: orders.Order, until: str = "drained", taken: list[int] | None = None
    ) -> None:
        """`taken` is how many rows each stream gave before its span began, if any did."""
        self.streams, self._order, self._until = streams, order, until
        start = MergeCursor([stream.span[0] for stream in streams], taken or [0] * len(streams), [])
        self.span = list(start), [[stream.span[1] for stream in streams]]
        self.joins_rows = any(stream.joins_rows for stream in streams)
        self.order_matters = any(stream.order_matters for stream in streams)
        self.endless = until != "lapped" and (all if until == "first" else any)(one.endless for one in streams)
        self.countable = until == "drained" and all(stream.countable for stream in streams)

    def spans(self, a: Cursor, b: Cursor) -> list[tuple[Stream, Span]]:
        """Each stream, and its part of a span."""
        spans = zip(MergeCursor(*a).cursors, MergeCursor(*b).cursors, strict=True)
        return list(zip(self.streams, spans, strict=True))

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        """One stream's rows after another's. With `in_order`, a span that has an end is listed row by row."""
        is_listed = in_order and not (self.endless and MergeCursor(*b).is_open_end)
        spans = pairwise(cursors_in(self, a, b)) if is_listed else [(a, b)]
        left = (own for span in spans for own in spans_left(*span).items())
        return tuple(item for number, span in left for item in self.streams[number].work(*span, is_listed))

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        until = self._until if MergeCursor(*b).is_open_end else "drained"
        feeds, at, most = [Feed(stream.read(*span)) for stream, span in self.spans(a, b)], MergeCursor(*a), 1
        ready: dict[int, Chunk | None] = dict.fromkeys(range(len(feeds)))  # rows that wait for their steps
        while live := [number for number in ready if number not in (at.dry or ())]:
            order, most = self._order(at.taken or [], live, most).tolist(), min(2 * most, _MOST_STEPS)
            for number in live:
                more = feeds[number].exactly(max(order.count(number) + 1 - len(ready[number] or ()), 0))
                chunks = [chunk for chunk in (ready[number], more) if chunk]
                ready[number] = joined(chunks) if chunks else None
            used, short, has_lapped = Counter[int](), None, False
            for number in order:
                if until == "lapped" and all(self._has_lapped(one, ready[one], used[one]) for one in live):
                    has_lapped = True
                    break
                if used[number] == len(ready[number] or ()):
                    short = number
                    break
                used[number] += 1
            if used:
                parts = {number: chunk for number, chunk in ready.items() if chunk and used[number]}
                steps, rows = np.array(order[: used.total()]), [parts[n].part(0, used[n]).data for n in parts]
                after = partial(_after, at, steps, {number: part.after for number, part in parts.items()})
                yield Chunk(interleave(rows, np.searchsorted(list(parts), steps)), after)
                ready |= {n: part.part(used[n]) if used[n] < len(part) else None for n, part in parts.items()}
                at = MergeCursor(*after(len(steps) - 1))
            if has_lapped or (short is not None and until == "first"):
                return
            if short is not None:
                at = at._replace(dry=[*(at.dry or ()), short])

    def _has_lapped(self, number: int, ready: Chunk | None, row: int) -> bool:
        """Whether a stream has no row of its first pass left, once `row` of those that are `ready` are given."""
        return not ready or row == len(ready) or bool(self.streams[number].lap(ready.after(row)))

    def size(self, a: Cursor, b: Cursor) -> int:
        return sum(stream.size(*span) for stream, span in self.spans(a, b))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Every stream is cut at the same fractions."""
        spans, first, last = self.spans(a, b), MergeCursor(*a), MergeCursor(*b)
        sizes = [stream.size(*span) for stream, span in spans]
        parts = [
            stream.cut(*span, lo, hi, policy._replace(size=policy.size * size // max(sum(sizes), 1)))
            for (stream, span), size in zip(spans, sizes, strict=True)
        ]
        starts, stops = [start for start, _ in parts], [stop for _, stop in parts]
        fresh = MergeCursor([], [0] * len(spans), [])
        start = list((first if lo == 0 else fresh)._replace(cursors=starts))
        return start, [stops] if last.is_open_end else list((last if hi == 1 else fresh)._replace(cursors=stops))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if limit is not None or (MergeCursor(*b).is_open_end and self._until != "drained"):
            return super().advance(a, b, limit)
        return b, sum(stream.advance(*span, None)[1] for stream, span in self.spans(a, b))

    def size_estimate(self) -> SizeEstimate:
        return estimate_of(self.streams)


def _after(before: Cursor, order: np.ndarray, afters: dict[int, Callable[[int], Cursor]], row: int) -> Cursor:
    cursors, taken = list(before[0]), list(before[1])
    for number, count in enumerate(np.bincount(order[: row + 1]).tolist()):
        if count:
            cursors[number] = afters[number](count - 1)
            taken[number] += count
    return [cursors, taken, before[2]]


class InSequence(Merge):
    """Leftover spans, one after another. If any but the last has no end, they take turns by size instead."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.interleaves = any(stream.endless for stream in streams[:-1])
        order: orders.Order = orders.in_sequence
        if self.interleaves:
            sizes = [max(stream.size(*stream.span), 1) for stream in streams]
            order = orders.deficit([size / sum(sizes) for size in sizes])
        super().__init__(streams, order)

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        if self.interleaves:
            return super().work(a, b, in_order)
        left = spans_left(a, b).items()
        return tuple(item for number, span in left for item in self.streams[number].work(*span, in_order))

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        if self.interleaves:
            yield from super().read(a, b)
            return
        at, counts = MergeCursor(*a), len(self.streams) > 1  # a stream that is alone has no count of its rows
        for number, span in spans_left(a, b).items():
            for chunk in self.streams[number].read(*span):
                chunk = Chunk(chunk.data, partial(_after_one, at, number, chunk.after, counts))
                at = MergeCursor(*chunk.end)
                yield chunk
            at = at._replace(dry=[*(at.dry or ()), number])

    def lap(self, cursor: Cursor) -> int | None:
        at = MergeCursor(*cursor)
        number = next((n for n in range(len(self.streams)) if n not in (at.dry or ())), None)
        return None if number is None or self.interleaves else self.streams[number].lap(at.cursors[number])


def spans_left(a: Cursor, b: Cursor) -> dict[int, Span]:
    """Of a span of a merge: the span of each stream that hasn't ended, by its number."""
    start, stop = MergeCursor(*a), MergeCursor(*b)
    spans = enumerate(zip(start.cursors, stop.cursors, strict=True))
    return {number: span for number, span in spans if number not in (start.dry or ())}


def _after_one(before: MergeCursor, number: int, after: Callable[[int], Cursor], counts: bool, row: int) -> Cursor:
    cursors, taken = list(before.cursors), list(before.taken or ())
    cursors[number] = after(row)
    taken[number] += (row + 1) * counts
    return [cursors, taken, before.dry]


class StagedCursor(NamedTuple):
    """A span has as many steps of a stage as its start has `left` more than its end."""

    left: list[int]  # steps, for each stage that has an end
    stage: int
    earlier: list[int]  # how many rows each stream gave in earlier stages
    merge: Cursor  # of this stage's merge

    @property
    def taken(self) -> list[int]:
        return list(map(add, self.earlier, MergeCursor(*self.merge).taken or ()))

    def with_left(self, steps: int) -> list[int]:
        """`left`, with this many steps for the present stage."""
        return [steps if stage == self.stage else left for stage, left in enumerate(self.left)]

    def next_stage(self) -> "StagedCursor":
        merge = [MergeCursor(*self.merge).cursors, [0] * len(self.earlier), []]
        return StagedCursor(self.left, self.stage + 1, self.taken, merge)


class Staged(Stream):
    """A merge whose weights change on the way. Each stage starts where the last one stopped."""

    joins_rows = True  # a part that is cut out has stages of its own

    def __init__(
        self, streams: Sequence[Stream], stages: Sequence[tuple[Weights, int | None]], turn: Turn, until: str
    ) -> None:
        """Each stage has weights and a number of steps, which for the last may be None."""
        self.streams, self._turn, self._until = streams, turn, until
        self.weights = [weights for weights, _ in stages]
        self._any_merge = self._merge(self.weights[0], until)
        steps, none = [count for _, count in stages if count is not None], [0] * len(streams)
        start, stop = self._any_merge.span
        self.span = list(StagedCursor(steps, 0, none, start)), list(StagedCursor([0] * len(steps), 0, none, stop))
        last = [stream.endless for stream, weight in zip(streams, self.weights[-1], strict=True) if weight]
        self.has_a_size, self.order_matters = len(steps) == len(stages), self._any_merge.order_matters
        self.endless = not self.has_a_size and (any(last) if until == "drained" else self._any_merge.endless)

    def _merge(self, weights: Weights, until: str) -> Merge:
        return Merge(self.streams, staggered(weights, self._turn), until)

    def weights_in(self, stage: int) -> Weights:
        """After the last stage, a closed span's other rows are given in equal parts."""
        return self.weights[stage] if stage < len(self.weights) else (1 / len(self.streams),) * len(self.streams)

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        raise TypeError("its blend knows its work")

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        at, stop = StagedCursor(*a), StagedCursor(*b)
        is_open = MergeCursor(*stop.merge).is_open_end
        for weights in map(self.weights_in, range(at.stage, len(self.weights) + (not is_open))):
            has_end = at.stage < len(at.left)
            steps = at.left[at.stage] - stop.left[at.stage] if has_end else None
            if steps != 0:
                until = "drained" if not is_open or self._is_owed_later(at, stop) else self._until
                feed = Feed(self._merge(weights, until).read(_paused(at.merge, weights), stop.merge))
                while steps != 0 and (chunk := feed.some(steps or 2**62)):
                    chunk = Chunk(chunk.data, partial(_after_in_stage, at, chunk.after))
                    at, steps = StagedCursor(*chunk.end), steps and steps - len(chunk)
                    yield chunk
                if steps != 0 and until != "drained":
                    return
            at = at._replace(left=at.with_left(stop.left[at.stage]) if has_end else at.left).next_stage()

    def _is_owed_later(self, at: StagedCursor, stop: StagedCursor) -> bool:
        """Whether a "lapped" merge must go on, because a paused stream has rows of its first pass for a later stage."""
        for number, (stream, span) in enumerate(self._any_merge.spans(at.merge, stop.merge)):
            now, *later = (weights[number] for weights in self.weights[at.stage :])
            if self._until == "lapped" and not now and any(later):
                following = Feed(stream.read(*span)).next_mark()
                if following is not None and not stream.lap(following):
                    return True
        return False

    def size(self, a: Cursor, b: Cursor) -> int:
        return self._any_merge.size(StagedCursor(*a).merge, StagedCursor(*b).merge)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Every stream and every stage is cut at the same fractions."""
        first, last = StagedCursor(*a), StagedCursor(*b)

        def point(fraction: Fraction, merge: Cursor) -> Cursor:
            steps = zip(first.left, last.left, strict=True)
            left = [start - between(0, start - stop, fraction) for start, stop in steps]
            earlier = first.earlier if fraction == 0 else [0] * len(self.streams)
            return list(StagedCursor(left, first.stage, earlier, merge))

        start, stop = self._any_merge.cut(first.merge, last.merge, lo, hi, policy)
        return point(lo, start), list(last._replace(merge=stop)) if hi == 1 else point(hi, stop)

    def size_estimate(self) -> SizeEstimate:
        return self._any_merge.size_estimate()


def _paused(cursor: Cursor, weights: Weights) -> Cursor:
    """A merge's cursor in which the streams without a weight count as ended."""
    at = MergeCursor(*cursor)
    dry = at.dry or []
    return list(at._replace(dry=[*dry, *(n for n, weight in enumerate(weights) if not weight and n not in dry)]))


def _after_in_stage(before: StagedCursor, after: Callable[[int], Cursor], row: int) -> Cursor:
    left = before.with_left(before.left[before.stage] - row - 1) if before.stage < len(before.left) else before.left
    return list(before._replace(left=left, merge=after(row)))
