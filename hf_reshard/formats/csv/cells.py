"""The types of CSV cells: a number or a boolean only where nothing is lost."""

import math
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.schema.shape import EXACT_FLOAT, fits_float, integer_marks

_NA = ["", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "-nan", "-NaN", "NULL", "null", "None", "\\N"]
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_INTEGER = r"(0|-?[1-9][0-9]*)"
_NA_SET = pa.array(_NA)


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
    point = re.escape(decimal)
    if cell != "-0" and re.fullmatch(
        rf"-?((0|[1-9][0-9]*)({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]{{1,9}})?", cell
    ):
        text = cell.replace(decimal, ".")
        number, exact = float(text), Decimal(text)
        digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0"))
        # A float is written with up to 17 digits. More are fine only if they are that float's own.
        usual = digits <= 17 and 1e-300 < abs(number) < EXACT_FLOAT
        if usual or (math.isfinite(number) and exact in (Decimal(f"{number:.{digits}g}"), Decimal(repr(number)))):
            return number
    return cell


def _plain_numbers(cells: pa.Array, decimal: str) -> tuple[pa.Array, np.ndarray] | None:
    """Non-null cells as floats, and which of them need a closer look; None unless pyarrow reads them all.

    Looking at first characters and lengths is five times faster than a regular expression.
    """
    if decimal != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    try:
        numbers = _dotted(cells, decimal).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    text = np.frombuffer(data, np.uint8)
    starts = edges[:-1] + (text[edges[:-1]] == ord("-"))
    lengths = edges[1:] - starts
    first = text[starts]
    second = text.take(starts + 1, mode="clip")
    size = np.abs(numbers.to_numpy())
    zero_first = first == ord("0")
    # 17 digits and a point, after the zeros that lead a small fraction.
    longest = 18 + zero_first * sum(size < limit for limit in (1, 0.1, 0.01, 0.001))
    usual = (first - 48 < 10) & (lengths <= longest) & (size < EXACT_FLOAT)
    usual &= ~(zero_first & (lengths > 1) & (second != ord(decimal)))
    return numbers, ~(usual & ((size > 1e-300) | ((lengths <= 3) & (starts == edges[:-1]))))


def _integers(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The cells as `kind`, if each is just how that integer prints."""
    try:
        numbers = cells.cast(kind)
    except pa.ArrowInvalid:
        return None
    return numbers if numbers.cast(pa.string()).equals(cells) else None


def marks_of(cells: pa.Array, decimal: str) -> set[str]:
    """The "cell:" marks of a column of text."""
    cells, marks = cells.drop_null(), set[str]()
    if len(cells) and isinstance(typed(cells[0].as_py(), decimal), str):
        return {"cell:string"}
    missing = pc.is_in(cells, _NA_SET)
    if missing.true_count:
        cells, marks = cells.filter(pc.invert(missing)), {"na"}
    # Cells that are surely safe are settled together; the few left are looked at one by one.
    if len(cells) and (found := _plain_numbers(cells, decimal)):
        numbers, unusual = found
        usual = cells.filter(~unusual)
        marks |= {"negative"} if (numbers.to_numpy() < 0).any() else set()
        if len(usual):
            marks.add("double" if _integers(usual, pa.int64()) is None else "int64")
        cells = cells.filter(unusual)
    for cell in pc.unique(cells).to_pylist():
        value = typed(cell, decimal)
        if isinstance(value, str):
            return {"cell:string"}
        marks.update({bool: ["bool"], float: ["double"]}.get(type(value)) or integer_marks(value))
    return {f"cell:{mark}" for mark in marks}


def _dotted(cells: pa.Array, decimal: str) -> pa.Array:
    return cells if decimal == "." else pc.replace_substring(cells, decimal, ".")


def convert(column: pa.ChunkedArray, kind: pa.DataType, decimal: str) -> pa.Array | pa.ChunkedArray | None:
    """A column of text as `kind`, or None unless every cell fits."""
    if kind in (pa.string(), pa.large_string()):
        return column if column.type == kind else column.cast(kind)
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if pa.types.is_integer(kind) and (numbers := _integers(cells, kind)) is not None:
        return numbers
    if kind == pa.float64() and not cells.null_count and (found := _plain_numbers(cells, decimal)):
        others = (typed(cell, decimal) for cell in cells.filter(found[1]).to_pylist())
        if all(type(value) is float or (type(value) is int and fits_float(value)) for value in others):
            return found[0]
    marks = {mark.removeprefix("cell:") for mark in marks_of(cells, decimal)}
    if "na" in marks:
        cells = pc.if_else(pc.is_in(cells, _NA_SET), None, cells)
    integers = {"na", "int64", "uint64", "negative", "above", "huge"}
    try:
        if (kind == pa.bool_() and marks <= {"na", "bool"}) or (
            pa.types.is_integer(kind) and marks <= integers | {"inexact"}
        ):
            return cells.cast(kind)
        if kind == pa.float64() and marks <= integers | {"double"}:
            return _dotted(cells, decimal).cast(kind)
    except pa.ArrowInvalid:
        pass
    return None
