"""Layouts, shares and shards."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hf_reshard.pinned import Pinned
from hf_reshard.sizes import MIB

# Other libraries keep no more consumers busy than there are shards, so even small data has many.
USUAL_SHARDS: Pinned[int] = 1024
SMALLEST_SHARD_BYTES: Pinned[int] = 2
LARGEST_SHARD_BYTES: Pinned[int] = 64 * MIB

# Which share to read, outermost first: ((rank, ranks), (worker, workers)). Cutting level by level keeps a rank's
# rows the same whatever its number of workers.
Share = tuple[tuple[int, int], ...]


class Rank(NamedTuple):
    """The arguments of `split_by_node` for one process."""

    rank: int = 0
    world_size: int = 1
    even: str | None = None


class Turn(NamedTuple):
    """A consumer's place among all that read at the same time."""

    number: int = 0
    consumers: int = 1

    @staticmethod
    def of(levels: Share) -> "Turn":
        """Ranks come first, since one step of training takes a batch from the same worker of every rank."""
        number, consumers = 0, 1
        for index, count in levels:
            number, consumers = number + index * consumers, consumers * count
        return Turn(number, consumers)


def share(*levels: tuple[int, int]) -> Share:
    """From (index, count) pairs. A level with a count of 1 cuts nothing, and is left out."""
    return tuple(level for level in levels if level[1] > 1)


def rotated(levels: Share, seed: int) -> Share:
    """Another rank's share: where rows can't be scattered, an epoch can at least hand them to someone else."""
    if not levels:
        return levels
    (index, count), *inner = levels
    return ((index + seed) % count, count), *inner


def share_in_pass(levels: Share, lap: int) -> Share:
    """The share that a consumer reads in a later pass. Every pass is still dealt whole, and each share comes in turn.

    A step by the golden ratio leaves a stretch of shares with few rows sooner than a step to the next share would.
    """
    number, consumers = Turn.of(levels)
    step = (math.isqrt(5 * consumers**2) - consumers) // 2
    while math.gcd(step, consumers) != 1:
        step += 1
    number, moved = (number + lap * step) % consumers, []
    for _, count in levels:
        number, index = divmod(number, count)
        moved.append((index, count))
    return tuple(moved)


def narrow_rows(lo: int, hi: int, levels: Share) -> tuple[int, int]:
    """A share of the rows `lo` to `hi`."""
    for index, count in levels:
        lo, hi = lo + (hi - lo) * index // count, lo + (hi - lo) * (index + 1) // count
    return lo, hi


def wrapped(lo: int, hi: int, total: int) -> list[tuple[int, int]]:
    """Rows [lo, hi) of a list of `total` rows that starts again when it ends."""
    laps = range(lo // total, -(-hi // total)) if lo < hi and total else ()
    return [(max(lo - lap * total, 0), min(hi - lap * total, total)) for lap in laps]


@dataclass(frozen=True)
class Sharding:
    """A number of shards, a size, or neither for automatic."""

    num_shards: int | None = None
    shard_size: int | None = None

    def count(self, size: int) -> int:
        if self.num_shards:
            return self.num_shards
        if self.shard_size:
            return max(-(-size // self.shard_size), 1)
        return max(min(size // SMALLEST_SHARD_BYTES, USUAL_SHARDS), -(-size // LARGEST_SHARD_BYTES), 1)
