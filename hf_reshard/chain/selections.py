"""take, skip and slices: the same rows in every layout and epoch.

They select by the order in which a lone consumer reads epoch 0. If that is shuffled, later epochs reorder those rows.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from hf_reshard.chain.op import Op, Step, trunk
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Counted, Work
from hf_reshard.work.shares import Share
from hf_reshard.work.shuffling import reseeded

Bound = int | Fraction  # a row number (from the end if negative), or a fraction of the rows


@dataclass(frozen=True, eq=False)
class Selection(Step):
    depends_on_order = True

    @abstractmethod
    def selected(self, work: Work, context: ReadContext) -> Work:
        """From all of the parent's work in epoch 0."""

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        first, pipeline = context.but(epoch=0), self.pipeline(context)
        work = first.once(self, lambda: self.selected(self.parent.work(first), first))
        return deal(pipeline, reseeded(pipeline, work, context.epoch), share)


@dataclass(frozen=True, eq=False)
class Slice(Selection):
    """The parent's rows `start` to `stop`."""

    start: Bound = 0
    stop: Bound | None = None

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

    @cached_property
    def counting_packs_all(self) -> bool:
        return self.stop is None and self.parent.counting_packs_all

    @cached_property
    def endless(self) -> bool:
        return self.stop is None and self.parent.endless

    def _row(self, context: ReadContext, bound: Bound) -> int:
        if isinstance(bound, Fraction):
            return round(bound * self.parent.count(context)) if bound else 0
        return bound if bound >= 0 else max(self.parent.count(context) + bound, 0)

    def selected(self, work: Work, context: ReadContext) -> Work:
        start = self._row(context, self.start)
        if start:
            work = self.pipeline(context).between(work, start, None)
        if self.stop is None:
            return work
        return (Counted(work, max(self._row(context, self.stop) - start, 0), is_take=True, level=self.level),)

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        context = context.but(epoch=0)
        start = self._row(context, self.start)
        ends = [] if limit is None else [start + limit]
        ends += [] if self.stop is None else [self._row(context, self.stop)]
        return max(self.parent.count(context, min(ends, default=None)) - start, 0)

    def scan(self, consumers: int) -> str | None:
        bounds = [self.start, self.stop or 0]
        if any(bound < 0 or (isinstance(bound, Fraction) and bound) for bound in bounds):
            return "counts all rows"
        rows = max(bounds) if consumers > 1 else self.start
        return f"counts the first {rows:,} rows" if rows else None


@dataclass(frozen=True, eq=False)
class MadeOnce(Selection):
    """The rows of one unbroken reading in epoch 0, as if they had been stored.

    A function that packs its batch gives other rows, and another number of them, when its batches are cut elsewhere.
    A trainer that has counted an epoch's steps would then leave some out.
    """

    name = "made_once"

    def selected(self, work: Work, context: ReadContext) -> Work:
        return (Counted(work, None, level=self.level),)

    def scan(self, consumers: int) -> str | None:
        return "counts all rows"


def takes_at_most(op: Op, rows: int) -> bool:
    """Whether the chain has a `take` of so many rows, or fewer."""
    return any(step.name == "take" and step.settings()["stop"] <= rows for step in trunk(op))


def numbered_work(step: Step, context: ReadContext, share: Share) -> Work:
    """For a step that is given each row's index."""
    pipeline = step.pipeline(context)
    work = Counted(step.parent.work(context.but(epoch=0)), None, level=step.parent.level)
    return deal(pipeline, reseeded(pipeline, (replace(work, first_index=0),), context.epoch), share)
