"""Time, bytes and memory, as the operating system counts them. Linux only."""

import multiprocessing
import resource
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import QUICK

RUNS = 1 if QUICK else 5
MB = 10**6

wall = time.perf_counter


def cpu() -> float:
    """CPU seconds of this process's threads and of its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def proc(file: str, field: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def bytes_read() -> int:
    """Bytes returned by read calls, the index and imports included. Mapped files are not seen."""
    return proc("io", "rchar")


def spent(work: Callable[[], Any], meter: Callable[[], float] = cpu) -> float:
    before = meter()
    work()
    return meter() - before


def drain(rows: Iterable[Any]) -> None:
    deque(rows, maxlen=0)


def seconds_a_row(rows: Callable[[], Iterable[Any]]) -> float:
    before, count = cpu(), 0
    for _ in rows():
        count += 1
    return (cpu() - before) / count


def in_turns(*trials: Callable[[], float], runs: int = RUNS) -> list[tuple[float, ...]]:
    """Each trial's results. They take turns, so that a busy machine slows all alike."""
    rounds = [[trial() for trial in trials] for _ in range(runs)]
    return list(zip(*rounds, strict=True))


def medians(*trials: Callable[[], float], runs: int = RUNS) -> list[float]:
    return [statistics.median(results) for results in in_turns(*trials, runs=runs)]


def fastest(*trials: Callable[[], float]) -> list[float]:
    """The fewest seconds of each trial. They take turns, and a short one is repeated to fill half a second.

    This is for rates that are shown as they are. A shared machine's other work only ever adds time, and with many
    trials it would raise the median of some.
    """

    def turn(trial: Callable[[], float]) -> float:
        until, times = wall() + 0.5, [trial()]
        while wall() < until and not QUICK:
            times.append(trial())
        return min(times)

    return [min(results) for results in in_turns(*(partial(turn, trial) for trial in trials))]


def race(*works: Callable[[], Any], meter: Callable[[], float] = cpu) -> list[float]:
    """The median seconds of each piece of work, in this process."""
    return medians(*(partial(spent, work, meter) for work in works))


def growth(work: Callable[[], Any]) -> float:
    """MB by which the peak of resident memory during `work` exceeds what was resident before."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = proc("status", "VmRSS")
    work()
    return (proc("status", "VmHWM") - before) * 1024 / MB


def process(method: str = "spawn") -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context(method))


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call in a new interpreter."""
    with process() as child:
        return child.submit(function, *arguments).result()


def forked(work: Callable[[], Any]) -> Any:
    """The result of `work` in a fork: imports are done already, and what it caches in memory dies with it."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, _keep, (work,)) as child:
        return child.submit(_call_kept).result()


# A fork inherits its initializer's arguments, so closures need no pickling.
_kept: list[Callable[[], Any]] = []
_keep = _kept.append


def _call_kept() -> Any:
    return _kept[-1]()


def forked_trial(work: Callable[[], Any], meter: Callable[[], float] = cpu) -> Callable[[], float]:
    return partial(forked, partial(spent, work, meter))
