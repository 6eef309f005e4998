"""What the ways of drawing share: the stream, the budget, and random windows."""

from __future__ import annotations

import math
from bisect import bisect_left
from fractions import Fraction

from hf_reshard.errors import DataError
from hf_reshard.ops.sample.pool import Pick
from hf_reshard.pinned import Pinned
from hf_reshard.plan.seeds import derive, uniform
from hf_reshard.sizes import KIB, format_size
from hf_reshard.source.scan import Scan
from hf_reshard.storage.files import SHIFT
from hf_reshard.streams.base import CutPolicy, Stream
from hf_reshard.streams.chunk import Span
from hf_reshard.streams.listed import Counted

WINDOW: Pinned[int] = 16 * KIB << SHIFT  # a random window of text, where the budget allows
FEW_PLACES: Pinned[int] = 100  # a sample from fewer places is clustered
USABLE_BUDGET: Pinned[float] = 0.8  # costs are estimates, so plans leave the rest unspent
POOL_SURPLUS: Pinned[int] = 4  # rows kept for each one wanted, so that the last choice can spread over the places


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

    def points(self, count: int, salt: object) -> list[Fraction]:
        """One random point in each of `count` equal stretches."""
        return [(i + Fraction(u)) / count for i, u in enumerate(uniform(derive(self.seed, salt), count).tolist())]

    def windows(
        self, span: Span, count: int, lo: Fraction, hi: Fraction, salt: object, evenly: bool = False
    ) -> list[Span]:
        """In each of `count` stretches, the part from `lo` to `hi` after a random point, wrapping at the end.

        Every position is then equally likely to be covered, and so is every row, whatever its length. With
        `evenly`, the point is at the same place in every stretch.
        """
        fractions, points = [], self.points(count, salt)
        for number, point in enumerate([points[0] + Fraction(n, count) for n in range(count)] if evenly else points):
            first, end = Fraction(number, count), Fraction(number + 1, count)
            start, stop = point + lo / count, point + hi / count
            wrapped = (max(start, end) - end + first, stop - end + first), (start, min(stop, end))
            fractions += [(x, y) for x, y in wrapped if x < y]
        return [self.stream.cut(*span, x, y, CutPolicy()) for x, y in fractions]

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
