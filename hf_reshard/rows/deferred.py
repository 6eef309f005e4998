"""Rows that are each made by a call of their own, as they are given: the samples of a tar file."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import call

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.conform import Row
from hf_reshard.schema.tensors import without_tensors

_HANDFUL = 64


class DeferredRows(Rows):
    def __init__(self, makers: list[Callable[[], Row]]) -> None:
        """The rows that they make may hold NumPy arrays."""
        self._makers = makers

    def __len__(self) -> int:
        return len(self._makers)

    def slice(self, start: int, stop: int) -> Rows:
        return DeferredRows(self._makers[start:stop])

    def take(self, numbers: np.ndarray) -> Rows:
        return DeferredRows([self._makers[number] for number in numbers.tolist()])

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        rows = map(call, self._makers)
        return rows if arrays else map(without_tensors, rows)

    def arrow(self, types: Types) -> pa.Table:
        return types.table_of(list(self.dicts(arrays=True)))

    def copied(self) -> Rows:
        return DeferredRows([partial(_copy_of, make) for make in self._makers])

    def edited(self, edit: Edit) -> Rows:
        return EditedRows(self, edit)

    @property
    def handful(self) -> int:
        return _HANDFUL

    def joined(self, later: Sequence[DeferredRows]) -> Rows:
        return DeferredRows(list(chain(self._makers, *(other._makers for other in later))))


def _copy_of(make: Callable[[], Row]) -> Row:
    return copy.deepcopy(make())
