"""Rows with an edit that waits until their values are asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types, handfuls
from hf_reshard.schema.arrays import Misfit
from hf_reshard.schema.conform import Row


class EditedRows(Rows):
    """Other rows, and an `Edit` that is made as they are decoded."""

    def __init__(self, rows: Rows, edit: Edit) -> None:
        self._rows, self._edit = rows, edit
        self.held_bytes = rows.held_bytes

    def __len__(self) -> int:
        return len(self._rows)

    def slice(self, start: int, stop: int) -> Rows:
        return EditedRows(self._rows.slice(start, stop), self._edit)

    def take(self, numbers: np.ndarray) -> Rows:
        return EditedRows(self._rows.take(numbers), self._edit)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return chain.from_iterable(map(self._edit.on_dicts, handfuls(self._rows.dicts(arrays), self.handful)))

    def arrow(self, types: Types) -> pa.Table:
        try:
            return self._edit.on_table(self._rows.arrow(self._edit.before))
        except Misfit:
            return types.table_of(list(self.dicts()))

    def copied(self) -> Rows:
        return EditedRows(self._rows.copied(), self._edit)

    def edited(self, edit: Edit) -> Rows:
        return EditedRows(self, edit)

    @property
    def handful(self) -> int:
        return self._rows.handful

    @property
    def family(self) -> Hashable:
        return id(self._edit), self._rows.family

    def joined(self, later: Sequence[EditedRows]) -> Rows:
        return EditedRows(self._rows.joined([other._rows for other in later]), self._edit)
