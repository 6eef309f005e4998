"""Splitting CSV records into cells of text.

pyarrow splits a whole run of records at once. If it refuses the run, each record is checked and mended in Python,
so that a ragged row costs only itself, and pyarrow splits those that are left.
"""

from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from hf_reshard.errors import DataError
from hf_reshard.formats.csv.framing import QUOTE_ADVICE
from hf_reshard.formats.csv.syntax import Syntax
from hf_reshard.formats.encoding import Encoding, not_text
from hf_reshard.formats.framing import Offsets
from hf_reshard.formats.records import RecordRun
from hf_reshard.sizes import KIB

_LONG_CELL_BYTES = 32  # on average


class Cells(NamedTuple):
    """The rows of a run of records, before their types are decided."""

    text: pa.Table  # a column of strings for each name in the header
    kept: Any  # the record that each row came from
    bad: list[tuple[int, str]]  # (record, cause)


@dataclass(frozen=True)
class CellSplitter:
    """For one file."""

    names: list[str]  # of its columns
    syntax: Syntax
    encoding: Encoding
    pads_short_rows: bool  # as pandas does; otherwise they are bad rows
    spare: int  # how many of the last columns come only from separators at the ends of lines

    def cells(self, run: RecordRun, records: Offsets) -> Cells:
        """`records` are the numbers of those in `run` that hold a row: no blank line, comment or repeated header."""
        comment = self.syntax.comment.encode()
        has_comments = comment and comment in run.data  # pyarrow knows no comments
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not has_comments and len(table := self._split_whole(run)) == len(records):
                return Cells(table, records, [])
        texts, good, kept, bad = run.records(), [], [], []
        for record in records.tolist():
            try:
                good.append(self._mended(texts[record]))
                kept.append(record)
            except DataError:
                raise
            except ValueError as error:
                bad.append((record, not_text(error) if isinstance(error, UnicodeDecodeError) else str(error)))
        return Cells(self._split(b"".join(good)), kept, bad)

    def _split_whole(self, run: RecordRun) -> pa.Table:
        if self.syntax.spaced:
            return self._split(self.syntax.unspaced(self.encoding.utf8(run.data)))
        # pyarrow checks UTF-8 as it splits, several times faster than Python decodes it.
        if not self.encoding.is_utf8(run.view):
            return self._split(self.encoding.utf8(run.data))
        if len(run.view) > _LONG_CELL_BYTES * len(run) * len(self.names):
            # pyarrow's quick loop for long cells only starts in a block that begins in the middle of a row.
            return self._split(run.view, max(2 * int((run.ends - run.starts).max()), 96 * KIB))
        return self._split(run.view)

    def _split(self, data: bytes | memoryview, block_size: int | None = None) -> pa.Table:
        """With no `block_size`, the data is one block, which needs no pass to find where rows with newlines end."""
        data = data if data[-1:] in (b"\n", b"\r") else bytes(data) + b"\n"
        return pyarrow.csv.read_csv(
            # The newline keeps pyarrow from taking a leading U+FEFF for a byte-order mark.
            pa.BufferReader(b"\n" + data if data[:3] == BOM_UTF8 else data),
            pyarrow.csv.ReadOptions(column_names=self.names, use_threads=False, block_size=block_size or len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self.syntax.sep,
                quote_char=self.syntax.quote or False,
                escape_char=self.syntax.escape or False,
                newlines_in_values=bool(block_size),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _mended(self, written: bytes) -> bytes:
        """A record as pyarrow can read it. Raises ValueError, with the cause, for a bad row."""
        cells, text, stray_quote = self.syntax.split(self.encoding.utf8(written).decode())
        missing = len(self.names) - len(cells)
        blames_quotes = stray_quote or "\n" in text  # a stray quote may have joined cells, or lines
        may_pad = missing > 0 and (self.pads_short_rows or missing <= self.spare) and not blames_quotes
        if missing and not may_pad:
            cause = f"a ragged row, with {len(cells)} fields where the header has {len(self.names)}"
            if blames_quotes:
                cause += f" ({QUOTE_ADVICE})"
            if text.startswith("#") or self.names[0].startswith("#"):
                cause += ' (for comments, pass comment="#")'
            raise ValueError(cause)
        return f"{text}{self.syntax.sep * missing}\n".encode()
