"""Splits by blocks: which stretches of a file belong to a split."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from hf_reshard.seeds import derive, permutation, uniform

BLOCKS = 1000  # in each file


class Part(NamedTuple):
    """The blocks whose random rank, as a fraction, lies in [lo, hi)."""

    seed: int
    lo: Fraction
    hi: Fraction


class Selected:
    """The blocks of one file that all `parts` select; later parts split earlier ones."""

    def __init__(self, parts: Sequence[Part], name: str, extent: int) -> None:
        """`extent` is the file's number of positions."""
        blocks = np.arange(BLOCKS)
        for depth, part in enumerate(parts):
            seed = derive("blocks", part.seed, depth, name, extent)
            # The random offset gives a split smaller than one block its fair chance in each file.
            ranks = (permutation(seed, len(blocks)) + uniform(seed + 1, 1)[0]) / max(len(blocks), 1)
            blocks = blocks[(ranks >= float(part.lo)) & (ranks < float(part.hi))]
        member = np.zeros(BLOCKS + 2, bool)
        member[blocks + 1] = True
        edges = [extent * edge // BLOCKS for edge in np.flatnonzero(member[1:] != member[:-1]).tolist()]
        self.intervals = list(zip(edges[::2], edges[1::2], strict=True))
        self._extent, self._starts = extent, edges[::2]
        *self._before, self._total = accumulate((hi - lo for lo, hi in self.intervals), initial=0)

    def squeeze(self, position: int) -> int:
        """Where `position` would be if the intervals were stretched to fill the file."""
        if not self._total:
            return position
        if (number := bisect_right(self._starts, position) - 1) < 0:
            return 0
        lo, hi = self.intervals[number]
        return (self._before[number] + min(hi, position) - lo) * self._extent // self._total

    def unsqueeze(self, position: int) -> int:
        if not self.intervals:
            return position
        offset = position * self._total // self._extent
        number = bisect_right(self._before, offset) - 1
        return self._starts[number] + offset - self._before[number]
