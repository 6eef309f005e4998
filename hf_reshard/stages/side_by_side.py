"""Datasets side by side: each row has the columns of all."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hf_reshard.rows import DictRows
from hf_reshard.stages.chunk import Chunk, Feed, Mark
from hf_reshard.stages.stage import Stage
from hf_reshard.work.items import Mix, Work

_ROWS = 256


class _Mark(NamedTuple):
    marks: list[Mark]  # None for a source that has given no row
    read: list[int]

    def made_of(self) -> list[Mark]:
        return [mark for mark, read in zip(self.marks, self.read, strict=True) if read == max(self.read)]


class SideBySide(Stage):
    """A source that ends early gives nulls."""

    def __init__(self, item: Mix, sources: list[Stage], columns: Iterable[str]) -> None:
        self._item, self._sources, self._blank = item, sources, dict.fromkeys(columns)
        self._start = _Mark([None] * len(sources), [0] * len(sources))

    def chunks(self) -> Iterator[Chunk]:
        feeds, at = [Feed(source.chunks()) for source in self._sources], self._start
        while True:
            parts = [feed.exactly(_ROWS) for feed in feeds]
            present = [part for part in parts if part]
            if not present:
                return
            rows = [dict(self._blank) for _ in range(max(map(len, present)))]
            for part in present:
                for row, more in zip(rows, part.data.dicts(), strict=False):
                    row.update(more)
            chunk = Chunk(DictRows(rows), partial(_mark, at, parts))
            at = chunk.end
            yield chunk

    def work(self, start: Mark, stop: Mark) -> Work:
        start, supplies = start or self._start, []
        for n, (supply, source) in enumerate(zip(self._item.sources, self._sources, strict=True)):
            has_rows = stop is None or stop.read[n] > start.read[n]
            supplies.append(
                supply._replace(work=source.work(start.marks[n], stop and stop.marks[n]) if has_rows else ())
            )
        return (replace(self._item, sources=tuple(supplies)),)


def _mark(before: _Mark, parts: list[Chunk | None], row: int) -> _Mark:
    marks, read = list(before.marks), list(before.read)
    for number, part in enumerate(parts):
        if part:
            count = min(row + 1, len(part))
            marks[number] = part.after(count - 1)
            read[number] += count
    return _Mark(marks, read)
