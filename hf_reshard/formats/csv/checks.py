"""What may be read without an error and still not be what the file's author meant: stray quotes, and odd cells."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_reshard.formats.csv.cells import typed
from hf_reshard.formats.csv.framing import QUOTE_ADVICE
from hf_reshard.formats.csv.syntax import Syntax
from hf_reshard.formats.framing import offsets_of
from hf_reshard.formats.records import RecordRun

_SHORT_RECORD_BYTES = 400  # on average
_LOOKED_AT = 2000  # cells of a column
_NUMBER_LIKE = r"^ *[-+]?\d+([,. '\x{a0}\x{202f}]\d{3})*([.,]\d+)?([eE][-+]?\d+)? *$"
_CODE = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?")
_ADVICE = f"{QUOTE_ADVICE}; if they are meant, quoting=0"
_MOST = 0.8  # of a joined record's lines; a file with stray quotes has stray separators too


def text_after_quotes(run: RecordRun, syntax: Syntax) -> Iterator[tuple[int, str]]:
    """The records in which a closing quote is followed by more text, so that the quotes would vanish."""
    for number, record in enumerate(run.records()):
        if syntax.quote.encode() in record and syntax.split(record.decode(errors="replace")).stray_quote:
            if f"\\{syntax.quote}".encode() in record and not syntax.escape:
                yield number, 'a quote follows a backslash (if that escapes it, pass escapechar="\\\\")'
            else:
                yield number, f"text follows a closing quote ({_ADVICE})"


def joined_rows(run: RecordRun, syntax: Syntax, width: int) -> Iterator[tuple[int, str]]:
    """The records whose lines would each be a whole row, had a stray quote not joined them."""
    if width < 2:
        return
    data, sep, starts, ends = run.data, syntax.sep.encode(), run.starts, run.ends
    short = len(data) < _SHORT_RECORD_BYTES * len(run)
    for number in (_short_suspects if short else _long_suspects)(run, data, sep, width):
        lines = [line.split(sep) for line in data[starts[number] : ends[number]].splitlines() if line]
        whole = [cells for cells in lines if len(cells) == width]
        if len(lines[0]) == width and len(whole) >= _MOST * len(lines) and _are_rows(whole):
            yield number, f"quotes join {len(lines)} lines that would each be a whole row ({_ADVICE})"


def _are_rows(lines: list[list[bytes]]) -> bool:
    """Prose may have the right number of commas by chance, but not numbers in a column, nor commas with no space."""
    if numeric := [column for column in zip(*lines, strict=True) if _is_number(column[0])]:
        return any(sum(map(_is_number, column)) >= _MOST * len(column) for column in numeric)
    return sum(any(cell.startswith(b" ") for cell in cells[1:]) for cells in lines) <= (1 - _MOST) * len(lines)


def _is_number(cell: bytes) -> bool:
    return bool(_CODE.fullmatch(cell.decode("latin-1").strip()))


def _short_suspects(run: RecordRun, data: bytes, sep: bytes, width: int) -> list[int]:
    """The records of several lines that have separators enough for two rows. One pass finds them all."""
    array = np.frombuffer(data, np.uint8)
    marks = offsets_of(array, 10, sep[0])
    at_ends = np.append(0, marks.searchsorted(run.ends))
    lines = np.diff(np.append(0, np.cumsum(array[marks] == 10))[at_ends])
    lines[-1] += not data.endswith((b"\n", b"\r"))
    return np.flatnonzero((lines > 1) & (np.diff(at_ends) >= 2 * width - 1)).tolist()


def _long_suspects(run: RecordRun, data: bytes, sep: bytes, width: int) -> Iterator[int]:
    """The records whose first two lines could be rows. Looking no further spares a pass over long text."""
    for number, (start, end) in enumerate(zip(run.starts.tolist(), run.ends.tolist(), strict=True)):
        newline = data.find(b"\n", start, end - 1)
        if newline > 0 and data.count(sep, start, newline) == width - 1:
            second_end = data.find(b"\n", newline + 1, end) + 1 or end
            if data.count(sep, newline, second_end) == width - 1:
                yield number


def odd_cell(cells: pa.Array, decimal: str, were_numbers: bool) -> int | None:
    """Of a column that these cells turn to text: the first that does so, if the rest are mostly numbers.

    Codes such as 00420 are meant to be text, and aren't odd.
    """
    some = cells.slice(0, _LOOKED_AT).drop_null()
    if not were_numbers and 2 * pc.match_substring_regex(some, _NUMBER_LIKE).true_count <= len(some):
        return None
    for number, cell in enumerate(cells.to_pylist()):
        if cell and isinstance(typed(cell, decimal), str | bool):
            return None if _CODE.fullmatch(cell.replace(decimal, ".")) else number
    return None
