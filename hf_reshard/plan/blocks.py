"""Splits by blocks: which stretches of a file belong to a split."""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hf_reshard.plan.seeds import derive, permutation, uniform

BLOCKS = 1000


class Part(NamedTuple):
    """The blocks whose random rank, as a fraction, lies in [lo, hi)."""

    seed: int
    lo: Fraction
    hi: Fraction


def selected(parts: Sequence[Part], name: str, extent: int) -> list[tuple[int, int]]:
    """The intervals of a file's `extent` positions that all `parts` select; later parts split earlier ones."""
    blocks = np.arange(BLOCKS)
    for depth, part in enumerate(parts):
        seed = derive("blocks", part.seed, depth, name, extent)
        # The random offset gives a split smaller than one block its fair chance in each file.
        ranks = (permutation(seed, len(blocks)) + uniform(seed + 1, 1)[0]) / max(len(blocks), 1)
        blocks = blocks[(ranks >= float(part.lo)) & (ranks < float(part.hi))]
    member = np.zeros(BLOCKS + 2, bool)
    member[blocks + 1] = True
    edges = [extent * edge // BLOCKS for edge in np.flatnonzero(member[1:] != member[:-1]).tolist()]
    return list(zip(edges[::2], edges[1::2], strict=True))


def squeeze(intervals: Sequence[tuple[int, int]], position: int, extent: int) -> int:
    """Where `position` would be if `intervals` were stretched to fill the file."""
    total = sum(hi - lo for lo, hi in intervals)
    return sum(min(hi, position) - lo for lo, hi in intervals if lo < position) * extent // total if total else position


def unsqueeze(intervals: Sequence[tuple[int, int]], position: int, extent: int) -> int:
    if not intervals:
        return position
    starts = np.cumsum([0, *(hi - lo for lo, hi in intervals)], dtype=object).tolist()
    offset = position * starts.pop() // extent
    number = bisect_right(starts, offset) - 1
    return intervals[number][0] + offset - starts[number]
