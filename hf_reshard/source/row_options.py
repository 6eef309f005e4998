"""The loader options that act on rows as they are read: partitions, rename, ids, drop_null, filters and columns."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Features, Value

from hf_reshard.errors import DataError
from hf_reshard.formats.base import Block
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import ArrowRows, DictRows, Rows
from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import Misfit, has_json, values_of, without_dictionaries
from hf_reshard.schema.conform import Declared, Row, Schema
from hf_reshard.schema.convert import to_table
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import portable, resolve, unify
from hf_reshard.seeds import derive
from hf_reshard.source._compat import value_sets


@dataclass(frozen=True, eq=False)
class RowOptions:
    """These options, and the schemas that follow from them: of rows as stored, and as given."""

    declared: Features | None = None
    rename: dict[str, str] = field(default_factory=dict)
    id_column: str | None = None
    drop_null: tuple[str, ...] = ()
    filters: Any = None  # a pyarrow expression
    columns: tuple[str, ...] | None = None
    nested: Nested = Nested.AUTO
    casts: bool = False  # whether values are cast to `declared`, as `Declared.CASTING` says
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
        """The columns that `filters` uses. pyarrow doesn't list them, but it refuses a table that lacks one."""
        text = "" if self.filters is None else str(self.filters)
        used = [name for name in self._all if text and name in text]
        for name in list(used):
            others = [other for other in used if other != name]
            with suppress(pa.ArrowException):
                Features({other: self._all[other] for other in others}).arrow_schema.empty_table().filter(self.filters)
                used = others
        return used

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
        if self.declared is None:
            declared = Declared.NO
        elif self.casts:
            declared = Declared.CASTING
        else:
            declared = Declared.YES
        closed = bool(declared) or self.columns is not None
        # The user's structs are filled in, as they asked.
        return Schema(features, declared, closed, self.shape, Nested.UNION if declared else self.nested)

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
    def idle(self) -> bool:
        acts = self.rename or self.id_column or self.drop_null or self.partitions or self.filters is not None
        return not acts

    def apply(self, block: Block, file: str, partition: Row, problems: ProblemLog) -> Block:
        if self.idle:
            return block

        def made_id(number: int) -> str:
            return f"{file}:{block.place(number)}"

        def on_dicts(rows: list[Row]) -> tuple[Rows, np.ndarray]:
            self._fill_rows(rows, partition, problems)
            self._give_rows_ids(rows, made_id)
            return DictRows(self._chosen(rows), block.data.shelvable), self._kept_rows(rows)

        def on_table(table: pa.Table) -> tuple[Rows, np.ndarray]:
            # A column of repeated values stays a dictionary unless an option looks at it.
            table = without_dictionaries(table, self._looked_at)
            if self._by_rows or [(c.name, portable(c.type)) for c in table.schema] != self._stored_types:
                raise Misfit
            table = self._table_with_ids(self._fill_table(table, partition, problems), made_id)
            chosen = table.select(list(self.features)).replace_schema_metadata(self._metadata)
            return ArrowRows(chosen), self._kept_in_table(table)

        data, kept = block.data.process(on_dicts, on_table)
        block = block._replace(data=data)
        return block if len(kept) == len(data) else block.take(kept)

    @cached_property
    def _looked_at(self) -> set[str | None]:
        return {*self.rename, *self.rename.values(), self.id_column, *self.partitions, *self._filtered}

    @cached_property
    def _stored_types(self) -> list[tuple[str, pa.DataType]]:
        return [(column.name, portable(column.type)) for column in self.stored.arrow]

    @cached_property
    def _by_rows(self) -> bool:
        """pyarrow can't coalesce or compare Json and nested columns."""
        kinds = [column.type for column in self.stored.arrow if column.name in self.rename]
        return any(has_json(kind) or pa.types.is_nested(kind) or pa.types.is_null(kind) for kind in kinds)

    def _fill_rows(self, rows: list[Row], partition: Row, problems: ProblemLog) -> None:
        for name, value in partition.items():
            if name in self.stored.features:
                for row in rows:
                    if row[name] is None:
                        row[name] = value
        for old, new in self.rename.items():
            conflicts = 0
            if old in self.stored.features:
                for row in rows:
                    value = row.pop(old)
                    if row[new] is None:
                        row[new] = value
                    elif value is not None and value != row[new]:
                        conflicts += 1
            problems.conflict(old, new, conflicts)

    def _fill_table(self, table: pa.Table, partition: Row, problems: ProblemLog) -> pa.Table:
        for name, value in partition.items():
            if name in self.stored.features and value is not None:
                table = _with(table, name, table[name].fill_null(pa.scalar(value).cast(table[name].type)))
        for old, new in self.rename.items():
            if old in self.stored.features:
                problems.conflict(old, new, pc.sum(pc.not_equal(table[old], table[new])).as_py() or 0)
                table = _with(table, new, pc.coalesce(table[new], table[old])).drop_columns([old])
        return table

    def _give_rows_ids(self, rows: list[Row], made_id: Callable[[int], str]) -> None:
        name = self.id_column or ""
        if self.id_column not in self.stored.features:
            return
        for number, row in enumerate(rows):
            value = row[name]
            if type(value) is not str:
                row[name] = made_id(number) if value is None else _as_text(value)

    def _table_with_ids(self, table: pa.Table, made_id: Callable[[int], str]) -> pa.Table:
        name = self.id_column or ""
        if self.id_column not in self.stored.features or (
            table[name].type == pa.string() and not table[name].null_count
        ):
            return table
        ids = [made_id(i) if value is None else _as_text(value) for i, value in enumerate(values_of(table[name]))]
        return _with(table, name, pa.array(ids, pa.string()))

    def _kept_rows(self, rows: list[Row]) -> np.ndarray:
        keep: Any = np.ones(len(rows), bool)
        for name in self.drop_null:
            keep &= [row[name] is not None for row in rows]
        if self.filters is None:
            return np.flatnonzero(keep)
        used = Features({name: self._all[name] for name in self._filtered})
        matching = self._matching(to_table([{name: row[name] for name in used} for row in rows], used))
        return matching[keep[matching]]

    def _kept_in_table(self, table: pa.Table) -> np.ndarray:
        keep: Any = np.ones(len(table), bool)
        for name in self.drop_null:
            keep &= table[name].is_valid().to_numpy()
        if self.filters is None:
            return np.flatnonzero(keep)
        matching = self._matching(table.select(self._filtered))
        return matching[keep[matching]]

    def _matching(self, table: pa.Table) -> np.ndarray:
        try:
            return table.append_column("\0", pa.array(np.arange(len(table)))).filter(self.filters)["\0"].to_numpy()
        except pa.ArrowException as error:
            if missing := re.search(r"No match for FieldRef\.\w+\((.*?)\) in", str(error)):
                raise DataError(f"filters: no column {missing[1]!r} among {list(self._all)}") from None
            types = ", ".join(f"{column.name!r} holds {column.type}" for column in table.schema)
            text = expression_text(self.filters).partition(" #")[0]
            raise DataError(f"filters: {text} needs values of its columns' types, and {types}") from None

    def _chosen(self, rows: list[Row]) -> list[Row]:
        if self.columns is None or not rows or len(rows[0]) == len(self.columns):
            return rows
        return [{name: row[name] for name in self.columns} for row in rows]

    @cached_property
    def _metadata(self) -> Any:
        return self.features.arrow_schema.metadata


def _with(table: pa.Table, name: str, column: Any) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def _as_text(value: Any) -> str:
    return jsontext.dumps(value).decode() if isinstance(value, dict | list | bool) else str(value)


def expression_text(expression: Any) -> str:
    """Tells filters apart in a saved state. Lists count whole and in any order, as they may have been sets."""
    text = re.sub(r"\[\n.*?\n\]", "[...]", str(expression), flags=re.DOTALL)
    lists = [sorted(map(repr, values)) for values in value_sets(expression)]
    return f"{text} #{derive(lists):016x}" if lists else text
