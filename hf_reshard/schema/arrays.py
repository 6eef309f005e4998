"""Conform Arrow arrays and tables to a schema, widening it for what doesn't fit."""

from collections.abc import Callable, Container, Iterable
from functools import lru_cache, partial
from itertools import chain
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Features

from hf_reshard.errors import DataError
from hf_reshard.schema import jsontext
from hf_reshard.schema.shape import Nested, Shape, fits_float, integer_marks, merged
from hf_reshard.schema.tensors import tensor_type, tensors_of
from hf_reshard.schema.unify import features_of, is_list, portable, shape_of, time_facts, unify

UNHOLDABLE = (OverflowError, UnicodeDecodeError)  # what pyarrow raises for a year past 9999, or for broken text


class Misfit(ValueError):
    """An array can't take a type without a value changing."""


def conform_table(table: pa.Table, schema: pa.Schema, *, keep_dictionaries: bool = False) -> pa.Table:
    """`table` with exactly `schema`'s columns. Raises `Misfit`, with the column's name, if a value would change.

    With `keep_dictionaries`, text and bytes that are dictionary-encoded stay so.
    """
    if table.schema.equals(schema):
        return table.replace_schema_metadata(schema.metadata) if len(schema) else table
    present, columns = dict(zip(table.column_names, table.columns, strict=True)), []
    if keep_dictionaries and (encoded := {name for name, found in present.items() if has_dictionary(found.type)}):
        fields = [f.with_type(_encoded_like(present[f.name].type, f.type)) if f.name in encoded else f for f in schema]
        schema = pa.schema(fields, schema.metadata)
    for column in schema:
        try:
            chunks = present[column.name].chunks if column.name in present else [pa.nulls(len(table))]
            columns.append(pa.chunked_array([conform_array(chunk, column.type) for chunk in chunks], column.type))
        except (Misfit, pa.ArrowException):
            raise Misfit(column.name) from None
    return pa.Table.from_arrays(columns, schema=schema) if columns else table.select([])


def table_without_columns(rows: int) -> pa.Table:
    return pa.table({"": pa.nulls(rows)}).select([])


def conform_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`array` as type `kind`. Raises `Misfit`, or what pyarrow does, if a value would change."""
    have = array.type
    if have == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(kind, pa.JsonType):
        return json_array(values_of(array))
    if isinstance(have, pa.BaseExtensionType) and not isinstance(have, pa.JsonType):
        return conform_array(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, conform_array(array, kind.storage_type))
    if pa.types.is_dictionary(have) and pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices, conform_array(array.dictionary, kind.value_type))
    if pa.types.is_dictionary(have):
        return conform_array(array.dictionary_decode(), kind)
    if pa.types.is_run_end_encoded(have):
        return conform_array(pc.run_end_decode(array), kind)
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(have) and pa.types.is_struct(kind):
        children = dict(zip(have.names, array.flatten(), strict=True))
        if not children.keys() <= set(kind.names):
            raise Misfit
        arrays = [conform_array(children.get(child.name, pa.nulls(len(array))), child.type) for child in kind]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=mask)
    if is_list(kind) and is_list(portable(have)):
        if pa.types.is_map(have):
            entries = pa.StructArray.from_arrays(array.values.flatten(), ["key", "value"])
            array = pa.ListArray.from_arrays(pc.add(array.offsets, pa.scalar(0, pa.int32())), entries, mask=mask)
        lengths = array.value_lengths().fill_null(0).cast(pa.int64())
        offsets = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(lengths)])
        items = conform_array(array.flatten(), kind.value_type)
        return pa.LargeListArray.from_arrays(offsets, items, mask=mask).cast(kind)
    if pa.types.is_integer(have) and kind == pa.float64():
        exact = "inexact" not in _integer_facts(array)
        return array.cast(kind, safe=not exact)
    if _family(have) != _family(kind) or (pa.types.is_floating(kind) and have.bit_width > kind.bit_width):
        raise Misfit
    return array.cast(kind)


def _family(kind: pa.DataType) -> Any:
    """The same for types that differ only in width or unit: all integers, all floats, all times with a zone."""
    name = str(portable(kind)).removeprefix("large_").partition("[")[0].partition("(")[0].rstrip("0123456789")
    return {"uint": "int", "halffloat": "float", "double": "float"}.get(name, name), getattr(kind, "tz", None) is None


def json_array(values: list[Any]) -> pa.Array:
    texts = pa.array([None if value is None else jsontext.dumps(value) for value in values], pa.string())
    return pa.ExtensionArray.from_storage(pa.json_(), texts)


def has_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType) or any(has_json(kind.field(i).type) for i in range(kind.num_fields))


def map_json(value: Any, kind: pa.DataType, function: Any) -> Any:
    """`value` with `function` applied wherever `kind` has a Json field."""
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return function(value)
    if pa.types.is_struct(kind):
        return {child.name: map_json(value.get(child.name), child.type, function) for child in kind}
    return [map_json(item, kind.value_type, function) for item in value] if is_list(kind) else value


def _encoded_like(have: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    """`wanted`, with a dictionary wherever `have` has one for its text or bytes."""
    if pa.types.is_dictionary(have) and wanted in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pa.dictionary(have.index_type, wanted)
    if pa.types.is_struct(have) and pa.types.is_struct(wanted):
        own = {child.name: child.type for child in have}
        return pa.struct([(f.name, _encoded_like(own.get(f.name, f.type), f.type)) for f in wanted])
    if is_list(have) and isinstance(wanted, pa.ListType | pa.LargeListType):
        item = _encoded_like(have.value_type, wanted.value_type)
        return pa.list_(item) if isinstance(wanted, pa.ListType) else pa.large_list(item)
    return wanted


def has_dictionary(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or any(has_dictionary(kind.field(i).type) for i in range(kind.num_fields))


def without_dictionaries(table: pa.Table, names: Container[Any] | None = None) -> pa.Table:
    """`table` with the dictionaries in its columns, or in those named, decoded."""
    fields = [
        column.with_type(portable(column.type))
        if (names is None or column.name in names) and has_dictionary(column.type)
        else column
        for column in table.schema
    ]
    return conform_table(table, pa.schema(fields, table.schema.metadata))


def values_of(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Python values, with Json fields decoded exactly."""
    read = values_reader(array.type)
    try:
        return list(chain.from_iterable(map(read, array.chunks if isinstance(array, pa.ChunkedArray) else [array])))
    except UNHOLDABLE as error:
        raise DataError(f"a value of type {array.type} can't be held in Python ({error})") from None


@lru_cache(maxsize=1024)
def values_reader(kind: pa.DataType, arrays: bool = False) -> Callable[[pa.Array], Iterable[Any]]:
    """A function like `values_of`, for arrays of one type. With `arrays`, lists of numbers are NumPy arrays."""
    if tensor_type(kind):
        return partial(_lists_of_numbers, arrays=arrays)
    if isinstance(kind, pa.FixedSizeListType) and tensor_type(free := pa.large_list(kind.value_type)):  # embeddings
        return lambda array: _lists_of_numbers(array.cast(free), arrays)
    if (wanted := portable(kind)) != kind:
        read = values_reader(wanted, arrays)
        return lambda array: read(conform_array(array, wanted))
    if has_json(kind):
        return lambda array: [map_json(value, kind, jsontext.loads) for value in array.to_pylist()]
    return methodcaller("to_pylist")


def _lists_of_numbers(array: pa.Array, arrays: bool) -> Iterable[Any]:
    """Long lists are slices of one NumPy array. Each becomes a list only as it is given, to stay in the CPU's cache."""
    if not len(array) or (not arrays and array.offsets[-1].as_py() - array.offsets[0].as_py() < 32 * len(array)):
        return array.to_pylist()
    tensors = tensors_of(array)
    if tensors is None:
        return array.to_pylist()
    return tensors if arrays else map(np.ndarray.tolist, tensors)


def _integer_facts(array: pa.Array | pa.ChunkedArray) -> set[str]:
    limits = [limit for limit in pc.min_max(array).as_py().values() if limit is not None]
    facts = {mark for limit in limits for mark in integer_marks(limit)} & {"negative", "above", "huge"}
    if "huge" in facts and not all(map(fits_float, array.drop_null().to_pylist())):
        facts.add("inexact")
    return facts


def shape_of_table(table: pa.Table) -> Shape:
    """The shape of a table's types, with the facts about its integers and times that decide how they unify."""
    shape = shape_of(features_of(table.schema))
    for child, column in zip((shape.fields or {}).values(), table.columns, strict=True):
        for chunk in column.chunks:
            _add_facts(child, chunk)
    return shape


def _add_facts(shape: Shape, array: pa.Array) -> None:
    if pa.types.is_integer(array.type):
        shape.marks |= _integer_facts(array)
    elif pa.types.is_timestamp(array.type) and array.null_count < len(array):
        numbers = array.drop_null().cast(pa.int64()).to_numpy()
        finest = int((numbers % 1000).max())  # the limits alone may not show nanoseconds
        shape.marks |= time_facts(
            array.type.unit, *((0, finest) if array.type.unit == "ns" else (int(numbers.min()), int(numbers.max())))
        )
    elif shape.fields and pa.types.is_struct(array.type):
        for child, values in zip(shape.fields.values(), array.flatten(), strict=True):
            _add_facts(child, values)
    elif shape.item and is_list(array.type) and not pa.types.is_map(array.type):
        _add_facts(shape.item, array.flatten())


def widened(features: Features, table: pa.Table, nested: Nested) -> Features:
    return unify(merged(shape.keeping_keys(nested) for shape in (shape_of(features), shape_of_table(table))))


def concat_tables(tables: list[pa.Table], nested: Nested) -> pa.Table:
    """Tables end to end, under a schema that holds them all."""
    if any(not table.schema.equals(tables[0].schema) for table in tables[1:]):
        schema = unify(merged(shape_of_table(table).keeping_keys(nested) for table in tables)).arrow_schema
        tables = [conform_table(table, schema) for table in tables]
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)
