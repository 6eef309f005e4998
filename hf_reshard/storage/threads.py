"""Calls that run ahead of their consumer, and state that must not cross a fork."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from itertools import islice
from typing import Any, Generic, TypeVar, cast

from hf_reshard.clock import Clock, wait_for

T = TypeVar("T")
R = TypeVar("R")

# How many calls wait for a server side by side. One of the last kind often runs inside one of the others.
REQUESTS_AT_ONCE = 32  # each for a few bytes, or for a small file
SCANS_AT_ONCE = 16  # each through a file, or along a chain of headers
RANGES_AT_ONCE = 8  # of one file

_EXIT_WAIT = 2.0
_QUICK_READS_IN_A_ROW = 32
_quick_reads = 0  # since the last request


def ahead(function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map(function, items)`, with up to `depth` calls running while the consumer works."""
    return _ahead(function, iter(items), depth, depth)


def gradually_ahead(function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """Like `ahead`, for a consumer that may want only a few rows: no call runs ahead until it wants a second result."""
    items = iter(items)
    yield from map(function, islice(items, 1))
    yield from _ahead(function, items, min(2, depth), depth)


def _ahead(function: Callable[[T], R], items: Iterator[T], width: int, depth: int) -> Iterator[R]:
    """`width` calls run at first, and twice as many after each result, up to `depth`."""
    if depth < 1:
        yield from map(function, items)
        return
    calls, end = deque[_Call[T, R]](), object()

    def start_more() -> None:
        if _quick_reads < _QUICK_READS_IN_A_ROW:
            calls.extend(_Call(function, item) for item in islice(items, width - len(calls)))

    try:
        start_more()
        while True:
            if calls:
                result = calls[0].result()
                calls.popleft()
            elif (item := next(items, end)) is end:
                return
            else:
                result = function(cast(T, item))
            width = min(2 * width, depth)
            start_more()
            yield result
    finally:
        for call in calls:
            call.abandoned = True


def note_a_read(is_quick: bool) -> None:
    """Threads hide waits. While every read is a small one that the cache has, they would only halve the speed."""
    global _quick_reads
    _quick_reads = _quick_reads + 1 if is_quick else 0


class Abandoned(BaseException):
    """Ends a call whose result nobody will ask for."""


def stop_if_abandoned() -> None:
    """For long work to call now and then, in case it runs ahead of a consumer that has gone."""
    thread = threading.current_thread()
    while isinstance(thread, _Call):
        if thread.abandoned:
            raise Abandoned
        thread = thread.caller


class _Call(threading.Thread, Generic[T, R]):
    """A thread of its own for each call: a pool can deadlock when calls nest, and is dead after a fork."""

    def __init__(self, function: Callable[[T], R], item: T) -> None:
        super().__init__(name="hf_reshard-ahead", daemon=True)
        self._function, self._item = function, item
        self.caller, self.abandoned = threading.current_thread(), False
        self._results: list[R] = []
        self._error: BaseException | None = None
        self._clock = Clock()
        self.start()

    def run(self) -> None:
        try:
            with self._clock:
                self._results.append(self._function(self._item))
        except BaseException as error:
            self._error = error

    def result(self) -> R:
        wait_for(self._clock, self.join)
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


_keyed_locks = PerProcess()


def one_at_a_time(key: Hashable) -> threading.Lock:
    """The lock for `key`, so that one thread makes a request whose answer several want. It lasts while it is used."""
    with _keyed_locks.get("guard", threading.Lock):
        locks: MutableMapping[Hashable, threading.Lock] = _keyed_locks.get("locks", weakref.WeakValueDictionary)
        return locks.setdefault(key, threading.Lock())
