"""Rows that are each made by a call of their own, as they are given: the samples of a tar file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import call

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.conform import Row

_HANDFUL = 64


class DeferredRows(Rows):
    def __init__(self, makers: list[Callable[[], Row]]) -> None:
        self._makers = makers

    def __len__(self) -> int:
        return len(self._makers)

    def slice(self, start: int, stop: int) -> Rows:
        return DeferredRows(self._makers[start:stop])

    def take(self, numbers: np.ndarray) -> Rows:
        return DeferredRows([self._makers[number] for number in numbers.tolist()])

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return map(call, self._makers)

    def arrow(self, types: Types) -> pa.Table:
        return types.table_of(list(self.dicts()))

    def edited(self, edit: Edit) -> Rows:
        return EditedRows(self, edit)

    @property
    def handful(self) -> int:
        return _HANDFUL

    def joined(self, later: Sequence[DeferredRows]) -> Rows:
        return DeferredRows(list(chain(self._makers, *(other._makers for other in later))))
