"""Some rows of a span: those of one source that a shuffle window had not yet given."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from hf_reshard.streams.base import CutPolicy, SizeEstimate, Stream, between
from hf_reshard.streams.chunk import Chunk, Cursor, Span


class Picked(Stream):
    """A cursor is the number of picked rows before it."""

    def __init__(self, parent: Stream, picks: np.ndarray) -> None:
        """`picks` are the numbers of the wanted rows among `parent`'s, in order."""
        self._parent, self._picks, self.span = parent, picks, (0, len(picks))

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
