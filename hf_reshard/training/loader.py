"""`ShardedDataset.loader()`: one rank's DataLoader, with the state of the whole job."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torchdata.stateful_dataloader import StatefulDataLoader

from hf_reshard.errors import StateError
from hf_reshard.ops.node import Split
from hf_reshard.planner.planned import planned_steps
from hf_reshard.reports.progress import Progress, progress
from hf_reshard.resume.collect import complete_set
from hf_reshard.resume.job import JOB_KEY, JobState
from hf_reshard.runtime.formatter import RowFormatter
from hf_reshard.runtime.read_plan import ReadPlan
from hf_reshard.runtime.scanning_ahead import scan_for_ranks
from hf_reshard.sizes import whole_number
from hf_reshard.training import _compat
from hf_reshard.training._compat_callers import states_that_lightning_will_load
from hf_reshard.training.group import Group
from hf_reshard.training.lockstep import in_step
from hf_reshard.training.passes import Pass, Place
from hf_reshard.training.start import Rows, Start
from hf_reshard.training.steps import has_known_steps, steps_by_rank


class Loader(_compat.PreparedForAccelerate, StatefulDataLoader):
    """Iterating it, `len()`, `state_dict()` and `progress()` must be called on all ranks of its group."""

    def __init__(
        self,
        split: Callable[[], ReadPlan],
        formatter: RowFormatter,
        epoch: int,
        *,
        in_lockstep: bool,
        group: Any,
        allow_changes: bool,
        **options: Any,
    ) -> None:
        """`split` gives this rank's plan. It is called late, since a launcher may start the ranks only after this."""
        if not options.get("in_order", True) or options.get("snapshot_every_n_steps", 1) != 1:
            raise ValueError(
                "a loader's state must be exact at every step: leave out in_order and snapshot_every_n_steps"
            )
        with warnings.catch_warnings():
            # torchdata calls a function that torch has deprecated, which the user can do nothing about.
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")
            super().__init__(Rows(formatter), **options)
        self._split, self._first_epoch, self._handle = split, epoch, group
        self._in_lockstep, self._allow_changes, self._hides_length = in_lockstep, allow_changes, False
        self._known: tuple[bool, Start] | None = None  # whether the ranks had been started, and where the pass begins
        self._pass: Pass | None = None
        self._pass_began: Start | None = None

    # Who reads, and from where.

    @property
    def _group(self) -> Group | None:
        """None unless it has the ranks that the dataset is split over."""
        group = Group.of(self._handle)
        return group if group and group.size > 1 and self._start.plan.node[:2] == (group.rank, group.size) else None

    @property
    def _workers(self) -> int:
        return max(self.num_workers, 1)

    @property
    def _start(self) -> Start:
        in_job = Group.of(self._handle) is not None
        if self._known is None:
            self._known = in_job, Start(self._split(), self._first_epoch)
        elif in_job and not self._known[0]:
            earlier = self._known[1]
            self._known = in_job, Start(self._split(), earlier.epoch)
            if earlier.saved:
                self.load_state_dict(earlier.saved.dump())
        return self._known[1]

    def _begin_at(self, start: Start) -> None:
        assert self._known
        self._known = self._known[0], start

    @property
    def epoch(self) -> int:
        """That of the pass which is under way, or else of the next."""
        return self._start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`. A state that was just loaded stays, unless it is from an earlier one."""
        epoch, start = whole_number(epoch, "epoch"), self._start
        if epoch > start.epoch or epoch < start.epoch and not start.saved:
            self._begin_at(start.at(epoch))
            self._pass = None

    # Its batches.

    def __iter__(self) -> Iterator[Any]:
        """The next epoch if the last pass was whole. If not, that pass again; but an endless dataset goes on."""
        if self._pass_began is None:
            self._load_what_lightning_left()
        if not (self._pass and self._pass.steps and self._start.plan.op.endless):
            self.look_ahead()
            start = self._pass_began = self._start
            self._pass = Pass(_weakly(self._batches, start), _weakly(self._snapshot), _weakly(self._end, start))
        return self._handing_out(self._pass)

    def _load_what_lightning_left(self) -> None:
        """It loads no loader's state from a checkpoint at an epoch's end, so the epochs would begin again at 0."""
        states = [state for state in states_that_lightning_will_load() if JOB_KEY in state]
        for state in states:
            with suppress(*[StateError] * (len(states) > 1)):  # another loader's
                self.load_state_dict(state)
                return

    def _handing_out(self, batches: Pass) -> Iterator[Any]:
        """Keeps this loader alive."""
        yield from batches

    def _snapshot(self) -> dict[str, Any]:
        return super().state_dict()

    def look_ahead(self) -> None:
        """End the pass now if it has given its last batch, and not only once another is asked for."""
        if self._pass and self._pass.steps:
            self._pass.has_more()

    def _batches(self, start: Start) -> Iterator[Any]:
        rows, group = self.dataset, self._group
        if not start.own:
            self._scan(start.plan, start.epoch)
        old = rows.start
        if old is not start and (not old or old.own or start.own or old.plan is not start.plan):
            super().load_state_dict({})  # ends persistent workers, which have the old start
        rows.start = start
        rows.epoch.fill_(start.epoch)
        return in_step(super().__iter__(), group if self._in_lockstep and not start.plan.op.endless else None)

    def _scan(self, plan: ReadPlan, epoch: int) -> None:
        if group := self._group:
            scan_for_ranks(plan, epoch, group)

    def _end(self, start: Start) -> None:
        if self._start is start:
            self._begin_at(start.at(start.epoch + 1))

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        plan = self._start.plan
        # Lightning would end the resumed epoch after this many steps, counting those of the other layout.
        self._hides_length |= any(map(self._is_from_another_layout, states_that_lightning_will_load()))
        if self._hides_length or not has_known_steps(plan):
            raise TypeError('the number of steps isn\'t known; it is with even="drop" or "pad", or for a sized blend')
        return self._steps(replace(plan, resumes=()), self.epoch)

    def _steps(self, plan: ReadPlan, epoch: int) -> int:
        self._scan(plan, epoch)
        op, context = plan.bind(epoch)
        split = next(step for step in planned_steps(op, context) if isinstance(step, Split))
        total = split.parent.count(context)
        steps = steps_by_rank(plan, total, self._workers, self.batch_size or 1, self.drop_last)
        return min(steps) if self._in_lockstep and self._group else steps[plan.node.rank]

    def steps_left(self) -> int:
        """Of the next pass, where `len()` is known: fewer than that after `load_state_dict`."""
        start, whole = self._start, len(self)
        is_dealt_evenly = start.plan.resumes and start.plan.node.even and not start.plan.resumption.remains.lanes
        if start.saved and not is_dealt_evenly:
            return max(whole - int(start.saved.steps * self._share_of_steps(start.saved)), 0)
        return self._steps(start.plan, start.epoch)

    def _share_of_steps(self, job: JobState) -> float:
        """How many of this loader's steps hold as many rows as one of that job's."""
        rows = complete_set(job.consumers)[0].layout.world_size * (job.batch_size or 1)
        return rows / (self._start.plan.node.world_size * (self.batch_size or 1))

    def _is_from_another_layout(self, saved: Any) -> bool:
        try:
            job = JobState.load(saved)
        except StateError:
            return False  # another loader's
        layout = complete_set(job.consumers)[0].layout
        return (layout, job.batch_size) != (self._start.plan.layout(self._workers), self.batch_size)

    # Its state.

    def state_dict(self) -> dict[str, str]:
        """The state of the whole job after the batches that were handed out. Every rank gets the same one."""
        place = self._pass.place() if self._pass else None
        start, group = self._pass_began if place else self._start, self._group
        assert start
        has_begun = bool(place and place.snapshot)
        if group.total(has_begun) if group else has_begun:
            if self._pass and self._pass_began and not place:  # with even=False, this rank has finished before others
                start, place = self._pass_began, self._pass.now()
            return self._reached(start, place).dump()
        if start.saved:
            return start.saved.dump()
        if start.plan.resumes_in(start.epoch):
            states = start.plan.resumes
            return JobState([s.dump() for s in states], self.batch_size, 0, [0] * states[0].layout.world_size).dump()
        ranks, workers = start.plan.node.world_size, self._workers
        own = start.consumer(start.epoch, 0, workers).unread
        return JobState([own(rank, n) for rank in range(ranks) for n in range(workers)], self.batch_size).dump()

    def _reached(self, start: Start, place: Place | None) -> JobState:
        if (group := self._group) is None and start.plan.node.world_size > 1:
            raise StateError("the state of the whole job needs a process group of the ranks that share the dataset")
        own: list[Any] = [None] * 4
        if place and place.snapshot:
            states, last = _compat.dataset_states(place.snapshot)
            states.sort(key=lambda state: state["worker"])
            own = [start.epoch, place.steps, states, (last + 1 + start.first_worker) % self._workers]
        epochs, steps, by_rank, next_workers = zip(*group.gather(own) if group else [own], strict=True)
        if len(set(epochs)) > 1:
            raise StateError("the ranks are not in the same pass over the data, so the job has no one state")
        before = round(start.saved.steps * self._share_of_steps(start.saved)) if start.saved else 0
        return JobState(sum(by_rank, []), self.batch_size, before + max(steps), list(next_workers))

    def load_state_dict(self, state_dict: Any) -> None:
        """Make the next pass go on from `state_dict`, which any number of ranks and workers saved."""
        self._begin_at(self._start.loading(state_dict, self._workers, self.batch_size, self._allow_changes))
        self._pass = None

    def progress(self) -> Progress:
        """As the dataset's `progress`, for the batches that were handed out."""
        return progress(self._start.plan, complete_set(self.state_dict()))


def _weakly(method: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A DataLoader that only the garbage collector frees takes five seconds to stop each worker."""
    reference: Any = weakref.WeakMethod(method)
    return lambda: reference()(*arguments)
