"""Where a loader's pass begins, and the rows that its workers then give."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from hf_reshard.errors import StateError
from hf_reshard.resume.collect import complete_set
from hf_reshard.resume.job import JOB_KEY, JobState
from hf_reshard.resume.state import State
from hf_reshard.runtime.consumer_pass import ConsumerPass
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.runtime.processes import Portable
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.runtime.scan_cache import worker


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
        states, plan = complete_set(saved), replace(self.plan, resumes=())
        if isinstance(saved, Mapping) and JOB_KEY in saved:
            job = JobState.load(saved)
        else:
            job = JobState([state.dump() for state in states], batch_size, 0, [0] * states[0].layout.world_size)
        first, rank = states[0], plan.node.rank
        if job.next_workers is not None and first.layout == plan.layout(workers):
            with suppress(StateError):  # `resuming` says what differs, or allows it
                own, changed = plan.matcher.matched(states, allow_changes)
                if not changed and not first.after_resume:
                    mine = tuple(own[rank * workers : (rank + 1) * workers])
                    return Start(plan, first.epoch, mine, job.next_workers[rank], job)
        resumed = plan.resuming(states, allow_changes)
        resumed.matcher.matched(states, allow_changes, added=True)
        return Start(plan if job.next_workers is None else resumed, first.epoch, saved=job)

    def consumer(self, epoch: int, index: int, workers: int) -> ConsumerPass:
        """The pass of the DataLoader's worker `index`. Workers swap shares so that the batches go on in their order."""
        if epoch != self.epoch:
            return ConsumerPass(self.plan, epoch, (index, workers))
        number = (index + self.first_worker) % workers
        return ConsumerPass(self.plan, epoch, (number, workers), self.own[number] if self.own else None)


class Rows(torch.utils.data.IterableDataset):
    """What the DataLoader is given. A new `start` reaches only workers that are started after it is set."""

    def __init__(self, formatter: RowFormatter) -> None:
        self.start: Start | None = None
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see this change
        self._formatter = formatter
        self._pass: ConsumerPass | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "start": Portable(self.start), "_pass": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {**state, "start": state["start"].value}

    def __iter__(self) -> Iterator[Any]:
        assert self.start
        index, workers = worker()
        self._pass = self.start.consumer(int(self.epoch), index, workers or 1)
        return self._pass.rows(self._formatter)

    def state_dict(self) -> dict[str, Any]:
        assert self._pass
        return self._pass.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """`StatefulDataLoader` saves a dataset's state only if it has this method too."""
        raise StateError("load the state into the loader, not into its dataset")
