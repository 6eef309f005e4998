"""Byte sizes as people write and read them, and checks of other plain arguments."""

import operator
import re
from decimal import Decimal
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
POOL_BYTES = 64 * MIB  # of the rows that wait in a consumer's shuffle; a blend's sources share it

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)


def plural(count: int, noun: str) -> str:
    """Such as "1 file" or "2,000 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def parse_size(value: int | str, option: str) -> int:
    """Bytes in `value`: a whole number, or text such as "500MB" (powers of 1000) or "64KiB" (powers of 1024)."""
    size = 0
    if isinstance(value, str):
        if match := _SIZE.fullmatch(value):
            power = "kmgtp".index(match[2].lower()) + 1 if match[2] else 0
            size = int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)
    elif not isinstance(value, bool) and (hasattr(value, "__index__") or (isinstance(value, float) and value % 1 == 0)):
        size = int(value)
    if size < 1:
        raise ValueError(f'{option}={value!r} is not a size; give a positive number of bytes or text such as "1GB"')
    return size


def whole_number(value: Any, option: str, minimum: int = 0) -> int:
    """An argument as an integer. A float such as 1e4 will do."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{option}={value!r} must be a whole number, at least {minimum}")
    return operator.index(value)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.0f} B" if unit == "B" else f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def names_of(value: Any, option: str) -> tuple[str, ...]:
    if isinstance(value, str):
        names: tuple[Any, ...] = (value,)
    elif hasattr(value, "__iter__"):
        names = tuple(value)
    else:
        names = (None,)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"{option}={value!r} must be a column name or a list of them")
    return names
