"""What every stage is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

from hf_reshard.stages.chunk import Chunk, Mark
from hf_reshard.work.items import Work

M = TypeVar("M")
# How many rows a blend has taken from each source, by its number; and their padding, by ("padding", that number).
Drawn = Counter[Any]


class Stage(ABC):
    """One reading of some work. It is never cut: to share its rows out, deal the work."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """Its rows. This is called once."""

    @abstractmethod
    def work(self, start: Mark, stop: Mark) -> Work:
        """What gives the rows between two of its marks, in the same order. None stands for its start, or its end.

        So `work(mark, None)` is what a saved state holds.
        """

    def row(self, before: Mark, after: Mark) -> Work:
        """As `work`, for a single row. It may leave out the rows before it that a filter dropped."""
        return self.work(before, after)


class PassingOn(Stage):
    """A stage whose rows lie where its parent's do, so that its work is its parent's too."""

    wraps_marks = False  # whether it has marks of its own, which hold the parent's as `inner`

    def __init__(self, parent: Stage) -> None:
        self.parent = parent

    def work(self, start: Mark, stop: Mark) -> Work:
        return self.parent.work(self._parents(start), self._parents(stop))

    def row(self, before: Mark, after: Mark) -> Work:
        return self.parent.row(self._parents(before), self._parents(after))

    def _parents(self, mark: Mark) -> Mark:
        return mark.inner if self.wraps_marks and mark is not None else mark


def beneath(mark: Mark, *kinds: type[M]) -> M | None:
    """The nearest mark of any of the kinds. A stage's mark holds that of the stage beneath it as `inner`."""
    while mark is not None and not isinstance(mark, kinds):
        mark = getattr(mark, "inner", None)
    return mark


def drawn_until(mark: Mark) -> Drawn:
    """What a blend beneath had taken from its sources at a mark."""
    while mark is not None and not hasattr(mark, "drawn"):
        mark = getattr(mark, "inner", None)
    return Counter() if mark is None else mark.drawn()
