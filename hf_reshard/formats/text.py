"""Plain text: one row a line, blank lines included."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_reshard.formats.base import Request
from hf_reshard.formats.encoding import not_text
from hf_reshard.formats.framing import Offsets
from hf_reshard.formats.parsed import Parsed, conformed
from hf_reshard.formats.records import RecordRun
from hf_reshard.formats.textual import LineReader
from hf_reshard.rows import ArrowRows, DictRows
from hf_reshard.schema.shape import Nested, Shape


class TextReader(LineReader):
    """Each line is a row with one column."""

    def blank(self, run: RecordRun) -> Offsets:
        return np.empty(0, np.int64)

    def empty_shape(self) -> Shape:
        return Shape(fields={"text": Shape({"string"})})

    def probe_runs(self, lo: int, hi: int) -> Iterator[RecordRun]:
        return iter(())

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        """Every line is text, so there is nothing to learn."""

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        kept, bad = None, []
        try:
            lines = self._lines(run.data)
        except UnicodeDecodeError:
            lines, kept = [], []
            for number, record in enumerate(run.records()):
                try:
                    lines += self._lines(record)
                    kept.append(number)
                except UnicodeDecodeError as error:
                    bad.append((number, not_text(error)))
        schema, name = request.schema.arrow, request.line_column
        if schema.names != [name] or schema.types != [pa.string()]:
            return conformed([{name: line} for line in lines], request.schema, kept, bad)
        if request.arrow:
            return Parsed(ArrowRows(pa.table([lines], schema=schema)), kept, bad)
        return Parsed(DictRows([{name: line} for line in lines]), kept, bad)

    def _lines(self, data: bytes) -> list[str]:
        text, newline = self.encoding.utf8(data).decode(), self.newline.decode()
        if "\r" in text and newline == "\n":
            text = text.replace("\r\n", "\n")
        *lines, last = text.split(newline)
        if self.options.keep_linebreaks:
            lines = [line + "\n" for line in lines]
        return [*lines, last] if last else lines
