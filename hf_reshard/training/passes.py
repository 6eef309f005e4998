"""One pass of a loader: its batches, and the state after those that were handed out."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from hf_reshard.training._compat_callers import LightningFetcher, lightning_fetcher

_MOST_HELD = 8  # batches that a framework may have taken, and not yet trained on


class Place(NamedTuple):
    """Where one rank is."""

    steps: int
    snapshot: dict[str, Any] | None  # the state of its `StatefulDataLoader`; None before the first batch


class Pass:
    def __init__(
        self, batches: Callable[[], Iterator[Any]], snapshot: Callable[[], dict[str, Any]], on_end: Callable[[], None]
    ) -> None:
        """`snapshot` gives the state after the last batch that was taken from `batches()`."""
        self._open, self._snapshot, self._on_end = batches, snapshot, on_end
        self._batches: Iterator[Any] | None = None
        self._waiting: list[Any] = []  # a batch that was fetched to see whether there is one
        self._earlier: deque[Place] = deque(maxlen=_MOST_HELD)  # before each of the last batches, where it is needed
        self.steps, self.has_ended = 0, False
        self.fetcher: LightningFetcher | None = None

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Any:
        if self._batches is None:
            self.fetcher = lightning_fetcher()
        if not self._fetch(bool(self.fetcher)):
            raise StopIteration
        self.steps += 1
        return self._waiting.pop()

    def has_more(self) -> bool:
        return self._fetch(True)

    def _fetch(self, remembering: bool) -> bool:
        if not self._waiting and not self.has_ended:
            if remembering:
                self._earlier.append(self.now())
            self._batches = self._batches or self._open()
            self._waiting = list(islice(self._batches, 1))
            if not self._waiting:
                self.has_ended = True
                self._on_end()
        return bool(self._waiting)

    def now(self) -> Place:
        """After the last batch that was fetched."""
        return Place(self.steps, self._snapshot() if self._batches else None)

    def place(self) -> Place | None:
        """After the batches that have been trained on. None if the pass is over."""
        held = self.fetcher.held() if self.fetcher else 0
        if self.fetcher and not held:
            self.has_more()  # where Lightning knows the length, it never asks for a batch beyond the last
        if held or self._waiting:
            return next(place for place in reversed(self._earlier) if place.steps == self.steps - held)
        return None if self.has_ended else self.now()
