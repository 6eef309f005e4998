"""`ShardedDataset.loader()`: one rank's DataLoader, with the state of the whole job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader

from hf_reshard.chain.layout import Lanes, Split
from hf_reshard.chain.op import trunk
from hf_reshard.errors import StateError
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.reading.shared_scans import scan_for_ranks
from hf_reshard.reports.progress import Progress, progress, tallies_of
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.sizes import whole_number
from hf_reshard.state.collect import layout_of
from hf_reshard.state.job import JOB_KEY, JobOptions, JobState
from hf_reshard.state.tally import Tally
from hf_reshard.training import _compat
from hf_reshard.training._compat_callers import lightning_epoch, states_that_lightning_will_load
from hf_reshard.training.group import Group
from hf_reshard.training.loader_options import check_options
from hf_reshard.training.lockstep import InStep
from hf_reshard.training.marked_batches import MarkedBatches
from hf_reshard.training.passes import BatchesWithPlaces, Pass, Place
from hf_reshard.training.rebalancing import OwnBatches, Rebalanced
from hf_reshard.training.start import Start
from hf_reshard.training.steps import has_known_steps, rows_by_consumer
from hf_reshard.training.worker import Batching, Metered, Meters, only_batches
from hf_reshard.work.items import ByLength

_WORKER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "pin_memory_device",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class Loader(_compat.PreparedForAccelerate, DataLoader):
    """Iterating it, `len()`, `skip()`, `state_dict()` and `progress()` must be called on all ranks of its group.

    As a DataLoader it only holds the options. Another one, over `MarkedBatches`, runs the workers.
    """

    def __init__(
        self,
        dataset: Any,
        split: Callable[[], ReadPlan],
        formatter: RowFormatter,
        *,
        steps: JobOptions,
        group: Any,
        allow_changes: bool,
        options: dict[str, Any],
    ) -> None:
        """`split` gives this rank's plan. It is called late, since a launcher may start the ranks only after this."""
        check_options(options)
        super().__init__(dataset, **options)
        self._split, self._formatter, self._first_epoch, self._handle = split, formatter, dataset.epoch, group
        self._options, self._even, self._allow_changes, self._hides_length = steps, steps.even, allow_changes, False
        self._by_length = ByLength.of(steps.length_column, steps.most_rows, steps.max_tokens)
        self._skipped = 0  # steps
        self._skipped_to: tuple[Pass, int] | None = None  # a pass and its step, which a new loop goes on from
        self._known: tuple[bool, Start] | None = None  # whether the ranks had been started, and where the pass begins
        self._groups: dict[str, Group | None] = {}
        self._pass: Pass | None = None
        self._meters: list[dict[int, Meters]] = []  # by worker, for each set of workers that the pass has had
        self._running: DataLoader | None = None  # kept for its persistent workers
        self._is_epoch_chosen = False  # by set_epoch(), for the next pass

    # Who reads, and from where.

    def _group(self, purpose: str) -> Group | None:
        """None unless it has the ranks that the dataset is split over.

        "steps" and "states" have a connection each, since a prefetching thread may iterate while another saves.
        """
        plan = self._start.plan
        if not self._groups.get(purpose):
            self._groups[purpose] = Group.of(self._handle, f"{purpose} of {plan.op.size} bytes")
        group = self._groups[purpose]
        return group if group and group.size > 1 and plan.node[:2] == (group.rank, group.size) else None

    @property
    def _workers(self) -> int:
        return max(self.num_workers, 1)

    @property
    def _start(self) -> Start:
        """Of the latest pass, or of the next if there is none."""
        in_job = Group.of(self._handle) is not None
        if self._known is None:
            self._known = in_job, Start(self._split(), self._first_epoch)
        elif in_job and not self._known[0]:
            earlier = self._known[1]
            self._known, self._pass = (in_job, Start(self._split(), earlier.epoch)), None
            if earlier.saved:
                self.load_state_dict(earlier.saved.dump())
        return self._known[1]

    def _begin_at(self, start: Start) -> None:
        assert self._known
        self._known, self._pass, self._meters = (self._known[0], start), None, []

    @property
    def epoch(self) -> int:
        """That of the pass which is under way, or else of the next."""
        return self._start.epoch + bool(self._pass and self._pass.has_ended)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`. A state that was just loaded stays, unless it is from an earlier one."""
        epoch, start = whole_number(epoch, "epoch"), self._start
        has_ended = self._pass and self._pass.has_ended
        if has_ended or epoch > start.epoch or (epoch < start.epoch and not start.saved):
            self._begin_at(start.at(epoch))
        self._is_epoch_chosen = True

    # Its batches.

    def __iter__(self) -> Iterator[Any]:
        """Each loop is another epoch, even if the last was left early. An endless dataset goes on instead."""
        if self._running is None:
            self._load_what_lightning_left()
        start, last = self._start, self._pass
        is_chosen, self._is_epoch_chosen = self._is_epoch_chosen, False
        if last and self._goes_on(last):
            return last
        epoch = start.epoch
        if last and (last.has_ended or (last.steps and not is_chosen)):
            epoch += 1
        if not is_chosen and not (start.plan.op.endless and start.saved):
            epoch = max(epoch, self._first_epoch + lightning_epoch())  # it may ask for a new loader in each epoch
        self._begin_at(start if epoch == start.epoch else start.at(epoch))
        began = perf_counter()
        self._pass = Pass(self._batches(self._start), self._start.first_worker, began)
        return self._pass

    def _goes_on(self, last: Pass) -> bool:
        is_wanted = self._start.plan.op.endless or self._skipped_to == (last, last.steps)
        return is_wanted and self._running is not None and not last.has_ended

    def skip(self, steps: int) -> None:
        """Pass over the job's next `steps` steps, before a loop or inside one. Their rows count as given."""
        left = whole_number(steps, "steps")
        if self._pass and self._running is not None and not self._pass.has_ended:
            left -= self._pass_over(self._pass, left)
            self._skipped_to = self._pass, self._pass.steps
        while left:  # no loop has these passes, so the next one begins as after a checkpoint
            is_whole = self._pass is not None or not self._start.saved or not self._start.saved.steps
            skipped = self._pass_over(iter(self), left)
            self.load_state_dict(self.state_dict())
            self.stop_workers()
            left = 0 if is_whole and not skipped else left - skipped

    def _pass_over(self, batches: Iterator[Any], most: int) -> int:
        steps = sum(1 for _ in islice(batches, most))
        group = self._group("states")
        steps = max(group.numbers(steps)) if group else steps
        self._skipped += steps
        return steps

    def _load_what_lightning_left(self) -> None:
        """It loads no loader's state from a checkpoint at an epoch's end, so the epochs would begin again at 0."""
        left = states_that_lightning_will_load()
        ours = [state for state in left if JOB_KEY in state]
        for state in ours:
            try:
                self.load_state_dict(state)
            except StateError:
                if len(ours) == 1:
                    raise
                continue  # it is another loader's
            left.remove(state)  # or the loader of each later epoch would find it too
            return

    def look_ahead(self) -> None:
        """End the pass now if it has given its last batch, and not only once another is asked for."""
        if self._pass and self._pass.steps:
            self._pass.has_more()

    def stop_workers(self) -> None:
        """Now, since the garbage collector takes five seconds for each. The state stays; the pass can't go on."""
        self._running = None
        if self._pass:
            self._pass.stop()

    def _draw_seed(self) -> torch.Generator:
        """For the workers. As in any DataLoader, it takes one number from torch's generator when an epoch begins.

        A pass that resumes leaves that generator as it is, since the run that saved the state took none there.
        """
        generator, saved = self.generator or torch.default_generator, self._start.saved
        own = torch.Generator()
        own.set_state(generator.get_state())
        if not saved or not saved.steps:
            torch.empty((), dtype=torch.int64).random_(generator=generator)
        return own

    def _batches(self, start: Start) -> Iterator[tuple[Any, Place]]:
        if not start.own:
            self._scan(start.plan, start.epoch)
        # A filter whose body has changed can't be seen, and may have made counted shares unequal.
        may_differ = self._even in ("rebalance", "lockstep") or (self._even and self._allow_changes and start.own)
        keeps_in_step = may_differ and not start.plan.op.endless
        group = self._group("steps") if keeps_in_step else None
        rebalances = bool(group) and self._even == "rebalance"
        batching = Batching(
            self.batch_size, self.drop_last, self.collate_fn, self._formatter, self._by_length, rebalances
        )
        options = {name: getattr(self, name) for name in _WORKER_OPTIONS} | {"generator": self._draw_seed()}
        old = self._running.dataset.start if self._running is not None else None
        # Persistent workers have the start that they began with, and are told only the epoch.
        is_kept = old and self.persistent_workers and old.plan is start.plan and not old.own and not start.own
        if self._running is None or not is_kept:
            self._running = _data_loader(start, batching, options)
        self._running.dataset.epoch.fill_(start.epoch)
        self._running.generator = options["generator"]
        items = Metered(iter(self._running), self._meters)
        if group and rebalances:
            own = OwnBatches(start, items, batching, self._workers)
            return Rebalanced(own, group, partial(_run_workers, batching, options, self._meters), self._steps_before)
        batches = only_batches(items)
        return BatchesWithPlaces(InStep(batches, group) if group else batches)

    def _scan(self, plan: ReadPlan, epoch: int) -> None:
        if group := self._group("steps"):
            scan_for_ranks(plan, epoch, group)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        plan = self._start.plan
        # Lightning would end the resumed epoch after this many steps, counting those of the other layout.
        self._hides_length |= any(map(self._is_from_another_layout, states_that_lightning_will_load()))
        if self._by_length and self._by_length.max_tokens:
            raise TypeError("under max_tokens, the number of steps isn't known")
        if self._hides_length or not has_known_steps(plan):
            raise TypeError('the number of steps isn\'t known; it is with even="drop" or "pad", or for a sized blend')
        return self._steps(replace(plan, resumes=()), self.epoch)

    def _steps(self, plan: ReadPlan, epoch: int) -> int:
        self._scan(plan, epoch)
        split = next(step for step in reversed(trunk(plan.chain(epoch))) if isinstance(step, Split))
        total = split.parent.count(plan.context(epoch).quietly())
        rows, size = rows_by_consumer(plan, total, self._workers), self.batch_size or 1

        def batches(count: int, size: int) -> int:
            return count // size if self.drop_last else -(-count // size)

        if self._even == "rebalance" and self._group("steps"):
            return batches(sum(map(sum, rows)), size * len(rows))
        steps = [sum(batches(count, size) for count in own) for own in rows]
        return min(steps) if self._even == "lockstep" and self._group("steps") else steps[plan.node.rank]

    def steps_left(self) -> int:
        """Of the next pass, where `len()` is known: fewer than that after `load_state_dict`."""
        start, whole = self._start, len(self)
        has_lanes = any(isinstance(step, Lanes) for step in trunk(start.plan.op))
        is_dealt_evenly = start.plan.resumes and start.plan.node.even and not has_lanes
        if start.saved and not is_dealt_evenly:
            return max(whole - int(start.saved.steps * self._share_of_steps(start.saved)), 0)
        return self._steps(start.plan, start.epoch)

    def _share_of_steps(self, job: JobState) -> float:
        """How many of this loader's steps hold as many rows as one of that job's."""
        rows = layout_of(job).world_size * (job.batch_size or 1)
        return rows / (self._start.plan.node.world_size * (self.batch_size or 1))

    @property
    def _steps_before(self) -> int:
        """Those that the epoch had when the pass began."""
        saved = self._start.saved
        return round(saved.steps * self._share_of_steps(saved)) if saved else 0

    def _is_from_another_layout(self, saved: Any) -> bool:
        try:
            job = JobState.load(saved)
        except StateError:
            return False  # another loader's
        layout = layout_of(job)
        return (layout, job.batch_size) != (self._start.plan.layout(self._workers), self.batch_size)

    # Its state.

    def state_dict(self) -> dict[str, str]:
        """The state of the whole job after the batches that were handed out. Every rank gets the same one."""
        start, current, group = self._start, self._pass, self._group("states")
        own = [start.epoch, current.is_over(), current.steps] if current else [start.epoch, False, 0]
        place = current.place if current else Place(next_worker=start.first_worker)
        epochs, are_over, steps = zip(*group.gather(own) if group else [own], strict=True)
        if len(set(epochs)) > 1:
            raise StateError("the ranks are not in the same pass over the data, so the job has no one state")
        if all(are_over):
            job = self._state_before(start.at(start.epoch + 1))
        else:
            job = self._state_at(place, max(steps)) if any(steps) else self._state_before(start)
        return job._replace(skipped=self._skipped, options=job.options if job is start.saved else self._options).dump()

    def _state_before(self, start: Start) -> JobState:
        if start.saved:
            return start.saved
        if start.plan.resumes_in(start.epoch):
            states = start.plan.resumes
            return JobState([s.dump() for s in states], self.batch_size, 0, [0] * states[0].layout.world_size)
        ranks, workers = start.plan.node.world_size, self._workers
        own = start.consumer(0, workers).unread
        return JobState([own(rank, n) for rank in range(ranks) for n in range(workers)], self.batch_size)

    def _state_at(self, place: Place, steps: int) -> JobState:
        start, group = self._start, self._group("states")
        if group is None and start.plan.node.world_size > 1:
            raise StateError("the state of the whole job needs a process group of the ranks that share the dataset")
        own = [place.states(start, self._workers), place.next_worker % self._workers]
        by_rank, next_workers = zip(*group.gather(own) if group else [own], strict=True)
        return JobState(sum(by_rank, []), self.batch_size, self._steps_before + steps, list(next_workers))

    def load_state_dict(self, state_dict: Any) -> None:
        """Make the next pass go on from `state_dict`, which any number of ranks and workers saved."""
        start = self._start.loading(state_dict, self._workers, self.batch_size, self._allow_changes)
        self._skipped = start.saved.skipped if start.saved else 0
        self._begin_at(start)

    def progress(self) -> Progress:
        """What the whole job has been handed in the latest epoch, and where its time went. It reads nothing."""
        start, current, group = self._start, self._pass, self._group("states")
        place = current.place if current else Place()
        tallies = [(name, tuple(tally)) for name, tally in tallies_of(place.tallied(start, self._workers))]
        own: Any = [tallies, [(one.bad_rows, one.seconds) for meters in self._meters for one in meters.values()]]
        by_rank, seconds = group.gather(own) if group else [own], Counter[str]()
        for _, spent in (one for _, meters in by_rank for one in meters):
            seconds.update(spent)
        return progress(
            start.plan,
            start.epoch,
            ((name, Tally(*tally)) for tallies, _ in by_rank for name, tally in tallies),
            skipped_steps=self._skipped,
            bad_rows=sum(bad_rows for _, meters in by_rank for bad_rows, _ in meters),
            waiting_share=current.waiting_share if current else 0.0,
            seconds=dict(seconds.most_common()),
        )


def _data_loader(start: Start, batching: Batching, options: dict[str, Any]) -> DataLoader:
    return DataLoader(MarkedBatches(start, batching), batch_size=None, collate_fn=_unchanged, **options)


def _run_workers(batching: Batching, options: dict[str, Any], meters: list[dict[int, Meters]], start: Start) -> Metered:
    """For the rest of one pass."""
    return Metered(iter(_data_loader(start, batching, {**options, "persistent_workers": False})), meters)


def _unchanged(item: Any) -> Any:
    return item
