"""Conform Python values to features: add nulls, widen numbers, and notice what doesn't fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Features, Json, LargeList, List, Value

from hf_reshard.schema.arrays import has_json
from hf_reshard.schema.casts import of_kind, time_of_text
from hf_reshard.schema.media import is_media, is_stored
from hf_reshard.schema.shape import Nested, Shape, fits_float
from hf_reshard.schema.tensors import TensorType, tensor_type
from hf_reshard.schema.unify import Feature, describe, is_list, type_of

Row = dict[str, Any]
Misfits = list[str]  # paths of the fields that didn't fit
Conform = Callable[[Any, Misfits], Any]

WIDE = 256  # JSON with more columns than this most likely has only a few of them in each row
_PYTHON_TYPES = {"string": str, "int64": int, "float64": float, "bool": bool}


class Declared(IntEnum):
    """Whether the user has stated the types. If so, a value that doesn't fit is a bad row rather than drift."""

    NO = 0
    YES = 1
    CASTING = 2  # and a value of another kind is cast, as stock `datasets` casts it, where nothing is lost


@dataclass(frozen=True, eq=False)
class Schema:
    """What rows are conformed to."""

    features: Features
    declared: Declared = Declared.NO
    closed: bool = False  # other columns are dropped rather than delivered
    shape: Shape = field(default_factory=Shape)
    nested: Nested = Nested.UNION  # which objects are delivered as written, rather than given the keys they lack

    @cached_property
    def for_structs(self) -> "Schema":
        """For rows from formats with types of their own, whose structs are no JSON objects."""
        return replace(self, nested=Nested.UNION)

    @cached_property
    def shelvable(self) -> bool:
        """Whether JSON rows of this schema are `Rows.shelvable`."""
        kinds = self.arrow.types
        costly = len(kinds) > WIDE or any(kind.num_fields or has_json(kind) for kind in kinds)
        return costly and all(map(_is_jsonlike, kinds))

    @cached_property
    def arrow(self) -> pa.Schema:
        return self.features.arrow_schema

    @cached_property
    def has_json(self) -> bool:
        return any(map(has_json, self.arrow.types))

    @cached_property
    def columns(self) -> dict[str, Conform]:
        """A NumPy array that is just what its column says stays one."""
        found = {name: conformer(feature, name, self.declared, self.nested) for name, feature in self.features.items()}
        for name, feature in self.features.items():
            if isinstance(feature, List | LargeList) and (tensors := tensor_type(type_of(feature))):
                found[name] = partial(_unless_a_tensor, tensors, found[name])
        return found

    def conform(self, row: Row, misfits: Misfits) -> Row:
        """`row` under this schema. A value that doesn't fit is kept as written, and its path added to `misfits`."""
        return _conform_object(row, self.columns, "", misfits, self.closed)

    def has_room_for(self, names: Iterable[str]) -> bool:
        """Whether a table with these columns can take this schema: each is one of its own, or is to be dropped."""
        return self.closed or self.features.keys() >= set(names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.features, self.declared, self.closed, self.shape, self.nested)

    def misfit_cause(self, path: str) -> str:
        feature = self.features.get(path)
        return f"field {path!r} doesn't fit features=" + (f" ({describe(feature)})" if feature else "")


def _unless_a_tensor(tensors: TensorType, conform: Conform, value: Any, misfits: Misfits) -> Any:
    return value if tensors.holds(value) else conform(value, misfits)


def _is_jsonlike(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) or is_list(kind):
        return all(_is_jsonlike(kind.field(number).type) for number in range(kind.num_fields))
    return kind in (pa.string(), pa.bool_(), pa.null(), pa.float64(), pa.json_()) or pa.types.is_integer(kind)


def _conform_object(value: Row, children: dict[str, Conform], prefix: str, misfits: Misfits, closed: bool) -> Row:
    result = {key: None if (item := value.get(key)) is None else fit(item, misfits) for key, fit in children.items()}
    if not closed and not value.keys() <= children.keys():
        for key, item in value.items():
            if key not in children:
                misfits.append(f"{prefix}{key}")
                result[key] = item
    return result


def conformer(feature: Feature, path: str, declared: Declared, nested: Nested = Nested.UNION) -> Conform:
    """A function that conforms one non-null value."""
    convert = _converter(feature, path, declared, nested)

    def conform(value: Any, misfits: Misfits) -> Any:
        try:
            return convert(value, misfits)
        except (TypeError, ValueError, ArithmeticError, AttributeError, pa.ArrowException):
            misfits.append(path)
            return value

    return conform


def _converter(feature: Feature, path: str, declared: Declared, nested: Nested) -> Conform:
    if isinstance(feature, Json):
        return lambda value, _: value
    if isinstance(feature, dict):
        children = {
            key: conformer(child, f"{path}.{key}", declared, nested.in_object) for key, child in feature.items()
        }
        if nested.keeps_keys:
            return _keeping_keys(feature, children, path)
        return lambda value, misfits: _conform_object(_only(value, dict), children, path + ".", misfits, False)
    if isinstance(feature, List | LargeList):
        fit = conformer(feature.feature, path + "[]", declared, nested.in_list)
        length = getattr(feature, "length", -1)
        usual = _usual_type(feature.feature)

        def convert_list(value: Any, misfits: Misfits) -> Any:
            if length < 0 and usual and _is_a_list_of(usual, value):
                return value
            items = _only(value, list | tuple)
            _require(length in (-1, len(items)))
            return [None if item is None else fit(item, misfits) for item in items]

        return convert_list
    if nested is Nested.EXACT_INSIDE and feature == Value("float64"):
        return lambda value, _: _only(value, float)
    scalar = _scalar_converter(feature, declared)
    if declared == Declared.CASTING and isinstance(feature, Value):
        return lambda value, _: scalar(of_kind(value, feature.pa_type))
    return lambda value, _: scalar(value)


def _usual_type(feature: Feature) -> type | None:
    """That of the values which fit as they are."""
    return _PYTHON_TYPES.get(feature.dtype) if isinstance(feature, Value) else None


def _is_a_list_of(kind: type, value: Any) -> bool:
    """It takes no Python step for an item."""
    if type(value) is not list or set(map(type, value)) != {kind}:
        return False
    return kind is not int or (min(value) >= -(2**63) and max(value) < 2**63)


def _keeping_keys(feature: dict[str, Feature], children: dict[str, Conform], path: str) -> Conform:
    """For objects that gain no keys: one with other keys than `feature`, or in another order, is a misfit."""
    keys = tuple(feature)
    usual = tuple(map(_usual_type, feature.values()))

    def convert(value: Any, misfits: Misfits) -> Any:
        _require(isinstance(value, dict) and tuple(value) == keys)
        if tuple(map(type, value.values())) == usual:  # most objects; this takes a third of the time
            return value
        return _conform_object(value, children, path + ".", misfits, False)

    return convert


def _scalar_converter(feature: Feature, declared: Declared) -> Callable[[Any], Any]:
    kind = type_of(feature)
    if isinstance(feature, ClassLabel):
        return lambda value: feature.encode_example(_only(value, int | str))
    if is_media(feature):
        return lambda value: _media(feature, value)
    if not isinstance(feature, Value):  # Array2D and the like
        return lambda value: value if isinstance(value, dict | list) else feature.encode_example(value)
    if kind in (pa.string(), pa.large_string()):
        return lambda value: _only(value, str)
    if kind == pa.bool_():
        return lambda value: _only(value, bool)
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        lowest, highest = int(limits.min), int(limits.max)

        def convert_int(value: Any) -> int:
            value = _only(value, int | float if declared else int)
            _require(type(value) is not bool and lowest <= value <= highest and value % 1 == 0)
            return int(value)

        return convert_int
    if pa.types.is_floating(kind):
        narrow = float if kind == pa.float64() else np.dtype(f"f{kind.byte_width}").type

        def convert_float(value: Any) -> float:
            value = _only(value, int | float)
            _require(type(value) is not bool and (isinstance(value, float) or fits_float(value)))
            result = float(narrow(value))
            _require(declared or result == value or result != result)
            return result

        return convert_float

    def convert_other(value: Any) -> Any:
        _require(kind != pa.null() and (declared or not isinstance(value, str | int | float)))
        if isinstance(value, str) and pa.types.is_timestamp(kind):
            return time_of_text(value, kind)
        result = pa.scalar(value).cast(kind).as_py()
        _require(declared or result == value)
        return result

    return convert_other


def _media(feature: Feature, value: Any) -> Any:
    if is_stored(value):
        return value if len(value) == 2 else {"bytes": None, "path": None, **value}
    return value if isinstance(value, dict | list) else feature.encode_example(value)


def _only(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        # User functions return numpy and torch values.
        value = value.tolist()
        _require(isinstance(value, kind))
    return value


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
