"""Layouts, shares and shards."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hf_reshard.sizes import MIB

# Other libraries keep no more consumers busy than there are shards, so even small data has many.
USUAL_SHARDS = 1024
SMALLEST_SHARD_BYTES = 2
LARGEST_SHARD_BYTES = 64 * MIB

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
        return Turn().within(levels)

    def within(self, levels: Share) -> "Turn":
        """The place of a consumer that gets the share `levels` of this one's rows."""
        number, consumers = self
        for index, count in levels:
            number += index * consumers
            consumers = consumers * count
        return Turn(number, consumers)


def share(*levels: tuple[int, int]) -> Share:
    """From (index, count) pairs. A level with a count of 1 cuts nothing, and is left out."""
    return tuple(level for level in levels if level[1] > 1)


def share_in_pass(levels: Share, lap: int) -> Share:
    """The share that a consumer reads in a later pass. Every pass is still dealt whole, and each share comes in turn.

    A step by the golden ratio leaves a stretch of shares with few rows sooner than a step to the next share would.
    """
    number, consumers = Turn.of(levels)
    number = (number + lap * golden_step(consumers)) % consumers
    moved = []
    for _, count in levels:
        number, index = divmod(number, count)
        moved.append((index, count))
    return tuple(moved)


def golden_step(count: int) -> int:
    """Steps of this size around `count` places reach them all, and any few in a row land far apart."""
    step = (math.isqrt(5 * count**2) - count) // 2
    while math.gcd(step, count) != 1:
        step += 1
    return step


def lanes_of(lanes: int, levels: Share) -> range:
    """The lanes that one consumer reads."""
    consumers, own = Turn.of(levels).consumers, range(lanes)
    if lanes % consumers:
        raise ValueError(
            f"lanes={lanes} can't be dealt to {consumers} consumers (ranks x workers); they must divide it"
        )
    for index, count in levels:
        own = own[len(own) * index // count : len(own) * (index + 1) // count]
    return own


class RoundRobin:
    """Shares out one batch of rows after another, so that consumers' totals never differ by more than one.

    Each consumer gets as many rows of a batch as it would if they were dealt like cards, but gets them in one run.
    """

    def __init__(self, levels: Share) -> None:
        self.share = levels
        self._dealt = [0] * (len(levels) + 1)  # to all, to this rank, to this worker

    @property
    def own_rows(self) -> int:
        return self._dealt[-1]

    def take(self, rows: int) -> range:
        """This consumer's part of a batch of `rows` rows."""
        first = 0
        for depth, (index, count) in enumerate(self.share):
            start, stop = self._dealt[depth], self._dealt[depth] + rows
            self._dealt[depth] = stop
            before = _cards(stop, index, count) - _cards(start, index, count)
            rows = _cards(stop, index + 1, count) - _cards(start, index + 1, count) - before
            first += before
        self._dealt[-1] += rows
        return range(first, first + rows)

    def share_from(self, dealt: int) -> Share:
        """The share that, after `dealt` rows, is due the same numbers of rows as this one is now."""
        levels = []
        for own, (index, count) in zip(self._dealt, self.share, strict=False):
            levels.append(((index - own + dealt) % count, count))
            dealt = RoundRobin.rows_of((levels[-1],), dealt)
        return tuple(levels)

    @staticmethod
    def rows_of(levels: Share, total: int) -> int:
        return len(RoundRobin(levels).take(total))


def _cards(dealt: int, players: int, count: int) -> int:
    """How many of `dealt` cards the first `players` of `count` players hold."""
    return dealt // count * players + min(dealt % count, players)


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
