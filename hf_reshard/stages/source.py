"""A source's rows in the order of its files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.source.space import Space
from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Stretches, Work


class SourceMark(NamedTuple):
    position: int  # of the row
    space: Space


class InOrder(Stage):
    def __init__(self, item: Stretches, space: Space) -> None:
        self._item, self._space = item, space

    def chunks(self) -> Iterator[Chunk]:
        for found in self._space.read(self._item.intervals) if self._item.intervals else ():
            yield Chunk(found.rows, partial(_mark, self._space, found.first, found.offsets))

    def work(self, start: Mark, stop: Mark) -> Work:
        first = 0 if start is None else start.position + 1
        last = self._space.end if stop is None else stop.position + 1
        clipped = ((max(lo, first), min(hi, last)) for lo, hi in self._item.intervals)
        intervals = tuple((lo, hi) for lo, hi in clipped if lo < hi)
        return (replace(self._item, intervals=intervals),) if intervals else ()

    def row(self, before: Mark, after: Mark) -> Work:
        return self.work(after._replace(position=after.position - 1), after)


def _mark(space: Space, first: int, offsets: np.ndarray, row: int) -> SourceMark:
    return SourceMark(first + offsets.item(row), space)
