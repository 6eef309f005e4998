"""Putting a nested column together from its leaves, each of which was read by itself."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_reshard.schema.arrays import Misfit


def leaf_count(kind: pa.DataType) -> int:
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_count(kind.storage_type)
    return sum(leaf_count(kind.field(n).type) for n in range(kind.num_fields)) if kind.num_fields else 1


def table_of(fields: list[pa.Field], leaves: list[pa.ChunkedArray]) -> pa.Table:
    """Each of `leaves` has its column's lists and structs, with only itself inside."""
    columns = [
        own[0] if len(own) == 1 else _joined(field.type, [leaf.combine_chunks() for leaf in own])
        for field, own in _by_field(fields, leaves)
    ]
    schema = pa.schema([field.with_type(column.type) for field, column in zip(fields, columns, strict=True)])
    return pa.Table.from_arrays(columns, schema=schema)


def _by_field(fields: list[pa.Field], leaves: list[pa.Array]) -> Iterator[tuple[pa.Field, list[pa.Array]]]:
    at = 0
    for field in fields:
        yield field, leaves[at : (at := at + leaf_count(field.type))]


def _joined(kind: pa.DataType, leaves: list[pa.Array]) -> pa.Array:
    first = leaves[0]
    if len(leaves) == 1:
        return first
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _joined(kind.storage_type, leaves))
    mask = first.is_null() if first.null_count else None
    if pa.types.is_struct(kind):
        found = [
            (field, _joined(field.type, [leaf.field(0) for leaf in own])) for field, own in _by_field(kind, leaves)
        ]
        fields = [field.with_type(child.type) for field, child in found]
        return pa.StructArray.from_arrays([child for _, child in found], fields=fields, mask=mask)
    is_large, lengths = pa.types.is_large_list(kind), first.value_lengths().fill_null(0)
    if not (is_large or pa.types.is_list(kind) or pa.types.is_map(kind)):
        raise Misfit
    if not all(leaf.value_lengths().fill_null(0).equals(lengths) for leaf in leaves):
        raise Misfit
    offsets = pa.array(np.insert(np.cumsum(lengths), 0, 0), pa.int64() if is_large else pa.int32())
    items = _joined(kind.field(0).type, [leaf.flatten() for leaf in leaves])
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1), mask=mask)
    return (pa.LargeListArray if is_large else pa.ListArray).from_arrays(offsets, items, mask=mask)
