"""A consumer's part of the rows that a sized blend took from a source, which may be many passes over it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, pairwise
from operator import add
from typing import Any

from hf_reshard.chain.pipeline import no_rows
from hf_reshard.migrations.positions import Portion
from hf_reshard.migrations.steps.base import ALL_ROWS, Context, Node
from hf_reshard.migrations.streams.base import Cursor, Stream, SubStream, wrapped
from hf_reshard.migrations.streams.chain import Chain, ChainCursor
from hf_reshard.migrations.tidying import whole_passes
from hf_reshard.stages.orders import apportion
from hf_reshard.work.items import Work, in_lap


def portions_between(totals: list[list[int]], lo: int, hi: int) -> Iterator[list[Portion]]:
    """For each stage, each source's portion of a blend's rows `lo` to `hi`. `totals[stage][source]` counts all rows."""
    stage_sizes, wanted = list(map(sum, totals)), list(map(sum, zip(*totals, strict=True)))
    los, his = (apportion(stage_sizes, min(row, sum(wanted))) for row in (lo, hi))
    before = [0] * len(wanted)
    for own, first, stop in zip(totals, los, his, strict=True):
        yield list(map(Portion, wanted, before, own, apportion(own, first), apportion(own, stop)))
        before = list(map(add, before, own))


def rows_in_a_pass(op: Node, context: Context, wanted: int) -> int:
    """The number of a source's rows, or `wanted` if there are more."""
    if not (rows := op.count(context.but(epoch=0), wanted)):
        raise no_rows(context.today)
    return rows


def open_portion(op: Node, context: Context, portion: Portion, measured: bool) -> Stream:
    """With `measured`, each pass is sized by its rows. Otherwise all count as equal."""
    parts = wrapped(portion.lo, portion.hi, portion.total)
    return Chain.of([_stretch(op, context, portion._replace(lo=lo, hi=hi), measured) for lo, hi in parts])


def open_unwanted(op: Node, context: Context, wanted: int) -> Stream:
    """The rest of the pass in which the `wanted` rows end."""
    rows = rows_in_a_pass(op, context, wanted)
    if rows == wanted:
        return _rows_of_pass(op, context, 0, rows, ALL_ROWS, rows)
    lap, last = divmod(wanted - 1, rows)
    return _rows_of_pass(op, context, lap, last + 1, rows, rows)


def _rows_of_pass(op: Node, context: Context, lap: int, lo: int, hi: int, rows: int) -> Stream:
    own = context.for_pass(lap).but(epoch=0) if op.numbers_follow_epoch else context.for_pass(lap)
    return _InOnePass(op.open_rows(own, lo, hi, rows, 0), lap)


def _stretch(op: Node, context: Context, portion: Portion, measured: bool) -> Stream:
    """A consumer owned a stretch of the source, and repeated that.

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
    return _Passes(runs, open_pass, measured, op.live.level)


class _InOnePass(SubStream):
    def __init__(self, parent: Stream, lap: int) -> None:
        super().__init__(parent)
        self._lap = lap

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return in_lap(self.parent.work(a, b, in_order), self._lap)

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

    def __init__(
        self, runs: list[tuple[range, int]], open_pass: Callable[[int], Stream], measured: bool, level: int
    ) -> None:
        """`runs` are passes that each have the same rows, with the number of those."""
        first, count = open_pass(0), runs[-1][0].stop
        self._runs, self._row, self._measured, self._level = runs, first.size_estimate().row, measured, level
        super().__init__(count, open_pass, [first], max(self._rows_before(count) * self._row // count, 1))

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        def of_pass(lap: int) -> Work:
            return self.piece(lap).work(*self.inner(lap, a, b), in_order)

        whole = partial(whole_passes, work_of=of_pass, level=self._level, keeps_apart=False, in_order=in_order)
        found: Work = ()
        for laps in filter(None, self._runs_in(a, b)):
            found += of_pass(laps[0]) + whole(laps[1:-1]) + (of_pass(laps[-1]) if len(laps) > 1 else ())
        return found

    def _rows_before(self, lap: int) -> int:
        return sum(len(range(laps.start, min(laps.stop, lap))) * rows for laps, rows in self._runs)

    @cached_property
    def _edges(self) -> Sequence[int]:
        return _Edges(self.count + 1, lambda n: self._rows_before(n) * self._row) if self._measured else super()._edges

    def _runs_in(self, a: Cursor, b: Cursor) -> list[range]:
        touched = self.numbers(a, b)
        return [range(max(laps.start, touched.start), min(laps.stop, touched.stop)) for laps, n in self._runs if n]

    def with_rows(self, a: Cursor, b: Cursor) -> Iterable[int]:
        return chain.from_iterable(self._runs_in(a, b))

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
