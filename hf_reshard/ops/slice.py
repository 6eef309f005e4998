"""take, skip and slices: the same rows in every layout and epoch."""

from dataclasses import dataclass
from fractions import Fraction

from hf_reshard.ops.base import Step, reordered
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.numbered import Numbered

Bound = int | Fraction  # a row number (from the end if negative), or a fraction of the rows


@dataclass(frozen=True, eq=False)
class Slice(Step):
    start: Bound = 0
    stop: Bound | None = None

    depends_on_order = True

    @property
    def counting_packs_all(self) -> bool:
        return self.stop is None and self.parent.counting_packs_all

    def _row(self, context: ReadContext, bound: Bound) -> int:
        if isinstance(bound, Fraction):
            return round(bound * self.parent.count(context)) if bound else 0
        return bound if bound >= 0 else max(self.parent.count(context) + bound, 0)

    def open(self, context: ReadContext, share: Share) -> Stream:
        def selection(first: ReadContext) -> Stream:
            start = self._row(first, self.start)
            stop = None if self.stop is None else max(self._row(first, self.stop), start)
            stream = self.parent.open(first, ())
            locator = self.parent.locator(first, start if stop is None else stop)
            keeps_order = not context.scatter and not context.unshuffled and not (self.shuffle and context.epoch)
            if stop is not None and (keeps_order or stream.joins_rows):
                # One process streams and counts as it goes; several get equal numbers of rows.
                return Numbered(stream, locator, start, stop)
            a = locator.save(f"row-{start}", lambda: locator.locate(start)) if start else stream.span[0]
            b = stream.span[1] if stop is None else locator.save(f"row-{stop}", lambda: locator.locate(stop))
            within = SubStream(stream, (a, b))
            within.endless = stream.endless and stop is None
            return within

        return reordered(self.parent, context, share, selection)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        first = context.pinned()
        start = self._row(first, self.start)
        ends = [] if limit is None else [start + limit]
        ends += [] if self.stop is None else [self._row(first, self.stop)]
        return max(self.parent.count(first, min(ends, default=None)) - start, 0)

    @property
    def loose_shuffle(self) -> ShuffleRequest | None:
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
