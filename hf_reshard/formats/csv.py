"""CSV and TSV. pyarrow splits the cells; their types are ours to decide."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from datasets import ClassLabel, Json, Value

from hf_reshard.errors import DataError, warn
from hf_reshard.formats import csv_cells, csv_checks
from hf_reshard.formats.base import Request, suffix_of
from hf_reshard.formats.csv_dialect import Dialect, sniff
from hf_reshard.formats.csv_framing import QUOTE_ADVICE, QuotedLines
from hf_reshard.formats.csv_syntax import Syntax
from hf_reshard.formats.encoding import not_text
from hf_reshard.formats.framing import Lines, Offsets
from hf_reshard.formats.parsed import Parsed, conformed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import RecordRun
from hf_reshard.formats.textual import OpenedText, TextualReader
from hf_reshard.rows import ArrowRows
from hf_reshard.schema.conform import Schema
from hf_reshard.schema.convert import rows_from_columns
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.schema.unify import cell_marks
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT

_LONG_CELL_BYTES = 32  # on average


class _Cells(NamedTuple):
    text: pa.Table
    kept: Any  # as in `Parsed`
    bad: list[tuple[int, str]]


class CsvReader(TextualReader):
    """Records end at newlines outside quotes, so finding one needs a known record before it."""

    def __init__(self, text: OpenedText) -> None:
        content, encoding, options, start, _ = text
        tabs = suffix_of(content.file) in (".tsv", ".tab")

        def detect() -> dict[str, Any]:
            for size in (64 * KIB, 4 * MIB):
                head = content.head(size)
                if found := sniff(head, len(head) < size, start, encoding, options, tabs):
                    return asdict(found)
            raise DataError(f"{content.file.name}: no end of the header row in the first 4 MiB; is this CSV?")

        file = content.file
        small = len(content.held) == file.size
        self.dialect = Dialect(**(detect() if small else content.index.once(file, f"dialect-{tabs}-{options}", detect)))
        self.probe_bytes = min(max(len(self.dialect.names) * KIB, self.probe_bytes), 8 * MIB)
        for note in self.dialect.notes:
            warn(f"{file.name}: {note}")
        self._syntax, self._header = Syntax.of(self.dialect.sep, options), bytes.fromhex(self.dialect.header)
        super().__init__(text, self.dialect.start, str(self._syntax))

    def block_bytes(self, request: Request) -> int:
        # Each block costs a dozen calls into pyarrow, and a few more for each column.
        return max(2 * MIB // request.streams, request.parse_size, self.probe_bytes)

    def framing(self) -> QuotedLines:
        return self._syntax.framing()

    @property
    def windowed(self) -> bool:
        return self.content.direct and not self._syntax.hides_quotes

    def nearby_record(self, lo: int, sampling: bool) -> int | None:
        """A newline is either inside quotes or not. Where framing under both assumptions meets, it is proven right."""
        stop, quote, back = lo >> SHIFT, (self.options.quotechar or "").encode(), 512
        while self.windowed and (sampling or back <= 128 * KIB):
            if stop - back <= self.start:
                return 0
            data = reading.read(self.file, stop - back, stop)
            first = data.find(b"\n") + 1
            if first and (data := data[first:]):
                outside = self.framing().feed(data)
                met = np.intersect1d(outside, self.framing().feed(quote + data) - len(quote))
                # With no quote in sight nothing is proven. A sample can't scan, so it goes by the file's head.
                if sampling and quote not in data and not self.dialect.multiline and len(outside) > 1:
                    width = len(self.dialect.names) - 1
                    lines = data[: outside[-1]].splitlines()
                    fits = all(line.count(self.dialect.sep.encode()) == width for line in lines if line)
                    met = outside if fits or back >= 32 * KIB else met
                if len(met):
                    return stop - back + first + int(met[-1]) << SHIFT
            back *= 4
        return super().nearby_record(lo, sampling)

    def blank(self, run: RecordRun) -> Offsets:
        blank = self._empty(run)
        blank[self._repeated_headers(run)] = True
        return np.flatnonzero(blank)

    def estimated_rows(self, run: RecordRun) -> int:
        return 1 if run.problem else len(run) - int(self._empty(run).sum())

    def _empty(self, run: RecordRun) -> np.ndarray:
        """For each record, whether it is a blank line or a comment."""
        data, starts, ends = run.view, run.starts, run.ends
        firsts = np.frombuffer(data, np.uint8)[starts]
        empty = (firsts == 10) | (firsts == 13)
        if len(self.dialect.names) > 1 and self.dialect.sep != " ":
            for record in np.flatnonzero(firsts == 32).tolist():
                empty[record] = not bytes(data[starts[record] : ends[record]]).strip(b" \r\n")
        return empty | (firsts == ord(self._syntax.comment)) if self._syntax.comment else empty

    def _repeated_headers(self, run: RecordRun) -> list[int]:
        """Joining files with `cat` leaves each one's header, and its byte-order mark."""
        header, starts, ends = self._header, run.starts, run.ends
        if not header or run.problem:
            return []
        firsts, extra = np.frombuffer(run.view, np.uint8)[starts], ends - starts - len(header)
        likely = np.flatnonzero(((firsts == header[0]) | (firsts == 0xEF)) & (extra >= 0) & (extra <= 4)).tolist()
        texts = (bytes(run.view[starts[record] : ends[record]]) for record in likely)
        return [
            n for n, text in zip(likely, texts, strict=True) if text.removeprefix(BOM_UTF8).rstrip(b"\r\n") == header
        ]

    def inspect(self, run: RecordRun, framing: QuotedLines, problems: ProblemLog) -> None:
        def say(topic: str, record: int, message: str) -> None:
            problems.warn_once(topic, f"{self.file.name}, {run.places.describe(record)}: {message}")

        for record in self._repeated_headers(run)[:1]:
            say("\0header", record, "the header is repeated, as when files are joined, and is dropped there")
        if not run.problem and problems.is_news(topic := f"\0quotes in {self.file.name}"):
            found = csv_checks.joined_rows(run, self._syntax, len(self.dialect.names)) if framing.joins_lines else None
            if not found and framing.suspect_runs:
                found, framing.suspect_runs = csv_checks.text_after_quote(run, self._syntax), framing.suspect_runs - 1
            if found:
                say(topic, *found)

    def _split(self, data: bytes | memoryview, block_size: int | None = None) -> pa.Table:
        """With no `block_size`, the data is one block, which needs no pass to find where rows with newlines end."""
        data = data if data[-1:] in (b"\n", b"\r") else bytes(data) + b"\n"
        names, quote = self.dialect.names, self.options.quotechar
        return pyarrow.csv.read_csv(
            # The newline keeps pyarrow from taking a leading U+FEFF for a byte-order mark.
            pa.BufferReader(b"\n" + data if data[:3] == b"\xef\xbb\xbf" else data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size or len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.sep,
                quote_char=quote or False,
                escape_char=self._syntax.escape or False,
                newlines_in_values=bool(block_size),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _cells(self, run: RecordRun) -> _Cells:
        """The run's rows, with every cell as text."""
        records, comment = self.rows_in(run), self._syntax.comment.encode()
        with suppress(pa.ArrowInvalid, UnicodeDecodeError):
            if not (comment and comment in run.data) and len(table := self._split_whole(run)) == len(records):
                return _Cells(table, records, [])
        texts, good, kept, bad = run.records(), [], [], []
        for record in records.tolist():
            try:
                good.append(self._mended(texts[record]))
                kept.append(record)
            except ValueError as error:
                bad.append((record, not_text(error) if isinstance(error, UnicodeDecodeError) else str(error)))
        return _Cells(self._split(b"".join(good)), kept, bad)

    def _split_whole(self, run: RecordRun) -> pa.Table:
        # pyarrow checks UTF-8 as it splits, several times faster than Python decodes it.
        if not self.encoding.is_utf8(run.view):
            return self._split(self.encoding.utf8(run.data))
        if len(run.view) > _LONG_CELL_BYTES * len(run) * len(self.dialect.names):
            # pyarrow's quick loop for long cells only starts in a block that begins in the middle of a row.
            return self._split(run.view, max(2 * int((run.ends - run.starts).max()), 96 * KIB))
        return self._split(run.view)

    def _mended(self, written: bytes) -> bytes:
        """A record as pyarrow can read it. Raises ValueError, with the cause, for a bad row."""
        cells, text, stray_quote = self._syntax.split(self.encoding.utf8(written).decode())
        missing, suspect = len(self.dialect.names) - len(cells), stray_quote or "\n" in text
        if missing < 0 or missing and (suspect or not self.options.like_pandas):
            cause = f"a ragged row, with {len(cells)} fields where the header has {len(self.dialect.names)}"
            commented = text.startswith("#") or self.dialect.names[0].startswith("#")
            raise ValueError(cause + f" ({QUOTE_ADVICE})" * suspect + ' (for comments, pass comment="#")' * commented)
        return f"{text}{self.dialect.sep * missing}\n".encode()

    def _trimmed(self, cells: Any) -> Any:
        return pc.utf8_trim(cells, " ") if self.options.like_pandas else cells

    def _converted(self, cells: pa.ChunkedArray, kind: pa.DataType) -> Any:
        found = csv_cells.convert(cells, kind, self.dialect.decimal)
        if found is None and self.options.like_pandas:
            return csv_cells.convert(self._trimmed(cells), kind, self.dialect.decimal)
        return found

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        (text, kept, bad), schema = self._cells(run), request.schema
        cells = dict(zip(text.column_names, text.columns, strict=True))
        absent = pa.chunked_array([pa.nulls(len(text), pa.string())])
        arrays = [
            self._converted(cells.get(name, absent), column.type)
            if name not in cells or isinstance(schema.features[name], Value)
            else None
            for name, column in zip(schema.arrow.names, schema.arrow, strict=True)
        ]
        if (
            arrays
            and all(array is not None for array in arrays)
            and (schema.closed or cells.keys() <= schema.features.keys())
        ):
            return Parsed(ArrowRows(pa.Table.from_arrays(arrays, schema=schema.arrow)), kept, bad)
        columns = {name: self._values(name, column.to_pylist(), schema) for name, column in cells.items()}
        return conformed(rows_from_columns(columns), schema, kept, bad)

    def _values(self, name: str, cells: list[str | None], schema: Schema) -> list[Any]:
        feature = schema.features.get(name)
        if isinstance(feature, Json):
            textual = cell_marks((schema.shape.fields or {}).get(name, Shape()).marks) == {"string"}
        else:
            numeric = isinstance(feature, Value) and feature.dtype.startswith(("int", "uint", "float", "bool"))
            textual = not numeric and not isinstance(feature, ClassLabel)
        if textual:
            return cells
        if self.options.like_pandas and not isinstance(feature, ClassLabel):
            cells = [cell and cell.strip(" ") for cell in cells]
        values = [cell and csv_cells.typed(cell, self.dialect.decimal) for cell in cells]
        if isinstance(feature, ClassLabel):
            return [cell if cell in feature.names else value for cell, value in zip(cells, values, strict=True)]
        if schema.declared:
            return [_declared(value, feature) for value in values]
        return [None if value == "" else value for value in values]

    def empty_shape(self) -> Shape:
        return Shape(fields={name: Shape() for name in self.dialect.names})

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        for run in found:
            (text, kept, _), fields = self._cells(run), shape.fields or {}
            alike: dict[frozenset[str], list[tuple[str, pa.ChunkedArray]]] = {}
            for name, cells in zip(fields, text.columns, strict=True):
                if "cell:string" not in fields[name].marks:
                    alike.setdefault(frozenset(fields[name].marks), []).append((name, cells))
            for marks, columns in alike.items():
                # Each look has a fixed cost, so thousands of columns are first looked at together for anything new.
                together = (chunk for _, cells in columns for chunk in cells.chunks)
                if len(columns) < 16 or not marks or not self._marks_of(pa.concat_arrays(list(together))) <= marks:
                    for name, cells in columns:
                        if (odd := self._observe_column(cells.combine_chunks(), fields[name])) is not None:
                            shape.note(
                                f"column {name!r} holds numbers, but is read as text because of the cell "
                                f"{cells[odd].as_py()[:40]!r} ({run.places.describe(int(kept[odd]))}); mend the cell, "
                                "or state the type with features="
                            )

    def _observe_column(self, cells: pa.Array, column: Shape) -> int | None:
        """Add the cells to their column's shape. If one of them turns numbers to text, its number."""
        were_numbers = bool(column.marks & {"cell:int64", "cell:double"})
        column.marks |= self._marks_of(cells)
        if "cell:string" not in column.marks:
            return None
        return csv_checks.odd_cell(self._trimmed(cells), self.dialect.decimal, were_numbers)

    def _marks_of(self, cells: pa.Array) -> set[str]:
        return csv_cells.marks_of(self._trimmed(cells), self.dialect.decimal)

    def probe_runs(self, lo: int, hi: int) -> Iterator[RecordRun]:
        if not lo:
            yield from self.runs(lo, hi, self.scan_sizes(self.probe_bytes))
        elif self.content.direct:
            # A guess at where a row starts, good enough for a probe if every row then has the right width.
            for line in self.framed(lo, lo, hi, Lines(b"\n"), lambda _: (0, -1), self.scan_sizes(MIB)):
                ends, places = self.framing().feed(line.data) if line.view else np.empty(0, int), line.places
                if len(ends) and (places.offset or 0) >= self.start:
                    run = RecordRun(line.view[: ends[-1]], places.with_ends(ends))
                    if not self._cells(run).bad:
                        yield run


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
