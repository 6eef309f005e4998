"""A blend's weights over time, and over consumers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_reshard.stages import orders
from hf_reshard.stages.ramp import Ramp
from hf_reshard.work.shares import Turn

Weights = tuple[float, ...]  # one for each source. They add up to 1, and 0 pauses a source.


class ScheduleStage(NamedTuple):
    """From `row` of the whole blend on, these weights."""

    row: int
    weights: Weights


def ramps(stages: Sequence[ScheduleStage], ramp: bool) -> list[Ramp | None]:
    """For each stage: how its weights move to the next one's, or None if they hold."""
    found: list[Ramp | None] = [Ramp(a.weights, b.weights, b.row - a.row) for a, b in pairwise(stages)]
    return [*found, None] if ramp else [None] * len(stages)


def weights_at(stages: Sequence[ScheduleStage], ramp: bool, row: int) -> Weights:
    number = max(number for number, stage in enumerate(stages) if stage.row <= row)
    moving = ramps(stages, ramp)[number]
    return moving.weights_at(row - stages[number].row) if moving else stages[number].weights


def staggered(weights: Weights, turn: Turn) -> orders.Order:
    """Megatron's order, which consumer n begins at its step n.

    At any step the consumers are then at neighbouring places of that order, so together they have the weights.
    """
    order = orders.deficit(weights)
    if not turn.number:
        return order
    ahead = counts_after(weights, turn.number)
    return lambda taken, live, steps: order(np.add(taken, ahead).tolist(), live, steps)


def steps_by_stage(stages: Sequence[ScheduleStage], start: int, stop: int | None, turn: Turn) -> list[int | None]:
    """How many of the blend's rows `start` to `stop` a consumer gives in each stage, if all take a row in turn."""

    def before(row: int) -> int:
        row = row if stop is None else min(row, stop)
        return max(-(-(row - start - turn.number) // turn.consumers), 0)

    ends = [*(stage.row for stage in stages[1:]), stop]
    return [None if end is None else before(end) - before(stage.row) for stage, end in zip(stages, ends, strict=True)]


def counts_after(weights: Sequence[float], steps: int) -> list[int]:
    """How many rows each source has given after `steps` steps."""
    used, own = _used(weights)
    return _spread(orders.deficit_counts(own, steps), used, len(weights))


def sized_totals(stages: Sequence[ScheduleStage], size: int, row: int = 0, ramp: bool = False) -> list[list[int]]:
    """For each stage, how many rows each source gives to a blend of `size` rows, from `row` on."""

    def of_stage(stage: ScheduleStage, moving: Ramp | None, steps: int | None) -> list[int]:
        if not moving or not steps:
            return counts_after(stage.weights, steps or 0)
        start = max(row - stage.row, 0)
        return (moving.counts(start + steps) - moving.counts(start)).tolist()

    return list(map(of_stage, stages, ramps(stages, ramp), steps_by_stage(stages, row, size, Turn())))


def unsized_totals(
    stages: Sequence[ScheduleStage], rows: Sequence[int], until: str, looks_ahead: bool, ramp: bool = False
) -> list[list[int]]:
    """The same for a blend that ends as `Merge` does for `until`, of sources that have `rows` rows."""
    if looks_ahead and until == "first":  # the step that would lack a row, were each source one shorter, is the last
        [before_last] = unsized_totals(stages, [max(count - 1, 0) for count in rows], until, False)
        return [counts_after(stages[0].weights, sum(before_last) + 1)]
    totals, left, by_stage = list[list[int]](), list(rows), ramps(stages, ramp)
    for number, steps in enumerate(steps_by_stage(stages, 0, None, Turn())):
        later = {source for stage in stages[number + 1 :] for source in _used(stage.weights)[0]}
        if moving := by_stage[number]:
            counts, has_ended = moving.totals(left, until, sorted({*moving.active, *later}))
        else:
            counts, has_ended = _steady_totals(stages[number].weights, steps, left, until, later)
        totals.append(counts)
        if has_ended:
            break
        left = [max(count - taken, 0) for count, taken in zip(left, counts, strict=True)]
    return totals


def _steady_totals(
    weights: Weights, steps: int | None, left: list[int], until: str, later: set[int]
) -> tuple[list[int], bool]:
    """As `Ramp.totals`, for a stage of `steps` steps whose weights hold. The sources `later` have a weight after it."""
    if until == "drained":
        return _drained(weights, left, steps), False
    if until == "lapped" and any(left[source] and not weights[source] for source in later):
        return counts_after(weights, steps or 0), False  # a source that is paused now has rows to give
    used, own = _used(weights)
    at_end = orders.steps_until_dry(own, [left[source] for source in used], until == "lapped")
    if steps is None or sum(at_end) < steps:
        return _spread(at_end, used, len(left)), True
    return counts_after(weights, steps), False


def _drained(weights: Weights, left: list[int], steps: int | None) -> list[int]:
    """What each source gives in `steps` steps, if the others go on when one runs out."""
    dry = set() if steps is not None else set(_used(weights)[0])
    while True:
        live = [0 if source in dry else weight for source, weight in enumerate(weights)]
        counts = counts_after(live, (steps or 0) - sum(left[s] for s in dry)) if any(live) else [0] * len(left)
        if not (short := {source for source, count in enumerate(counts) if count > left[source]}):
            return [left[source] if source in dry else count for source, count in enumerate(counts)]
        dry |= short


def _used(weights: Sequence[float]) -> tuple[list[int], Weights]:
    """The sources that have a weight, and their weights as `orders.deficit` has them."""
    used = [source for source, weight in enumerate(weights) if weight]
    total = 1 if len(used) == len(weights) else sum(weights[source] for source in used)
    return used, tuple(weights[source] / total for source in used)


def _spread(counts: Sequence[int], used: list[int], sources: int) -> list[int]:
    known = dict(zip(used, counts, strict=True))
    return [known.get(source, 0) for source in range(sources)]
