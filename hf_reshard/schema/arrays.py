"""Conform Arrow arrays and tables to a schema, widening it for what doesn't fit."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Features

from hf_reshard.schema import jsontext
from hf_reshard.schema.shape import Shape, fits_float, integer_marks, merged
from hf_reshard.schema.unify import features_of, is_list, portable, shape_of, unify


class Misfit(ValueError):
    """An array can't take a type without a value changing."""


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly `schema`'s columns. Raises `Misfit`, with the column's name, if a value would change."""
    if table.schema.equals(schema):
        return table.replace_schema_metadata(schema.metadata) if len(schema) else table
    present, columns = set(table.column_names), []
    for column in schema:
        try:
            chunks = table[column.name].chunks if column.name in present else [pa.nulls(len(table))]
            columns.append(pa.chunked_array([conform_array(chunk, column.type) for chunk in chunks], column.type))
        except (Misfit, pa.ArrowException):
            raise Misfit(column.name) from None
    return pa.Table.from_arrays(columns, schema=schema) if columns else table.select([])


def conform_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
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
    if _family(have) != _family(kind) or pa.types.is_floating(kind) and have.bit_width > kind.bit_width:
        raise Misfit
    return array.cast(kind)


def _family(kind: pa.DataType) -> Any:
    name = str(portable(kind)).removeprefix("large_").partition("[")[0].partition("(")[0].rstrip("0123456789")
    return {"uint": "int", "halffloat": "float", "double": "float"}.get(name, name), getattr(kind, "tz", None)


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


def values_of(array: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Python values, with Json fields decoded exactly."""
    if isinstance(array, pa.ChunkedArray):
        return values_of(array.chunk(0)) if array.num_chunks == 1 else [v for c in array.chunks for v in values_of(c)]
    kind = array.type
    if not array.null_count and (pa.types.is_integer(kind) or kind == pa.float64()):
        return array.to_numpy().tolist()
    if kind != (wanted := portable(kind)):
        array, kind = conform_array(array, wanted), wanted
    values = array.to_pylist()
    return [map_json(value, kind, jsontext.loads) for value in values] if has_json(kind) else values


def _integer_facts(array: pa.Array | pa.ChunkedArray) -> set[str]:
    limits = [limit for limit in pc.min_max(array).as_py().values() if limit is not None]
    facts = {mark for limit in limits for mark in integer_marks(limit)} & {"negative", "above", "huge"}
    if "huge" in facts and not all(map(fits_float, array.drop_null().to_pylist())):
        facts.add("inexact")
    return facts


def shape_of_table(table: pa.Table) -> Shape:
    """The shape of a table's types, with the facts about its integers that decide how they unify."""
    shape = shape_of(features_of(table.schema))
    for name, child in (shape.fields or {}).items():
        for chunk in table[name].chunks:
            _add_facts(child, chunk)
    return shape


def _add_facts(shape: Shape, array: pa.Array) -> None:
    if pa.types.is_integer(array.type):
        shape.marks |= _integer_facts(array)
    elif shape.fields and pa.types.is_struct(array.type):
        for child, values in zip(shape.fields.values(), array.flatten(), strict=True):
            _add_facts(child, values)
    elif shape.item and is_list(array.type) and not pa.types.is_map(array.type):
        _add_facts(shape.item, array.flatten())


def widened(features: Features, table: pa.Table) -> Features:
    return unify(merged([shape_of(features), shape_of_table(table)]))


def concat_tables(tables: list[pa.Table]) -> pa.Table:
    """Tables end to end, under a schema that holds them all."""
    if any(not table.schema.equals(tables[0].schema) for table in tables[1:]):
        schema = unify(merged(map(shape_of_table, tables))).arrow_schema
        tables = [conform_table(table, schema) for table in tables]
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)
