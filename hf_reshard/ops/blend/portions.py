"""A consumer's part of the rows that a sized blend takes from a source, which may be many passes over it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from operator import add
from typing import Any, NamedTuple

from hf_reshard.ops.base import ALL_ROWS, Op
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.endless import no_rows
from hf_reshard.plan.orders import apportion
from hf_reshard.plan.shares import wrapped
from hf_reshard.streams.base import Stream, SubStream
from hf_reshard.streams.chain import Chain, ChainCursor
from hf_reshard.streams.chunk import Cursor


class Portion(NamedTuple):
    """Numbers `lo` to `hi` of the `total` rows that a source gives in one stage. They start again after `total`."""

    wanted: int  # in all stages together
    before: int = 0  # in earlier stages
    total: int = 0
    lo: int = 0
    hi: int = 0

    def shifted(self, seed: int) -> "Portion":
        """As many rows, further on. Portions that are shifted by one seed still don't overlap."""
        shift = seed % max(self.total, 1)
        return self._replace(lo=self.lo + shift, hi=self.hi + shift)


def portions_between(totals: list[list[int]], lo: int, hi: int) -> Iterator[list[Portion]]:
    """For each stage, each source's portion of a blend's rows `lo` to `hi`. `totals[stage][source]` counts all rows.

    The rows are divided among the stages in proportion to their sizes, and those of a stage among its sources.
    """
    stage_sizes, wanted = list(map(sum, totals)), list(map(sum, zip(*totals, strict=True)))
    los, his = (apportion(stage_sizes, min(row, sum(wanted))) for row in (lo, hi))
    before = [0] * len(wanted)
    for own, first, stop in zip(totals, los, his, strict=True):
        yield list(map(Portion, wanted, before, own, apportion(own, first), apportion(own, stop)))
        before = list(map(add, before, own))


def rows_in_a_pass(op: Op, context: ReadContext, wanted: int) -> int:
    """The number of a source's rows, or `wanted` if there are more. A source without rows is an error."""
    if not (rows := op.count(context.but(epoch=0), wanted)):
        raise no_rows(context)
    return rows


def open_portion(op: Op, context: ReadContext, portion: Portion, measured: bool) -> Stream:
    """With `measured`, each pass is sized by its rows, so that a cut is fair; that is for dealing a run's leftovers.

    Otherwise all passes count as equal. The rows that a shuffle or a shard of a blend selects rest on that.
    """
    parts = wrapped(portion.lo, portion.hi, portion.total)
    return Chain.of([_stretch(op, context, portion._replace(lo=lo, hi=hi), measured) for lo, hi in parts])


def open_unwanted(op: Op, context: ReadContext, wanted: int) -> Stream:
    """The rest of the pass in which the `wanted` rows end."""
    rows = rows_in_a_pass(op, context, wanted)
    if rows == wanted:
        return _rows_of_pass(op, context, 0, rows, ALL_ROWS, rows)
    lap, last = divmod(wanted - 1, rows)
    return _rows_of_pass(op, context, lap, last + 1, rows, rows)


def _rows_of_pass(op: Op, context: ReadContext, lap: int, lo: int, hi: int, rows: int) -> Stream:
    # A blend's rows are the same in every pass and epoch, even where its source's wouldn't be.
    own = context.for_pass(lap).but(epoch=0) if op.numbers_follow_epoch else context.for_pass(lap)
    return _InOnePass(op.open_rows(own, lo, hi, rows, 0), lap)


def _stretch(op: Op, context: ReadContext, portion: Portion, measured: bool) -> Stream:
    """Dealt row by row rather than pass by pass: a consumer owns a stretch of the source, and repeats that.

    Of 4 rows, a total of 10 is two `whole` passes and 2 `extra` rows. Its numbers then run down the columns:

        row       a  b  c  d
        pass 0    0  3  6  8
        pass 1    1  4  7  9        `lo` 2 to `hi` 7 is b c, then b, then a b
        pass 2    2  5
    """
    wanted, before, total, lo, hi = portion
    rows = rows_in_a_pass(op, context, wanted)
    whole, extra = divmod(total, min(rows, total))

    def place(count: int) -> tuple[int, int]:
        """Once `count` rows have been dealt over all passes: the next row, and how many passes have given it."""
        return divmod(count, whole + 1) if count < extra * (whole + 1) else divmod(count - extra, whole)

    def reached(count: int, lap: int) -> int:
        """How many rows of a pass have a number below `count`."""
        row, laps = place(count)
        return min(row + (lap < laps), rows if lap < whole else extra)

    def open_pass(lap: int) -> Stream:
        """A later stage begins where the last one stopped, so one of its passes may lie in two of the source's."""
        start, stop = (before + lap * rows + reached(count, lap) for count in (lo, hi))
        first = start // rows if before else lap
        parts = [(start - first * rows, min(stop - first * rows, rows))]
        if (overhang := stop - (first + 1) * rows) > 0:
            parts.append((0, overhang))
        streams = [_rows_of_pass(op, context, first + n, *part, rows) for n, part in enumerate(parts)]
        return streams[0] if len(streams) == 1 else _InPasses(len(streams), streams.__getitem__, streams)

    passes = whole + bool(extra)
    if passes == 1:
        return open_pass(0)
    edges = sorted({0, place(lo)[1], place(hi)[1], whole, passes})
    runs = [(range(a, b), reached(hi, a) - reached(lo, a)) for a, b in pairwise(edges)]
    return _Passes(runs, open_pass, measured)


class _InOnePass(SubStream):
    """It says which pass it is from, so that a run that changes its mix can finish one pass before the next."""

    def __init__(self, parent: Stream, lap: int) -> None:
        super().__init__(parent)
        self._lap = lap

    def lap(self, cursor: Cursor) -> int:
        return self._lap

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor:
        return cursor if lap <= self._lap else self.span[1]


class _InPasses(Chain):
    """Pieces whose passes come in order."""

    def lap(self, cursor: Cursor) -> int | None:
        number, inner = ChainCursor(*cursor)
        piece = self.piece(min(number, self.count - 1))
        if inner is None:
            inner = piece.span[1] if number == self.count else piece.span[0]
        return piece.lap(inner)

    def at_lap(self, cursor: Cursor, lap: int) -> Cursor:
        for number in self.numbers(cursor, self.span[1]):
            start, stop = self.inner(number, cursor, self.span[1])
            if (found := self.piece(number).at_lap(start, lap)) != stop:
                return [number, found]
        return self.span[1]


class _Passes(_InPasses):
    """There may be millions, most of them empty for this consumer, so they are never gone through one by one."""

    def __init__(self, runs: list[tuple[range, int]], open_pass: Callable[[int], Stream], measured: bool) -> None:
        """`runs` are passes that each have the same number of rows, with that number."""
        first, count = open_pass(0), runs[-1][0].stop
        self._runs, self._row, self._measured = runs, first.size_estimate().row, measured
        super().__init__(count, open_pass, [first], max(self._rows_before(count) * self._row // count, 1))

    def _rows_before(self, lap: int) -> int:
        return sum(len(range(laps.start, min(laps.stop, lap))) * rows for laps, rows in self._runs)

    @cached_property
    def _edges(self) -> Sequence[int]:
        return _Edges(self.count + 1, lambda n: self._rows_before(n) * self._row) if self._measured else super()._edges

    def with_rows(self, a: Cursor, b: Cursor) -> Iterable[int]:
        touched = self.numbers(a, b)
        parts = (range(max(laps.start, touched.start), min(laps.stop, touched.stop)) for laps, n in self._runs if n)
        return chain.from_iterable(parts)

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        first, last = ChainCursor(*a).piece + 1, ChainCursor(*b).piece
        if limit is not None or first >= last:
            return super().advance(a, b, limit)
        ends = super().advance(a, [first], None)[1] + super().advance([last], b, None)[1]
        return b, ends + self._rows_before(last) - self._rows_before(first)


class _Edges(Sequence[int]):
    """A list for `bisect` whose items are computed when they are looked at."""

    def __init__(self, count: int, edge: Callable[[int], int]) -> None:
        self._count, self._edge = count, edge

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        return self._edge(number)
