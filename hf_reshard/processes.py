"""Running independent tasks: here, in threads, in processes, or on the caller's executor."""

import multiprocessing
import os
import shutil
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dill

from hf_reshard.storage.threads import ahead


class Portable:
    """Carries a value with lambdas in it to another process, which the standard pickler can't."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (dill.dumps(self.value, recurse=True),)


def _arrive(data: bytes) -> Portable:
    return Portable(dill.loads(data))


def remove_when_collected(owner: object, folder: str | Path) -> None:
    """Remove a temporary folder once this process is done with `owner`. A forked child leaves it alone."""

    def remove(maker: int) -> None:
        if os.getpid() == maker:
            shutil.rmtree(folder, ignore_errors=True)

    weakref.finalize(owner, remove, os.getpid())


@contextmanager
def process_pool(num_proc: int | None, executor: Executor | None = None) -> Iterator[Executor | None]:
    """`executor`, or a pool of `num_proc` processes, or None for working in this one."""
    if executor is not None or (num_proc or 1) == 1 or multiprocessing.current_process().daemon:
        yield executor
        return
    # Forking needs no `__main__` guard in the user's script, and spares each child the imports.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    processes = ProcessPoolExecutor(num_proc, mp_context=context, initializer=_end_with, initargs=(os.getpid(),))
    try:
        yield processes
    finally:
        processes.shutdown(cancel_futures=True)


def _end_with(parent: int) -> None:
    """A parent that is killed can't shut its pool down, and the workers would go on writing where a new run does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, name="hf_reshard-parent", daemon=True).start()


def run_all(
    function: Callable[..., Any],
    tasks: Iterable[tuple[Any, ...]],
    executor: Executor | None = None,
    *,
    heavy: bool = False,
    threads: int = 0,
) -> Iterator[Any]:
    """Results in order. Without an executor, `heavy` work gets processes where forking is safe, else `threads`."""
    cores = min(len(os.sched_getaffinity(0)), 16) if heavy and sys.platform == "linux" else 1
    with process_pool(cores, executor) as workers:
        if workers is None:
            yield from ahead(lambda task: function(*task), tasks, threads)
            return
        running: deque[Future[Any]] = deque()
        try:
            for task in tasks:
                running.append(workers.submit(function, *task))
                if len(running) >= 1024:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()
