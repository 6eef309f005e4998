"""Rows that are Python dicts already: what users' functions return, and what had to be decoded to be judged."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types
from hf_reshard.rows.encoded import Buffer, EncodedRows
from hf_reshard.schema.conform import WIDE, Row

_unpack = msgspec.msgpack.Decoder().decode


class DictRows(Rows):
    """A list of dicts, which are given as they are, without a copy."""

    def __init__(self, rows: list[Row], shelvable: bool = False) -> None:
        self._rows, self.shelvable = rows, shelvable

    def __len__(self) -> int:
        return len(self._rows)

    def slice(self, start: int, stop: int) -> Rows:
        return DictRows(self._rows[start:stop], self.shelvable)

    def take(self, numbers: np.ndarray) -> Rows:
        rows = self._rows
        return DictRows([rows[number] for number in numbers.tolist()], self.shelvable)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return iter(self._rows)

    def arrow(self, types: Types) -> pa.Table:
        return types.table_of(self._rows)

    def copied(self) -> Rows:
        return DictRows(copy.deepcopy(self._rows), self.shelvable)

    def edited(self, edit: Edit) -> Rows:
        return DictRows(edit.on_dicts(self._rows))

    @property
    def handful(self) -> int:
        return max(len(self._rows), 1)

    def joined(self, later: Sequence[DictRows]) -> Rows:
        return DictRows(list(chain(self._rows, *(other._rows for other in later))))

    def shelved(self) -> Rows:
        if not self.shelvable or not self._rows:
            return self
        rows, columns = self._rows, tuple[str, ...]()
        if len(rows[0]) > WIDE:  # nearly all are nulls, which are left out here and put back later
            common = set(rows[0]).intersection(*rows)
            columns = tuple(name for name in rows[0] if name in common)
            rows = [{name: v for name, v in row.items() if v is not None or name not in common} for row in rows]
        try:
            records = list(map(msgspec.msgpack.encode, rows))
        except (OverflowError, UnicodeError):  # an integer past 64 bits, or half a surrogate pair
            return self
        edges = np.cumsum([0, *map(len, records)])
        buffer = Buffer(memoryview(b"".join(records)), lambda _: ("", ""))
        return EncodedRows.of(_Unpacker(columns), buffer, edges[:-1], edges[1:], adjoining=True)


@dataclass(frozen=True)
class _Unpacker:
    """Decodes the rows that `DictRows.shelved` packed. They never leave this process, and none is bad."""

    columns: tuple[str, ...]  # those whose nulls were left out

    def dicts(self, records: EncodedRows) -> Iterator[Row]:
        rows = (_unpack(text) for _, _, text in records.texts(1))
        blank = dict.fromkeys(self.columns)
        return (blank | row for row in rows) if blank else rows

    def arrow(self, records: EncodedRows, types: Types) -> pa.Table:
        return types.table_of(list(self.dicts(records)))

    def narrowed(self, columns: tuple[str, ...]) -> _Unpacker:
        return self

    def handful(self, records: EncodedRows) -> int:
        return 64
