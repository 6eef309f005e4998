"""Whole epochs in equal steps, with no count of the rows: `even="rebalance"`.

    the ranks that have run out    what the ranks do
    none                           each gives its own next batch
    up to half                     the others lend them batches, so none makes more than about two a step
    over half                      the same, and then they deal the work that is left again (`Redealer`)
    all                            they put their last rows together, and repeat a few to fill the last step

Every choice follows from the workers' states and the number of the step. Only batches that a step hands out move
those states. So a run that is resumed at any step goes on with the same batches.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from hf_reshard.chain.blend.operation import STRATEGIES, Blend
from hf_reshard.chain.layout import EqualShard, Lanes
from hf_reshard.chain.op import Op
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.state.state import State
from hf_reshard.training.group import Group
from hf_reshard.training.passes import Place
from hf_reshard.training.start import Start
from hf_reshard.training.steps import filled
from hf_reshard.training.worker import Batching, LastRows, WorkerMark
from hf_reshard.work.by_size import size_of
from hf_reshard.work.dealing import deal
from hf_reshard.work.gathering import gathered
from hf_reshard.work.items import Work
from hf_reshard.work.shares import share
from hf_reshard.work.text import load_work

RunWorkers = Callable[[Start], Iterator[tuple[Any, WorkerMark]]]

# A rank may lend a rest of up to this many batches a worker, or this part of the steps that the epoch has had.
_FEW_BATCHES, _SMALL_PART = 16, 1 / 32


class OwnBatches:
    """One rank's full batches: those of its workers, and then any that their last rows fill together."""

    def __init__(self, start: Start, items: Iterator[tuple[Any, WorkerMark]], batching: Batching, workers: int) -> None:
        self.start, self.batching, self.workers = start, batching, workers
        self.place = Place(next_worker=start.first_worker)  # after all that has been taken
        self._items = items
        self._last: dict[int, tuple[LastRows, WorkerMark]] = {}  # of the workers that have ended
        self._waiting: dict[int, list[Any]] = {}  # those of their last rows that haven't been taken

    def next(self) -> list[Any]:
        """A batch, or none."""
        for item, mark in self._items:
            if not isinstance(item, LastRows):
                self.place = self.place.after(mark)
                return [item]
            self._last[mark.worker], self._waiting[mark.worker] = (item, mark), item.rows
        size = self.batching.size or 1
        return [self.batching.batch_of(self.take(size))] if len(self.rows) >= size else []

    @property
    def rows(self) -> list[Any]:
        """Those that fill no batch."""
        return [row for worker in sorted(self._waiting) for row in self._waiting[worker]]

    def take(self, count: int) -> list[Any]:
        """The first of its `rows`."""
        taken = list[Any]()
        for worker, rows in sorted(self._waiting.items()):
            if own := rows[: count - len(taken)]:
                taken, self._waiting[worker] = taken + own, rows[len(own) :]
                last, mark = self._last[worker]
                if left := len(self._waiting[worker]):
                    state = partial(last.state_before, left, self.batching, self.start, worker, self.workers)
                    mark = WorkerMark(worker, state)
                self.place = self.place.after(mark)
        return taken

    def works(self, place: Place) -> list[Any]:
        """Each worker's, as it is saved."""
        return [state["work"] for state in place.states(self.start, self.workers)]

    def has_given_all(self, worker: int) -> bool:
        return self._waiting.get(worker) == []

    def go_on_from(self, start: Start, run_workers: RunWorkers) -> None:
        self._items = iter(())  # the old workers end before the new ones begin
        self.start, self._last, self._waiting, self._items = start, {}, {}, run_workers(start)
        marks = {state.worker: WorkerMark(state.worker, state.dump) for state in start.own}
        self.place = Place(marks)


@dataclass(frozen=True)
class _Error:
    """It is yielded, since a generator that raised it could not go on where the other ranks are waiting."""

    error: BaseException


class Rebalanced(Iterator[tuple[Any, Place]]):
    """This rank's batch for each step, and its place after that step. All ranks of the group must iterate it."""

    def __init__(self, own: OwnBatches, group: Group, run_workers: RunWorkers, steps_before: int) -> None:
        """`steps_before` are those that the epoch had before it was resumed."""
        self._steps = _Ranks(own, group, run_workers).steps(steps_before)
        self._is_in_a_step = False

    def __next__(self) -> tuple[Any, Place]:
        if self._is_in_a_step:
            raise RuntimeError("the ranks were interrupted while they agreed on a step; resume from a saved state")
        self._is_in_a_step = True
        step = next(self._steps, None)
        self._is_in_a_step = False
        if step is None:
            raise StopIteration
        if isinstance(step, _Error):
            raise step.error
        return step


class _Ranks:
    """What the ranks do together. A rank's batch is kept in a list, which is empty while it has none."""

    def __init__(self, own: OwnBatches, group: Group, run_workers: RunWorkers) -> None:
        self._own, self._group, self._run_workers = own, group, run_workers
        self._redealer = Redealer(own.start.plan, own.start.epoch, own.workers)
        self._fetches = 0  # in this step
        self._is_last_step = False

    def steps(self, step: int) -> Iterator[tuple[Any, Place] | _Error]:
        while not self._is_last_step:
            before, self._fetches = self._own.place, 0
            batch = yield from self._fetched()
            if self._group.total(not batch):
                lenders, dry = self._who_has(batch)
                are_most_dry = len(dry) > len(lenders)
                lenders, dry = yield from self._lend(batch, lenders, dry, step)
                if dry and not (yield from self._fill_from_last_rows(batch, dry)):
                    return
                if are_most_dry and lenders:
                    self._deal_again_if_worthwhile(self._group.rank in lenders, before, step)
            yield batch.pop(), self._own.place
            step += 1

    def _fetched(self) -> Generator[_Error, None, list[Any]]:
        self._fetches += 1
        while True:
            try:
                return self._own.next()
            except (Exception, KeyboardInterrupt) as error:
                failure = [_Error(error)]
            yield failure.pop()

    def _who_has(self, batch: list[Any]) -> tuple[list[int], list[int]]:
        """The ranks that have a batch, and those that have none."""
        flags = self._group.numbers(len(batch))
        return [rank for rank, has in enumerate(flags) if has], [rank for rank, has in enumerate(flags) if not has]

    def _lend(
        self, batch: list[Any], lenders: list[int], dry: list[int], step: int
    ) -> Generator[_Error, None, tuple[list[int], list[int]]]:
        """It returns the lenders that may have more, and the ranks that still have no batch."""
        first = step * len(dry) % max(len(lenders), 1)  # they take turns from step to step
        lenders = lenders[first:] + lenders[:first]
        while lenders and dry:
            asked = lenders[: len(dry)]
            spare = (yield from self._fetched()) if self._group.rank in asked else []
            givers, _ = self._who_has(spare)
            batch += self._passed(spare, givers, dry)
            lenders = lenders[len(asked) :] + givers
            dry = dry[len(givers) :]
        return lenders, dry

    def _passed(self, batch: list[Any], givers: Sequence[int], takers: Sequence[int]) -> list[Any]:
        """Each giver sends its batch to the taker at the same place. It returns what this rank got."""
        for giver, taker in zip(givers, takers, strict=False):
            if self._group.rank == giver:
                self._group.send(batch, taker)
            elif self._group.rank == taker:
                return self._group.receive(giver)
        return []

    def _fill_from_last_rows(self, batch: list[Any], dry: list[int]) -> Generator[_Error, None, bool]:
        """Give the `dry` ranks batches of the rows that all have left. It returns False if the epoch is over."""
        own, group = self._own, self._group
        by_rank, size = group.gather_objects(own.rows), own.batching.size or 1
        rows = [row for ranks_rows in by_rank for row in ranks_rows][: len(dry) * size]
        are_all_dry = len(dry) == group.size
        if (own.batching.drop_last and len(rows) < len(dry) * size) or (are_all_dry and not rows):
            return False
        self._is_last_step = len(rows) == sum(map(len, by_rank))
        own.take(max(len(rows) - sum(map(len, by_rank[: group.rank])), 0))
        if are_all_dry:  # else the step has full batches already
            size = -(-len(rows) // group.size)
        makers = dry[: -(-len(rows) // size)]
        if group.rank in makers:
            first = makers.index(group.rank) * size
            try:
                batch.append(own.batching.batch_of(filled(rows, first + size)[first:]))
            except Exception as error:
                yield _Error(error)
        givers, takers = self._who_has(batch)
        batch += self._passed(batch, filled(givers, len(takers)), takers)
        return bool(givers) or (yield from self._fill_from_last_rows(batch, dry))

    def _deal_again_if_worthwhile(self, is_lender: bool, before: Place, step: int) -> None:
        own, redealer = self._own, self._redealer
        if not redealer.can_deal:
            return
        offered = own.works(own.place) if is_lender else []
        left = redealer.batches_left(own.works(before), offered, self._fetches) if is_lender else 0
        if not redealer.is_worthwhile(max(self._group.numbers(left)), step):
            return
        states = own.place.states(own.start, own.workers)
        whole = redealer.gathered([work for works in self._group.gather(offered) for work in works])
        dealt = (redealer.with_share(state, whole, is_lender, own.has_given_all(state["worker"])) for state in states)
        own.go_on_from(replace(own.start, own=tuple(dealt), first_worker=0), self._run_workers)


class Redealer:
    """Deals what is left of an epoch to all consumers again, once most ranks have run out.

    Over half of the ranks have then read their shares, so each round leaves at most half of the bytes. A round begins
    new workers, which read their pools and the starts of compressed files again. So a small rest is lent instead.
    It is for one pass of one rank. States and work are as they are saved.
    """

    def __init__(self, plan: ReadPlan, epoch: int, workers: int) -> None:
        self._plan, self._workers = plan, workers
        self._pipeline = plan.op.pipeline(plan.context(epoch).quietly())

    @cached_property
    def can_deal(self) -> bool:
        return not any(map(_is_bound_to_its_shares, self._plan.op.walk()))

    @cached_property
    def _ends_leave_nothing(self) -> bool:
        """Else a consumer that has ended may have tokens that fill no row, or the place in a source that is paused."""
        return not any(op.joins_rows or isinstance(op, Blend) for op in self._plan.op.walk())

    def batches_left(self, before: list[Any], after: list[Any], batches: int) -> int:
        """About how many more some works have, at the rate at which the last few `batches` used them up."""
        earlier, now = (sum(size_of(self._pipeline, load_work(work)) for work in works) for works in (before, after))
        return now * batches // (earlier - now) if earlier > now else 0

    def is_worthwhile(self, most_batches: int, step: int) -> bool:
        """`most_batches` are those of the rank that has the most."""
        return most_batches > max(_FEW_BATCHES * self._workers, _SMALL_PART * step)

    def gathered(self, works: list[Any]) -> Work:
        return gathered(self._pipeline, (item for work in works for item in load_work(work)))

    def with_share(self, saved: dict[str, Any], whole: Work, is_in_whole: bool, has_given_all: bool) -> State:
        """One worker's state, with its share of the `whole`.

        A rank that has run out keeps its own work. That has fewer rows than a batch, however many bytes it has.
        """
        state = State.load(saved)
        is_gone = is_in_whole or (has_given_all and self._ends_leave_nothing)
        levels = share(self._plan.node[:2], (state.worker, self._workers))
        return replace(state, work=(*(() if is_gone else state.work or ()), *deal(self._pipeline, whole, levels)))


def _is_bound_to_its_shares(op: Op) -> bool:
    """Lanes are never cut. Where a blend ends with a source, or begins a stage, follows each consumer's own rows."""
    if isinstance(op, Blend):
        return bool(op.schedule) or (op.rows_wanted is None and STRATEGIES[op.strategy] != "drained")
    return isinstance(op, Lanes | EqualShard)
