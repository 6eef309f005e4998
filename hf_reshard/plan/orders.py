"""The order in which a merge takes rows from its sources.

An order is a pure function of how many rows each source has given and which sources are dry.
"""

import heapq
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

from hf_reshard.pinned import Pinned

SETTLING_STEPS: Pinned[int] = 20_000  # the deficit rule forgets where it started within this many

Order = Callable[[Sequence[int], Sequence[int], int], np.ndarray]  # (taken, live sources, steps) -> sources


def deficit_steps(weights: Sequence[float], taken: Sequence[int], steps: int) -> np.ndarray:
    """Megatron's rule, float for float: at step i, the largest `weight * max(i, 1) - taken`; ties to the first."""
    done = np.arange(sum(taken), sum(taken) + steps, dtype=float)
    if len(weights) == 1:
        return np.zeros(steps, int)
    if len(weights) == 2 and steps > 64 and (found := _two_sources(weights, taken[0], done)) is not None:
        return found
    order, counts = [], np.array(taken, float)
    for due in np.outer(np.maximum(done, 1), weights):
        order.append(source := (due - counts).argmax())
        counts[source] += 1
    return np.array(order, int)


def _two_sources(weights: Sequence[float], first: int, done: np.ndarray) -> np.ndarray | None:
    """The common case without a loop, forty times faster: guess the first source's counts, then check every step."""
    due = np.outer(weights, np.maximum(done, 1))

    def picks_first(count: np.ndarray) -> np.ndarray:
        return due[0] - count >= due[1] - (done - count)

    floor = np.floor(due[0]) - 1
    after = floor + picks_first(floor) + picks_first(floor + 1) + picks_first(floor + 2)
    before = np.concatenate(([first], after[:-1]))
    picked = picks_first(before)
    return (~picked).astype(int) if (after - before == picked).all() else None


def deficit(weights: Sequence[float]) -> Order:
    def order(taken: Sequence[int], live: Sequence[int], steps: int) -> np.ndarray:
        if len(live) == len(weights):
            return deficit_steps(weights, taken, steps)
        total = sum(weights[source] for source in live)
        return np.array(live)[deficit_steps([weights[s] / total for s in live], [taken[s] for s in live], steps)]

    return order


def turns(batch_size: int) -> Order:
    """`batch_size` rows from each source in turn."""

    def order(taken: Sequence[int], live: Sequence[int], steps: int) -> np.ndarray:
        counts, picks = list(taken), list[int]()
        while len(picks) < steps:
            source = min(live, key=lambda s: counts[s] // batch_size)
            rows = batch_size - counts[source] % batch_size
            picks += [source] * min(rows, steps - len(picks))
            counts[source] += rows
        return np.array(picks)

    return order


def in_sequence(taken: Sequence[int], live: Sequence[int], steps: int) -> np.ndarray:
    return np.full(steps, live[0])


@lru_cache(maxsize=64)
def deficit_counts(weights: tuple[float, ...], steps: int) -> tuple[int, ...]:
    """How many rows each source has given after `steps` steps.

    The rule forgets where it started, so a long run is simulated only for its last stretch.
    """
    start = max(steps - SETTLING_STEPS, 0)
    taken = apportion([Fraction(weight) for weight in weights], start)
    for first in range(start, steps, 2000):
        for source in deficit_steps(weights, taken, min(2000, steps - first)).tolist():
            taken[source] += 1
    return tuple(taken)


def apportion(weights: Sequence[Fraction | int], seats: int) -> list[int]:
    """Whole numbers in proportion to `weights` that add up to `seats`, none of which falls as `seats` rises.

    This is Webster's method: source s's k-th row is due at (k + 1/2) / weight, and the earliest rows are chosen.
    """
    total = sum(weights)
    if not total:
        return [0] * len(weights)
    time = Fraction(max(seats - len(weights), 0)) / total
    counts = [int(time * weight + Fraction(1, 2)) for weight in weights]
    due = [(Fraction(2 * counts[s] + 1, 2) / weight, s) for s, weight in enumerate(weights) if weight]
    heapq.heapify(due)
    for _ in range(seats - sum(counts)):
        time, source = due[0]
        counts[source] += 1
        heapq.heapreplace(due, (time + Fraction(1) / weights[source], source))
    return counts


def steps_until_dry(weights: Sequence[float], rows: Sequence[int], every: bool) -> list[int]:
    """Each source's count when the first one is asked for a row it lacks, or when `every` one has given its last."""
    end = (max if every else min)(count / weight for count, weight in zip(rows, weights, strict=True))
    slack = min(int(2 / min(weights)), 1_000_000) + 2 * len(weights)
    taken = list(deficit_counts(tuple(weights), max(int(end) - slack, 0)))
    left = sum(given < count for given, count in zip(taken, rows, strict=True))
    while True:
        for source in deficit_steps(weights, taken, 256).tolist():
            if not left if every else taken[source] >= rows[source]:
                return taken
            taken[source] += 1
            left -= taken[source] == rows[source]
