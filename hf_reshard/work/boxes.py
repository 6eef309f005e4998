"""The arithmetic of a shuffle. Saved states rest on `unit_order` and `keys_of`, so their results must never change.

A source is cut in *units*, which are permuted, and each unit in *slices*. Every row has a random *key*. A *pool* holds
the next slices of the units that are open, and gives its rows in the order of their keys:

                 units, permuted
               0   1   2   3   4   5
    slices   | # | # | # |   |   |   |      # given
       |     | + | + | + |   |   |   |      + the pool, of which the rows with small keys are given
       v     |   |   |   |   |   |   |

So what is left is three *boxes*: the larger keys of the pool, the later slices of units 0 to 2, and units 3 to 5.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hf_reshard.seeds import derive, hashes, mixed

Range = tuple[int, int]  # from the first number up to the second
SLICES = 2**16  # in a unit
KEYS = 2**52  # JSON tools keep numbers of this size exact
ALL_SLICES, ALL_KEYS = (0, SLICES), (0, KEYS)
_ANY = (0, 2**62)
_LOW_BITS = 2**64 - 1
_ODD = 0xD1342543DE82EF95


class Box(NamedTuple):
    """The rows that lie in all three ranges. Units are numbered in their permuted order."""

    units: Range
    slices: Range = ALL_SLICES
    keys: Range = ALL_KEYS

    @property
    def is_empty(self) -> bool:
        return any(lo >= hi for lo, hi in self)

    @property
    def is_whole(self) -> bool:
        return self.slices == ALL_SLICES and self.keys == ALL_KEYS

    @property
    def part_of_a_unit(self) -> float:
        """How much it holds of each of its units."""
        return length(self.slices) / SLICES * length(self.keys) / KEYS


Boxes = tuple[Box, ...]


def length(numbers: Range) -> int:
    return numbers[1] - numbers[0]


def common(one: Range, other: Range) -> Range:
    return max(one[0], other[0]), min(one[1], other[1])


def clipped(boxes: Iterable[Box], units: Range = _ANY, slices: Range = _ANY, keys: Range = _ANY) -> Boxes:
    """What the boxes have within some units, slices or keys."""
    near = (box for box in boxes if box.units[0] < units[1] and units[0] < box.units[1])
    found = (Box(common(box.units, units), common(box.slices, slices), common(box.keys, keys)) for box in near)
    return tuple(box for box in found if not box.is_empty)


def tidied(boxes: Iterable[Box]) -> Boxes:
    """The same rows in fewer boxes. Those that were begun come first, since their files may still be open."""
    longer: list[Box] = []
    for box in sorted(boxes, key=lambda box: (box.units, box.keys, box.slices)):
        last = longer[-1] if longer else None
        if last and (last.units, last.keys, last.slices[1]) == (box.units, box.keys, box.slices[0]):
            longer[-1] = last._replace(slices=(last.slices[0], box.slices[1]))
        else:
            longer.append(box)
    found: list[Box] = []
    for box in sorted(longer, key=lambda box: (box.keys == ALL_KEYS, box.is_whole, box.units, box.slices)):
        _append(found, box)
    return tuple(found)


def _append(boxes: list[Box], box: Box) -> None:
    """It joins the last box if it goes on with that one's units."""
    last = boxes[-1] if boxes else None
    if last and last.units[1] == box.units[0] and (last.slices, last.keys) == (box.slices, box.keys):
        boxes[-1] = last._replace(units=(last.units[0], box.units[1]))
    else:
        boxes.append(box)


def joined_pools(pools: Iterable[Boxes]) -> Boxes:
    """Few boxes with the same rows, from which `next_pool` usually makes these pools again."""
    boxes: list[Box] = []
    going_on: dict[tuple[Range, int, Range], int] = {}  # a box's number, by its units, its next slice and its keys
    for box in (box for pool in pools for box in pool):
        number = going_on.pop((box.units, box.slices[0], box.keys), len(boxes))
        if number == len(boxes):
            boxes.append(box)
        else:
            boxes[number] = box._replace(slices=(boxes[number].slices[0], box.slices[1]))
        going_on[box.units, box.slices[1], box.keys] = number
    found: list[Box] = []
    for box in boxes:
        _append(found, box)
    return tuple(found)


def next_pool(boxes: Sequence[Box], places: int, slices: int) -> tuple[Boxes, Boxes]:
    """A pool of about `slices` slices from the first boxes, and the boxes that are then left.

    It opens `places` units, or more where they fit in it whole.
    """
    if sum(length(box.units) * length(box.slices) for box in boxes) <= slices:
        return tuple(boxes), ()
    chosen, passed, waiting = list[Box](), list[Box](), list(reversed(boxes))
    units, held = set[int](), 0
    while waiting:
        box = waiting[-1]
        first, stop = box.units
        room = max(places - len(units), (slices - held) // length(box.slices))
        middle = min(first + room, stop)
        if room <= 0:
            break
        if not units.isdisjoint(range(first, middle)):  # a unit is read at one place at a time
            passed.append(waiting.pop())
            continue
        waiting[-1:] = [box._replace(units=(middle, stop))] if middle < stop else []
        chosen.append(box._replace(units=(first, middle)))
        units.update(range(first, middle))
        held += (middle - first) * length(box.slices)
    depth = SLICES if held <= slices else max(slices // len(units), 1)
    pool = [box._replace(slices=common(box.slices, (0, box.slices[0] + depth))) for box in chosen]
    later = [box._replace(slices=(box.slices[0] + depth, box.slices[1])) for box in chosen]
    return tuple(pool), (*(box for box in later if not box.is_empty), *passed, *reversed(waiting))


@lru_cache(maxsize=64)
def unit_order(seed: int, count: int) -> np.ndarray:
    """A random permutation in which any run of neighbours is spread evenly over the files.

    So each consumer's share, and each pool, is a fair cross-section even of sorted data. The lowest bit of a unit's
    number picks a half of the files, the next a half of that, and so on, with a coin tossed for each choice.
    """
    numbers, points = np.arange(count), np.zeros(count, np.int64)
    for bit in range(max(count - 1, 1).bit_length()):
        coins = (hashes(derive(seed, bit), 2**bit) >> np.uint64(63)).astype(np.int64)
        points = (points << 1) | (((numbers >> bit) & 1) ^ coins[numbers % 2**bit])
    return np.argsort(np.argsort(points))


def short_key(given: int, following: int) -> int:
    """A cut between two rows' keys that takes few digits to write."""
    zeros = max((given ^ following).bit_length() - 1, 0)
    return (following >> zeros) << zeros


def folded(first: int, offsets: np.ndarray) -> np.ndarray:
    """The positions `first + offsets` in 64 bits each, for `keys_of`."""
    low = offsets + np.uint64(first & _LOW_BITS)
    high = (low < offsets) + np.uint64(first >> 64)
    return low + high * np.uint64(_ODD)


def keys_of(seed: int, folded_positions: np.ndarray) -> np.ndarray:
    return (mixed(mixed(folded_positions) + np.uint64(seed)) >> np.uint64(12)).astype(np.int64)
