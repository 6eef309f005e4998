"""The msgspec types that accept just the JSON which fits a feature, or which adds nothing to a shape."""

from functools import cache, reduce
from operator import or_
from types import NoneType
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from datasets import Json, LargeList, List, Value

from hf_reshard.schema.shape import EXACT_FLOAT, Nested, Shape
from hf_reshard.schema.unify import Feature

# msgspec rounds an integer that it reads as a float; below 2**53 that is exact.
_FLOAT = Annotated[float, msgspec.Meta(gt=-EXACT_FLOAT, lt=EXACT_FLOAT)]
# A float type alone would take integers too, and make floats of them.
_NO_INTEGER = Annotated[int, msgspec.Meta(ge=1, le=0)]
PYTHON_TYPES = {"string": str, "int64": int, "uint64": int, "float64": float, "bool": bool, "null": NoneType}


class Unsupported(Exception):
    """No msgspec type gives such values exactly."""


def struct_type(fields: dict[str, Any], *, closed: bool = False) -> Any:
    names = {f"f{number}": key for number, key in enumerate(fields)}
    specs = [(name, fields[key], None) for name, key in names.items()]
    try:
        return msgspec.defstruct("Row", specs, rename=names, forbid_unknown_fields=not closed, gc=False)
    except ValueError:  # msgspec refuses keys with quotes, backslashes or control characters
        raise Unsupported from None


def _nullable(*kinds: Any) -> Any:
    if Any in kinds:
        return Any
    return reduce(or_, kinds) | None if kinds else None


def _integer(lowest: int, highest: int) -> Any:
    return Annotated[int, msgspec.Meta(ge=lowest, le=min(highest, 2**63 - 1))]


@cache
def json_type(depth: int) -> Any:
    """Any JSON value that is nested no deeper. Deeper ones take the slow path, which knows the limit on nesting."""
    scalars = str | int | float | bool | None
    return scalars | list[json_type(depth - 1)] | dict[str, json_type(depth - 1)] if depth else scalars  # type: ignore[misc]


def feature_type(feature: Feature, nested: Nested, declared: bool, json_depth: int) -> Any:
    if isinstance(feature, Json):
        return json_type(json_depth)
    if isinstance(feature, dict) and nested.keeps_keys:
        if declared:
            raise Unsupported
        return _as_written_type([feature], json_depth)
    if isinstance(feature, dict):
        return _nullable(
            struct_type({key: feature_type(child, nested, declared, json_depth) for key, child in feature.items()})
        )
    if isinstance(feature, List | LargeList) and getattr(feature, "length", -1) < 0:
        if feature.feature == Value("int64") and not declared:
            return _nullable(list[int | None])  # checking each one's range takes an eighth of the time on token ids
        return _nullable(list[feature_type(feature.feature, nested.in_list, declared, json_depth)])  # type: ignore[misc]
    dtype = feature.dtype if isinstance(feature, Value) else ""
    if dtype == "null":
        return None
    if dtype.startswith(("int", "uint")):
        return _nullable(_integer(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)))
    if kind := {"string": str, "large_string": str, "bool": bool, "float64": _FLOAT}.get(dtype):
        return _nullable(kind)
    raise Unsupported


def _as_written_type(features: list[Feature], json_depth: int) -> Any:
    """Any value that one of `features` has, decoded with no change.

    A struct would fill in and reorder keys. A typed dict does neither, but has one type for all its values. So a new
    key or kind of value is noticed, and a value that only another key has had is not.
    """
    if any(isinstance(feature, Json) for feature in features):
        return json_type(json_depth)
    objects = [feature for feature in features if isinstance(feature, dict)]
    lists = [feature for feature in features if isinstance(feature, List) and feature.length < 0]
    dtypes = [feature.dtype for feature in features if isinstance(feature, Value) and feature.dtype in PYTHON_TYPES]
    if len(objects) + len(lists) + len(dtypes) < len(features):
        raise Unsupported
    kinds: list[Any] = list({PYTHON_TYPES[dtype] for dtype in dtypes} - {NoneType})
    if float in kinds and int not in kinds:
        kinds.append(_NO_INTEGER)
    if objects:
        keys = tuple(dict.fromkeys(key for one in objects for key in one))
        values = _as_written_type([child for one in objects for child in one.values()], json_depth)
        kinds.append(dict[Literal[keys], values])  # type: ignore[valid-type]
    if lists:
        kinds.append(list[_as_written_type([one.feature for one in lists], json_depth)])  # type: ignore[misc]
    return _nullable(*kinds)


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
        kinds += [float] if kinds else [float, _NO_INTEGER]
    kinds += [
        kind for mark, kind in (("string", str), ("bool", bool), ("map", dict), ("ragged", dict)) if mark in marks
    ]
    if shape.item is not None:
        kinds.append(list[_shape_type(shape.item)])  # type: ignore[misc]
    if shape.fields is not None:
        kinds.append(struct_type({key: _shape_type(child) for key, child in shape.fields.items()}))
    return _nullable(*kinds)


def shape_checker(shape: Shape) -> Any:
    """A function that raises for a JSON object if, and almost only if, it would add to `shape`."""
    try:
        return msgspec.json.Decoder(struct_type({k: _shape_type(v) for k, v in (shape.fields or {}).items()})).decode
    except Unsupported:
        return _refuse
