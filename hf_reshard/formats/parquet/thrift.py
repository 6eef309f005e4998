"""Reading Thrift's compact protocol, for the parts of Parquet's metadata that pyarrow doesn't show.

The Thrift packages need generated classes or a compiler, and believe the lengths that they read. Here every value
takes at least one byte of the input, so time and memory are bounded by its size.
"""

from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT, _UUID = range(1, 14)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8, _UUID: 16}
_DEEPEST = 16

Struct = dict[int, Any]  # by field number. Values that we never need, such as text, are None.


class CutShort(ValueError):
    """The struct goes on beyond the bytes that were given."""


def read_struct(data: bytes) -> tuple[Struct, int]:
    """The struct at the start of `data`, and its length. Raises ValueError for anything else."""
    try:
        return _struct(data, 0, 0)
    except IndexError:
        raise CutShort("it is cut short") from None


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number is too long")


def _struct(data: bytes, at: int, depth: int) -> tuple[Struct, int]:
    fields, number = Struct(), 0
    while head := data[at]:
        kind, at = head & 15, at + 1
        number, at = (number + (head >> 4), at) if head >> 4 else _value(data, at, _I16, depth)
        fields[number], at = (kind == _TRUE, at) if kind in (_TRUE, _FALSE) else _value(data, at, kind, depth + 1)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if kind in (_I16, _I32, _I64):
        value, at = _unsigned(data, at)
        return (value >> 1) ^ -(value & 1), at
    if kind == _STRUCT:
        return _struct(data, at, depth)
    if kind == _BINARY:
        length, at = _unsigned(data, at)
        return None, at + length
    if kind in _WIDTHS:
        return None, at + _WIDTHS[kind]
    if kind not in (_LIST, _SET):
        raise ValueError(f"Parquet has no value of type {kind}")
    head, items = data[at], []
    count, at = _unsigned(data, at + 1) if head >> 4 == 15 else (head >> 4, at + 1)
    if count > len(data) - at:
        raise IndexError
    for _ in range(count):
        item, at = _value(data, at, head & 15, depth + 1)
        items.append(item)
    return items, at
