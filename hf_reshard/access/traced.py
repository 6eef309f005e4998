"""Rows that carry their ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.rows import Edit, Rows, Types, concat, interleave
from hf_reshard.schema.conform import Row


class Traced(Rows):
    """`rows` is None where no step needs their values. Whoever needs them takes them out."""

    def __init__(self, rows: Rows | None, ids: np.ndarray) -> None:
        self.rows, self.ids = rows, ids

    @staticmethod
    def of(rows: Rows) -> Traced:
        """From such rows, which a blend or a pool may have put together."""
        if isinstance(rows, Traced):
            return rows
        parts, order = rows.strands()
        strands: list[Any] = list(parts)
        ids = np.empty(len(order), np.int64)
        ids[np.argsort(order, kind="stable")] = np.concatenate([strand.ids for strand in strands])
        return Traced(None if strands[0].rows is None else interleave([strand.rows for strand in strands], order), ids)

    def __len__(self) -> int:
        return len(self.ids)

    def _with(self, change: Callable[[Rows], Rows], ids: np.ndarray) -> Rows:
        return Traced(None if self.rows is None else change(self.rows), ids)

    def slice(self, start: int, stop: int) -> Rows:
        return self._with(lambda rows: rows.slice(start, stop), self.ids[start:stop])

    def take(self, numbers: np.ndarray) -> Rows:
        return self._with(lambda rows: rows.take(numbers), self.ids[numbers])

    def edited(self, edit: Edit) -> Rows:
        return self._with(lambda rows: rows.edited(edit), self.ids)

    def copied(self) -> Rows:
        return self._with(lambda rows: rows.copied(), self.ids)

    def compacted(self) -> Rows:
        return self._with(lambda rows: rows.compacted(), self.ids)

    def joined(self, later: Sequence[Traced]) -> Rows:
        parts: list[Any] = [self, *later]
        ids = np.concatenate([part.ids for part in parts])
        return self._with(lambda _: concat([part.rows for part in parts]), ids)

    @property
    def handful(self) -> int:
        return len(self.ids)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        raise NotImplementedError

    def arrow(self, types: Types) -> pa.Table:
        raise NotImplementedError
