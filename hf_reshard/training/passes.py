"""One pass of a loader: its batches, and the state after those that were handed out."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple

from hf_reshard.state.state import State
from hf_reshard.training._compat_callers import lightning_fetcher
from hf_reshard.training.start import Start
from hf_reshard.training.worker import WorkerMark

_MOST_HELD = 8  # batches that a framework may have taken, and not yet trained on


class Place(NamedTuple):
    """Where one rank's workers are, after some batches."""

    marks: Mapping[int, WorkerMark] = {}  # of those that have given a batch
    next_worker: int = 0

    def after(self, mark: WorkerMark) -> Place:
        return Place({**self.marks, mark.worker: mark}, mark.worker + 1)

    def tallied(self, start: Start, workers: int) -> Iterator[State]:
        """As much of each worker's state as `progress()` needs."""
        finish = start.consumer(0, workers).state_of
        for number in range(workers):
            mark = self.marks.get(number)
            yield mark.tallied(finish) if mark else start.consumer(number, workers).tallied_at(None)

    def states(self, start: Start, workers: int) -> list[dict[str, Any]]:
        """Each worker's."""
        finish, marks = start.consumer(0, workers).state_of, self.marks
        return [marks[n].state(finish) if n in marks else start.consumer(n, workers).state() for n in range(workers)]


class BatchesWithPlaces(Iterator[tuple[Any, Place]]):
    """The workers' batches, each with the place after it."""

    def __init__(self, items: Iterator[tuple[Any, WorkerMark]]) -> None:
        self._items, self._place = items, Place()

    def __next__(self) -> tuple[Any, Place]:
        batch, mark = next(self._items)
        self._place = self._place.after(mark)
        return batch, self._place


class Pass(Iterator[Any]):
    """Only a batch that is handed out moves its place, so one that was being made when an error came is not lost."""

    def __init__(self, batches: Iterator[tuple[Any, Place]], first_worker: int, began: float) -> None:
        """It `began` before its scans and the start of its workers, which the caller waited for too."""
        self._batches, self._began, self._answered = batches, began, perf_counter()
        self._waited = self._answered - began
        self._waiting: list[tuple[Any, Place]] = []  # a batch that was fetched to see whether there is one
        self._places = deque([Place(next_worker=first_worker)], maxlen=_MOST_HELD)  # after each of the last batches
        self._given = 0
        self.fetcher = lightning_fetcher()
        self.has_ended = False

    def __next__(self) -> Any:
        if not self.has_more():
            raise StopIteration
        batch, place = self._waiting.pop()
        self._places.append(place)
        self._given += 1
        return batch

    def has_more(self) -> bool:
        if not self._waiting and not self.has_ended:
            asked = perf_counter()
            self._waiting = list(islice(self._batches, 1))
            self._answered = perf_counter()
            self._waited += self._answered - asked
            self.has_ended = not self._waiting
        return not self.has_ended

    @property
    def waiting_share(self) -> float:
        return self._waited / ((self._answered if self.has_ended else perf_counter()) - self._began)

    def stop(self) -> None:
        self._batches = iter(())

    @property
    def _held(self) -> int:
        return min(self.fetcher.held(), len(self._places) - 1) if self.fetcher else 0

    @property
    def steps(self) -> int:
        """The batches that have been trained on."""
        return self._given - self._held

    @property
    def place(self) -> Place:
        """After those."""
        return self._places[-1 - self._held]

    def is_over(self) -> bool:
        """Whether its last batch has been trained on."""
        if self.fetcher and self.steps and not self._held:
            self.has_more()  # where Lightning knows the length, it never asks for a batch beyond the last
        return self.has_ended and not self._held
