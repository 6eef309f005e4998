"""A summary of the values seen in one field.

A shape is a set of marks, plus shapes for list items and object keys. Merging is set union, so it is commutative
and associative, and the unified type can't depend on the order or the pieces in which data was seen.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from hf_reshard.errors import DataError
from hf_reshard.schema.jsontext import is_unicode

MAX_KEYS = 256  # an object with more distinct keys is a map
MAX_DEPTH = 24  # deeper values are kept as Json; Arrow and Parquet refuse much deeper types
MAX_FIELDS = 20_000
EXACT_FLOAT = 2**53


@dataclass(slots=True)
class Shape:
    """Marks are Arrow type names ("int64", "string"), facts about values, and "cell:…" classes of CSV cells.

    The facts: "negative", "above" (over int64), "long" (over 64 bits), "inexact" (an integer that float64 would
    round), "huge" (an integer at or past 2**53), "map", "deep", "surrogate" and "json".
    "feature:…" holds a `datasets` feature that says more than its Arrow type.
    """

    marks: set[str] = field(default_factory=set)
    item: Shape | None = None
    fields: dict[str, Shape] | None = None

    def observe(self, value: Any, depth: int = 0) -> None:
        kind = type(value)
        if value is None:
            return
        if kind is str:
            self.marks.add("string" if is_unicode(value) else "surrogate")
        elif kind is int:
            self.marks.update(integer_marks(value))
        elif kind is float:
            self.marks.add("double")
        elif kind is bool:
            self.marks.add("bool")
        elif depth > MAX_DEPTH:
            self.marks.add("deep")
        elif isinstance(value, dict):
            self._observe_object(value, depth)
        elif isinstance(value, list | tuple):
            self.item = self.item or Shape()
            for item in value:
                self.item.observe(item, depth + 1)
        elif hasattr(value, "tolist"):
            self.observe(value.tolist(), depth)
        else:
            self.marks.add(_type_mark(value))

    def _observe_object(self, value: dict[Any, Any], depth: int) -> None:
        if "map" in self.marks:
            return
        fields = self.fields = self.fields or {}
        for key, item in value.items():
            if key not in fields:
                if depth and (len(fields) == MAX_KEYS or not isinstance(key, str) or not is_unicode(key)):
                    self.marks.add("map")
                    self.fields = None
                    return
                _check_width(len(fields))
                fields[key] = Shape()
            fields[key].observe(item, depth + 1)

    def merge(self, other: Shape, depth: int = 0) -> Shape:
        """Add what `other` saw to this shape, sharing nothing with it."""
        self.marks |= other.marks
        if other.item is not None:
            self.item = (self.item or Shape()).merge(other.item, depth + 1)
        if other.fields is not None:
            fields = self.fields = self.fields or {}
            for key, shape in other.fields.items():
                fields.setdefault(key, Shape()).merge(shape, depth + 1)
            _check_width(len(fields))
            if depth and len(fields) > MAX_KEYS:
                self.marks.add("map")
        if "map" in self.marks:
            self.fields = None
        return self

    def width(self) -> int:
        """The number of fields at every depth; refuses a shape too wide to work with."""
        children = [*(self.fields or {}).values(), *([self.item] if self.item else [])]
        total = len(self.fields or ()) + sum(child.width() for child in children)
        _check_width(total)
        return total

    def dump(self) -> list[Any]:
        fields = None if self.fields is None else [[key, shape.dump()] for key, shape in self.fields.items()]
        return [sorted(self.marks), self.item and self.item.dump(), fields]

    @staticmethod
    def load(dumped: list[Any]) -> Shape:
        marks, item, fields = dumped
        keys = None if fields is None else {key: Shape.load(shape) for key, shape in fields}
        return Shape(set(marks), item and Shape.load(item), keys)


def merged(shapes: Iterable[Shape]) -> Shape:
    total = Shape(fields={})
    for shape in shapes:
        total.merge(shape)
    return total


def integer_marks(value: int) -> list[str]:
    marks = ["int64"] if -(2**63) <= value < 2**63 else ["uint64", "above"] if 0 < value < 2**64 else ["long"]
    if value < 0:
        marks.append("negative")
    if abs(value) >= EXACT_FLOAT:
        marks += ["huge"] if fits_float(value) else ["huge", "inexact"]
    return marks


def fits_float(value: int) -> bool:
    return value.bit_length() < 1024 and float(value) == value


def _type_mark(value: Any) -> str:
    try:
        return str(pa.scalar(value).type)
    except (pa.ArrowException, TypeError):
        return "json"


def _check_width(count: int) -> None:
    if count > MAX_FIELDS:
        raise DataError(f"more than {MAX_FIELDS:,} columns and nested fields; name those you need with features=")
