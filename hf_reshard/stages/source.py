"""A source's rows in the order of its files, and the marks that name their places."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.source.space import DocumentPlace, Space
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
        if not self._item.intervals:
            return
        for found in self._space.read(self._item.intervals):
            yield Chunk(found.rows, partial(_mark, self._space, found.first, found.offsets))

    def work(self, start: Mark, stop: Mark) -> Work:
        first = 0 if start is None else start.position + 1
        last = self._space.end if stop is None else stop.position + 1
        return self._item.within(first, last)

    def row(self, before: Mark, after: Mark) -> Work:
        return self.work(after._replace(position=after.position - 1), after)


def _mark(space: Space, first: int, offsets: np.ndarray, row: int) -> SourceMark:
    return SourceMark(first + offsets.item(row), space)


# From the mark after any stage's row to the documents that it was made of, for `replay(origins=True)`.


def documents_of(mark: Mark) -> list[SourceMark]:
    """A stage that takes rows from several places has marks with `made_of()`. Any other's marks have `inner`."""
    while not isinstance(mark, SourceMark):
        if hasattr(mark, "made_of"):
            return [document for inner in mark.made_of() for document in documents_of(inner)]
        mark = mark.inner
    return [mark]


def origins_of(rows: Sequence[list[SourceMark]]) -> list[list[DocumentPlace]]:
    """For the documents of each of some rows. Each file is asked once."""
    spaces: dict[int, Space] = {}
    positions: dict[int, set[int]] = {}
    for position, space in (document for row in rows for document in row):
        spaces.setdefault(space.identity, space)
        positions.setdefault(space.identity, set()).add(position)
    found = {key: spaces[key].origins(sorted(own)) for key, own in positions.items()}
    return [[dict(one) for position, space in row for one in found[space.identity][position]] for row in rows]
