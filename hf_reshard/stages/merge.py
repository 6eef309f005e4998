"""Several stages merged row by row: the sources of a blend, or a consumer's lanes."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_reshard.errors import DataError, naming_source
from hf_reshard.rows import Rows, interleave
from hf_reshard.sizes import MIB
from hf_reshard.stages.chunk import Chunk, Feed, Mark, joined
from hf_reshard.stages.orders import Order
from hf_reshard.stages.sequence import Sequence
from hf_reshard.stages.stage import Drawn, PassingOn, Stage, drawn_until
from hf_reshard.work.items import Counted, Lanes, Mix, Supply, Work

_MOST_STEPS, _CHUNK_BYTES = 8192, 16 * MIB  # in one chunk
_PLANNED_STEPS = 32_768  # an order is cheapest by the tens of thousands of steps


class Phase(NamedTuple):
    """A stage of a schedule, for one consumer. Sources are named by their place in the item."""

    number: int
    order: Order
    active: list[int]  # the sources that have a weight
    steps: int | None  # None for no limit


class Shortfall(NamedTuple):
    """Where a blend can no longer keep its weights."""

    dry: int | None  # the number of the source that lacked a row; None at the end of a "lapped" blend
    read: dict[int, int]  # the rows that each source has given
    left: dict[int, Work]  # of the sources that have more


@dataclass(frozen=True)
class Rules:
    """How a merge goes on."""

    phases: list[Phase]  # from the present one on
    row_bytes: float
    on_shortfall: Callable[[Shortfall], None] = lambda _: None
    stages: tuple[tuple[int, tuple[float, ...]], ...] = ()  # work that has an end keeps them, whatever changes later
    ramp: bool = False
    padding_counters: Mapping[int, Callable[[Rows], np.ndarray] | None] = field(default_factory=dict)  # by number


class MergeMark(NamedTuple):
    marks: list[Mark]  # of each source, or None if it has given no row
    read: list[int]  # the rows that each has given in this reading
    taken: list[int]  # and in this phase
    dry: frozenset[int]
    phase: int
    before: Drawn | None  # what a blend had drawn before this reading; None for lanes
    numbers: list[int]  # the sources' own
    last: int = 0  # the source that gave the row
    padding: Drawn = Counter()  # in this reading

    def made_of(self) -> list[Mark]:
        return [self.marks[self.last]]

    def drawn(self) -> Drawn:
        if self.before is None:
            return sum(map(drawn_until, self.marks), Counter())
        return self.before + Counter(dict(zip(self.numbers, self.read, strict=True))) + self.padding


class NamedSource(PassingOn):
    """A blend's source, whose errors name it."""

    def __init__(self, parent: Stage, name: str) -> None:
        super().__init__(parent)
        self._name = name

    def chunks(self) -> Iterator[Chunk]:
        with naming_source(self._name, DataError):
            yield from self.parent.chunks()


class _Source:
    """Its next rows, which wait here until the order has a step for them."""

    def __init__(self, supply: Supply, open_work: Callable[[Work], Stage]) -> None:
        self.supply, self.stage = supply, Sequence.of([supply.work, supply.again], open_work)
        self._feed = Feed(self.stage.chunks())
        self._ready: Chunk | None = None

    def fetch(self, count: int) -> int:
        """Have `count` rows ready. It says how many there are, which is fewer only at the end."""
        held = len(self._ready or ())
        if held < count and (more := self._feed.exactly(count - held)):
            self._ready = joined([self._ready, more]) if self._ready else more
        return min(len(self._ready or ()), count)

    def take(self, count: int) -> Chunk:
        ready = self._ready
        assert ready
        self._ready = ready.part(count) if count < len(ready) else None
        return ready.part(0, count)

    def owed(self, most: int) -> int:
        """How many of its next `most` rows are from its `work`, and not from `again`."""
        count, ready = self.fetch(most), self._ready
        return bisect_left(range(count), 1, key=lambda row: ready.after(row).number) if ready else 0

    def part(self, start: Mark, stop: Mark) -> Supply:
        """What it holds between two of its marks."""
        work = self.stage.work(start, stop)
        if not self.supply.again:
            return self.supply._replace(work=work)
        if start and start.number:
            return self.supply._replace(work=(), again=work)
        own = start.stage.work(start.inner, None) if start else self.supply.work
        if stop is None:
            return self.supply._replace(work=own)
        # Work that has an end is read straight through, so `Counted` keeps pack from joining the two.
        return self.supply._replace(work=(Counted(own, None), *work[len(own) :]) if stop.number else work, again=())


class Merge(Stage):
    def __init__(self, item: Mix | Lanes, rules: Rules, open_source: Callable[[int, Work], Stage], drawn: Drawn | None):
        """`open_source` is given a source's number and some of its work. `drawn` is kept up to date."""
        self._item, self._rules, self._drawn = item, rules, drawn
        self._until = item.until if isinstance(item, Mix) else "drained"
        self._sources = [_Source(supply, partial(open_source, supply.number)) for supply in item.sources]
        supplies, count = item.sources, len(item.sources)
        dry = frozenset(n for n, supply in enumerate(supplies) if supply.is_dry)
        taken = [supply.taken for supply in supplies]
        numbers = [supply.number for supply in supplies]
        before = None if drawn is None else Counter(drawn)
        self._start = MergeMark([None] * count, [0] * count, taken, dry, rules.phases[0].number, before, numbers)
        self._at = self._start

    def chunks(self) -> Iterator[Chunk]:
        looks_ahead = isinstance(self._item, Mix) and self._item.looks_ahead and self._until == "first"
        if looks_ahead and any(source.supply.taken and not source.fetch(1) for source in self._sources):
            return
        for number, phase in enumerate(self._rules.phases):
            if number:
                self._at = self._at._replace(taken=[0] * len(self._sources), dry=frozenset(), phase=phase.number)
            owing = {source for later in self._rules.phases[number:] for source in later.active}
            has_ended = yield from self._phase(phase, sorted(owing), looks_ahead)
            if has_ended:
                return

    def _phase(self, phase: Phase, owing: list[int], looks_ahead: bool) -> Generator[Chunk, None, bool]:
        """Each round plans some steps, and is cut short at one that ends a source. It returns whether all has ended."""
        size = 1
        most = int(min(max(_CHUNK_BYTES / self._rules.row_bytes, 1), _MOST_STEPS))
        planned, planning = np.empty(0, int), 1
        while live := [source for source in phase.active if source not in self._at.dry]:
            left = _PLANNED_STEPS if phase.steps is None else phase.steps - sum(self._at.taken)
            if left <= 0:
                break
            if not len(planned):
                planned = phase.order(self._at.taken, live, min(planning, left))
                planning = min(64 * planning, _PLANNED_STEPS)
            order, planned, size = planned[:size], planned[size:], min(8 * size, most)
            steps, short = self._first_shortage(order, looks_ahead)
            lapped_after = self._steps_until_lapped(order, owing) if self._until == "lapped" else None
            is_lapped = lapped_after is not None and lapped_after <= steps
            if lapped_after is not None:
                steps = min(steps, lapped_after)
            if steps:
                made = [self._chunk(order[:steps])]
                size = max(min(size, steps * _CHUNK_BYTES // (2 * made[0].data.held_bytes + 1)), 1)  # for long rows
                yield made.pop()
            if is_lapped:
                self._report(None)
                return True
            if short is not None:
                if self._until != "all":
                    self._report(short)
                if self._until == "first":
                    return True
                self._at = self._at._replace(dry=self._at.dry | {short})
                planned, planning = planned[:0], 64  # the plan had steps for that source
        return False

    def _first_shortage(self, order: np.ndarray, looks_ahead: bool) -> tuple[int, int | None]:
        """How many of the steps can be taken, and which source then has no more rows.

        With `looks_ahead`, a source that gives its very last row in these steps counts as short right after it.
        """
        extra = 1 if looks_ahead else 0
        steps, short = len(order) + extra, None
        for source, count in _counts(order).items():
            ready = self._sources[source].fetch(count + extra)
            if ready == count + extra:
                continue
            end = _nth(order, source, ready - 1) + 1 if looks_ahead and ready else _nth(order, source, ready)
            if end < steps:
                steps, short = end, source
        return min(steps, len(order)), short

    def _steps_until_lapped(self, order: np.ndarray, owing: list[int]) -> int | None:
        """After how many of the steps these sources have all given their `work`; None if they still haven't."""
        counts, steps = _counts(order), 0
        for source in owing:
            owed = self._sources[source].owed(counts.get(source, 0) + 1)
            if owed > counts.get(source, 0):
                return None
            steps = max(steps, _nth(order, source, owed - 1) + 1 if owed else 0)
        return steps

    def _chunk(self, order: np.ndarray) -> Chunk:
        parts = {source: self._sources[source].take(count) for source, count in _counts(order).items()}
        places = order if max(parts) == len(parts) - 1 else np.searchsorted(list(parts), order)
        afters = {source: part.after for source, part in parts.items()}
        counters = ((source, self._rules.padding_counters.get(self._at.numbers[source])) for source in parts)
        paddings = {source: count(parts[source].data) for source, count in counters if count}
        rows = interleave([part.data for part in parts.values()], places)
        chunk = Chunk(rows, partial(_mark, self._at, order, afters, paddings))
        before = self._at
        self._at = chunk.end
        if self._drawn is not None:
            self._drawn.update(self._at.padding - before.padding)
            self._drawn.update({self._at.numbers[source]: len(part) for source, part in parts.items()})
        return chunk

    def _report(self, short: int | None) -> None:
        at = self._at
        unread = ((source, mark) for source, mark in zip(self._sources, at.marks, strict=True) if source.fetch(1))
        left = {source.supply.number: source.part(mark, None).work for source, mark in unread}
        read = dict(zip(at.numbers, at.read, strict=True))
        self._rules.on_shortfall(Shortfall(None if short is None else at.numbers[short], read, left))

    def work(self, start: Mark, stop: Mark) -> Work:
        item, first, supplies = self._item, start or self._start, []
        for n, source in enumerate(self._sources):
            if stop is not None and stop.read[n] == first.read[n]:
                supply = Supply(source.supply.number, ())
            else:
                supply = source.part(first.marks[n], stop and stop.marks[n])
            supplies.append(supply._replace(taken=first.taken[n], is_dry=n in first.dry))
        item = replace(item, sources=tuple(supplies))
        if isinstance(item, Mix):
            until = item.until if stop is None else "all"
            item = replace(item, until=until, given=item.given + sum(first.read), stage=first.phase or None)
            if stop is not None and (stages := self._rules.stages):
                schedule = tuple((row, weights) for row, weights in stages[1:])
                item = replace(item, weights=stages[0][1], schedule=schedule, ramp=self._rules.ramp)
        return (item,)

    def row(self, before: Mark, after: Mark) -> Work:
        [item], first = self.work(before, after), before or self._start
        used = [n for n in range(len(self._sources)) if after.read[n] > first.read[n]]
        if len(used) > 1 or after.read[used[0]] > first.read[used[0]] + 1 or not isinstance(item, Mix):
            return (item,)
        [n] = used
        only = Supply(after.numbers[n], self._sources[n].stage.row(first.marks[n], after.marks[n]))
        return (Mix((only,), "all", weights=item.weights, lap=item.lap),)


def _counts(order: np.ndarray) -> dict[int, int]:
    return {source: count for source, count in enumerate(np.bincount(order).tolist()) if count}


def _nth(order: np.ndarray, source: int, n: int) -> int:
    """The step at which a source gives its row `n`."""
    return int(np.flatnonzero(order == source)[n])


def _mark(
    before: MergeMark,
    order: np.ndarray,
    afters: dict[int, Callable[[int], Mark]],
    paddings: dict[int, np.ndarray],
    row: int,
) -> MergeMark:
    marks = list(before.marks)
    read = list(before.read)
    taken = list(before.taken)
    padding = before.padding.copy() if paddings else before.padding
    for source, count in _counts(order[: row + 1]).items():
        marks[source] = afters[source](count - 1)
        read[source] += count
        taken[source] += count
        if source in paddings:
            padding["padding", before.numbers[source]] += paddings[source].item(count - 1)
    return before._replace(marks=marks, read=read, taken=taken, last=order.item(row), padding=padding)
