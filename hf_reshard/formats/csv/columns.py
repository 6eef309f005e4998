"""From columns of CSV cells, which are all text, to typed rows; and what such columns add to a file's shape.

`cells.py` has the rules for what a cell is. Here they are applied to whole tables, under a schema.
"""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Json, Value

from hf_reshard.formats.csv import cells as csv_cells
from hf_reshard.formats.csv import checks
from hf_reshard.formats.csv.splitting import Cells
from hf_reshard.formats.parsed import Parsed, conformed
from hf_reshard.formats.records import Places
from hf_reshard.rows import ArrowRows
from hf_reshard.schema.conform import Schema
from hf_reshard.schema.convert import rows_from_columns
from hf_reshard.schema.shape import Shape
from hf_reshard.schema.unify import cell_marks

_MANY_COLUMNS = 16


@dataclass(frozen=True)
class ColumnTyper:
    """For one file."""

    decimal: str  # its decimal sign
    trims_numbers: bool  # whether numbers may have spaces around them, as in pandas

    def rows(self, cells: Cells, schema: Schema, spare: list[str]) -> Parsed:
        """A table if every cell fits its column's type. Otherwise dicts, which are conformed one by one.

        The `spare` columns are left out, unless they hold something after all.
        """
        text, kept, bad = cells
        columns = dict(zip(text.column_names, text.columns, strict=True))
        spare = [name for name in spare if name not in schema.features]
        for name in spare:
            if columns[name].null_count == len(text):
                del columns[name]
        absent = pa.chunked_array([pa.nulls(len(text), pa.string())])
        arrays = [
            self._converted(columns.get(name, absent), field.type)
            if name not in columns or isinstance(schema.features[name], Value)
            else None
            for name, field in zip(schema.arrow.names, schema.arrow, strict=True)
        ]
        if arrays and all(array is not None for array in arrays) and schema.has_room_for(columns):
            return Parsed(ArrowRows(pa.Table.from_arrays(arrays, schema=schema.arrow)), kept, bad)
        values = {name: self._values(name, column.to_pylist(), schema) for name, column in columns.items()}
        rows = rows_from_columns(values)
        if spare:
            rows = [{name: cell for name, cell in row.items() if cell is not None or name not in spare} for row in rows]
        return conformed(rows, schema, kept, bad)

    def _trimmed(self, cells: Any) -> Any:
        return pc.utf8_trim(cells, " ") if self.trims_numbers else cells

    def _converted(self, cells: pa.ChunkedArray, kind: pa.DataType) -> Any:
        """The cells as an array of `kind`, or None unless they all fit."""
        found = csv_cells.convert(cells, kind, self.decimal)
        if found is None and self.trims_numbers:
            return csv_cells.convert(self._trimmed(cells), kind, self.decimal)
        return found

    def _values(self, name: str, cells: list[str | None], schema: Schema) -> list[Any]:
        """One column as Python values. A cell that isn't what its feature wants stays text, to be reported."""
        feature = schema.features.get(name)
        if isinstance(feature, Json):
            textual = cell_marks((schema.shape.fields or {}).get(name, Shape()).marks) == {"string"}
        else:
            numeric = isinstance(feature, Value) and feature.dtype.startswith(("int", "uint", "float", "bool"))
            textual = not numeric and not isinstance(feature, ClassLabel)
        if textual:
            return cells
        if self.trims_numbers and not isinstance(feature, ClassLabel):
            cells = [cell and cell.strip(" ") for cell in cells]
        values = [cell and csv_cells.typed(cell, self.decimal) for cell in cells]
        if isinstance(feature, ClassLabel):
            return [cell if cell in feature.names else value for cell, value in zip(cells, values, strict=True)]
        if schema.declared:
            return [_declared(value, feature) for value in values]
        return [None if value == "" else value for value in values]

    def observe(self, cells: Cells, places: Places, shape: Shape) -> None:
        """Add the cells to the file's `shape`, with a note wherever one odd cell turns a column of numbers to text."""
        fields = shape.fields or {}
        alike: dict[frozenset[str], dict[str, pa.ChunkedArray]] = {}  # columns, by the marks that they have so far
        for name, column in zip(fields, cells.text.columns, strict=True):
            if "cell:string" not in fields[name].marks:  # text stays text, whatever follows
                alike.setdefault(frozenset(fields[name].marks), {})[name] = column
        for marks, columns in alike.items():
            # Each look has a fixed cost, so thousands of columns are first looked at together for anything new.
            if marks and len(columns) >= _MANY_COLUMNS:
                together = pa.concat_arrays([chunk for column in columns.values() for chunk in column.chunks])
                if self._marks_of(together) <= marks:
                    continue
            for name, column in columns.items():
                if (odd := self._observe_column(column.combine_chunks(), fields[name])) is not None:
                    shape.note(
                        f"column {name!r} holds numbers, but is read as text because of the cell "
                        f"{column[odd].as_py()[:40]!r} ({places.describe(int(cells.kept[odd]))}); mend the cell, "
                        "state decimal=, or state the type with features="
                    )

    def _observe_column(self, cells: pa.Array, column: Shape) -> int | None:
        """Add the cells to their column's shape. If one of them turns numbers to text, its number."""
        were_numbers = bool(column.marks & {"cell:int64", "cell:double"})
        column.marks |= self._marks_of(cells)
        if "cell:string" not in column.marks:
            return None
        return checks.odd_cell(self._trimmed(cells), self.decimal, were_numbers)

    def _marks_of(self, cells: pa.Array) -> set[str]:
        return csv_cells.marks_of(self._trimmed(cells), self.decimal)


def _declared(value: Any, feature: Value) -> Any:
    """Where the user says that a column is numeric, "007" and " 7" are 7, and 1 is true."""
    if feature.dtype == "bool" and value in (0, 1):
        return bool(value)
    if isinstance(value, str):
        try:
            return (float if feature.dtype.startswith("float") else int)(value) if value else None
        except ValueError:
            pass
    return value
