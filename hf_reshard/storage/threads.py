"""Calls that run ahead of their consumer, and state that must not cross a fork."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_EXIT_WAIT = 2.0


def ahead(function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map(function, items)`, with up to `depth` calls running while the consumer works."""
    if depth < 1:
        yield from map(function, items)
        return
    items = iter(items)
    calls = deque(_Call(function, item) for item in islice(items, depth))
    while calls:
        result = calls.popleft().result()
        calls.extend(_Call(function, item) for item in islice(items, 1))
        yield result


class _Call(threading.Thread, Generic[T, R]):
    """A thread of its own for each call: a pool can deadlock when calls nest, and is dead after a fork."""

    def __init__(self, function: Callable[[T], R], item: T) -> None:
        super().__init__(name="hf_reshard-ahead", daemon=True)
        self._function, self._item = function, item
        self._results: list[R] = []
        self._error: BaseException | None = None
        self.start()

    def run(self) -> None:
        try:
            self._results.append(self._function(self._item))
        except BaseException as error:
            self._error = error

    def result(self) -> R:
        self.join()
        if self._error is not None:
            raise self._error
        # There is no result if the process forked while the call ran: threads stay with the parent.
        return self._results.pop() if self._results else self._function(self._item)


@atexit.register
def _let_calls_finish() -> None:
    # A daemon thread that is stopped inside C++ code (pyarrow) aborts the process.
    deadline = time.monotonic() + _EXIT_WAIT
    for thread in threading.enumerate():
        if isinstance(thread, _Call) and thread.is_alive():
            thread.join(max(0.0, deadline - time.monotonic()))


class PerProcess:
    """Values made once for each key, and made anew in a forked child: clients, connections, locks."""

    def __init__(self) -> None:
        self._inherited: list[Any] = []
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        # Kept alive, since finalising a parent's client could shut down sockets that it still uses.
        self._inherited.append(self._values)
        self._values, self._locks = {}, {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = make()
        return self._values[key]
