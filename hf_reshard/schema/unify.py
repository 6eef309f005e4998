"""From Arrow types and `datasets` features to shapes, and from a shape to its one unified feature."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa
from datasets import ClassLabel, Features, Json, LargeList, List, Value

from hf_reshard.errors import DataError
from hf_reshard.schema.labels import common_label
from hf_reshard.schema.media import is_media
from hf_reshard.schema.shape import MAX_KEYS, Shape, feature_mark

Feature = Any  # a `datasets` feature, or a dict of them

_INTS = {f"{sign}int{bits}": (sign, bits) for sign in ("", "u") for bits in (8, 16, 32, 64)}
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
_FACTS = {"negative", "above", "inexact", "huge", "whole", "far", "nanos"}
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_STORED_MEDIA = {"bytes": Value("binary"), "path": Value("string")}
_ALWAYS_JSON = {"map", "ragged", "deep", "surrogate", "json"}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def portable(kind: pa.DataType) -> pa.DataType:
    """The nearest type that `datasets` has."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return portable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": portable(kind.key_type), "value": portable(kind.item_type)}))
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, portable(child.type)) for child in kind])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(portable(kind.value_type), kind.list_size)
    if pa.types.is_large_list(kind):
        return pa.large_list(portable(kind.value_type))
    if isinstance(kind, pa.ListType | pa.ListViewType | pa.LargeListViewType):
        return pa.list_(portable(kind.value_type))
    if isinstance(kind, pa.JsonType):
        return pa.json_()
    if isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("datasets."):
        return portable(kind.storage_type)
    if pa.types.is_decimal(kind) and kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_fixed_size_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    return pa.string() if pa.types.is_string_view(kind) else kind


def features_of(schema: pa.Schema) -> Features:
    """Features for an Arrow schema, with those that `datasets` stored in its metadata."""
    if len(set(schema.names)) < len(schema):
        raise DataError("two columns have the same name")
    plain = pa.schema([(column.name, portable(column.type)) for column in schema])
    try:
        return Features.from_arrow_schema(plain.with_metadata(schema.metadata or {}))
    except (ValueError, TypeError, KeyError, AttributeError):
        pass  # metadata that this `datasets` can't read says nothing about the values
    try:
        return Features.from_arrow_schema(plain)
    except ValueError as error:
        raise DataError(f"a column has a type that `datasets` lacks ({error})") from None


def type_of(feature: Feature) -> pa.DataType:
    return Features({"": feature}).type.field(0).type


def shape_of(feature: Feature, *, stored: bool = False) -> Shape:
    """With `stored`, the shape of the values beneath a feature such as `ClassLabel` or `Image`."""
    # A declared struct is no map, however wide, so a wide one is carried whole like any special feature.
    if isinstance(feature, dict) and (stored or isinstance(feature, Features) or len(feature) <= MAX_KEYS):
        return Shape(fields={key: shape_of(child) for key, child in feature.items()})
    if isinstance(feature, List | LargeList) and (stored or (isinstance(feature, List) and feature.length < 0)):
        return Shape(item=shape_of(feature.feature))
    if isinstance(feature, Json):
        return Shape({"json"})
    if isinstance(feature, Value) and (stored or not feature.dtype.startswith("large_")):
        return Shape({str(feature.pa_type).removeprefix("large_")} - {"null"})
    if stored:
        kind = type_of(feature)
        return shape_of(features_of(pa.schema({"": getattr(kind, "storage_type", kind)}))[""], stored=True)
    return Shape({feature_mark(feature)})


def marked_feature(mark: str) -> Feature:
    return Features.from_dict(json.loads(mark.removeprefix("feature:")))[""]


def unify(shape: Shape) -> Features:
    return Features({name: resolve(child) for name, child in (shape.fields or {}).items()})


def resolve(shape: Shape, keeps_integers: bool = False) -> Feature:
    """The one feature that holds every value of `shape` unchanged.

    Integers beside floats become floats, but not with `keeps_integers`: inside objects that keep their keys.
    """
    marks = shape.marks - _FACTS - shape.keys_marks
    if special := {mark for mark in marks if mark.startswith("feature:")}:
        plain = Shape(shape.marks - special).merge(Shape(item=shape.item, fields=shape.fields), 1)
        return _special([marked_feature(mark) for mark in sorted(special)], plain)
    if cells := {mark for mark in marks if mark.startswith("cell:")}:
        others = marks - cells
        # Cells have no type of their own: beside text they are text, and NA beside numbers is null.
        if "string" in others:
            return resolve(Shape(others, shape.item, shape.fields))
        if cells == {"cell:na"} and others:
            return resolve(Shape(shape.marks - cells, shape.item, shape.fields))
        return resolve(Shape((shape.marks - cells) | cell_marks(cells), shape.item, shape.fields))
    if marks & _ALWAYS_JSON or bool(marks) + (shape.item is not None) + (shape.fields is not None) > 1:
        return Json()
    if shape.item is not None:
        return List(resolve(shape.item, keeps_integers))
    if shape.fields is not None:
        # Parquet can't store an object without keys.
        keeps_integers = keeps_integers or bool(shape.keys_marks)
        return {key: resolve(child, keeps_integers) for key, child in shape.fields.items()} or Json()
    dtype = _scalar(frozenset(shape.marks | {"whole"} if keeps_integers else shape.marks))
    return Value(dtype) if dtype else Json()


def _special(features: list[Feature], plain: Shape) -> Feature:
    """For a column that has features such as `Image` in some files, and the values of `plain` in the others."""
    first = features[0]
    has_plain = bool(plain.marks - _FACTS or plain.item or plain.fields is not None)
    is_one_kind = all(type(feature) is type(first) for feature in features)
    if len(features) == 1 and not has_plain:
        return first
    if len(features) > 1 and is_one_kind and isinstance(first, ClassLabel):
        common = common_label(features)
        if not has_plain:
            return common
        if any(label.names != common.names[: len(label.names)] for label in features):
            raise DataError("files number a ClassLabel's names differently, and one has no names; state features=")
    for feature in features:
        plain.merge(shape_of(feature, stored=True), 1)
    stored = resolve(plain)
    if is_one_kind and is_media(first) and stored == _STORED_MEDIA:
        return first if len(features) == 1 else type(first)()  # a file without metadata, or with other settings
    return stored


def cell_marks(marks: set[str]) -> set[str]:
    """The marks that a CSV column's cells amount to: numbers or booleans only where nothing is lost."""
    found = {mark.removeprefix("cell:") for mark in marks if mark.startswith("cell:")} - {"na"}
    return found if found and _scalar(frozenset(found)) and "long" not in found else {"string"}


@lru_cache(maxsize=256)
def _scalar(marks: frozenset[str]) -> str | None:
    names = marks - _FACTS
    ints, floats = names & {*_INTS, "long"}, names & set(_FLOATS)
    if not names:
        return "null"
    if names == floats:
        return max(_FLOATS[name] for name in names)
    if names == ints:
        return _integer(marks)
    if names == ints | floats:
        return None if marks & {"inexact", "whole"} else "float64"
    if len(names) == 1:
        return _dtype(*names)
    if len({name.partition("[")[0].partition("(")[0].rstrip("0123456789") for name in names}) > 1:
        return None
    if all(name.startswith("timestamp") for name in names):
        return _timestamp(marks)
    try:  # decimals of several scales, durations of several units
        schemas = [pa.schema({"": Value(_dtype(name)).pa_type}) for name in sorted(names)]
        return _dtype(str(pa.unify_schemas(schemas, promote_options="permissive").field(0).type))
    except pa.ArrowException:
        return None


def _timestamp(marks: frozenset[str]) -> str | None:
    """The finest unit that reaches every value. Times in several zones are the same moments in UTC."""
    kinds = [Value(name).pa_type for name in marks - _FACTS]
    unit = max((kind.unit for kind in kinds), key=("s", "ms", "us", "ns").index)
    zones = {kind.tz for kind in kinds}
    if (len(zones) > 1 and None in zones) or (unit == "ns" and marks >= {"far", "nanos"}):
        return None
    if unit == "ns" and "far" in marks:
        unit = "us"
    return str(pa.timestamp(unit, "UTC" if len(zones) > 1 else zones.pop()))


def time_facts(unit: str, lowest: int, highest: int) -> set[str]:
    """From the limits of a column of timestamps, as numbers of `unit`."""
    if unit == "ns":
        return {"nanos"} if lowest % 1000 or highest % 1000 else set()
    return {"far"} if max(-lowest, highest) * NANOSECONDS[unit] >= 2**63 else set()


def _dtype(arrow_name: str) -> str:
    return arrow_name.partition("[")[0] if arrow_name.startswith("date") else arrow_name


def _integer(marks: frozenset[str]) -> str | None:
    signed, unsigned = (
        max((bits for name, (sign, bits) in _INTS.items() if name in marks and sign == want), default=0)
        for want in ("", "u")
    )
    if "long" in marks:
        return None
    if not signed:
        return f"uint{unsigned}"
    if unsigned < 64:
        return f"int{max(signed, 2 * unsigned)}"
    if "negative" not in marks:
        return "uint64"
    return None if "above" in marks else "int64"


def describe(feature: Feature) -> str:
    """A feature in a few characters, for reports and messages."""
    if isinstance(feature, dict):
        return "struct"
    if isinstance(feature, List | LargeList):
        return f"list<{describe(feature.feature)}>"
    return feature.dtype if isinstance(feature, Value) else type(feature).__name__
