"""Running a chain's scans before it is read, so that ranks or processes can each do a part of them.

Every member of a team runs the same code, and so meets the same scans in the same order. The results stay in the
plan's `ScanCache`. A scan that only a later reading meets is done by that reader alone, as it would be without a team.
"""

import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from hf_reshard.chain.layout import Lanes, Split
from hf_reshard.chain.op import trunk
from hf_reshard.processes import Portable, run_all
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.work.scan_cache import Team, attempted
from hf_reshard.work.shares import Rank

Scans = Callable[[ReadPlan], Any]


def scan_for_ranks(plan: ReadPlan, epoch: int, team: Team) -> None:
    """The scans beneath `split_by_node`, which are the same for every rank. All of the `team` must call it."""
    if not plan.node.even and not any(op.scan(2) for op in plan.op.walk()):
        return
    steps = trunk(plan.chain(epoch))
    parts = next((step.lanes for step in steps if isinstance(step, Lanes)), plan.node.world_size)
    with plan.scan_cache.shared_by(team):
        for split in [step for step in steps if isinstance(step, Split)][-1:]:
            split.work(plan.context(epoch, node=Rank(parts - 1, parts, plan.node.even)).quietly())


def scan_in_processes(plan: ReadPlan, scans: Scans, executor: Executor, size: int) -> Any:
    """`scans(plan)`, with each scan that it meets cut in `size` parts for the executor."""
    before = replace(plan, scan_cache=plan.scan_cache.copied())
    with plan.scan_cache.shared_by(_Processes(Portable((before, scans, size)), executor, size)):
        return scans(plan)


@dataclass
class _Processes(Team):
    """A scan can't be sent to a worker. The worker runs the same code instead, with the results so far, up to it."""

    job: Portable
    executor: Executor
    size: int
    earlier: list[list[Any]] = field(default_factory=list)

    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        found = [compute(0)] if count == 1 else self._by_workers(count)
        self.earlier.append(found)
        return found

    def _by_workers(self, count: int) -> list[Any]:
        """Reaching a scan takes longer than counting a part of it, so a task has many parts."""
        call = uuid.uuid4().hex  # keeps Dask from reusing the result of an earlier call
        shares = [range(first, count, self.size) for first in range(min(count, self.size))]
        results = run_all(_replay, ((self.job, self.earlier, parts, call) for parts in shares), self.executor)
        found: dict[int, Any] = {}
        for parts, own in zip(shares, results, strict=True):
            found.update(zip(parts, own, strict=False))
        return [found.get(part) for part in range(count)]


class _Reached(BaseException):
    """Carries some parts' results out of the scans."""


@dataclass
class _Replay(Team):
    earlier: list[list[Any]]
    parts: range
    size: int

    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        if self.earlier:
            return self.earlier.pop(0)
        raise _Reached([attempted(compute, part) for part in self.parts])


def _replay(job: Portable, earlier: list[list[Any]], parts: range, call: str) -> list[Any]:
    plan, scans, size = job.value
    plan = replace(plan, scan_cache=plan.scan_cache.copied())
    try:
        with plan.scan_cache.shared_by(_Replay(list(earlier), parts, size)):
            scans(plan)
    except _Reached as reached:
        return reached.args[0]
    return []
