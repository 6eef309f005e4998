"""take, skip and slices: the same rows in every layout and epoch."""

from dataclasses import dataclass
from fractions import Fraction

from hf_reshard.ops.base import Run, Step, reordered
from hf_reshard.ops.streams.base import Stream, Through
from hf_reshard.ops.streams.numbered import Numbered
from hf_reshard.ops.streams.weave import Scatter
from hf_reshard.plan.shares import Share

Bound = int | Fraction  # a row number (from the end if negative), or a fraction of the rows


@dataclass(frozen=True, eq=False)
class Slice(Step):
    start: Bound = 0
    stop: Bound | None = None

    def _row(self, run: Run, bound: Bound) -> int:
        if isinstance(bound, Fraction):
            return round(bound * self.parent.count(run)) if bound else 0
        return bound if bound >= 0 else max(self.parent.count(run) + bound, 0)

    def open(self, run: Run, share: Share) -> Stream:
        def selection(first: Run) -> Stream:
            start = self._row(first, self.start)
            stop = None if self.stop is None else max(self._row(first, self.stop), start)
            stream = self.parent.open(first, ())
            ruler = self.parent.ruler(first, start if stop is None else stop)
            keeps_order = not run.scatter and not run.unshuffled and not (self.shuffle and run.epoch)
            if stop is not None and (keeps_order or stream.lossy):
                # One process streams and counts as it goes; several get equal numbers of rows.
                return Numbered(stream, ruler, start, stop)
            a = ruler.save(f"row-{start}", lambda: ruler.locate(start)) if start else stream.span[0]
            b = stream.span[1] if stop is None else ruler.save(f"row-{stop}", lambda: ruler.locate(stop))
            within = Through(stream, (a, b))
            within.endless = stream.endless and stop is None
            return within

        return reordered(self.parent, run, share, selection)

    def count(self, run: Run, limit: int | None = None) -> int:
        first = run.pinned()
        start = self._row(first, self.start)
        ends = [] if limit is None else [start + limit]
        ends += [] if self.stop is None else [self._row(first, self.stop)]
        return max(self.parent.count(first, min(ends, default=None)) - start, 0)

    @property
    def loose_shuffle(self) -> Scatter | None:
        return self.shuffle

    @property
    def endless(self) -> bool:
        return self.stop is None and self.parent.endless

    def describe(self) -> str:
        if isinstance(self.start, int) and self.start >= 0 and self.stop is None:
            return f"skip({self.start})"
        return (
            f"take({self.stop})"
            if self.start == 0 and isinstance(self.stop, int)
            else f"rows[{self.start}:{self.stop}]"
        )

    def scan(self, consumers: int) -> str | None:
        bounds = [self.start, self.stop or 0]
        if any(bound < 0 or isinstance(bound, Fraction) and bound for bound in bounds):
            return "counts all rows"
        rows = max(bounds) if consumers > 1 else self.start
        return f"counts the first {rows:,} rows" if rows else None
