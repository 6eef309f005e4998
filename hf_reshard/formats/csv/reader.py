"""CSV and TSV: finding the records that hold rows, from any place in a file.

the file's head -> separator, header, decimal sign    dialect.py
bytes           -> records                            framing.py, and this file
records         -> cells of text                      splitting.py
cells           -> typed rows                         columns.py
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hf_reshard.errors import DataError, warn
from hf_reshard.formats.base import Probe, Request, suffix_of
from hf_reshard.formats.csv import checks
from hf_reshard.formats.csv.columns import ColumnTyper
from hf_reshard.formats.csv.dialect import Dialect, sniff
from hf_reshard.formats.csv.framing import QuotedLines
from hf_reshard.formats.csv.splitting import Cells, CellSplitter
from hf_reshard.formats.csv.syntax import Syntax
from hf_reshard.formats.csv.waiting import CsvDecoder
from hf_reshard.formats.encoding import Encoding
from hf_reshard.formats.framed_text import OpenedText
from hf_reshard.formats.framing import Lines, Offsets
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.formats.records import MID_RECORD, RecordRun
from hf_reshard.formats.textual import TextualReader
from hf_reshard.rows import Buffer, EncodedRows
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT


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
        self.dialect = Dialect(
            **(detect() if small else content.index.once(file, f"dialect-r1-{tabs}-{options}", detect))
        )
        self.probe_bytes = min(max(len(self.dialect.names) * KIB, self.probe_bytes), 8 * MIB)
        for note in self.dialect.notes:
            warn(f"{file.name}: {note}")
        self._syntax = Syntax.of(self.dialect.sep, options, self.dialect.spaced)
        self._header = bytes.fromhex(self.dialect.header)
        self._splitter = CellSplitter(
            self.dialect.names, self._syntax, encoding, options.like_pandas, len(self.dialect.spare)
        )
        self._waiting_splitter = replace(self._splitter, encoding=Encoding(content, "utf-8"))
        self._typer = ColumnTyper(self.dialect.decimal, trims_numbers=options.like_pandas)
        super().__init__(text, self.dialect.start, f"{self._syntax}-r1")

    def block_bytes(self, request: Request) -> int:
        # Each block costs a dozen calls into pyarrow, and a few more for each column.
        return max(2 * MIB // request.streams, request.parse_size, self.probe_bytes)

    def framing(self) -> QuotedLines:
        return self._syntax.framing()

    @property
    def windowed(self) -> bool:
        return self.content.direct and not self._syntax.hides_quotes

    def nearby_record(self, lo: int, sampling: bool) -> int | None:
        """A newline shortly before `lo` is either inside quotes or not, so the bytes after it are framed both ways.

        A record end that both ways find is a true one. If there is none, it looks further back.
        """
        stop, quote, back = lo >> SHIFT, self._syntax.quote.encode(), 512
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
                    return (stop - back + first + int(met[-1])) << SHIFT
            back *= 4
        return super().nearby_record(lo, sampling)

    def blank(self, run: RecordRun) -> Offsets:
        blank = self._empty(run)
        blank[self._repeated_headers(run)] = True
        if not self.options.like_pandas:
            blank[self._only_separators(run)] = True
        return np.flatnonzero(blank)

    def estimated_rows(self, run: RecordRun) -> int:
        return 1 if run.problem else len(run) - int(self._empty(run).sum())

    def _empty(self, run: RecordRun) -> np.ndarray:
        """For each record, whether it is a blank line or a comment."""
        data, starts, ends = run.view, run.starts, run.ends
        firsts = np.frombuffer(data, np.uint8)[starts]
        empty = (firsts == ord("\n")) | (firsts == ord("\r"))
        if len(self.dialect.names) > 1 and self.dialect.sep != " ":
            for record in np.flatnonzero(firsts == ord(" ")).tolist():
                empty[record] = not bytes(data[starts[record] : ends[record]]).strip(b" \r\n")
        return empty | (firsts == ord(self._syntax.comment)) if self._syntax.comment else empty

    def _only_separators(self, run: RecordRun) -> list[int]:
        """A spreadsheet writes an empty row so."""
        sep, view = self.dialect.sep.encode(), run.view
        is_short = run.ends - run.starts <= 2 * len(self.dialect.names) + 2
        likely = np.flatnonzero((np.frombuffer(view, np.uint8)[run.starts] == sep[0]) & is_short).tolist()
        return [n for n in likely if not bytes(view[run.starts[n] : run.ends[n]]).strip(sep + b" \r\n")]

    def _repeated_headers(self, run: RecordRun) -> list[int]:
        """Joining files with `cat` leaves each one's header, and its byte-order mark."""
        header, starts, ends = self._header, run.starts, run.ends
        if not header or run.problem:
            return []
        firsts = np.frombuffer(run.view, np.uint8)[starts]
        extra = ends - starts - len(header)
        begins_alike = (firsts == header[0]) | (firsts == BOM_UTF8[0])
        likely = np.flatnonzero(begins_alike & (extra >= 0) & (extra <= len(BOM_UTF8) + 1)).tolist()  # and a line end
        texts = (bytes(run.view[starts[record] : ends[record]]) for record in likely)
        return [
            n for n, text in zip(likely, texts, strict=True) if text.removeprefix(BOM_UTF8).rstrip(b"\r\n") == header
        ]

    def checked(self, run: RecordRun, framing: QuotedLines, problems: ProblemLog) -> Iterator[RecordRun]:
        for record in self._repeated_headers(run)[:1]:
            where = f"{self.file.name}, {run.places.describe(record)}"
            problems.warn_once("\0header", f"{where}: the header is repeated, as when files are joined, and is dropped")
        faults = dict[int, str]()
        if not run.problem and not self.options.trusts_quotes:
            if framing.suspect_runs:
                framing.suspect_runs -= 1
                faults.update(checks.text_after_quotes(run, self._syntax))
            if framing.joins_lines:
                faults.update(checks.joined_rows(run, self._syntax, len(self.dialect.names)))
        first = 0
        for record, cause in sorted(faults.items()):
            if first < record:
                yield run.part(first, record)
            bad, first = run.part(record, record + 1), record + 1
            yield RecordRun(bad.view, bad.places, cause)
        if first < len(run):
            yield run.part(first, len(run))

    def _cells(self, run: RecordRun) -> Cells:
        return self._splitter.cells(run, self.rows_in(run))

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        if not (request.held and request.may_defer and not run.unended and self.encoding.is_utf8(run.view)):
            return self._typer.rows(self._cells(run), request.schema, self.dialect.spare)
        kept, spare = self.rows_in(run), tuple(self.dialect.spare)
        name, places = request.name_of(self.file), run.places
        dialect = tuple(self.dialect.names), self._syntax, self.options.like_pandas
        decoder = CsvDecoder(self._waiting_splitter, dialect, self._typer, spare, request.schema, request.problems)
        buffer = Buffer(run.view, lambda offset: (name, places.describe_start(offset)))
        return Parsed(EncodedRows.of(decoder, buffer, run.starts[kept], run.ends[kept], len(kept) == len(run)), kept)

    def probe(self, probe: Probe) -> Shape:
        shape = super().probe(probe)
        for name in self.dialect.spare:
            if shape.fields and not shape.fields[name].marks:
                del shape.fields[name]
        return shape

    def empty_shape(self) -> Shape:
        return Shape(fields={name: Shape() for name in self.dialect.names})

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        for run in found:
            self._typer.observe(self._cells(run), run.places, shape)

    def probe_runs(self, lo: int, hi: int) -> Iterator[RecordRun]:
        if not lo:
            yield from self.runs(lo, hi, self.scan_sizes(self.probe_bytes))
        elif self.content.direct:
            # A guess at where a row starts, good enough for a probe if every row then has the right width.
            for line in self.framed(lo, lo, hi, Lines(b"\n"), lambda _: (0, MID_RECORD), self.scan_sizes(MIB)):
                ends = self.framing().feed(line.data) if line.view else np.empty(0, int)
                places = line.places
                if len(ends) and (places.offset or 0) >= self.start:
                    run = RecordRun(line.view[: ends[-1]], places.with_ends(ends))
                    if not self._cells(run).bad:
                        yield run
