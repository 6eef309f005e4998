"""A CSV file's separator, header and decimal sign: stated, or detected from its first rows."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from hf_reshard.errors import DataError
from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.csv.cells import typed
from hf_reshard.formats.csv.syntax import Syntax
from hf_reshard.formats.encoding import Encoding
from hf_reshard.schema.shape import MAX_FIELDS

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*(\r\n|\n|\r)', re.IGNORECASE)
_Rows = list[tuple[int, list[str]]]  # (the offset where a record ends, its cells)


@dataclass(frozen=True)
class Dialect:
    """What is needed to split and name a file's cells. The index keeps it."""

    sep: str
    decimal: str
    names: list[str]
    start: int  # the offset of the first data row
    notes: list[str]  # guesses to warn about
    multiline: bool = False  # whether a cell in the first rows holds a newline
    header: str = ""  # the header row's bytes in hexadecimal, without its line end
    spaced: bool = False  # whether a space follows each separator, and is no part of the cell
    spare: list[str] = field(default_factory=list)  # the last `names`, if only separators at lines' ends make them


def sniff(
    head: bytes, whole: bool, start: int, encoding: Encoding, options: FormatOptions, tabs: bool
) -> Dialect | None:
    """None if `head` is too short to hold the header."""
    notes: list[str] = []
    sep, spaced, start, rows = _table_in(head, whole, start, encoding, options, tabs, notes)
    header = options.header
    if len(rows) <= (header if isinstance(header, int) else 0):
        return Dialect(sep, ".", list(options.names or ()), len(head), notes) if whole else None
    if header == "infer":
        header = None if options.names is not None or _is_data(rows, notes) else 0
    names = [str(number) for number in range(len(rows[0][1]))]
    written = b""
    if isinstance(header, int):
        (start, names), rows = rows[header], rows[header + 1 :]
        written = head[:start].removeprefix(codecs.BOM_UTF8).splitlines()[-1] if len(names) > 1 else b""
    unnamed = [""] * len(names) if header is None else names
    names = list(options.names or names)
    spare = 0 if options.like_pandas else _spare_columns(list(options.names or unnamed), rows)
    if spare:
        names += [""] * (_width(rows) - len(names))
    names = _unique(names)
    if len(names) > MAX_FIELDS:
        raise DataError(f"{encoding.content.file.name}: more than {MAX_FIELDS:,} columns")
    if options.header == "infer":
        notes += _oddities(names, [cells for _, cells in rows if len(cells) == len(names)])
    multiline = any("\n" in cell for _, cells in rows for cell in cells)
    decimal = options.decimal or _decimal(rows, sep, notes)
    return Dialect(sep, decimal, names, start, notes, multiline, written.hex(), spaced, names[len(names) - spare :])


def _is_spaced(rows: _Rows) -> bool:
    """Whether a space follows each separator: all of the first row's, and the first of most rows."""
    filled = [cells for _, cells in rows if any(cells[1:])]
    if not filled or not all(cell.startswith(" ") for cell in filled[0][1:] if cell):
        return False
    return 2 * sum(cells[1][:1] in ("", " ") for cells in filled) > len(filled)


def _width(rows: _Rows) -> int:
    """The commonest number of cells."""
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0


def _spare_columns(names: list[str], rows: _Rows) -> int:
    """How many of the last columns have neither a name nor a value."""
    width = used = max(len(names), _width(rows))
    while used > 1 and not any(any(cells[used - 1 : used]) for cells in (names, *(cells for _, cells in rows))):
        used -= 1
    is_ragged = used > len(names)  # the rows have values that the header has no name for
    return 0 if is_ragged else width - used


def _rows(head: bytes, whole: bool, start: int, syntax: Syntax, encoding: Encoding) -> _Rows:
    data = head[start:]
    ends = syntax.framing().feed(data).tolist() if data else []
    ends = [end for end in ends if data[end - 1 : end + 1] != b"\r\n"]
    if whole and (ends or [0])[-1] < len(data):
        ends.append(len(data))
    rows = []
    for begin, end in pairwise([0, *ends[:200]]):
        try:
            text = encoding.utf8(data[begin:end]).decode()
        except UnicodeDecodeError:
            text = data[begin:end].decode(errors="replace")
        rows.append((start + end, syntax.split(text).cells if text.strip(" \r\n") else []))
    return rows


def _score(rows: _Rows) -> tuple[bool, float, int]:
    """A separator is likely if it splits the header, and splits the other rows alike."""
    widths = [len(cells) for _, cells in rows if cells]
    if not widths or widths[0] == 1:
        return False, 0, 0
    return True, round(widths.count(widths[0]) / len(widths), 1), widths[0]


def _table_in(
    head: bytes, whole: bool, start: int, encoding: Encoding, options: FormatOptions, tabs: bool, notes: list[str]
) -> tuple[str, bool, int, _Rows]:
    """The separator, whether spaces follow it, the offset past any title, and the records from there on."""
    sep = options.sep
    for line in head[start:].splitlines(keepends=True)[: options.skiprows or 0]:
        start += len(line)
    if stated := _SEP_LINE.match(head, start):
        sep, start = sep or stated[1].decode("latin-1"), stated.end()
    separators = sep or ("\t,;|" if tabs else ",;\t|")
    candidates = {one: _rows(head, whole, start, Syntax.of(one, options), encoding) for one in separators}
    may_have_a_title = options.skiprows is None and options.header == "infer" and options.names is None
    titles = {one: _title_rows(rows) if may_have_a_title else 0 for one, rows in candidates.items()}
    sep = max(candidates, key=lambda one: _score(candidates[one][titles[one] :]))
    rows, title = candidates[sep], titles[sep]
    spaced = not options.like_pandas and _is_spaced(rows[title:])
    if spaced:
        rows = _rows(head, whole, start, Syntax.of(sep, options, spaced), encoding)
    if title:
        lines = len(head[start : rows[title - 1][0]].splitlines())
        if any(any(cells) for _, cells in rows[:title]):
            notes.append(f"took the first {lines} line(s) for a title; state it with skiprows={lines}, or skiprows=0")
        start = rows[title - 1][0]
    is_row = bool if options.like_pandas else any  # pandas keeps a record whose cells are all empty
    return sep, spaced, start, [(end, cells) for end, cells in rows[title:] if is_row(cells)]


def _title_rows(rows: _Rows) -> int:
    """How many records come before the header, if they are a title rather than data."""
    widths = Counter(len(cells) for _, cells in rows if cells)
    width = max(widths, key=lambda w: (widths[w] * (w > 1), w), default=0)
    filled = [sum(map(bool, cells)) for _, cells in rows]
    for number, (_, cells) in enumerate(rows[:20]):
        if len(cells) == width and (filled[number] > 1 or (not cells[0] and filled[number])):
            break
    else:
        return 0
    if not any(cells for _, cells in rows[:number]) or any(map(_NUMBER.fullmatch, cells)):
        return 0
    below = [cells for _, cells in rows[number + 1 :] if cells]
    if not below or sum(len(cells) == width for cells in below) < 0.9 * len(below):
        return 0
    gap = not filled[number - 1]
    numbers_below = any(_NUMBER.fullmatch(cell) for cells in below for cell in cells)
    slim = max(filled[:number]) <= max(1, width // 2)
    looks_like_a_header = filled[number] >= width - 1 and (numbers_below or width > 2)
    return number if gap or (slim and looks_like_a_header) else 0


def _is_data(rows: _Rows, notes: list[str]) -> bool:
    """Whether the first row is data: it has numbers, as the rows below do, and they aren't labels such as years."""
    first = rows[0][1]
    numbers = [cell for cell in first if _NUMBER.fullmatch(cell)]
    if not numbers:
        return False
    steps = {int(b) - int(a) for a, b in pairwise(numbers)} if all(n.isdigit() for n in numbers) else None
    years = steps is not None and all(len(n) == 4 and "1800" < n < "2200" for n in numbers)
    labels = years or (steps == {1} and (numbers[0] == "0" or numbers[0] != first[0]))
    below = [cells for _, cells in rows[1:] if len(cells) == len(first)]
    # A word above a column of numbers is a name.
    named = any(
        cell and cell not in numbers and below and all(_NUMBER.fullmatch(cells[i]) for cells in below)
        for i, cell in enumerate(first)
    )
    if named:
        return False
    if labels:
        notes.append("took a first row with numbers for the header; state it with header=0, or header=None")
    else:
        notes.append("found no header, so the columns are numbered; state it with header=None, names=, or header=0")
    return not labels


def _oddities(names: list[str], rows: list[list[str]]) -> list[str]:
    """Spreadsheet habits that are read as written, though that may not be what was meant."""
    columns, notes = list(zip(*rows, strict=True)), []
    numeric = [c for c in columns if len(c) > 2 and all(map(_NUMBER.fullmatch, c[1:]))]
    if (
        len(numeric) > 1
        and not any(_NUMBER.fullmatch(c[0]) for c in numeric)
        and any(isinstance(typed(c[0], "."), str) for c in numeric)
    ):
        notes.append("the row under the header looks like a second header; if so, pass skiprows=2 and names=")
    if names[0].startswith("#") and len({len(cells) for cells in rows}) != 1:
        notes.append('the header starts with "#"; if that begins a comment, pass comment="#"')
    return [f"{note} (header=0 silences this)" for note in notes]


def _decimal(rows: _Rows, sep: str, notes: list[str]) -> str:
    cells = [cell for _, row in rows for cell in row]
    commas = any(re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", cell) for cell in cells)
    sure = sep == ";"  # which spreadsheets use where the comma is the decimal sign; elsewhere "3,10" may be a list
    lists = any(re.fullmatch(r"\d+(,\d+){2,}", cell) for cell in cells)
    if sure and not lists and commas and not any(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell) for cell in cells):
        notes.append('read commas in numbers as decimal signs; state it with decimal=",", or decimal="."')
        return ","
    return "."


def _unique(names: list[str]) -> list[str]:
    """Blank and repeated names as pandas, and so the stock builder, spells them."""
    taken, result = set(names), dict[str, None]()
    for number, name in enumerate(names):
        name = candidate = name if name.strip() else f"Unnamed: {number}"
        copy = 0
        while candidate in result or (copy and candidate in taken):
            copy += 1
            candidate = f"{name}.{copy}"
        result[candidate] = None
    return list(result)
