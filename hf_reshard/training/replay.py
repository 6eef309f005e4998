"""A job's next steps from a loader's state, in one process.

It runs the code that the job's ranks and workers ran. Workers become objects that take turns. Where ranks talk, each is
a thread, of which one runs at a time.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from queue import SimpleQueue
from typing import Any, NamedTuple

from hf_reshard.reading.consumer_pass import ConsumerPass
from hf_reshard.reading.plan import ReadPlan
from hf_reshard.rows.formatter import RowFormatter
from hf_reshard.stages.source import SourceMark, documents_of, origins_of
from hf_reshard.state.collect import complete_set
from hf_reshard.state.job import JobState
from hf_reshard.training.rebalancing import OwnBatches, Rebalanced
from hf_reshard.training.start import Start
from hf_reshard.training.worker import Batching, WorkerMark, WorkerPass, only_batches
from hf_reshard.work.items import ByLength

JobStep = list[list[Any]]  # each rank's rows


class _Row(NamedTuple):
    values: Any
    documents: list[SourceMark]


@dataclass(frozen=True)
class _KeptRows(Batching):
    """Its batches are lists of `_Row`."""

    origins: bool = False

    def rows_of(self, consumer: ConsumerPass) -> Iterator[_Row]:
        consumer.by_length, consumer.finds_origins = self.by_length, self.origins
        rows = consumer.rows(self.formatter)
        return (_Row(row, documents_of(consumer.mark()) if self.origins else []) for row in rows)

    def batch_of(self, rows: list[Any]) -> list[Any]:
        return rows


def replay(plan: ReadPlan, formatter: RowFormatter, job: JobState, steps: int, origins: bool) -> list[JobStep]:
    """`plan` is that of any one rank of the job."""
    saved, options = complete_set(job.consumers), job.options
    plan = replace(plan, resumes=()).with_splits_of(saved)
    states, (ranks, workers, *_) = plan.matcher.matched(saved).states, saved[0].layout
    states[0].require_consumer(plan.layout(workers), 0, 0)
    plans = [replace(plan, node=plan.node._replace(rank=rank)) for rank in range(ranks)]
    starts = [Start(one, states[0].epoch) for one in plans]
    for rank, first_worker in enumerate(job.next_workers or ()):
        starts[rank] = replace(starts[rank], own=tuple(states[rank * workers :][:workers]), first_worker=first_worker)

    even = options.even if ranks > 1 and not plan.op.endless else False
    by_length = ByLength.of(options.length_column, options.most_rows, options.max_tokens)
    formatter = replace(formatter, format=None) if origins and formatter.is_table else formatter
    batching = _KeptRows(job.batch_size, options.drop_last, list, formatter, by_length, even == "rebalance", origins)
    found = _of_epoch(starts, batching, workers, even, job.steps, steps)
    while len(found) < steps:
        starts = [start.at(start.epoch + 1) for start in starts]
        if not (more := _of_epoch(starts, batching, workers, even, 0, steps - len(found))):
            break
        found += more

    rows = [row for step in found for batch in step for row in batch]
    values = iter([row.values for row in rows])
    if origins:
        places = origins_of([row.documents for row in rows])
        values = ({**row.values, "__origins__": own} for row, own in zip(rows, places, strict=True))
    return [[list(islice(values, len(batch))) for batch in step] for step in found]


def _of_epoch(
    starts: list[Start], batching: Batching, workers: int, even: Any, steps_before: int, steps: int
) -> list[JobStep]:
    run_workers = partial(_workers_in_turn, batching, workers, steps)

    def of_rank(start: Start, group: Any = None) -> list[Any]:
        items = run_workers(start)
        batches: Iterator[tuple[Any, Any]]
        if group:
            batches = Rebalanced(OwnBatches(start, items, batching, workers), group, run_workers, steps_before)
        else:
            batches = only_batches(items)
        return [batch for batch, _ in islice(batches, steps)]

    by_rank = _Job(len(starts)).run(of_rank, starts) if even == "rebalance" else list(map(of_rank, starts))
    together = zip(*by_rank, strict=False) if even == "lockstep" else zip_longest(*by_rank, fillvalue=[])
    return list(map(list, together))


def _workers_in_turn(batching: Batching, workers: int, steps: int, start: Start) -> Iterator[tuple[Any, WorkerMark]]:
    """As a DataLoader gives their batches."""
    turns = deque(_of_worker(WorkerPass(start, batching, n, workers), -(-steps // workers)) for n in range(workers))
    while turns:
        if item := next(turns[0], None):
            turns.rotate(-1)
            yield item
        else:
            turns.popleft()


def _of_worker(worker: WorkerPass, at_once: int) -> Iterator[tuple[Any, WorkerMark]]:
    """It lets go of its pools between goes, so that a job of any size needs the memory of one worker."""
    while items := list(islice(worker, at_once)):
        worker.close()
        yield from items
        at_once *= 2


class _Job:
    """What the ranks' threads share."""

    def __init__(self, size: int) -> None:
        self.size, self.turn, self.barrier = size, threading.Lock(), threading.Barrier(size)
        self.values: list[Any] = [None] * size
        self.mail = [SimpleQueue[Any]() for _ in range(size)]

    def run(self, of_rank: Callable[[Start, Any], list[Any]], starts: list[Start]) -> list[list[Any]]:
        results: list[Any] = [None] * self.size
        errors: list[BaseException] = []

        def run_rank(rank: int) -> None:
            try:
                with self.turn:
                    results[rank] = of_rank(starts[rank], _Rank(self, rank))
            except BaseException as error:
                errors.append(error)
                self.barrier.abort()

        threads = [threading.Thread(target=run_rank, args=(rank,), daemon=True) for rank in range(self.size)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            self.barrier.abort()
        if errors:
            raise errors[0]
        return results


class _Rank:
    """As much of a `Group` as rebalancing uses."""

    def __init__(self, job: _Job, rank: int) -> None:
        self._job, self.rank, self.size = job, rank, job.size

    def _waiting(self, wait: Callable[[], Any]) -> Any:
        self._job.turn.release()
        try:
            return wait()
        finally:
            self._job.turn.acquire()

    def gather(self, value: Any) -> list[Any]:
        self._job.values[self.rank] = value
        self._waiting(self._job.barrier.wait)
        found = list(self._job.values)
        self._waiting(self._job.barrier.wait)
        return found

    numbers = gather_objects = gather

    def total(self, value: int) -> int:
        return sum(self.gather(value))

    def send(self, value: list[Any], rank: int) -> None:
        self._job.mail[rank].put(list(value))

    def receive(self, rank: int) -> Any:
        return self._waiting(self._job.mail[self.rank].get)
