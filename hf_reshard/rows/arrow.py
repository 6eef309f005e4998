"""Rows in an Arrow table: from Parquet, Arrow, CSV, MDS and Megatron files, and from `pack`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.errors import DataError
from hf_reshard.rows.base import Edit, Rows, Types, handful_of
from hf_reshard.rows.dicts import DictRows
from hf_reshard.rows.edited import EditedRows
from hf_reshard.schema.arrays import UNHOLDABLE, has_dictionary, values_reader, without_dictionaries
from hf_reshard.schema.conform import Row
from hf_reshard.schema.convert import zipper
from hf_reshard.sizes import KIB, MIB

_LONG_ROW_BYTES = 128 * KIB  # such rows are not worth copying into a new order


class _Layout:
    """What follows from a table's schema alone. Finding it takes longer than reading a block, so it is kept."""

    def __init__(self, schema: pa.Schema) -> None:
        self.names, self.kinds = tuple(schema.names), schema.types
        self.compact = any(map(has_dictionary, self.kinds))
        self.nested = [n for n, kind in enumerate(self.kinds) if kind.num_fields or pa.types.is_dictionary(kind)]

    @cached_property
    def readers(self) -> dict[bool, list[Callable[[pa.Array], Iterable[Any]]]]:
        return {arrays: [values_reader(kind, arrays) for kind in self.kinds] for arrays in (False, True)}


_layouts: deque[tuple[pa.Schema, _Layout]] = deque(maxlen=16)


def _layout_of(schema: pa.Schema) -> _Layout:
    """Comparing schemas is quick, and hashing them isn't."""
    for known, layout in tuple(_layouts):
        if known.equals(schema, check_metadata=True):
            return layout
    layout = _Layout(schema)
    _layouts.appendleft((schema, layout))
    return layout


class _Measures:
    """A table's rows on average. They are measured once, for all of the table's slices."""

    def __init__(self, table: pa.Table) -> None:
        self.layout = _layout_of(table.schema)
        count = max(len(table), 1)
        self.held_bytes = table.nbytes / count
        self.row_bytes = self.held_bytes + 40 * table.num_columns  # as a dict
        self.containers = 0.0
        for number in self.layout.nested:
            for chunk in table.column(number).chunks:
                self._add(chunk, len(chunk) / count)

    def _add(self, array: pa.Array, a_row: float) -> None:
        """`a_row` is how many of `array`'s values a row has."""
        if not len(array):
            return
        if isinstance(array, pa.DictionaryArray):
            self.row_bytes += a_row * _decoded_bytes(array) / len(array)
        elif isinstance(array, pa.StructArray):
            self.containers += a_row
            for number in range(array.type.num_fields):
                self._add(array.field(number), a_row)
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            self.containers += a_row
            item = array.type.value_type
            if item.num_fields or pa.types.is_dictionary(item):
                first, last = array.offsets[0].as_py(), array.offsets[-1].as_py()
                self._add(array.values.slice(first, last - first), a_row * (last - first) / len(array))


def _decoded_bytes(array: pa.DictionaryArray) -> int:
    try:
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    except pa.ArrowNotImplementedError:  # not text or bytes
        return 8 * len(array)


def _taken(table: pa.Table, numbers: np.ndarray) -> pa.Table:
    """Arrow copies lists of numbers one number at a time. Seen as bytes, token ids are copied eight times faster."""

    def taken(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if column.num_chunks != 1 or not pa.types.is_list(column.type) or column.null_count:
            return column.take(numbers)
        lists, values = column.chunk(0), column.chunk(0).values
        if not pa.types.is_integer(values.type) or values.null_count or not len(values):
            return column.take(numbers)
        width = values.type.byte_width
        edges = pa.py_buffer((lists.offsets.to_numpy().astype(np.int64) + values.offset) * width)
        as_bytes = pa.Array.from_buffers(pa.large_binary(), len(lists), [None, edges, values.buffers()[1]])
        _, edges, data = as_bytes.take(numbers).buffers()
        offsets = (np.frombuffer(edges, np.int64, len(numbers) + 1) // width).astype(np.int32)
        values = pa.Array.from_buffers(values.type, offsets[-1], [None, data])
        return pa.ListArray.from_arrays(offsets, values, column.type)

    if not any(map(pa.types.is_list, table.schema.types)):
        return table.take(numbers)
    return pa.Table.from_arrays(list(map(taken, table.columns)), schema=table.schema)


class ArrowRows(Rows):
    """A column of repeated values may be a dictionary, and stays one until the rows are given."""

    columnar = True

    def __init__(
        self,
        table: pa.Table,
        measures: _Measures | None = None,
        numbers: np.ndarray | None = None,
        rechecks: tuple[Callable[[], None], ...] = (),
    ) -> None:
        """If a value turns out to be one that Python can't hold, one of `rechecks` raises an error that says where."""
        self._source, self._numbers, self._rechecks = table, numbers, rechecks
        self._measures = measures or _Measures(table)
        self._length = len(table if numbers is None else numbers)
        self.held_bytes = int(self._length * self._measures.held_bytes)

    def __len__(self) -> int:
        return self._length

    def held_table(self) -> pa.Table:
        # A `take` waits until here, so that rows which are never given are never copied.
        if self._numbers is not None:
            table = self._source
            if not table.num_columns or not self._length:
                self._source = table[: self._length]
            elif self._measures.held_bytes > _LONG_ROW_BYTES and not self._measures.layout.compact:
                self._source = pa.concat_tables([table.slice(number, 1) for number in self._numbers.tolist()])
            else:
                self._source = _taken(table, self._numbers)
            self._numbers = None
        return self._source

    def slice(self, start: int, stop: int) -> Rows:
        return ArrowRows(self.held_table().slice(start, stop - start), self._measures, None, self._rechecks)

    def take(self, numbers: np.ndarray) -> Rows:
        numbers = numbers if self._numbers is None else self._numbers[numbers]
        return ArrowRows(self._source, self._measures, numbers, self._rechecks)

    def dicts(self, arrays: bool = False) -> Iterator[Row]:
        layout = self._measures.layout
        if not layout.names:
            return ({} for _ in range(self._length))
        make_rows, readers = zipper(layout.names), layout.readers[arrays]
        # Each column of each batch costs a call, so a very wide table goes by more rows than a handful.
        wide = min(len(layout.names) // 16, int(8 * MIB / self._measures.row_bytes))
        batches = self.held_table().to_batches(max(self.handful, wide))

        def rows_of(batch: pa.RecordBatch) -> Iterator[Row]:
            try:
                return make_rows(list(map(call, readers, batch.columns)))
            except UNHOLDABLE as error:
                for recheck in self._rechecks:
                    recheck()
                raise DataError(f"a row has a value that Python can't hold ({error})") from None

        return chain.from_iterable(map(rows_of, batches))

    def arrow(self, types: Types) -> pa.Table:
        return without_dictionaries(self.held_table()) if self._measures.layout.compact else self.held_table()

    def narrowed(self, columns: tuple[str, ...]) -> Rows:
        if not set(columns) < set(self._measures.layout.names):
            return self
        return ArrowRows(self.held_table().select(columns), rechecks=self._rechecks)

    def compacted(self) -> Rows:
        return ArrowRows(self.held_table().combine_chunks(), self._measures, None, self._rechecks)

    def edited(self, edit: Edit) -> Rows:
        if self._measures.layout.compact:
            return EditedRows(self, edit)
        return self.process(
            lambda rows: DictRows(edit.on_dicts(rows)),
            lambda table: ArrowRows(edit.on_table(table), rechecks=self._rechecks),
        )

    @property
    def handful(self) -> int:
        return handful_of(self._measures.row_bytes, self._measures.containers)

    @property
    def family(self) -> Hashable:
        return self._measures.layout

    def joined(self, later: Sequence[ArrowRows]) -> Rows:
        parts = [self, *later]
        largest = max((part._measures for part in parts), key=lambda measures: measures.row_bytes)
        rechecks = tuple(dict.fromkeys(chain.from_iterable(part._rechecks for part in parts)))
        joined = ArrowRows(pa.concat_tables([part.held_table() for part in parts]), largest, None, rechecks)
        joined.held_bytes = sum(part.held_bytes for part in parts)
        return joined
