"""Rows in an Arrow table: from Parquet, Arrow, CSV, MDS and Megatron files, and from `pack`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.rows.base import Edit, Rows, Types, handful_of
from hf_reshard.rows.dicts import DictRows
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.arrays import has_dictionary, without_dictionaries
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import to_rows
from hf_reshard.schema.unify import is_list


class _Measures:
    """What is known of a table's rows on average. It is found once, and shared by the table's slices."""

    def __init__(self, table: pa.Table) -> None:
        self.schema = table.schema
        count, self.compact = max(len(table), 1), False
        self.held_bytes = self.row_bytes = table.nbytes / count
        self.containers = 0.0
        for number, kind in enumerate(self.schema.types):
            if kind.num_fields or pa.types.is_dictionary(kind):
                self.compact |= has_dictionary(kind)
                for chunk in table.column(number).chunks:
                    self._add(chunk, count)
        self.row_bytes += 40 * table.num_columns  # a place in a dict

    def _add(self, array: pa.Array, count: int) -> None:
        kind = array.type
        if pa.types.is_dictionary(kind):
            self.row_bytes += _decoded_bytes(array) / count
        elif pa.types.is_struct(kind) or is_list(kind):
            self.containers += len(array) / count
            for child in array.flatten() if pa.types.is_struct(kind) else [array.flatten()]:
                self._add(child, count)

    @cached_property
    def family(self) -> bytes:
        return self.schema.serialize().to_pybytes()


def _decoded_bytes(array: pa.DictionaryArray) -> int:
    try:
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    except pa.ArrowNotImplementedError:  # not text or bytes
        return 8 * len(array)


class ArrowRows(Rows):
    """A column of repeated values may be a dictionary, and stays one until the rows are given."""

    columnar = True

    def __init__(self, table: pa.Table, measures: _Measures | None = None, numbers: np.ndarray | None = None) -> None:
        self._source, self._numbers = table, numbers
        self._measures = measures or _Measures(table)
        self._length = len(table if numbers is None else numbers)
        self.held_bytes = int(self._length * self._measures.held_bytes)

    def __len__(self) -> int:
        return self._length

    def held_table(self) -> pa.Table:
        # A `take` waits until here, so that a shuffle window is copied a part at a time and never held twice.
        if self._numbers is not None:
            table = self._source
            self._source = table.take(self._numbers) if table.num_columns else table[: self._length]
            self._numbers = None
        return self._source

    def slice(self, start: int, stop: int) -> Rows:
        return ArrowRows(self.held_table().slice(start, stop - start), self._measures)

    def take(self, numbers: np.ndarray) -> Rows:
        return ArrowRows(self._source, self._measures, numbers if self._numbers is None else self._numbers[numbers])

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        table, step = self.held_table(), self.handful
        return chain.from_iterable(to_rows(table.slice(start, step), arrays) for start in range(0, len(table), step))

    def arrow(self, types: Types) -> pa.Table:
        return without_dictionaries(self.held_table()) if self._measures.compact else self.held_table()

    def edited(self, edit: Edit) -> Rows:
        if self._measures.compact:
            return EditedRows(self, edit)
        return self.process(lambda rows: DictRows(edit.on_dicts(rows)), lambda table: ArrowRows(edit.on_table(table)))

    @property
    def handful(self) -> int:
        return handful_of(self._measures.row_bytes, self._measures.containers)

    @property
    def family(self) -> Hashable:
        return self._measures.family

    def joined(self, later: Sequence[ArrowRows]) -> Rows:
        parts = [self, *later]
        largest = max((part._measures for part in parts), key=lambda measures: measures.row_bytes)
        joined = ArrowRows(pa.concat_tables([part.held_table() for part in parts]), largest)
        joined.held_bytes = sum(part.held_bytes for part in parts)
        return joined
