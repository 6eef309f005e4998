"""What is known of the output's columns so far. Knowledge only widens, and merges in any grouping."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from datasets import Features

from hf_reshard.schema.arrays import shape_of_table
from hf_reshard.schema.shape import Nested, Shape, merged
from hf_reshard.schema.unify import is_list, shape_of, unify


@dataclass(frozen=True)
class Columns:
    """The columns that rows have shown so far. `|` gives what holds both."""

    shape: Shape
    # The columns that no row lacks, for formats whose types have no null. None before the first row, and elsewhere.
    solid: frozenset[str] | None = None

    @staticmethod
    def declared(features: Features | None) -> Columns:
        return Columns(shape_of(features or Features()))

    @staticmethod
    def of(table: pa.Table, nulls_matter: bool, nested: Nested) -> Columns:
        solid = (name for name in table.column_names if not any(map(has_null, table[name].chunks)))
        return Columns(shape_of_table(table).keeping_keys(nested), frozenset(solid) if nulls_matter else None)

    def __or__(self, other: Columns) -> Columns:
        known = [solid for solid in (self.solid, other.solid) if solid is not None]
        both = Columns(merged([self.shape, other.shape]), frozenset.intersection(*known) if known else None)
        return self if both == self else both  # the old one has its features cached

    @cached_property
    def features(self) -> Features:
        return unify(self.shape)

    @cached_property
    def schema(self) -> pa.Schema:
        return self.features.arrow_schema

    @cached_property
    def signature(self) -> str:
        """Files that were written under equal signatures have the same schema."""
        return json.dumps([self.features.to_dict(), sorted(self.solid or ())])

    def dump(self) -> list[Any]:
        return [self.shape.dump(), None if self.solid is None else sorted(self.solid)]

    @staticmethod
    def load(dumped: list[Any]) -> Columns:
        return Columns(Shape.load(dumped[0]), None if dumped[1] is None else frozenset(dumped[1]))


def has_null(array: pa.Array) -> bool:
    return bool(array.null_count) or (is_list(array.type) and has_null(array.flatten()))
