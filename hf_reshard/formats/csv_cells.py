"""The types of CSV cells: a number or a boolean only where nothing is lost."""

import math
import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.schema.shape import integer_marks

_NA = ["", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "-nan", "-NaN", "NULL", "null", "None", "\\N"]
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_INTEGER = r"(0|-?[1-9][0-9]*)"
_NA_SET = pa.array(_NA)


def _float_pattern(decimal: str, exponent: str) -> str:
    point = re.escape(decimal)
    return rf"-?((0|[1-9][0-9]*)({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?{exponent})?"


def typed(cell: str, decimal: str) -> Any:
    """What a cell would be among numbers or booleans; the text itself if it is neither."""
    if cell in _NA:
        return None
    if cell in _BOOLEANS:
        return _BOOLEANS[cell]
    if re.fullmatch(_INTEGER, cell):
        return int(cell) if len(cell) <= 20 else cell
    if cell.removeprefix("-") in ("inf", "Inf", "Infinity"):
        return float(cell)
    if cell != "-0" and re.fullmatch(_float_pattern(decimal, "[0-9]{1,3}"), cell):
        text = cell.replace(decimal, ".")
        number, exact = float(text), Decimal(text)
        digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0"))
        if number == 0 == exact or math.isfinite(number) and Decimal(f"{number:.{digits}g}") == exact:
            return number
        if math.isfinite(number) and Decimal(repr(number)) == exact:
            return number
    return cell


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def marks_of(cells: pa.Array, decimal: str) -> set[str]:
    """The "cell:" marks of a column of text."""
    cells, marks = cells.drop_null(), set[str]()
    if len(cells) and isinstance(typed(cells[0].as_py(), decimal), str):
        return {"cell:string"}
    # Whole classes of cells that are surely safe are settled at once; the few left are looked at one by one.
    short = pc.match_substring_regex(cells, r"^(0|-?[1-9][0-9]{0,14})$")
    if short.true_count:
        marks |= {"int64", "negative"} if pc.any(pc.starts_with(cells.filter(short), "-")).as_py() else {"int64"}
        cells = cells.filter(pc.invert(short))
    floats = pc.and_not(_matches(cells, _float_pattern(decimal, "[0-9]{1,2}")), _matches(cells, "-?[0-9]+"))
    if floats.true_count:
        # Up to 15 digits always survive. Longer cells do if they are how a float prints, which is usual.
        long = pc.and_(floats, pc.greater(pc.binary_length(cells), 16))
        if long.true_count:
            dotted = _dotted(pc.if_else(floats, cells, None), decimal)
            long = pc.and_not(long, pc.equal(dotted.cast(pa.float64()).cast(pa.string()), dotted).fill_null(False))
        floats = pc.and_not(floats, long)
        marks |= {"double"} if floats.true_count else set()
        cells = cells.filter(pc.invert(floats))
    for cell in pc.unique(cells).to_pylist():
        value = typed(cell, decimal)
        if isinstance(value, str):
            return {"cell:string"}
        simple = {type(None): ["na"], bool: ["bool"], float: ["double"]}.get(type(value))
        marks.update(simple or integer_marks(value))
    return {f"cell:{mark}" for mark in marks}


def _dotted(cells: pa.Array, decimal: str) -> pa.Array:
    return cells if decimal == "." else pc.replace_substring(cells, decimal, ".")


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array | None:
    """A column of text as `kind`, or None unless every cell fits."""
    if kind in (pa.string(), pa.large_string()):
        return cells.cast(kind)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    try:
        if pa.types.is_integer(kind):
            numbers = cells.cast(kind)
            if numbers.cast(pa.string()).equals(cells):
                return numbers
    except pa.ArrowInvalid:
        pass
    marks = {mark.removeprefix("cell:") for mark in marks_of(cells, decimal)}
    if "na" in marks:
        cells = pc.if_else(pc.is_in(cells, _NA_SET), None, cells)
    integers = {"na", "int64", "uint64", "negative", "above", "huge"}
    try:
        if (
            kind == pa.bool_()
            and marks <= {"na", "bool"}
            or pa.types.is_integer(kind)
            and marks <= integers | {"inexact"}
        ):
            return cells.cast(kind)
        if kind == pa.float64() and marks <= integers | {"double"}:
            return _dotted(cells, decimal).cast(kind)
    except pa.ArrowInvalid:
        pass
    return None
