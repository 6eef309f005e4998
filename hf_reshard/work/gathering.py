"""Putting consumers' work together again, so that it stays small however often it is dealt."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from hf_reshard.formats.base import Interval
from hf_reshard.work.boxes import tidied
from hf_reshard.work.dealing import one_pass
from hf_reshard.work.finder import Finder
from hf_reshard.work.items import (
    Buffered,
    Even,
    Excerpt,
    Inside,
    Item,
    Lanes,
    Mix,
    Padding,
    Passes,
    Quota,
    Shuffled,
    Spare,
    Stretches,
    Supply,
    Trimmed,
    Work,
)
from hf_reshard.work.shares import Share, Turn
from hf_reshard.work.shuffling import Mixing, shuffled

# A consumer of an endless dataset that lags further behind the others leaves the rest of its passes out.
_MOST_OWED_PASSES = 8
_BEGUN = -1  # as a `lap`: groups and documents that were begun come before all else


def gathered(finder: Finder, work: Iterable[Item]) -> Work:
    """The same rows in few items, the earliest pass first. `work` is several consumers', end to end."""
    items = _with_common_passes(finder, [item for item in work if not isinstance(item, Padding)])
    items = [replace(item, lap=_BEGUN) if isinstance(item, Excerpt | Trimmed) else item for item in items]
    families: dict[Hashable, list[Item]] = {}
    for number, item in enumerate(sorted(items, key=_due)):
        family = _family(item)
        key = number if family is None else (type(item).__name__, item.level, item.lap, family)
        families.setdefault(key, []).append(item)
    return tuple(one for items in families.values() for one in _merged(finder.at(items[0].level), items))


def _due(item: Item) -> tuple[bool, int, bool]:
    is_passes = isinstance(item, Passes)
    return isinstance(item, Spare), max(item.lap, item.first) if isinstance(item, Passes) else item.lap, is_passes


def _family(item: Item) -> Hashable:
    """Items of one kind and family can be merged. None for an item that stays as it is."""
    match item:
        case Shuffled():
            return item.grid
        case Mix():
            return item.until, item.weights, item.schedule, item.ramp
        case Inside():
            return item.source
        case Even() | Quota():
            return item.is_take
        case Stretches() | Lanes() | Buffered() | Spare():
            return True
    return None


def _merged(finder: Finder, items: Sequence[Any]) -> Work:
    first = items[0]
    match first:
        case Stretches():
            return tuple(replace(first, intervals=run) for run in ascending(one for i in items for one in i.intervals))
        case Shuffled():
            return (first.with_boxes(tidied(box for item in items for box in item.all_boxes)),)
        case Mix():
            row = max(item.row for item in items) + sum(item.given for item in items)
            return (replace(first, sources=_supplies(finder, items), row=row, turn=Turn(), given=0, stage=None),)
        case Lanes():
            return (replace(first, sources=tuple(sorted((one for i in items for one in i.sources), key=_number))),)
        case Inside():
            return (replace(first, work=gathered(finder.source(first.source), _inner(items))),)
        case Even() | Quota():
            return (replace(first, work=gathered(finder, _inner(items)), rows=sum(item.rows for item in items)),)
        case Buffered():
            return (replace(first, work=gathered(finder, _inner(items)), buffers=max(i.buffers for i in items)),)
        case Spare():
            return (replace(first, work=tuple(_inner(items))),)
    return tuple(items)


def _inner(items: Sequence[Any]) -> list[Item]:
    return [inner for item in items for inner in item.work]


def _number(source: Supply) -> int:
    return source.number


def _supplies(finder: Finder, mixes: Sequence[Mix]) -> tuple[Supply, ...]:
    by_number: dict[int, list[Supply]] = {}
    for source in (source for mix in mixes for source in mix.sources):
        by_number.setdefault(source.number, []).append(source)
    found = []
    for number, own in sorted(by_number.items()):
        again = gathered(finder.source(number), (item for one in own for item in one.again))
        found.append(Supply(number, gathered(finder.source(number), _inner(own)), again))
    return tuple(found)


def joined_parts(work: Work) -> Work:
    """Neighbouring parts of one work, in fewer items."""
    found: list[Item] = []
    for item in work:
        last = found[-1] if found and (found[-1].level, found[-1].lap) == (item.level, item.lap) else None
        if isinstance(last, Stretches) and isinstance(item, Stretches) and _comes_before(last, item):
            [tail] = ascending(last.intervals[-1:] + item.intervals)
            found[-1] = replace(last, intervals=last.intervals[:-1] + tail)
        elif isinstance(last, Shuffled) and isinstance(item, Shuffled) and last.grid == item.grid:
            found[-1] = last.with_boxes(tidied(last.all_boxes + item.all_boxes))
        elif isinstance(last, Inside) and isinstance(item, Inside) and last.source == item.source:
            found[-1] = replace(last, work=joined_parts(last.work + item.work))
        else:
            found.append(item)
    return tuple(found)


def _comes_before(one: Stretches, other: Stretches) -> bool:
    return one.intervals[-1][1] <= other.intervals[0][0]


def ascending(intervals: Iterable[Interval]) -> list[tuple[Interval, ...]]:
    """Sorted runs in which no two intervals touch. There is only one, unless some rows are there twice."""
    runs: list[list[Interval]] = []
    for lo, hi in sorted(intervals):
        run = next((run for run in runs if run[-1][1] <= lo), None)
        if run is None:
            runs.append([(lo, hi)])
        elif run[-1][1] == lo:
            run[-1] = run[-1][0], hi
        else:
            run.append((lo, hi))
    return list(map(tuple, runs))


def _with_common_passes(finder: Finder, items: list[Item]) -> list[Item]:
    """Passes that no consumer has begun become whole again. Those that some still owe are spelt out.

    pass        0        1        2
    rank 0  ########  ####----  ........      # given    - in its work already
    rank 1  ######--  ++++++++  ........      + owed     . whole again
    """
    found = [item for item in items if not isinstance(item, Passes)]
    groups: dict[Hashable, list[Passes]] = {}
    for item in items:
        if isinstance(item, Passes):
            groups.setdefault((item.level, item.lap, item.work, item.stop, item.rows), []).append(item)
    endless: list[Passes] = []
    for group in groups.values():
        own, stop = finder.at(group[0].level), group[0].stop
        if stop is not None:
            found += _finite_passes(own, group, stop)
            continue
        common = max(item.first for item in group)
        for item in group:
            found += _spelt_out(own, item, min(common, item.first + _MOST_OWED_PASSES))
        # Levels on which all agree, as they do on a `shard`, aren't this job's to deal.
        endless.append(_made_whole(own, group[0], common, _common_levels([item.share for item in group])))
    if endless:  # each rank may have repeated rows of its own, and no consumer could read two endless items
        found.append(replace(endless[0], work=tuple(_inner(endless)), first=max(item.first for item in endless)))
    return found


def _finite_passes(finder: Finder, group: list[Passes], stop: int) -> list[Item]:
    """`group` holds consumers' shares of the same passes. Without every consumer's, all are spelt out."""
    shares = {item.share for item in group}
    if shares == {()}:
        return list(group)
    is_complete = len(shares) == len(group) == Turn.of(group[0].share).consumers
    common = max(item.first for item in group) if is_complete else stop
    owed = [one for item in group for one in _spelt_out(finder, item, common)]
    return [*owed, _made_whole(finder, group[0], common, ())] if common < stop else owed


def _spelt_out(finder: Finder, item: Passes, stop: int) -> list[Item]:
    """Its passes before `stop`, as plain work."""
    return [one for number in range(item.first, stop) for one in one_pass(finder, item, number)]


def _made_whole(finder: Finder, item: Passes, first: int, share: Share) -> Passes:
    if not item.then_shuffled or share:
        return replace(item, first=first, share=share)
    # The next consumers' shares may as well be spread over the files.
    mixed = shuffled(finder, item.work, Mixing(*item.then_shuffled))
    return replace(item, first=first, share=(), work=mixed, then_shuffled=())


def _common_levels(shares: list[Share]) -> Share:
    by_level = zip(*shares, strict=False)
    return tuple(levels[0] for levels in takewhile(lambda levels: len(set(levels)) == 1, by_level))
