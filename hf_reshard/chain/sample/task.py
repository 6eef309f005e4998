"""What the ways of drawing share: the rows to draw from, the budget, and a reservoir for the rows that were read."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.errors import DataError
from hf_reshard.formats.base import Interval
from hf_reshard.progress import progress
from hf_reshard.schema.conform import Row
from hf_reshard.seeds import derive, uniform
from hf_reshard.sizes import format_size
from hf_reshard.source.scan import Scan
from hf_reshard.source.space import CutPolicy, between
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.source import SourceMark
from hf_reshard.stages.stage import beneath
from hf_reshard.storage.files import SHIFT
from hf_reshard.work import by_size
from hf_reshard.work.items import Inside, Stretches, Work


class Task:
    """`n` rows to draw from some work, within `max_bytes`. Sizes are in positions.

    Windows are intervals of `span`. Those are the source's own positions if the work is one stretch of it, and else
    offsets in the work's size.
    """

    def __init__(self, pipeline: Pipeline, work: Work, n: int, seed: int, max_bytes: int | None) -> None:
        self._pipeline, self._work, self.n, self.seed, self.max_bytes = pipeline, work, n, seed, max_bytes
        self.size = by_size.size_of(pipeline, work)
        self.size_estimate = pipeline.size_estimate()
        self.budget = math.inf if max_bytes is None else max_bytes << SHIFT
        stretches = work[0].intervals if len(work) == 1 and isinstance(work[0], Stretches) else ()
        self.space = pipeline.space if len(stretches) == 1 else None
        self.span = stretches[0] if self.space else (0, self.size)
        self.files = self.space.files if isinstance(self.space, Scan) else None
        kinds = {self.files.kind(n) for n in range(len(self.files.files))} if self.files else set()
        self.columnar = kinds == {"columnar"} or bool(self.space and not self.files)
        self.countable = _is_countable(pipeline, work)

    def cut(self, interval: Interval, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Interval:
        if self.space:
            return self.space.cut(*interval, lo, hi, policy)
        return between(*interval, lo), between(*interval, hi)

    def size_of(self, interval: Interval) -> int:
        return self.space.size(*interval) if self.space else interval[1] - interval[0]

    def _work_in(self, interval: Interval) -> Work:
        if self.space:
            return (Stretches((interval,)),)
        lo, hi = (Fraction(edge, max(self.size, 1)) for edge in interval)
        return by_size.cut(self._pipeline, self._work, lo, hi, CutPolicy())

    def read(self, intervals: Sequence[Interval] | None = None) -> Iterator[Chunk]:
        """Without `intervals`, all the rows."""
        if intervals is None:
            works = [self._work]
        elif self.space and not self._pipeline.joined_level:
            works = [(Stretches(tuple(interval for interval in intervals if interval[0] < interval[1])),)]
        else:
            works = list(map(self._work_in, intervals))
        return (chunk for work in works for chunk in self._pipeline.open(work).chunks())

    def cost(self, intervals: Sequence[Interval]) -> int:
        if self.space:
            return self.space.cost(intervals)
        return sum(_cost(self._pipeline, self._work_in(interval)) for interval in intervals)

    def typical_units(self, count: int) -> list[Interval]:
        """The row groups or compressed files around `count` evenly spaced points."""
        points = (Fraction(2 * number + 1, 2 * count) for number in range(count))
        outward = CutPolicy(1, firm=True, outward=True)
        units = ((point, self.cut(self.span, point, point, outward)) for point in points)
        # Text among other files, or a compressed file with small frames, has no unit there. A stretch stands in.
        stretch = min(Fraction(self.size_estimate.unit, self.size), Fraction(1, 2 * count))
        return [
            unit if self.size_of(unit) else self.cut(self.span, point, point + stretch, CutPolicy())
            for point, unit in units
        ]

    def windows(self, count: int, lo: Fraction, hi: Fraction, evenly: bool) -> list[Interval]:
        """In each of `count` stretches, the part from `lo` to `hi` after a random point, wrapping at the end.

        Every position is then equally likely to be covered, and so is every row, whatever its length. With
        `evenly`, the point is at the same place in every stretch.
        """
        offsets = uniform(derive(self.seed, "windows"), count).tolist()
        fractions = []
        for number in range(count):
            point = (number + Fraction(offsets[0 if evenly else number])) / count
            first = Fraction(number, count)
            end = Fraction(number + 1, count)
            start, stop = point + lo / count, point + hi / count
            wrapped = (max(start, end) - end + first, stop - end + first), (start, min(stop, end))
            fractions += [(x, y) for x, y in wrapped if x < y]
        return [self.cut(self.span, x, y, CutPolicy()) for x, y in fractions]

    def places(self, picks: list[Pick], windows: list[Interval]) -> int:
        if not self.space:
            return min(len(picks), len(windows))
        starts = sorted(window[0] for window in windows)
        return len({bisect_right(starts, pick.position or 0) for pick in picks})

    def too_few(self, found: int) -> DataError:
        cause = "the rows don't fit in it" if self.countable else "the filter is too rare for that budget"
        return DataError(
            f"sample({self.n}) found only {found} rows within max_bytes={format_size(self.max_bytes or 0)}: {cause}; "
            "raise max_bytes, or pass max_bytes=None"
        )


def _is_countable(pipeline: Pipeline, work: Work) -> bool:
    """Whether no filter thins its rows."""
    parts = [item for item in work if isinstance(item, Inside)]
    has_space = hasattr(pipeline.root, "space")
    own = not pipeline.counted_level and (not has_space or pipeline.space.countable)
    return own and all(_is_countable(pipeline.source(part.source), part.work) for part in parts)


def _cost(pipeline: Pipeline, work: Work) -> int:
    total = 0
    for item in work:
        if isinstance(item, Inside):
            total += _cost(pipeline.source(item.source), item.work)
        elif isinstance(item, Stretches):
            total += pipeline.space.cost(item.intervals)
        else:
            total += by_size.size_of(pipeline, (item,))
    return total


class Pick(NamedTuple):
    row: Row
    position: int | None  # in its source, if it has one

    @staticmethod
    def of(row: Row, chunk: Chunk, number: int) -> Pick:
        mark = beneath(chunk.after(number), SourceMark)
        return Pick(row, mark.position if mark else None)


class Draw(NamedTuple):
    """The rows of a draw, its method in words, and the number of separate places that they are from."""

    picks: list[Pick]
    method: str
    places: int


class Reservoir:
    """A uniform subset of the rows offered to it: those with the lowest random keys."""

    def __init__(self, seed: int, limit: int) -> None:
        self._seed, self._limit, self._bar = seed, limit, math.inf
        self._entries: list[tuple[float, int, Pick]] = []
        self.offered = 0

    def add(self, chunks: Iterable[Chunk]) -> Reservoir:
        with progress("Sampling", unit=" rows") as bar:
            for chunk in chunks:
                keys = uniform(self._seed, len(chunk), self.offered)
                kept = np.flatnonzero(keys < self._bar).tolist()
                for number, row in zip(kept, chunk.keep(kept).dicts() if kept else (), strict=True):
                    self._entries.append((keys[number], self.offered + number, Pick.of(row, chunk, number)))
                self.offered += len(chunk)
                bar.update(len(chunk))
                if len(self._entries) > 2 * self._limit:
                    self._entries = sorted(self._entries)[: self._limit]
                    self._bar = self._entries[-1][0]
        return self

    def spread(self, n: int) -> list[Pick]:
        """`n` rows at even steps through the pool, so that they come from as many places as can be."""
        entries = sorted(sorted(self._entries)[: self._limit], key=lambda entry: entry[1])
        step = max(len(entries) / n, 1)
        start = uniform(self._seed + 1, 1)[0]
        return [entries[int((number + start) * step)][2] for number in range(min(n, len(entries)))]
