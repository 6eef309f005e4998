"""Weights that move in a straight line.

How many rows each source has given at any row of the whole blend follows from a formula, so every consumer knows it
without running the others' steps. In a round, each consumer gives one row. The formula says how many of those are from
each source, and the consumers share them out by their numbers.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_reshard.stages.orders import Order
from hf_reshard.work.shares import golden_step

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread most evenly around a circle
_MOST_COUNTS = 2**18  # that are worked out at a time


class Ramp(NamedTuple):
    first: tuple[float, ...]  # the weights at its first row
    last: tuple[float, ...]  # and just after its last
    length: int  # in rows of the whole blend

    @property
    def active(self) -> list[int]:
        return [source for source, ends in enumerate(zip(self.first, self.last, strict=True)) if any(ends)]

    def weights_at(self, row: int) -> tuple[float, ...]:
        return tuple(a + (b - a) * row / self.length for a, b in zip(self.first, self.last, strict=True))

    def among(self, live: Sequence[int]) -> "Ramp":
        """Once the other sources have run out."""
        if len(live) == len(self.active) and math.isclose(sum(self.first) + sum(self.last), 2):
            return self
        first, last = (np.where(np.isin(range(len(end)), live), end, 0.0) for end in (self.first, self.last))
        first, last = first if first.any() else last, last if last.any() else first
        return Ramp(tuple(first / first.sum()), tuple(last / last.sum()), self.length)

    def counts(self, rows: int) -> np.ndarray:
        """What each source gives to the first `rows` rows."""
        return self._counts(np.array([rows]))[:, 0]

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        """The same for many numbers of rows, with a line for each source. No count ever falls as the rows rise."""
        found = np.zeros((len(self.first), len(rows)), np.int64)
        groups = [(self.active, rows)]
        while groups:  # each is halved, so a source's count is rounded only a few times
            sources, given = groups.pop()
            if len(sources) == 1:
                found[sources[0]] = given
                continue
            half = sources[: len(sources) // 2]
            of_half = np.floor(self._due(half, self._row_at_which_due(sources, given)) + 0.5).astype(np.int64)
            groups += [(half, of_half), (sources[len(half) :], given - of_half)]
        return found

    def _line(self, sources: list[int]) -> tuple[float, float]:
        """Their weight together at the first row, and what it gains with each row."""
        first, last = (sum(end[source] for source in sources) for end in (self.first, self.last))
        return first, (last - first) / self.length

    def _due(self, sources: list[int], row: np.ndarray) -> np.ndarray:
        weight, gain = self._line(sources)
        return row * (weight + gain * row / 2)

    def _row_at_which_due(self, sources: list[int], due: np.ndarray) -> np.ndarray:
        """The inverse of `_due`."""
        weight, gain = self._line(sources)
        weight_there = np.sqrt(np.maximum(weight**2 + 2 * gain * due, 0))
        return np.minimum(2 * due / np.maximum(weight + weight_there, 1e-300), self.length)

    def order(self, start: int, place: int, consumers: int) -> Order:
        """For the consumer that gives the ramp's rows `start + place`, `start + place + consumers`, and so on."""

        def order(taken: Sequence[int], live: Sequence[int], steps: int) -> np.ndarray:
            rounds = sum(taken) + np.arange(min(steps, _MOST_COUNTS // len(self.first) + 1) + 1)
            edges = np.minimum(start + rounds * consumers, self.length)
            rows = np.diff(self.among(live)._counts(edges))
            sizes = np.diff(edges)
            # A round's rows lie around a circle, source by source. Neighbouring consumers take theirs far apart, and
            # all move on from round to round, so that each of them has the weights too.
            turned = (rounds[:-1] * _GOLDEN % 1 * sizes).astype(np.int64)
            own = (np.where(sizes == consumers, place * golden_step(consumers), place) + turned) % sizes
            return (np.cumsum(rows, axis=0) > own).argmax(axis=0)

        return order

    def totals(self, left: Sequence[int], until: str, owing: Sequence[int]) -> tuple[list[int], bool]:
        """What a lone consumer takes from sources that have `left` rows, and whether the blend ends meanwhile.

        `until` is as in `Mix`, and `owing` are the sources that have a weight now or later.
        """
        rows, has = range(self.length + 1), np.array(left)
        if until == "lapped":
            end = bisect_left(rows, True, key=lambda row: all((self.counts(row) >= has)[list(owing)]))
            return self.counts(min(end, self.length)).tolist(), end <= self.length
        taken, row, live = np.zeros(len(left), np.int64), 0, self.active
        while live:
            ramp = self.among(live)
            ahead = taken - ramp.counts(row)
            row = ramp._last_row_within(has - ahead, row)
            taken = ahead + ramp.counts(row)
            if row == self.length or until == "first":
                return taken.tolist(), row < self.length
            live = [source for source in live if (ahead + ramp.counts(row + 1) <= has)[source]]
        return taken.tolist(), False

    def _last_row_within(self, most: np.ndarray, start: int) -> int:
        return bisect_left(range(self.length + 1), True, start, key=lambda row: any(self.counts(row) > most)) - 1
