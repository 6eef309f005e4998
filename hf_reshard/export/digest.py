"""Telling whether a part had the same rows when it was read again, although its types may have widened."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from hf_reshard.errors import DataError


@dataclass
class Digest:
    """The number of rows so far, and a checksum of each flat column. It doesn't depend on where tables end."""

    rows: int = 0
    columns: dict[str, list[Any]] = field(default_factory=dict)  # [type, checksum], of those that kept one type
    is_whole: bool = False  # whether the part has no more rows

    def add(self, table: pa.Table, earlier: Digest | None) -> None:
        """Raises as soon as the rows are known to differ from those of the `earlier` reading."""
        if earlier and self.rows < earlier.rows <= self.rows + len(table):
            head = earlier.rows - self.rows
            self._add(table[:head])
            for name, (kind, checksum) in self.columns.items():
                earlier_kind, earlier_checksum = earlier.columns.get(name, (None, None))
                if kind == earlier_kind and checksum != earlier_checksum:
                    raise _other_rows(f"other values in {name!r}")
            table = table[head:]
        self._add(table)
        if earlier and earlier.is_whole and self.rows > earlier.rows:
            raise _other_rows(f"more than its {earlier.rows:,} rows")

    def finish(self, earlier: Digest | None) -> None:
        if earlier and self.rows < earlier.rows:
            raise _other_rows(f"{self.rows:,} rows in place of {earlier.rows:,}")
        self.is_whole = True

    def _add(self, table: pa.Table) -> None:
        if not len(table):
            return
        kinds = {column.name: str(column.type) for column in table.schema if _is_flat(column.type)}
        before: dict[str, list[Any]] = self.columns if self.rows else {name: [kind, 0] for name, kind in kinds.items()}
        self.columns = {
            name: [kind, _checksum(table[name], checksum)]
            for name, (kind, checksum) in before.items()
            if kinds.get(name) == kind
        }
        self.rows += len(table)


def _is_flat(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary()) or pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _checksum(column: pa.ChunkedArray, so_far: int) -> int:
    for chunk in column.chunks:
        values = chunk.drop_null()
        if not len(values):
            continue
        if values.type in (pa.string(), pa.binary()):
            _, offsets, data = values.buffers()
            ends = np.frombuffer(offsets, np.int32)[values.offset :]
            so_far = crc32(memoryview(data or b"")[ends[0] : ends[len(values)]], so_far)
        else:
            so_far = crc32(values.to_numpy().tobytes(), so_far)
    return so_far


def _other_rows(what: str) -> DataError:
    return DataError(
        f"a late type made the export read a part again, and it then had {what}. A function keeps state, or is "
        "random: make it deterministic, or state the types with features= so that one reading is enough"
    )
