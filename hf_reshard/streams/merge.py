"""Several streams merged row by row: the sources of a blend, or a consumer's lanes."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.plan.orders import Order
from hf_reshard.rows import Rows, interleave
from hf_reshard.sizes import MIB
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import PROFILED_STREAMS, CutPolicy, SizeEstimate, Stream
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span, joined
from hf_reshard.streams.tally import Tally

_MOST_STEPS = 8192  # in one chunk
_CHUNK_BYTES = 16 * MIB
_PLANNED_STEPS = 32_768
_ALL_LAPPED = -1  # in place of the number of the stream that ran short: every one has given its first pass


class MergeCursor(NamedTuple):
    """An open end is stored as [cursors] alone. Any other end was once reached, so everything before it is read."""

    cursors: list[Cursor]  # one for each stream
    taken: list[int] | None = None  # how many rows each has given
    dry: list[int] | None = None  # the numbers of the streams that were found to have ended

    @property
    def is_open_end(self) -> bool:
        return self.taken is None


class Shortfall(NamedTuple):
    """Where a merge can no longer follow its order."""

    dry: int | None  # the stream that lacked a row; None at the end of a "lapped" merge
    taken: list[int]
    left: list[float]  # the fraction of each stream that is unread


class Merge(Stream):
    """`until` says when a reading to an open end stops.

    "drained": when every stream has ended. "first": when one is asked for a row that it lacks. "lapped": when every
    stream, each of which repeats, has finished its first pass.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        order: Order,
        until: str = "drained",
        on_shortfall: Callable[[Shortfall], None] | None = None,
        taken: list[int] | None = None,
        looks_ahead: bool = False,
    ) -> None:
        """`taken` is how many rows each stream gave before its span began, if any did.

        With `looks_ahead`, "first" stops as soon as a stream has given its last row.
        """
        self._looks_ahead = looks_ahead and until == "first"
        self.streams, self._order, self._until, self._on_shortfall = streams, order, until, on_shortfall
        start = MergeCursor([stream.span[0] for stream in streams], taken or [0] * len(streams), [])
        self.span = list(start), [[stream.span[1] for stream in streams]]
        self.joins_rows = any(stream.joins_rows for stream in streams)
        self.endless = until != "lapped" and (all if until == "first" else any)(s.endless for s in streams)
        self.countable = until == "drained" and all(stream.countable for stream in streams)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        """Each round plans some steps (`order`), and fetches from each stream the rows that they take (`parts`).

        If a stream has too few (`short`), the round is `cut` at the step that lacks its row.
        """
        is_open = MergeCursor(*b).is_open_end
        until = self._until if is_open else "drained"
        cursors, taken, dry = a
        feeds = [Feed(stream.read(*span)) for stream, span in self._spans(a, b)]
        spare: list[Chunk | None] = [None] * len(feeds)  # rows fetched for steps that a dry stream cut short
        size_estimate = self.size_estimate()
        fitting = int((_CHUNK_BYTES << SHIFT) / size_estimate.expansion / max(size_estimate.row, 1))
        steps, most = 1, max(min(fitting, _MOST_STEPS), 1)
        planned, planning = np.empty(0, int), 1
        looks_ahead = self._looks_ahead and is_open
        if looks_ahead and any(count and not feed.peek() for count, feed in zip(taken, feeds, strict=True)):
            return
        while live := [number for number in range(len(feeds)) if number not in dry]:
            if not len(planned):  # an order is cheapest by the tens of thousands of steps, but void once one ends
                planned, planning = self._order(taken, live, planning), min(4 * planning, _PLANNED_STEPS)
            order, planned, steps = planned[:steps], planned[steps:], min(2 * steps, most)
            parts, cut, short = {}, len(order), None
            for number, count in (used := _counts(order)).items():
                have = spare[number]
                more = feeds[number].exactly(max(count - len(have or ()), 0))
                if part := (joined([have, more]) if have and more else have or more):
                    parts[number] = part
                if len(part or ()) < count and (at := _nth(order, number, len(part or ()))) < cut:
                    cut, short = at, number
                if looks_ahead and part and not feeds[number].peek() and _nth(order, number, len(part) - 1) < cut:
                    cut, short = _nth(order, number, len(part) - 1) + 1, number
            if until == "lapped" and (at := _lapped(order, live, parts, spare, feeds, self.streams)) <= cut:
                cut, short = at, _ALL_LAPPED
            if cut < len(order):
                order, used = order[:cut], _counts(order[:cut])
            for number, part in parts.items():
                spare[number] = part.part(used.get(number, 0)) if used.get(number, 0) < len(part) else None
            if len(order):
                given = {number: parts[number].part(0, count) for number, count in used.items()}
                after = partial(_after, cursors, taken, dry, order, {n: part.after for n, part in given.items()})
                chunk = Chunk(_interleaved(given, order), after)
                cursors, taken, _ = chunk.end
                if held := sum(part.data.held_bytes for part in given.values()):  # rows may be longer than estimated
                    steps = max(min(steps, len(order) * _CHUNK_BYTES // (2 * held)), 1)
                del given, parts, have, more, part  # each may keep a source's whole window while its next one fills
                yield chunk
                del chunk
            if short is not None and is_open and self._on_shortfall:
                left = [s.size(*span) / max(s.size(*s.span), 1) for s, span in self._spans([cursors], b)]
                left = [part if spare[n] or not part or feeds[n].peek() else 0.0 for n, part in enumerate(left)]
                self._on_shortfall(Shortfall(None if short == _ALL_LAPPED else short, taken, left))
            if short == _ALL_LAPPED or short is not None and until == "first":
                return
            if short is not None:
                dry, planned, planning = [*dry, short], planned[:0], 64

    def _spans(self, a: Cursor, b: Cursor) -> list[tuple[Stream, Span]]:
        """Each stream, and its part of a span."""
        spans = zip(MergeCursor(*a).cursors, MergeCursor(*b).cursors, strict=True)
        return list(zip(self.streams, spans, strict=True))

    def tally(self, cursor: Cursor) -> Tally | None:
        found = Tally()
        for stream, span in self._spans(self.span[0], cursor):
            if (own := stream.tally_between(*span)) is None:
                return None
            found += own
        return found

    def size(self, a: Cursor, b: Cursor) -> int:
        return sum(stream.size(*span) for stream, span in self._spans(a, b))

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Every stream is cut at the same fractions, so that each part holds the same mix."""
        spans, first, last = self._spans(a, b), MergeCursor(*a), MergeCursor(*b)
        sizes = [stream.size(*span) for stream, span in spans]
        total = max(sum(sizes), 1)
        parts = [
            stream.cut(*span, lo, hi, policy._replace(size=policy.size * size // total))
            for (stream, span), size in zip(spans, sizes, strict=True)
        ]
        starts, stops = map(list, zip(*parts, strict=True))
        fresh = MergeCursor([], [0] * len(spans), [])
        start = list((first if lo == 0 else fresh)._replace(cursors=starts))
        return start, [stops] if last.is_open_end else list((last if hi == 1 else fresh)._replace(cursors=stops))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        if limit is not None or MergeCursor(*b).is_open_end and self._until != "drained":
            return super().advance(a, b, limit)
        return b, sum(stream.advance(*span, None)[1] for stream, span in self._spans(a, b))

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate.of(self.streams[:PROFILED_STREAMS])


def _counts(order: np.ndarray) -> dict[int, int]:
    return {number: count for number, count in enumerate(np.bincount(order).tolist()) if count}


def _nth(order: np.ndarray, number: int, n: int) -> int:
    """The step at which stream `number` gives its row `n`."""
    return int(np.flatnonzero(order == number)[n])


def _lapped(
    order: np.ndarray,
    live: list[int],
    parts: dict[int, Chunk],
    spare: list[Chunk | None],
    feeds: list[Feed],
    streams: Sequence[Stream],
) -> int:
    """The number of steps after which every stream has given its first pass; more than `order` has if one hasn't."""
    steps = 0
    for number in live:
        held, lap = parts.get(number) or spare[number], streams[number].lap
        left = bisect_left(range(len(held)), 1, key=lambda i: lap(held.after(i)) or 0) if held else 0
        following = feeds[number].next_cursor() if left == len(held or ()) else None
        if left > np.count_nonzero(order == number) or following and not lap(following):
            return len(order) + 1
        steps = max(steps, _nth(order, number, left - 1) + 1 if left else 0)
    return steps


def _after(
    cursors: list[Cursor],
    taken: list[int],
    dry: list[int],
    order: np.ndarray,
    afters: dict[int, Callable[[int], Cursor]],
    row: int,
) -> Cursor:
    """The cursor after a row of a merged chunk. The first three arguments are the cursor before that chunk."""
    cursors, taken = list(cursors), list(taken)
    for number, count in _counts(order[: row + 1]).items():
        cursors[number] = afters[number](count - 1)
        taken[number] += count
    return list(MergeCursor(cursors, taken, dry))


def _interleaved(parts: dict[int, Chunk], order: np.ndarray) -> Rows:
    numbers = sorted(parts)
    places = order if numbers[-1] == len(numbers) - 1 else np.searchsorted(numbers, order)
    return interleave([parts[number].data for number in numbers], places)
