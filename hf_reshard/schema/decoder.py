"""JSON decoders compiled for one schema.

A msgspec struct decodes, validates and fills in nulls in one pass of C, in about half the time that orjson takes to
decode alone. A decoder accepts only what it can give exactly; any other row raises, and takes the slow path.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from itertools import chain
from operator import itemgetter, or_
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import orjson
import pyarrow as pa
from datasets import Json, LargeList, List, Value

from hf_reshard.schema.conform import WIDE, Conform, Row, Schema
from hf_reshard.schema.convert import typed_array
from hf_reshard.schema.shape import EXACT_FLOAT, Nested, Shape
from hf_reshard.schema.unify import Feature

# msgspec rounds an integer that it reads as a float; below 2**53 that is exact.
_FLOAT = Annotated[float, msgspec.Meta(gt=-EXACT_FLOAT, lt=EXACT_FLOAT)]
FAILURES = (ValueError, RecursionError, OverflowError)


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


@cache
def _json_type(depth: int) -> Any:
    """Any JSON value that is nested no deeper. Deeper ones take the slow path, which knows the limit on nesting."""
    scalars = str | int | float | bool | None
    return scalars | list[_json_type(depth - 1)] | dict[str, _json_type(depth - 1)] if depth else scalars  # type: ignore[misc]


def _feature_type(feature: Feature, nested: Nested, declared: bool, json_depth: int) -> Any:
    if isinstance(feature, Json):
        return _json_type(json_depth)
    if isinstance(feature, dict) and nested.keeps_keys:
        # A struct would fill in and reorder keys. A typed dict does neither, but has one type for all its values.
        kinds = list(feature.values())
        if any(kind != Value("string") for kind in kinds):
            raise _Unsupported
        return _nullable(dict[Literal[tuple(feature)], str | None])  # type: ignore[misc]
    if isinstance(feature, dict):
        return _nullable(
            _struct({key: _feature_type(child, nested, declared, json_depth) for key, child in feature.items()})
        )
    if isinstance(feature, List | LargeList) and getattr(feature, "length", -1) < 0:
        if feature.feature == Value("int64") and not declared:
            return _nullable(list[int | None])  # checking each one's range takes an eighth of the time on token ids
        return _nullable(list[_feature_type(feature.feature, nested.in_list, declared, json_depth)])  # type: ignore[misc]
    dtype = feature.dtype if isinstance(feature, Value) else ""
    if dtype == "null":
        return None
    if dtype.startswith(("int", "uint")):
        return _nullable(_integer(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)))
    if kind := {"string": str, "large_string": str, "bool": bool, "float64": _FLOAT}.get(dtype):
        return _nullable(kind)
    raise _Unsupported


def _source(feature: Feature, value: str, nested: Nested) -> str:
    """Python source that turns the decoded `value` to dicts and lists. It is `value` itself if that holds no struct."""
    if isinstance(feature, dict) and not nested.keeps_keys:
        items = (
            f"{key!r}: {_source(child, f'{value}.f{n}', nested)}" for n, (key, child) in enumerate(feature.items())
        )
        return f"(None if {value} is None else {{{', '.join(items)}}})"
    if isinstance(feature, List | LargeList):
        item = f"{value.partition('.')[0]}_"
        if (inner := _source(feature.feature, item, nested.in_list)) != item:
            return f"(None if {value} is None else [{inner} for {item} in {value}])"
    return value


class RowDecoder:
    """Decodes JSON objects to rows that already fit a schema. Its methods raise one of `FAILURES` for any others."""

    def __init__(self, schema: Schema) -> None:
        fields: dict[str, Any] = {}
        sources, self._schema = [], schema
        self._remaining: dict[str, Conform] = {}
        # Each level doubles the size of a type, so the more fields have one, the shallower it is.
        json_depth = max(11 - (str(schema.arrow.types).count("arrow.json") + len(schema.features) // 4).bit_length(), 2)
        for number, (name, feature) in enumerate(schema.features.items()):
            value = f"row.f{number}"
            try:
                fields[name] = _feature_type(feature, schema.nested, schema.declared, json_depth)
                value = _source(feature, value, schema.nested)
            except _Unsupported:
                fields[name], self._remaining[name] = _json_type(json_depth), schema.columns[name]
            sources.append(f"{name!r}: {value}")
        try:
            self._decoder: Any = msgspec.json.Decoder(_struct(fields, closed=schema.closed))
        except _Unsupported:
            self._decoder = None
        # `msgspec.to_builtins` copies every list, and a dict display doesn't. Keys enter the source as literals.
        self._dicts: Callable[[list[Any]], Iterable[Row]] = partial(map, msgspec.to_builtins)
        if len(sources) <= WIDE:
            self._dicts = eval(f"lambda rows: ({{{', '.join(sources)}}} for row in rows)")
        self._rows = self._conformed_dicts if self._remaining else self._dicts
        # orjson reads long lists of integers a fifth faster than msgspec, but knows no types.
        self._names, self._kinds = tuple(schema.features), tuple(map(_orjson_kind, schema.features.values()))
        self.suits_orjson = (
            list in self._kinds and None not in self._kinds and not schema.declared and not schema.closed
        )

    def _structs(self, texts: list[memoryview]) -> list[Any]:
        if self._decoder is None:
            raise ValueError
        return list(map(self._decoder.decode, texts))

    def _structs_of_text(self, text: bytes | memoryview, count: int) -> list[Any]:
        """One call for many rows saves a fifth of the time. It doesn't mind where they end, so they are counted."""
        if self._decoder is None or len(structs := self._decoder.decode_lines(text)) != count:
            raise ValueError
        return structs

    def rows(self, texts: list[memoryview]) -> Iterable[Row]:
        return self._rows(self._structs(texts))

    def rows_of_text(self, text: bytes | memoryview, count: int) -> Iterable[Row]:
        """From `count` objects in one text, where an error in any would end the reading."""
        return self._rows(self._structs_of_text(text, count))

    def row(self, text: memoryview) -> Row:
        [row] = self.rows([text])
        return row

    def row_by_orjson(self, text: memoryview) -> Row:
        """For a decoder that `suits_orjson` and text that `fits_orjson`. What is inside lists comes as written."""
        row = orjson.loads(text)
        if type(row) is dict and tuple(row) == self._names and tuple(map(type, row.values())) == self._kinds:
            return row
        return self.row(text)

    def _conformed_dicts(self, structs: list[Any]) -> list[Row]:
        rows, misfits = list(self._dicts(structs)), list[str]()
        for name, conform in self._remaining.items():
            for row in rows:
                if row[name] is not None:
                    row[name] = conform(row[name], misfits)
        if misfits:
            raise ValueError
        return rows

    def table(self, texts: list[memoryview]) -> pa.Table:
        return self._table(self._structs(texts))

    def table_of_texts(self, texts: Iterable[tuple[bytes | memoryview, int]]) -> pa.Table:
        """Each is a text and a count, as for `rows_of_text`."""
        structs: list[Any] = []
        for text, count in texts:
            structs += self._structs_of_text(text, count)
        return self._table(structs)

    def _table(self, structs: list[Any]) -> pa.Table:
        schema = self._schema
        if not schema.features:
            raise ValueError
        if self._remaining:
            rows = list(self._rows(structs))
            columns = [[row[name] for row in rows] for name in schema.features]
            arrays = [_from_dicts(*pair, schema.nested) for pair in zip(columns, schema.arrow.types, strict=True)]
        else:
            arrays = _children(structs, schema.arrow.types, schema.nested)
        return pa.Table.from_arrays(arrays, schema=schema.arrow)


def _orjson_kind(feature: Feature) -> type | None:
    if feature == List(Value("int64")):
        return list
    return {"string": str, "int64": int, "bool": bool}.get(feature.dtype) if isinstance(feature, Value) else None


def fits_orjson(text: bytes | memoryview) -> bool:
    """orjson turns an integer past 64 bits into a float. Any number that long fills an aligned word with digits."""
    digits = np.frombuffer(text, np.uint8, len(text) // 8 * 8) - ord("0") < 10
    return not (digits.view(np.uint64) == 0x0101010101010101).any()


@cache
def _column(number: int) -> Any:
    # A comprehension reads a slot three times faster than attrgetter. Only a number enters the source text.
    return eval(f"lambda structs: [struct.f{number} for struct in structs]")


def _children(structs: list[Any], kinds: list[pa.DataType], nested: Nested) -> list[pa.Array]:
    arrays, nulls = [], dict[pa.DataType, pa.Array]()
    for number, kind in enumerate(kinds):
        values = _column(number)(structs)
        if len(kinds) > WIDE and values.count(None) == len(values):
            arrays.append(nulls[kind] if kind in nulls else nulls.setdefault(kind, _array(values, kind, nested)))
        else:
            arrays.append(_array(values, kind, nested))
    return arrays


def _array(values: list[Any], kind: pa.DataType, nested: Nested) -> pa.Array:
    if not kind.num_fields and not isinstance(kind, pa.JsonType):
        return pa.array(values, kind, from_pandas=False)
    if isinstance(kind, pa.StructType) and not nested.keeps_keys and None not in values:
        return pa.StructArray.from_arrays(_children(values, [child.type for child in kind], nested), fields=list(kind))
    holds_structs = isinstance(kind, pa.StructType) or nested is Nested.UNION and "struct<" in str(kind)
    return _from_dicts(msgspec.to_builtins(values) if holds_structs else values, kind, nested)


def _from_dicts(values: list[Any], kind: pa.DataType, nested: Nested) -> pa.Array:
    """Objects that keep their keys are taken apart here: pyarrow would fill in the keys that one lacks."""
    if nested is Nested.UNION or "struct<" not in str(kind):
        return typed_array(values, kind)
    present = [value for value in values if value is not None]
    mask = pa.array([value is None for value in values]) if len(present) < len(values) else None
    if isinstance(kind, pa.StructType):
        if nested.keeps_keys and not set(map(tuple, present)) <= {tuple(kind.names)}:
            raise ValueError
        columns = (
            [value and value[name] for value in values] if mask is not None else list(map(itemgetter(name), values))
            for name in kind.names
        )
        children = [_from_dicts(column, child.type, nested) for column, child in zip(columns, kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if not isinstance(kind, pa.ListType):
        raise ValueError
    offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
    items = _from_dicts(list(chain.from_iterable(present)), kind.value_type, nested.in_list)
    return pa.ListArray.from_arrays(offsets, items, kind, mask=mask)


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
    kinds += [
        kind for mark, kind in (("string", str), ("bool", bool), ("map", dict), ("ragged", dict)) if mark in marks
    ]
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
