"""What the steps above tell an operation as it is opened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.ops.shuffle.shards import ShuffleRequest
from hf_reshard.plan.shares import Rank, Sharding
from hf_reshard.runtime.scan_cache import ScanCache


@dataclass(frozen=True)
class ReadContext:
    epoch: int = 0
    node: Rank = Rank()
    arrow: bool = False  # whether tables are preferred to rows
    scatter: ShuffleRequest | None = None  # a shuffle above wants the rows spread
    unshuffled: bool = False  # order doesn't matter, so shuffles may be left out
    any_rows: bool = False  # only the number of rows passed over matters, so a window may be left unpermuted
    held: bool = False  # the rows will wait in a shuffle window
    sampling: bool = False
    sharding: Sharding | None = None
    fanout: int = 1  # how many sources of a blend share this consumer
    streams: int = 1  # how many readings share the memory budget; never affects order
    where: str = ""  # the path through blends to this operation
    lanes: dict[int, Any] | None = None  # where each lane resumes
    problems: ProblemLog = field(default_factory=ProblemLog)
    scan_cache: ScanCache = field(default_factory=ScanCache)
    facts: dict[str, Any] = field(default_factory=dict)  # what scans found; saved with the state

    def but(self, **changes: Any) -> ReadContext:
        return replace(self, **changes)

    def quietly(self) -> ReadContext:
        return self.but(problems=ProblemLog(quiet=True))

    def in_order(self) -> ReadContext:
        """For a step whose result depends on the order of its parent's rows."""
        return self.but(scatter=None, unshuffled=False, any_rows=False, sampling=False, sharding=None)

    def pinned(self) -> ReadContext:
        """For a step that selects rows: its parent's order as it is alone in epoch 0, whatever is built on top."""
        return self.in_order().but(epoch=0, fanout=1)

    def fact(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.facts:
            self.facts[key] = self.scan_cache.get(key, compute)
        return self.facts[key]
