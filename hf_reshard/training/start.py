"""Where a loader's pass begins."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from hf_reshard.errors import StateError
from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.state.collect import complete_set
from hf_reshard.state.job import JOB_KEY, JobState
from hf_reshard.state.state import State


@dataclass(frozen=True)
class Start:
    """For one rank."""

    plan: ReadPlan  # split by node; it holds the job's states if they are dealt anew
    epoch: int
    own: tuple[State, ...] = ()  # each worker's state, if the rank goes on as it was
    first_worker: int = 0  # whose batch comes first
    saved: JobState | None = None  # the state that it was loaded from

    def at(self, epoch: int) -> Start:
        return Start(self.plan, epoch)

    def loading(self, saved: Any, workers: int, batch_size: int | None, allow_changes: bool) -> Start:
        """From a loader's state, or from whatever `resume_from` takes."""
        states = complete_set(saved)
        plan = replace(self.plan, resumes=()).with_splits_of(states, allow_changes)
        if isinstance(saved, Mapping) and JOB_KEY in saved:
            job = JobState.load(saved)
        else:
            job = JobState([state.dump() for state in states], batch_size, 0, [0] * states[0].layout.world_size)
        first, rank = states[0], plan.node.rank
        if job.next_workers is not None and first.layout[:3] == plan.layout(workers)[:3]:
            with suppress(StateError):  # `resuming` says what differs, or allows it
                matched = plan.matcher.matched(states, allow_changes)
                needs_dealing = matched.is_changed or (matched.is_edited and plan.node.even)
                if not needs_dealing and matched.states[0].layout == plan.layout(workers):
                    mine = tuple(matched.states[rank * workers : (rank + 1) * workers])
                    return Start(plan, first.epoch, mine, job.next_workers[rank], job)
        resumed = plan.resuming(states, allow_changes)
        resumed.matcher.matched(states, allow_changes, added=True)
        return Start(plan if job.next_workers is None else resumed, first.epoch, saved=job)

    def consumer(self, number: int, workers: int, saved: State | None = None) -> ConsumerPass:
        """The pass of one worker, from this start or from a later state of its own."""
        saved = saved or (self.own[number] if self.own else None)
        return ConsumerPass(self.plan, self.epoch, (number, workers), saved)
