"""The rows that a sample has read, thinned evenly to what it keeps."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hf_reshard.progress import progress
from hf_reshard.schema.conform import Row
from hf_reshard.seeds import uniform
from hf_reshard.stages.chunk import Chunk
from hf_reshard.stages.source import SourceMark
from hf_reshard.stages.stage import beneath


class Pick(NamedTuple):
    row: Row
    position: int | None  # in its source, if it has one

    @staticmethod
    def of(row: Row, chunk: Chunk, number: int) -> Pick:
        mark = beneath(chunk.after(number), SourceMark)
        return Pick(row, mark.position if mark else None)


class Drawn(NamedTuple):
    """The rows of a draw, its method in words, and the number of separate places that they are from."""

    picks: list[Pick]
    method: str
    places: int


class Pool:
    """A uniform subset of the rows offered to it: those with the lowest random keys."""

    def __init__(self, seed: int, limit: int) -> None:
        self._seed, self._limit, self._bar = seed, limit, math.inf
        self._entries: list[tuple[float, int, Pick]] = []
        self.offered = 0

    def add(self, chunks: Iterable[Chunk]) -> Pool:
        with progress("Sampling", unit=" rows") as bar:
            for chunk in chunks:
                keys = uniform(self._seed, len(chunk), self.offered)
                kept = np.flatnonzero(keys < self._bar).tolist()
                for number, row in zip(kept, chunk.keep(kept).dicts() if kept else (), strict=True):
                    self._entries.append((keys[number], self.offered + number, Pick.of(row, chunk, number)))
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
