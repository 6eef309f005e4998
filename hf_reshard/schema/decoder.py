"""JSON decoders compiled for one schema.

A msgspec struct decodes, validates and fills in nulls in one pass of C, in about half the time that orjson takes to
decode alone. A decoder accepts only what it can give exactly; any other row raises, and takes the slow path.
"""

from functools import cache, reduce
from operator import or_
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from datasets import Json, LargeList, List, Value

from hf_reshard.schema.conform import Conform, Row, Schema
from hf_reshard.schema.convert import typed_array
from hf_reshard.schema.shape import EXACT_FLOAT, Shape
from hf_reshard.schema.unify import Feature

# msgspec rounds an integer that it reads as a float; below 2**53 that is exact.
_FLOAT = Annotated[float, msgspec.Meta(gt=-EXACT_FLOAT, lt=EXACT_FLOAT)]


class _Unsupported(Exception):
    pass


def _struct(fields: dict[str, Any], *, closed: bool = False) -> Any:
    names = {f"f{number}": key for number, key in enumerate(fields)}
    specs = [(name, fields[key], None) for name, key in names.items()]
    try:
        return msgspec.defstruct("Row", specs, rename=names, forbid_unknown_fields=not closed, gc=False)
    except ValueError:  # msgspec refuses keys with quotes, backslashes or control characters
        raise _Unsupported from None


def _nullable(*kinds: Any) -> Any:
    return Any if Any in kinds else reduce(or_, kinds) | None if kinds else None


def _integer(lowest: int, highest: int) -> Any:
    return Annotated[int, msgspec.Meta(ge=lowest, le=min(highest, 2**63 - 1))]


def _feature_type(feature: Feature) -> Any:
    if isinstance(feature, Json):
        return Any
    if isinstance(feature, dict):
        return _nullable(_struct({key: _feature_type(child) for key, child in feature.items()}))
    if isinstance(feature, List | LargeList) and getattr(feature, "length", -1) < 0:
        return _nullable(list[_feature_type(feature.feature)])  # type: ignore[misc]
    dtype = feature.dtype if isinstance(feature, Value) else ""
    if dtype == "null":
        return None
    if dtype.startswith(("int", "uint")):
        return _nullable(_integer(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)))
    if kind := {"string": str, "large_string": str, "bool": bool, "float64": _FLOAT}.get(dtype):
        return _nullable(kind)
    raise _Unsupported


class RowDecoder:
    """Decodes JSON objects to rows that already fit a schema."""

    def __init__(self, schema: Schema) -> None:
        fields: dict[str, Any] = {}
        self._schema = schema
        self._remaining: dict[str, Conform] = {}
        for name, feature in schema.features.items():
            try:
                fields[name] = _feature_type(feature)
            except _Unsupported:
                fields[name], self._remaining[name] = Any, schema.columns[name]
        try:
            self._decoder: Any = msgspec.json.Decoder(_struct(fields, closed=schema.closed))
        except _Unsupported:
            self._decoder = None

    def structs(self, texts: list[bytes] | bytes) -> list[Any]:
        """From one text a row, or from lines. Raises ValueError or RecursionError if any needs the slow path."""
        if self._decoder is None:
            raise ValueError
        return self._decoder.decode_lines(texts) if isinstance(texts, bytes) else list(map(self._decoder.decode, texts))

    def rows(self, structs: list[Any]) -> list[Row]:
        rows = msgspec.to_builtins(structs)
        misfits: list[str] = []
        for name, conform in self._remaining.items():
            for row in rows:
                if row[name] is not None:
                    row[name] = conform(row[name], misfits)
        if misfits:
            raise ValueError
        return rows

    def table(self, structs: list[Any]) -> pa.Table | list[Row]:
        """As `rows`, straight from structs to columns: as fast as pyarrow's JSON reader, and exact."""
        if self._remaining or not self._schema.features:
            return self.rows(structs)
        return pa.Table.from_arrays(_children(structs, self._schema.arrow.types), schema=self._schema.arrow)


@cache
def _column(number: int) -> Any:
    # A comprehension reads a slot three times faster than attrgetter. Only a number enters the source text.
    return eval(f"lambda structs: [struct.f{number} for struct in structs]")


def _children(structs: list[Any], kinds: list[pa.DataType]) -> list[pa.Array]:
    return [_array(_column(number)(structs), kind) for number, kind in enumerate(kinds)]


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.StructType) and None not in values:
        return pa.StructArray.from_arrays(_children(values, [child.type for child in kind]), fields=list(kind))
    if isinstance(kind, pa.StructType | pa.JsonType) or kind.num_fields and pa.types.is_nested(kind.value_type):
        return typed_array(msgspec.to_builtins(values), kind)
    return typed_array(values, kind) if kind.num_fields else pa.array(values, kind, from_pandas=False)


def _refuse(text: Any) -> Any:
    raise ValueError


def _shape_type(shape: Shape) -> Any:
    marks, kinds = shape.marks, []
    if "deep" in marks:
        return Any
    if "int64" in marks:
        limit = 2**63 if "inexact" in marks else EXACT_FLOAT - 1
        kinds.append(_integer(-limit if "negative" in marks else 0, limit))
    if "double" in marks:
        # A float type alone would take integers too, and hide one that float64 rounds.
        kinds += [float] if kinds else [float, _integer(1, 0)]
    kinds += [kind for mark, kind in (("string", str), ("bool", bool), ("map", dict)) if mark in marks]
    if shape.item is not None:
        kinds.append(list[_shape_type(shape.item)])  # type: ignore[misc]
    if shape.fields is not None:
        kinds.append(_struct({key: _shape_type(child) for key, child in shape.fields.items()}))
    return _nullable(*kinds)


def shape_checker(shape: Shape) -> Any:
    """A function that raises for a JSON object if, and almost only if, it would add to `shape`."""
    try:
        return msgspec.json.Decoder(_struct({k: _shape_type(v) for k, v in (shape.fields or {}).items()})).decode
    except _Unsupported:
        return _refuse
