"""take, skip and slices: the same rows in every layout and epoch."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hf_reshard.ops.base import Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import Step
from hf_reshard.plan.shares import Share
from hf_reshard.streams.base import Stream, SubStream, narrow
from hf_reshard.streams.locator import RowLocator
from hf_reshard.streams.numbered import Numbered

Bound = int | Fraction  # a row number (from the end if negative), or a fraction of the rows


@dataclass(frozen=True, eq=False)
class Slice(Step):
    """The parent's rows `start` to `stop`."""

    start: Bound = 0
    stop: Bound | None = None
    any_order: bool = False  # then it is cut by bytes, and not by row numbers

    depends_on_order = True

    @property
    def name(self) -> str:
        if isinstance(self.start, int) and self.start >= 0 and self.stop is None:
            return "skip"
        return "take" if self.start == 0 and isinstance(self.stop, int) else "rows"

    def settings(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop}

    def describe(self) -> str:
        known = {"skip": f"skip({self.start})", "take": f"take({self.stop})"}
        return known.get(self.name, f"rows[{self.start}:{self.stop}]")

    @property
    def counting_packs_all(self) -> bool:
        return self.stop is None and self.parent.counting_packs_all

    def _row(self, context: ReadContext, bound: Bound) -> int:
        if isinstance(bound, Fraction):
            return round(bound * self.parent.count(context)) if bound else 0
        return bound if bound >= 0 else max(self.parent.count(context) + bound, 0)

    def open(self, context: ReadContext, share: Share) -> Stream:
        start = self._row(context, self.start)
        stop = None if self.stop is None else max(self._row(context, self.stop), start)
        stream = self.parent.open(context, ())
        locator = self.parent.locator(context, start if stop is None else stop)
        if stop is not None and (not self.any_order or stream.joins_rows):
            # One process streams and counts as it goes; several get equal numbers of rows.
            return narrow(Numbered(stream, locator, start, stop), share)
        a = locator.save(f"row-{start}", lambda: locator.locate(start)) if start else stream.span[0]
        b = stream.span[1] if stop is None else locator.save(f"row-{stop}", lambda: locator.locate(stop))
        within = SubStream(stream, (a, b))
        within.endless = stream.endless and stop is None
        return narrow(within, share)

    def derived_count(self, context: ReadContext, limit: int | None) -> int:
        start = self._row(context, self.start)
        ends = [] if limit is None else [start + limit]
        ends += [] if self.stop is None else [self._row(context, self.stop)]
        return max(self.parent.count(context, min(ends, default=None)) - start, 0)

    def borrowed_locator(self, context: ReadContext, limit: int | None) -> RowLocator | None:
        if self.name != "take" or not self.any_order or self.shuffle:
            return None
        stop = self._row(context, self.stop or 0)
        locator = self.parent.locator(context, stop if limit is None else min(stop, limit))
        return locator if locator.stream.cursors_comparable else None

    def for_any_order(self) -> Op:
        return self.variant(any_order=True)

    @property
    def endless(self) -> bool:
        return self.stop is None and self.parent.endless

    def scan(self, consumers: int) -> str | None:
        bounds = [self.start, self.stop or 0]
        if any(bound < 0 or isinstance(bound, Fraction) and bound for bound in bounds):
            return "counts all rows"
        rows = max(bounds) if consumers > 1 else self.start
        return f"counts the first {rows:,} rows" if rows else None
