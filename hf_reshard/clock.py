"""Where a worker's time goes. Code says what it does with `timed`: once for many rows, and never around a `yield`."""

import threading
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any

DECODING = "decoding"  # all that has no other name. Rows are decoded one by one as they are given, too often to time.


class Clock:
    """Inside `with clock:`, each moment of this thread counts for the innermost `timed`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._doing: str | None = None
        self._since = 0.0

    def switch(self, doing: str | None) -> str | None:
        """It returns what was being done."""
        before, now = self._doing, perf_counter()
        if before:
            self.seconds[before] += now - self._since
        self._doing, self._since = doing, now
        return before

    def __enter__(self) -> None:
        self._outer, _running.clock = _running.clock, self
        self.switch(DECODING)

    def __exit__(self, *error: Any) -> None:
        self.switch(None)
        _running.clock = self._outer


class _Running(threading.local):
    clock: Clock | None = None


_running = _Running()


class timed:
    """A context manager. It is a class because one made of a generator takes three times as long."""

    __slots__ = ("_before", "_doing")

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        if clock := _running.clock:
            self._before = clock.switch(self._doing)

    def __exit__(self, *error: Any) -> None:
        if clock := _running.clock:
            clock.switch(self._before)


def wait_for(helper: Clock, wait: Callable[[], None]) -> None:
    """The wait for another thread counts for what that thread did."""
    if not (clock := _running.clock):
        wait()
        return
    before, start = clock.switch(None), perf_counter()
    wait()
    waited, total = perf_counter() - start, sum(helper.seconds.values())
    for doing, seconds in helper.seconds.items():
        clock.seconds[doing] += waited * seconds / (total or 1)
    clock.switch(before)
