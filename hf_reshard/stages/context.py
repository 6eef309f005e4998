"""Who reads, in which epoch, and with how much memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from hf_reshard.formats.problems import ProblemLog
from hf_reshard.work.items import Work
from hf_reshard.work.scan_cache import ScanCache
from hf_reshard.work.shares import Rank


@dataclass(frozen=True)
class ReadContext:
    # These decide the work.
    epoch: int = 0
    node: Rank = Rank()
    # These decide how large a shuffle's pools are, and so its order.
    consumers: int = 1  # in the whole job
    memory: float = 1.0  # the part of a consumer's that this reading has, as one source of a blend or one lane
    # These change only speed and memory; see `Request`.
    arrow: bool = False
    checks_values: bool = False
    held: bool = False
    streams: int = 1
    sources: int = 1
    sampling: bool = False
    at_rows: bool = False
    # These keep what is found on the way.
    where: str = ""  # the way through combinations to this chain, which names the results of its scans
    source_name: str | None = None  # in the nearest blend above, for messages
    problems: ProblemLog = field(default_factory=ProblemLog)
    scan_cache: ScanCache = field(default_factory=ScanCache)
    works: dict[Any, Work] = field(default_factory=dict)  # see `once`
    drawn: Counter[Any] = field(default_factory=Counter)  # the rows that a blend has taken from each source
    left_open: dict[Any, Any] = field(default_factory=dict)  # pools, from a group that was read again for what follows
    reads_again: bool = False  # whether this is such a reading
    origins: bool = False  # whether marks must tell just which rows a batched `map` made each row of
    as_earlier: bool = False  # whether a group is made again as it was, to take its rows apart; see `Earlier`
    tracer: Any = None  # for `indexed()`, which reads its rows' ids; see `access/tracing.py`

    def but(self, **changes: Any) -> ReadContext:
        return replace(self, **changes)

    def once(self, op: object, find: Callable[[], Work]) -> Work:
        """An operation's work that takes a scan. A chain may use one operation at many places."""
        key = op, self.epoch, self.node
        if key not in self.works:
            self.works[key] = find()
        return self.works[key]

    def quietly(self) -> ReadContext:
        """For a scan: the rows will be read again, and their problems reported then."""
        return self.but(problems=ProblemLog(quiet=True), drawn=Counter(), left_open={})

    def for_a_scan(self) -> ReadContext:
        return self.quietly().alone().but(arrow=False, held=False)

    def alone(self) -> ReadContext:
        """For the one order by which rows are selected and numbered: that of a lone consumer."""
        return self.but(consumers=1, memory=1.0)

    def shared_by(self, readings: int, memory: float) -> ReadContext:
        """For one of several readings that take turns, which gets the part `memory`."""
        crowd = {"sources": self.sources * readings, "streams": self.streams * readings}
        return self.but(memory=self.memory * memory, drawn=Counter(), **crowd)
