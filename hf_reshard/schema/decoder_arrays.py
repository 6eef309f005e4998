"""From decoded msgspec structs straight to Arrow arrays, with no dict made for a row."""

from functools import cache
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from hf_reshard.schema.conform import WIDE
from hf_reshard.schema.convert import typed_array
from hf_reshard.schema.decoder_types import PYTHON_TYPES
from hf_reshard.schema.shape import Nested

_PYTHON_TYPES = {pa.type_for_alias(dtype): kind for dtype, kind in PYTHON_TYPES.items()}


@cache
def _column(number: int) -> Any:
    # A comprehension reads a slot three times faster than attrgetter. Only a number enters the source text.
    return eval(f"lambda structs: [struct.f{number} for struct in structs]")


def arrays_of_structs(structs: list[Any], kinds: list[pa.DataType], nested: Nested) -> list[pa.Array]:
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
        return pa.StructArray.from_arrays(
            arrays_of_structs(values, [child.type for child in kind], nested), fields=list(kind)
        )
    holds_structs = isinstance(kind, pa.StructType) or (nested is Nested.UNION and "struct<" in str(kind))
    return array_of_values(msgspec.to_builtins(values) if holds_structs else values, kind, nested)


def _require_type(values: list[Any], kind: pa.DataType) -> None:
    if isinstance(kind, pa.StructType):
        wanted: type | None = dict
    elif kind.num_fields:
        wanted = list
    else:
        wanted = _PYTHON_TYPES.get(kind)
    if wanted and not set(map(type, values)) <= {wanted, NoneType}:
        raise ValueError


def array_of_values(values: list[Any], kind: pa.DataType, nested: Nested) -> pa.Array:
    """Objects that keep their keys are taken apart here. pyarrow would fill in their keys, and cast their values."""
    is_in_a_kept_object = nested is Nested.EXACT_INSIDE
    if is_in_a_kept_object and not isinstance(kind, pa.JsonType):
        _require_type(values, kind)
    has_parts_to_check = kind.num_fields and (is_in_a_kept_object or "struct<" in str(kind))
    if nested is Nested.UNION or not has_parts_to_check:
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
        pairs = zip(columns, kind, strict=True)
        children = [array_of_values(column, child.type, nested.in_object) for column, child in pairs]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if not isinstance(kind, pa.ListType):
        raise ValueError
    offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
    items = array_of_values(list(chain.from_iterable(present)), kind.value_type, nested.in_list)
    return pa.ListArray.from_arrays(offsets, items, kind, mask=mask)
