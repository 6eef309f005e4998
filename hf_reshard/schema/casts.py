"""Casts between kinds of value, for types that the user has stated. They raise where something would be lost."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from hf_reshard.schema import jsontext


def time_of_text(text: str, kind: pa.DataType) -> Any:
    """ISO text as a timestamp. A time with no zone, and a type with none, count as UTC."""
    for unit in (kind.unit, "us", "ns"):  # a finer one for text such as "05.000", whose zeros may then go
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return pa.scalar(text).cast(pa.timestamp(unit, zone)).cast(kind).as_py()
    raise ValueError


def of_kind(value: Any, kind: pa.DataType) -> Any:
    """`value` as text, a number or a boolean, whichever `kind` is. For other kinds it stays as it is."""
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if kind in (pa.string(), pa.large_string()):
        if isinstance(value, dict):
            return jsontext.dumps(value).decode()
        if type(value) in (bool, float):
            return pa.scalar(value).cast(kind).as_py()
        return str(value) if type(value) is int else value
    if is_number and isinstance(value, str):
        number = pa.scalar(value).cast(pa.float64() if pa.types.is_floating(kind) else kind).as_py()
        exact = Decimal(value) == Decimal(repr(number)) if isinstance(number, float) else str(number) == value
        return number if exact else value
    if is_number and isinstance(value, bool):
        return int(value)
    if kind == pa.bool_() and (isinstance(value, str) or (type(value) is int and value in (0, 1))):
        return pa.scalar(value).cast(kind).as_py()
    return value
