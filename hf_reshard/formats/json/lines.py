"""JSON Lines: one object a line, or, where a file is `loose`, nearly that."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from hf_reshard.formats.base import Probe, Request, suffix_of
from hf_reshard.formats.framed_text import OpenedText
from hf_reshard.formats.framing import Framing
from hf_reshard.formats.json.framing import LooseLines
from hf_reshard.formats.json.rows import block_bytes, decode_object, parse_objects, row_decoder
from hf_reshard.formats.json.shapes import note_single_object, observe_objects
from hf_reshard.formats.parsed import Parsed
from hf_reshard.formats.records import RecordRun
from hf_reshard.formats.textual import LineReader
from hf_reshard.schema.conform import Row
from hf_reshard.schema.shape import Nested, Shape
from hf_reshard.sizes import KIB, MIB
from hf_reshard.storage import reading
from hf_reshard.storage.files import SHIFT

LOOSE = "loose"  # the note by which a probe says that a file needs that option
_BETWEEN_OBJECTS = re.compile(rb"\}\s*\n\{")


class JsonLinesReader(LineReader):
    """One JSON object on each line."""

    def block_bytes(self, request: Request) -> int:
        return block_bytes(request)

    def parse(self, run: RecordRun, request: Request) -> Parsed:
        return parse_objects(run, run.ends, self.blank(run), request, self.encoding)

    def row_decoder(self, request: Request) -> Callable[[bytes], Row] | None:
        """For the bytes from one row's start to the next's. It raises for a row that needs more care."""
        return row_decoder(request.schema) if self.content.direct and self.encoding.name == "utf-8" else None

    def observe(self, found: Iterator[RecordRun], shape: Shape, nested: Nested) -> None:
        self._observe(map(self._texts, found), shape, nested)

    def _observe(self, batches: Iterator[list[bytes]], shape: Shape, nested: Nested) -> None:
        only, bad_batches = observe_objects(batches, shape, self.encoding, nested)
        if only and suffix_of(self.file) == ".json" and 2 * len(only) > self.file.size:
            note_single_object(only, shape)
        if not self.options.loose and any(map(self._holds_loose_objects, bad_batches)):
            shape.note(LOOSE)

    def _holds_loose_objects(self, lines: list[bytes]) -> bool:
        """Whether framing these lines loosely finds an object that is no line of its own."""
        data, whole_lines = b"".join(lines), {line.strip() for line in lines}
        for start, stop in pairwise([0, *LooseLines().feed(data).tolist(), len(data)]):
            if (text := data[start:stop].strip()) not in whole_lines:
                with suppress(ValueError):
                    return decode_object(text, self.encoding) is not None
        return False

    def probe(self, probe: Probe) -> Shape:
        held, shape, before = self.content.held, Shape(fields={}), probe.decoded
        whole = self.content.direct and self.file.size == len(held) <= self.options.max_row_bytes
        if probe.windows or not whole or self.newline != b"\n" or self.options.loose:
            shape = super().probe(probe)
        else:
            probe.decoded += len(held)
            self._observe(iter([io.BytesIO(held).readlines()]), shape, probe.nested)
        if f"note:{LOOSE}" in shape.marks:
            options, probe.decoded = replace(self.options, loose=True), before
            shape = LooseJsonReader(OpenedText(self.content, self.encoding, options, self.start)).probe(probe)
            shape.note(LOOSE)
        return shape

    def _texts(self, run: RecordRun) -> list[bytes]:
        # readlines() finds newlines with memchr; bytes.split is several times slower on long rows.
        return io.BytesIO(run.view).readlines() if self.newline == b"\n" else run.records()


class LooseJsonReader(JsonLinesReader):
    """Objects may be glued together, as `cat` leaves them, or indented over several lines."""

    def framing(self) -> Framing:
        return LooseLines()

    @property
    def splittable(self) -> bool:
        return self.content.direct

    def nearby_record(self, lo: int, sampling: bool) -> int | None:
        """A line that opens an object, after one that closes one, starts a record whatever came before."""
        stop, back = lo >> SHIFT, 4 * KIB
        while self.content.direct and back <= 16 * MIB:
            if stop - back <= self.start:
                return 0
            if found := [
                match.end() for match in _BETWEEN_OBJECTS.finditer(reading.read(self.file, stop - back, stop))
            ]:
                return (stop - back + found[-1] - 1) << SHIFT
            back *= 8
        return super().nearby_record(lo, sampling)

    def _texts(self, run: RecordRun) -> list[bytes]:
        return run.records()
