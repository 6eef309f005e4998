"""Rows that are Python dicts already: what users' functions return, and what had to be decoded to be judged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types, picked
from hf_reshard.rows.encoded import EncodedRows, Locate
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import to_table


class DictRows(Rows):
    def __init__(self, rows: list[Row], shelvable: bool = False) -> None:
        self._rows, self.shelvable = rows, shelvable

    def __len__(self) -> int:
        return len(self._rows)

    def slice(self, start: int, stop: int) -> Rows:
        return DictRows(self._rows[start:stop], self.shelvable)

    def take(self, numbers: np.ndarray) -> Rows:
        return DictRows(picked(self._rows, numbers), self.shelvable)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return iter(self._rows)

    def arrow(self, types: Types) -> pa.Table:
        return to_table(self._rows, types.hints, complete=types.complete, nested=types.nested)

    def edited(self, edit: Edit) -> Rows:
        return DictRows(edit.on_dicts(self._rows))

    @property
    def handful(self) -> int:
        return max(len(self._rows), 1)

    def joined(self, later: Sequence[DictRows]) -> Rows:
        return DictRows(list(chain(self._rows, *(other._rows for other in later))))

    def shelved(self) -> Rows:
        if not self.shelvable:
            return self
        try:
            return EncodedRows(list(map(_pack, self._rows)), _UNPACKER, _nowhere)
        except (OverflowError, UnicodeError):  # an integer past 64 bits, or half a surrogate pair
            return self


class _Unpacker:
    """Decodes the rows that `DictRows.shelved` packed. They never leave this process."""

    def dicts(self, records: list[bytes], locate: Locate) -> Iterator[Row]:
        return map(_unpack, records)

    def arrow(self, records: list[bytes], locate: Locate, types: Types) -> pa.Table:
        return DictRows(list(map(_unpack, records))).arrow(types)

    def handful(self, record_bytes: float) -> int:
        return 64


_pack, _unpack, _UNPACKER = msgspec.msgpack.encode, msgspec.msgpack.Decoder().decode, _Unpacker()


def _nowhere(number: int) -> tuple[str, str]:
    return "", ""
