"""Steps on columns: choosing, renaming and casting."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from datasets import Features
from datasets.table import cast_array_to_feature

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Data
from hf_reshard.ops.base import RowStep, Run
from hf_reshard.ops.streams.base import Rowwise, Stream
from hf_reshard.ops.streams.chunk import Chunk
from hf_reshard.schema.arrays import Misfit, conform_table, has_json, values_of
from hf_reshard.schema.conform import conformer
from hf_reshard.schema.convert import to_rows, to_table
from hf_reshard.schema.unify import Feature, describe, type_of


@dataclass(frozen=True, eq=False)
class _OnData(RowStep):
    def over(self, run: Run, open_parent: Callable[[Run], Stream]) -> Stream:
        return Rowwise(open_parent(run), lambda chunk: Chunk(self.apply(chunk.data), chunk.after))

    @abstractmethod
    def apply(self, data: Data) -> Data: ...


@dataclass(frozen=True, eq=False)
class Project(_OnData):
    """Keeps only `select` (if given), drops `remove`, and renames."""

    select: tuple[str, ...] | None = None
    remove: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()

    def mapping(self, names: Any) -> dict[str, str]:
        """Old name to new, for the columns that stay."""
        renamed = dict(self.rename)
        if missing := [name for name in (*(self.select or ()), *renamed) if name not in names]:
            raise ValueError(f"no column {missing[0]!r} among {list(names)}")
        kept = {n: renamed.get(n, n) for n in (names if self.select is None else self.select) if n not in self.remove}
        if len(set(kept.values())) < len(kept):
            raise ValueError(f"renaming {renamed} would give two columns one name; the columns are {list(names)}")
        return kept

    @cached_property
    def features(self) -> Features | None:
        features = self.parent.features
        return features and Features({new: features[old] for old, new in self.mapping(features).items()})

    @cached_property
    def hints(self) -> Features:
        renamed, hints = dict(self.rename), self.parent.hints
        kept = [name for name in hints if name not in self.remove and name in (self.select or hints)]
        return self.features or Features({renamed.get(name, name): hints[name] for name in kept})

    def apply(self, data: Data) -> Data:
        if not isinstance(data, list):
            mapping = self.mapping(data.column_names)
            table = data.select(list(mapping)).rename_columns(list(mapping.values()))
            return table.replace_schema_metadata(self.hints.arrow_schema.metadata)
        rows, keys, pairs = [], None, {}.items()  # type: ignore[var-annotated]
        for row in data:
            if row.keys() != keys:
                keys, pairs = row.keys(), self.mapping(row).items()
            rows.append({new: row[old] for old, new in pairs})
        return rows

    def describe(self) -> str:
        return f"columns(select={self.select}, remove={self.remove}, rename={dict(self.rename)})"


@dataclass(frozen=True, eq=False)
class Cast(_OnData):
    """Casts the columns in `target`. With `whole`, they are the only columns."""

    target: Features
    whole: bool

    @cached_property
    def features(self) -> Features | None:
        if self.whole:
            return self.target
        return self.parent.features and Features({**self.parent.features, **self.target})

    @cached_property
    def hints(self) -> Features:
        return self.features or Features({**self.parent.hints, **self.target})

    @cached_property
    def _changed(self) -> dict[str, Feature]:
        known = self.parent.features or {}
        return {name: feature for name, feature in self.target.items() if known.get(name) != feature}

    def apply(self, data: Data) -> Data:
        if not isinstance(data, list):
            try:
                if self.features is not None and (self.whole or set(data.column_names) <= set(self.features)):
                    return conform_table(data, self.features.arrow_schema)
            except Misfit:
                pass
            data = to_rows(data)
        if self.whole:
            data = [{name: row.get(name) for name in self.target} for row in data]
        for name, feature in self._changed.items():
            for row, value in zip(data, _cast([row.get(name) for row in data], name, feature), strict=True):
                row[name] = value
        return data

    def describe(self) -> str:
        return f"cast({list(self.target)})"


def _cast(values: list[Any], name: str, feature: Feature) -> list[Any]:
    conform, misfits = conformer(feature, name, declared=True), list[str]()
    result = [None if value is None else conform(value, misfits) for value in values]
    if not misfits:
        return result
    try:  # the casts that Arrow makes between kinds, such as numbers to text
        array = to_table([{name: value} for value in values], None)[name].combine_chunks()
        if has_json(array.type) or has_json(type_of(feature)):
            if len(values) > 1:
                return [cast for value in values for cast in _cast([value], name, feature)]
            raise ValueError(f"field {misfits[0]!r} doesn't fit")
        return values_of(cast_array_to_feature(array, feature))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"column {name!r} can't be cast to {describe(feature)}: {error}") from None
