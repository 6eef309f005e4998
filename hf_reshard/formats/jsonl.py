"""JSON Lines: one object a line."""

import io
from collections.abc import Iterator

from hf_reshard.formats.base import Probe, Request
from hf_reshard.formats.json_rows import block_bytes, parse_objects
from hf_reshard.formats.json_shapes import observe_objects
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.records import RecordRun
from hf_reshard.formats.textual import LineReader
from hf_reshard.schema.shape import Nested, Shape


class JsonLinesReader(LineReader):
    """One JSON object on each line."""

    def block_bytes(self, request: Request) -> int:
        return block_bytes(request)

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        return parse_objects(run, run.ends, self.blank(run), request, self.encoding)

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        observe_objects(map(self._lines, found), shape, self.encoding, nested)

    def probe(self, probe: Probe) -> Shape:
        held, shape = self.content.held, Shape(fields={})
        whole = self.content.direct and self.file.size == len(held) <= self.options.max_row_bytes
        if probe.windows or not whole or self.newline != b"\n":
            return super().probe(probe)
        probe.decoded += len(held)
        observe_objects(iter([io.BytesIO(held).readlines()]), shape, self.encoding, probe.nested)
        return shape

    def _lines(self, run: RecordRun) -> list[bytes]:
        # readlines() finds newlines with memchr; bytes.split is several times slower on long rows.
        return io.BytesIO(run.view).readlines() if self.newline == b"\n" else run.records()
