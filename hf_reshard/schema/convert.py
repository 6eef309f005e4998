"""Rows to Arrow tables and back, with no value changed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features

from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import (
    Misfit,
    conform_array,
    has_json,
    map_json,
    shape_of_table,
    table_without_columns,
    values_of,
)
from hf_reshard.schema.conform import Declared, Row, conformer
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.tensors import lists_of, tensor_type
from hf_reshard.schema.unify import Feature, is_list, resolve, shape_of, type_of

_FAILURES = (pa.ArrowException, TypeError, ValueError, OverflowError)


class NotForArrow(ValueError):
    """A column holds objects that Arrow has no type for."""


@lru_cache(maxsize=64)
def zipper(names: tuple[Any, ...]) -> Callable[[Iterable[Any]], Iterator[Row]]:
    """A function from columns to rows with these keys."""
    if not 0 < len(names) <= 64 or any(type(name) is not str for name in names):
        return lambda columns: (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
    # A dict display builds rows about twice as fast as dict(zip(...)). Names enter the source as literals.
    values = ", ".join(f"v{number}" for number in range(len(names)))
    display = ", ".join(f"{name!r}: v{number}" for number, name in enumerate(names))
    return eval(f"lambda columns: ({{{display}}} for {values}, in zip(*columns))")


def rows_from_columns(columns: dict[str, Any]) -> list[Row]:
    return list(zipper(tuple(columns))(columns.values()))


def columns_from_rows(rows: list[Row]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def to_rows(table: pa.Table) -> list[Row]:
    if not table.num_columns:
        return [{} for _ in range(len(table))]
    return list(zipper(tuple(table.column_names))(map(values_of, table.columns)))


def to_table(
    rows: list[Row], features: Features | None, *, complete: bool = True, nested: Nested = Nested.AUTO
) -> pa.Table:
    """A table under `features`, widened for values that don't fit.

    Without `complete`, the features are only hints for the columns that rows have.
    """
    hints, columns = features or {}, columns_from_rows(rows)
    if complete:
        columns = {name: columns.get(name) or [None] * len(rows) for name in (*hints, *columns)}
    found, arrays = Features(), []
    for name, values in columns.items():
        try:
            found[name], array = _column(values, hints.get(name), complete, nested)
        except _FAILURES as error:
            raise NotForArrow(f"column {name!r} can't be held in Arrow: {error}") from None
        arrays.append(array)
    if not arrays:
        return table_without_columns(len(rows))
    return pa.Table.from_arrays(arrays, schema=found.arrow_schema)


def _column(values: list[Any], hint: Feature, widen: bool, nested: Nested) -> tuple[Feature, pa.Array]:
    """A column's feature and array: the `hint` if the values fit it, and otherwise a feature found from the values.

    With `widen`, that feature also holds whatever the hint does. Either way pyarrow's own inference is tried first,
    since it is quick, and the values are looked at one by one only where it would change one.
    """
    tensors = tensor_type(type_of(hint)) if hint is not None and values and type(values[0]) is np.ndarray else None
    if tensors and all(map(tensors.holds, values)):
        return hint, lists_of(values, type_of(hint))
    sample = next((value for value in values if value is not None), None)
    if (hint is not None and has_json(type_of(hint))) or (isinstance(sample, dict) and hint is None):
        natural = None
    elif hint is not None and any(shape_of(hint).objects_that_keep_keys(nested, 1)):
        natural = None  # pyarrow would fill in the keys that an object lacks
    else:
        natural = _natural(values)
    if hint is not None and (array := _as_hinted(values, natural, hint, nested)) is not None:
        return hint, array
    shape = shape_of(hint).keeping_keys(nested, 1) if widen and hint is not None else Shape()
    if natural is not None and not any(pa.types.is_struct(kind) for kind in _nested(natural.type)):
        feature = resolve(shape.merge(shape_of_table(pa.table({"": natural})).fields[""], 1))  # type: ignore[index]
        if not has_json(type_of(feature)):
            return feature, conform_array(natural, type_of(feature))
    seen = Shape()
    for value in values:
        seen.observe(value, 1, nested)
    feature = resolve(shape.merge(seen, 1))
    conform = conformer(feature, "", Declared.NO)
    return feature, typed_array([None if value is None else conform(value, []) for value in values], type_of(feature))


def _nested(kind: pa.DataType) -> list[pa.DataType]:
    return [kind, *(inner for i in range(kind.num_fields) for inner in _nested(kind.field(i).type))]


def _as_hinted(values: list[Any], natural: pa.Array | None, hint: Feature, nested: Nested) -> pa.Array | None:
    """None unless they fit the `hint`. `natural` is pyarrow's own array of them, if that has changed none."""
    if natural is not None:
        with suppress(Misfit, pa.ArrowException):
            return conform_array(natural, type_of(hint))
    conform, misfits = conformer(hint, "", Declared.NO, nested), list[str]()
    fitted = [None if value is None else conform(value, misfits) for value in values]
    if not misfits:
        with suppress(*_FAILURES):  # half a surrogate pair in text
            return typed_array(fitted, type_of(hint))
    return None


def _natural(values: list[Any]) -> pa.Array | None:
    """The array that pyarrow infers, unless inference changed a value."""
    try:
        array = pa.array(values)
    except _FAILURES:
        return None
    return array if isinstance(array, pa.Array) and not _coerced(values, array.type) else None


def _coerced(values: Any, kind: pa.DataType) -> bool:
    """pyarrow reads True among floats as 1.0, text among bytes as bytes, and a datetime among dates as a date."""
    if not any(pa.types.is_floating(k) or k == pa.binary() or pa.types.is_temporal(k) for k in _nested(kind)):
        return False
    values = [value for value in values if value is not None]
    if pa.types.is_struct(kind):
        return any(_coerced([value.get(child.name) for value in values], child.type) for child in kind)
    if is_list(kind):
        return _coerced(chain.from_iterable(v for v in values if isinstance(v, list | tuple)), kind.value_type)
    return len(set(map(type, values))) > 1


def typed_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """An array of values that are known to fit."""
    if has_json(kind):
        values = [map_json(value, kind, jsontext.dumps) for value in values]
    array = pa.array(values, _storage(kind))
    return array if array.type == kind else array.cast(kind)


def _storage(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, _storage(child.type)) for child in kind])
    return pa.list_(_storage(kind.value_type)) if is_list(kind) else kind
