"""Streams whose cursors are plain numbers."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from hf_reshard.chain.pipeline import Pipeline
from hf_reshard.migrations.streams.base import Cursor, Span, Stream, cursors_in
from hf_reshard.migrations.tidying import compacted
from hf_reshard.source.space import CutPolicy, Located, SizeEstimate, Space, between
from hf_reshard.stages.chunk import Chunk
from hf_reshard.storage.files import SHIFT
from hf_reshard.work.items import Stretches, Work

_ROWS_AT_ONCE = 1024


class InFiles(Stream):
    """A cursor is a position."""

    cursors_comparable = True

    def __init__(self, space: Space) -> None:
        self._space, self.span = space, (0, space.end)
        self.countable = self.seekable = space.countable

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return (Stretches(((a, b),)),) if a < b else ()

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        for found in self._space.read([(a, b)]) if a < b else ():
            yield Chunk(found.rows, partial(_after, found))

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        return self._space.advance(a, b, limit) if self.seekable else super().advance(a, b, limit)

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return self._space.cut(a, b, lo, hi, policy)

    def size(self, a: Cursor, b: Cursor) -> int:
        return self._space.size(a, b)

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate(*self._space.size_estimate()[:3])


def _after(found: Located, row: int) -> int:
    return found.position(row) + 1


class ByNumber(Stream):
    """Rows that can be had by number, such as a sample's. A cursor is a row's number."""

    cursors_comparable = countable = seekable = True

    def __init__(self, count: int, row_bytes: int, pipeline: Pipeline, work: Callable[[int, int, bool], Work]) -> None:
        """`pipeline` reads what `work` gives."""
        self.span, self._row_bytes, self._pipeline, self._work = (0, count), max(row_bytes, 1), pipeline, work

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return self._work(a, b, in_order) if a < b else ()

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        for start in range(a, b, _ROWS_AT_ONCE):
            for chunk in self._pipeline.open(self.work(start, min(start + _ROWS_AT_ONCE, b), True)).chunks():
                yield Chunk(chunk.data, (a + 1).__add__)
                a += len(chunk)

    def advance(self, a: Cursor, b: Cursor, limit: int | None) -> tuple[Cursor, int]:
        rows = b - a if limit is None else min(b - a, limit)
        return a + rows, rows

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return between(a, b, lo), between(a, b, hi)

    def size(self, a: Cursor, b: Cursor) -> int:
        return (b - a) * self._row_bytes << SHIFT

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate(self._row_bytes << SHIFT)


class Picked(Stream):
    """Some rows of a stream. A cursor is the number of picked rows before it."""

    def __init__(self, parent: Stream, picks: np.ndarray) -> None:
        """`picks` are the numbers of the wanted rows among `parent`'s, in order."""
        self._parent, self._picks, self.span = parent, picks, (0, len(picks))

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        parent, picks = self._parent, self._picks[a:b].tolist()
        cursors = cursors_in(parent, *parent.span) if picks else []
        exact = in_order or parent.order_matters
        work = tuple(item for row in picks for item in parent.work(cursors[row], cursors[row + 1], exact))
        return work if in_order else compacted(work)

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        row = 0
        for chunk in self._parent.read(*self._parent.span) if a < b else ():
            stop = min(int(np.searchsorted(self._picks, row + len(chunk))), b)
            if a < stop:
                yield Chunk(chunk.data.take(self._picks[a:stop] - row), (a + 1).__add__)
            a, row = max(a, stop), row + len(chunk)
            if a == b:
                return

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return between(a, b, lo), between(a, b, hi)

    def size(self, a: Cursor, b: Cursor) -> int:
        return (b - a) * self.size_estimate().row

    def size_estimate(self) -> SizeEstimate:
        return self._parent.size_estimate()

    def lap(self, cursor: Cursor) -> int | None:
        return self._parent.lap(self._parent.span[0])


class Absent(Stream):
    """Stands for a source that was dropped, in a blend that is opened only to see where it was."""

    span = 0, 0

    def work(self, a: Cursor, b: Cursor, in_order: bool) -> Work:
        return ()

    def read(self, a: Cursor, b: Cursor) -> Iterator[Chunk]:
        return iter(())

    def cut(self, a: Cursor, b: Cursor, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Span:
        return a, b

    def size(self, a: Cursor, b: Cursor) -> int:
        return 0

    def size_estimate(self) -> SizeEstimate:
        return SizeEstimate(1)
