"""What every kind of rows can do.

Counting, skipping, blending and shuffling only move rows about, so rows stay as the reader found them: as undecoded
lines, or in Arrow. They become dicts a handful at a time, as they are given. That matters for more than memory.
Python's garbage collector tracks every row that holds a list or a dict, and thousands of them alive at once set off
full collections, which took 72% of the time on small rows with torch imported.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.schema.arrays import Misfit
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.shape import Nested
from hf_reshard.sizes import KIB

T = TypeVar("T")

_FEW_CONTAINERS = 600  # the collector runs when 700 more lists and dicts are alive than when it last did
_FEW_BYTES = 512 * KIB


class Types(NamedTuple):
    """How rows that are not in Arrow are put in it. Values that don't fit widen these types."""

    hints: Features
    complete: bool = True  # whether the hints are the columns; after a map() they are only a guess
    nested: Nested = Nested.AUTO

    def table_of(self, rows: list[Row]) -> pa.Table:
        return to_table(rows, self.hints, complete=self.complete, nested=self.nested)


class Edit(NamedTuple):
    """A change to each row by itself, such as renaming a column, spelled once for dicts and once for Arrow."""

    on_dicts: Callable[[list[Row]], list[Row]]
    on_table: Callable[[pa.Table], pa.Table]  # raises `Misfit` to leave these rows to `on_dicts`
    before: Types  # of the rows that it is given


class Rows(ABC):
    """Some rows, in order. Several are put together by `concat` and `interleave`."""

    columnar = False  # whether they are in Arrow already
    shelvable = False  # whether they are dicts that are costly to hold, and have only JSON's types, which pack
    held_bytes = 0  # where joining means copying later on, how much there is to copy

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def slice(self, start: int, stop: int) -> Rows:
        """Rows `start` to `stop`, which are within the length."""

    @abstractmethod
    def take(self, numbers: np.ndarray) -> Rows:
        """The rows with these numbers, in this order. No number comes twice."""

    @abstractmethod
    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        """The rows as Python values. With `arrays`, a list of numbers may come as a NumPy array.

        A row that can't be decoded raises when it is reached, after the rows before it.
        """

    @abstractmethod
    def arrow(self, types: Types) -> pa.Table: ...

    @abstractmethod
    def edited(self, edit: Edit) -> Rows: ...

    @property
    @abstractmethod
    def handful(self) -> int:
        """How many of them should be alive as dicts at one time."""

    @property
    def family(self) -> Hashable:
        """Rows of one family can be `joined`."""
        return type(self)

    @abstractmethod
    def joined(self, later: Sequence[Self]) -> Rows:
        """These rows, followed by others of their family. For any rows, use `concat`."""

    def strands(self) -> tuple[Sequence[Rows], np.ndarray]:
        """Rows of one family each, and for every row here the strand that it is the next row of."""
        return [self], np.zeros(len(self), np.intp)

    def narrowed(self, columns: tuple[str, ...]) -> Rows:
        """Rows with at least these of their columns, and without the others where that saves decoding them."""
        return self

    def shelved(self) -> Rows:
        """The same rows, in the form that is cheapest to keep for long."""
        return self

    def copied(self) -> Rows:
        """The same rows, to be given a second time: a user's function may change the dicts that it is given."""
        return self

    def compacted(self) -> Rows:
        """The same rows, which were joined of many parts, in the form that is quickest to `take` from."""
        return self

    def process(self, on_dicts: Callable[[list[Row]], T], on_table: Callable[[pa.Table], T]) -> T:
        """Call whichever function needs no conversion, or `on_dicts` if `on_table` raises `Misfit`."""
        if self.columnar:
            with suppress(Misfit):
                return on_table(self.held_table())
        return on_dicts(list(self.dicts()))

    def held_table(self) -> pa.Table:
        """Of columnar rows: their table, in which a column of repeated values may still be a dictionary."""
        return self.arrow(Types(Features(), complete=False))


def handful_of(row_bytes: float, containers: float) -> int:
    """For rows of this size, which hold this many lists and dicts apart from themselves."""
    return max(int(min(_FEW_BYTES / (row_bytes + 1), _FEW_CONTAINERS / (containers + 1))), 1)


def handfuls(rows: Iterator[Any], size: int) -> Iterator[list[Any]]:
    """Lists of `size` rows. If a row raises, the rows before it are still given first."""
    while True:
        some: list[Any] = []
        try:
            some.extend(islice(rows, size))
        except Exception:
            if some:
                yield some
            raise
        if not some:
            return
        yield some
