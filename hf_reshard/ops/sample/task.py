"""What the ways of drawing share: the stream, the budget, and random windows."""

from __future__ import annotations

import math
from bisect import bisect_left
from fractions import Fraction

from hf_reshard.errors import DataError
from hf_reshard.ops.sample.pool import Pick
from hf_reshard.plan.seeds import derive, uniform
from hf_reshard.sizes import format_size
from hf_reshard.source.scan import Scan
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Span
from hf_reshard.streams.listed import Counted


class Task:
    """`n` rows to draw from a stream, within `max_bytes`. Sizes are in positions."""

    def __init__(self, stream: Stream, n: int, seed: int, max_bytes: int | None) -> None:
        self.stream, self.n, self.seed, self.max_bytes = stream, n, seed, max_bytes
        self.size, self.size_estimate = stream.size(*stream.span), stream.size_estimate()
        self.budget = math.inf if max_bytes is None else max_bytes << SHIFT
        origin = stream.origin()
        self.files = origin.files if isinstance(origin, Scan) else None
        kinds = {self.files.kind(n) for n in range(len(self.files.files))} if self.files else set()
        self.columnar = kinds == {"columnar"} or isinstance(origin, Counted)

    def typical_units(self, count: int) -> list[Span]:
        """The row groups or compressed files around `count` evenly spaced points."""
        points = (Fraction(2 * number + 1, 2 * count) for number in range(count))
        outward = CutPolicy(1, firm=True, outward=True)
        units = ((point, self.stream.cut(*self.stream.span, point, point, outward)) for point in points)
        # Text among other files, or a compressed file with small frames, has no unit there. A stretch stands in.
        stretch = min(Fraction(self.size_estimate.unit, self.size), Fraction(1, 2 * count))
        return [
            unit if self.stream.size(*unit) else self.stream.cut(*self.stream.span, point, point + stretch, CutPolicy())
            for point, unit in units
        ]

    def windows(self, count: int, lo: Fraction, hi: Fraction, evenly: bool) -> list[Span]:
        """In each of `count` stretches, the part from `lo` to `hi` after a random point, wrapping at the end.

        Every position is then equally likely to be covered, and so is every row, whatever its length. With
        `evenly`, the point is at the same place in every stretch.
        """
        offsets = uniform(derive(self.seed, "windows"), count).tolist()
        fractions = []
        for number in range(count):
            point = (number + Fraction(offsets[0 if evenly else number])) / count
            first, end = Fraction(number, count), Fraction(number + 1, count)
            start, stop = point + lo / count, point + hi / count
            wrapped = (max(start, end) - end + first, stop - end + first), (start, min(stop, end))
            fractions += [(x, y) for x, y in wrapped if x < y]
        return [self.stream.cut(*self.stream.span, x, y, CutPolicy()) for x, y in fractions]

    def places(self, picks: list[Pick], spans: list[Span]) -> int:
        if not self.stream.cursors_comparable:
            return min(len(picks), len(spans))
        starts = sorted(span[0] for span in spans)
        return len({bisect_left(starts, pick.cursor) for pick in picks})

    def too_few(self, found: int) -> DataError:
        cause = "the rows don't fit in it" if self.stream.countable else "the filter is too rare for that budget"
        return DataError(
            f"sample({self.n}) found only {found} rows within max_bytes={format_size(self.max_bytes or 0)}: {cause}; "
            "raise max_bytes, or pass max_bytes=None"
        )
