"""Measuring work in stored bytes, and cutting it at fractions of that. No row is read for it."""

from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from hf_reshard.formats.base import Interval
from hf_reshard.source.space import CutPolicy, apart_from_rows, between
from hf_reshard.work.boxes import SLICES, Box, Boxes, clipped, length, tidied
from hf_reshard.work.finder import Finder
from hf_reshard.work.items import (
    Counted,
    Excerpt,
    Inside,
    Item,
    Lanes,
    Mix,
    Padding,
    Passes,
    Shuffled,
    Spare,
    Stretches,
    Trimmed,
    Work,
    Wrapper,
    with_sources,
)
from hf_reshard.work.shares import Turn

_HALF = Fraction(1, 2)
_WHOLE_UNITS_A_SHARE = 64  # with as many, a share of plain text is cut between units; else within one


def size_of(finder: Finder, work: Work) -> int:
    """Of endless work, the size of a pass or so."""
    return sum(_size(finder.at(item.level), item) for item in work)


def _size(finder: Finder, item: Item) -> int:
    match item:
        case Stretches():
            return sum(finder.space.size(*interval) for interval in item.intervals)
        case Shuffled():
            units = finder.units(item)
            whole_units = sum(length(box.units) * box.part_of_a_unit for box in item.all_boxes)
            return int(units.unit_size * units.density * whole_units)
        case Mix():
            return sum(size_of(finder.source(source.number), source.work) for source in item.sources)
        case Lanes():
            return sum(size_of(finder, source.work) for source in item.sources)
        case Inside():
            return size_of(finder.source(item.source), item.work)
        case Passes():
            passes = 1 if item.stop is None else item.stop - item.first
            return size_of(finder, item.work) * passes // Turn.of(item.share).consumers
        case Counted(rows=int(rows)):
            size = rows * finder.size_estimate().row
            return size if item.is_exact else min(size, size_of(finder, item.work))
        case Excerpt():
            return size_of(finder, item.work) * (item.stop - item.start) // item.made
        case Trimmed() | Spare() | Padding():
            return 0
    assert isinstance(item, Wrapper)
    return size_of(finder, item.work)


def cut(finder: Finder, work: Work, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Work:
    """The items are laid end to end. Cuts with one policy meet exactly, so neighbouring parts share no row."""
    if len(work) == 1:
        return _part(finder.at(work[0].level), work[0], lo, hi, policy)
    sizes = [size_of(finder, (item,)) for item in work]
    parts = zip(work, _parts_of(sizes, lo, hi), strict=True)
    return tuple(one for item, own in parts if own for one in _part(finder.at(item.level), item, *own, policy))


def _parts_of(sizes: list[int], lo: Fraction, hi: Fraction) -> list[tuple[Fraction, Fraction] | None]:
    """For things of these sizes, laid end to end: the part of each that lies between two fractions of all."""
    sizes = [max(size, 1) for size in sizes]
    first, last = (between(0, sum(sizes), fraction) for fraction in (lo, hi))
    found: list[tuple[Fraction, Fraction] | None] = []
    for size, end in zip(sizes, accumulate(sizes), strict=True):
        start = max(first - (end - size), 0)
        stop = min(last - (end - size), size)
        found.append((Fraction(start, size), Fraction(stop, size)) if start < stop else None)
    return found


def _part(finder: Finder, item: Item, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Work:
    if (lo, hi) == (0, 1):
        return (item.with_boxes(item.all_boxes) if isinstance(item, Shuffled) else item,)
    match item:
        case Stretches():
            return _of_stretches(finder, item, lo, hi, policy)
        case Shuffled():
            boxes = _of_boxes(finder, item, lo, hi, policy)
            return (item.with_boxes(boxes),) if boxes else ()
        case Inside():
            inner = cut(finder.source(item.source), item.work, lo, hi, policy)
            return (replace(item, work=inner),) if inner else ()
        case Counted():
            rows = finder.count((item,))
            return finder.between((item,), between(0, rows, lo), between(0, rows, hi), limit=rows)
        case Excerpt() if not item.unread and _size(finder, item) > policy.size:
            start, stop = (between(item.start, item.stop, fraction) for fraction in (lo, hi))
            return (replace(item, start=start, stop=stop),) if start < stop else ()
        case Excerpt() | Trimmed():  # it moves whole
            return (item,) if lo <= _HALF < hi else ()
        case Spare() | Padding():
            return ()
        # `dealing` has a rule of its own for the rest. Only a sample cuts them so.
        case Mix():
            return (with_sources(item, lambda n, work: cut(finder.source(n), work, lo, hi, policy)),)
        case Lanes():
            return (with_sources(item, lambda _, work: cut(finder, work, lo, hi, policy)),)
    assert isinstance(item, Wrapper)
    return (replace(item, work=cut(finder, item.work, lo, hi, policy)),)


def _of_stretches(finder: Finder, item: Stretches, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Work:
    def part(interval: Interval, first: Fraction, last: Fraction) -> Interval:
        start, stop = space.cut(*interval, first, last, policy)
        return apart_from_rows(start, interval), apart_from_rows(stop, interval)

    space = finder.space
    if len(item.intervals) == 1:
        found = [part(item.intervals[0], lo, hi)]
    else:
        parts = zip(item.intervals, _parts_of([space.size(*one) for one in item.intervals], lo, hi), strict=True)
        found = [part(interval, *own) for interval, own in parts if own]
    intervals = tuple((start, stop) for start, stop in found if start < stop)
    return (replace(item, intervals=intervals),) if intervals else ()


def _of_boxes(finder: Finder, item: Shuffled, lo: Fraction, hi: Fraction, policy: CutPolicy) -> Boxes:
    """Units that were begun are cut apart from the others, so that every consumer has some open, and soon ends them."""
    units = finder.units(item)
    whole_size = policy.size if units.space.size_estimate().unit else policy.size // _WHOLE_UNITS_A_SHARE
    found: list[Box] = []
    for is_whole in (False, True):
        boxes = [box for box in item.all_boxes if box.is_whole == is_whole]
        if not boxes:
            continue
        weights = np.zeros(item.grid.units)
        for box in boxes:
            weights[slice(*box.units)] += box.part_of_a_unit
        weights *= units.relative_sizes()
        start, stop = (_point(boxes, weights, at, whole_size / (units.unit_size * units.density)) for at in (lo, hi))
        found += _between_points(boxes, start, stop)
    return tidied(found)


def _point(boxes: list[Box], weights: np.ndarray, fraction: Fraction, whole: float) -> tuple[int, int]:
    """The unit and slice at a fraction of the boxes' size. A unit that weighs up to `whole` is not cut."""
    if fraction in (0, 1):
        return int(fraction) * len(weights), 0
    ends = np.cumsum(weights)
    target = ends[-1] * float(fraction)
    unit = min(int(np.searchsorted(ends, target, "right")), len(weights) - 1)
    inside = min(max(1 - (ends[unit] - target) / weights[unit], 0.0), 1.0)
    if weights[unit] <= whole:
        return unit + round(inside), 0
    own = clipped(boxes, units=(unit, unit + 1))
    first = min(box.slices[0] for box in own)
    last = max(box.slices[1] for box in own)
    return unit, first + round(inside * (last - first))


def _between_points(boxes: list[Box], start: tuple[int, int], stop: tuple[int, int]) -> Boxes:
    (first_unit, first_slice), (last_unit, last_slice) = start, stop
    if first_unit == last_unit:
        return clipped(boxes, units=(first_unit, first_unit + 1), slices=(first_slice, last_slice))
    return (
        *clipped(boxes, units=(first_unit, first_unit + 1), slices=(first_slice, SLICES)),
        *clipped(boxes, units=(first_unit + 1, last_unit)),
        *clipped(boxes, units=(last_unit, last_unit + 1), slices=(0, last_slice)),
    )
