"""Rows that are still one `bytes` each, such as lines of JSON. The garbage collector doesn't look at those."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow as pa

from hf_reshard.rows.base import Edit, Rows, Types, picked
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.conform import Row

Locate = Callable[[int], tuple[str, str]]  # for a record's number: its file, and its place there, such as "byte 12"


class RecordDecoder(Protocol):
    """Records with equal decoders can be mixed."""

    def __hash__(self) -> int: ...

    def dicts(self, records: list[bytes], locate: Locate) -> Iterator[Row]: ...

    def arrow(self, records: list[bytes], locate: Locate, types: Types) -> pa.Table: ...

    def handful(self, record_bytes: float) -> int:
        """As `Rows.handful`, for records of about this size."""


class EncodedRows(Rows):
    def __init__(self, records: list[bytes], decoder: RecordDecoder, locate: Locate) -> None:
        """`locate` is asked only about a record that is bad or unusual, so it may be slow."""
        self._records, self._decoder, self._locate = records, decoder, locate

    def __len__(self) -> int:
        return len(self._records)

    def slice(self, start: int, stop: int) -> Rows:
        locate = self._locate
        return EncodedRows(self._records[start:stop], self._decoder, lambda number: locate(start + number))

    def take(self, numbers: np.ndarray) -> Rows:
        locate = self._locate
        return EncodedRows(picked(self._records, numbers), self._decoder, lambda number: locate(int(numbers[number])))

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        return self._decoder.dicts(self._records, self._locate)

    def arrow(self, types: Types) -> pa.Table:
        return self._decoder.arrow(self._records, self._locate, types)

    def edited(self, edit: Edit) -> Rows:
        return EditedRows(self, edit)

    @property
    def handful(self) -> int:
        return self._decoder.handful(usual_size(self._records))

    @property
    def family(self) -> Hashable:
        return self._decoder

    def joined(self, later: Sequence[EncodedRows]) -> Rows:
        parts, records = [self, *later], list[bytes]()
        for part in parts:
            records += part._records
        starts, locates = [0, *accumulate(map(len, parts))], [part._locate for part in parts]

        def locate(number: int) -> tuple[str, str]:
            part = bisect_right(starts, number) - 1
            return locates[part](number - starts[part])

        return EncodedRows(records, self._decoder, locate)


def usual_size(records: list[bytes]) -> float:
    """The mean length of a few of them."""
    some = records[:: len(records) // 16 + 1]
    return sum(map(len, some)) / max(len(some), 1)
