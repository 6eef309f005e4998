"""The loader options that act on rows as they are read: partitions, rename, ids, drop_null, filters and columns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Features, Value

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Block
from hf_reshard.formats.tally import Tally
from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import has_json, values_of
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.convert import to_rows, to_table
from hf_reshard.schema.shape import Shape
from hf_reshard.schema.unify import resolve, unify


@dataclass(frozen=True, eq=False)
class Tidy:
    declared: Features | None = None
    rename: dict[str, str] = field(default_factory=dict)
    id_column: str | None = None
    drop_null: tuple[str, ...] = ()
    filters: Any = None  # a pyarrow expression
    columns: tuple[str, ...] | None = None
    shape: Shape = field(default_factory=Shape)  # of the files
    partitions: Features = field(default_factory=Features)

    @cached_property
    def _all(self) -> Features:
        """Every column after renaming, before `columns` chooses."""
        if self.declared is not None:
            features = self.declared.copy()
        else:
            shapes: dict[str, Shape] = {}
            for name, shape in (self.shape.fields or {}).items():
                shapes.setdefault(self.rename.get(name, name), Shape()).merge(shape, 1)
            features = unify(Shape(fields=shapes))
            for name, feature in self.partitions.items():
                features.setdefault(self.rename.get(name, name), feature)
        if self.id_column:
            features[self.id_column] = Value("string")
        return features

    @cached_property
    def features(self) -> Features:
        return self._all if self.columns is None else Features({name: self._all[name] for name in self.columns})

    @cached_property
    def _filtered(self) -> list[str]:
        """The columns that `filters` may use; pyarrow doesn't list them."""
        text = "" if self.filters is None else str(self.filters)
        return [name for name in self._all if text and name in text]

    @cached_property
    def stored(self) -> Schema:
        """What to read from the files."""
        needed = {*self.features, *self.drop_null, *self._filtered}
        features = Features({name: self._all[name] for name in (*self.features, *self._all) if name in needed})
        found = self.shape.fields or {}
        if self.id_column in needed:
            # Ids are read as they are written, and turned to text afterwards.
            written = Shape({"cell:string"} if self.declared is None else {"json"})
            for name in found:
                if self.rename.get(name, name) == self.id_column:
                    written = Shape({"json"}) if resolve(found[name]) != Value("string") else written
            features[self.id_column] = resolve(written)
        features.update({old: features[new] for old, new in self.rename.items() if new in needed})
        return Schema(features, self.declared is not None, (self.declared, self.columns) != (None, None), self.shape)

    @cached_property
    def prune(self) -> Any:
        """`filters`, if the files' own statistics can be trusted with it."""
        changed = {*self.rename.values(), self.id_column, *self.partitions}
        return None if changed & set(self._filtered) else self.filters

    def check(self, thorough: bool) -> None:
        """`thorough`: every row was seen, so a name that is missing from the schema is in no row."""
        known = {**(self.shape.fields or {}), **self.partitions}
        if self.declared is None and not known:
            return
        for option, names in (("columns", self.columns or ()), ("drop_null", self.drop_null)):
            for name in names:
                if name not in self._all:
                    hint = "" if thorough else '; if few rows have it, pass schema="full"'
                    raise ValueError(f"{option}: no column {name!r} among {list(self._all)}{hint}")
        for old, new in self.rename.items():
            if self.declared is None and old not in known and new not in known:
                raise ValueError(f"rename: neither {old!r} nor {new!r} is among the columns {list(known)}")
        if self.filters is not None:
            self._matching(to_table([], Features({name: self._all[name] for name in self._filtered})))

    @cached_property
    def _idle(self) -> bool:
        acts = self.rename or self.id_column or self.drop_null or self.partitions or self.filters is not None
        return not acts

    def apply(self, block: Block, file: str, partition: Row, tally: Tally) -> Block:
        if self._idle:
            return block
        data = block.data
        if not isinstance(data, list) and (self._by_rows or data.schema != self.stored.arrow):
            data = to_rows(data)
        if isinstance(data, list):
            self._fill_rows(data, partition, tally)
        else:
            data = self._fill_table(data, partition, tally)
        if self.id_column in self.stored.features:
            data = self._with_ids(block._replace(data=data), file)
        block = block._replace(data=data)
        if self.drop_null or self.filters is not None:
            kept = self._kept(data)
            block = block if len(kept) == len(data) else block.take(kept)
        return block._replace(data=self._chosen(block.data))

    @cached_property
    def _by_rows(self) -> bool:
        """pyarrow can't coalesce or compare Json and nested columns."""
        kinds = [column.type for column in self.stored.arrow if column.name in self.rename]
        return any(has_json(kind) or pa.types.is_nested(kind) or pa.types.is_null(kind) for kind in kinds)

    def _fill_rows(self, rows: list[Row], partition: Row, tally: Tally) -> None:
        for name, value in partition.items():
            if name in self.stored.features:
                for row in rows:
                    if row[name] is None:
                        row[name] = value
        for old, new in self.rename.items():
            conflicts = 0
            for row in rows if old in self.stored.features else ():
                value = row.pop(old)
                if row[new] is None:
                    row[new] = value
                elif value is not None and value != row[new]:
                    conflicts += 1
            tally.conflict(old, new, conflicts)

    def _fill_table(self, table: pa.Table, partition: Row, tally: Tally) -> pa.Table:
        for name, value in partition.items():
            if name in self.stored.features and value is not None:
                table = _with(table, name, table[name].fill_null(pa.scalar(value).cast(table[name].type)))
        for old, new in self.rename.items():
            if old in self.stored.features:
                tally.conflict(old, new, pc.sum(pc.not_equal(table[old], table[new])).as_py() or 0)
                table = _with(table, new, pc.coalesce(table[new], table[old])).drop_columns([old])
        return table

    def _with_ids(self, block: Block, file: str) -> Any:
        name, data, place = self.id_column or "", block.data, block.place
        if isinstance(data, list):
            for number, row in enumerate(data):
                if type(value := row[name]) is not str:
                    row[name] = f"{file}:{place(number)}" if value is None else _as_text(value)
            return data
        if data[name].type == pa.string() and not data[name].null_count:
            return data
        ids = [f"{file}:{place(i)}" if v is None else _as_text(v) for i, v in enumerate(values_of(data[name]))]
        return _with(data, name, pa.array(ids, pa.string()))

    def _kept(self, data: Any) -> np.ndarray:
        keep: Any = np.ones(len(data), bool)
        for name in self.drop_null:
            keep &= (
                [row[name] is not None for row in data] if isinstance(data, list) else data[name].is_valid().to_numpy()
            )
        if self.filters is None:
            return np.flatnonzero(keep)
        if isinstance(data, list):
            used = Features({name: self._all[name] for name in self._filtered})
            data = to_table([{name: row[name] for name in used} for row in data], used)
        matching = self._matching(data.select(self._filtered))
        return matching[keep[matching]]

    def _matching(self, table: pa.Table) -> np.ndarray:
        try:
            return table.append_column("\0", pa.array(np.arange(len(table)))).filter(self.filters)["\0"].to_numpy()
        except pa.ArrowException as error:
            cause = str(error).partition("\n")[0]
            raise DataError(f"filters={self.filters} doesn't fit the columns {list(self._all)}: {cause}") from None

    def _chosen(self, data: Any) -> Any:
        if not isinstance(data, list):
            return data.select(list(self.features)).replace_schema_metadata(self._metadata)
        if self.columns is None or not data or len(data[0]) == len(self.columns):
            return data
        return [{name: row[name] for name in self.columns} for row in data]

    @cached_property
    def _metadata(self) -> Any:
        return self.features.arrow_schema.metadata


def _with(table: pa.Table, name: str, column: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def _as_text(value: Any) -> str:
    return jsontext.dumps(value).decode() if isinstance(value, dict | list | bool) else str(value)
