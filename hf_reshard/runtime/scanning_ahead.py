"""Running a chain's scans before it is read, so that ranks or processes can each do a part of them.

Every member of a team runs the same code, and so meets the same scans in the same order. The results stay in the
plan's `ScanCache`. A scan that only a later reading meets is done by that reader alone, as it would be without a team.
"""

import uuid
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from hf_reshard.ops.node import Lanes, Split
from hf_reshard.plan.shares import Rank
from hf_reshard.planner.planned import planned_steps
from hf_reshard.runtime.processes import Portable, run_all
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.runtime.scan_cache import ScanCache, Team, attempted

Scans = Callable[[ReadPlan], Any]
_MOST_VERDICTS = 2**25  # a byte each, which every part of an export is sent; later rows are filtered again


def scan_for_ranks(plan: ReadPlan, epoch: int, team: Team) -> None:
    """The scans beneath `split_by_node`, which are the same for every rank. All of the `team` must call it."""
    if not plan.node.even and (plan.resumes_in(epoch) or not any(op.scan(2) for op in plan.op.walk())):
        return
    op, context = plan.bind(epoch)
    steps = planned_steps(op, context)
    parts = next((step.lanes for step in steps if isinstance(step, Lanes)), plan.node.world_size)
    with plan.scan_cache.shared_by(team):
        for split in (step for step in steps if isinstance(step, Split)):
            split.scan_ahead(context.quietly().but(node=Rank(0, parts, plan.node.even)))


def scan_in_processes(plan: ReadPlan, scans: Scans, executor: Executor, size: int) -> Any:
    """`scans(plan)`, with each scan that it meets cut in `size` parts for the executor."""
    before = replace(plan, scan_cache=plan.scan_cache.copied())
    with plan.scan_cache.shared_by(_Processes(Portable((before, scans, size)), executor, size, plan.scan_cache)):
        return scans(plan)


@dataclass
class _Processes(Team):
    """A scan can't be sent to a worker. The worker runs the same code instead, with the results so far, up to it."""

    job: Portable
    executor: Executor
    size: int
    cache: ScanCache
    earlier: list[list[Any]] = field(default_factory=list)
    noted_rows: int = 0

    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        call = uuid.uuid4().hex  # keeps Dask from reusing the result of an earlier call
        tasks = ((self.job, self.earlier, part, call) for part in range(count))
        found = [compute(0)] if count == 1 else []
        for result, verdicts in run_all(_replay, tasks, self.executor) if count > 1 else ():
            found.append(result)
            for key, noted in verdicts.items():
                self.noted_rows += sum(len(one.kept) for one in noted)
                if self.noted_rows <= _MOST_VERDICTS:
                    self.cache.verdicts.setdefault(key, []).extend(noted)
        self.earlier.append(found)
        return found


class _Reached(BaseException):
    """Carries a part's result out of the scans."""


@dataclass
class _Replay(Team):
    earlier: list[list[Any]]
    part: int
    size: int
    cache: ScanCache

    def each(self, compute: Callable[[int], Any], count: int) -> list[Any]:
        if self.earlier:
            return self.earlier.pop(0)
        self.cache.notes_verdicts = True
        raise _Reached(attempted(compute, self.part))


def _replay(job: Portable, earlier: list[list[Any]], part: int, call: str) -> tuple[Any, dict[str, list[Any]]]:
    plan, scans, size = job.value
    plan = replace(plan, scan_cache=plan.scan_cache.copied())
    try:
        with plan.scan_cache.shared_by(_Replay(list(earlier), part, size, plan.scan_cache)):
            scans(plan)
    except _Reached as reached:
        return reached.args[0], plan.scan_cache.verdicts
    return None, {}
