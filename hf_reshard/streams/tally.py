"""Counting the rows that each source of a blend has given, from cursors alone."""

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

Tally = Counter[str]  # rows, by the name of their source


class _Run(NamedTuple):
    """Neighbouring parts that all held the same."""

    first: int
    stop: int
    before: Tally
    each: Tally


class FinishedParts:
    """A cursor in a later pass says nothing of the earlier ones, so a reading notes each as it ends."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def note(self, number: int, tally: Tally | None) -> None:
        last = self._runs[-1] if self._runs else None
        if not tally or last and number < last.stop:
            return
        if last and (last.stop, last.each) == (number, tally):
            self._runs[-1] = last._replace(stop=number + 1)
        else:
            self._runs.append(_Run(number, number + 1, self.before(number), tally))

    def before(self, number: int) -> Tally:
        """What the parts before part `number` held, of those that were read."""
        if not (index := bisect_right(self._runs, number, key=lambda run: run.first)):
            return Tally()
        first, stop, before, each = self._runs[index - 1]
        return before + Tally({name: rows * (min(number, stop) - first) for name, rows in each.items()})
