"""A merge whose weights change on the way."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from operator import add
from typing import NamedTuple

from hf_reshard.plan.schedule import Weights, staggered
from hf_reshard.plan.shares import Turn
from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Feed, Span
from hf_reshard.streams.merge import Merge, MergeCursor, Shortfall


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


class Staged(Stream):
    """Each stage is a merge of its own that starts where the last one stopped, so it makes up for nothing before it."""

    joins_rows = True  # a part that is cut out has stages of its own

    def __init__(
        self,
        streams: Sequence[Stream],
        stages: Sequence[tuple[Weights, int | None]],
        turn: Turn,
        until: str,
        on_shortfall: Callable[[Shortfall], None] | None = None,
    ) -> None:
        """Each stage has weights and a number of steps, which for the last may be None. `until` is as for `Merge`."""
        self.streams, self._turn, self._until, self._on_shortfall = streams, turn, until, on_shortfall
        self._weights = [weights for weights, _ in stages]
        self._any_merge = self._merge(self._weights[0], until)
        steps, none = [count for _, count in stages if count is not None], [0] * len(streams)
        start, stop = self._any_merge.span
        self.span = list(StagedCursor(steps, 0, none, start)), list(StagedCursor([0] * len(steps), 0, none, stop))
        last = [stream.endless for stream, weight in zip(streams, self._weights[-1], strict=True) if weight]
        self.endless = len(steps) < len(stages) and (any(last) if until == "drained" else self._any_merge.endless)

    def _merge(self, weights: Weights, until: str) -> Merge:
        return Merge(self.streams, staggered(weights, self._turn), until, self._on_shortfall)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        at, stop, count = StagedCursor(*a), StagedCursor(*b), len(self.streams)
        is_open = MergeCursor(*stop.merge).is_open_end
        # Every row before a closed end must be given, also where a cut has left the stages too few steps for that.
        stages = self._weights if is_open else [*self._weights, (1 / count,) * count]
        for weights in stages[at.stage :]:
            has_end = at.stage < len(at.left)
            steps = at.left[at.stage] - stop.left[at.stage] if has_end else None
            if steps != 0:
                until = "drained" if not is_open or self._is_owed_later(at, stop) else self._until
                feed = Feed(self._merge(weights, until).read(_paused(at.merge, weights), stop.merge))
                while steps != 0 and (chunk := feed.some(steps or 2**62)):
                    waiting = [Chunk(chunk.data, partial(_after, at, chunk.after))]
                    at, steps = StagedCursor(*waiting[0].end), steps and steps - len(chunk)
                    del chunk
                    yield waiting.pop()
                if steps != 0 and until != "drained":
                    return
            left = at.with_left(stop.left[at.stage]) if has_end else at.left
            at = StagedCursor(left, at.stage + 1, at.taken, [MergeCursor(*at.merge).cursors, [0] * count, []])

    def _is_owed_later(self, at: StagedCursor, stop: StagedCursor) -> bool:
        """Whether a "lapped" merge must go on, because a paused stream has rows of its first pass for a later stage."""
        spans = zip(MergeCursor(*at.merge).cursors, MergeCursor(*stop.merge).cursors, strict=True)
        for number, (stream, span) in enumerate(zip(self.streams, spans, strict=True)):
            now, *later = (weights[number] for weights in self._weights[at.stage :])
            if self._until == "lapped" and not now and any(later):
                following = Feed(stream.read(*span)).next_cursor()
                if following is not None and not stream.lap(following):
                    return True
        return False

    def size(self, a: Cursor, b: Cursor) -> int:
        return self._any_merge.size(StagedCursor(*a).merge, StagedCursor(*b).merge)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        """Every stream and every stage is cut at the same fractions, so that each part goes through all stages."""
        first, last = StagedCursor(*a), StagedCursor(*b)

        def point(fraction: Fraction, merge: Cursor) -> Cursor:
            left = [
                start - between(0, start - stop, fraction) for start, stop in zip(first.left, last.left, strict=True)
            ]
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


def _after(before: StagedCursor, after: Callable[[int], Cursor], row: int) -> Cursor:
    left = before.with_left(before.left[before.stage] - row - 1) if before.stage < len(before.left) else before.left
    return list(before._replace(left=left, merge=after(row)))
