"""What an operation is told as it is opened: who reads, in which epoch, and what earlier scans have found."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.plan.seeds import derive
from hf_reshard.plan.shares import Rank, Turn
from hf_reshard.runtime.scan_cache import ScanCache

# Of blends and repeats. In version 1 each consumer repeats its own share, all begin a blend's order at its first step,
# and a sized blend finds its packed rows by a scan. One consumer alone gets the same rows from both.
BLEND_VERSION = 2


@dataclass(frozen=True)
class Resolved:
    """Values that were found once and must then hold for the run: counts, cursors, and the layout of a shuffle."""

    used: dict[str, Any] = field(default_factory=dict)  # goes into the next saved state
    saved: Mapping[str, Any] = field(default_factory=dict)  # from the states that the run resumed

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.used:
            self.used[key] = self.saved[key] if key in self.saved else compute()
        return self.used[key]

    def resuming(self, saved: Mapping[str, Any]) -> Resolved:
        return Resolved(self.used, {**self.saved, **saved})


@dataclass(frozen=True)
class ReadContext:
    # These decide which rows come, and in which order.
    epoch: int = 0
    node: Rank = Rank()
    shuffle_seed: int | None = None  # on its way from a shuffle's window to where its shards are permuted
    sources: int = 1  # how many sources of a blend share this consumer
    lanes: dict[int, int] | None = None  # how many rows each lane gave before it was resumed
    turn: Turn = Turn()  # for `open_rows`, which is told no share
    lap: int = 0  # the number of the pass, beneath a repeat
    endless: bool = False  # on its way to an operation that `repeats_inside`
    blend_version: int = BLEND_VERSION
    checks_values: bool = False  # see `Request`
    # These change only speed and memory.
    arrow: bool = False  # whether tables are preferred to dicts
    held: bool = False  # whether the rows will wait in a shuffle window
    streams: int = 1  # how many readings share the memory budget
    # These keep what is found on the way.
    where: str = ""  # the path through combinations to this operation
    source_name: str | None = None  # in the nearest blend above, for messages
    problems: ProblemLog = field(default_factory=ProblemLog)
    scan_cache: ScanCache = field(default_factory=ScanCache)
    resolved: Resolved = field(default_factory=Resolved)

    def but(self, **changes: Any) -> ReadContext:
        return replace(self, **changes)

    def quietly(self) -> ReadContext:
        """For a scan: the rows will be read again, and their problems reported then."""
        return self.but(problems=ProblemLog(quiet=True))

    def for_pass(self, number: int) -> ReadContext:
        """For a pass over repeated rows, which is shuffled as another epoch would be."""
        if not number:
            return self
        return self.but(epoch=derive(self.epoch, number), shuffle_seed=self.seed_for(number), lap=number)

    def seed_for(self, number: int) -> int | None:
        """A `shuffle_seed` of its own for each pass, or for each source of a blend."""
        return None if self.shuffle_seed is None else derive(self.shuffle_seed, number)

    def scanned(self, key: str, compute: Callable[[], Any]) -> Any:
        """A scan's result, which one of a rank's workers computes for all, and which saved states keep."""
        return self.resolved.get(key, lambda: self.scan_cache.get(key, compute))


class Address(NamedTuple):
    """Where in a chain an operation is, and what else its rows depend on."""

    depth: int
    shuffled: bool
    per_rank: bool
    any_order: bool = False  # whether its shuffles were dropped

    def key(self, context: ReadContext, name: str) -> str:
        """Names a result about its rows. States of every version hold these keys, so their spelling is fixed."""
        order = repr((context.epoch, self.any_order, None) if self.shuffled else None)
        return f"{derive(context.where, self.depth, order, context.node if self.per_rank else None, name):x}"
