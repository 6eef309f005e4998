"""Drawing n rows from a stream within a budget of bytes.

Every decision rests on sizes, footers and the seed, never on bytes really fetched, so the index can't change a sample.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hf_reshard.errors import DataError, warn
from hf_reshard.ops.streams.base import Grain, Stream
from hf_reshard.ops.streams.chunk import Chunk, Cursor, Span
from hf_reshard.ops.streams.listed import Listed
from hf_reshard.ops.streams.scan import Scan
from hf_reshard.plan.seeds import derive, distinct, uniform
from hf_reshard.progress import progress
from hf_reshard.schema.conform import Row
from hf_reshard.sizes import KIB, MIB, format_size
from hf_reshard.storage.files import SHIFT
from hf_reshard.storage.reading import ahead

_FEW_PLACES = 100
_WINDOW = 16 * KIB << SHIFT


class Pick(NamedTuple):
    row: Row
    cursor: Cursor


class Drawn(NamedTuple):
    picks: list[Pick]
    method: str
    places: int


class _Pool:
    """A uniform subset of the rows offered to it: those with the lowest random keys."""

    def __init__(self, seed: int, limit: int) -> None:
        self._seed, self._limit, self._bar = seed, limit, math.inf
        self._entries: list[tuple[float, int, Pick]] = []
        self.offered = 0

    def add(self, chunks: Iterable[Chunk], scale: Callable[[Chunk], float] | None = None) -> _Pool:
        with progress("Sampling", unit=" rows") as bar:
            for chunk in chunks:
                keys = uniform(self._seed, len(chunk), self.offered) * (scale(chunk) if scale else 1.0)
                kept = np.flatnonzero(keys < self._bar).tolist()
                for number, row in zip(kept, chunk.keep(kept).rows if kept else (), strict=True):
                    self._entries.append((keys[number], self.offered + number, Pick(row, chunk.after(number))))
                self.offered += len(chunk)
                bar.update(len(chunk))
                if len(self._entries) > 2 * self._limit:
                    self._entries = sorted(self._entries)[: self._limit]
                    self._bar = self._entries[-1][0]
        return self

    def spread(self, n: int) -> list[Pick]:
        """`n` rows at even steps through the pool, so that they come from as many places as can be."""
        entries = sorted(sorted(self._entries)[: self._limit], key=lambda entry: entry[1])
        step, start = max(len(entries) / n, 1), uniform(self._seed + 1, 1)[0]
        return [entries[int((number + start) * step)][2] for number in range(min(n, len(entries)))]


@dataclass
class Sampler:
    stream: Stream
    n: int
    seed: int
    max_bytes: int | None

    def __post_init__(self) -> None:
        stream = self.stream
        self._size, self._profile = stream.size(*stream.span), stream.profile()
        self._budget = math.inf if self.max_bytes is None else self.max_bytes << SHIFT
        origin = stream.origin()
        self._files = origin.files if isinstance(origin, Scan) else None
        kinds = {self._files.kind(n) for n in range(len(self._files.files))} if self._files else set()
        self._columnar = kinds == {"columnar"} or isinstance(origin, Listed)

    def draw(self) -> Drawn:
        stream, profile = self.stream, self._profile
        if not self._size:
            return self._by_pass()
        part = self._part_read()
        if self._columnar and stream.seekable:
            footers = 8 * KIB * len(self._files.files if self._files else ()) << SHIFT
            likely = min(self._size, self.n * max(profile.unit, profile.row)) * part
            if likely + footers <= 2 * self._budget and (drawn := self._by_number()):
                return drawn
        if self._size * part <= self._budget:
            return self._by_pass()
        if profile.unit > max(_WINDOW, 4 * profile.row) or profile.unit and not self._columnar:
            drawn = self._by_units(part)
        else:
            drawn = self._by_windows()
        if drawn.places < min(_FEW_PLACES, self.n // 2):
            warn(
                f"max_bytes={format_size(self.max_bytes or 0)} reaches only {drawn.places} places, so this sample of "
                f"{self.n} rows is clustered; raise max_bytes, or pass max_bytes=None"
            )
        return drawn

    def _part_read(self) -> float:
        """How much of the stored bytes a reading fetches: less than all with `columns=`."""
        if not self._columnar or not self._profile.unit or self._budget >= self._size:
            return 1.0
        units = self._units([Fraction(2 * i + 1, 8) for i in range(4)])
        parts = (self.stream.cost([unit]) / max(self.stream.size(*unit), 1) for unit in units)
        return max(parts) or 1.0

    def _by_pass(self) -> Drawn:
        picks = _Pool(self.seed, self.n).add(self.stream.read(*self.stream.span)).spread(self.n)
        return Drawn(picks, "exactly uniform, in one pass over the data", len(picks))

    def _by_number(self) -> Drawn | None:
        stream, spans = self.stream, []
        cursor, end = stream.span
        passed = 0
        for number in sorted(distinct(self.seed, self.n, stream.advance(cursor, end, None)[1])):
            start = stream.advance(cursor, end, number - passed)[0]
            cursor, passed = stream.advance(start, end, 1)[0], number + 1
            spans.append((start, cursor))
        if self._files and self.max_bytes is not None and stream.cost(spans) > self._budget:
            return None
        picks = _Pool(self.seed, self.n).add(stream.gather(spans)).spread(self.n)
        return Drawn(picks, "exactly uniform, by row number", len(picks))

    def _points(self, count: int, salt: object) -> list[Fraction]:
        """One random point in each of `count` equal stretches."""
        return [(i + Fraction(u)) / count for i, u in enumerate(uniform(derive(self.seed, salt), count).tolist())]

    def _windows(self, span: Span, count: int, lo: Fraction, hi: Fraction, salt: object) -> list[Span]:
        """In each of `count` stretches, the part from `lo` to `hi` after a random point, wrapping at the end.

        Every position is then equally likely to be covered, and so is every row, whatever its length.
        """
        fractions = []
        for number, point in enumerate(self._points(count, salt)):
            first, end = Fraction(number, count), Fraction(number + 1, count)
            start, stop = point + lo / count, point + hi / count
            wrapped = (max(start, end) - end + first, stop - end + first), (start, min(stop, end))
            fractions += [(x, y) for x, y in wrapped if x < y]
        return [self.stream.cut(*span, x, y, Grain()) for x, y in fractions]

    def _by_windows(self) -> Drawn:
        stream, n, row = self.stream, self.n, self._profile.row
        # Beyond its window, a reading finishes its last row, and may start in a small unit or pay for a header.
        extra = 4 * row + 2 * self._profile.unit + (3 * KIB << SHIFT)
        usable = 0.8 * self._budget * (1 if stream.countable else 0.5)
        count = max(min(n, int((usable - 1.5 * n * row) // extra)), 1)
        width = min(max(_WINDOW * min(n, 2000) // count, 4 * n * row // count), int(usable // count) - extra)
        pool, spans, covered, spent = _Pool(self.seed, 4 * n), list[Span](), Fraction(0), 0
        while pool.offered < n and covered < 1:
            width = min(width, int((0.8 * self._budget - spent) // count) - extra)
            if width <= 0:
                raise self._too_few(pool.offered)
            reach = min(covered + Fraction(width * count, self._size), Fraction(1))
            spans += (more := self._windows(stream.span, count, covered, reach, "windows"))
            pool.add(stream.gather(more))
            covered, spent = reach, spent + count * (width + extra)
            width = int(covered * self._size / count * min(1.5 * n / max(pool.offered, 1) - 1, 16)) + 1
        picks = pool.spread(n)
        return Drawn(picks, f"rows that start in {count} random windows", min(self._places(picks, spans), count))

    def _units(self, points: Sequence[Fraction]) -> list[Span]:
        def unit(point: Fraction) -> Span:
            span = stream.cut(*stream.span, point, point, Grain(1, firm=True, outward=True))
            if stream.size(*span):
                return span
            # No unit here: plain text among other files, or a compressed file with small frames.
            tiles = max(self._size // max(self._profile.unit // 4, 1), 1)
            return stream.cut(
                *stream.span, Fraction(int(point * tiles), tiles), Fraction(int(point * tiles) + 1, tiles), Grain()
            )

        stream = self.stream
        return list(ahead(unit, points, 32 if self._files and self._files.remote else 0))

    def _planned(
        self, count: int, spans_of: Callable[[Span, int, int], list[Span]], budget: float
    ) -> tuple[list[tuple[Span, int]], list[Span]]:
        """Units drawn by size, with how often each was hit, and what to read of them; fewer until that fits."""
        while count:
            units = self._units(self._points(count, ("units", count)))
            hits = Counter(map(repr, units))
            found = [(unit, hits[key]) for key, unit in {repr(unit): unit for unit in units}.items()]
            spans = [span for unit, times in found for span in spans_of(unit, times, count)]
            if (cost := self.stream.cost(spans)) <= budget:
                return found, spans
            count = min(int(0.95 * count * budget / cost), count - 1)
        return [], []

    def _by_units(self, part: float) -> Drawn:
        stream, n, profile = self.stream, self.n, self._profile
        # A large unit is read no further than the last row needed.
        thin = self._columnar and stream.countable and profile.unit > 2 * MIB << SHIFT

        def rows_of(unit: Span, hits: int, count: int) -> list[Span]:
            rows = -(-3 * n * hits // count)
            part = Fraction(rows * profile.row, max(stream.size(*unit), 1))
            return self._windows(unit, min(rows, 64), Fraction(0), part, repr(unit)) if thin and part < 1 else [unit]

        def head_of(unit: Span, hits: int, count: int) -> list[Span]:
            width = -(-2 * n * hits // count) * profile.row * (1 if stream.countable else 16)
            return [
                stream.cut(*unit, Fraction(0), min(Fraction(width, max(stream.size(*unit), 1)), Fraction(1)), Grain())
            ]

        affordable = int(0.9 * self._budget / (profile.unit * part))
        if self._columnar and affordable < min(_FEW_PLACES, n) or not affordable:
            units, spans = self._planned(min(n, 1000), head_of, 0.5 * self._budget)
            if len(units) > affordable and (pool := _Pool(self.seed, 4 * n).add(stream.gather(spans))).offered >= n:
                warn(
                    f"whole row groups or files would buy only {affordable} places within max_bytes, so these rows are "
                    f"from the heads of {len(units)}; if rows are sorted inside them, raise max_bytes"
                )
                return Drawn(
                    pool.spread(n), f"the heads of {len(units)} row groups or files, drawn by size", len(units)
                )
        count, budget, offered = min(n, max(affordable, 1) * (1 if self._columnar else 4)), 0.9 * self._budget, 0
        while True:
            units, spans = self._planned(count, rows_of, budget)
            if not units:
                raise self._too_few(offered)
            starts = [unit[0] for unit, _ in units]

            def scale(chunk: Chunk, units: list[tuple[Span, int]] = units, starts: list[Cursor] = starts) -> float:
                """A large unit is drawn more often, so each of its rows must be taken less often."""
                if not stream.plain:
                    return 1.0
                unit, hits = units[max(bisect_left(starts, chunk.after(0)) - 1, 0)]
                return stream.size(*unit) / hits

            pool = _Pool(self.seed, 4 * n if thin else 2 * n).add(stream.gather(spans), None if thin else scale)
            if (offered := pool.offered) >= n:
                picks = pool.spread(n)
                places = self._places(picks, [unit for unit, _ in units])
                return Drawn(picks, f"rows from {len(units)} row groups or files, drawn by size", places)
            budget -= stream.cost(spans)
            count, thin = min(count * max(min(2 * n // max(offered, 1), 16), 2), 20_000), False
            if stream.cost([unit for unit, _ in units]) > budget:
                raise self._too_few(offered)

    def _places(self, picks: list[Pick], spans: list[Span]) -> int:
        if not self.stream.plain:
            return min(len(picks), len(spans))
        starts = sorted(span[0] for span in spans)
        return len({bisect_left(starts, pick.cursor) for pick in picks})

    def _too_few(self, found: int) -> DataError:
        cause = "the rows don't fit in it" if self.stream.countable else "the filter is too rare for that budget"
        return DataError(
            f"sample({self.n}) found only {found} rows within max_bytes={format_size(self.max_bytes or 0)}: {cause}; "
            "raise max_bytes, or pass max_bytes=None"
        )


def from_each_file(stream: Stream, per_file: int, seed: int) -> Drawn:
    """Neighbouring rows from a random place in each file; from the start where going further would cost more."""
    scan = stream.origin()
    if not isinstance(scan, Scan):
        raise ValueError(
            "sample(per_file=) needs rows that come straight from files, not from a blend or a batched step"
        )
    files, (first, last), row = scan.files, stream.span, stream.profile().row

    def some(piece: tuple[int, int, int]) -> list[Pick]:
        number, base = piece[0], files.starts[piece[0]]
        lo, hi, picks = base + piece[1], base + piece[2], list[Pick]()
        reader = files.reader(number)
        point = lo + int(uniform(derive(seed, files.files[number].name), 1)[0] * (hi - lo))
        if unit := reader.unit(point - base):
            point = max(base + unit[0], lo)
        elif not getattr(reader, "splittable", True):
            point = lo
        for start, end in ((point, hi), (lo, point)):
            width = 2 * per_file * row
            while start < end and len(picks) < per_file:
                for chunk in stream.read(start, stop := min(start + width, end)):
                    chunk = chunk.part(0, per_file - len(picks))
                    picks += [Pick(found, chunk.after(i)) for i, found in enumerate(chunk.rows)]
                    if len(picks) == per_file:
                        break
                start, width = stop, min(8 * width, max(width, 64 * MIB << SHIFT))
        return picks

    with progress("Sampling", len(files.files), " files") as bar:
        found = [(bar.update(), picks)[1] for picks in ahead(some, files.pieces(first, last), 32 * files.remote)]
    return Drawn(
        [pick for picks in found for pick in picks], f"up to {per_file} rows from each file", sum(map(bool, found))
    )
