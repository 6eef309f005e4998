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
_FEWEST_SEPARATORS = 6  # in a joined record; with fewer, prose with commas fits by chance


def text_after_quote(run: RecordRun, syntax: Syntax) -> tuple[int, str] | None:
    """The first record in which a closing quote is followed by more text, and what to say of it."""
    for number, record in enumerate(run.records()):
        if syntax.quote.encode() in record and syntax.split(record.decode(errors="replace")).stray_quote:
            if f"\\{syntax.quote}".encode() in record and not syntax.escape:
                return number, 'a quote follows a backslash; if that escapes it, pass escapechar="\\\\"'
            return number, f"text follows a closing quote, and the quotes are dropped; {QUOTE_ADVICE}"
    return None


def joined_rows(run: RecordRun, syntax: Syntax, width: int) -> tuple[int, str] | None:
    """The first record whose lines would each be a whole row, had a stray quote not joined them."""
    data, sep, starts, ends = run.data, syntax.sep.encode(), run.starts, run.ends
    short = len(data) < _SHORT_RECORD_BYTES * len(run)
    for number in (_short_suspects if short else _long_suspects)(run, data, sep, width):
        start, end = starts[number], ends[number]
        counts = [line.count(sep) for line in data[start:end].splitlines() if line]
        if set(counts) == {width - 1} and (sep == b"\t" or sum(counts) >= _FEWEST_SEPARATORS):
            return number, f"quotes join {len(counts)} lines that would each be a whole row; {QUOTE_ADVICE}"
    return None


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
