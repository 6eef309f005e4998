"""The order in which a merge takes rows from its sources.

An order is a pure function of how many rows each source has given and which sources are dry.
"""

import heapq
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np

SETTLING_STEPS = 20_000  # the deficit rule forgets where it started within this many
_STRETCH, _RUN_UP = 40, 8  # steps; they change only the speed

Order = Callable[[Sequence[int], Sequence[int], int], np.ndarray]  # (taken, live sources, steps) -> sources


def deficit_steps(weights: Sequence[float], taken: Sequence[int], steps: int) -> np.ndarray:
    """Megatron's rule, float for float: at step i, the largest `weight * max(i, 1) - taken`; ties to the first."""
    if len(weights) == 1:
        return np.zeros(steps, int)
    counts = np.array(taken, float)
    if steps < 10 * _STRETCH or len(weights) > 64:
        return _step_by_step(np.array(weights), counts, steps)
    return _by_stretches(np.array(weights), counts, -(-steps // _STRETCH))[:steps]


def _step_by_step(weights: np.ndarray, counts: np.ndarray, steps: int) -> np.ndarray:
    """`counts` are moved on in place."""
    order = []
    first = int(counts.sum())
    for step in range(first, first + steps):
        source = (weights * max(step, 1) - counts).argmax()
        order.append(source)
        counts[source] += 1
    return np.array(order, int)


def _by_stretches(weights: np.ndarray, taken: np.ndarray, count: int) -> np.ndarray:
    """The same order, over ten times faster: `count` stretches of steps are run side by side.

    The rule soon forgets where it started. So each stretch starts a little early, from counts in proportion to the
    weights. It is right if it then begins with the counts that the one before it ends with; if not, it is redone.
    """
    firsts = taken.sum() + _STRETCH * np.arange(count) - _RUN_UP
    due = np.outer(weights, np.maximum(firsts, 0))  # a row a source, and a column a stretch
    counts = np.floor(due)
    by_remainder = np.argsort(np.argsort(counts - due, axis=0), axis=0)
    counts += by_remainder < np.maximum(firsts, 0) - counts.sum(axis=0)
    # `argmax` is slow across rows, so ties are broken by the highest rank instead, and the first source has that.
    ranks = np.arange(len(weights), 0, -1, dtype=np.uint8)[:, None]
    chosen = np.empty((_RUN_UP + _STRETCH, count), np.uint8)
    for step, done in enumerate(np.maximum(firsts + np.arange(_RUN_UP + _STRETCH)[:, None], 1)):
        if step == _RUN_UP:
            counts[:, 0] = taken
            starts = counts.T.copy()
        deficits = weights[:, None] * done - counts
        np.maximum.reduce((deficits == np.maximum.reduce(deficits)) * ranks, out=chosen[step])
        counts += chosen[step] == ranks
    counts = counts.T.copy()
    order = (len(weights) - chosen[_RUN_UP:].T).astype(int, order="C")
    wrong = np.flatnonzero((starts[1:] != counts[:-1]).any(axis=1))
    if len(wrong):
        for number in range(wrong[0] + 1, count):
            if (starts[number] != counts[number - 1]).any():
                counts[number] = counts[number - 1]
                order[number] = _step_by_step(weights, counts[number], _STRETCH)
    return order.reshape(-1)


def deficit(weights: Sequence[float]) -> Order:
    """By weight. Once a source is dry, the others keep their proportions."""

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
    """Each source to its end, and then the next."""
    return np.full(steps, live[0])


@lru_cache(maxsize=64)
def deficit_counts(weights: tuple[float, ...], steps: int) -> tuple[int, ...]:
    """How many rows each source has given after `steps` steps.

    The rule forgets where it started, so a long run is simulated only for its last stretch.
    """
    start = max(steps - SETTLING_STEPS, 0)
    taken = apportion([Fraction(weight) for weight in weights], start)
    more = np.bincount(deficit_steps(weights, taken, steps - start), minlength=len(weights))
    return tuple(map(operator.add, taken, more.tolist()))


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
            if (left == 0) if every else (taken[source] >= rows[source]):
                return taken
            taken[source] += 1
            left -= taken[source] == rows[source]
