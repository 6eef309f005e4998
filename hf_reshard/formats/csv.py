"""CSV and TSV. pyarrow splits the cells; their types are ours to decide."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from datasets import ClassLabel, Json, Value

from hf_reshard.errors import DataError, warn
from hf_reshard.formats import csv_cells
from hf_reshard.formats.base import Request, suffix_of
from hf_reshard.formats.csv_dialect import Dialect, sniff, split_cells
from hf_reshard.formats.encoding import not_text
from hf_reshard.formats.framing import Lines, Offsets, QuotedLines
from hf_reshard.formats.parsed import Parsed, conformed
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
        self.dialect = Dialect(**(detect() if small else content.index.once(file, f"csv-{tabs}-{options}", detect)))
        self.probe_bytes = min(max(len(self.dialect.names) * KIB, self.probe_bytes), 8 * MIB)
        for note in self.dialect.notes:
            warn(f"{file.name}: {note}")
        super().__init__(text, self.dialect.start, f"csv{self.dialect.sep}{options.quotechar}")

    def block_bytes(self, request: Request) -> int:
        # Each block costs a dozen calls into pyarrow, and a few more for each column.
        return max(2 * MIB // request.streams, request.parse_size, self.probe_bytes)

    def framing(self) -> QuotedLines:
        return QuotedLines(self.dialect.sep.encode(), (self.options.quotechar or "").encode())

    @property
    def windowed(self) -> bool:
        return self.content.direct

    def nearby_record(self, lo: int, sampling: bool) -> int | None:
        """A newline is either inside quotes or not. Where framing under both assumptions meets, it is proven right."""
        stop, quote, back = lo >> SHIFT, (self.options.quotechar or "").encode(), 512
        while self.content.direct and (sampling or back <= 128 * KIB):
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
        data, starts, ends = run.view, run.starts, run.ends
        firsts = np.frombuffer(data, np.uint8)[starts]
        blank = (firsts == 10) | (firsts == 13)
        if len(self.dialect.names) > 1 and self.dialect.sep != " ":
            for record in np.flatnonzero(firsts == 32).tolist():
                blank[record] = not bytes(data[starts[record] : ends[record]]).strip(b" \r\n")
        return np.flatnonzero(blank)

    def _split(self, data: bytes | memoryview, block_size: int | None = None) -> pa.Table:
        """With no `block_size`, the data is one block, which needs no pass to find where rows with newlines end."""
        data = data if data[-1:] in (b"\n", b"\r") else bytes(data) + b"\n"
        names, quote = self.dialect.names, self.options.quotechar
        return pyarrow.csv.read_csv(
            # The newline keeps pyarrow from taking a leading U+FEFF for a byte-order mark.
            pa.BufferReader(b"\n" + data if data[:3] == b"\xef\xbb\xbf" else data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size or len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.sep, quote_char=quote or False, newlines_in_values=bool(block_size)
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _cells(self, run: RecordRun) -> _Cells:
        records = self.rows_in(run)
        try:
            # pyarrow checks UTF-8 as it splits, several times faster than Python decodes it.
            if not self.encoding.is_utf8(run.view):
                table = self._split(self.encoding.utf8(run.data))
            elif len(run.view) > _LONG_CELL_BYTES * len(run) * len(self.dialect.names):
                # pyarrow's quick loop for long cells only starts in a block that begins in the middle of a row.
                table = self._split(run.view, max(2 * int((run.ends - run.starts).max()), 96 * KIB))
            else:
                table = self._split(run.view)
            if len(table) == len(records):
                return _Cells(table, records, [])
        except (pa.ArrowInvalid, UnicodeDecodeError):
            pass
        texts, good, kept, bad, width = run.records(), [], [], [], len(self.dialect.names)
        for record in records.tolist():
            try:
                text = self.encoding.utf8(texts[record])
            except UnicodeDecodeError as error:
                bad.append((record, not_text(error)))
                continue
            if (found := len(split_cells(text.decode(), self.dialect.sep, self.options.quotechar))) == width:
                good.append(text)
                kept.append(record)
            else:
                bad.append((record, f"a ragged row, with {found} fields where the header has {width}"))
        return _Cells(self._split(b"".join(good)), kept, bad)

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        (text, kept, bad), schema = self._cells(run), request.schema
        cells = dict(zip(text.column_names, text.columns, strict=True))
        absent = pa.chunked_array([pa.nulls(len(text), pa.string())])
        arrays = [
            csv_cells.convert(cells.get(name, absent), column.type, self.dialect.decimal)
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
            pairs = zip((shape.fields or {}).values(), self._cells(run).text.columns, strict=True)
            alike: dict[frozenset[str], list[tuple[Shape, pa.ChunkedArray]]] = {}
            for column, cells in pairs:
                if "cell:string" not in column.marks:
                    alike.setdefault(frozenset(column.marks), []).append((column, cells))
            for marks, columns in alike.items():
                # Each look has a fixed cost, so thousands of columns are first looked at together for anything new.
                together = (chunk for _, cells in columns for chunk in cells.chunks)
                if len(columns) < 16 or not marks or not self._marks_of(pa.concat_arrays(list(together))) <= marks:
                    for column, cells in columns:
                        column.marks |= self._marks_of(cells.combine_chunks())

    def _marks_of(self, cells: pa.Array) -> set[str]:
        return csv_cells.marks_of(cells, self.dialect.decimal)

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
