"""A Parquet file's shape, from its footer: its types, and what its statistics say of integers and times."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_reshard.schema.shape import EXACT_FLOAT, Shape
from hf_reshard.schema.unify import features_of, marked_feature, shape_of, time_facts

_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def shape_of_file(schema: pa.Schema, metadata: pq.FileMetaData) -> Shape:
    shape = Shape.load(_schema_shape(schema.serialize().to_pybytes()))
    leaves = _leaf_shapes(shape)
    if len(leaves) == metadata.num_columns:
        for leaf, target in enumerate(leaves):
            if any(mark.startswith(("int", "uint", "timestamp")) for mark in target.marks):
                column = metadata.schema.column(leaf)
                for group in range(metadata.num_row_groups):
                    statistics = metadata.row_group(group).column(leaf).statistics
                    if statistics is not None and statistics.has_min_max:
                        target.marks |= _facts(column, statistics)
    return shape


@lru_cache(maxsize=64)
def _schema_shape(serialized: bytes) -> list[Any]:
    return shape_of(features_of(pa.ipc.read_schema(pa.py_buffer(serialized)))).dump()


def _leaf_shapes(shape: Shape) -> list[Shape]:
    """One shape for each stored column, in their order."""
    special = next((mark for mark in shape.marks if mark.startswith("feature:")), None)
    if special:
        return [Shape() for _ in _leaf_shapes(shape_of(marked_feature(special), stored=True))]
    children = [shape.item] if shape.item else list((shape.fields or {}).values())
    return [leaf for child in children for leaf in _leaf_shapes(child)] if children else [shape]


def _facts(column: pq.ColumnSchema, statistics: pq.Statistics) -> set[str]:
    if column.logical_type.type == "TIMESTAMP":
        unit = _UNITS[json.loads(column.logical_type.to_json())["timeUnit"]]
        return time_facts(unit, statistics.min_raw, statistics.max_raw)
    if column.physical_type == "INT96":
        return set()
    lowest, highest = statistics.min, statistics.max
    # Statistics can't vouch for the values between them, so any integer past 2**53 counts as inexact.
    tests = {"negative": lowest < 0, "above": highest >= 2**63, "inexact": max(-lowest, highest) > EXACT_FLOAT}
    return {fact for fact, holds in tests.items() if holds}
