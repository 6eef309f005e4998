"""A summary of the values seen in one field.

A shape is a set of marks, plus shapes for list items and object keys. Merging is set union, so it is commutative
and associative, and the unified type can't depend on the order or the pieces in which data was seen.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any

import pyarrow as pa
import xxhash
from datasets import Features, Image

from hf_reshard.errors import DataError
from hf_reshard.schema.jsontext import is_unicode

MAX_KEYS = 256  # an object with more distinct keys is a map
MAX_DEPTH = 24  # deeper values are kept as Json; Arrow and Parquet refuse much deeper types
MAX_FIELDS = 20_000
EXACT_FLOAT = 2**53


class Nested(Enum):
    """Which JSON objects must keep their own keys: the `nested` option, as it applies at one place in a row.

    Such objects are a struct if all have the same keys in the same order, and otherwise Json.
    """

    UNION = "union"  # none: an object gets a null for each key that only others have
    AUTO = "auto"  # those inside a list, and no list has been entered yet
    LISTED = "listed"  # AUTO, once inside a list
    EXACT = "exact"  # all, and no object has been entered yet
    EXACT_INSIDE = "exact inside"  # inside an object that keeps its keys, where an integer doesn't become a float

    @property
    def keeps_keys(self) -> bool:
        return self not in (Nested.UNION, Nested.AUTO)

    @property
    def in_list(self) -> Nested:
        return Nested.LISTED if self is Nested.AUTO else self

    @property
    def in_object(self) -> Nested:
        return Nested.EXACT_INSIDE if self.keeps_keys else self


@dataclass(slots=True)
class Shape:
    """Marks are Arrow type names ("int64", "string"), facts about values, and "cell:…" classes of CSV cells.

    The facts: "far" (a time that nanoseconds can't reach), "nanos" (one that needs them), "negative",
    "above" (over int64), "long" (over 64 bits), "inexact" (an integer that float64 would
    round), "huge" (an integer at or past 2**53), "whole" (an integer that must stay one), "map", "deep", "surrogate"
    and "json". "feature:…" holds a `datasets` feature that says more than its Arrow type.
    Objects that must keep their keys have "keys:…", a digest of those, until two differ and it becomes "ragged".
    """

    marks: set[str] = field(default_factory=set)
    item: Shape | None = None
    fields: dict[str, Shape] | None = None

    def observe(self, value: Any, depth: int = 0, nested: Nested = Nested.AUTO) -> None:
        """Add a value. At depth 0 it is a row, whose keys are columns."""
        kind = type(value)
        if value is None:
            return
        if kind is str:
            self.marks.add("string" if is_unicode(value) else "surrogate")
        elif kind is int:
            self.marks.update(integer_marks(value))
            if nested is Nested.EXACT_INSIDE:
                self.marks.add("whole")
        elif kind is float:
            self.marks.add("double")
        elif kind is bool:
            self.marks.add("bool")
        elif depth > MAX_DEPTH:
            self.marks.add("deep")
        elif isinstance(value, dict):
            self._observe_object(value, depth, nested)
        elif isinstance(value, list | tuple):
            self.item = self.item or Shape()
            for item in value:
                self.item.observe(item, depth + 1, nested.in_list)
        elif hasattr(value, "tolist"):
            self.observe(value.tolist(), depth, nested)
        else:
            self.marks.add(_type_mark(value))

    def _observe_object(self, value: dict[Any, Any], depth: int, nested: Nested) -> None:
        if depth and nested.keeps_keys:
            self.observe_keys(tuple(value))
        if self.is_opaque:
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
            fields[key].observe(item, depth + 1, nested.in_object if depth else nested)

    def observe_keys(self, keys: tuple[Any, ...]) -> None:
        """Add the keys of an object that must keep them."""
        if (mark := _keys_mark(keys)) not in self.marks:
            self.marks.add(mark)
            self._settle()

    @property
    def is_opaque(self) -> bool:
        """Whether its objects are kept as Json, so that their fields no longer matter."""
        return "map" in self.marks or "ragged" in self.marks

    @property
    def keys_marks(self) -> set[str]:
        return {mark for mark in self.marks if mark.startswith("keys:")}

    def _settle(self) -> None:
        keys = self.keys_marks
        # Structs from Parquet have no such mark, but may bring fields that the JSON objects lack.
        outnumbered = self.fields and any(int(mark.split(":")[1]) < len(self.fields) for mark in keys)
        if len(keys) > 1 or outnumbered or "ragged" in self.marks:
            self.marks = (self.marks - keys - {"map"}) | {"ragged"}
        if self.is_opaque:
            self.fields = None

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
        if self.fields is not None or self.is_opaque:
            self._settle()
        return self

    def objects_that_keep_keys(self, nested: Nested, depth: int = 0) -> Iterator[Shape]:
        """The shapes, here and beneath, of the objects that `nested` applies to."""
        if self.fields is not None and depth and nested.keeps_keys:
            yield self
        if self.item is not None:
            yield from self.item.objects_that_keep_keys(nested.in_list, depth + 1)
        for child in (self.fields or {}).values():
            yield from child.objects_that_keep_keys(nested, depth + 1)

    def keeping_keys(self, nested: Nested, depth: int = 0) -> Shape:
        """Mark a shape that came from types as if its objects had been seen, so that merging adds no key to them."""
        for shape in list(self.objects_that_keep_keys(nested, depth)):
            shape.observe_keys(tuple(shape.fields or ()))
        return self

    @property
    def children(self) -> list[Shape]:
        return [*(self.fields or {}).values(), *([self.item] if self.item else [])]

    def note(self, text: str) -> None:
        """Of a file's shape: leave a warning for whoever loads the file, now or later through the index."""
        self.marks.add(f"note:{text}")

    def take_notes(self) -> list[str]:
        notes = {mark for mark in self.marks if mark.startswith("note:")}
        self.marks -= notes
        return sorted(note.removeprefix("note:") for note in notes)

    def width(self) -> int:
        """The number of fields at every depth; refuses a shape too wide to work with."""
        total = len(self.fields or ()) + sum(child.width() for child in self.children)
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
    if -(2**63) <= value < 2**63:
        marks = ["int64"]
    elif 0 < value < 2**64:
        marks = ["uint64", "above"]
    else:
        marks = ["long"]
    if value < 0:
        marks.append("negative")
    if abs(value) >= EXACT_FLOAT:
        marks += ["huge"] if fits_float(value) else ["huge", "inexact"]
    return marks


def fits_float(value: int) -> bool:
    return value.bit_length() < 1024 and float(value) == value


@lru_cache(maxsize=1024)
def _keys_mark(keys: tuple[Any, ...]) -> str:
    return f"keys:{len(keys)}:{xxhash.xxh64_hexdigest(ascii(keys).encode())}"


def feature_mark(feature: Any) -> str:
    return "feature:" + json.dumps(Features({"": feature}).to_dict())


def _type_mark(value: Any) -> str:
    if type(value).__module__.startswith("PIL."):
        return feature_mark(Image())
    try:
        return str(pa.scalar(value).type)
    except (pa.ArrowException, TypeError):
        return "json"


def _check_width(count: int) -> None:
    if count > MAX_FIELDS:
        raise DataError(f"more than {MAX_FIELDS:,} columns and nested fields; name those you need with features=")
