"""Arrow tables as data frames, with no value changed."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from hf_reshard.export.columns import has_null
from hf_reshard.schema import jsontext
from hf_reshard.schema.arrays import has_json, values_of
from hf_reshard.schema.unify import is_list

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")


def pandas_frame(table: pa.Table) -> Any:
    """Integers beside nulls stay integers, and Json is decoded."""
    return _frame(table, {name: values_of(table[name]) for name in table.column_names if _needs_objects(table[name])})


def flat_frame(table: pa.Table) -> Any:
    """For CSV and SQL, which have no nested values: those become JSON text."""
    nested = [column.name for column in table.schema if _is_nested(column.type)]
    return _frame(table, {name: list(map(_text, values_of(table[name]))) for name in nested})


def no_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def without_formulas(frame: Any) -> Any:
    """With a quote before any text that a spreadsheet would take for a formula."""
    frame = frame.copy()
    for name in (name for name in frame.columns if frame[name].dtype.kind == "O"):
        frame[name] = np.fromiter(map(no_formula, frame[name]), object, len(frame))
    return frame


def without_json(table: pa.Table) -> pa.Table:
    """Json as its text, for libraries that lack the type."""
    return table.cast(pa.schema([(column.name, _as_text(column.type)) for column in table.schema]))


def _frame(table: pa.Table, objects: dict[str, list[Any]]) -> Any:
    import pandas as pd

    plain = table.drop_columns(list(objects)).to_pandas(integer_object_nulls=True)
    columns = {
        name: pd.Series(objects[name], dtype=object) if name in objects else plain[name] for name in table.column_names
    }
    return pd.DataFrame(columns, index=range(len(table)))


def _is_nested(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)


def _needs_objects(column: pa.ChunkedArray) -> bool:
    """pyarrow makes floats of nested integers that have nulls beside them."""
    kind = column.type
    if is_list(kind) and not _is_nested(kind.value_type):
        return any(map(has_null, column.chunks))
    return _is_nested(kind)


def _text(value: Any) -> str | None:
    return None if value is None else jsontext.dumps(value).decode()


def _as_text(kind: pa.DataType) -> pa.DataType:
    if not has_json(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, _as_text(child.type)) for child in kind])
    return pa.large_list(_as_text(kind.value_type)) if is_list(kind) else pa.string()
